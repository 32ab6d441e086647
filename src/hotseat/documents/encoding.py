"""Plain text, in UTF-8 or in an encoding that Windows or a spreadsheet saves."""

import logging
from contextlib import suppress

from hotseat.documents.marks import Unreadable

log = logging.getLogger(__name__)

_WESTERN = "cp1252"
_ENCODINGS = [f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)]
_ENCODINGS += ["gb18030", "big5", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_ENCODINGS += ["mac-roman", "cp850"]  # Excel's "CSV (Macintosh)" and "CSV (MS-DOS)"
_LATIN_1 = ("iso-8859-1", "latin1")  # which browsers and mail programs take for Windows-1252
_MARGIN = 0.01  # of chardet's confidence, within which a few accents cannot tell code pages apart
_NOT_TEXT = "is binary, and not a kind of document that can be read: save it as PDF or as text"


def decode(data: bytes, name: str, declared: str | None = None) -> str:
    """A file's text with LF as its line ends. It warns if the encoding is a guess.

    What a page or a message has `declared` counts only if the file is not UTF-8, as many lie.
    """
    declared = _WESTERN if declared in _LATIN_1 else declared
    if declared == "iso-2022-jp" and data.isascii():  # Japanese mail, which would pass for UTF-8
        data = data.decode("iso2022_jp_ext", "replace").encode()
    text = _decoded(data, "utf-8") or _decoded(data, declared)
    if data and not text:
        encoding = detect(data)
        text = data.decode(encoding, "replace")
        if not encoding.startswith("utf"):
            log.warning("%s is not UTF-8, so it is read as %s", name, encoding_name(encoding))
        elif "\ufffd" in text:
            line = text.count("\n", 0, text.index("\ufffd")) + 1
            log.warning("%s has a damaged character on line %d", name, line)
    if "\0" in text:
        raise Unreadable(_NOT_TEXT)
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def detect(data: bytes) -> str:
    """The codec for text that is not valid UTF-8. It is UTF-8 still if most of it is valid."""
    import chardet

    if b"\0" not in data and not data.startswith((b"\xff\xfe", b"\xfe\xff")):
        valid = data.decode(errors="ignore")
        if len(valid) - len(valid.encode("ascii", "ignore")) >= len(data) - len(valid.encode()):
            return "utf-8"
        # chardet looks at the start only, and the first accent may be far down a table.
        data = b"\n".join(line for line in data.splitlines() if not line.isascii())
    guesses = chardet.detect_all(
        data, include_encodings=_ENCODINGS, ignore_threshold=True, compat_names=False
    )
    likely = [
        g["encoding"] for g in guesses if g["confidence"] > guesses[0]["confidence"] - _MARGIN
    ]
    if not likely[0]:
        raise Unreadable(_NOT_TEXT)
    return _WESTERN if _WESTERN in likely else likely[0]


def encoding_name(codec: str) -> str:
    return codec.replace("cp125", "Windows-125")


def _decoded(data: bytes, encoding: str | None) -> str:
    with suppress(UnicodeError, LookupError):
        if encoding and "\0" not in (text := data.decode(encoding)):
            return text
    return ""
