"""Judges a service by its log, its workspaces and the engine. It imports nothing of the service's."""

import itertools
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx

from tests.faults.engine_view import EngineView

# The file in each workspace where commands write `begin ID` and `end ID`.
TRACE = "trace"
# The service gives up on a conversation whose sandbox fails to start this often in a row.
_FATAL_STRIKES = 3


class Finding(NamedTuple):
    kind: str
    """ran_twice, observations, lost, gap, leak, false_receipt, untruthful, or error for a failed call."""
    conversation: str
    detail: str


@dataclass
class Story:
    """What a client did with one conversation, and what it was told. All of it is plain data."""

    id: str
    workspace_id: str = ""
    workspace_name: str = ""
    exit_codes: dict[str, int] = field(default_factory=dict)
    """Of each command that was sent, if it runs to its end. It then prints its id, and its shell's."""
    endless: dict[str, str] = field(default_factory=dict)
    """Commands that never end by themselves, and the status that is to end them."""
    accepted: set[str] = field(default_factory=set)
    observations: list[dict] = field(default_factory=list)
    events: list[dict] = field(default_factory=list)
    last_seq: int = 0
    sent_files: dict[str, bytes] = field(default_factory=dict)
    stored_files: set[str] = field(default_factory=set)
    pauses: int = 0
    receipt_at: float | None = None


class Checker:
    def __init__(self, url, api_key, engine: EngineView, patience=120):
        headers = {"Authorization": f"Bearer {api_key}"}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=patience, trust_env=False)
        self._patience = patience
        self._strikes = Counter()
        self._disturbed = set()
        self.engine = engine
        self.findings = []
        self.counts = Counter()

    def report(self, kind, conversation, detail):
        if (finding := Finding(kind, conversation, detail)) not in self.findings:
            self.findings.append(finding)
            print(f"FOUND {kind} in {conversation}: {detail}", file=sys.stderr, flush=True)

    def strike(self, sandbox, remove):
        """Sandboxes are killed through here, since only that excuses an unknown outcome or a reset."""
        self._strikes[sandbox.workspace_id] += 1
        self.counts["sandboxes removed" if remove else "sandboxes killed"] += 1
        self.engine.strike(sandbox, remove)

    def disturb(self, sandbox_id):
        """A start or stop of it may land late, out of any order, and then counts as a strike."""
        self._disturbed.add(sandbox_id)

    def told(self, story, state, verified, deleted):
        """Call it the moment that a client hears of a state which claims that something has stopped."""
        for box in self.engine.sandboxes(story.workspace_id) if state == "paused" else ():
            if box.running and box.id not in self._disturbed:
                self.report("untruthful", story.id, "it is paused, and its sandbox runs")
        if state in ("cancelled", "failed"):
            story.receipt_at = story.receipt_at or time.time()
            self.counts["receipts checked"] += 1
            if left := self.engine.sandboxes(story.workspace_id) or self.engine.processes(story.workspace_id):
                self.report("false_receipt", story.id, f"it is {state}, and the engine has {left}")
            if not verified:
                self.report("false_receipt", story.id, f"it is {state} with no verified receipt")
        if deleted and self.engine.has_workspace(story.workspace_id):
            self.report("leak", story.id, "its workspace is said to be deleted, and exists")

    def audit(self, story, files):
        """For a conversation that has ended. `files` is its workspace after the last action, or None."""
        log = self._log(story.id)
        observations = [event["data"] for event in log if event["kind"] == "observation"]
        problems = [*_log_problems(story, log), *self._status_problems(story, log, observations)]
        problems += _history_problems(story, self.engine.history(story.workspace_id))
        if files is not None:
            problems += _workspace_problems(story, log, observations, files)
            self.counts["files"] += len(story.stored_files)
        for kind, detail in problems:
            self.report(kind, story.id, detail)
        self.counts.update({"conversations": 1, "events": len(log), "actions": len(observations)})
        self.counts.update(f"status {observation['status']}" for observation in observations)

    def still_kept(self, story, files):
        if self.engine.files(story.workspace_name) != files:
            self.report("lost", story.id, "its workspace changed after the cancel")

    def late_arrivals(self, story):
        for kind, detail in _history_problems(story, self.engine.history(story.workspace_id)):
            self.report(kind, story.id, detail)

    def nothing_left(self, seconds=60):
        """Once every conversation is deleted and every pool is empty."""
        deadline = time.monotonic() + seconds
        while (left := self.engine.everything()) and time.monotonic() < deadline:
            time.sleep(0.2)
        for thing in left:
            self.report("leak", "", thing)

    def _log(self, conversation):
        events, more, deadline = [], True, time.monotonic() + self._patience
        while more:
            after = events[-1]["seq"] if events else 0
            try:
                reply = self._http.get(f"/v1/conversations/{conversation}/events", params={"after": after})
                page = reply.raise_for_status().json()
            except httpx.HTTPError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.2)
            else:
                events, more = events + page["events"], page["more"]
        return events

    def _status_problems(self, story, log, observations):
        sandboxes = {change.sandbox_id for change in self.engine.history(story.workspace_id)}
        strikes = self._strikes[story.workspace_id] + len(sandboxes & self._disturbed)
        unknown = [o for o in observations if o["status"] == "outcome_unknown"]
        if len(unknown) > strikes:
            yield "untruthful", f"{strikes} sandboxes were killed, which does not explain {unknown}"
        if len(resets := [o["reset"] for o in observations if o.get("reset")]) > strikes + story.pauses:
            yield "untruthful", f"{strikes} kills and {story.pauses} pauses do not explain {resets}"
        ends = [e for e in log if e["kind"] == "state" and e["data"]["state"] in ("cancelling", "failed")]
        if strikes < _FATAL_STRIKES and any(e["data"]["state"] == "failed" for e in ends):
            yield "untruthful", f"it failed for no fault of its sandbox: {ends[-1]['data']['reason']}"
        for event in (e for e in log if e["kind"] == "observation"):
            id, status = event["data"]["action_id"], event["data"]["status"]
            ending = status == "cancelled" and ends and ends[0]["seq"] < event["seq"]
            if status not in (story.endless.get(id, "ok"), "outcome_unknown", "error") and not ending:
                yield "untruthful", f"nothing explains {event['data']}"
        yield from _shell_problems(story, observations)


