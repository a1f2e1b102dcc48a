"""Brings a database to the current schema, and names the installation that it belongs to."""

import secrets
from pathlib import Path

from sqlalchemy import Connection, func, insert, inspect, select, text

from orchestrator.errors import ConfigError
from orchestrator.store import tables

MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x5A4DB0C5


def prepare(db: Connection, suggested_id: str | None) -> str:
    """Gives the installation's id. All or nothing, and safe when replicas start together."""
    if db.dialect.name == "sqlite":
        db.exec_driver_sql("BEGIN IMMEDIATE")  # The driver opens no transaction for DDL.
    else:
        db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
        db.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    _migrate(db)
    if found := db.scalar(select(tables.installation.c.id)):
        return str(found)
    new = suggested_id or secrets.token_hex(6)
    db.execute(insert(tables.installation).values(only=1, id=new, revision=0))
    return new


def _migrate(db: Connection) -> None:
    known = sorted(path.name.split("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
    if inspect(db).has_table("alembic_version"):
        current = db.scalar(text("SELECT version_num FROM alembic_version"))
        if current == known[-1]:
            return
        if current not in known:
            raise ConfigError(f"The store has schema {current}, from a newer release. Upgrade to open it.")
    # Alembic takes long to import, so only a start that has something to migrate pays for it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
