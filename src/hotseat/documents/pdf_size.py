"""The limits on what a PDF's pages unpack to, which PDFium has none of and cannot be stopped in."""

import re
from collections import Counter
from typing import Any

import pypdf

from hotseat.documents.marks import Unreadable
from hotseat.documents.pdf_annotations import entry

_MAX_GROWTH = 64 << 20  # bytes of instructions, beyond ten times the file's size
_MAX_REPEATS = 8  # times that limit, for all pages together: many may share a background
_DRAW_BYTES = 128  # the instructions that cost PDFium as much as it does to begin a form
_DRAW = re.compile(rb"(/[^\s/]*+)\s++Do\b")


def check_size(reader: pypdf.PdfReader, file_size: int) -> None:
    """Refuse pages that unpack to too much, pictures aside."""
    limit = _MAX_GROWTH + 10 * file_size
    sizes, total = _Sizes(limit), 0
    try:
        for page in reader.pages:
            contents = entry(page, "/Contents")
            streams = contents if isinstance(contents, list) else [contents]
            found = (one.get_object() for one in streams if one is not None)
            size = sum(sizes.of(one, entry(page, "/Resources")) for one in found)
            if size > limit or (total := total + size) > _MAX_REPEATS * limit:
                raise pypdf.errors.LimitReachedError
    except pypdf.errors.LimitReachedError:
        raise Unreadable(
            f"unpacks past the limit of {limit >> 20} MiB for its size: split it"
        ) from None


class _Sizes:
    """The sizes of a PDF's streams of instructions, of which no more than `limit` is unpacked."""

    def __init__(self, limit: int) -> None:
        self._left = limit
        self._known: dict[tuple[int, int], int] = {}
        self._parsed: dict[int, tuple[int, Counter[str]]] = {}

    def of(self, stream: Any, resources: Any) -> int:
        """A stream's size with that of each form that it draws, as often as it draws it."""
        if (
            not isinstance(stream, pypdf.generic.StreamObject)
            or entry(stream, "/Subtype") == "/Image"
        ):
            return 0
        if entry(own := entry(stream, "/Resources"), "/XObject") is not None:
            resources = own
        forms = entry(resources, "/XObject")
        if (key := (id(stream), id(forms))) not in self._known:
            self._known[key] = 0  # PDFium does not draw a form within itself
            size, draws = self._parse(stream)
            self._known[key] = size + sum(
                times * (_DRAW_BYTES + self.of(entry(forms, name), resources))
                for name, times in draws.items()
            )
        return self._known[key]

    def _parse(self, stream: Any) -> tuple[int, Counter[str]]:
        """A stream's own size, and how often it draws each name."""
        if id(stream) not in self._parsed:
            data = stream.get_data()
            self._left -= len(data)
            if self._left < 0:
                raise pypdf.errors.LimitReachedError
            names = (pypdf.generic.NameObject.unnumber(one[1]) for one in _DRAW.finditer(data))
            self._parsed[id(stream)] = len(data), Counter(n.decode(errors="replace") for n in names)
        return self._parsed[id(stream)]
