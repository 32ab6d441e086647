"""The schema as it is today. A change to it, or to what an entry holds, needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)

REVISION = "4"  # of the format
VERSION_TABLE = "hotseat_version"

metadata = MetaData()
_KEY = BigInteger().with_variant(Integer, "sqlite")  # which numbers rows only by that name

sessions = Table(
    "hotseat_sessions",
    metadata,
    Column("key", _KEY, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("head", Text),  # the newest snapshot
    Column("title", Text, nullable=False, server_default=""),
    # These two are the head's, so that a list reads only the sessions that it shows.
    Column("origin", Text),
    Column("updated", Double),
    UniqueConstraint("tenant", "id", name="hotseat_sessions_by_id"),
    Index("hotseat_sessions_by_time", "tenant", "updated", "origin"),
    Index("hotseat_sessions_by_origin", "tenant", "origin"),
)

# Append-only. An entry follows the one before it, unless it begins a branch `after` another.
entries = Table(
    "hotseat_entries",
    metadata,
    Column("session", ForeignKey(sessions.c.key, ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("after", Integer),
    Column("record", Text, nullable=False),
)

# The search index: each term of a session, and the first entry that has it.
terms = Table(
    "hotseat_terms",
    metadata,
    Column("term", BigInteger, primary_key=True),
    Column("session", ForeignKey(sessions.c.key, ondelete="CASCADE"), primary_key=True, index=True),
    Column("position", Integer, nullable=False),
    sqlite_with_rowid=False,
)

# While its status is live, a snapshot is also the lease of the session's one writer.
snapshots = Table(
    "hotseat_snapshots",
    metadata,
    Column("id", Text, primary_key=True),
    Column("session", ForeignKey(sessions.c.key, ondelete="CASCADE"), nullable=False, index=True),
    Column("parent", Text),
    Column("position", Integer, nullable=False),  # of its last entry, or 0
    Column("agent", Text, nullable=False),
    Column("origin", Text),
    Column("status", Text, nullable=False),
    Column("finish_reason", Text),
    Column("error", Text),
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Column("worker", Text),
    Column("expires", Double),
    # A cluster's turn. It stays pending without a writer, since some worker will take it up.
    Column("queued", Boolean, nullable=False, server_default=false()),
)

# For a server: the session that a client's request began, so that a retry does not begin another.
# A row is written before its session is.
requests = Table(
    "hotseat_requests",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("session_id", Text, primary_key=True),
    Column("digest", Text, primary_key=True, index=True),
    Column("answered", Boolean, nullable=False),
    Column("expires", Double, nullable=False, index=True),
)

# For a server: the items of its clients' conversations. Each follows its parent.
items = Table(
    "hotseat_items",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("parent", Text, ForeignKey("hotseat_items.digest"), index=True),
    Column("record", Text, nullable=False),
)

# For a server: the responses that a client can fetch, or go on from.
responses = Table(
    "hotseat_responses",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("last_item", Text, ForeignKey(items.c.digest), nullable=False, index=True),
    Column("record", Text, nullable=False),
    Column("expires", Double, nullable=False, index=True),
)

# For a cluster: which worker has the KV of a session, or of the `part` of it that a member is.
seats = Table(
    "hotseat_seats",
    metadata,
    Column("session", ForeignKey(sessions.c.key, ondelete="CASCADE"), primary_key=True),
    Column("model", Text, primary_key=True),
    Column("part", Text, primary_key=True),
    Column("worker", Text, nullable=False),
)

# For a cluster: events and requests on their way between machines. Nothing here is kept for long.
letters = Table(
    "hotseat_letters",
    metadata,
    Column("channel", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("session", ForeignKey(sessions.c.key, ondelete="CASCADE"), index=True),
    Column("writer", Text, nullable=False),
    Column("items", Text, nullable=False),
    Column("written", Double, nullable=False),
)
