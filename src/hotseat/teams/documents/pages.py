"""Stretches of a document, and what a reader would call them."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from hotseat.prompt.attachments import Attachment

_PAGE = re.compile(r"^\[page (\d+)(: no text)?\]$", re.MULTILINE)


class Pages:
    """A PDF's text has its pages marked. Any other is known by its lines."""

    def __init__(self, document: Attachment) -> None:
        self.name, self.text = document.name, document.text
        self._marks = [*_PAGE.finditer(self.text)] if _PAGE.match(self.text) else []

    @property
    def blank(self) -> list[str]:
        return [mark[1] for mark in self._marks if mark[2]]

    def cut(self, start: int, most: int) -> int:
        """Where a stretch of at `most` so many characters best ends."""
        if (end := start + most) >= len(self.text):
            return len(self.text)
        for gap in ("\n[page ", "\n\n", "\n", " "):
            if (at := self.text.rfind(gap, start + most // 2, end)) > start:
                return at + 1
        return end

    def stretch(self, start: int, end: int) -> Attachment:
        text = self.text[start:end].strip("\n")
        first, last = (
            self._number(start),
            self._number(start + len(self.text[start:end].rstrip()) - 1),
        )
        unit = "page" if self._marks else "line"
        if self._marks and not _PAGE.match(text):
            text = f"[page {first}, continued]\n{text}"
        label = f"{unit} {first}" if last <= first else f"{unit}s {first}-{last}"
        return Attachment(f"{self.name}, {label}", text)

    def passages(self, most: int) -> Iterator[Attachment]:
        """Stretches of at `most` so many characters, none of which crosses a page."""
        for start, stop in pairwise([0, *(m.start() for m in self._marks[1:]), len(self.text)]):
            while start < stop:
                end = stop if stop - start <= most else self.cut(start, most)
                yield self.stretch(start, end)
                start = end

    @cached_property
    def _starts(self) -> list[int]:
        marks = self._marks or re.finditer("^", self.text, re.MULTILINE)
        return [mark.start() for mark in marks]

    def _number(self, offset: int) -> int:
        index = max(bisect_right(self._starts, offset) - 1, 0)
        return int(self._marks[index][1]) if self._marks else index + 1
