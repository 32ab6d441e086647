"""The query for the prompt that began each turn of a session, on every branch."""

from bisect import bisect_left

import sqlalchemy as sa

from hotseat.sessions.codec import decode
from hotseat.sessions.store.database import Database
from hotseat.sessions.store.queries import has_id
from hotseat.sessions.store.tables import entries, sessions, snapshots
from hotseat.sessions.titles import title_from

_OWN_INPUT = '[[],"asked",'  # how the record of one begins


def turn_prompts(database: Database, session_id: str) -> dict[str, str]:
    """The beginning of each snapshot's last prompt, by its id, for those that stored one."""
    turns = sa.select(snapshots.c.id, snapshots.c.position).join(sessions).where(has_id(session_id))
    inputs = sa.select(entries.c.position, entries.c.record).join(sessions)
    inputs = inputs.where(has_id(session_id), entries.c.record.startswith(_OWN_INPUT))
    prompts = {}
    with database.reading() as connection:
        ends = connection.execute(turns.order_by(snapshots.c.position, snapshots.c.created)).all()
        for position, record in connection.execute(inputs.order_by(entries.c.position)):
            # One turn writes at a time, so an entry belongs to the first that ends at or after it.
            if (at := bisect_left(ends, position, key=lambda end: end.position)) < len(ends):
                prompts[ends[at].id] = title_from([decode(record)])
    return prompts
