"""`Session`: one conversation, with its messages, artifacts and custom state."""

import asyncio
import copy
import re
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from hotseat.core.errors import InputError
from hotseat.core.events import ArtifactAdded, FinishReason
from hotseat.core.messages import Message, ToolCall
from hotseat.core.quotation import Quotation
from hotseat.sessions.approvals import PendingCall, checked_decisions
from hotseat.sessions.codec import LogPath
from hotseat.sessions.custom_state import CustomType
from hotseat.sessions.entries import (
    Answer,
    Artifact,
    CallResult,
    Decision,
    Entry,
    FallbackUsed,
    HistoryCleared,
    HistoryReplaced,
    ModelReply,
    QuotationsChecked,
    Rollback,
    RunEnded,
    SessionCopied,
    StatePatch,
    StepStarted,
    UserInput,
    answers_in,
)
from hotseat.sessions.history import checked_messages
from hotseat.sessions.log import Conversation, SessionLog
from hotseat.sessions.state import SessionState, checked_artifact, log_of, messages_of, state_of
from hotseat.sessions.writer import SessionWriter

if TYPE_CHECKING:  # a session in memory has no need of SQLAlchemy
    from hotseat.sessions.store.store import Store


@dataclass(frozen=True)
class ToolReceipt:
    """All that a call returned, before any shortening."""

    call_id: str
    name: str
    ok: bool
    content: str
    sha256: str


