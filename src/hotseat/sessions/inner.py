"""A session as Hotseat's own code reads and writes it. `Session` is its public face."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from hotseat.sessions.codec import Path
from hotseat.sessions.custom import CustomType
from hotseat.sessions.entries import Decision, Entry
from hotseat.sessions.journal import Journal
from hotseat.sessions.log import Log
from hotseat.sessions.pending import PendingCall, checked
from hotseat.sessions.writer import Writer


@dataclass(frozen=True, eq=False)
class InnerSession:
    """The log at one `path` of a journal. All the logs of a journal have one writer."""

    journal: Journal
    writer: Writer
    custom_type: CustomType
    path: Path = ()

    @property
    def id(self) -> str:
        return "/".join((self.writer.session_id, *self.path))

    @property
    def snapshot_id(self) -> str | None:
        return storage.snapshot_id if (storage := self.writer.storage) else None

    @property
    def log(self) -> Log:
        return self.journal.log(self.path)

    @property
    def pending(self) -> list[PendingCall]:
        return [
            PendingCall(at.call_id, at.name, copy.deepcopy(at.arguments), at.agent, at.question)
            for path, at in list(self.journal.paused.values())
            if path[: len(self.path)] == self.path
        ]

    def child(self, name: str) -> Self:
        return replace(self, path=(*self.path, name))

    def append(self, entry: Entry) -> None:
        self.journal.append(self.path, entry)

    async def commit(self, entry: Entry) -> None:
        """Append, and return once all that has been appended would survive a crash."""
        self.append(entry)
        await self.writer.checkpoint()

    def record(self, decisions: Iterable[Decision]) -> None:
        """Log all of the decisions, or none if one of them does not fit."""
        for decision in checked(decisions, self.pending):
            self.journal.append(self.journal.paused[decision.call_id][0], decision)
