"""Format 3: the responses that a server keeps for its clients, and their items."""

from alembic import op
from sqlalchemy import Column, Double, ForeignKey, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "hotseat_items",
        Column("digest", Text, primary_key=True),
        Column("parent", Text, ForeignKey("hotseat_items.digest"), index=True),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "hotseat_responses",
        Column("tenant", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("last_item", Text, ForeignKey("hotseat_items.digest"), nullable=False, index=True),
        Column("record", Text, nullable=False),
        Column("expires", Double, nullable=False, index=True),
    )
