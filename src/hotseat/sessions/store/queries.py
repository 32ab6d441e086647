"""A store's queries and changes, other than writing a turn. They block, and keep to the tenant."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import sqlalchemy as sa

from hotseat.core.errors import InputError, NotFoundError, SessionBusyError, StoreError
from hotseat.core.events import FinishReason
from hotseat.core.tenant import current_tenant
from hotseat.sessions.codec import Record, decode, encode
from hotseat.sessions.entries import RunEnded, SessionCopied
from hotseat.sessions.search import SessionMatch, match_of, query_words
from hotseat.sessions.snapshot import Snapshot, SnapshotStatus
from hotseat.sessions.store.database import Database
from hotseat.sessions.store.search_index import find_sessions, index_rows
from hotseat.sessions.store.tables import entries, requests, sessions, snapshots, terms
from hotseat.sessions.store.workers import is_gone
from hotseat.sessions.titles import checked_title

Row = sa.Row[Any]
LogPosition = tuple[str, int]  # a snapshot, and how far it had got

_BATCH = 500  # keys in one query


@dataclass(frozen=True)
class LoadedLog:
    """A session at one snapshot. `records` is None if the reader is known to have them."""

    session_id: str
    snapshot_id: str | None = None
    position: int = 0
    records: Sequence[Record] | None = ()


def new_snapshot_id() -> str:
    return secrets.token_hex(8)


class Queries:
    """The queries of one database."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._indexing = database.insert_unless_there(terms)

    def newest(
        self, limit: int | None, session_id: str | None = None, *, without: Collection[str] = ()
    ) -> list[Snapshot]:
        """The newest snapshot of each session, `without` those of some origins."""
        query = self._heads(session_id, without)
        if limit is not None and session_id is None:
            # Chosen before the join, which PostgreSQL might otherwise make for every session.
            own = (sessions.c.tenant == current_tenant()) & sessions.c.head.is_not(None)
            keys = sa.select(sessions.c.key).where(own, _not_from(without))
            keys = keys.order_by(sessions.c.updated.desc()).limit(limit)
            query = query.where(sessions.c.key.in_(keys.correlate(None)))
        return self._all(query.order_by(sessions.c.updated.desc()).limit(limit))

    def newest_from(self, origins: Collection[str]) -> Snapshot | None:
        """The newest snapshot of the last written session that has one of these origins."""
        query = self._heads(None, ()).where(sessions.c.origin.in_(origins))
        return next(iter(self._all(query.order_by(sessions.c.updated.desc()).limit(1))), None)

    def beginning(self, prefix: str, limit: int, *, without: Collection[str]) -> list[Snapshot]:
        """Like `newest`, for the sessions whose ids begin with a prefix."""
        begins = _is(sa.func.substr(sessions.c.id, 1, len(prefix)), prefix)
        query = self._heads(None, without).where(begins)
        return self._all(query.order_by(sessions.c.updated.desc()).limit(limit))

    def search(
        self, query: str, limit: int | None, *, without: Collection[str] = ()
    ) -> list[SessionMatch]:
        """The last begun sessions that have all of a query's words, the last written first."""
        words = query_words(query)
        among = (sessions.c.tenant == current_tenant()) & _not_from(without)
        with self.database.reading() as connection:
            found = dict(islice(find_sessions(connection, words, among), limit))
        ids, heads = [*found], []
        for at in range(0, len(ids), _BATCH):
            heads += self._all(self._select().where(snapshots.c.id.in_(ids[at : at + _BATCH])))
        heads.sort(key=lambda head: head.updated, reverse=True)
        return [match_of(head, words, found[head.id]) for head in heads]

    def paused(self, *, without: Collection[str]) -> list[Snapshot]:
        query = self._heads(None, without).where(snapshots.c.status == SnapshotStatus.PAUSED.value)
        return self._all(query.order_by(snapshots.c.updated))

    def origins(self) -> list[str]:
        """The distinct origins of the sessions' newest snapshots."""

        def after(origin: sa.ColumnElement[str]) -> sa.ScalarSelect[str]:
            later = (sessions.c.tenant == current_tenant()) & (sessions.c.origin > origin)
            query = sa.select(sessions.c.origin).where(later).order_by(sessions.c.origin)
            return query.limit(1).scalar_subquery()

        # This steps through the index from each to the next. DISTINCT would read every session.
        steps = sa.select(after(sa.literal("")).label("origin")).cte(recursive=True)
        steps = steps.union_all(sa.select(after(steps.c.origin)).where(steps.c.origin.is_not(None)))
        with self.database.reading() as connection:
            return [*filter(None, connection.scalars(steps.select()))]

    def existing(self, session_ids: Collection[str]) -> set[str]:
        query = sa.select(sessions.c.id).where(
            sessions.c.tenant == current_tenant(), sessions.c.id.in_(session_ids)
        )
        with self.database.reading() as connection:
            return set(connection.scalars(query))

    def unattended(self) -> list[Row]:
        """The oldest queued turns, of any tenant, that have had no worker for a while."""
        query = sa.select(snapshots, sessions.c.id.label("session_id"), sessions.c.tenant)
        live = snapshots.c.status.in_([SnapshotStatus.PENDING.value, SnapshotStatus.ABORTING.value])
        query = query.join(sessions).where(
            snapshots.c.queued, live, snapshots.c.expires < self.database.now
        )
        with self.database.reading() as connection:
            return list(connection.execute(query.order_by(snapshots.c.updated).limit(100)))

    def history(self, session_id: str) -> list[Snapshot]:
        order = snapshots.c.position, snapshots.c.updated
        return self._all(self._select(session_id=session_id).order_by(*order))

    def snapshot(self, id: str) -> Snapshot | None:
        return next(iter(self._all(self._select(snapshot_id=id))), None)

    def origin(self, snapshot_id: str) -> str | None:
        with self.database.reading() as connection:
            return self.row(connection, snapshot_id).origin  # type: ignore[no-any-return]

    def read(self, session_id: str, snapshot_id: str | None) -> LoadedLog:
        head = sa.select(sessions.c.head).where(has_id(session_id))
        with self.database.reading() as connection:
            if not (snapshot_id := snapshot_id or connection.scalar(head)):
                return LoadedLog(session_id)
            return self.reading(connection, self.row(connection, snapshot_id, session_id), None)

    def abort(self, snapshot_id: str) -> SnapshotStatus | None:
        """Mark a turn as aborting, and return the status that it had.

        A turn with no worker is ended here, which also fences off a worker that is only silent.
        """
        with self.database.writing() as connection:
            row = self.locked_row(connection, snapshot_id)
            before = row and status_of(row)
            change = snapshots.update().where(snapshots.c.id == snapshot_id)
            if row and SnapshotStatus(row.status).live and is_held(row):
                connection.execute(change.values(status=SnapshotStatus.ABORTING.value))
            elif row and SnapshotStatus(row.status).live:
                connection.execute(
                    change.values(
                        status=SnapshotStatus.ABORTED.value,
                        finish_reason=FinishReason.ABORTED.value,
                    )
                )
            return before

    def fork(self, snapshot_id: str, session_id: str) -> None:
        with self.database.writing() as connection:
            row, head = self.row(connection, snapshot_id), new_snapshot_id()
            if (status := status_of(row)).live:
                raise busy_error(row)
            add = self.database.insert_unless_there(sessions).returning(sessions.c.key)
            tenant, now = current_tenant(), self.database.now
            listed = {"title": row.title, "origin": row.origin, "updated": now}
            key = connection.scalar(add.values(tenant=tenant, id=session_id, head=head, **listed))
            if key is None:
                raise InputError(f"there is already a session `{session_id}`: choose another id")
            records = [*self._records(connection, row), Record((), SessionCopied(stored=True))]
            turns = sa.select(snapshots.c.id, snapshots.c.agent).filter_by(session=row.session)
            agents = {turn.id: turn.agent for turn in connection.execute(turns)}
            renamed = (_renamed(record, row.id, head, agents) for record in records)
            copies = [
                {"session": key, "position": at, "record": encode(record)}
                for at, record in enumerate(renamed, 1)
            ]
            connection.execute(entries.insert(), copies)
            self.index(connection, index_rows(tenant, key, enumerate(records, 1), row.title))
            same = {
                name: getattr(row, name) for name in ("agent", "origin", "finish_reason", "error")
            }
            connection.execute(
                snapshots.insert().values(
                    id=head,
                    session=key,
                    position=len(copies),
                    status=status.value,
                    created=now,
                    updated=now,
                    **same,
                )
            )

    def rename(self, session_id: str, title: str) -> None:
        title = checked_title(title)
        change = sessions.update().where(has_id(session_id)).values(title=title)
        with self.database.writing() as connection:
            if (key := connection.scalar(change.returning(sessions.c.key))) is None:
                raise NotFoundError(f"there is no session `{session_id}`")
            self.index(connection, index_rows(current_tenant(), key, (), title))

    def delete(self, session_id: str) -> bool:
        with self.database.writing() as connection:
            if not (session := self.lock(connection, session_id)):
                return False
            self.check_idle(connection, session)
            connection.execute(sessions.delete().where(sessions.c.key == session.key))
            connection.execute(
                requests.delete().filter_by(tenant=current_tenant(), session_id=session_id)
            )
        return True

    # The rest are steps within a transaction.

    def index(self, connection: sa.Connection, rows: Sequence[dict[str, int]]) -> None:
        if rows:
            connection.execute(self._indexing, rows)

    def lock(self, connection: sa.Connection, session_id: str) -> Row | None:
        """Lock a session's row, but not its key, which a turn's writer needs for every entry."""
        query = sessions.select().where(has_id(session_id)).with_for_update(key_share=True)
        return connection.execute(query).first()

    def check_idle(self, connection: sa.Connection, session: Row) -> None:
        """Refuse if the session has a writer. One that has died or fallen silent is fenced off."""
        if (head := self.locked_row(connection, session.head or "")) and SnapshotStatus(
            head.status
        ).live:
            if status_of(head).live:
                raise busy_error(head)
            expire = snapshots.update().values(status=SnapshotStatus.EXPIRED.value)
            connection.execute(expire.where(snapshots.c.id == head.id))

    def locked_row(self, connection: sa.Connection, snapshot_id: str) -> Row | None:
        query = self._select(snapshot_id=snapshot_id).with_for_update(of=snapshots)
        return connection.execute(query).first()

    def row(self, connection: sa.Connection, snapshot_id: str, session_id: str = "") -> Row:
        if not (row := connection.execute(self._select(snapshot_id=snapshot_id)).first()):
            raise NotFoundError(f"there is no snapshot {snapshot_id!r}")
        if session_id not in ("", row.session_id):
            raise InputError(f"snapshot {snapshot_id} does not belong to session {session_id}")
        return row

    def reading(self, connection: sa.Connection, row: Row, known: LogPosition | None) -> LoadedLog:
        records = None if known == (row.id, row.position) else self._records(connection, row)
        return LoadedLog(row.session_id, row.id, row.position, records)

    def _records(self, connection: sa.Connection, row: Row) -> list[Record]:
        """The records on the branch that ends at a snapshot, found by walking back from there."""
        query = entries.select().where(
            entries.c.session == row.session, entries.c.position <= row.position
        )
        records, wanted = [], row.position
        try:
            for entry in connection.execute(query.order_by(entries.c.position.desc())):
                if entry.position == wanted:
                    records.append(decode(entry.record))
                    wanted = entry.position - 1 if entry.after is None else entry.after
            if wanted:
                raise ValueError("it is missing")
        except ValueError as error:
            cause = str(error).partition("\n")[0]
            raise StoreError(
                f"session {row.session_id} is damaged at entry {wanted}: {cause}"
            ) from error
        return records[::-1]

    def _select(
        self, *, session_id: str | None = None, snapshot_id: str | None = None
    ) -> sa.Select[Any]:
        silent = (snapshots.c.expires < self.database.now).label("silent")
        of_session = sessions.c.id.label("session_id"), sessions.c.title
        query = sa.select(snapshots, *of_session, silent).join(sessions)
        if session_id is not None:
            query = query.where(has_id(session_id))
        if snapshot_id is not None:
            query = query.where(_is(snapshots.c.id, snapshot_id))
        return query.where(sessions.c.tenant == current_tenant())

    def _heads(self, session_id: str | None, without: Collection[str]) -> sa.Select[Any]:
        query = self._select(session_id=session_id).where(snapshots.c.id == sessions.c.head)
        return query.where(_not_from(without))

    def _all(self, query: sa.Select[Any]) -> list[Snapshot]:
        """Run a query for snapshots. If a worker is found dead, read again: it may just have
        finished."""
        gone: set[str] = set()
        while True:
            with self.database.reading() as connection:
                rows = connection.execute(query).all()
            found = [*map(_snapshot, rows)]
            judged = {
                row.id for row, it in zip(rows, found, strict=True) if it.status != row.status
            }
            if judged <= gone:
                return found
            gone |= judged


