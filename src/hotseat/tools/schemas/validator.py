"""The jsonschema validator for compiled schemas. Importing it imports jsonschema, which is slow."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from math import inf
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from referencing import Registry

from hotseat.core.messages import Json
from hotseat.core.quotation import QUOTATION_FORMAT
from hotseat.tools.schemas import deadline
from hotseat.tools.schemas.formats import EXAMPLES, has_format
from hotseat.tools.schemas.patterns import Pattern

_Errors = Iterator[ValidationError]
_STOCK: dict[str, Any] = {**Draft7Validator.VALIDATORS, **Draft202012Validator.VALIDATORS}


def make_validator(schema: Json) -> Any:
    """Make the validator for a compiled schema."""
    return _Validator(schema, registry=Registry())  # the default registry fetches URLs


def _format(_: Any, name: str, value: object, __: Json) -> _Errors:
    if name == QUOTATION_FORMAT:  # as a model writes it, or as it is once it has been checked
        if not isinstance(value.get("text") if isinstance(value, dict) else value, str):
            yield ValidationError(f"{value!r} is not of type 'string'")
    elif isinstance(value, str) and not has_format(value, name):
        example = f", such as {EXAMPLES[name]}" if name in EXAMPLES else ""
        yield ValidationError(f"{value!r} is not a valid {name}{example}")


def _multiple_of(validator: Any, step: float, value: Any, _: Json) -> _Errors:
    """Check `multipleOf` with exact fractions.

    The stock keyword divides floats, and so finds that 19.99 is no multiple of 0.01.
    """
    if validator.is_type(value, "number") and (
        not -inf < value < inf or Fraction(str(value)) % Fraction(str(step))
    ):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _pattern(_: Any, pattern: Pattern, value: object, __: Json) -> _Errors:
    if isinstance(value, str) and not pattern.matches(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, schemas: dict[Pattern, Json], value: object, _: Json
) -> _Errors:
    if not isinstance(value, dict):
        return
    for name, item in value.items():
        for pattern, schema in schemas.items():
            if pattern.matches(name):
                yield from validator.descend(item, schema, path=name)


def _additional_properties(validator: Any, others: Any, value: object, schema: Json) -> Any:
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        value = {k: v for k, v in value.items() if not any(p.matches(k) for p in patterns)}
    named = {"properties": schema.get("properties", {})}
    return _STOCK["additionalProperties"](validator, others, value, named)


def _timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a keyword's check so that it first checks the time limit."""

    def check(*arguments: Any) -> Any:
        deadline.remaining()
        return keyword(*arguments)

    return check


_KEYWORDS: dict[str, Any] = _STOCK | {
    "format": _format,
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
}
# Reading the clock would cost more than `type` does, which is the commonest keyword.
_KEYWORDS |= {name: _timed(keyword) for name, keyword in _KEYWORDS.items() if name != "type"}
_Validator = validators.extend(Draft202012Validator, _KEYWORDS)  # type: ignore[no-untyped-call]
