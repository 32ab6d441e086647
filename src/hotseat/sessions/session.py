"""A conversation, held in memory."""

import copy
import threading
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from hotseat.core.errors import BusyError
from hotseat.core.messages import Message
from hotseat.sessions.history import history
from hotseat.sessions.journal import Journal, Path
from hotseat.sessions.log import Decision, Entry, Finished
from hotseat.sessions.pending import Pending, checked


@dataclass(frozen=True)
class Receipt:
    """All that a call returned, before any shortening."""

    call_id: str
    name: str
    ok: bool
    content: str
    sha256: str


class Session:
    """One conversation with an agent or a team. Pass it to another run to continue it."""

    def __init__(self, id: str | None = None) -> None:
        self.id = id or uuid.uuid4().hex[:16]
        self.journal = Journal()
        self.path: Path = ()
        self._writer = threading.Lock()

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    @property
    def messages(self) -> list[Message]:
        """The history that the next request will begin with."""
        return history(self.log, waiting=bool(self.pending))

    @property
    def pending(self) -> list[Pending]:
        """The calls that wait for a person, those of members and sub-agents included."""
        return [
            Pending(
                call.call_id, call.name, copy.deepcopy(call.arguments), call.agent, call.question
            )
            for path, call in self.journal.paused.values()
            if path[: len(self.path)] == self.path
        ]

    @property
    def receipts(self) -> list[Receipt]:
        """The whole result of every call, oldest first."""
        return [
            Receipt(
                done.call_id,
                done.name,
                done.message.ok,
                done.whole or done.message.content,
                done.sha256,
            )
            for done in self.log
            if isinstance(done, Finished)
        ]

    @property
    def log(self) -> Sequence[Entry]:
        return self.journal.logs.get(self.path, ())

    def child(self, name: str) -> "Session":
        """The session of a team's member, or of the sub-agent that answers a call of that id."""
        child = copy.copy(self)
        child.id, child.path = f"{self.id}/{name}", (*self.path, name)
        return child

    def append(self, entry: Entry) -> None:
        self.journal.append(self.path, entry)

    def record(self, decisions: Iterable[Decision]) -> None:
        """Log all of the decisions, or none if one of them does not fit."""
        for decision in checked(decisions, self.pending):
            self.journal.append(self.journal.paused[decision.call_id][0], decision)

    @contextmanager
    def writing(self) -> Iterator[None]:
        if not self._writer.acquire(blocking=False):
            raise BusyError(f"session {self.id} is busy: let its run finish, or abort it")
        try:
            yield
        finally:
            self._writer.release()
