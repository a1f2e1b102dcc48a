import threading
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator import errors
from tests.support.conversations import logged
from tests.support.receiver import receiver
from tests.support.service import Service, docker
from tests.support.waiting import until


def skipped_as(conversation, reason):
    return until(lambda: any(reason in event.data["reason"] for event in logged(conversation, "skipped")))


def test_a_heartbeat_carries_its_file_says_why_it_skips_and_an_ok_is_quiet(client, name):
    client.profiles.put(name, heartbeat={"every": 1})
    with client.conversation(profile=name, delete=True) as conversation:
        skipped_as(conversation, "empty")
        conversation.write("HEARTBEAT.md", "- check the mail")
        turns = conversation.turns()
        for reply in ("HEARTBEAT_OK", "There is mail."):
            (message,) = next(turns).messages
            assert (message.text, message.origin) == ("- check the mail", "heartbeat")
            skipped_as(conversation, "busy")
            conversation.finish(reply)
        assert [event.data["text"] for event in logged(conversation, "finish")] == ["There is mail."]

        later = [f"{datetime.now(UTC) + timedelta(hours=hours):%H:%M}" for hours in (2, 3)]
        client.profiles.put(name, heartbeat={"every": 1, "active_hours": "-".join(later)})
        skipped_as(conversation, "active hours")
    client.profiles.delete(name)


def soon():
    """An expression for one second of the year."""
    return f"{datetime.now(UTC) + timedelta(seconds=5):%S %M %H %d %m} *"


def test_cron_runs_in_an_isolated_conversation_that_is_torn_down_and_tells_its_parent(client, name):
    with client.conversation(delete=True) as parent:
        client.schedules.put(name, soon(), action={"kind": "run", "command": "echo report"}, parent=parent.id)
        (message,) = next(parent.turns(idle=120)).messages
        assert message.origin == "child"
        assert message.text.endswith("exit code 0.\nreport")
    (child,) = client.conversations(labels={"schedule": name}, deleted=True)
    assert (child.teardown.verified, child.workspace.deleted) == (True, True)
    assert docker("volume", "ls", "-q", "--filter", f"name={child.workspace.id}") == ""
    assert client.schedules.delete(name).last_error is None


def test_a_schedule_has_only_the_rights_of_its_key(service, client, name):
    key = client.keys.create(name, "user", profiles=["default"])
    with (
        service.client(key.key) as user,
        client.conversation(delete=True) as foreign,
        user.conversation(delete=True) as own,
    ):
        with pytest.raises(errors.ConversationNotFound):
            user.schedules.put("s", "* * * * *", message={"text": ""}, conversation=foreign.id)
        with pytest.raises(errors.Forbidden):
            user.schedules.put("s", "* * * * *", message={"text": ""}, profile="other")
        with pytest.raises(errors.Forbidden):
            user.schedules.delete("s", owner="admin")
        user.schedules.put("s", "* * * * * *", message={"text": "tick"}, conversation=own.id)
        assert next(own.turns()).messages[0].origin == "cron"
        assert [schedule.name for schedule in user.schedules.list()] == ["s"]
    client.keys.revoke(key.id)
    until(lambda: any("revoked" in (s.last_error or "") for s in client.schedules.list() if s.owner == name))
    client.schedules.delete("s", owner=name)


def test_a_webhook_gets_every_event_in_order_through_failures_and_a_restart():
    got, up, never = [], threading.Event(), threading.Event()

    def flaky(request):
        assert up.is_set()
        got.extend(event["seq"] for event in request.json["events"])

    with (
        receiver(flaky) as url,
        receiver(lambda _: never.wait()) as hanging,
        Service() as service,
        service.client() as client,
    ):
        client.secrets.put("SIGNING", "the-signing-secret")
        client.profiles.put(
            "p", webhooks=[{"url": address, "secret": "SIGNING"} for address in (hanging, url)]
        )
        conversation = client.create(profile="p")
        conversation.run("true")
        until(lambda: "500" in service.log)
        service.restart()
        up.set()
        last = conversation.delete().last_seq
        until(lambda: last in got)
        never.set()
    assert list(dict.fromkeys(got)) == list(range(1, last + 1))
