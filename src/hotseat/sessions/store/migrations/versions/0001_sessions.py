"""Sessions, their entries and their snapshots."""

from alembic import op
from sqlalchemy import Column, Double, ForeignKey, Integer, Text, UniqueConstraint

revision = "1"
down_revision = None


def upgrade() -> None:
    def session() -> ForeignKey:
        return ForeignKey("hotseat_sessions.key", ondelete="CASCADE")

    op.create_table(
        "hotseat_sessions",
        Column("key", Integer, primary_key=True),
        Column("tenant", Text, nullable=False),
        Column("id", Text, nullable=False),
        Column("head", Text),
        UniqueConstraint("tenant", "id", name="hotseat_sessions_by_id"),
    )
    op.create_table(
        "hotseat_entries",
        Column("session", Integer, session(), primary_key=True),
        Column("position", Integer, primary_key=True),
        Column("after", Integer),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "hotseat_snapshots",
        Column("id", Text, primary_key=True),
        Column("session", Integer, session(), nullable=False, index=True),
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
    )
