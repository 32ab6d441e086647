"""`History`: the messages that a log stands for. Every call in it has one result, in order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

from pydantic import TypeAdapter, ValidationError

from hotseat.core.errors import InputError
from hotseat.core.messages import Message
from hotseat.core.settings import first_fault
from hotseat.prompt.layout import closing_message
from hotseat.prompt.passages import Passage
from hotseat.sessions.entries import (
    Answer,
    CallResult,
    CallStarted,
    CompactionPlan,
    Entry,
    HistoryReplaced,
    MessagesAdded,
    ModelReply,
    PartialReply,
    PassagesFound,
    RetryPrompt,
    StepStarted,
    UserInput,
    WorldUpdate,
)
from hotseat.wire.json import as_json

UNKNOWN_OUTCOME = (
    "This call was interrupted and its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)
NOT_RUN = "This call was not run."

_Key = tuple[str, str, str]


@dataclass(frozen=True)
class ClosedTurn:
    """A turn that a later input left unfinished.

    `input` and `last` are the numbers of its first and last messages, and `message` tells a model
    that it was not finished.
    """

    input: int
    last: int
    message: Message


class History:
    """A conversation's messages, built up entry by entry. A message's number is its index.

    `inputs` has the numbers of the messages that began turns, and `instructions` of those that give
    a role. `notes` has world updates, by the number of the message that they go with, and
    `passages` likewise has those that were supplied unasked.

    `interrupted` has the last turn's unfinished replies, by speaker. They join the messages only
    with the next input, since a resume asks for them again.
    """

    def __init__(self) -> None:
        self.has_shortened = self._aside = False
        self._results: dict[str, Message] = {}
        self._unstarted: set[str] = set()
        # What closes the unfinished turns of a history that was replaced, by their last messages.
        self._closings: dict[_Key, Message] = {}
        self._clear()

    def _clear(self) -> None:
        self.inputs: list[int] = []
        self.task: list[int] = []  # the latest input that is more than a cue, if there is one
        self.unfinished: list[int] = []  # an earlier one that has had no answer since
        self.instructions: list[int] = []
        self.notes: dict[int, list[WorldUpdate]] = {}
        self.passages: dict[int, list[Passage]] = {}
        self.closed: list[ClosedTurn] = []
        self.interrupted: dict[str, Message] = {}
        self.compacted = CompactionPlan()
        self._speakers = {""}
        self._last_user: int | None = None
        self._complete: list[Message] = []
        self._last: Message | None = None  # results may still follow it

    def told(self) -> dict[str, str]:
        """The facts that a model can still see."""
        notes = (
            note for at, some in self.notes.items() if self.compacted.shows(at) for note in some
        )
        return {key: text for note in notes for key, text in note.facts.items()}

    def messages(self, *, waiting: bool = False) -> list[Message]:
        """All messages. A call with no result gets one that says so, unless it is still
        `waiting`."""
        return [*self._complete, *self._tail(waiting)]

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, ModelReply | MessagesAdded | Answer):
            self.interrupted.pop(entry.speaker if isinstance(entry, Answer) else "", None)
        match entry:
            case UserInput():
                answered = self._last and self._last.role == "assistant" and not self._last.calls
                self.unfinished = [] if answered else self.unfinished or self.task
                self._close_turn(entry)
                self._add(*entry.earlier, entry.message)
                self._record_input(entry.speaker, is_task=not entry.follows)
            case WorldUpdate():
                self.notes.setdefault(self._last_number(), []).append(entry)
            case PassagesFound(passages, call_id="") if passages:
                self.passages.setdefault(self._last_number(), []).extend(passages)
            case CompactionPlan():
                self.compacted = entry
            case ModelReply(message):
                self._add(message)
                self._unstarted = {call.id for call in message.calls}
            case PartialReply(text, speaker):
                said = f"{speaker}: {text}" if speaker else text
                self.interrupted[speaker] = Message("assistant", said, ok=False)
            case CallStarted(call_id):
                self._unstarted.discard(call_id)
            case CallResult(message):
                self._add(message)
                self.has_shortened |= entry.whole is not None
            case RetryPrompt(message):
                self._add(message)
            case StepStarted():
                self._aside = entry.aside
            case Answer(speaker, error=str(error)):
                self._add(Message("assistant", f"{speaker} failed: {error}"))
            case Answer(speaker, text=text) if not self._aside:
                self._add(Message("assistant", f"{speaker}: {text}"))
            case MessagesAdded(messages):
                self._add(*messages)
            case HistoryReplaced():
                self._keep_closings(entry)
                self._clear()
                self._add(*entry.messages)
                self._record_input("", is_task=True)

    @property
    def unanswered(self) -> set[str]:
        return (
            {call.id for call in self._last.calls} - self._results.keys() if self._last else set()
        )

    def replacement(self, messages: Sequence[Message]) -> HistoryReplaced:
        """Make the entry that turns this history into those messages."""
        old = self.messages(waiting=True)
        places = {_key(message): at for at, message in reversed(list(enumerate(old)))}
        parts: list[Message | tuple[int, int]] = []
        for message in messages:
            run = parts[-1] if parts and isinstance(parts[-1], tuple) else None
            at = places.get(_key(message))
            if run and old[run[1] : run[1] + 1] == [message]:
                parts[-1] = run[0], run[1] + 1
            else:
                parts.append((at, at + 1) if at is not None and old[at] == message else message)
        return HistoryReplaced(tuple(parts))

    def expand(self, entry: HistoryReplaced) -> HistoryReplaced:
        """Replace an entry's slices of this history with the messages themselves, for `apply`."""
        old = self.messages(waiting=True)
        runs = ([part] if isinstance(part, Message) else old[slice(*part)] for part in entry.parts)
        return replace(entry, parts=tuple(chain.from_iterable(runs)))

    def _close_turn(self, new: UserInput) -> None:
        self._add(*self.interrupted.values())
        self.interrupted = {}
        if new.closes and self.inputs:
            message = closing_message(new.closes, new.calls, final=not new.follows)
            self.closed.append(ClosedTurn(self.inputs[-1], self._last_number(), message))

    def _keep_closings(self, entry: HistoryReplaced) -> None:
        old = [*self.messages(), *self.interrupted.values()]
        self._closings |= {_key(old[turn.last]): turn.message for turn in self.closed}
        if entry.closes and old:
            self._closings[_key(old[-1])] = closing_message(entry.closes)

    def _close_again(self) -> None:
        """Close a turn that was unfinished before the history was replaced, if one ends here."""
        last = len(self._complete) - 1
        closing = self._closings.get(_key(self._complete[last])) if self._complete else None
        if closing and not (self.closed and self.closed[-1].last == last):
            prompt = last if self._last_user is None else self._last_user
            self.closed.append(ClosedTurn(prompt, last, closing))

    def _last_number(self) -> int:
        return len(self._complete) + len(list(self._tail(waiting=False))) - 1

    def _record_input(self, speaker: str, *, is_task: bool) -> None:
        """Note the latest user message as an input. A speaker's first also gives its role."""
        if self._last_user is not None:
            self.inputs.append(self._last_user)
            self.task = [self._last_user] if is_task else self.task
            if speaker not in self._speakers:
                self.instructions.append(self._last_user)
            self._speakers.add(speaker)

    def _add(self, *messages: Message) -> None:
        for message in messages:
            if message.role == "tool":
                self._results[message.call_id] = message
            else:
                self._complete += self._tail(waiting=False)
                if message.role == "user":
                    self._close_again()
                self._last, self._results, self._unstarted = message, {}, set()
                if message.role == "system":
                    self.instructions.append(len(self._complete))
                elif message.role == "user":
                    self._last_user = len(self._complete)

    def _tail(self, waiting: bool) -> Iterator[Message]:
        """The last message that is no result, and the results of its calls."""
        if not self._last:
            return
        yield self._last
        for call in self._last.calls:
            if call.id in self._results:
                yield self._results[call.id]
            elif not waiting:
                text = NOT_RUN if call.id in self._unstarted else UNKNOWN_OUTCOME
                yield Message("tool", text, call_id=call.id, ok=False)


def _key(message: Message) -> _Key:
    return message.role, message.content, message.call_id


def checked_messages(messages: Iterable[object], after: History | None = None) -> list[Message]:
    """Copy messages from outside, and raise unless they can be stored and sent to a model."""
    checked: list[Message] = []
    unanswered = after.unanswered if after else set()
    for number, given in enumerate(messages, 1):
        message = _copied(given, f"message {number}")
        if message.role == "tool" and message.call_id not in unanswered:
            raise InputError(f"message {number} is a result that no call before it is waiting for")
        if message.role == "system" and (checked or (after and after.messages())):
            raise InputError(f"message {number} is a system message, which only the first may be")
        if message.role == "tool":
            unanswered.remove(message.call_id)
        else:
            unanswered = {call.id for call in message.calls}
        checked.append(message)
    return checked


def _copied(message: object, name: str) -> Message:
    if not isinstance(message, Message):
        raise InputError(f"{name} must be a Message, not {type(message).__name__}")
    try:
        return _adapter().validate_python(as_json(message, name))
    except ValidationError as error:
        raise InputError(f"{name} cannot be used: {first_fault(error)}") from None


@cache
def _adapter() -> TypeAdapter[Message]:
    return TypeAdapter(Message)
