"""The keywords of JSON Schema from draft 4 to 2020-12, and the values that each may have.

Validating against the metaschemas takes a millisecond for each property, and does not say which
keyword to skip.
"""

from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from hotseat.core.quotation import QUOTATION_FORMAT
from hotseat.tools.schemas.formats import FORMATS

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")


class ValueKind(NamedTuple):
    """The kind of value that a keyword takes: its description for errors, and its test."""

    description: str
    accepts: Callable[[Any], bool]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and -inf < value < inf


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_types(value: Any) -> bool:
    return value in _TYPES or (_is_names(value) and value != [] and set(value) <= set(_TYPES))


def _table_of(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(accepts, value.values()))


SCHEMA = ValueKind("a schema", lambda v: isinstance(v, dict | bool))
SCHEMA_LIST = ValueKind("a list of one or more schemas", lambda v: isinstance(v, list) and v != [])
SCHEMA_TABLE = ValueKind("an object of schemas", lambda v: isinstance(v, dict))
REFERENCE = ValueKind("a URI", lambda v: isinstance(v, str))
_ANY = ValueKind("any value", lambda _: True)
_STRING = ValueKind("a string", lambda v: isinstance(v, str))
_NUMBER = ValueKind("a number", _is_number)
_COUNT = ValueKind("a whole number, 0 or more", lambda v: _is_number(v) and v >= 0 and v % 1 == 0)
_BOUND = ValueKind("a number", lambda v: _is_number(v) or isinstance(v, bool))  # a flag in draft 4

CONSTRAINTS = {
    **dict.fromkeys(["$ref", "$dynamicRef", "$recursiveRef"], REFERENCE),
    **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], SCHEMA_LIST),
    **dict.fromkeys(["not", "if", "then", "else", "contains", "propertyNames"], SCHEMA),
    **dict.fromkeys(["additionalItems", "additionalProperties"], SCHEMA),
    **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], SCHEMA),
    **dict.fromkeys(["properties", "patternProperties"], SCHEMA_TABLE),
    **dict.fromkeys(["dependentSchemas", "dependencies"], SCHEMA_TABLE),
    **dict.fromkeys(["minLength", "minItems", "minContains", "minProperties"], _COUNT),
    **dict.fromkeys(["maxLength", "maxItems", "maxContains", "maxProperties"], _COUNT),
    **dict.fromkeys(["minimum", "maximum"], _NUMBER),
    **dict.fromkeys(["exclusiveMinimum", "exclusiveMaximum"], _BOUND),
    **dict.fromkeys(["pattern", "format"], _STRING),
    "const": _ANY,
    "dependentRequired": ValueKind("an object of lists of property names", _table_of(_is_names)),
    "enum": ValueKind("a list", lambda v: isinstance(v, list)),
    "items": ValueKind("a schema", lambda v: isinstance(v, dict | bool | list)),
    "multipleOf": ValueKind("a number over 0", lambda v: _is_number(v) and v > 0),
    "required": ValueKind("a list of property names", _is_names),
    "type": ValueKind(f"one or more of {', '.join(_TYPES)}", _is_types),
    "uniqueItems": ValueKind("true or false", lambda v: isinstance(v, bool)),
}
DEFINITIONS = dict.fromkeys(["$defs", "definitions"], SCHEMA_TABLE)
_ANNOTATIONS = {
    **dict.fromkeys(["$id", "$anchor", "$dynamicAnchor"], _STRING),
    **dict.fromkeys(["$comment", "$recursiveAnchor", "$vocabulary", "default", "examples"], _ANY),
    **dict.fromkeys(["contentEncoding", "contentMediaType", "contentSchema"], _ANY),
    **dict.fromkeys(["deprecated", "readOnly", "writeOnly"], _ANY),
    **dict.fromkeys(
        ["title", "description"], ValueKind("a string", lambda v: isinstance(v, str | None))
    ),
    "$schema": ValueKind("draft 4 or later", lambda v: isinstance(v, str) and "draft-03" not in v),
}
_KEYWORDS = CONSTRAINTS | DEFINITIONS | _ANNOTATIONS

# Names in common use that only look like misspellings.
_OTHER_KEYWORDS = {"comment", "comments", "constraints", "example", "id", "note", "schema"}
_OTHER_FORMATS = {"cuid", "cuid2", "notation", "ulid", QUOTATION_FORMAT}


def check_keyword(keyword: str, value: Any) -> None:
    """Raise `ValueError` for a wrong value, or for a name that is nearly a known one.

    Any other unknown keyword or format is an annotation, as the specification says.
    """
    if (kind := _KEYWORDS.get(keyword)) is None:
        if keyword not in _OTHER_KEYWORDS and (nearest := _nearest_keyword(keyword)):
            raise ValueError(f"unknown keyword: did you mean `{nearest}`?")
    elif not kind.accepts(value):
        raise ValueError(f"should be {kind.description}, not {value!r}")
    elif keyword == "format" and value not in FORMATS and value not in _OTHER_FORMATS:
        if nearest := _nearest(value, [*FORMATS, QUOTATION_FORMAT]):
            raise ValueError(f"unknown format `{value}`: did you mean `{nearest}`?")
    elif keyword == "dependencies" and not _table_of(_is_dependency)(value):
        raise ValueError("should be an object of schemas, or of lists of property names")


def _is_dependency(value: Any) -> bool:
    return SCHEMA.accepts(value) or _is_names(value)


@lru_cache(256)
def _nearest_keyword(word: str) -> str | None:
    abbreviations = {"min": "minimum", "max": "maximum", "unique": "uniqueItems"}
    return abbreviations.get(word) or _nearest(word, _KEYWORDS)


def _nearest(word: str, names: Collection[str]) -> str | None:
    """The name of which a word is probably a misspelling, if there is one."""
    if word.lower().startswith("x-"):
        return None
    word = _folded(word)
    similar = {_folded(name): name for name in names if abs(len(_folded(name)) - len(word)) <= 3}
    cutoff = 0.75 if len(word) == 4 else 0.8  # one wrong letter in four, or else in five
    return next((similar[name] for name in get_close_matches(word, similar, 1, cutoff)), None)


def _folded(name: str) -> str:
    return name.lower().strip("$ ").replace("_", "").replace("-", "")
