"""Renews a process's leases, and hears when one is aborted or taken over.

It has a thread of its own, so a tool that blocks the event loop does not look like a death.
"""

import logging
import threading
import time

import sqlalchemy as sa

from hotseat.core.errors import StoreError
from hotseat.sessions.snapshot import SnapshotStatus
from hotseat.sessions.store.database import Database
from hotseat.sessions.store.lease import LIVE, Lease
from hotseat.sessions.store.tables import snapshots

log = logging.getLogger(__name__)

_LISTEN_EVERY = 0.2  # seconds
_BEATS_PER_LEASE = 5


class Heartbeat:
    def __init__(self, database: Database, seconds: float) -> None:
        self.leases: dict[str, Lease] = {}  # by `worker`
        self._database = database
        self._seconds = seconds
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    def add(self, lease: Lease) -> None:
        with self._lock:
            self.leases[lease.worker] = lease
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
                self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if thread := self._thread:
            thread.join()

    def _run(self) -> None:
        renewed, failing = time.monotonic(), False
        while not self._closed.wait(_LISTEN_EVERY):
            with self._lock:
                if not (leases := dict(self.leases)):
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
