"""The zip archives that office documents and e-books are, checked before anything is parsed."""

import io
import zipfile

from lxml import etree

from hotseat.documents.marks import LOCKED, Unreadable

Element = etree._Element

_MAX_GROWTH = 64 << 20  # bytes. Pictures do not grow, so this is a limit on the XML.
_MAX_RATIO, _ANY_RATIO = 100, 8 << 20
_CHUNK = 1 << 20


def open_archive(data: bytes) -> zipfile.ZipFile:
    """Open an archive, unless it is locked, unpacks to too much or defines XML entities."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    size = sum(member.file_size for member in archive.infolist())
    limit = min(len(data) + _MAX_GROWTH, max(len(data) * _MAX_RATIO, _ANY_RATIO))
    if size > limit:
        raise Unreadable(
            f"unpacks to {size >> 20:,} MiB, past the limit of {limit >> 20} MiB for a file of its "
            "size: split it, or save the part that you need as CSV or text"
        )
    for member in archive.infolist():
        if member.flag_bits & 1:
            raise Unreadable(LOCKED)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("no document is compressed in this way")
        with archive.open(member) as file:
            if member.filename.endswith((".xml", ".rels", ".opf")):
                _refuse_entities(file.read(_CHUNK))
            while file.read(_CHUNK):  # this fails if the size that it gave is false
                pass
    return archive


def parse_xml(data: bytes) -> Element:
    _refuse_entities(data[:_CHUNK])
    options = {"remove_comments": True, "remove_pis": True, "resolve_entities": False}
    return etree.fromstring(data, etree.XMLParser(**options))  # type: ignore[arg-type]


def tag(element: Element) -> str:
    """An element's name, without its namespace."""
    return str(element.tag).rpartition("}")[2]


def attribute(element: Element | None, name: str, default: str = "") -> str:
    """The attribute of this name, in any namespace."""
    for key, value in () if element is None else element.items():
        if str(key).rpartition("}")[2] == name:
            return str(value)
    return default


def _refuse_entities(start: bytes) -> None:
    if b"<!ENTITY" in start.replace(b"\0", b""):  # which finds it in UTF-16 too
        raise Unreadable(
            "defines XML entities, which no office program writes: if you trust it, open it and "
            "save it again"
        )
