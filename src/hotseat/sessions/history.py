"""The messages that a log stands for. Whatever happened, each call has one result, in order."""

from collections.abc import Sequence

from hotseat.core.errors import InputError
from hotseat.core.messages import Message
from hotseat.sessions.log import Asked, Corrected, Entry, Finished, Replied, Started, standing

UNKNOWN_OUTCOME = (
    "This call was interrupted and its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)
NOT_RUN = "This call was not run."


def history(log: Sequence[Entry], *, waiting: bool = False) -> list[Message]:
    """While calls of the last reply are `waiting`, no results are made up for them."""
    messages: list[Message] = []
    unstarted = set()
    for entry in standing(log).values():
        match entry:
            case Asked():
                messages += [*entry.earlier, entry.message]
            case Replied(message):
                messages.append(message)
                unstarted |= {call.id for call in message.calls}
            case Corrected(message) | Finished(message):
                messages.append(message)
            case Started(call_id):
                unstarted.discard(call_id)

    ordered = []
    grouped = _with_results(messages)
    for message, results in grouped:
        ordered.append(message)
        for call in message.calls:
            if call.id in results:
                ordered.append(results[call.id])
            elif not (waiting and message is grouped[-1][0]):
                text = NOT_RUN if call.id in unstarted else UNKNOWN_OUTCOME
                ordered.append(Message("tool", text, call_id=call.id, ok=False))
    return ordered


def check_history(messages: Sequence[Message]) -> None:
    """Refuse messages from outside that no model could be sent."""
    unanswered: set[str] = set()
    for number, message in enumerate(messages, 1):
        if message.role == "tool" and message.call_id not in unanswered:
            raise InputError(f"message {number} is a result that no call before it is waiting for")
        if message.role == "system" and number > 1:
            raise InputError(f"message {number} is a system message, which only the first may be")
        if message.role == "tool":
            unanswered.remove(message.call_id)
        else:
            unanswered = {call.id for call in message.calls}


def _with_results(messages: Sequence[Message]) -> list[tuple[Message, dict[str, Message]]]:
    """Each message that is no result, with the results that follow it."""
    grouped: list[tuple[Message, dict[str, Message]]] = []
    for message in messages:
        if message.role == "tool":
            grouped[-1][1][message.call_id] = message
        else:
            grouped.append((message, {}))
    return grouped
