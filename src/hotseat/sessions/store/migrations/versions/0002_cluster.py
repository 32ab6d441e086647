"""What a cluster needs: queued turns, seats and letters."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, ForeignKey, Integer, Text, false

revision = "2"
down_revision = "1"


def upgrade() -> None:
    def session() -> ForeignKey:
        return ForeignKey("hotseat_sessions.key", ondelete="CASCADE")

    op.add_column(
        "hotseat_snapshots", Column("queued", Boolean, nullable=False, server_default=false())
    )
    op.create_table(
        "hotseat_seats",
        Column("session", Integer, session(), primary_key=True),
        Column("model", Text, primary_key=True),
        Column("part", Text, primary_key=True),
        Column("worker", Text, nullable=False),
    )
    op.create_table(
        "hotseat_letters",
        Column("channel", Text, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("session", Integer, session(), index=True),
        Column("writer", Text, nullable=False),
        Column("items", Text, nullable=False),
        Column("written", Double, nullable=False),
    )
