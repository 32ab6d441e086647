"""`read_file`, up to the point where its lines are fitted to the model's window."""

import os
from collections.abc import Iterator
from io import TextIOWrapper
from typing import TypedDict

from . import Refusal
from .bounds import Bounds
from .disk import open_file
from .text import BINARY, LEGACY, LEGACY_NOTE, as_lines
from .versions import Versions, file_version

MAX_CHARACTERS = 1 << 20  # of one page, and so of one line
_MAX_COUNTED = 256 << 20  # bytes of a file whose lines are counted


class Page(TypedDict):
    """Lines of a file, with LF at their ends. `total` is None if the file is too large to count.

    `more` is whether further lines were asked for, and `note` is for the model.
    """

    text: str
    total: int | None
    more: bool
    note: str


def read_file(
    bounds: Bounds, versions: Versions, path: str, start_line: int = 1, end_line: int | None = None
) -> Page:
    if end_line is not None and end_line < start_line:
        raise Refusal("end_line is before start_line")
    real, kept, room, more, number = bounds.locate(path), list[str](), MAX_CHARACTERS, False, 0
    with open_file(real) as file:
        version, counted = file_version(file), os.fstat(file.fileno()).st_size <= _MAX_COUNTED
        source = as_lines(file)
        for number, line in enumerate(_lines(source), 1):
            if number < start_line:
                continue
            if len(line) > room and kept:
                more = True
                break
            if "\0" in line:
                raise Refusal(BINARY)
            kept.append(line)
            room -= len(line)
            if number == end_line:
                break
        total = number + sum(1 for _ in _lines(source)) if counted else None
    if not kept and start_line > 1:
        raise Refusal(f"the file has only {number:,} lines")
    versions.record(bounds.name(real), version)
    note = LEGACY_NOTE if source.encoding == LEGACY else ""
    return Page(text="".join(kept), total=total, more=more, note=note)


def _lines(source: TextIOWrapper) -> Iterator[str]:
    """Yield a file's lines, with LF as their ends. One that is too long for a page is cut."""
    while line := source.readline(MAX_CHARACTERS):
        if len(line) == MAX_CHARACTERS and line[-1] not in "\r\n" and "\0" not in line:
            left_out = 0
            while rest := source.readline(MAX_CHARACTERS):
                left_out += len(rest.rstrip("\r\n"))
                if rest[-1] in "\r\n":
                    break
            line += f"[{left_out:,} more characters in this line: use search_files]\n"
        yield line.removesuffix("\n").removesuffix("\r") + "\n" if line[-1] in "\r\n" else line
