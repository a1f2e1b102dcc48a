"""The moments around a commit."""

import resource
from concurrent.futures import Future
from threading import Thread

import pytest

from tests.faults.store_traps import trap
from tests.support.waiting import until

COUNT = {"kind": "run", "id": "once", "command": "echo ran >>count; cat count"}


def in_background(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


class Subscriber:
    def __init__(self, conversation, after=0):
        self._conversation, self._after, self.events = conversation, after, []
        self._ended = in_background(self._follow)

    def _follow(self):
        for event in self._conversation.events(self._after, follow=True):
            self.events.append(event)

    def reaches(self, seq):
        until(lambda: self.events and self.events[-1].seq >= seq)
        return self

    def got_the_log(self):
        """Cancels the conversation, which ends the stream."""
        self._conversation.cancel()
        self._ended.result(60)
        return self.events == list(self._conversation.events(self._after))


def kinds(events):
    return [event.kind for event in events if event.kind in ("action", "observation")]


@pytest.fixture
def subscriber(conversation):
    return Subscriber(conversation).reaches(conversation.info.last_seq)


@pytest.fixture
def post(service, conversation):
    """One attempt, where the SDK would resend."""
    with service.http() as http:
        yield lambda path, body=None: http.post(f"/v1/conversations/{conversation.id}/{path}", json=body)


def test_an_action_whose_commit_fails_is_neither_run_nor_published(service, conversation, subscriber, post):
    with trap(service, "fail", "action"):
        reply = post("actions", COUNT)
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "store_unavailable")
    assert conversation.run("ls").stdout == ""
    assert subscriber.got_the_log()
    assert kinds(subscriber.events) == ["action", "observation"]


def test_a_result_whose_commit_fails_is_kept_until_it_can_be_committed(service, conversation, subscriber):
    with trap(service, "fail", "observation") as sprung:
        result = in_background(conversation.act, COUNT)
        until(sprung)
        assert kinds(conversation.events()) == ["action"]
        assert "observation" not in kinds(subscriber.events)
        assert not result.done()
    assert result.result(60).stdout == "ran\n"
    assert subscriber.got_the_log()


def test_a_cancel_whose_commit_fails_touches_nothing(service, conversation, post):
    conversation.run("x=kept")
    with trap(service, "fail", "request"):
        assert post("cancel").status_code == 503
    assert conversation.run("echo $x").stdout == "kept\n"


@pytest.mark.parametrize("kind", ["action", "observation"])
def test_a_commit_that_lands_and_reports_failure_counts_once(service, conversation, subscriber, kind):
    with trap(service, "land_and_fail", kind) as sprung:
        assert conversation.act(COUNT).stdout == "ran\n"
        assert sprung()
    assert subscriber.got_the_log()
    assert kinds(subscriber.events) == ["action", "observation"]


@pytest.mark.parametrize("kind", ["action", "observation"])
def test_what_was_committed_but_not_published_arrives_after_a_crash(service, conversation, subscriber, kind):
    with trap(service, "land_and_die", kind):
        result = in_background(conversation.act, COUNT)
        service.process.wait(60)
    assert kind not in kinds(subscriber.events)
    service.start()
    assert result.result(60).stdout == "ran\n"
    assert subscriber.got_the_log()
    assert kinds(subscriber.events) == ["action", "observation"]


def test_a_replay_that_meets_a_late_notification_gives_each_event_once(service, conversation):
    with trap(service, "hold_notification", "observation") as sprung:
        result = in_background(conversation.act, COUNT)
        until(sprung)
        committed = list(conversation.events())[-1]
        assert committed.kind == "observation"
        ahead = Subscriber(conversation, after=committed.seq)
        behind = Subscriber(conversation).reaches(committed.seq - 1)
    result.result(60)
    behind.reaches(committed.seq)
    assert behind.got_the_log()
    assert ahead.got_the_log()


def test_events_that_are_published_during_a_replay_follow_it_unprompted(service, conversation):
    with trap(service, "hold_replay") as sprung:
        subscriber = Subscriber(conversation)
        until(sprung)
        conversation.act(COUNT)
    assert subscriber.reaches(conversation.refresh().last_seq).got_the_log()


def test_a_full_store_refuses_an_action_before_it_runs_and_recovers(service, conversation, engine, post):
    conversation.run("x=kept")
    pid, limit = service.process.pid, resource.RLIMIT_FSIZE
    usual = resource.prlimit(pid, limit)
    resource.prlimit(pid, limit, (0, usual[1]))  # The kernel refuses all its writes to files.
    try:
        for _ in range(2):
            reply = post("actions", COUNT)
            assert (reply.status_code, reply.json()["error"]["code"]) == (503, "store_unavailable")
        assert conversation.refresh().state == "running"
        assert kinds(conversation.events()) == ["action", "observation"]
    finally:
        resource.prlimit(pid, limit, usual)
    assert conversation.run("echo $x; ls").stdout == "kept\n"
    assert conversation.act(COUNT).stdout == "ran\n"
    assert service.process.pid == pid
