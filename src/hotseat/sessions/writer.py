"""The writer of a session, which lets one turn at a time change it."""

import copy
import threading
from collections.abc import Callable
from typing import Any

from hotseat.core.errors import InputError, SessionBusyError
from hotseat.core.events import CustomPatched, Event, FinishReason
from hotseat.sessions.custom_state import difference, replacement
from hotseat.sessions.entries import Entry, StatePatch
from hotseat.sessions.log import SessionLog


class SessionWriter:
    """Writes a session that lives in memory. A turn is written between `open` and `close`.

    `StoredSessionWriter` extends it to keep the log in a store, by the methods that do nothing
    here.
    """

    is_durable = False
    ends_turn = True  # unless another process is to go on with the open turn

    def __init__(self, log: SessionLog, session_id: str) -> None:
        self.session_id = session_id
        self.snapshot_id: str | None = None
        self.parent_id: str | None = None  # the snapshot that the open turn began from
        self.state_lock = threading.RLock()  # sync tools change the state from threads
        self.log = log
        self._open = threading.Lock()
        self._turns = self._opened_at = 0
        self._emit: Callable[[Event], None] | None = None
        self._has_patched = False

    @property
    def changed(self) -> bool:
        """Whether the open turn has added to the log."""
        return len(self.log.records) > self._opened_at

    async def open(
        self,
        agent: str | None = None,
        emit: Callable[[Event], None] = lambda _: None,
        stop: Callable[[], None] = lambda: None,
    ) -> None:
        """Begin a turn. `stop` is called, from another thread, if it is aborted or taken over."""
        if not self._open.acquire(blocking=False):
            raise SessionBusyError(
                f"session {self.session_id} is busy: let its run finish, or abort it"
            )
        self._turns += 1
        try:
            await self._begin(agent, stop)
        except BaseException:
            self._open.release()
            raise
        self._opened_at, self._emit, self._has_patched = len(self.log.records), emit, False

    async def close(
        self, reason: FinishReason, error: str | None = None, *, keep: bool = False
    ) -> bool:
        """End the turn, and return whether an abort got there first.

        A turn that changed nothing leaves no snapshot, unless it must `keep` one.
        """
        with self.state_lock:
            self._emit = None
            self.log.deferred.clear()
        try:
            return await self._end(reason, error, keep=keep or self.changed)
        finally:
            self._open.release()

    def change_state(self, entry: Entry, event: Event) -> None:
        """Log a change to the artifacts or the custom state, and emit its event."""
        with self.state_lock:
            if not self._emit:
                raise InputError("a session's state can be changed only during a run of it")
            self.log.append((), entry)
            self._emit(event)

    def set_custom(self, document: Any) -> None:
        """Replace the custom state. A turn's first event about it has the whole document, for a
        listener who has none."""
        if patch := difference(self.log.custom, document):
            emitted = copy.deepcopy(patch) if self._has_patched else replacement(document)
            self.change_state(StatePatch(patch), CustomPatched(emitted))
            self._has_patched = True

    async def load(self) -> None:
        """Bring the log up to date with the store."""

    async def flush(self) -> None:
        """Return once all that has been appended would survive a crash."""

    async def snapshot(self) -> str | None:
        """Store the open turn so far as a snapshot of its own, and return that one's id."""
        return None

    def raise_if_failed(self) -> None:
        """Raise the error of any write of the open turn that has failed."""

    async def _begin(self, agent: str | None, stop: Callable[[], None]) -> None:
        """Take the right to write a turn."""

    async def _end(self, reason: FinishReason, error: str | None, *, keep: bool) -> bool:
        return False
