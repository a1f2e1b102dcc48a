"""The rules of the modes, over any history. A restart reads back the stored JSON, as in the service."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.conversations.inbox import Inbox
from orchestrator.errors import OverCapacity
from orchestrator.models.turns import InboxOptions, Message

MODES = ["collect", "followup", "steer", "steer-backlog", "interrupt"]


def message(seq, mode="collect"):
    return Message(id=str(seq), text=f"line {seq}\nmore", mode=mode, seq=seq)


@given(
    st.lists(st.sampled_from([*MODES, "claim", "claim", "observe", "finish", "restart"]), max_size=60),
    st.builds(
        InboxOptions,
        cap=st.sampled_from([2, 5, 100]),
        overflow=st.sampled_from(["refuse", "drop_oldest", "digest"]),
    ),
)
def test_no_accepted_message_is_lost_doubled_or_reordered(steps, options):
    inbox, accepted, turns, steered, displaced = Inbox(), [], [], [], []
    for seq, step in enumerate(steps + ["finish", "claim"] * len(steps), 1):
        if step in MODES:
            with suppress(OverCapacity):
                displaced += inbox.add(message(seq, step), 0, options)
                accepted.append(message(seq, step))
                if step == "interrupt":
                    inbox.end_turn()
        elif step == "claim" and not inbox.turn and inbox.waiting:
            urgent = any(entry.message.mode == "interrupt" for entry in inbox.waiting)
            turns.append(inbox.begin_turn(seq, None).messages)
            assert urgent == (turns[-1][0].mode == "interrupt")
        elif step == "observe" and inbox.turn:
            steered += (now := inbox.steer())
            assert all(one.mode.startswith("steer") and one.seq > inbox.turn.seq for one in now)
        elif step == "finish":
            inbox.end_turn()
        elif step == "restart":
            inbox = Inbox.model_validate_json(inbox.model_dump_json())
        assert len(inbox.waiting) <= options.cap

    in_turns = [one for turn in turns for one in turn if one.origin != "digest"]
    ended = in_turns + displaced + [one for one in steered if one.mode == "steer"]
    assert sorted(ended, key=lambda one: one.seq) == accepted
    assert not displaced or options.overflow != "refuse"
    for urgent in (True, False):
        order = [one.seq for one in in_turns if (one.mode == "interrupt") == urgent]
        assert order == sorted(order)
    assert [one.seq for one in steered] == sorted({one.seq for one in steered})
    assert all(one.mode in ("collect", "steer-backlog") for turn in turns if len(turn) > 1 for one in turn)


def test_a_digest_keeps_the_first_lines_of_the_oldest():
    inbox = Inbox()
    for seq in range(1, 6):
        inbox.add(message(seq), 0, InboxOptions(cap=3, overflow="digest"))
    digest, *rest = inbox.begin_turn(9, None).messages
    assert digest.text.split("\n")[1:] == ["- line 1", "- line 2", "- line 3"]
    assert [one.id for one in rest] == ["4", "5"]


def test_a_burst_is_offered_once_it_pauses_or_has_gone_on_too_long():
    inbox = Inbox()
    for second in (100, 101):
        inbox.add(message(second), second, InboxOptions())
    assert inbox.ready_at(2) == 103
    inbox.add(message(119), 119, InboxOptions())
    assert inbox.ready_at(2) == 120
