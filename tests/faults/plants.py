"""python -m tests.faults.plants [NAME...] shows that the checker finds each of these bugs in the service."""

import asyncio
import os
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

from sqlalchemy.engine.default import DefaultDialect

from orchestrator.api.routes import events
from orchestrator.backends.docker.backend import DockerBackend
from orchestrator.backends.docker.engine import unless
from orchestrator.backends.docker.volumes import Workspaces
from orchestrator.conversations.dispatch import Dispatch
from orchestrator.conversations.lane import Lane
from orchestrator.executor_client.client import Executor
from orchestrator.models.conversations import Check
from tests.faults import chaos

_MOST_KILLS = 60


def _replaces(owner, name):
    """The decorated function gets the original first."""

    def replace(function):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: function(original, *args, **kwargs))

    return replace


def resend_under_a_new_id():
    @_replaces(Executor, "act")
    def _(act, executor, run_id, *rest):
        return act(executor, f"{run_id}-{os.getpid()}", *rest)


def observe_a_cancelled_action_twice():
    @_replaces(Lane, "_end")
    def _(end, lane, change, job, fields):
        if fields["status"] == "cancelled":
            change.append("observation", "orchestrator", {"action_id": job.id, **fields}, job.seq)
        end(lane, change, job, fields)


def acknowledge_before_the_commit():
    commits = [0.0]

    @_replaces(DefaultDialect, "do_commit")
    def _(commit, dialect, connection):
        if time.monotonic() > commits[-1] + 0.5:
            commit(dialect, connection)
            commits.append(time.monotonic())


def upload_beside_the_workspace():
    @_replaces(Executor, "upload")
    def _(upload, executor, route, query, *rest):
        return upload(executor, route, query | {"path": f"/tmp/{query['path']}"}, *rest)


def resume_one_event_late():
    @_replaces(events, "follow_events")
    def _(follow, held, after, **options):
        return follow(held, after and after + 1, **options)


def forget_the_home_volume():
    @_replaces(Workspaces, "remove")
    async def _(remove, workspaces, workspace_id, name):
        with unless(404):
            await workspaces._engine.call("DELETE", f"/volumes/{name}")


def assume_that_a_removal_worked():
    @_replaces(DockerBackend, "remove_sandbox")
    async def _(remove, backend, sandbox):
        await asyncio.wait([asyncio.create_task(remove(backend, sandbox))], timeout=0.01)
        return [Check(name=name, ok=True, detail="assumed") for name in ("sandbox_absent", "processes_gone")]


def give_up_on_results_after_a_restart():
    @_replaces(Dispatch, "result")
    async def _(result, dispatch):
        return dispatch._unknown("the service restarted") if dispatch._job.sent else await result(dispatch)


# Each with the kind of finding that it must cause.
PLANTS = {
    resend_under_a_new_id: "ran_twice",
    observe_a_cancelled_action_twice: "observations",
    acknowledge_before_the_commit: "lost",
    upload_beside_the_workspace: "lost",
    resume_one_event_late: "gap",
    forget_the_home_volume: "leak",
    assume_that_a_removal_worked: "false_receipt",
    give_up_on_results_after_a_restart: "untruthful",
}


def is_caught(plant):
    def telling(findings):
        return [finding for finding in findings if finding.kind == PLANTS[plant]]

    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        findings, counts = chaos.run(_MOST_KILLS, seed=1, clients=3, patch=plant, until=telling, linger=1)
    caught = telling(findings)
    verdict = f"{caught[0].kind}: {caught[0].detail:.150}" if caught else "NOT CAUGHT"
    print(f"{plant.__name__}, within {counts['kills']} kills: {verdict}", flush=True)
    return bool(caught)


if __name__ == "__main__":
    by_name = {plant.__name__: plant for plant in PLANTS}
    verdicts = [is_caught(by_name[name]) for name in sys.argv[1:] or by_name]
    sys.exit(not all(verdicts))
