"""One conversation, under any order of requests, engine replies, deaths and crashes."""

import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from orchestrator.conversations.provisioning import MAX_FAILED_STARTS
from orchestrator.errors import OrchestratorError
from orchestrator.models.actions import Run
from orchestrator.models.conversations import NewConversation
from tests.faults.simulation import Simulation

ID = "one"
# What becomes of the engine's next few calls.
FATES = st.lists(
    st.sampled_from(["answered", "answered", "answered", "refused", "request lost", "reply lost", "late"]),
    max_size=5,
)


class Lifecycle(RuleBasedStateMachine):
    world = None

    @initialize(stop_keeps_files=st.booleans(), at_once=st.booleans())
    def create(self, stop_keeps_files, at_once):
        self.folder = Path(tempfile.mkdtemp(prefix="sbx-machine-"))
        self.world = Simulation(self.folder, stop_keeps_files)
        self.engine = self.world.engine
        self.caller = self.world.services.keys.authenticate("any")
        self.wanted, self.accepted, self.interrupted, self.deaths, self.log = "running", set(), set(), 0, []
        self.world.call(self.conversations.create(self.caller, NewConversation(id=ID), 0))
        if at_once:
            self.time_passes(1)

    @property
    def conversations(self):
        return self.world.services.conversations

    def view(self):
        return self.world.call(self.conversations.get(self.caller, ID))

    def events(self, kind):
        return [json.loads(entry.data) for entry in self.log if entry.kind == kind]

    def ask(self, request):
        """False if it was refused, which only a conversation that is ending may do."""

        async def use():
            async with self.conversations.use(self.caller, ID) as held:
                await request(held)

        try:
            self.world.call(use())
        except OrchestratorError:
            assert self.view().state in ("cancelling", "cancelled", "failed")
            return False
        return True

    @rule(wanted=st.sampled_from(["paused", "running"]), fates=FATES)
    def pause_or_resume(self, wanted, fates):
        if self.ask(lambda held: held.request(wanted, 0)):
            assert self.wanted in ("paused", "running")
            self.wanted = wanted
        self.the_engine_moves(fates)

    @rule(wanted=st.sampled_from([None, None, None, "cancelled", "deleted"]))
    def end(self, wanted):
        """Often it does not, or few examples would get far."""
        if wanted:
            assert self.ask(lambda held: held.request(wanted, 0))
            self.wanted = "deleted" if self.wanted == "deleted" else wanted

    @rule(id=st.sampled_from("abcdef"), fates=FATES)
    def submit(self, id, fates):
        if self.ask(lambda held: held.lane.submit(Run(id=id, command="true"))):
            assert id in self.accepted or self.wanted in ("paused", "running")
            self.wanted = self.wanted if id in self.accepted else "running"
            self.accepted.add(id)
        else:
            assert id not in self.accepted
        self.the_engine_moves(fates)

    @precondition(lambda self: self.accepted)
    @rule(data=st.data())
    def interrupt(self, data):
        async def interrupt(held):
            await held.lane.interrupt(await held.lane.find(id))

        self.interrupted.add(id := data.draw(st.sampled_from(sorted(self.accepted))))
        assert self.ask(interrupt)

    @rule()
    def the_running_action_ends(self):
        for boot in self.engine.boots.values():
            for result in boot.results.values():
                if not result.done():
                    result.set_result("ok")
        self.world.loop.run_for(0)

    @precondition(lambda self: self.engine.waiting())
    @rule(fates=FATES, newest=st.booleans())
    def the_engine_moves(self, fates, newest=True):
        for fate in fates:
            if calls := self.engine.waiting():
                self.engine.decide(calls[-newest], fate)
                self.world.loop.run_for(0.1)
                self.promises_hold()

    @precondition(lambda self: self.engine.sandboxes)
    @rule(remove=st.booleans(), fates=FATES)
    def the_sandbox_dies(self, remove, fates):
        self.deaths += 1
        self.engine.end(max(self.engine.sandboxes), remove=remove)
        self.world.loop.run_for(0)
        self.the_engine_moves(fates)

    @rule(fates=FATES)
    def the_service_crashes(self, fates):
        self.world.crash()
        self.world.start()
        self.the_engine_moves(fates)

    @rule(seconds=st.sampled_from([3, 3, 130]))
    def time_passes(self, seconds):
        """With a healthy engine. A create lands within `engine_timeout`, or never."""
        self.engine.prompt = True
        for call in list(self.engine.waiting()):
            self.engine.decide(call, "answered")
        self.world.loop.run_for(seconds)
        self.engine.prompt = False

    @invariant()
    def promises_hold(self):
        engine, view = self.engine, self.view()
        assert len(engine.boots) <= (view.state != "paused")
        if view.state in ("cancelled", "failed"):
            assert view.teardown.verified
            assert not engine.sandboxes
            assert "create" not in [call.name for call in engine.waiting()]
        if view.state == "failed":
            assert self.deaths >= MAX_FAILED_STARTS
        if view.workspace.deleted:
            assert not engine.workspaces
        self._check_log(view)
        if self.wanted != "deleted" and "running" in [state["state"] for state in self.events("state")]:
            assert view.workspace.id in engine.workspaces

    def _check_log(self, view):
        before, (self.log, _) = self.log, self.world.call(self.conversations.events(self.caller, ID, 0, 9999))
        assert self.log[: len(before)] == before
        assert [entry.seq for entry in self.log] == list(range(1, view.last_seq + 1))
        states = [state["state"] for state in self.events("state")]
        assert states[-1] == view.state
        assert states == sorted(
            states, key=lambda s: {"cancelling": 1, "cancelled": 2, "failed": 2}.get(s, 0)
        )
        assert Counter(action["id"] for action in self.events("action")) == Counter(self.accepted)
        assert self.engine.runs <= Counter(self.accepted)
        observations = self.events("observation")
        assert Counter(observation["action_id"] for observation in observations) <= Counter(self.accepted)
        assert sum(observation["status"] == "outcome_unknown" for observation in observations) <= self.deaths
        for observation in observations:
            id, status = observation["action_id"], observation["status"]
            assert self.engine.runs[id] == {"ok": 1, "error": 0}.get(status, self.engine.runs[id])
            assert status != "cancelled" or id in self.interrupted or "cancelling" in states

    def it_comes_to_rest_as_wanted(self):
        for _ in range(len(self.accepted) + 2):
            self.the_running_action_ends()
            self.time_passes(65)
            self.promises_hold()
        view = self.view()
        assert view.state in ("failed", "cancelled" if self.wanted == "deleted" else self.wanted)
        assert len(self.events("observation")) == len(self.accepted)
        assert len(self.engine.boots) == (view.state == "running")
        assert len(self.engine.sandboxes) <= 1
        self.end("deleted")
        self.time_passes(1)
        assert self.view().workspace.deleted
        assert self.engine.sandboxes == self.engine.workspaces == {}

    def teardown(self):
        if self.world:
            try:
                self.it_comes_to_rest_as_wanted()
            finally:
                self.world.close()
                shutil.rmtree(self.folder)


def test_the_promises_hold_in_any_order_of_events():
    slow = [HealthCheck.too_slow, HealthCheck.filter_too_much]
    run_state_machine_as_test(
        Lifecycle, settings=settings(max_examples=60, stateful_step_count=30, suppress_health_check=slow)
    )
