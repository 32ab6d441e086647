"""Images in a tool's result. Each has one line in the text, and is kept beside it."""

import base64
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from hotseat.core.messages import Image
from hotseat.core.text import one_line
from hotseat.prompt.attachments import image_of
from hotseat.wire.result_images import IMAGE_LINE

_MAX_IMAGES = 8  # in one result
_MAX_BYTES = 10 << 20  # in one image


class ResultText(str):
    """A result's text, with the `images` that it has lines for."""

    images: tuple[Image, ...]

    def __new__(cls, text: str, images: Iterable[Image] = ()) -> Self:
        result = super().__new__(cls, text)
        result.images = tuple(images)
        return result


def images_of(text: str) -> tuple[Image, ...]:
    return text.images if isinstance(text, ResultText) else ()


def take_image(media_type: str, data: str, images: list[Image]) -> str:
    """Add an image in base64 to a result's `images`, if a model could see it. Return its line."""
    image, why = None, "only PNG, JPEG, GIF and WebP can be shown"
    if _size(data) > _MAX_BYTES:
        why = f"an image may have {_MAX_BYTES >> 20} MiB"
    elif len(images) == _MAX_IMAGES:
        why = f"a result may have {_MAX_IMAGES} images"
    else:
        with suppress(ValueError):
            image = image_of(base64.b64decode(data))
    if not image:
        return left_out("image", media_type, data, why)
    images.append(image)
    return f"{IMAGE_LINE}{image.media_type}, {_size(data):,} bytes]"


def take_images(value: Any, images: list[Image]) -> Any:
    """A JSON value with a line in place of each `Image` in it, which is added to `images`."""
    match value:
        case {"media_type": str(kind), "data": str(data), **rest} if (
            kind.startswith("image/") and not rest
        ):
            return take_image(kind, data, images)
        case dict():
            return {key: take_images(item, images) for key, item in value.items()}
        case list():
            return [take_images(item, images) for item in value]
    return value


def left_out(what: str, media_type: str, data: str, why: str) -> str:
    """The line that stands for data in base64 that no model is sent."""
    return f"[{what} left out: {one_line(media_type)[:100]}, {_size(data):,} bytes; {why}]"


def _size(data: str) -> int:
    return len(data.rstrip("=")) * 3 // 4
