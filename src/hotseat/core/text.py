"""Decoding of users' files, and the fencing, splitting and shortening of text."""

import io
import re
import unicodedata
from pathlib import Path

from hotseat.core.errors import InputError

# Control characters, halves of surrogate pairs, and what overrides the direction of a line.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufeff]")


def decode(data: bytes, name: str) -> str:
    """Decode UTF-8, so that a byte-order mark and the kind of line ending make no difference."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name} is not UTF-8 text (see line {line}): save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{name} is binary or UTF-16, not UTF-8 text: save it as UTF-8")
    return text


def read_file(path: Path) -> str:
    """The text of a UTF-8 file. Any failure is an `InputError`."""
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def one_line(text: str) -> str:
    """The text with each run of white space replaced by one space."""
    return " ".join(text.split())


def printable_line(text: str) -> str:
    """Like `one_line`, and without what a terminal would act on or could not encode."""
    return one_line(_UNPRINTABLE.sub(" ", text))


def fenced(text: str) -> str:
    """The text in a Markdown fence that is longer than any inside it, so it cannot end early."""
    fence = "`" * (max(map(len, re.findall("``+", text)), default=2) + 1)
    return f"{fence}\n{text}\n{fence}"


def attached(name: str, text: str) -> str:
    """A document's text as it stands in a message. Its lines keep their numbers."""
    return f"Attachment {one_line(name)}:\n{fenced(text.rstrip())}"


def words(text: str) -> list[str]:
    """A text's words in lower case: runs of letters, digits and their combining marks."""
    return "".join(c if unicodedata.category(c)[0] in "LNM" else " " for c in text.lower()).split()


def abridged(text: str, most: int) -> str:
    """A text cut to about `most` characters by leaving out its middle.

    More of the end is kept than of the start, since that is where programs sum up.
    """
    if len(text) <= most:
        return text
    head, tail = text[: most // 3], text[len(text) - most * 2 // 3 :]
    return f"{head}\n[{len(text) - len(head) - len(tail):,} characters left out]\n{tail}"
