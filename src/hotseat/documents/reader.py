"""The one reader of users' documents, which chooses a format by a file's content."""

from hotseat.core.text import decode
from hotseat.documents.pdf import read_pdf


def read_text(data: bytes, name: str) -> str:
    """The text that a reader of the file sees. Any failure is an `InputError` with the remedy."""
    return read_pdf(data, name) if data.startswith(b"%PDF-") else decode(data, name)
