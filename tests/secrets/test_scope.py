"""Who gets a secret's real value, and for how long, in real sandboxes."""

import hashlib
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator import errors
from tests.support.leaks import leaks, plant, sandbox_leaks
from tests.support.waiting import until


def holds(conversation, value, variable="GITHUB_TOKEN"):
    shown = conversation.run(f'printf %s "${variable}" | sha256sum').stdout
    return hashlib.sha256(value.encode()).hexdigest() in shown


def grants(client, name):
    return [(v.version, grant) for v in client.secrets.get(name).versions for grant in v.grants]


def test_two_profiles_rotate_their_own_token_apart_in_running_shells(each_service, each_client, name):
    client, other = each_client, name + "_other"
    values = {name: plant(), other: plant()}
    for each, value in values.items():
        client.secrets.put(each, value)
        client.profiles.put(each, secrets={"GITHUB_TOKEN": each})
    with (
        client.conversation(profile=name, delete=True) as ours,
        client.conversation(profile=other, delete=True) as theirs,
    ):
        assert holds(ours, values[name])
        assert holds(theirs, values[other])
        before = ours.run("kept=1; echo $$ $kept").stdout

        assert client.secrets.put(name, rotated := plant()).version == 2
        assert holds(ours, rotated)
        assert holds(theirs, values[other])
        after = ours.run("echo $$ $kept")
        assert (after.stdout, after.reset) == (before, None)
        assert ours.refresh().sandbox.generation == 1
        assert leaks(each_service) == []

        held = [(v, g.conversation, g.placeholder, g.ended_at) for v, g in grants(client, name)]
        assert held == [(1, ours.id, False, None), (2, ours.id, False, None)]
    assert all(grant.granted_at <= grant.ended_at for _, grant in grants(client, name))


def test_a_sandbox_that_held_a_value_is_replaced_once_it_may_not_have_it(each_client, name):
    client = each_client
    client.secrets.put(name, first := plant())
    client.profiles.put(name)

    def replaced(because):
        look = c.run('cat kept; ls /tmp/copy; echo "[$GITHUB_TOKEN]"; pgrep -x sleep')
        assert because in look.reset.cause
        assert "No such file" in look.stderr
        return look

    def copy_it():
        assert c.run('echo "$GITHUB_TOKEN" > /tmp/copy; sleep 600 &').exit_code == 0

    with client.conversation(profile=name, delete=True) as c:
        c.write("kept", "work\n")
        assert not sandbox_leaks(c), "a profile gets no secret by default"
        client.profiles.put(name, secrets={"GITHUB_TOKEN": name})
        assert holds(c, first)
        assert sandbox_leaks(c)
        copy_it()

        client.secrets.revoke(name)
        look = replaced("revoked")
        assert (look.stdout, look.withheld) == ("work\n[]\n", ["GITHUB_TOKEN"])
        assert not sandbox_leaks(c)
        assert all(grant.ended_at for _, grant in grants(client, name))

        client.secrets.put(name, second := plant())
        assert holds(c, second)
        copy_it()
        client.profiles.put(name)
        assert replaced("no longer").stdout == "work\n[]\n"

    assert [(v, g.generation) for v, g in grants(client, name)] == [(1, 1), (2, 2)]


def test_binding_a_secret_replaces_a_paused_sandbox_that_held_its_value(client, name, value):
    client.secrets.put(name, value)
    client.profiles.put(name, secrets=[name])
    with client.conversation(profile=name, delete=True) as c:
        c.run(f"echo ${name} > /tmp/copy")
        c.pause()
        client.secrets.put(name, value, hosts=["example.com"])
        assert c.run(f"echo ${name}").stdout.startswith("sbx-placeholder-")
        assert not sandbox_leaks(c)


def test_an_action_queued_before_a_revocation_does_not_get_the_value(client, name, value):
    client.secrets.put(name, value)
    client.profiles.put(name, secrets=[name])
    with client.conversation(profile=name, delete=True) as c:
        waiting = c.submit({"kind": "run", "command": "touch began; until [ -e go ]; do sleep 0.02; done"})
        queued = c.submit({"kind": "run", "command": f'echo "[${name}]"'})
        until(lambda: grants(client, name))
        client.secrets.revoke(name)
        c.interrupt(waiting)
        observation = c.observe(queued)
        assert (observation.stdout, observation.withheld) == ("[]\n", [name])


def test_a_missing_or_expired_secret_is_an_error_and_never_a_gap(client, name, value):
    def refused(how):
        with pytest.raises(errors.SecretUnavailable, match=f"{name}, which {how}"):
            client.create(profile=name)

    client.profiles.put(name)
    with client.conversation(profile=name, delete=True) as c:
        client.profiles.put(name, secrets=[name])
        refused("does not exist")
        assert c.run("touch ran").error.code == "secret_unavailable"

        client.secrets.put(name, value, expires_at=datetime.now(UTC) + timedelta(seconds=2))
        assert "has expired" in until(lambda: c.run("true").error).message
        refused("has expired")

        client.secrets.put(name, value)
        assert c.run("ls").stdout == ""
        client.secrets.revoke(name)
        refused("is revoked")
    assert len(list(client.conversations(profile=name, deleted=True))) == 1


@pytest.mark.parametrize(
    "body",
    [
        {"value": "short"},
        {"value": 1234567890},
        {"value": plant() + "\0"},
        {"value": plant() * 3000},
        {"value": plant(), "hosts": []},
        {"value": plant(), "hosts": ["@public"]},
        {"value": plant(), "hosts": ["example.com/path"]},
        {"value": plant(), "host": "example.com"},
        {"value": plant(), "expires_at": "2001-01-01T00:00:00Z"},
        {"value": plant(), "expires_at": "2100-01-01T00:00:00"},
    ],
    ids=range(10),
)
def test_a_bad_secret_is_refused_without_being_repeated(service, name, body):
    with service.http() as http:
        reply = http.put(f"/v1/secrets/{name}", json=body)
        assert reply.status_code in (400, 422)
        assert str(body["value"]) not in reply.text.replace("shorter", "")
        assert http.get(f"/v1/secrets/{name}").status_code == 404


def test_a_rotation_keeps_hosts_unless_it_names_them(client, name):
    client.secrets.put(name, plant(), hosts=["example.com"])
    client.secrets.put(name, plant())
    assert client.secrets.get(name).hosts == ["example.com"]
    client.secrets.put(name, plant(), hosts=None)
    assert client.secrets.get(name).hosts is None


def test_a_profile_cannot_store_a_secrets_value_in_clear(client, name, value):
    client.secrets.put(name, value)
    with pytest.raises(errors.InvalidRequest, match=name):
        client.profiles.put(name, env={"HEADER": f"Bearer {value}"})
