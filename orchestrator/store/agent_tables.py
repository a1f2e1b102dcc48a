"""The tables of messages' ids, deliveries and schedules."""

from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Table, Text

from orchestrator.store.tables import metadata

# The ids of messages and of the agent's events, so that a repeat is recognised.
marks = Table(
    "marks",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
)

# A conversation's log goes to a `webhook`, or its end to a `parent`. All up to `cursor` has arrived.
# Until `busy_until`, a replica is delivering, or waits to try again.
deliveries = Table(
    "deliveries",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("webhook", Text),
    Column("parent", Text),
    Column("cursor", BigInteger, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("busy_until", Double, nullable=False),
)

# `sealed` is the definition, and `api_key` the id of the key that it fires with.
schedules = Table(
    "schedules",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("api_key", Text, nullable=False),
    Column("sealed", LargeBinary, nullable=False),
    Column("next_at", Double, index=True),
    Column("last_at", Double),
    Column("last_error", Text),
)
