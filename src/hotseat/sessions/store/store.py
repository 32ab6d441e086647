"""`Store`, which keeps sessions in a database."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Self

from hotseat.core import background
from hotseat.core.errors import InputError, NotFoundError
from hotseat.sessions.checkpoint_files import copy_checkpoints
from hotseat.sessions.home_files import erase_home_files
from hotseat.sessions.log import SessionLog
from hotseat.sessions.search import SessionMatch
from hotseat.sessions.session import Session, check_session_id, new_session_id
from hotseat.sessions.snapshot import Snapshot, SnapshotStatus
from hotseat.sessions.store.address import default_location, locate
from hotseat.sessions.store.database import Database
from hotseat.sessions.store.lease import Leases
from hotseat.sessions.store.queries import Queries
from hotseat.sessions.store.responses import StoredResponses
from hotseat.sessions.store.writer import StoredSessionWriter

_POLL = 0.05  # seconds


class Store:
    """Keeps sessions in a SQLite file, by default in the home folder, or at a PostgreSQL URL.

    Any number of processes may share one, and any thread or event loop may use this object. All
    that it does is scoped by the current `tenant`. A worker that has been silent for
    `lease_seconds` reads as expired.
    """

    def __init__(self, location: str | Path | None = None, *, lease_seconds: float = 15) -> None:
        if not lease_seconds >= 1:
            raise InputError(f"`lease_seconds` must be at least 1, not {lease_seconds}")
        if location is None:
            location = default_location()
        self._database = Database(locate(location, Path.cwd()))
        self._queries = Queries(self._database)
        self._leases = Leases(self._queries, lease_seconds)

    def __repr__(self) -> str:
        return f"Store({self._database.name!r})"

    async def sessions(self, *, limit: int | None = None) -> list[Snapshot]:
        """The newest snapshot of each session, the most recently written first."""
        return await self._database.run(self._queries.newest, limit)

    async def search(self, words: str, *, limit: int | None = 50) -> list[SessionMatch]:
        """The sessions that have all of these words in their titles, prompts and replies, the most
        recently written first. If there are more than `limit`, those begun last are chosen."""
        if limit is not None and limit < 0:
            raise InputError(f"`limit` cannot be negative, as {limit} is")
        return await self._database.run(self._queries.search, words, limit)

    async def rename(self, session_id: str, title: str) -> None:
        """Change a session's title, even while it runs. Its id stays."""
        await self._database.run(self._queries.rename, session_id, title)

    async def latest(self, session_id: str) -> Snapshot | None:
        """A session's newest snapshot."""
        return next(iter(await self._database.run(self._queries.newest, 1, session_id)), None)

    async def snapshots(self, session_id: str) -> list[Snapshot]:
        """All of a session's snapshots, on every branch, oldest first."""
        return await self._database.run(self._queries.history, session_id)

    async def snapshot(self, snapshot_id: str) -> Snapshot | None:
        return await self._database.run(self._queries.snapshot, snapshot_id)

    async def wait(self, snapshot_id: str) -> Snapshot:
        """The snapshot, once no worker is at it."""
        pause = _POLL
        while (snapshot := await self.snapshot(snapshot_id)) and snapshot.status.live:  # noqa: ASYNC110
            await asyncio.sleep(pause := min(pause * 1.2, 1))
        if not snapshot:
            raise NotFoundError(f"there is no snapshot {snapshot_id!r}")
        return snapshot

    async def abort(self, snapshot_id: str, *, wait: float = 5) -> SnapshotStatus | None:
        """Stop a turn, whichever process runs it, and give its worker `wait` seconds to settle it.

        Returns the status that it had, or None if there is no such snapshot.
        """
        before = await self._database.run(self._queries.abort, snapshot_id)
        if before and before.live:
            with suppress(TimeoutError, NotFoundError):
                await asyncio.wait_for(self.wait(snapshot_id), wait)
        return before

    async def fork(self, snapshot_id: str, session_id: str | None = None) -> Session:
        """A new session that begins as a copy of a snapshot, with its checkpoints."""
        check_session_id(session_id := new_session_id() if session_id is None else session_id)
        await self._database.run(self._queries.fork, snapshot_id, session_id)
        if original := await self.snapshot(snapshot_id):
            await asyncio.to_thread(copy_checkpoints, original.session_id, session_id)
        return await Session(session_id, store=self).load()

    async def delete(self, session_id: str) -> bool:
        """Delete a session that is not running, with its receipts, its checkpoints, its stored
        responses and the KV that only it has used. False if there is none."""
        if not await self._delete_rows(session_id):
            return False
        try:  # first, since that makes room on a full disk
            await asyncio.to_thread(erase_home_files, session_id)
        finally:
            await StoredResponses(self._database).delete_of_session(session_id)
            await self._database.run(self._database.scrub)
        return True

    async def _delete_rows(self, session_id: str) -> bool:
        return await self._database.run(self._queries.delete, session_id)

    async def open(self) -> None:
        """Connect, and create or migrate the database. Its first use also does so."""
        await self._database.run(self._database.prepare)

    async def close(self) -> None:
        """Abort the turns that this object is still running, detached ones too, and disconnect."""
        await self._leases.stop_all()
        await asyncio.to_thread(self._disconnect)

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return background.block_on(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        background.block_on(self.close())

    async def _origin(self, snapshot_id: str) -> str | None:
        """The JSON that says which configuration and agent a turn came from."""
        return await self._database.run(self._queries.origin, snapshot_id)

    def _writer_for(self, log: SessionLog, id: str, snapshot_id: str | None) -> StoredSessionWriter:
        return StoredSessionWriter(log, id, snapshot_id, self._queries, self._leases)

    def _disconnect(self) -> None:
        self._database.finish_work()
        self._leases.close()
        self._database.close()
