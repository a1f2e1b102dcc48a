from dataclasses import replace

import pytest

from orchestrator.backends.base import Observed
from orchestrator.conversations.plan import Facts, Step, next_deadline, plan
from orchestrator.conversations.record import Box, Record, Terms

INTENT = Box(name="s", generation=1, settle_at=500)
CREATED = INTENT.model_copy(update={"id": "i", "process": "p"})
BOOTED = CREATED.model_copy(update={"boot_id": "b"})
SEEN = Observed(id="i", name="s", workspace_id="w", phase="running", process="p")
CANCELLING = {"wanted": "cancelled", "state": "cancelling", "sandbox": None}
ENDED = {"wanted": "cancelled", "state": "cancelled", "sandbox": None, "ended_at": 10}


def world(record, facts):
    """A healthy running conversation at time 100, but for what is given."""
    return (
        Record.model_construct(**{"state": "running", "sandbox": BOOTED, **record}),
        Facts(**{"now": 100, "observed": SEEN, "attached": True, **facts}),
    )


@pytest.mark.parametrize(
    ("record", "facts", "step"),
    [
        ({}, {}, Step.WAIT),
        ({"sandbox": None}, {"have_image": False}, Step.PULL),
        ({"sandbox": None}, {}, Step.CREATE),
        ({"sandbox": INTENT}, {"looked": False}, Step.LOOK),
        ({"sandbox": CREATED}, {"attached": False}, Step.START),
        ({}, {"attached": False}, Step.ATTACH),
        ({}, {"observed": None}, Step.BURY),
        ({}, {"observed": replace(SEEN, phase="exited")}, Step.BURY),
        ({}, {"observed": replace(SEEN, process="restarted")}, Step.BURY),
        ({}, {"observed": replace(SEEN, process=None), "attached": False}, Step.ATTACH),
        ({"sandbox": None, "retired": [BOOTED]}, {}, Step.REMOVE),
        ({}, {"unfit": "old"}, Step.REPLACE),
        ({}, {"unfit": "old", "in_flight": True}, Step.WAIT),
        ({}, {"idle_at": 99}, Step.GO_IDLE),
        ({"wanted": "paused"}, {}, Step.PAUSE),
        ({"wanted": "paused"}, {"lane_empty": False}, Step.WAIT),
        ({"terms": Terms(expires_at=99)}, {"lane_empty": False}, Step.EXPIRE),
        ({**CANCELLING, "retired": [BOOTED]}, {}, Step.REMOVE),
        ({**CANCELLING, "retired": [INTENT]}, {}, Step.RESOLVE),
        ({**CANCELLING, "retired": [INTENT]}, {"resolve_at": 101}, Step.WAIT),
        (CANCELLING, {}, Step.FINISH),
        ({**CANCELLING, "wanted": "deleted"}, {}, Step.FINISH),
        (ENDED, {}, Step.WAIT),
        ({**ENDED, "terms": Terms(retention=91)}, {}, Step.WAIT),
        ({**ENDED, "terms": Terms(retention=89)}, {}, Step.DISCARD),
        ({**ENDED, "wanted": "deleted"}, {}, Step.DELETE),
        (ENDED, {"abandoned_at": 99}, Step.WAIT),
    ],
)
def test_the_next_step(record, facts, step):
    assert plan(*world(record, facts)) is step


def test_the_reconciler_sleeps_until_the_first_deadline():
    assert next_deadline(*world({"terms": Terms(expires_at=300)}, {"idle_at": 200})) == 200
    assert next_deadline(*world({}, {})) is None
