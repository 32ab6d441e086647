"""The messages that a log stands for. Whatever happened, each call has one result, in order."""

from collections.abc import Iterator, Sequence

from hotseat.core.errors import InputError
from hotseat.core.messages import Message
from hotseat.sessions.entries import (
    Answer,
    Asked,
    Corrected,
    Edited,
    Entry,
    Finished,
    Replied,
    Started,
)
from hotseat.wire.arguments import as_json

UNKNOWN_OUTCOME = (
    "This call was interrupted and its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)
NOT_RUN = "This call was not run."


class History:
    def __init__(self) -> None:
        self.has_shortened = False
        self._settled: list[Message] = []
        self._last: Message | None = None  # results may still follow it
        self._results: dict[str, Message] = {}
        self._unstarted: set[str] = set()

    def messages(self, *, waiting: bool = False) -> list[Message]:
        """While calls of the last reply are `waiting`, no results are made up for them."""
        return [*self._settled, *self._tail(waiting)]

    def note(self, entry: Entry) -> None:
        match entry:
            case Asked():
                self._add(*entry.earlier, entry.message)
            case Replied(message):
                self._add(message)
                self._unstarted = {call.id for call in message.calls}
            case Started(call_id):
                self._unstarted.discard(call_id)
            case Finished(message):
                self._add(message)
                self.has_shortened |= entry.whole is not None
            case Corrected(message):
                self._add(message)
            case Answer(speaker, text=text):
                self._add(Message("assistant", f"{speaker}: {text}"))
            case Edited(messages, replaces):
                if replaces:
                    self._settled, self._last = [], None
                self._add(*messages)

    def _add(self, *messages: Message) -> None:
        for message in messages:
            if message.role == "tool":
                self._results[message.call_id] = message
            else:
                self._settled += self._tail(waiting=False)
                self._last, self._results, self._unstarted = message, {}, set()

    def _tail(self, waiting: bool) -> Iterator[Message]:
        if not self._last:
            return
        yield self._last
        for call in self._last.calls:
            if call.id in self._results:
                yield self._results[call.id]
            elif not waiting:
                text = NOT_RUN if call.id in self._unstarted else UNKNOWN_OUTCOME
                yield Message("tool", text, call_id=call.id, ok=False)


def check_history(messages: Sequence[Message]) -> None:
    """Refuse messages from outside that no model could be sent."""
    unanswered: set[str] = set()
    for number, message in enumerate(messages, 1):
        if not (isinstance(message, Message) and isinstance(message.content, str)):
            raise InputError(f"message {number} must be a Message whose content is a string")
        if message.role not in ("system", "user", "assistant", "tool"):
            raise InputError(f"message {number} has the unknown role {message.role!r}")
        as_json([call.arguments for call in message.calls], f"the arguments in message {number}")
        if message.role == "tool" and message.call_id not in unanswered:
            raise InputError(f"message {number} is a result that no call before it is waiting for")
        if message.role == "system" and number > 1:
            raise InputError(f"message {number} is a system message, which only the first may be")
        if message.role == "tool":
            unanswered.remove(message.call_id)
        else:
            unanswered = {call.id for call in message.calls}
