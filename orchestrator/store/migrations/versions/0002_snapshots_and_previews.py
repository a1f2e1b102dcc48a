"""Snapshots and previews."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "snapshots",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("id", sa.Text(), unique=True),
        sa.Column("owner", sa.Text(), nullable=False, index=True),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("document", sa.Text()),
        sa.Column("secrets", sa.Text()),
        sa.Column("chunks", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.Double(), index=True),
    )
    op.create_table(
        "snapshot_chunks",
        sa.Column("snapshot", sa.Text(), primary_key=True),
        sa.Column("number", sa.BigInteger(), primary_key=True),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "previews",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("conversation_id", sa.Text(), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False, index=True),
        sa.Column("port", sa.Integer(), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False, index=True),
    )
