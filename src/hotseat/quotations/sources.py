"""The sources that an answer may quote, derived from its session's log."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from hotseat.core.messages import Message, ToolCall
from hotseat.core.quotation import Quotation
from hotseat.documents.places import Places
from hotseat.prompt.layout import attachments_in
from hotseat.quotations.matching import SearchableText
from hotseat.sessions.entries import (
    CallResult,
    HistoryReplaced,
    MessagesAdded,
    ModelReply,
    PassagesFound,
    UserInput,
)
from hotseat.sessions.log import SessionLog

_AROUND = 400  # characters on each side of a quotation that are kept as its passage
# What `read_file` adds after a file's lines.
_NOTES = re.compile(r"(?:\n\[(?:Lines \d+-\d+ of|The file is not|This is the text) .*\]){1,2}\Z")


@dataclass(frozen=True)
class Source:
    """Text of a `file`, from its line `first_line` on. A passage has its `place` already."""

    file: str
    text: str
    first_line: int = 1
    place: str = ""

    def find(self, text: str) -> Quotation | None:
        """Return a quotation with its place and passage, or None if it is not here."""
        if not (span := self._searchable.find(text)):
            return None
        (start, end), whole = span, self._searchable.text
        before, after = whole[max(start - _AROUND, 0) : start], whole[end : end + _AROUND]
        passage = (
            ("…" + before.split(" ", 1)[-1] if start > _AROUND else before.lstrip()),
            whole[start:end],
            (after.rsplit(" ", 1)[0] + "…" if end + _AROUND < len(whole) else after.rstrip()),
        )
        place = self.place or self._label(start, end)
        if self._searchable.is_in_a_comment(start):
            place += ", in a comment"
        return Quotation(text, True, self.file, place, passage)

    def _label(self, start: int, end: int) -> str:
        label = self._places.label(start, end)
        if not label.startswith("line"):
            return label
        return re.sub(r"\d+", lambda line: str(int(line[0]) + self.first_line - 1), label)

    @cached_property
    def _searchable(self) -> SearchableText:
        return SearchableText(self.text)

    @cached_property
    def _places(self) -> Places:
        return Places(self._searchable.text, self.file if self.first_line == 1 else "")


# So that a long document is made searchable once, and not for each of its parts.
_prepared: WeakKeyDictionary[SessionLog, dict[Source, Source]] = WeakKeyDictionary()


def sources_in(log: SessionLog) -> list[Source]:
    """The sources that a session has seen, each once, and the latest first.

    The input of a member or a sub-agent has none, and a note is none, since a model may have
    written them.
    """
    conversations = log.conversations.items()
    entries = ((not path, entry) for path, one in conversations for entry in one.active.values())
    calls: dict[str, ToolCall] = {}
    sources: list[Source] = []
    ends: dict[tuple[str, int], int] = {}  # by a file and its next line, the read that ended there
    for is_outermost, entry in entries:
        match entry:
            case UserInput() if is_outermost:
                sources += _attached([*entry.earlier, entry.message])
                sources += (Source(one.name, one.text) for one in entry.documents)
            case MessagesAdded() | HistoryReplaced() if is_outermost:
                sources += _attached(entry.messages)
            case PassagesFound(passages):
                files = (one for one in passages if not one.is_note)
                sources += (Source(one.file, one.text, place=one.place) for one in files)
            case ModelReply(message):
                calls |= {call.id: call for call in message.calls}
            case CallResult(message, "read_file") if message.ok and message.call_id in calls:
                read = _file_read(calls[message.call_id], entry.whole or message.content)
                end = read.file, read.first_line + read.text.count("\n")
                # Reads that follow each other are one, since only the first has the file's opening.
                if (at := ends.pop((read.file, read.first_line), None)) is None:
                    ends[end] = len(sources)
                    sources.append(read)
                else:
                    ends[end] = at
                    sources[at] = replace(sources[at], text=sources[at].text + read.text)
    known = _prepared.get(log, {})
    _prepared[log] = {source: known.get(source, source) for source in reversed(sources)}
    return [*_prepared[log].values()]


def parts_in(prompt: Message, sources: Sequence[Source]) -> list[Source]:
    """The parts of long documents that a member's prompt shows it."""
    names = tuple(f"{source.file}, " for source in sources)
    return [part for part in _attached([prompt]) if part.file.startswith(names)]


def _attached(messages: Sequence[Message]) -> Iterator[Source]:
    for message in messages:
        if message.role == "user":
            yield from (Source(one.name, one.text) for one in attachments_in(message.content))


def _file_read(call: ToolCall, result: str) -> Source:
    first = call.arguments.get("start_line")
    return Source(
        str(call.arguments.get("path", call.name)),
        _NOTES.sub("", result).removesuffix("\n") + "\n",
        first if isinstance(first, int) else 1,
    )