def _log_problems(story, log):
    if (seqs := [event["seq"] for event in log]) != list(range(1, len(log) + 1)):
        yield "gap", f"the log has the seqs {seqs}"
    if (seqs := [event["seq"] for event in story.events]) != list(range(1, len(seqs) + 1)):
        yield "gap", f"a subscriber got the seqs {seqs}"
    by_seq = {event["seq"]: event for event in log}
    if story.last_seq > max(by_seq, default=0):
        yield "lost", f"a reply had the seq {story.last_seq}, and the log ends before it"
    for seen in story.events:
        if any(by_seq.get(seen["seq"], {}).get(name) != seen[name] for name in ("id", "kind", "data")):
            yield "lost", f"a subscriber got {seen}, and the log has {by_seq.get(seen['seq'])}"

    actions = [event for event in log if event["kind"] == "action"]
    ends = [event for event in log if event["kind"] == "observation"]
    logged = Counter(action["data"]["id"] for action in actions)
    for id in sorted(story.accepted - logged.keys()):
        yield "lost", f"action {id} was accepted, and is not in the log"
    for id in sorted(logged.keys() | {end["data"]["action_id"] for end in ends}):
        causes = [end["cause"] for end in ends if end["data"]["action_id"] == id]
        if len(causes) != 1 or causes != [action["seq"] for action in actions if action["data"]["id"] == id]:
            yield "observations", f"action {id} is logged {logged[id]} times, with {len(causes)} observations"
    results = {end["data"]["action_id"]: end["data"] for end in ends}
    for told in story.observations:
        result = results.get(told["action_id"], {})
        if any(result.get(name) != told.get(name) for name in ("status", "exit_code", "stdout")):
            yield "lost", f"a client got {told}, and the log has {result}"


def _shell_problems(story, observations):
    """A shell and its background job must be new exactly when an observation has told of a reset."""
    shell, reset = None, False
    for observation in observations:
        id, reset = observation["action_id"], reset or bool(observation.get("reset"))
        if observation["status"] == "ok" and id in story.exit_codes:
            printed, _, now = observation["stdout"].strip().partition(" ")
            if (printed, observation["exit_code"]) != (id, story.exit_codes[id]):
                yield "untruthful", f"this is not the result of {id}: {observation}"
            elif shell and (now != shell) != reset:
                yield "untruthful", f"at {id} the shell went from {shell} to {now}; reset told: {reset}"
            shell, reset = now, False


def _workspace_problems(story, log, observations, files):
    lines = files.get(TRACE, b"").decode().splitlines()
    for line, times in Counter(lines).items():
        if times > 1:
            yield "ran_twice", f"`{line}` was written {times} times"
    begun = list(dict.fromkeys(line.removeprefix("begin ") for line in lines if line.startswith("begin ")))
    order = [event["data"]["id"] for event in log if event["kind"] == "action"]
    if unlogged := set(begun) - set(order):
        yield "lost", f"{unlogged} ran, and are not in the log"
    elif begun != [id for id in order if id in begun]:
        yield "untruthful", f"actions ran in the order {begun}, and the log has {order}"
    for previous, line in itertools.pairwise(lines):
        if line.startswith("end ") and previous != line.replace("end", "begin", 1):
            yield "untruthful", f"actions overlapped: `{previous}`, then `{line}`"
    for observation in observations:
        id, status = observation["action_id"], observation["status"]
        if status == "ok" and id in story.exit_codes and f"end {id}" not in lines:
            yield "lost", f"{id} is ok, and what it wrote is not there"
        if status == "error" and (id in begun or id in files):
            yield "untruthful", f"it ran, and its observation is {observation}"
        if status == "error" and observation["error"]["code"] not in ("engine_unavailable", "sandbox_failed"):
            yield "untruthful", f"nothing explains {observation}"
    for path, content in story.sent_files.items():
        if files.get(path) != content and (path in story.stored_files or path in files):
            found = f"has {len(files[path])} other bytes" if path in files else "is missing"
            yield "lost", f"{path}, of {len(content)} bytes, {found}"


def _history_problems(story, history):
    running = set()
    for change in history:
        if story.receipt_at and change.time > story.receipt_at and change.what != "ended":
            yield "false_receipt", f"sandbox {change.sandbox_id} was {change.what} after the receipt"
        if change.what == "started":
            running.add(change.sandbox_id)
        elif change.what == "ended":
            running.discard(change.sandbox_id)
        if len(running) > 1:
            yield "leak", f"{sorted(running)} ran on one workspace at once"
