"""A session's append-only log, and what is derived from it. There is no I/O here.

The log is the truth: the messages, the open calls and what to do next are all derived from its
entries. A run that is resumed, in any process, replays them and so finds itself where the last one
stopped.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hotseat.core.events import FinishReason
from hotseat.core.messages import Message, ToolCall
from hotseat.core.text import abridged, one_line
from hotseat.sessions.codec import LogPath, Record
from hotseat.sessions.custom_state import patched
from hotseat.sessions.entries import (
    Answer,
    Artifact,
    CallPaused,
    CallResult,
    CallStarted,
    CheckpointTaken,
    Decision,
    Entry,
    EventKept,
    FilesRestored,
    HistoryCleared,
    HistoryReplaced,
    MessagesAdded,
    ModelReply,
    OutputGiven,
    QuotationsChecked,
    Rollback,
    RunEnded,
    SessionCopied,
    StatePatch,
    UserInput,
    tokens_of,
)
from hotseat.sessions.history import History
from hotseat.sessions.turn_state import Step, TurnState
from hotseat.wire.json import dumps

_BRIEF = 300  # characters, of a call's arguments and of its result
_FINISHED = (
    FinishReason.COMPLETED,
    FinishReason.LENGTH,
    FinishReason.INCOMPLETE,
    FinishReason.GOAL_UNMET,
)


class SessionLog:
    """The entries of a session and of all its members and sub-agents, in the order written.

    Each record has the path of its `Conversation`: the member names and call ids that lead there,
    or `()` for the session's own. Only `records` is stored. The other attributes are derived, and
    kept up to date by `append`.
    """

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.replay(records)

    def replay(self, records: Iterable[Record]) -> None:
        """Discard all state, and derive it again from these records."""
        self.records: list[Record] = []
        self.conversations: dict[LogPath, Conversation] = {}
        self.artifacts: dict[str, Artifact] = {}
        self.custom: Any = None  # the application's own JSON state
        self.checkpoints: list[CheckpointTaken] = []
        self.restores: list[FilesRestored] = []
        self.call_ids: set[str] = set()
        self.has_branched = False  # so that `call_ids` may lack those of other branches
        self.always_allowed: set[tuple[str, str]] = set()  # agents, and their tools
        self.tokens: Counter[LogPath] = Counter()  # sent and received, those of children included
        self.paused: dict[str, tuple[LogPath, CallPaused]] = {}
        self.deferred: list[Record] = []
        for record in records:
            self.append(record.path, record.entry)

    def conversation(self, path: LogPath) -> "Conversation":
        return self.conversations.get(path) or Conversation()

    def defer(self, path: LogPath, entry: EventKept | OutputGiven) -> None:
        """Add an entry just before the next one, so that a run that does nothing writes nothing."""
        self.deferred.append(Record(path, entry))

    def append(self, path: LogPath, entry: Entry) -> None:
        deferred, self.deferred = self.deferred, []
        self.records += deferred
        match entry:
            case EventKept() | OutputGiven():  # nothing that a run does follows from these
                pass
            case Artifact():
                self.artifacts[entry.name] = entry
            case StatePatch(patch):
                self.custom = patched(self.custom, patch)
            case CheckpointTaken():
                self.checkpoints.append(entry)
            case FilesRestored():
                self.restores.append(entry)
            case HistoryCleared():
                self.conversations, self.paused = {}, {}
            case SessionCopied(stored):  # a fork, a branch or a move, in which approvals lapse
                self.always_allowed, self.has_branched = set(), self.has_branched or stored
                for log in self.conversations.values():
                    if log.turn_state.open_calls:
                        log.append(entry)
            case _:
                self.conversations.setdefault(path, self.conversation(path)).append(entry)
                self._index(path, entry)
        self.records.append(Record(path, entry))

    def last_turn(self, path: LogPath) -> list[Record]:
        """The records of a conversation, and of those inside it, since its last input."""
        last_input, found = self.conversation(path).last_input, []
        for record in reversed(self.records if last_input else ()):
            if record.entry is last_input:
                break
            if record.path[: len(path)] == path:
                found.append(record)
        return found[::-1]

    def calls_made(self, path: LogPath) -> tuple[str, ...]:
        """A line for each call of a conversation's last turn that may have changed something, with
        its result. The calls of members and sub-agents are included."""
        return _call_lines(record.entry for record in self.last_turn(path))

    def unreported_calls(self, path: LogPath) -> tuple[str, ...]:
        """Like `calls_made`, for only the members and sub-agents that did not finish."""
        records = self.last_turn(path)
        inside = {record.path for record in records} - {path}
        unfinished = {at for at in inside if self.conversation(at).unfinished}
        return _call_lines(record.entry for record in records if record.path in unfinished)

    def _index(self, path: LogPath, entry: Entry) -> None:
        """Update the token counts, the call ids and the paused calls for a new entry."""
        if tokens := tokens_of(entry):
            for length in range(len(path) + 1):
                self.tokens[path[:length]] += tokens
        match entry:
            case (
                UserInput(earlier=messages)
                | MessagesAdded(messages)
                | HistoryReplaced(messages=messages)
            ):
                self.call_ids |= {call.id for message in messages for call in message.calls}
                if isinstance(entry, UserInput) or (
                    isinstance(entry, HistoryReplaced) and entry.restarts
                ):
                    self._drop_pauses(path)
            case ModelReply(message):
                self.call_ids |= {call.id for call in message.calls}
            case CallPaused(awaits="approval" | "answer"):
                self.paused[entry.call_id] = path, entry
            case Decision(call_id, "always") if call_id in self.paused:
                _, call = self.paused.pop(call_id)
                self.always_allowed.add((call.agent, call.name))
            case CallStarted() | Decision():
                self.paused.pop(entry.call_id, None)
            case CallResult():
                self.paused.pop(entry.call_id, None)
                self._drop_pauses((*path, entry.call_id))

    def _drop_pauses(self, path: LogPath) -> None:
        """Forget the paused calls at a path or below it, since they can no longer go on."""
        self.paused = {id: at for id, at in self.paused.items() if at[0][: len(path)] != path}


class Conversation:
    """One agent's or one team's part of a session's log.

    `entries` has all of its entries, and an entry's place is its index there. `active` has, by
    place, those that have not been rolled back, and `turn` those of them from the last input on.
    `history` is the messages that they stand for, and `turn_state` what is still open.

    A turn that was rejected and never answered is rolled back. If its input were sent again with
    every later one, one oversized file would end a conversation for good.
    """

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._unanswered: int | None = None
        self._rebuild({})

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        match entry:
            case RunEnded(FinishReason.REJECTED, keeps_input=False) if self._unanswered is not None:
                self._roll_back(self._unanswered)
            case Rollback(place):
                self._roll_back(place)
            case HistoryReplaced():
                self._apply(len(self.entries) - 1, self.history.expand(entry))
            case _:
                self._apply(len(self.entries) - 1, entry)

    @property
    def unfinished(self) -> FinishReason | None:
        """How the last turn stopped, if that was short of its end. A crash counts as an abort."""
        for entry in reversed(self.turn.values()):
            match entry:
                case Decision() | SessionCopied() | QuotationsChecked():
                    continue
                case RunEnded(reason):
                    return None if reason in _FINISHED else reason
                case ModelReply(message) if not message.calls:
                    return None
                case HistoryReplaced(restarts=True):
                    return None
            return FinishReason.ABORTED
        return None

    @property
    def is_refused(self) -> bool:
        """Whether the last turn was rejected unanswered, and is kept only so that it can be
        resumed."""
        return self.unfinished is FinishReason.REJECTED and not any(
            map(_is_answer, self.turn.values())
        )

    def output_after(self, ended: RunEnded) -> OutputGiven:
        """The output of a run that ends so, unless the log gives another: its last reply."""
        is_answered = ended.finish_reason in _FINISHED and not ended.error
        if not (is_answered and isinstance(last := self.turn_state.last, Step)):
            return OutputGiven("")
        if checked := self.turn_state.checked:
            return OutputGiven(checked.text, quotations=checked.quotations)
        return OutputGiven(last.reply.message.content)

    def restart(self, messages: Sequence[Message]) -> HistoryReplaced:
        """Make the entry with which a caller replaces the history between runs."""
        return replace(self.history.replacement(messages), restarts=True, closes=self.unfinished)

    def _roll_back(self, start: int) -> None:
        self._rebuild({place: kept for place, kept in self.active.items() if place < start})

    def _rebuild(self, active: dict[int, Entry]) -> None:
        self.active: dict[int, Entry] = {}
        self.turn: dict[int, Entry] = {}
        self.last_input: UserInput | None = None
        self.inputs = 0
        self.history, self.turn_state = History(), TurnState()
        for place, entry in active.items():
            self._apply(place, entry)
        self._unanswered = None

    def _apply(self, place: int, entry: Entry) -> None:
        if isinstance(entry, UserInput):
            self.turn, self.last_input, self.turn_state = {}, entry, TurnState()
            self.inputs += 1
            self._unanswered = place
        elif _is_answer(entry):
            self._unanswered = None
        self.active[place] = self.turn[place] = entry
        self.history.apply(entry)
        self.turn_state.apply(entry)


def _is_answer(entry: Entry) -> bool:
    """Whether an entry shows that a model has taken up the turn's input."""
    match entry:
        case ModelReply() | MessagesAdded() | HistoryReplaced() | Answer(error=None):
            return True
        case RunEnded(FinishReason.PAUSED):  # a member has answered, though only with a call
            return True
    return False


def _call_lines(entries: Iterable[Entry]) -> tuple[str, ...]:
    requested: dict[str, ToolCall] = {}
    outcomes: dict[str, str] = {}
    for entry in entries:
        match entry:
            case ModelReply(message):
                requested |= {call.id: call for call in message.calls}
            case CallStarted(id, read_only=False) if id in requested:
                outcomes[id] = "has an unknown outcome"
            case CallResult(result) if result.call_id in outcomes:
                verb = "returned" if result.ok else "failed"
                outcomes[result.call_id] = f"{verb}: {_brief(result.content)}"
    return tuple(
        f"{requested[id].name} {_brief(dumps(requested[id].arguments))} {outcome}"
        for id, outcome in outcomes.items()
    )


def _brief(text: str) -> str:
    return one_line(abridged(text, _BRIEF))
