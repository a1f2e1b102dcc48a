"""The tables of snapshots and previews."""

from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Table, Text

from orchestrator.store.tables import metadata

# A row has an `id` only while the snapshot is whole. At `expires_at` it is removed: so is one whose
# writer has stopped moving that time on, and a deleted one. `secrets` are those that its files may hold.
snapshots = Table(
    "snapshots",
    metadata,
    Column("key", Text, primary_key=True),
    Column("id", Text, unique=True),
    Column("owner", Text, nullable=False, index=True),
    Column("workspace", Text, nullable=False),
    Column("document", Text),
    Column("secrets", Text),
    Column("chunks", BigInteger, nullable=False),
    Column("expires_at", Double, index=True),
)

# Pieces of a tar stream, each compressed, then sealed.
snapshot_chunks = Table(
    "snapshot_chunks",
    metadata,
    Column("snapshot", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)

# `issuer` is the key that asked for it, as JSON.
previews = Table(
    "previews",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("conversation_id", Text, nullable=False),
    Column("workspace", Text, nullable=False, index=True),
    Column("port", Integer, nullable=False),
    Column("issuer", Text, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)
