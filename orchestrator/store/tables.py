"""The schema. Times are Unix seconds, and JSON is text, in which NUL is escaped."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

# One row. `revision` counts changes to profiles, secrets and API keys.
installation = Table(
    "installation",
    metadata,
    Column("only", Integer, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("data_key", LargeBinary),
    Column("authority", LargeBinary),
)

replicas = Table(
    "replicas",
    metadata,
    Column("id", Text, primary_key=True),
    Column("url", Text, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# `key` is the workspace's id. A warm sandbox has a row with no `id` yet, and a purged one keeps its row
# without it, so that a sweep knows its workspace was deleted. Columns before `record` are derived from it.
conversations = Table(
    "conversations",
    metadata,
    Column("key", Text, primary_key=True),
    Column("id", Text, unique=True),
    Column("owner", Text, nullable=False),
    Column("profile", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("deleted", Boolean, nullable=False),
    Column("due_at", Double, index=True),
    Column("created_at", Double, nullable=False, index=True),
    Column("record", Text, nullable=False),
    Column("last_seq", BigInteger, nullable=False),
    Column("active_at", Double, nullable=False),
    Column("holder", Text),
    Column("fence", BigInteger, nullable=False),
)

labels = Table(
    "labels",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Index("ix_labels_name_value", "name", "value"),
)

events = Table(
    "events",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("cause", BigInteger),
    Column("time", Double, nullable=False),
    Column("size", Integer, nullable=False),
    Column("data", Text, nullable=False),
)

# `sealed` is the unmasked action, kept until `observation`, the seq of its observation, is set.
actions = Table(
    "actions",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("digest", Text, nullable=False),
    Column("boot_id", Text),
    Column("observation", BigInteger),
    Column("sealed", LargeBinary),
    Index(
        "ix_actions_open",
        "conversation",
        "seq",
        sqlite_where=text("observation IS NULL"),
        postgresql_where=text("observation IS NULL"),
    ),
    sqlite_with_rowid=False,
)

# A deleted profile keeps its row, with no document, so that other replicas learn of it.
profiles = Table(
    "profiles",
    metadata,
    Column("name", Text, primary_key=True),
    Column("document", Text),
    Column("revision", BigInteger, nullable=False, index=True),
)

secrets = Table(
    "secrets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
    Column("hosts", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("revoked_at", Double),
    Column("revision", BigInteger, nullable=False, index=True),
)

grants = Table(
    "grants",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("conversation_id", Text, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("secret", Text, nullable=False, index=True),
    Column("version", Integer, nullable=False),
    Column("placeholder", Boolean, nullable=False),
    Column("granted_at", Double, nullable=False),
    Column("ended_at", Double),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hash", Text, nullable=False),
    Column("document", Text, nullable=False),
    Column("revision", BigInteger, nullable=False, index=True),
)
