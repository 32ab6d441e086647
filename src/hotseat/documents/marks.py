"""How every format's content is written as text: changes, comments, tables, slides and sheets.

`places.py` finds its places by these marks.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from hotseat.core.text import one_line

MAX_CHARACTERS = 64 << 20
OUTLINE = "[document]"
"""The first line of a text that is cited by clause and heading, since its file has no lines."""
DIVISION = re.compile(r"^\[(page|slide|sheet) (.+?)(: no text)?\]$", re.MULTILINE)
HIDDEN = "[hidden]"
STRUCK = "struck out"
REMOVALS = f"deleted|moved away|{STRUCK}"
INSERTIONS = "inserted|moved here"
EQUATION = {"num": ("(", ")/"), "den": ("(", ")"), "sup": ("^(", ")"), "sub": ("_(", ")")}
EQUATION |= {"d": ("(", ")"), "rad": ("√(", ")")}
"""What stands before and after each part of an Office equation."""
LOCKED = "is locked with a password: save a copy without one"

_MAX_AUTHOR = 100  # characters
_MAX_NESTING = 4  # of the brackets within a mark
_IN_AUTHOR = str.maketrans("[]:", "() ")


class Unreadable(Exception):
    """A file that is refused. The message follows its name, and gives the remedy."""


class Span(NamedTuple):
    """Some text of a paragraph. `mark` is such as "deleted by Ann", and `raised` a superscript."""

    text: str
    mark: str = ""
    raised: bool = False


def check_size(characters: int) -> None:
    """Refuse a text that is too long. A small file can repeat one cell millions of times."""
    if characters > MAX_CHARACTERS:
        raise Unreadable(f"has more than the {MAX_CHARACTERS >> 20} MiB limit of text: split it")


def joined(texts: Iterable[str], separator: str = "\n\n") -> str:
    """Join the texts that are not blank, within the limit on size."""
    kept, size = [], 0
    for text in filter(str.strip, texts):
        check_size(size := size + len(text))
        kept.append(text)
    return separator.join(kept)


def inline(spans: Iterable[Span]) -> str:
    """The text of a paragraph. Neighbours with the same mark share one pair of brackets."""
    parts = []
    for mark, marked in groupby((span for span in spans if span.text), lambda span: span.mark):
        runs = groupby(marked, lambda span: span.raised)
        texts = (("".join(span.text for span in run), raised) for raised, run in runs)
        text = "".join(superscript(text) if raised else text for text, raised in texts)
        parts.append(enclosed(mark, text) if mark and text.strip() else text)
        check_size(len(parts[-1]))
    return "".join(parts).strip()


def enclosed(mark: str, text: str) -> str:
    """Text within a mark. A bracket that would hide the mark's end is given its full-width form."""
    pieces, opened, unpaired = re.split(r"([][])", text), list[int](), list[int]()
    for at, piece in enumerate(pieces):
        if piece == "[" and len(opened) < _MAX_NESTING:
            opened.append(at)
        elif piece == "]" and opened:
            opened.pop()
        elif piece in ("[", "]"):
            unpaired.append(at)
    for at in opened + unpaired:
        pieces[at] = "\uff3b" if pieces[at] == "[" else "\uff3d"
    return f"[{mark}: {''.join(pieces)}]"


def opening_pattern(kinds: str) -> str:
    """The expression for the start of a mark of some `kinds`, as in "[deleted by Ann: "."""
    return rf"\[(?:{kinds})(?: by [^][:\n]{{1,{_MAX_AUTHOR}}})?: "


def enclosed_pattern(kinds: str) -> str:
    """The expression for all that `enclosed` writes, for marks of some `kinds`."""
    text = r"[^][]*+"
    for _ in range(_MAX_NESTING):
        text = rf"(?:[^][]++|\[{text}\])*+"
    return rf"{opening_pattern(kinds)}{text}\]"


def superscript(text: str) -> str:
    """Raised text, with a caret where it would otherwise become part of a number."""
    return f"^{text}" if re.match(r"[-\u2212+]?\d", text) else text


def by(action: str, author: str | None) -> str:
    """A mark such as "inserted by Ann"."""
    name = one_line((author or "").translate(_IN_AUTHOR))[:_MAX_AUTHOR]
    return f"{action} by {name}" if name else action


def comment(author: str | None, text: str) -> str:
    return f" {enclosed(by('comment', author), one_line(text))}"


def image(description: str | None) -> str:
    return f"[image: {one_line(description)}]" if description else "[image]"


def paragraph(text: str, label: str = "", depth: int = 0, heading: int = 0) -> str:
    """A paragraph, with its number or bullet. `heading` is its level, if it is one."""
    if label and (text or label != "-"):
        text = f"{label} {text}".strip()
    if heading and text:
        return f"{'#' * min(heading, 6)} {one_line(text)}"
    return "  " * depth + text


def table(rows: Iterable[Iterable[str]]) -> str:
    """A table with one line for each row that has any text."""
    return joined((_row(cells) for row in rows if any(cells := [*row])), "\n")


def _row(cells: Collection[str]) -> str:
    check_size(sum(map(len, cells)))
    return "|" + "".join(map(cell, cells))


def cell(text: str) -> str:
    """A table's cell on one line, with the bar that ends it."""
    return f" {one_line(text)}".rstrip().replace("|", r"\|") + " |"


def outline(blocks: Iterable[str]) -> str:
    """A document that has neither pages nor lines of its own."""
    return f"{OUTLINE}\n{joined(blocks)}"


def division(unit: str, name: int | str, text: str) -> str:
    """A page, slide or sheet. A line in it that looks like such a mark is indented."""
    head = f"{unit} {one_line(str(name))}"
    return f"[{head}]\n" + DIVISION.sub(r" \g<0>", text) if text else f"[{head}: no text]"


def slide(number: int, blocks: Iterable[str], notes: str, *, hidden: bool) -> str:
    text = joined([*blocks, notes and f"[notes] {notes}"], "\n")
    return division("slide", number, f"{HIDDEN}\n{text}" if hidden and text else text)


class Sheet(NamedTuple):
    """A sheet's text by row and then by column. Both count from 1, and empty cells are absent."""

    name: str
    rows: Mapping[int, Mapping[int, str]]
    hidden: bool
    hidden_rows: Collection[int]
    hidden_columns: Collection[int]

    def text(self) -> str:
        """The sheet as a table with row numbers and column letters, less its empty ones."""
        return division("sheet", self.name, joined(self._lines(), "\n") if self.rows else "")

    def _lines(self) -> Iterator[str]:
        from openpyxl.utils import get_column_letter

        columns = sorted({column for cells in self.rows.values() for column in cells})
        check_size(2 * len(columns) * len(self.rows))
        if self.hidden:
            yield HIDDEN
        letters = (
            f"{get_column_letter(c)} {HIDDEN}" if c in self.hidden_columns else get_column_letter(c)
            for c in columns
        )
        yield _row(["", *letters])
        for number, cells in sorted(self.rows.items()):
            row = _row([str(number), *(cells.get(column, "") for column in columns)])
            yield f"{row} {HIDDEN}" if number in self.hidden_rows else row
