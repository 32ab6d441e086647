"""Recognises a client's retry of a request, so that it does not start a second session.

The store remembers each request by a digest, so a retry is recognised after a restart too, and by
another server.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

import sqlalchemy as sa
from fastapi import Request

from hotseat.core.checksum import checksum
from hotseat.core.errors import HotseatError, SessionBusyError
from hotseat.core.tenant import current_tenant
from hotseat.sessions.session import check_session_id
from hotseat.sessions.snapshot import Snapshot
from hotseat.sessions.store.store import Store
from hotseat.sessions.store.tables import requests

_RETENTION = timedelta(days=1)
# After this long, an identical request without an idempotency key is a new one.
_RETRY_WINDOW = timedelta(minutes=10)


@dataclass(frozen=True)
class Fingerprint:
    """The identity of a request: a digest of its path, idempotency key and body.

    `is_retry` is true if the client marks it as a retry, as the official SDKs do.
    """

    digest: str
    has_key: bool
    is_retry: bool

    @classmethod
    async def of(cls, request: Request) -> Self:
        key = request.headers.get("idempotency-key", "")
        hashed = hashlib.sha256(f"{request.url.path}\n{key}\n".encode())
        await asyncio.to_thread(hashed.update, await request.body())
        retries = request.headers.get("x-stainless-retry-count", "0")
        return cls(hashed.hexdigest(), bool(key), retries != "0")


@dataclass(frozen=True)
class Attempt:
    """One arrival of a request, and the session that it belongs to.

    Unless it is the `first`, its session may have begun, and an earlier attempt may have been
    `answered`.
    """

    digest: str
    session_id: str
    first: bool
    answered: bool = False


class RetryTracker:
    """Matches each request with the earlier request that it retries, if there is one.

    A request retries an identical one that got no answer and that no client is waiting for. If it
    has an idempotency key, or is marked as a retry, it retries any identical one. Requests of
    different projects never match.
    """

    def __init__(self, store: Store, project: Path) -> None:
        self._project = str(project.resolve())
        self._store = store
        self._database = store._database
        self._lock = asyncio.Lock()
        # By tenant and session id. Each event is set when its attempt ends.
        self._in_flight: dict[tuple[str, str], asyncio.Event] = {}

    @asynccontextmanager
    async def attempt(self, request: Fingerprint, new_session: str) -> AsyncIterator[Attempt]:
        """Hold the request's session: an earlier attempt's, or else `new_session`.

        Attempts on the same session run one at a time.
        """
        digest = checksum(f"{self._project}\n{request.digest}")
        while True:
            async with self._lock:
                earlier = await self._find_earlier(replace(request, digest=digest))
                attempt = earlier or Attempt(digest, new_session, first=True)
                key = current_tenant(), attempt.session_id
                if not (other := self._in_flight.get(key)):
                    if attempt.first:
                        await self._database.run(self._add, attempt)
                    self._in_flight[key] = asyncio.Event()
                    break
            await other.wait()
        try:
            yield attempt
        finally:
            self._in_flight.pop(key).set()

    async def claim(self, snapshot: Snapshot) -> bool:
        """Whether this is the first request, on any server, that would go on from a snapshot."""
        claim = Attempt(f"after {snapshot.id}", snapshot.session_id, first=True)
        return await self._database.run(self._add, claim)

    async def mark_answered(self, attempt: Attempt) -> None:
        """Record that the client is about to get a final answer, with nothing left to resume."""
        await self._database.run(self._write, requests.update().values(answered=True), attempt)

    @asynccontextmanager
    async def idempotent(self, request: Request, session_id: str) -> AsyncIterator[None]:
        """Refuse a request whose `Idempotency-Key` was used before, unless that use failed."""
        if "idempotency-key" not in request.headers:
            yield
            return
        check_session_id(session_id)
        async with self.attempt(await Fingerprint.of(request), session_id) as attempt:
            if not attempt.first:
                raise SessionBusyError(
                    f"this request has already been carried out, in session {attempt.session_id}"
                )
            try:
                yield
            except HotseatError:
                await self._database.run(self._write, requests.delete(), attempt)
                raise

    async def _find_earlier(self, request: Fingerprint) -> Attempt | None:
        """The request as a new attempt at an earlier one, or None if it is a new request."""
        digest, do = request.digest, self._database.run
        unanswered = await do(self._newest, digest, False, len(self._in_flight) + 1)
        sessions = [
            (id, False) for id in unanswered if (current_tenant(), id) not in self._in_flight
        ]
        if request.has_key or request.is_retry:
            sessions += [(id, False) for id in unanswered]
            sessions += [(id, True) for id in await do(self._newest, digest, True, 1)]
        for id, answered in dict.fromkeys(sessions):
            snapshot = await self._store.latest(id)
            is_old = (
                snapshot
                and not snapshot.status.live
                and datetime.now(UTC) - snapshot.updated > _RETRY_WINDOW
            )
            if request.has_key or not is_old:
                return Attempt(digest, id, first=False, answered=answered)
        return None

    def _newest(self, digest: str, answered: bool, limit: int) -> list[str]:
        query = (
            sa.select(requests.c.session_id)
            .filter_by(tenant=current_tenant(), digest=digest, answered=answered)
            .where(requests.c.expires > self._database.now)
            .order_by(requests.c.expires.desc())
        )
        with self._database.reading() as connection:
            return list(connection.scalars(query.limit(limit)))

    def _add(self, attempt: Attempt) -> bool:
        """Remember an attempt. False if it is there already."""
        now = self._database.now
        add = self._database.insert_unless_there(requests).values(
            **_row(attempt), answered=False, expires=now + _RETENTION.total_seconds()
        )
        with self._database.writing() as connection:
            connection.execute(requests.delete().where(requests.c.expires < now))
            return connection.scalar(add.returning(requests.c.digest)) is not None

    def _write(self, change: sa.Update | sa.Delete, attempt: Attempt) -> None:
        with self._database.writing() as connection:
            connection.execute(change.filter_by(**_row(attempt)))


def _row(attempt: Attempt) -> dict[str, str]:
    return {"tenant": current_tenant(), "session_id": attempt.session_id, "digest": attempt.digest}
