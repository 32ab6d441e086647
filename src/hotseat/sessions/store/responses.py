"""The responses that a server keeps for its clients, each with the conversation that led to it.

Items form a tree, and each is named by a digest of its tenant and of everything up to it. So a
conversation is stored once, even if its client sends all of it with every request.
"""

import hashlib
import json
from collections.abc import Sequence
from datetime import timedelta

import sqlalchemy as sa

from hotseat.core.tenant import current_tenant
from hotseat.sessions.store.database import Database
from hotseat.sessions.store.tables import items, responses

RETENTION = timedelta(days=30)
_EXPIRED_AT_ONCE = 100  # so that no request waits long for others' responses to be deleted
_BATCH = 500  # digests in one query


class StoredResponses:
    """The current tenant's responses in one database. A record is a JSON text."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, id: str, record: str, conversation: Sequence[str]) -> None:
        """Store a response with the records of all of its items, and delete some that expired."""
        await self._database.run(self._add, id, record, conversation)

    async def get(self, id: str) -> str | None:
        """A response's record."""
        return await self._database.run(self._get, id)

    async def conversation(self, id: str) -> list[str]:
        """The records of a response's items, oldest first. It is empty if there is no response."""
        return await self._database.run(self._conversation, id)

    async def delete(self, id: str) -> bool:
        """Delete a response, and the items that no other needs. False if there is none."""
        if deleted := await self._database.run(self._delete, self._is(id)):
            await self._database.run(self._database.scrub, "response")
        return deleted

    async def delete_of_session(self, session_id: str) -> None:
        """Delete the responses that an agent or a team gave in a session. It does not scrub."""
        for id in await self._database.run(self._of_session, session_id):
            await self._database.run(self._delete, _has_id(id))  # even if it has expired

    def _of_session(self, session_id: str) -> list[str]:
        query = sa.select(responses.c.id, responses.c.record).where(
            responses.c.tenant == current_tenant(),
            responses.c.record.contains(json.dumps(session_id), autoescape=True),
        )
        with self._database.reading() as connection:
            found = connection.execute(query).all()
        return [
            id
            for id, record in found
            if json.loads(record)["hotseat"].get("session_id") == session_id
        ]

    def _is(self, id: str) -> sa.ColumnElement[bool]:
        return _has_id(id) & (responses.c.expires > self._database.now)

    def _get(self, id: str) -> str | None:
        query: sa.Select[str] = sa.select(responses.c.record).where(self._is(id))
        with self._database.reading() as connection:
            return connection.scalar(query)

    def _conversation(self, id: str) -> list[str]:
        last = sa.select(
            items.c.parent, items.c.record, sa.literal_column("0", sa.Integer).label("age")
        )
        chain = last.join(responses).where(self._is(id)).cte(recursive=True)
        older = sa.select(items.c.parent, items.c.record, chain.c.age + 1)
        chain = chain.union_all(older.join(chain, items.c.digest == chain.c.parent))
        with self._database.reading() as connection:
            return list(connection.scalars(sa.select(chain.c.record).order_by(chain.c.age.desc())))

    def _add(self, id: str, record: str, conversation: Sequence[str]) -> None:
        tenant, now, digests = current_tenant(), self._database.now, _digests(conversation)
        rows = [
            {"digest": digest, "parent": parent, "record": item}
            for digest, parent, item in zip(digests, [None, *digests], conversation, strict=False)
        ]
        row = {"tenant": tenant, "id": id, "last_item": digests[-1], "record": record}
        with self._database.writing(alone=responses) as connection:
            if new := rows[_count_stored(connection, digests) :]:
                connection.execute(items.insert(), new)
            expires = now + RETENTION.total_seconds()
            connection.execute(responses.insert().values(**row, expires=expires))
            # The time is a subquery, or PostgreSQL would read it for each row and use no index.
            _remove(connection, responses.c.expires <= sa.select(now).scalar_subquery())

    def _delete(self, which: sa.ColumnElement[bool]) -> bool:
        with self._database.writing(alone=responses) as connection:
            return _remove(connection, which)


def _has_id(id: str) -> sa.ColumnElement[bool]:
    return (responses.c.tenant == current_tenant()) & (responses.c.id == id)


def _digests(conversation: Sequence[str]) -> list[str]:
    so_far, digests = hashlib.sha256(), []
    for text in (current_tenant(), *conversation):
        so_far.update(hashlib.sha256(text.encode()).digest())
        digests.append(so_far.hexdigest())
    return digests[1:]


def _count_stored(connection: sa.Connection, digests: Sequence[str]) -> int:
    """How many of a conversation's items are stored. They are always its first ones."""
    for start in reversed(range(0, len(digests), _BATCH)):
        among = items.c.digest.in_(digests[start : start + _BATCH])
        if count := connection.scalar(sa.select(sa.func.count()).where(among)):
            return start + count
    return 0


def _remove(connection: sa.Connection, which: sa.ColumnElement[bool]) -> bool:
    """Delete some responses, and their items back to the last one that is still needed."""
    chosen = sa.select(responses.c.tenant, responses.c.id, responses.c.last_item).where(which)
    found = connection.execute(chosen.limit(_EXPIRED_AT_ONCE)).all()
    children, named = items.alias(), sa.bindparam("named", type_=sa.Text)
    unless_needed = items.delete().where(
        items.c.digest == named,
        ~sa.exists().where(children.c.parent == named),
        ~sa.exists().where(responses.c.last_item == named),
    )
    for tenant, id, digest in found:
        connection.execute(responses.delete().filter_by(tenant=tenant, id=id))
        while digest:
            digest = connection.scalar(unless_needed.returning(items.c.parent), {"named": digest})
    return bool(found)
