"""The search for planted values, wherever a secret must never be."""

import base64
import io
import re
import secrets
import subprocess
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support import cluster

# Every planted value begins so, which lets any process search for all of them.
_MARK = "planted-secret-"


def pattern(text):
    """As it is, in hex, and in base64 at each alignment."""
    raw = text.encode()
    forms = (raw, raw.hex().encode(), *(base64.b64encode(bytes(shift) + raw)[4:-4] for shift in range(3)))
    return re.compile(b"|".join(map(re.escape, forms)))


_ANY = pattern(_MARK)


def plant():
    """A new value for a secret. Keep it out of this process's own children's arguments."""
    return _MARK + secrets.token_hex(12)


def holds_planted(data):
    return bool(_ANY.search(data.encode() if isinstance(data, str) else data))


def _files(service):
    """Store and logs. Workspaces of the local backend are the sandboxes' own, and hold what they wrote."""
    for path in service.state_dir.glob("*"):
        with suppress(FileNotFoundError):
            if path.is_file():
                yield f"the file {path.name}", path.read_bytes()


def _arguments():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            yield f"the arguments of process {path.parent.name}", path.read_bytes()


def _containers(service):
    if service.settings["backend"] in ("docker", None) and (service.state_dir / "installation").exists():
        listing = subprocess.run(["docker", "ps", "-aq", "--filter", service.label], capture_output=True)
        if ids := listing.stdout.split():
            yield "docker inspect", subprocess.run(["docker", "inspect", *ids], capture_output=True).stdout


def _pods(service):
    if service.settings["backend"] == "kubernetes":
        yield "a pod's spec", cluster.kubectl("get", "pods,pvc", "--all-namespaces", "-o", "json")


def _database(service):
    if str(url := service.settings.get("database_url")).startswith("postgres"):
        with psycopg.connect(url) as db:
            for (table,) in db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
                yield f"the table {table}", str(db.execute(f'SELECT t::text FROM "{table}" t').fetchall())


def leaks(service):
    """The places that hold a planted value."""
    places = (*_files(service), *_arguments(), *_containers(service), *_pods(service), *_database(service))
    return [place for place, data in places if holds_planted(data)]


def assert_no_leaks(service):
    assert not (found := leaks(service)), f"a planted secret is in {', '.join(found)}"


def sandbox_leaks(conversation):
    """Whether a command can find one: in its variables, any process, or the folders that it can write to."""
    gather = (
        "{ set; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; "
        'find . /tmp "$HOME" -type f ! -name .gathered -exec cat {} +; } > /tmp/.gathered 2> /dev/null'
    )
    conversation.run(gather)
    # Output would be masked, and a download is not.
    conversation.download("/tmp/.gathered", found := io.BytesIO())
    assert b"PATH=" in found.getvalue()
    return holds_planted(found.getvalue())
