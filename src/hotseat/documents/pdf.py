"""The text of a PDF."""

import io
import logging

from hotseat.core.errors import InputError

log = logging.getLogger(__name__)


def read_pdf(data: bytes, name: str) -> str:
    """The text of a PDF, with each page's number before it."""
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
    return "\n\n".join(
        f"[page {number}]\n{text}" if text else f"[page {number}: no text]"
        for number, text in enumerate(pages, 1)
    )
