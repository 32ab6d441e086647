"""A conversation, held in memory."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hotseat.core.errors import BusyError
from hotseat.core.messages import Message
from hotseat.sessions.log import Asked, Entry, Replied, standing


class Session:
    """One conversation with an agent or a team. Pass it to another run to continue it."""

    def __init__(self, id: str | None = None) -> None:
        self.id = id or uuid.uuid4().hex[:16]
        self._log: list[Entry] = []
        self._children: dict[str, Session] = {}
        self._writer = threading.Lock()

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    @property
    def messages(self) -> list[Message]:
        """The history that the next request will begin with."""
        entries = standing(self._log).values()
        return [entry.message for entry in entries if isinstance(entry, Asked | Replied)]

    @property
    def log(self) -> Sequence[Entry]:
        return self._log

    def child(self, name: str) -> "Session":
        """The session of one of a team's members."""
        return self._children.setdefault(name, Session(f"{self.id}/{name}"))

    def append(self, entry: Entry) -> None:
        self._log.append(entry)

    @contextmanager
    def writing(self) -> Iterator[None]:
        if not self._writer.acquire(blocking=False):
            raise BusyError(f"session {self.id} is busy: let its run finish, or abort it")
        try:
            yield
        finally:
            self._writer.release()
