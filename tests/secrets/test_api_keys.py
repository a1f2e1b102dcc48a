"""What each kind of key may do."""

import pytest

from orchestrator import errors
from tests.support.leaks import plant

ADMIN_ONLY = [
    ("PUT", "/v1/profiles/any", {}),
    ("DELETE", "/v1/profiles/default", None),
    ("PUT", "/v1/secrets/ANY", {"value": "long enough"}),
    ("GET", "/v1/secrets", None),
    ("GET", "/v1/secrets/ANY", None),
    ("DELETE", "/v1/secrets/ANY", None),
    ("POST", "/v1/keys", {"owner": "me", "role": "admin"}),
    ("GET", "/v1/keys", None),
    ("DELETE", "/v1/keys/any", None),
    ("POST", "/v1/master-key/rotate", None),
    ("GET", "/v1/verify", None),
]
IN_A_CONVERSATION = [
    ("GET", "", None),
    ("GET", "/events", None),
    ("POST", "/actions", {"kind": "run", "command": "true"}),
    ("GET", "/actions/any", None),
    ("POST", "/actions/any/interrupt", None),
    ("GET", "/files?path=any", None),
    ("PUT", "/files?path=any", {}),
    ("GET", "/archive?path=.", None),
    ("POST", "/pause", None),
    ("POST", "/resume", None),
    ("POST", "/cancel", None),
    ("POST", "/tokens", None),
    ("DELETE", "", None),
]


def statuses(service, key, requests, prefix=""):
    with service.http(key) as http:
        return {http.request(method, prefix + path, json=body).status_code for method, path, body in requests}


def test_an_owner_and_a_token_reach_only_their_own_conversations(service, client, name):
    client.profiles.put(name)
    first, second = (client.keys.create(name, profiles=[name]) for _ in range(2))
    stranger = client.keys.create(name + "_2", profiles=[name]).key
    rotator = client.keys.create(name, "rotate", secrets=[name]).key
    with (
        service.client(second.key) as owner,
        owner.conversation(profile=name, delete=True) as ours,
        owner.conversation(profile=name, delete=True) as other,
    ):
        with service.client(first.key) as same_owner:
            assert {c.id for c in same_owner.conversations()} == {ours.id, other.id}
            token = same_owner.attach(ours.id).token().key
        with service.client(stranger) as nobody:
            assert list(nobody.conversations()) == []
        for key in (stranger, rotator, token):
            assert statuses(service, key, IN_A_CONVERSATION, f"/v1/conversations/{other.id}") <= {403, 404}
            assert statuses(service, key, ADMIN_ONLY) == {403}
        assert other.refresh().state == "running"

        beyond_a_token = [
            ("GET", "/v1/conversations", None),
            ("POST", "/v1/conversations", {"profile": name}),
            ("GET", f"/v1/profiles/{name}", None),
            ("POST", f"/v1/conversations/{ours.id}/tokens", None),
            ("DELETE", f"/v1/conversations/{ours.id}", None),
        ]
        assert statuses(service, token, beyond_a_token) == statuses(service, rotator, beyond_a_token) == {403}
        with service.client(token) as holder:
            handle = holder.attach(ours.id)
            assert handle.run("echo mine").stdout == "mine\n"
            following = handle.events(after=ours.refresh().last_seq - 1, follow=True)
            next(following)
            client.keys.revoke(first.id)
            ours.run("echo unseen")
            for refused in (following.__next__, handle.refresh):
                with pytest.raises(errors.Unauthorized):
                    refused()
    stored = b"".join(path.read_bytes() for path in service.state_dir.iterdir() if path.is_file())
    assert first.id.encode() in stored
    assert not [key for key in (first.key, stranger, token, service.api_key) if key.encode() in stored]


def test_a_user_stays_inside_its_profiles_and_its_owners_quota(service, client, name):
    client.profiles.put(name)
    keys = [client.keys.create(name, profiles=[name], quota=1).key for _ in range(2)]
    with service.client(keys[0]) as user, service.client(keys[1], capacity_patience=0) as again:
        assert list(user.profiles.list()) == [name]
        for options in ({}, {"profile": name, "image": "other"}, {"profile": name, "allow": ["example.com"]}):
            with pytest.raises(errors.Forbidden):
                user.create(**options)
        mount = {"source": "/usr", "target": "/mnt"}
        for options in ({"mounts": [mount]}, {"network": {"mode": "direct"}}, {"resources": {"cpus": 64}}):
            with pytest.raises(errors.InvalidRequest):
                user.create(profile=name, **options)
        with user.conversation(profile=name, delete=True), pytest.raises(errors.OverCapacity, match="quota"):
            again.create(profile=name)
        again.create(profile=name).delete()


def test_a_rotate_key_only_gives_new_values_to_its_secrets(service, client, name):
    with service.client(client.keys.create(name, "rotate", secrets=[name]).key) as rotator:

        def refused(secret, **options):
            with pytest.raises(errors.Forbidden):
                rotator.secrets.put(secret, plant(), **options)

        refused(name)
        for secret in (name, name + "_2"):
            client.secrets.put(secret, plant(), hosts=["example.com"])
        assert rotator.secrets.put(name, plant()).version == 2
        refused(name + "_2")
        refused(name, hosts=None)
        refused(name, hosts=["example.org"])
        assert client.secrets.revoke(name).hosts == ["example.com"]
        refused(name)


def test_an_issued_admin_key_has_no_limits_and_takes_none(service, client, name):
    with pytest.raises(errors.InvalidRequest, match="cannot be limited"):
        client.keys.create(name, "admin", profiles=["default"])
    issued = client.keys.create(name, "admin")
    with service.client(issued.key) as admin:
        admin.profiles.put(name)
        assert issued.key not in str(admin.keys.list())
        admin.keys.revoke(issued.id)
    for key in (issued.key, "wrong"):
        assert statuses(service, key, ADMIN_ONLY) == {401}