def status_of(row: Row) -> SnapshotStatus:
    status = SnapshotStatus(row.status)
    return SnapshotStatus.EXPIRED if status.live and not (row.queued or is_held(row)) else status


def is_held(row: Row) -> bool:
    return row.worker is not None and not (row.silent or is_gone(row.worker))


def _snapshot(row: Row) -> Snapshot:
    reason = FinishReason(row.finish_reason) if row.finish_reason else None
    created, updated = (datetime.fromtimestamp(time, UTC) for time in (row.created, row.updated))
    return Snapshot(
        row.id,
        row.session_id,
        row.parent,
        row.agent,
        status_of(row),
        reason,
        row.error,
        created,
        updated,
        row.title,
    )


def _not_from(origins: Collection[str]) -> sa.ColumnElement[bool]:
    return sa.func.coalesce(sessions.c.origin, "").not_in(origins) if origins else sa.true()


def has_id(session_id: str) -> sa.ColumnElement[bool]:
    return (sessions.c.tenant == current_tenant()) & _is(sessions.c.id, session_id)


def _is(column: sa.ColumnElement[str], id: str) -> sa.ColumnElement[bool]:
    """Compare a column with an id. No id is unprintable, and a driver would refuse some that
    are."""
    return column == id if id.isprintable() else sa.false()


def busy_error(row: Row) -> SessionBusyError:
    where = "the cluster" if row.queued else f"process {row.worker.split()[0]}"
    return SessionBusyError(
        f"session {row.session_id} is busy in {where}: let its run finish, or abort it"
    )


def _renamed(record: Record, old: str, new: str, agents: dict[str, str]) -> Record:
    """Rewrite the snapshot id in a fork's record, which must not name the original's snapshots."""
    if not isinstance(ended := record.entry, RunEnded):
        return record
    if ended.snapshot_id == old:
        return Record(record.path, replace(ended, snapshot_id=new))
    agent = agents.get(ended.snapshot_id or "", ended.agent)
    return Record(record.path, replace(ended, snapshot_id=None, agent=agent))
