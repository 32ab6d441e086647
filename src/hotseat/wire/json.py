"""Strict reading and writing of JSON, so that what a model wrote can be stored and sent again."""

import json
from math import inf
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from hotseat.core.errors import InputError
from hotseat.core.messages import ToolCall, new_call_id

MAX_DEPTH = 64
CUT_OFF = "the reply reached its length limit before it was complete: make a shorter call"


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def loads(text: str | bytes) -> Any:
    """Parse JSON. Bad syntax, NaN, a lone surrogate and too deep a nesting raise `ValueError`."""
    value = from_json(text.encode() if isinstance(text, str) else text, allow_inf_nan=False)
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if inf in level or -inf in level:  # as 1e999 is read
            raise ValueError("a number is out of range")
        nested = [item for item in level if isinstance(item, dict | list)]
        level = [x for item in nested for x in (item.values() if isinstance(item, dict) else item)]
        if not nested:
            return value
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def valid_unicode(text: str) -> str:
    """The text with each surrogate pair joined, and U+FFFD for a half that is alone."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def with_whole_characters(text: str) -> str:
    """JSON with U+FFFD for each half of a character, as JavaScript leaves when it cuts a string.

    Raises `ValueError` if it is not JSON.
    """
    try:
        return valid_unicode(dumps(json.loads(text)))
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None


def as_json(value: object, what: str) -> Any:
    """A user's value as plain JSON values."""
    try:
        return loads(dumps(to_jsonable_python(value)))
    except ValueError as error:
        raise InputError(f"{what} must be JSON: {error}") from None


def read_call(name: str, arguments: str, id: str = "", *, cut: bool = False) -> ToolCall:
    """A tool call from the text of its arguments, with a `fault` if they cannot be read.

    The arguments of a call that was `cut` are never read, since a server may have closed its
    brackets.
    """
    id = id or new_call_id()
    if cut:
        return ToolCall(name, {}, id, CUT_OFF)
    try:
        value = loads(arguments.strip() or "{}")
        if isinstance(value, str):  # encoded twice
            value = loads(value)
    except ValueError as error:
        return ToolCall(name, {}, id, f"its arguments are not valid JSON: {error}")
    if not isinstance(value, dict | None):
        return ToolCall(name, {}, id, "its arguments must be a JSON object")
    return ToolCall(name, value or {}, id)


def is_json(text: str) -> bool:
    try:
        loads(text)
    except ValueError:
        return False
    return True
