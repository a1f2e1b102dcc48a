from datetime import UTC, datetime

import pytest

from orchestrator.conversations.inbox import OpenTurn
from orchestrator.conversations.turns import is_quiet
from orchestrator.errors import InvalidRequest
from orchestrator.models.schedules import NewSchedule
from orchestrator.models.turns import Heartbeat, Message
from orchestrator.triggers.heartbeat import is_active, is_empty
from orchestrator.triggers.schedules import next_firing


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cron", "after", "firings"),
    [
        # Paris skips 02:00 to 03:00 on 28 March 2027, and has that hour twice on 31 October.
        ("30 2 * * *", "2027-03-27T12:00", ["2027-03-28T01:00", "2027-03-29T00:30"]),
        ("30 2 * * *", "2027-10-30T12:00", ["2027-10-31T00:30", "2027-11-01T01:30"]),
        ("30 2 * * *", "2027-10-31T01:10", ["2027-11-01T01:30"]),
        ("30 * * * *", "2027-10-31T00:00", ["2027-10-31T00:30", "2027-10-31T01:30", "2027-10-31T02:30"]),
    ],
)
def test_a_change_of_the_clocks_neither_drops_nor_doubles_a_firing(cron, after, firings):
    schedule, moment = NewSchedule(cron=cron, timezone="Europe/Paris", message={"text": ""}), at(after)
    assert [moment := next_firing(schedule, moment) for _ in firings] == list(map(at, firings))


@pytest.mark.parametrize("cron", ["", "* * *", "61 * * * *", "0 0 31 2 *", "² * * * *"])
def test_a_bad_expression_is_refused(cron):
    with pytest.raises(InvalidRequest, match="cron"):
        next_firing(NewSchedule(cron=cron, message={"text": ""}), 0)


@pytest.mark.parametrize(
    ("hours", "utc", "active"),
    [
        ("09:00-17:00", "08:00", True),
        ("09:00-17:00", "16:00", False),
        ("22:00-06:00", "02:00", True),
        ("22:00-06:00", "12:00", False),
    ],
)
def test_active_hours_are_local_and_may_span_midnight(hours, utc, active):
    assert (
        is_active(Heartbeat(active_hours=hours, timezone="Europe/Paris"), at(f"2027-01-04T{utc}")) == active
    )


def test_a_file_of_headings_and_blank_items_asks_nothing():
    assert is_empty("# Checks\r\n\r\n- [ ]\r\n<!-- add\nsome -->\n")
    assert not is_empty("# Checks\n- [ ] mail\n")
    assert not is_empty("#42 is open")


@pytest.mark.parametrize(
    ("origin", "reply", "quiet"),
    [
        ("heartbeat", "HEARTBEAT_OK", True),
        ("heartbeat", "Nothing new. **HEARTBEAT_OK**\n", True),
        ("heartbeat", "Not HEARTBEAT_OK: the disk is full", False),
        ("heartbeat", "HEARTBEAT_OK " + "but " * 100, False),
        ("client", "HEARTBEAT_OK", False),
    ],
)
def test_only_a_short_ok_to_a_heartbeat_is_quiet(origin, reply, quiet):
    message = Message(id="m", text="", mode="followup", seq=1, origin=origin)
    assert is_quiet(OpenTurn(seq=2, messages=[message], claim=None), reply) == quiet
