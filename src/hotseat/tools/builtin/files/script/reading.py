"""`read_file`, up to the point where its lines are fitted to the model's window."""

import os
from binascii import b2a_base64
from codecs import BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_LE
from collections.abc import Iterator
from typing import TextIO, TypedDict

from . import IsDocument, Refusal
from .bounds import Bounds
from .disk import open_file
from .text import BINARY, DOCUMENTS, as_lines
from .versions import Versions, file_version

MAX_CHARACTERS = 1 << 20  # of one page, and so of one line
PAGES, MAIL = (".html", ".htm", ".xhtml"), (".eml", ".mht", ".mhtml")
_MAX_SOURCE = 32 << 10  # bytes of a web page that is shown with its markup
_MAX_COUNTED = 256 << 20  # bytes of a file whose lines are counted


class Page(TypedDict):
    """Lines of a file, with LF at their ends. `total` is None if the file is too large to count.

    `more` is whether further lines were asked for.
    """

    text: str
    total: int | None
    more: bool


def read_file(
    bounds: Bounds,
    versions: Versions,
    legacy: str | None,
    path: str,
    start_line: int = 1,
    end_line: int | None = None,
    raw: bool = False,
) -> Page:
    if end_line is not None and end_line < start_line:
        raise Refusal("end_line is before start_line")
    with open_file(real := bounds.locate(path)) as file:
        size = os.fstat(file.fileno()).st_size
        if _is_document(file.peek(), size, "" if raw else real.suffix.lower()):
            raise IsDocument
        version = file_version(file)
        page = page_of(as_lines(file, legacy), start_line, end_line, counted=size <= _MAX_COUNTED)
    versions.record(bounds.name(real), version)
    return page


def read_bytes(bounds: Bounds, path: str, most: int) -> str:
    """The first bytes of a file, in base64."""
    with open_file(bounds.locate(path)) as file:
        return b2a_base64(file.read(most), newline=False).decode()


def _is_document(start: bytes, size: int, suffix: str) -> bool:
    """Whether a file is not to be shown as it is. A small web page is, so that it can be edited."""
    is_wide = b"\0" in start[:4] and not start.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    is_saved_page = suffix in PAGES and size > _MAX_SOURCE
    is_utf32 = start.startswith(BOM_UTF32_LE)
    return start.startswith(DOCUMENTS) or suffix in MAIL or is_saved_page or is_wide or is_utf32


def page_of(source: TextIO, start_line: int, end_line: int | None, *, counted: bool) -> Page:
    """The lines in a range, or as many of them as a page holds."""
    kept, room, more, number = list[str](), MAX_CHARACTERS, False, 0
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
    return Page(text="".join(kept), total=total, more=more)


def _lines(source: TextIO) -> Iterator[str]:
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
