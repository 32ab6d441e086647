"""Validation of JSON schemas, and of values against them.

A check that cannot be made is an error, never a pass. Any thread may call these functions. Each has
a time limit, but that is still too long to block an event loop for an untrusted schema.
"""

import json
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import Any

from pydantic import ValidationError

from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.tools.schemas import deadline
from hotseat.tools.schemas.compiler import CompiledSchema, compile_schema
from hotseat.tools.schemas.keywords import CONSTRAINTS
from hotseat.tools.schemas.subschemas import ValuePath, subschemas

_MAX_FAULTS = 5
_SCHEMA_SECONDS = 3
_CHARACTERS_PER_SECOND = 50_000  # of a value, beyond the second that any check may take
_LARGE_SCHEMA = 20_000  # characters
_MAY_ADD_PROPERTIES = {
    *("$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "if", "dependencies", "dependentSchemas"),
    *("dependentRequired", "patternProperties", "propertyNames", "unevaluatedProperties"),
}


class PydanticSchema(dict[str, Any]):
    """The schema of a type that pydantic validates afterwards.

    Its formats are left to pydantic, which accepts more than the RFCs do, and its patterns are read
    as Python reads them.
    """


def check_schema(schema: Json) -> None:
    """Raise `InputError`, naming the place, unless all of the schema can be checked."""
    if faults := schema_faults(schema):
        raise InputError(f"not a JSON schema: {faults}")
    if schema and not schema.keys() & CONSTRAINTS.keys():  # valid, but surely a mistake
        advice = 'give only what is under "schema"' if "schema" in schema else 'add a "type"'
        raise InputError(f"not a JSON schema, since it constrains nothing: {advice}")


def schema_faults(schema: Json) -> str:
    """Describe the parts of a schema that cannot be checked. Empty if there are none."""
    try:
        return _format_faults(_compiled(schema).faults.items())
    except InputError as error:
        return str(error)


def validation_error(schema: Json, value: Any) -> str:
    """Describe how a value fails a schema. Empty if it is valid.

    The parts in `schema_faults` are skipped, so the caller must have refused or reported them.
    """
    try:
        validator = _compiled(schema).validator
        deadline.start(1 + len(json.dumps(value)) / _CHARACTERS_PER_SECOND)
        return _format_faults(
            (error.absolute_path, error.message) for error in validator.iter_errors(value)
        )
    except InputError as error:
        return str(error)
    except RecursionError:
        return "the schema's references go too deep to check: simplify it"


def paths_with_format(schema: Json, value: Any, format: str) -> set[ValuePath]:
    """The paths of the parts of a valid value to which a schema gives a `format`."""
    compiled = _compiled(schema)
    deadline.start(1 + len(json.dumps(value)) / _CHARACTERS_PER_SECOND)
    return {path for path, node in subschemas(compiled, value) if node.get("format") == format}


def unknown_arguments(parameters: Json, arguments: Json) -> str:
    """Describe the arguments that a tool does not list. Empty if there are none.

    JSON Schema allows them unless it says otherwise, but most tools would ignore them in silence.
    A schema that lists none, or that may allow more in some other way, is left to validation.
    """
    listed, required = parameters.get("properties"), parameters.get("required")
    others = parameters.get("additionalProperties", False)
    if not isinstance(listed, dict) or not listed or others is not False:
        return ""
    known = [*listed, *(required if isinstance(required, list) else ())]
    unknown = [name for name in arguments if name not in known]
    if not unknown or parameters.keys() & _MAY_ADD_PROPERTIES:
        return ""
    named = ", ".join(repr(name[:64]) for name in unknown[:_MAX_FAULTS])
    return f"{named} {'were' if unknown[1:] else 'was'} unexpected: it takes {', '.join(listed)}"


def describe_errors(error: ValidationError) -> str:
    """Describe a pydantic error in the same form as `validation_error`."""
    return _format_faults((fault["loc"], fault["msg"]) for fault in error.errors())


def _compiled(schema: Json) -> CompiledSchema:
    """The compiled schema, cached by content."""
    try:
        text = json.dumps(schema)
        cached = _compile_large if len(text) > _LARGE_SCHEMA else _compile_small
        return cached(text, isinstance(schema, PydanticSchema))
    except (TypeError, ValueError) as error:
        raise InputError(f"it must hold only JSON values ({error})") from None
    except RecursionError:
        raise InputError("it is nested too deeply") from None


def _compile(text: str, from_pydantic: bool) -> CompiledSchema:
    deadline.start(_SCHEMA_SECONDS)
    return compile_schema(json.loads(text), from_pydantic=from_pydantic)


_compile_small = lru_cache(1024)(_compile)
_compile_large = lru_cache(8)(_compile)


def _format_faults(faults: Iterable[tuple[Iterable[object], str]]) -> str:
    """Join the first few (path, message) pairs into one line."""
    parts = []
    for path, message in islice(faults, _MAX_FAULTS):
        # A message quotes the value before it says what is wrong with it.
        brief = message if len(message) <= 300 else f"{message[:100]} ... {message[-150:]}"
        parts.append(": ".join(filter(None, (".".join(map(str, path)), brief))))
    return "; ".join(parts)
