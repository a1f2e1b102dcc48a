import hashlib
import uuid

import pytest

from orchestrator import Client, errors
from tests.support.images import IMAGE


def unique():
    return f"T{uuid.uuid4().hex[:12]}"


def test_a_secret_reaches_a_profiles_sandbox_exactly_and_is_audited(ctl, client, tmp_path):
    name, token, pem = unique(), unique(), f"{unique()}\n{unique()}\n"
    (tmp_path / "key.pem").write_text(pem)
    ctl("secret", "set", name, input=f"{token}\r\n".encode())
    ctl("profile", "set", name, "--image", IMAGE, "--secret", f"TOKEN={name}")
    with client.conversation(profile=name, delete=True) as c:

        def holds(value):
            return (
                hashlib.sha256(value.encode()).hexdigest() in c.run('printf %s "$TOKEN" | sha256sum').stdout
            )

        assert holds(token)
        assert ctl.json("secret", "set", name, "--file", "key.pem") == {"name": name, "version": 2}
        assert holds(pem)
        assert ctl("secret", "audit", name).stdout.decode().count(c.id) == 2
    ctl("profile", "rm", name)
    assert name in ctl("secret", "ls").stdout.decode()
    ctl("secret", "rm", name)
    assert name not in ctl("secret", "ls").stdout.decode()


@pytest.mark.parametrize("args", [["NAME", "hunter2hunter2"], ["NAME=hunter2hunter2"]])
def test_a_value_in_an_argument_is_refused_and_not_repeated(ctl, args):
    said = ctl("secret", "set", *args, input=b"another-value", status=1).stderr
    assert b"never taken from an argument" in said
    assert b"hunter2" not in said


def test_an_import_is_all_or_nothing_and_prints_no_value(ctl, client, tmp_path):
    name, value = unique(), unique()
    (tmp_path / ".env").write_text(f"{name}={value}\nDEBUG=on1\n")
    refused = ctl("secret", "import", ".env", status=1)
    assert b"DEBUG" in refused.stderr
    with pytest.raises(errors.SecretNotFound):
        client.secrets.get(name)
    done = ctl("secret", "import", ".env", "--skip-short")
    assert client.secrets.revoke(name).version == 1
    printed = (refused.stdout + refused.stderr + done.stdout + done.stderr).decode()
    assert value not in printed
    assert "on1" not in printed


def test_profile_set_keeps_what_it_is_not_given(ctl, client, tmp_path):
    name = unique()
    (tmp_path / "p.toml").write_bytes(b"\xef\xbb\xbfworkdir = '/app'\r\n[resources]\r\ncpus = 1\r\n")
    ctl("profile", "set", name, "--file", "p.toml", "--allow", "example.com")
    assert b"example.com" in ctl("profile", "set", name, "--memory", "1GiB").stdout
    saved = client.profiles.get(name)
    assert (saved.workdir, saved.resources.cpus, saved.resources.memory) == ("/app", 1, 1 << 30)
    shown = ctl("profile", "show", name, "--json").stdout
    assert ctl.json("profile", "set", name, "--replace")["network"]["allow"] == []
    ctl("profile", "set", name, "--file", "-", input=shown)
    assert client.profiles.get(name) == saved
    assert name in ctl("profile", "ls").stdout.decode()
    client.profiles.delete(name)


def test_a_key_works_until_it_is_revoked(ctl, service, client):
    owner = unique()
    key = ctl("key", "create", owner, "--profile", "default").stdout.decode().strip()
    [id] = [line.split()[0] for line in ctl("key", "ls").stdout.decode().splitlines() if owner in line]
    with Client(service.url, key) as holder:
        assert list(holder.conversations()) == []
        ctl("key", "revoke", id)
        with pytest.raises(errors.Unauthorized):
            list(holder.conversations())
