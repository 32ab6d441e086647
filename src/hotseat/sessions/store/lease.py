"""Leases, which let one process at a time write a session, and the heartbeat that renews them."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from hotseat.core.errors import NotFoundError, SessionBusyError, StoreError
from hotseat.core.events import FinishReason
from hotseat.core.tenant import current_tenant
from hotseat.core.text import one_line
from hotseat.sessions.codec import Record, decode, encode
from hotseat.sessions.snapshot import SnapshotStatus, status_after
from hotseat.sessions.store.queries import (
    LoadedLog,
    LogPosition,
    Queries,
    Row,
    busy_error,
    is_held,
    new_snapshot_id,
)
from hotseat.sessions.store.search_index import index_rows
from hotseat.sessions.store.tables import entries, sessions, snapshots
from hotseat.sessions.store.workers import held_leases, new_name
from hotseat.sessions.titles import title_from

LIVE = (snapshots.c.status == SnapshotStatus.PENDING.value) | (
    snapshots.c.status == SnapshotStatus.ABORTING.value
)
log = logging.getLogger(__name__)

_LISTEN_EVERY = 0.2  # seconds
_BEATS_PER_LEASE = 5
_CLOSING_SECONDS = 10


class Lease:
    """The right to write one turn of a session. Every method blocks.

    The lease is the turn's snapshot row, for as long as its status is live and it names this
    holder. Every write begins by updating that row on that condition, so a worker whose turn has
    been taken over can write nothing. `stop` is called if the turn is aborted or taken over.
    """

    def __init__(self, queries: Queries, seconds: float, stop: Callable[[], None]) -> None:
        self.snapshot_id = new_snapshot_id()
        self.worker = new_name()
        self.stop = stop
        self.position = 0  # of the last entry on this branch
        self._length = 0  # of the whole log
        self.saved = 0  # how many records this turn has written
        self.branches = False  # whether it began from a snapshot that is not the newest
        self._queries = queries
        self._database = queries.database
        self._seconds = seconds

    def take(
        self,
        session_id: str,
        start_at: str | None,
        known: LogPosition | None,
        agent: str | None,
        origin: str | None,
    ) -> LoadedLog:
        """Begin a turn after `start_at`, or else after the newest snapshot."""
        queries, now = self._queries, self._database.now
        with self._database.writing() as connection:
            if start_at:
                session_id = queries.row(connection, start_at, session_id).session_id
            elif not queries.lock(connection, session_id):
                create = self._database.insert_unless_there(sessions)
                connection.execute(create.values(tenant=current_tenant(), id=session_id))
            if not (session := queries.lock(connection, session_id)):
                raise SessionBusyError(f"session {session_id} has just been deleted: try again")
            queries.check_idle(connection, session)
            parent_id = start_at or session.head
            self.branches = parent_id != session.head
            parent = queries.row(connection, parent_id) if parent_id else None
            reading = (
                queries.reading(connection, parent, known) if parent else LoadedLog(session_id)
            )
            self._begin(connection, session, reading)
            inherited = parent if agent is None else None  # by a decision, which runs nothing
            connection.execute(
                snapshots.insert().values(
                    id=self.snapshot_id,
                    session=session.key,
                    parent=reading.snapshot_id,
                    position=self.position,
                    agent=inherited.agent if inherited else agent or "",
                    origin=inherited.origin if inherited else origin,
                    status=SnapshotStatus.PENDING.value,
                    created=now,
                    updated=now,
                    worker=self.worker,
                    expires=now + self._seconds,
                )
            )
            self._set_head(connection, self.snapshot_id)
        return reading

    def adopt(self, session_id: str, snapshot_id: str) -> LoadedLog:
        """Go on with a turn that is queued, provided that nobody else is at it."""
        queries = self._queries
        with self._database.writing() as connection:
            session = queries.lock(connection, session_id)
            turn = queries.locked_row(connection, snapshot_id)
            if not (session and turn and SnapshotStatus(turn.status).live):
                raise NotFoundError(f"turn {snapshot_id} of session {session_id} is over")
            if is_held(turn):
                raise busy_error(turn)
            self.snapshot_id = snapshot_id
            taken = snapshots.update().where(snapshots.c.id == snapshot_id)
            connection.execute(taken.values(worker=self.worker, queued=True))
            self._fence(connection)
            self._begin(connection, session, reading := queries.reading(connection, turn, None))
        return reading

    def pass_on(self, records: Sequence[Record]) -> SnapshotStatus:
        """Leave the turn pending, for a worker to adopt."""
        return self.append(records, worker=None, queued=True)

    def append(self, records: Sequence[Record], **changes: Any) -> SnapshotStatus:
        """Write records in one transaction. After a failure it may be repeated with the same
        ones."""
        rows = [
            {
                "session": self._session.key,
                "position": at,
                "after": None,
                "record": _readable(record),
            }
            for at, record in enumerate(records, self._length + 1)
        ]
        end = self._length + len(rows) if rows else None
        if rows:
            rows[0]["after"] = self.position if self.position != self._length else None
        placed = enumerate(records, self._length + 1)
        indexed = index_rows(self._session.tenant, self._session.key, placed)
        title = self._session.title or title_from(records)
        with self._database.writing() as connection:
            connection.execute(self._touch, {"made": title})  # first: rows are locked in this order
            status = self._fence(connection, end, **changes)
            if rows:
                connection.execute(self._insertion, rows)
            self._queries.index(connection, indexed)
        if end:
            self.position = self._length = end
            self.saved += len(rows)
        return status

    def settle(
        self, records: Sequence[Record], reason: FinishReason, error: str | None
    ) -> SnapshotStatus:
        """Write the last records and the turn's status. An abort that came first takes
        precedence."""
        aborting = snapshots.c.status == SnapshotStatus.ABORTING.value
        return self.append(
            records,
            status=sa.case(
                (aborting, SnapshotStatus.ABORTED.value), else_=status_after(reason).value
            ),
            finish_reason=sa.case((aborting, FinishReason.ABORTED.value), else_=reason.value),
            error=error and error.replace("\0", "").encode(errors="replace").decode(),
        )

    def split_snapshot(self) -> str:
        """Put a finished snapshot of the state so far between this turn's and its parent."""
        with self._database.writing() as connection:
            self._fence(connection)
            ours = snapshots.select().where(snapshots.c.id == self.snapshot_id)
            row = connection.execute(ours).one()._asdict()
            row |= {
                "id": new_snapshot_id(),
                "status": SnapshotStatus.COMPLETED.value,
                "worker": None,
            }
            connection.execute(snapshots.insert().values(row))
            self._fence(connection, parent=row["id"])
        return str(row["id"])

    def discard(self) -> None:
        """Leave the session as it was before this turn, which wrote nothing."""
        with self._database.writing() as connection:
            self._set_head(connection, self._session.head)  # first: rows are locked in this order
            self._fence(connection)
            connection.execute(snapshots.delete().where(snapshots.c.id == self.snapshot_id))
            if not self._session.head:
                connection.execute(sessions.delete().where(sessions.c.key == self._session.key))

    def _begin(self, connection: sa.Connection, session: Row, reading: LoadedLog) -> None:
        last = sa.select(sa.func.max(entries.c.position)).where(entries.c.session == session.key)
        self._session, self._length = session, connection.scalar(last) or 0
        self.position = reading.position

    def _set_head(self, connection: sa.Connection, head: str | None) -> None:
        copied = {
            name: sa.select(snapshots.c[name]).where(snapshots.c.id == head).scalar_subquery()
            for name in ("origin", "updated")
        }
        ours = sessions.update().where(sessions.c.key == self._session.key)
        connection.execute(ours.values(head=head, **copied))

    # Every step runs these, and building a statement takes longer than a synced commit.

    @cached_property
    def _touch(self) -> sa.Update:
        """Move the session to the top of the list, and give it a title unless it has one."""
        title = sa.func.coalesce(sa.func.nullif(sessions.c.title, ""), sa.bindparam("made"))
        ours = sessions.update().where(sessions.c.key == self._session.key)
        return ours.values(updated=self._database.now, title=title)

    @cached_property
    def _insertion(self) -> sa.Insert:
        return self._database.insert_unless_there(entries)

    @cached_property
    def _renewal(self) -> sa.Update:
        now = self._database.now
        ours = (snapshots.c.id == self.snapshot_id) & (snapshots.c.worker == self.worker)
        update = snapshots.update().where(ours, LIVE).returning(snapshots.c.status)
        return update.values(updated=now, expires=now + self._seconds)

    def _fence(
        self, connection: sa.Connection, position: int | None = None, **changes: Any
    ) -> SnapshotStatus:
        update = self._renewal.values(changes) if changes else self._renewal
        if status := connection.scalar(update, {"position": position} if position else {}):
            return SnapshotStatus(status)
        raise SessionBusyError(
            f"session {self._session.id} was taken over or ended while this worker was silent, so "
            "what this worker did since has not been kept"
        )


