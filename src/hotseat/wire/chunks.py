"""Reads the fields of a streamed reply, in which a server may have put anything."""

import json
from contextlib import suppress
from typing import Any, TypeVar

from hotseat.core.errors import HotseatError
from hotseat.core.messages import Json
from hotseat.wire.json import valid_unicode

T = TypeVar("T", str, Json, list[Any])

_MAX_TOKENS = 1 << 40


class MalformedError(HotseatError, ValueError):
    """A chunk is not of its format's shape. The message quotes none of it: it may hold a key."""


def read_field(fields: object, key: str, kind: type[T]) -> T:
    """A field of the given type. One that is missing or null is empty."""
    if not isinstance(fields, dict):
        raise MalformedError(f"a reply has something other than an object where `{key}` should be")
    value = fields.get(key) or kind()
    if not isinstance(value, kind):
        raise MalformedError(f"the `{key}` of a reply is not a {kind.__name__}")
    return value


def read_string(fields: object, key: str) -> str:
    """A string field that arrives whole, such as a name, as valid Unicode."""
    return valid_unicode(read_field(fields, key, str))


def read_count(fields: Json, key: str) -> int:
    """A field with a number of tokens. A negative one, which some servers give if unsure, is 0."""
    with suppress(TypeError, ValueError, OverflowError):
        if (tokens := int(fields.get(key) or 0)) < _MAX_TOKENS:
            return max(tokens, 0)
    raise MalformedError(f"the `{key}` of a reply is not a number of tokens")


def arguments_text(arguments: object) -> str:
    """The text of arguments that a server has parsed already, with any faults left in it."""
    try:
        return json.dumps(arguments)
    except RecursionError:
        raise MalformedError("the arguments of a call are nested too deeply") from None


class StreamedText:
    """Text that arrives in pieces. It is always valid Unicode, so it can be stored and sent again.

    A server that counts in UTF-16 may cut a character in two. The first half waits for the second.
    """

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._half = ""

    def __str__(self) -> str:
        return "".join(self.pieces)

    def add(self, piece: str) -> str:
        """Add a piece, and return as much of it as can be passed on."""
        piece, self._half = self._half + piece, ""
        if "\ud800" <= piece[-1:] <= "\udbff":
            piece, self._half = piece[:-1], piece[-1]
        if piece := valid_unicode(piece):
            self.pieces.append(piece)
        return piece
