"""Finds the damaged pages of a PDF, of which PDFium reads what it can and reports nothing."""

import zlib
from collections.abc import Iterator
from typing import Any

import pypdf
from pypdf.generic import StreamObject

from hotseat.documents.pdf_annotations import entry

_MAX_CHECKED = 8 << 20  # bytes of one stream
_FONT_FILES = "/FontFile", "/FontFile2", "/FontFile3"


def damaged_pages(reader: pypdf.PdfReader) -> Iterator[int]:
    """Yield the number of each page whose text needs a stream that is missing or corrupt."""
    intact: set[int] = set()
    for number, page in enumerate(reader.pages, 1):
        try:
            for stream in _streams(page):
                if id(stream) not in intact:
                    _check(stream)
                    intact.add(id(stream))
        except Exception:  # pypdf lets many kinds of error out of a damaged object
            yield number


def _streams(page: pypdf.PageObject) -> Iterator[Any]:
    """Yield a page's instructions, its forms and its fonts."""
    if not isinstance(page.get("/Contents"), pypdf.generic.NullObject | None):
        contents = page["/Contents"]
        for one in contents if isinstance(contents, list) else [contents]:
            yield None if one is None else one.get_object()
    resources = entry(page, "/Resources")
    for name in (forms := entry(resources, "/XObject")) or ():
        if entry(form := entry(forms, name), "/Subtype") == "/Form":
            yield form
    for name in (fonts := entry(resources, "/Font")) or ():
        yield from _font_streams(entry(fonts, name))


def _font_streams(font: Any) -> list[Any]:
    """A font's table of characters, and its outlines, without which PDFium drops its text."""
    holders = [font, *(one.get_object() for one in entry(font, "/DescendantFonts") or ())]
    found = [entry(entry(one, "/FontDescriptor"), key) for one in holders for key in _FONT_FILES]
    return [one for one in (entry(font, "/ToUnicode"), *found) if isinstance(one, StreamObject)]


def _check(stream: Any) -> None:
    if not isinstance(stream, StreamObject):
        raise pypdf.errors.PdfReadError("a stream is missing")
    packed = StreamObject.get_data(stream)  # its own method would recover from any damage
    if packed.strip() and entry(stream, "/Filter") in ("/FlateDecode", ["/FlateDecode"]):
        unpacker = zlib.decompressobj()
        if len(unpacker.decompress(packed, _MAX_CHECKED)) < _MAX_CHECKED and not unpacker.eof:
            raise pypdf.errors.PdfReadError("a stream is cut short")
