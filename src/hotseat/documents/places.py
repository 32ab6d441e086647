"""Places in a document's text that can be cited, and passages that keep to them.

Places are derived from the text alone, by the marks that the readers put in it.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from hotseat.core.text import one_line
from hotseat.documents import marks
from hotseat.documents.marks import DIVISION, OUTLINE
from hotseat.documents.tables import Table, tables

_ROW = re.compile(r"^\| (\d+) \|", re.MULTILINE)
_OUTLINE_ITEM = re.compile(
    r"""^(?P<indent>[ ]*)(?P<heading>\#{1,6}[ ])?(?:\[inserted[^]:\n]*:[ ])?
    (?: (?P<number>\d{1,3}(?:\.\d{1,3})+|\d{1,3}(?=[.)])|(?<=\#[ ])\d{1,3})[.)]?[^\S\n]
      | (?P<word>Article|Section|Clause|Schedule|ARTICLE|SECTION|§)[ ]?
        (?P<ordinal>[\dIVXL]+(?:\.\d+)*)(?=[.:]?\s)(?![ ]+[a-z])
      | \(?(?P<item>[a-zA-Z]{1,2}|[ivxl]+|[IVXL]+|\d{1,3})[.)][^\S\n]
      | \[(?P<note>(?:footnote|endnote)[ ]\w+|header|footer|attachment[ ][^]\n]+)]
      | (?(heading)|(?!))
    )(?P<title>.*)""",
    re.MULTILINE | re.VERBOSE,
)
_NOTE = re.compile(r"^\[(?:(?:footnote|endnote) \w+|header|footer)]", re.MULTILINE)
_FENCE_OR_HEADING = re.compile(
    r"^ *+(?P<fence>```+|~~~+)(?s:.*?)(?:^ *+(?P=fence)|\Z)|^#{1,6} .*\n?", re.MULTILINE
)
_EDIT = re.compile(marks.enclosed_pattern(f"{marks.REMOVALS}|{marks.INSERTIONS}|comment"))
_OPENING = 0, "", "the opening"
_MAX_TITLE = 60


class Places:
    """A document's text, whose spans are labelled by page, slide, row, clause, heading or line."""

    def __init__(self, text: str, name: str = "") -> None:
        self.text, self._name = text, name
        first = DIVISION.match(text)
        self._marks = [m for m in DIVISION.finditer(text) if m[1] == first[1]] if first else []

    @property
    def blank(self) -> list[str]:
        """The numbers of the pages that have no text."""
        return [mark[2] for mark in self._marks if mark[1] == "page" and mark[3]]

    def label(self, start: int, end: int) -> str:
        """Name the place of `text[start:end]`, such as "page 3", "clause 4.2" or "lines 10-14"."""
        if start == 0 and self.text.startswith(OUTLINE):
            start = len(OUTLINE) + 1
        last = max(start + len(self.text[start:end].rstrip()) - 1, start)
        if start < self._notes_start <= last:  # the notes at the end are no place in the body
            last = self._notes_start - 1
        if self._marks or self.text.startswith(OUTLINE):
            return _range(_at(self._named, start), _at(self._named, last))
        lines = _range(*(("line", str(bisect_right(self._lines, at))) for at in (start, last)))
        heading = _at(self._headings, start)
        if heading == _OPENING[1:] or heading != _at(self._headings, last):
            return lines
        return f"{_range(heading, heading)}, {lines}"

    def span(self, start: int, end: int) -> str:
        """The text between two offsets. A change or a comment that they cut keeps its mark."""
        first = bisect_right(self._edits, start, key=re.Match.end)
        parts = []
        for edit in self._edits[first : bisect_left(self._edits, end, key=re.Match.start)]:
            colon = self.text.index(": ", edit.start())
            inside = self.text[max(start, colon + 2) : min(end, edit.end() - 1)]
            parts.append(self.text[start : edit.start()])
            if inside:
                parts.append(marks.enclosed(self.text[edit.start() + 1 : colon], inside))
            start = edit.end()
        return "".join(parts) + self.text[start:end]

    def excerpt(self, start: int, end: int) -> str:
        """Return the text between two offsets, saying which page or table it continues."""
        text = self.header(start, end) + self.span(start, end).strip("\n")
        if not self._marks or DIVISION.match(text):
            return text
        mark = self._marks[bisect_right(self._marks, start, key=re.Match.start) - 1]
        return f"[{mark[1]} {mark[2]}, continued]\n{text}"

    def header(self, start: int, end: int) -> str:
        """The lines to put before a span that begins among a table's rows, or else nothing.

        The header is cut to four times the span's size, so that a short enough span always fits.
        """
        at = bisect_right(self._tables, start, key=lambda table: table.start)
        if not at or start >= (table := self._tables[at - 1]).end:
            return ""
        return f"{table.header[: 4 * (end - start)]}\n…\n"

    def split_point(self, start: int, max_chars: int) -> int:
        """Return the best end for a span of at most `max_chars`: a page, line or word break."""
        if (end := start + max_chars) >= len(self.text):
            return len(self.text)
        unit = self._marks[0][1] if self._marks else "page"
        for gap in (f"\n[{unit} ", "\n\n", "\n", " "):
            if (at := self.text.rfind(gap, start + max_chars // 2, end)) > start:
                return at + 1
        return end

    def passages(self, max_chars: int) -> Iterator[tuple[int, int]]:
        """Yield spans of at most `max_chars` that cover the text and cross no page or slide."""
        for start, stop in pairwise([0, *(m.start() for m in self._marks[1:]), len(self.text)]):
            while start < stop:
                end = stop if stop - start <= max_chars else self.split_point(start, max_chars)
                yield start, end
                start = end

    @cached_property
    def _headings(self) -> list[tuple[int, str, str]]:
        """The places of a Markdown file. Only headings count: a wrapped line may begin "2.5"."""
        if not self._name.lower().endswith((".md", ".markdown")):
            return [_OPENING]
        found = [one for one in _FENCE_OR_HEADING.finditer(self.text) if not one["fence"]]
        if len(found) == 1:  # it is the title
            return [_OPENING]
        return [_OPENING, *((one.start(), *at[1:]) for one in found for at in _outline(one[0]))]

    @cached_property
    def _edits(self) -> list[re.Match[str]]:
        return [*_EDIT.finditer(self.text)]

    @cached_property
    def _tables(self) -> list[Table]:
        return [*tables(self.text, self._name)]

    @cached_property
    def _notes_start(self) -> int:
        """The offset of the footnotes, headers and footers that end a text, or 0."""
        first = _NOTE.search(self.text) if self.text.startswith(OUTLINE) else None
        return first.start() if first else 0

    @cached_property
    def _lines(self) -> list[int]:
        return [line.start() for line in re.finditer("^", self.text, re.MULTILINE)]

    @cached_property
    def _named(self) -> list[tuple[int, str, str]]:
        """The offset, unit and number of each place, in order."""
        if not self._marks:
            return [_OPENING, *_outline(self.text)]
        places = []
        for mark, stop in zip(self._marks, [*self._marks[1:], None], strict=True):
            if mark[1] != "sheet":
                places.append((mark.start(), mark[1], mark[2]))
                continue
            rows = [*_ROW.finditer(self.text, mark.end(), stop.start() if stop else len(self.text))]
            unit = f"sheet {mark[2]}, row"
            places.append((mark.start(), *((unit, rows[0][1]) if rows else ("sheet", mark[2]))))
            places += [(row.start(), unit, row[1]) for row in rows]
        return places


def _at(places: list[tuple[int, str, str]], offset: int) -> tuple[str, str]:
    """Return the unit and the number of the place at an offset. A named place has no unit."""
    return places[bisect_right(places, offset, key=lambda place: place[0]) - 1][1:]


def _range(first: tuple[str, str], last: tuple[str, str]) -> str:
    if first != last and first[0] == last[0] != "":
        return f"{first[0]}s {first[1]}-{last[1]}"
    return " to ".join(" ".join(place).strip() for place in dict.fromkeys([first, last]))


def _outline(text: str) -> Iterator[tuple[int, str, str]]:
    """Yield the clauses, headings and notes of a text. An item is named after those above it."""
    unit, number, items = "", "", dict[int, str]()  # the open items, by indentation
    following = ""  # the number that would go on with a list that is under a numbered heading
    for line in _OUTLINE_ITEM.finditer(text):
        item = line["item"]
        if line["word"] or line["heading"]:
            following = "1" if line["word"] or line["number"] else ""
        elif line["number"] and line["number"] in (following, following and "1"):
            item, following = line["number"], str(int(line["number"]) + 1)
        if item and not line["heading"]:
            if unit:
                depth = len(line["indent"])
                items = {d: item for d, item in items.items() if d < depth}
                items[depth] = f"({item})"
                yield line.start(), unit, number + "".join(items.values())
            continue
        if line["number"] or line["word"]:
            unit = (line["word"] or "clause").lower()
            number = line["number"] or line["ordinal"]
        elif line["note"]:
            unit, number = "", line["note"]
        else:
            title = one_line(line[0].lstrip("# "))
            title = f"{title[:_MAX_TITLE]}…" if len(title) > _MAX_TITLE else title
            unit, number = "", f'"{title}"'
        items = {}
        yield line.start(), unit, number
