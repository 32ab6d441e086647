"""Format 1: sessions, their entries and snapshots, and a cluster's seats and letters."""

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    Text,
    UniqueConstraint,
    false,
)

revision = "1"
down_revision = None


def upgrade() -> None:
    key = BigInteger().with_variant(Integer, "sqlite")

    def session() -> ForeignKey:
        return ForeignKey("hotseat_sessions.key", ondelete="CASCADE")

    op.create_table(
        "hotseat_sessions",
        Column("key", key, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("id", Text, nullable=False),
        Column("head", Text),
        UniqueConstraint("tenant", "id", name="hotseat_sessions_by_id"),
    )
    op.create_table(
        "hotseat_entries",
        Column("session", key, session(), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("after", Integer),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "hotseat_snapshots",
        Column("id", Text, primary_key=True),
        Column("session", key, session(), nullable=False, index=True),
        Column("parent", Text),
        Column("position", Integer, nullable=False),
        Column("agent", Text, nullable=False),
        Column("origin", Text),
        Column("status", Text, nullable=False),
        Column("finish_reason", Text),
        Column("error", Text),
        Column("created", Double, nullable=False),
        Column("updated", Double, nullable=False),
        Column("worker", Text),
        Column("expires", Double),
        Column("queued", Boolean, nullable=False, server_default=false()),
    )
    op.create_table(
        "hotseat_seats",
        Column("session", key, session(), primary_key=True),
        Column("model", Text, primary_key=True),
        Column("part", Text, primary_key=True),
        Column("worker", Text, nullable=False),
    )
    op.create_table(
        "hotseat_letters",
        Column("channel", Text, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("session", key, session(), index=True),
        Column("writer", Text, nullable=False),
        Column("items", Text, nullable=False),
        Column("written", Double, nullable=False),
    )