class Session:
    """One conversation with an agent or a team. Pass it to another run to continue it.

    With a `store` it is durable: a run creates it, or goes on from its newest snapshot, or from
    `snapshot_id`, which branches if that is an older one. Without a store it lives in memory, and
    may start from a `state`. `custom_type`, such as a pydantic model, is that of its custom state.

    All that is read from it is a copy.
    """

    # A member's or a sub-agent's session shares its parent's log and writer, at a longer path.
    _path: LogPath = ()
    _writer: SessionWriter

    def __init__(
        self,
        id: str | None = None,
        *,
        store: "Store | None" = None,
        snapshot_id: str | None = None,
        state: SessionState | None = None,
        custom_type: Any = None,
    ) -> None:
        if store is not None and not hasattr(type(store), "_writer_for"):
            raise InputError(f"`store` must be a Store, not {type(store).__name__}")
        if not isinstance(state, SessionState | None):
            raise InputError("`state` must be a SessionState: SessionState.from_dict makes one")
        if store and state:
            raise InputError("a stored session cannot be given a `state`: name it or a snapshot")
        if snapshot_id and not store:
            raise InputError("without a `store` there are no snapshots: pass the `state` back")
        if id is None and not snapshot_id:
            id = (state and state.session_id) or new_session_id()
        if id is not None:
            check_session_id(id)
        log = log_of(state) if state else SessionLog()
        if store:
            self._writer = store._writer_for(log, id or "", snapshot_id)
        else:
            self._writer = SessionWriter(log, id or "")
        self._custom_type = CustomType(custom_type)

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    @property
    def id(self) -> str:
        return "/".join((self._writer.session_id, *self._path))

    @property
    def snapshot_id(self) -> str | None:
        """The snapshot that a stored session was last read from or written to."""
        return self._writer.snapshot_id

    @property
    def messages(self) -> list[Message]:
        """Its history. A reply that was interrupted is there as a message that is not `ok`."""
        return copy.deepcopy(messages_of(self._log, self._path))

    @property
    def models(self) -> list[str]:
        """The names of the models that have answered in it, and of the fallbacks that have been
        sent it. Those of members and sub-agents are included."""
        names = []
        for record in self._log.records:
            match record.entry:
                case ModelReply(model=name) | FallbackUsed(to=name) if self._contains(record.path):
                    names.append(name)
        return [*dict.fromkeys(filter(None, names))]

    @property
    def turn_count(self) -> int:
        """How many inputs it has had, and so the index of its next turn."""
        return self._conversation.inputs

    @property
    def answers(self) -> list[Answer]:
        """The turns of a team's members over all of its runs, failed ones included."""
        return copy.deepcopy(answers_in(self._conversation.active))

    @property
    def quotations(self) -> list[Quotation]:
        """The quotations in all of its answers, each once, with where they were found."""
        entries = self._conversation.active.values()
        answers = (entry for entry in entries if isinstance(entry, Answer | QuotationsChecked))
        return [*dict.fromkeys(one for answer in answers for one in answer.quotations)]

    @property
    def artifacts(self) -> list[Artifact]:
        return copy.deepcopy(list(self._log.artifacts.values()))

    @property
    def custom(self) -> Any:
        with self._writer.state_lock:
            return self._custom_type.read(self._log.custom)

    @property
    def state(self) -> SessionState:
        self._check_is_root("take the state of")
        return state_of(self._log, self._writer.session_id)

    @property
    def pending(self) -> list[PendingCall]:
        """The calls that wait for a person, those of members and sub-agents included."""
        return [
            copy.deepcopy(
                PendingCall(
                    at.call_id, at.name, at.arguments, at.agent, at.question, at.form, at.url
                )
            )
            for path, at in list(self._log.paused.values())
            if self._contains(path)
        ]

    @property
    def receipts(self) -> list[ToolReceipt]:
        """The whole result of every call, oldest first."""
        return [
            ToolReceipt(e.call_id, e.name, e.message.ok, e.whole or e.message.content, e.sha256)
            for e in self._conversation.entries
            if isinstance(e, CallResult)
        ]

    def child(self, name: str) -> "Session":
        """The session of a team's member, or of the sub-agent that answers a call's id. It is only
        for reading."""
        child = copy.copy(self)
        child._path = (*self._path, name)
        return child

    async def load(self) -> Self:
        """Catch up with the store, in order to read. A run does so by itself."""
        await self._writer.load()
        return self

    async def decide(self, *decisions: Decision) -> None:
        """Record decisions about pending calls, which the next run will act on."""
        await self._edit(lambda: self._record_decisions(decisions), FinishReason.PAUSED)

    async def clear(self) -> None:
        """Go on from an empty history, in members and sub-agents too. Artifacts, custom state and
        earlier snapshots stay."""
        self._check_is_root("clear")
        await self._edit(lambda: self._append(HistoryCleared()), FinishReason.COMPLETED)

    async def edit(
        self,
        *,
        messages: Sequence[Message] | None = None,
        artifacts: Iterable[Artifact] = (),
        custom: Any = ...,
    ) -> None:
        """Between runs, replace the history or the custom state, or add artifacts, as one snapshot.
        If any of it cannot be kept, none is."""
        self._check_is_root("edit")
        history = None if messages is None else checked_messages(messages)
        kept = [*map(checked_artifact, artifacts)]
        document = custom if custom is ... else self._custom_type.document(custom)

        def change() -> None:
            if history is not None and history != self.messages:
                self._replace_history(history)
            for artifact in kept:
                self.add_artifact(artifact)
            if document is not ...:
                self._writer.set_custom(document)

        await self._edit(change)

    def add_artifact(self, artifact: Artifact) -> None:
        """During a run, keep an artifact. One of the same name is replaced where it stands."""
        kept = checked_artifact(artifact)
        event = ArtifactAdded(kept.name, kept.content, copy.deepcopy(kept.metadata))
        self._writer.change_state(kept, event)

    def update_custom(self, update: Callable[[Any], Any]) -> None:
        """During a run, give `update` a copy of the custom state, to change or to replace with
        what it returns."""
        with self._writer.state_lock:
            returned = update(state := self.custom)
            new = state if returned is None else returned
            self._writer.set_custom(self._custom_type.document(new))

    # The rest is for Hotseat's own code. Nothing that it returns is a copy.

    @classmethod
    def _with_writer(cls, writer: SessionWriter) -> Self:
        session = cls(writer.session_id)
        session._writer = writer
        return session

    def _copy_in_memory(self) -> "Session":
        copied = Session(state=self.state)
        copied._custom_type = self._custom_type
        return copied

    @property
    def _log(self) -> SessionLog:
        return self._writer.log

    @property
    def _conversation(self) -> Conversation:
        return self._log.conversation(self._path)

    def _append(self, entry: Entry) -> None:
        self._log.append(self._path, entry)

    async def _commit(self, entry: Entry) -> None:
        """Append, and return once all that has been appended would survive a crash."""
        self._append(entry)
        await self._writer.flush()

    def _begin_turn(self, input: UserInput) -> None:
        """Log an input. If the turn before it is unfinished, the input closes that."""
        if self._conversation.is_refused and not self._calls_made():
            self._append(Rollback(next(iter(self._conversation.turn))))
        if closes := self._conversation.unfinished:
            input = replace(input, closes=closes, calls=self._log.unreported_calls(self._path))
        self._append(input)

    def _calls_made(self) -> tuple[str, ...]:
        return self._log.calls_made(self._path)

    def _record_decisions(self, decisions: Iterable[Decision]) -> None:
        """Log all of the decisions, or none if one of them does not fit."""
        paths = {id: path for id, (path, _) in self._log.paused.items()}
        held = {call.id: (path, call) for path, call in self._held_calls()}
        for decision in checked_decisions(
            decisions, self.pending, [call for _, call in held.values()]
        ):
            id = decision.call_id
            self._log.append(paths[id] if id in paths else held[id][0], decision)

    def _held_calls(self) -> Iterator[tuple[LogPath, ToolCall]]:
        """The calls that have not started because one before them waits for a person."""
        waiting = (at for at, _ in self._log.paused.values())
        for path in {at[:length] for at in waiting for length in range(len(at) + 1)}:
            for state in self._log.conversation(path).turn_state.open_calls:
                if state.is_undecided:
                    yield path, state.call

    def _contains(self, path: LogPath) -> bool:
        return path[: len(self._path)] == self._path

    def _check_is_root(self, verb: str) -> None:
        if self._path:
            raise InputError(f"{self.id} is a part of another session: {verb} that")

    async def _edit(self, change: Callable[[], None], reason: FinishReason | None = None) -> None:
        async with self._editing(reason):
            change()

    @asynccontextmanager
    async def _editing(self, reason: FinishReason | None = None) -> AsyncIterator[None]:
        """Make a block's changes one snapshot. Without a `reason`, that has the last turn's."""
        await self._writer.open()
        try:
            yield
        finally:
            end = RunEnded(reason) if reason else self._last_end()
            if self._writer.changed and not reason:  # which makes it a point to go back to
                self._append(replace(end, snapshot_id=self.snapshot_id))
            await self._writer.close(end.finish_reason, end.error)
        await asyncio.sleep(0)  # a cancel that had to wait for the store is raised here

    def _replace_history(self, messages: Sequence[Message]) -> None:
        """Log a new history. The last turn's state goes with the old, so no call is left to run."""
        if self.pending:
            raise InputError("the history cannot change while calls wait for a person")
        if any(isinstance(entry, StepStarted) for entry in self._conversation.active.values()):
            raise InputError("a team's history cannot be replaced, since its members have heard it")
        self._append(self._conversation.restart(messages))

    def _last_end(self) -> RunEnded:
        """How the last turn ended. An edit finishes no turn that was left unfinished."""
        for entry in reversed(self._conversation.entries):
            match entry:
                case RunEnded():
                    return entry
                case HistoryCleared() | HistoryReplaced(restarts=True):
                    break
                case Artifact() | StatePatch() | Decision() | SessionCopied():
                    continue
            return RunEnded(FinishReason.PAUSED if self.pending else FinishReason.ABORTED)
        return RunEnded(FinishReason.COMPLETED)


def new_session_id() -> str:
    return uuid.uuid4().hex[:16]


def is_generated_id(id: str) -> bool:
    """Whether an id has the form that `new_session_id` gives."""
    return bool(re.fullmatch("[0-9a-f]{16}", id))


def check_session_id(id: str) -> None:
    if not (isinstance(id, str) and 0 < len(id) <= 200 and id.isprintable()) or "/" in id:
        raise InputError(
            f"{id!r} cannot be a session's id: give 1 to 200 printable characters but /"
        )
