"""Users' bytes as text."""

import io

from hotseat.core.errors import InputError


def decode(data: bytes, name: str) -> str:
    """Read UTF-8, so that a byte-order mark and the kind of line ending make no difference."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name} is not UTF-8 text (see line {line}): save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{name} is binary or UTF-16, not UTF-8 text: save it as UTF-8")
    return text
