"""Reads broken JSON, as far as it has only one reading.

JSON5 allows a trailing comma, single quotes, bare keys and comments. Python's constants and a raw
line break in a string are respelt for it. Nothing is ever guessed: libraries that repair any text
also close a string that was cut, and read `5*3` as 5.
"""

import re
from contextlib import suppress
from typing import Any

from hotseat.wire.json import dumps, loads

# A string need not close, or each quote in an open one would start a search to the end.
_STRING = r""""(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?"""
_COMMENT = r"//[^\n]*|/\*(?:[^*]|\*(?!/))*+"
_RESPELT = re.compile(rf"{_COMMENT}|{_STRING}|\b(?:True|False|None)\b", re.DOTALL)
_BRACKET = re.compile(rf"{_COMMENT}|{_STRING}|[\[\]{{}}()]", re.DOTALL)
_ESCAPE = re.compile(r"""\\(?:(?P<known>["'\\/bfnrt]|u[0-9a-fA-F]{4})|.)""", re.DOTALL)
_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_MAX_LENGTH = 200_000  # characters: json5 takes seconds for more


def loads_lenient(text: str) -> Any:
    """Parse JSON that may be broken. Without one reading, raise the strict parser's error."""
    try:
        return loads(text)
    except ValueError:
        import json5

        if len(text) <= _MAX_LENGTH:
            with suppress(ValueError, RecursionError):
                value = json5.loads(_RESPELT.sub(_respelt, text), allow_duplicate_keys=False)
                return loads(dumps(value))
        raise


def end_of_brackets(text: str, start: int) -> int:
    """The offset after the bracket that closes the one at `start`, or else the text's length."""
    depth = 0
    for token in _BRACKET.finditer(text, start):
        if token[0] in ("[", "{", "("):
            depth += 1
        elif token[0] in ("]", "}", ")"):
            depth -= 1
        if not depth:
            return token.end()
    return len(text)


def with_backslashes_kept(string: str, escape: re.Pattern[str]) -> str:
    """A string literal in which each backslash begins an escape, as the group `known` has them.

    Raise `ValueError` if only some of them did.
    """
    known = {bool(one["known"]) for one in escape.finditer(string)}
    if known == {True, False}:  # as in C:\Users\new
        raise ValueError("its backslashes may or may not be escapes")
    return string.replace("\\", "\\\\") if False in known else string  # as in a regular expression


def _respelt(token: re.Match[str]) -> str:
    if (text := token[0])[0] not in "\"'":
        return _CONSTANTS.get(text, text)
    text = with_backslashes_kept(text, _ESCAPE)
    # JSON5 does not join the halves of a surrogate pair.
    text = re.sub(
        r"\\\\|(?i:\\ud[89ab]..\\ud[c-f]..)",
        lambda escape: escape[0] if escape[0] == "\\\\" else loads(f'"{escape[0]}"'),
        text,
    )
    return text.replace("\n", "\\n").replace("\r", "\\r")