def _readable(record: Record) -> str:
    """A user's own model may reply with anything, and one bad entry would end its session."""
    try:
        decode(text := encode(record))
    except (TypeError, ValueError) as error:
        cause = one_line(str(error))[:200]
        raise StoreError(f"cannot store a {type(record.entry).__name__} entry: {cause}") from error
    return text


class Leases:
    """The leases that one open store holds.

    A heartbeat renews them, and calls a lease's `stop` when its turn is aborted or taken over. It
    has a thread of its own, so that a tool that blocks the event loop does not look like a death.
    """

    def __init__(self, queries: Queries, seconds: float) -> None:
        self._held: dict[str, Lease] = {}  # by `worker`
        self._queries = queries
        self._database = queries.database
        self._seconds = seconds
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    def new(self, stop: Callable[[], None]) -> Lease:
        """Make a lease that has yet to be taken. It must be released even if taking it fails."""
        lease = Lease(self._queries, self._seconds, stop)
        held_leases.add(lease.worker)
        return lease

    def keep_alive(self, lease: Lease) -> None:
        with self._lock:
            self._held[lease.worker] = lease
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
                self._thread.start()

    def release(self, lease: Lease) -> None:
        self._held.pop(lease.worker, None)
        held_leases.discard(lease.worker)

    async def stop_all(self) -> None:
        """Abort every turn that holds a lease, and give them some seconds to end."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                while leases := list(self._held.values()):
                    for lease in leases:
                        lease.stop()
                    await asyncio.sleep(0.02)

    def close(self) -> None:
        self._closed.set()
        if thread := self._thread:
            thread.join()

    def _run(self) -> None:
        renewed, failing = time.monotonic(), False
        while not self._closed.wait(_LISTEN_EVERY):
            with self._lock:
                if not (leases := dict(self._held)):
                    self._thread = None
                    return
            try:
                self._listen(leases)
                if time.monotonic() - renewed > self._seconds / _BEATS_PER_LEASE:
                    self._renew(leases)
                    renewed = time.monotonic()
                failing = False
            except StoreError as error:
                if not failing:
                    log.warning("a heartbeat failed: %s", error)
                failing = True

    def _listen(self, leases: dict[str, Lease]) -> None:
        wanted = _held_by(leases) & (snapshots.c.status == SnapshotStatus.PENDING.value)
        with self._database.reading() as connection:
            undisturbed = set(connection.scalars(sa.select(snapshots.c.worker).where(wanted)))
        for worker in leases.keys() - undisturbed:
            leases[worker].stop()

    def _renew(self, leases: dict[str, Lease]) -> None:
        renew = snapshots.update().values(expires=self._database.now + self._seconds)
        with self._database.writing() as connection:
            connection.execute(renew.where(_held_by(leases), LIVE))


def _held_by(leases: dict[str, Lease]) -> sa.ColumnElement[bool]:
    ids = [lease.snapshot_id for lease in leases.values()]
    return snapshots.c.id.in_(ids) & snapshots.c.worker.in_(leases)
