"""Format 4: each session's title, what its list is ordered and filtered by, and the search index.

All of them are derived from the sessions that are there.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, Text

from hotseat.sessions.store.search_index import index_rows, readable
from hotseat.sessions.titles import title_from

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("hotseat_sessions", Column("title", Text, nullable=False, server_default=""))
    op.add_column("hotseat_sessions", Column("origin", Text))
    op.add_column("hotseat_sessions", Column("updated", Double))
    op.execute(
        "UPDATE hotseat_sessions SET (origin, updated) = "
        "(SELECT origin, updated FROM hotseat_snapshots WHERE id = hotseat_sessions.head)"
    )
    op.create_index("hotseat_sessions_by_time", "hotseat_sessions", ["tenant", "updated", "origin"])
    op.create_index("hotseat_sessions_by_origin", "hotseat_sessions", ["tenant", "origin"])
    terms = op.create_table(
        "hotseat_terms",
        Column("term", BigInteger, primary_key=True),
        Column(
            "session",
            BigInteger().with_variant(Integer, "sqlite"),
            ForeignKey("hotseat_sessions.key", ondelete="CASCADE"),
            primary_key=True,
            index=True,
        ),
        Column("position", Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    connection = op.get_bind()
    log = sa.text("SELECT position, record FROM hotseat_entries WHERE session = :key ORDER BY 1")
    name = sa.text("UPDATE hotseat_sessions SET title = :title WHERE key = :key")
    for key, tenant in connection.execute(
        sa.text("SELECT key, tenant FROM hotseat_sessions")
    ).all():
        records = [*readable(connection.execute(log, {"key": key}))]
        connection.execute(name, {"key": key, "title": title_from(one for _, one in records)})
        if rows := index_rows(tenant, key, records):
            connection.execute(terms.insert(), rows)
