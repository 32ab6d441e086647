"""Simplifies any JSON schema to one that llama.cpp can turn into a grammar.

One schema that it cannot convert would fail every request. So only keywords that are known to be
safe are kept, which loosens the schema: whoever reads the reply must still validate it against the
original.
"""

import re
from collections.abc import Iterator
from math import ceil, floor, inf, isfinite
from typing import Any
from urllib.parse import unquote

from hotseat.core.messages import Json
from hotseat.core.quotation import QUOTATION_FORMAT
from hotseat.wire.json import dumps

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_FORMATS = ("date", "time", "date-time", "uuid")
# These are checked too, but no grammar holds the model to them.
_DESCRIBED_FORMATS = (
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "uri",
    "uri-reference",
    "url",
)
# A grammar spells out every repetition, and refuses more than a couple of thousand rules.
_COUNTS = {"minLength": 500, "maxLength": 500, "minItems": 100, "maxItems": 100}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
# References are expanded, since templates do not follow them. Past these, anything is allowed.
_RECURSIONS, _DEPTH, _EXPANSIONS, _SUBSCHEMAS = 2, 24, 200, 10_000


def simplified(schema: Json) -> Json:
    """The schema with references expanded, and only the keywords that are safe in a grammar."""
    return _Simplifier(schema).simplify(schema, (), 0)


def simplified_parameters(schema: Json) -> Json:
    """A tool's simplified schema, as the object with properties that templates assume."""
    simple = simplified(schema)
    options = [option.get("properties", {}) for option in simple.pop("anyOf", ())]
    if "properties" not in simple:
        simple["properties"] = {name: kind for option in options for name, kind in option.items()}
    return simple | {"type": "object"}


class _Simplifier:
    """Simplifies one schema, within limits on its depth and size."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._expansions = 0
        self._subschemas = 0

    def simplify(self, schema: Any, references: tuple[str, ...], depth: int) -> Json:
        """Simplify a subschema. `references` are those that were followed to reach it."""
        self._subschemas += 1
        if not isinstance(schema, dict) or depth > _DEPTH or self._subschemas > _SUBSCHEMAS:
            return {}

        def inner(schema: Any, *via: str) -> Json:
            return self.simplify(schema, references + via, depth + 1)

        simple = dict(_plain_keywords(schema))
        if isinstance(properties := schema.get("properties"), dict):
            simple["properties"] = {k: inner(v) for k, v in properties.items() if v is not False}
        if required := [name for name in _list_at(schema, "required") if isinstance(name, str)]:
            simple["required"] = required
        if others := schema.get("additionalProperties") or bool(schema.get("patternProperties")):
            simple["additionalProperties"] = inner(others) or True
        if fixed := _list_at(schema, "prefixItems") or _list_at(schema, "items"):
            simple["prefixItems"] = [inner(item) for item in fixed]
        elif "items" in schema or simple.get("type") == "array":
            simple["items"] = inner(schema.get("items"))

        if isinstance(reference := schema.get("$ref"), str):
            simple = _merged(inner(self._target(reference, references), reference), simple)
        for part in _list_at(schema, "allOf"):
            simple = _merged(inner(part), simple)
        options = [*map(inner, _list_at(schema, "anyOf") or _list_at(schema, "oneOf"))]
        # A grammar would follow the options alone, so those that only narrow the rest are dropped.
        narrow = "properties" in simple and {"type": "null"} not in options
        if options and not narrow and all(map(_is_complete, options)):
            simple["anyOf"] = options
        if _contradicts_itself(simple):  # the engine would never finish making its grammar
            simple = {
                key: value for key, value in simple.items() if key not in (*_COUNTS, *_BOUNDS)
            }
        if "properties" in simple:
            missing = (
                name for name in simple.get("required", ()) if name not in simple["properties"]
            )
            simple["properties"] |= {name: {} for name in missing}
            if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in simple["properties"]):
                simple.pop("additionalProperties", None)  # "any other name" would not be escaped
        return simple

    def _target(self, reference: str, references: tuple[str, ...]) -> Any:
        self._expansions += 1
        if references.count(reference) >= _RECURSIONS or self._expansions > _EXPANSIONS:
            return {}
        start, *steps = unquote(reference).split("/")
        target: Any = self._root if start == "#" else {}
        try:
            for step in steps:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return {}
        return target


def _plain_keywords(schema: Json) -> Iterator[tuple[str, Any]]:
    """The safe keywords that hold no subschema. A pattern or format moves to the description."""
    kinds = [kind for kind in _list_at(schema, "type") or [schema.get("type")] if kind in _TYPES]
    if kinds:
        yield "type", kinds if len(kinds) > 1 else kinds[0]
    notes = [schema.get("description")]
    if schema.get("format") == QUOTATION_FORMAT:
        yield "type", "string"
        notes.append("A sentence from the documents, word for word.")
    if "pattern" in schema:
        notes.append(f"Must match {schema['pattern']}")
    if schema.get("format") in _DESCRIBED_FORMATS:
        notes.append(f"Format: {schema['format']}")
    if description := " ".join(note for note in notes if isinstance(note, str)):
        yield "description", description.encode(errors="replace").decode()
    for key, value in schema.items():
        if (
            (key in ("const", "default") and _can_be_sent(value))
            or (key == "enum" and _list_at(schema, key) and _can_be_sent(value))
            or (key == "format" and value in _FORMATS)
            or (key in _COUNTS and type(value) is int and 0 <= value <= _COUNTS[key])
            or (key in _BOUNDS and type(value) in (int, float) and abs(value) < 2**31)
        ):
            yield key, value


def _can_be_sent(value: Any) -> bool:
    try:
        return bool(dumps(value).encode())
    except (TypeError, ValueError):
        return False


def _contradicts_itself(schema: Json) -> bool:
    low = max(schema.get("minimum", -inf), schema.get("exclusiveMinimum", -inf) + 1)
    high = min(schema.get("maximum", inf), schema.get("exclusiveMaximum", inf) - 1)
    counts = [
        (schema.get(f"min{of}", 0), schema.get(f"max{of}", inf)) for of in ("Length", "Items")
    ]
    no_integer = low > high or (isfinite(low + high) and ceil(low) > floor(high))
    return (no_integer and schema.get("type") != "number") or any(
        least > most for least, most in counts
    )


def _list_at(schema: Json, key: str) -> list[Any]:
    return value if isinstance(value := schema.get(key), list) else []


def _is_complete(schema: Json) -> bool:
    """Whether a schema describes a value by itself, and does not only narrow another."""
    return any(key in schema for key in ("type", "const", "enum", "anyOf", "properties"))


def _merged(base: Json, own: Json) -> Json:
    both = base | own
    if "properties" in base and "properties" in own:
        both["properties"] = base["properties"] | own["properties"]
    if "required" in base and "required" in own:
        both["required"] = list(dict.fromkeys(base["required"] + own["required"]))
    return both
