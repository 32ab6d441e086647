"""An open store: its connections, the threads that use them, and the leases that it holds."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar

from hotseat.core.errors import ClosedError
from hotseat.sessions.store import workers
from hotseat.sessions.store.database import Database
from hotseat.sessions.store.heartbeat import Heartbeat
from hotseat.sessions.store.lease import Lease
from hotseat.sessions.store.queries import Queries

P = ParamSpec("P")
T = TypeVar("T")

_CLOSING_SECONDS = 10


class Backend:
    def __init__(self, location: Path | str, lease_seconds: float) -> None:
        self.database = Database(location)
        self.queries = Queries(self.database)
        self._lease_seconds = lease_seconds
        self._heartbeat = Heartbeat(self.database, lease_seconds)
        self._threads = ThreadPoolExecutor(4, "store")

    def do(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """Do blocking work for the current tenant."""
        try:
            context, bound = contextvars.copy_context(), partial(work, *args, **kwargs)
            return asyncio.wrap_future(self._threads.submit(lambda: context.run(bound)))
        except RuntimeError:
            raise ClosedError("this Store is closed: make a new one") from None

    def new_lease(self, stop: Callable[[], None]) -> Lease:
        """It has yet to be taken, and must be released even if that fails."""
        lease = Lease(self.queries, self._lease_seconds, stop)
        workers.held.add(lease.snapshot_id)
        return lease

    def keep(self, lease: Lease) -> None:
        self._heartbeat.add(lease)

    def release(self, lease: Lease) -> None:
        self._heartbeat.leases.pop(lease.snapshot_id, None)
        workers.held.discard(lease.snapshot_id)

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                while leases := list(self._heartbeat.leases.values()):
                    for lease in leases:
                        lease.stop()
                    await asyncio.sleep(0.02)
        await asyncio.to_thread(self._disconnect)

    def _disconnect(self) -> None:
        self._threads.shutdown()
        self._heartbeat.close()
        self.database.close()
