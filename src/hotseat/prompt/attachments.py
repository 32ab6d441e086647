"""Attachments: the documents and images that a user adds to a prompt."""

import base64
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from hotseat import documents
from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.core.messages import Image
from hotseat.documents.reader import MAX_BYTES

_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a[^\0]*\0",  # text may begin with those letters, but has no NUL
    "image/webp": rb"RIFF....WEBP",
}


@dataclass(frozen=True, slots=True)
class Attachment:
    """A named text or image, to be sent with a prompt."""

    name: str
    text: str = ""
    image: Image | None = None

    @classmethod
    def read(cls, path: str | Path) -> "Attachment":
        """Read a document, a text file, or a PNG, JPEG, GIF or WebP image."""
        try:
            with expanded(path).open("rb") as file:
                data = _read_bounded(file, str(path))
        except IsADirectoryError:
            raise InputError(f"{path} is a folder: name its files") from None
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        # Without its folder, so that the prompt is the same from wherever the file is named.
        return replace(attachment_of(str(path), data), name=Path(path).name)


def attachment_of(name: str, data: bytes) -> Attachment:
    """Make an attachment from a file's bytes, whose content decides its type."""
    if image := image_of(data):
        return Attachment(name, image=image)
    if not (text := documents.read_text(data, name)).strip():
        raise InputError(f"{name} is empty")
    return Attachment(name, text)


def image_of(data: bytes) -> Image | None:
    """The image that a file's bytes hold, if they are in a format that models take."""
    for media_type, signature in _IMAGE_SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return Image(media_type, base64.b64encode(data).decode())
    return None


def read_stream(file: BinaryIO, name: str) -> str:
    """The text of a file or a pipe, which may hold a document."""
    return documents.read_text(_read_bounded(file, name), name)


def _read_bounded(file: BinaryIO, name: str) -> bytes:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(
            f"{name} is larger than the {MAX_BYTES >> 20} MiB limit on a file: split it"
        )
    return data
