"""A file's bytes as text, and back again, with its encoding and its line ends kept."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader, TextIOWrapper
from itertools import takewhile
from typing import Self

from . import MAX_BYTES, Refusal, UnknownEncoding

BOM = "\ufeff"
BINARY = "it is binary, or UTF-16 with no byte-order mark, which this tool does not handle"
DOCUMENTS = (b"%PDF-", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # the starts of PDFs and office files
LEGACY = "cp1252"  # which has all the printable characters of Latin-1
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_SHOWN = 300  # characters of a numbered line


@dataclass(frozen=True)
class Encoding:
    """How a file's text is stored, with the byte-order `mark` that begins it, if any.

    Bytes that are not valid in it are decoded to surrogates, and encoded back as they were.
    """

    name: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def of(cls, data: bytes, legacy: str | None) -> Self:
        """The encoding that a mark names. Without one it is UTF-8, unless too much is invalid.

        Then it is `legacy`, which must be known by now.
        """
        refuse_document(data)
        for mark, name in _MARKS.items():
            if data.startswith(mark):
                return cls(name, mark)
        valid = data.decode(errors="ignore")
        invalid = len(data) - len(valid.encode())
        beyond_ascii = len(valid) - len(valid.encode("ascii", "ignore"))
        if invalid <= beyond_ascii or b"\0" in data:
            return cls()
        if not legacy:
            raise UnknownEncoding
        return cls(legacy)

    @property
    def errors(self) -> str:
        return "surrogatepass" if self.name.startswith("utf-16") else "surrogateescape"

    def decode(self, data: bytes) -> str:
        """The text of a whole file, without its mark. Encoding it gives the same bytes again."""
        if "\0" in (text := data.removeprefix(self.mark).decode(self.name, self.errors)):
            raise Refusal(BINARY)
        if self.encode(text) != data:
            raise Refusal(f"saving it as {self.name} would change other characters in it")
        return text

    def encode(self, text: str) -> bytes:
        try:
            return self.mark + text.encode(self.name, self.errors)
        except UnicodeEncodeError as error:
            raise Refusal(
                f"its encoding, {self.name}, has no {text[error.start]!r}: use another character"
            ) from None


def as_lines(
    file: BufferedReader, legacy: str | None, sample: int = MAX_BYTES, newline: str = ""
) -> TextIOWrapper:
    """A file of any size as lines of text, in the encoding that its first bytes suggest.

    Its lines end at `newline`, which by default is LF, or CR if the file has only those.
    """
    start = file.read(sample)
    encoding = Encoding.of(start, legacy)
    file.seek(len(encoding.mark))
    newline = newline or line_end(start.decode(encoding.name, "ignore"))[-1]
    return TextIOWrapper(file, encoding.name, "replace", newline)


def refuse_document(start: bytes) -> None:
    if start.startswith(DOCUMENTS):
        raise Refusal("it is a PDF, an office document or an archive: only read_file can open it")


def split_lines(text: str) -> list[str]:
    """A text's lines, without their ends."""
    end = line_end(text)[-1]
    return text.replace("\r\n", "\n").removesuffix(end).split(end)


def line_number(text: str, offset: int) -> int:
    """The number of the line that has this character."""
    return text.count(line_end(text)[-1], 0, offset) + 1


def excerpt(line: str, column: int = 0) -> str:
    """A line, or if it is long, the part of it around a column."""
    if len(line) <= _SHOWN:
        return line
    start = max(0, column - _SHOWN // 3)
    end = start + _SHOWN
    return f"{'[...]' if start else ''}{line[start:end]}{'[...]' if end < len(line) else ''}"


def line_end(text: str) -> str:
    """The line end that a text mostly uses. A lone CR is one only in a text that has no LF."""
    if "\r" in text and "\n" not in text:
        return "\r"
    return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"


def with_line_ends(new: str, old: str, usual: str) -> str:
    """`new`, with each LF turned into the end that its line had in `old`, or else the `usual`."""
    if usual == "\r":
        return new if "\r\n" in new else new.replace("\n", "\r")
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    ends = [usual] * len(after)
    if old.count(usual) != old.count("\n") or (usual == "\n" and "\r\n" in old):
        for was, now in _matching_lines([line.replace("\r\n", "\n") for line in before], after):
            if before[was].endswith("\n"):
                ends[now] = "\r\n" if before[was].endswith("\r\n") else "\n"
    # A CRLF that was typed stays. But the model is shown CR CR LF, a common slip, as CRLF too.
    bare = re.compile(r"\n" if "\r\r\n" in old else r"(?<!\r)\n")
    return "".join(bare.sub(end, line) for line, end in zip(after, ends, strict=True))


def _matching_lines(before: list[str], after: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the indexes, before and after, of each line that was kept or changed."""
    from difflib import SequenceMatcher

    head, tail = common_ends(before, after)
    yield from ((index, index) for index in (*range(head), *range(-tail, 0)))
    middles = before[head : len(before) - tail], after[head : len(after) - tail]
    for _, was, was_end, now, now_end in SequenceMatcher(None, *middles).get_opcodes():
        for step in range(min(was_end - was, now_end - now)):
            yield head + was + step, head + now + step


def common_ends(before: list[str], after: list[str]) -> tuple[int, int]:
    """The number of lines that are the same at the start of both, and then at the end."""
    head = common_prefix_length(before, after)
    return head, common_prefix_length(before[head:][::-1], after[head:][::-1])


def common_prefix_length(one: Sequence[str], other: Sequence[str]) -> int:
    """The number of lines, or of characters, that are the same at the start of both."""
    return len([*takewhile(bool, map(str.__eq__, one, other))])
