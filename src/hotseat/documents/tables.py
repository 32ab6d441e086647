"""The rows that name a table's columns, without which an excerpt of it cannot be read."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

_TABLE = re.compile(r"(?:^\|.*\n?)++", re.MULTILINE)
_LETTERS = re.compile(r"\| \|(?: [A-Z]{1,3}(?: \[hidden])? \|)+\n")  # a sheet's first line
_LINE = re.compile(r".+")
_SAMPLE = 10  # rows, among which the header is
_MAX_HEADER = 800  # characters


class Table(NamedTuple):
    """The `header` of the rows between two offsets of a text."""

    start: int
    end: int
    header: str


def is_csv(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def tables(text: str, name: str) -> Iterator[Table]:
    """Yield the tables in a text. A CSV file, which only its name tells, is one table."""
    if is_csv(name):
        yield from _table(text, 0, len(text), "\t;,")
        return
    for found in _TABLE.finditer(text):
        letters = _LETTERS.match(text, found.start())
        start = letters.end() if letters else found.start()
        yield from _table(text, start, found.end(), "|", numbered=bool(letters))


def _table(
    text: str, start: int, end: int, separators: str, *, numbered: bool = False
) -> Iterator[Table]:
    """The header is the first row that is over half full, since a title may stand above it."""
    rows = [*islice(_LINE.finditer(text, start, end), _SAMPLE)]
    lines = [row[0][:_MAX_HEADER] for row in rows]
    usual = (one for one in separators if 2 * sum(one in line for line in lines) > len(lines))
    separator = next(usual, separators[-1])
    cells = (next(csv.reader([line.replace("\r", " ")], delimiter=separator)) for line in lines)
    filled = [sum(bool(cell.strip()) for cell in row) - numbered for row in cells]
    for row, line, count in zip(rows, lines, filled, strict=True):
        if 2 * count > max(filled):
            yield Table(row.end(), end, line)
            return
