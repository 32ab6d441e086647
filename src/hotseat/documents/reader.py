"""The one reader of users' documents. It chooses a format, and imports only that one's library."""

import re
from pathlib import PurePath

from hotseat.core.errors import InputError
from hotseat.documents.encoding import decode
from hotseat.documents.marks import DIVISION, LOCKED, OUTLINE, Unreadable

MAX_BYTES = 64 << 20

_OLE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_HTML = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*|<!--.*?-->\s*)*+<(!doctype )?html", re.I | re.S
)
_SAVE_AS = {".doc": ".docx", ".xls": ".xlsx", ".ppt": ".pptx", ".msg": ".eml or PDF"}
_IMAGE = re.compile(r"\[image[^]\n]{0,2000}\]")
_MAX_DEPTH = 3  # of messages that are attached to messages


def read_text(data: bytes, name: str) -> str:
    """The text that a reader of the file sees. Any failure is an `InputError` with the remedy.

    The content decides the format, except that `name` tells a web page or an e-mail from text.
    """
    return _read(data, name, _MAX_DEPTH)


def _read(data: bytes, name: str, depth: int) -> str:
    try:
        if len(data) > MAX_BYTES:
            raise Unreadable(f"is larger than the {MAX_BYTES >> 20} MiB limit on a file: split it")
        if (text := _converted(data, name, depth)) is None:
            return decode(data, name)
        if not _IMAGE.sub("", DIVISION.sub("", text.removeprefix(OUTLINE))).strip("|- \n"):
            raise Unreadable("has no text: if it is a scan, run OCR on it first")
    except Unreadable as refusal:
        raise InputError(f"{name} {refusal}") from None
    except (ImportError, InputError):
        raise
    except Exception as error:  # the libraries let many kinds of error out of a damaged file
        cause = str(error)[:200] or type(error).__name__
        raise InputError(f"{name} is damaged ({cause}): open it and save it again") from error
    return re.sub("[\0\ud800-\udfff]", "\ufffd", text)


def _converted(data: bytes, name: str, depth: int) -> str | None:
    """The text of a document, or None if the file is plain text."""
    suffix = PurePath(name).suffix.lower()
    if data.startswith(b"%PDF-") or (suffix == ".pdf" and b"%PDF-" in data[:1024]):
        from hotseat.documents.pdf import read_pdf

        return read_pdf(data, name)
    if data.startswith(b"PK\x03\x04"):
        return _read_archive(data, name)
    if data.startswith(_OLE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise Unreadable(LOCKED)
        newer = _SAVE_AS.get(suffix, ".docx, .xlsx or .pptx")
        raise Unreadable(f"is in an old Office format: save it as {newer}")
    if data.startswith(b"{\\rtf"):
        raise Unreadable("is in Rich Text Format: save it as .docx")
    if suffix in (".eml", ".mht", ".mhtml"):
        from hotseat.documents.mail import read_mail

        if not depth:
            raise Unreadable("is inside too many messages: save it as a file of its own")
        return read_mail(data, name, lambda data, name: _read(data, name, depth - 1))
    # Many a program's "Excel" or "Word" export is a web page.
    may_be_page = suffix in ("", ".xls", ".doc") and _HTML.match(data[:4096])
    if may_be_page or suffix in (".html", ".htm", ".xhtml"):
        from hotseat.documents.web import read_page

        return read_page(data, name)
    return None


def _read_archive(data: bytes, name: str) -> str:
    from hotseat.documents.archive import open_archive

    with open_archive(data) as archive:
        members = archive.namelist()
        if "META-INF/container.xml" in members:
            from hotseat.documents.web import read_epub

            return read_epub(archive, name)
        if "content.xml" in members or "encrypted-package" in members:
            from hotseat.documents.opendocument import read_opendocument

            return read_opendocument(archive)
    folders = {m.partition("/")[0] for m in members} if "[Content_Types].xml" in members else ()
    if "word" in folders:
        from hotseat.documents.word import read_word

        return read_word(data)
    if "xl/workbook.bin" in members:
        raise Unreadable("is a binary workbook: save it as .xlsx")
    if "xl" in folders:
        from hotseat.documents.excel import read_excel

        return read_excel(data)
    if "ppt" in folders:
        from hotseat.documents.powerpoint import read_powerpoint

        return read_powerpoint(data)
    if any(member.endswith(".iwa") for member in members):
        raise Unreadable("is from Pages, Numbers or Keynote: export it as .docx, .xlsx or .pptx")
    raise Unreadable("is an archive, not a document: unpack it, and give its files or its folder")
