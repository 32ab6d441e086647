"""A session's title, and the prompts and replies that it is made from and found by."""

from collections.abc import Iterable, Iterator

from hotseat.core.errors import InputError
from hotseat.core.messages import Message
from hotseat.core.text import printable_line
from hotseat.prompt.layout import attachment_names, prompt_in, shared_part
from hotseat.sessions.codec import Record
from hotseat.sessions.entries import (
    Answer,
    HistoryReplaced,
    MessagesAdded,
    ModelReply,
    PartialReply,
    UserInput,
)

_LONGEST_TITLE = 200  # characters
_LONGEST_MADE_TITLE = 60


def title_from(records: Iterable[Record]) -> str:
    """The beginning of the first prompt, or else its attachments' names. Empty if there is none."""
    prompts = (text for record in records for role, text in texts_in(record) if role == "user")
    lines = (printable_line(text.lstrip()[: 20 * _LONGEST_TITLE]) for text in prompts)
    line = next(filter(None, lines), "")
    if len(line) <= _LONGEST_MADE_TITLE:
        return line
    space = line.rfind(" ", _LONGEST_MADE_TITLE // 2, _LONGEST_MADE_TITLE)
    return f"{line[: space if space > 0 else _LONGEST_MADE_TITLE - 1]}…"


def checked_title(title: str) -> str:
    """A user's title on one line. Raise if it is blank or too long."""
    if not (isinstance(title, str) and 0 < len(line := printable_line(title)) <= _LONGEST_TITLE):
        raise InputError(f"a title is a text of 1 to {_LONGEST_TITLE} characters")
    return line


def texts_in(record: Record) -> Iterator[tuple[str, str]]:
    """The prompts and replies in a record, and the names of attachments, each after its role.

    A member's answer is a reply. What members and sub-agents were asked is not a prompt.
    """
    match None if record.path else record.entry:
        case UserInput(message, speaker="", earlier=earlier, documents=documents):
            yield from _texts_of([*earlier, message])
            yield from (("user", document.name) for document in documents)
        case MessagesAdded(messages) | HistoryReplaced(messages=messages):
            yield from _texts_of(messages)
        case ModelReply(message):
            yield from _texts_of([message])
        case Answer(text=text) | PartialReply(text):
            yield "assistant", text


def _texts_of(messages: Iterable[Message]) -> Iterator[tuple[str, str]]:
    for message in messages:
        if message.role == "assistant":
            yield message.role, message.content
        elif message.role == "user":
            yield message.role, prompt_in(message)
            shared = shared_part(message)
            yield message.role, ", ".join(attachment_names(shared))
