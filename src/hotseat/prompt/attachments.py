"""Files that a user puts before a model."""

import io
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hotseat.core.errors import InputError
from hotseat.core.text import decode

log = logging.getLogger(__name__)

MAX_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class Attachment:
    """A named text. `Attachment.read` makes one from a UTF-8 or PDF file."""

    name: str
    text: str

    @classmethod
    def read(cls, path: str | Path) -> "Attachment":
        try:
            with Path(path).expanduser().open("rb") as file:
                text = read_text(file, str(path))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        if not text.strip():
            raise InputError(f"{path} is empty")
        # Without its folder, so that the prompt is the same from wherever the file is named.
        return cls(Path(path).name, text)


def read_text(file: BinaryIO, name: str) -> str:
    """The text of a file or a pipe, which may hold a PDF."""
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{name} is larger than the {MAX_BYTES >> 20} MiB limit on an attachment")
    return _pdf_text(data, name) if data.startswith(b"%PDF-") else decode(data, name)


def _pdf_text(data: bytes, name: str) -> str:
    import pypdf

    try:
        pages = [page.extract_text().strip() for page in pypdf.PdfReader(io.BytesIO(data)).pages]
    except pypdf.errors.FileNotDecryptedError:
        raise InputError(f"{name} is locked with a password: save a copy without one") from None
    except Exception as error:  # pypdf lets many kinds of error out of a damaged file
        raise InputError(f"{name} is not a readable PDF: {error}") from error
    if not any(pages):
        raise InputError(f"{name} has no text: if it is a scan, run OCR on it first")
    if blank := [str(number) for number, text in enumerate(pages, 1) if not text]:
        log.warning("%s has no text on page %s", name, ", ".join(blank))
    return "\n\n".join(f"[page {n}]\n{text}" for n, text in enumerate(pages, 1) if text)
