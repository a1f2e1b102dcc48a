"""Faults around the commit of an event. `install` runs in the service, and a test sets them through files."""

import asyncio
import os
import signal
import sqlite3
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Engine, event
from sqlalchemy.engine.default import DefaultDialect

from orchestrator.conversations.ledger import Ledger
from orchestrator.events import log
from orchestrator.store.database import SqliteStore


@contextmanager
def trap(service, effect, kind=""):
    """`effect` strikes the commits that hold an event of this kind. Gives a test of whether it has."""
    armed, sprung = service.state_dir / f"{effect}-{kind}", service.state_dir / "sprung"
    sprung.unlink(missing_ok=True)
    armed.touch()
    try:
        yield sprung.exists
    finally:
        armed.unlink()


def _strikes(effect, kinds=("",)):
    folder = Path(os.environ["ORCHESTRATOR_STATE_DIR"])
    if armed := any((folder / f"{effect}-{kind}").exists() for kind in kinds):
        (folder / "sprung").touch()
    return armed


def install():
    append, commit, publish, read = log.append, DefaultDialect.do_commit, Ledger._publish, SqliteStore.read
    kinds = set()

    @event.listens_for(Engine, "begin")
    def forget(*_):
        kinds.clear()

    def noticed_append(db, key, entry):
        kinds.add(entry.kind)
        append(db, key, entry)

    def faulty_commit(dialect, connection):
        if _strikes("fail", kinds):
            connection.rollback()
            raise sqlite3.OperationalError("disk I/O error")
        commit(dialect, connection)
        if _strikes("land_and_fail", kinds):
            raise sqlite3.OperationalError("disk I/O error")
        if _strikes("land_and_die", kinds):
            os.kill(os.getpid(), signal.SIGKILL)

    def late_publish(ledger, change, done):
        if _strikes("hold_notification", [entry.kind for entry in change.entries]):
            asyncio.get_running_loop().call_later(0.02, late_publish, ledger, change, done)
        else:
            publish(ledger, change, done)

    async def late_read(store, job):
        result = await read(store, job)
        while getattr(job, "func", None) is log.read and _strikes("hold_replay"):
            await asyncio.sleep(0.02)
        return result

    log.append, DefaultDialect.do_commit = noticed_append, faulty_commit
    Ledger._publish, SqliteStore.read = late_publish, late_read
