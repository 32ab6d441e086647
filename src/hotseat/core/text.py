"""Users' bytes as text, and text that must stay text."""

import io
import re
import unicodedata
from pathlib import Path

from hotseat.core.errors import InputError


def decode(data: bytes, name: str) -> str:
    """Read UTF-8, so that a byte-order mark and the kind of line ending make no difference."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name} is not UTF-8 text (see line {line}): save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{name} is binary or UTF-16, not UTF-8 text: save it as UTF-8")
    return text


def read_file(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def one_line(text: str) -> str:
    return " ".join(text.split())


def fenced(text: str) -> str:
    """In a fence that is longer than any of its own, so that the text cannot close it."""
    fence = "`" * (max(map(len, re.findall("``+", text)), default=2) + 1)
    return f"{fence}\n{text}\n{fence}"


def words(text: str) -> list[str]:
    """Letters and digits, with the marks that many scripts put on them."""
    return "".join(c if unicodedata.category(c)[0] in "LNM" else " " for c in text.lower()).split()


def abridged(text: str, most: int) -> str:
    """Its start and, since that is where programs sum up, more of its end."""
    if len(text) <= most:
        return text
    head, tail = text[: most // 3], text[len(text) - most * 2 // 3 :]
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters left out]\n{tail}"
