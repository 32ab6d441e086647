"""Splitting of a document's text into the passages that are indexed."""

import re
from collections import deque
from collections.abc import Iterator, Sequence

from hotseat.documents.places import Places
from hotseat.documents.tables import is_csv
from hotseat.prompt.passages import Passage

PASSAGE_BYTES = 800  # of UTF-8, which follow tokens across scripts better than characters do

# The best first: before a heading, and after a paragraph, a row, a sentence, a line and a word.
_BREAKS = [
    re.compile(pattern)
    for pattern in (
        r"\n(?=#{1,6} )",
        r"\n\s*\n",
        r"\|\n",
        r"(?<=\D[.!?\u061f\u06d4\u0964])[\"\u201d)]?\s|[\u3002\uff01\uff1f]",
        r"\n",
        r"[\s\u3001\uff0c]",
    )
]
_ROW_BREAKS = [re.compile(r"\n"), *_BREAKS]


def split_passages(file: str, text: str, size: int = PASSAGE_BYTES) -> Iterator[Passage]:
    """Yield a document's passages, none of which crosses a page.

    Each has up to `size` bytes, beside the header of a table or the mark of a change that it cuts.
    """
    places, breaks = Places(text, file), _ROW_BREAKS if is_csv(file) else _BREAKS
    for start, stop in places.passages(len(text)):
        for first, last in spans(text, start, stop, size, breaks):
            span = text[first:last].rstrip()
            end = first + len(span)
            first = end - len(span.lstrip(" \n"))  # a tab may be an empty cell
            if excerpt := places.span(first, end):
                yield Passage(file, places.label(first, last), places.header(first, last) + excerpt)


def spans(
    text: str, start: int, stop: int, size: int, breaks: Sequence[re.Pattern[str]] = _BREAKS
) -> Iterator[tuple[int, int]]:
    """Cover a part of a text with spans of at most `size` bytes, which end at the best breaks."""
    while start < stop:
        fitting = text[start : min(start + size, stop)].encode(errors="replace")[:size]
        end = start + max(len(fitting.decode(errors="ignore")), 1)
        if end < stop:
            end = _last_break(text, start + (end - start) // 3, end, breaks)
        yield start, end
        start = end


def _last_break(text: str, earliest: int, latest: int, breaks: Sequence[re.Pattern[str]]) -> int:
    for pattern in breaks:
        if last := deque(pattern.finditer(text, earliest, latest), 1):
            return last[0].end()
    return latest
