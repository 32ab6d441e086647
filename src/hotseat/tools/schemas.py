"""Checks a JSON value against a schema as its author wrote it.

Whoever wrote the schema may be a stranger, and the check runs on the event loop. A few lines of
patterns or references can take years, so `re` is kept out of it, and it has a time limit.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from pydantic import ValidationError
from pydantic_core import SchemaError, SchemaValidator, core_schema

from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.wire.schema import simplified

_FAULTS_TOLD = 5
_SCHEMA_SECONDS = 3  # enough for thousands of properties
_CHARACTERS_A_SECOND = 50_000  # of a value, beyond the second that any check may take

_clock: ContextVar[tuple[float, float]] = ContextVar("clock")  # a check's start, and its allowance


def check_schema(schema: Json) -> None:
    """Any object is a schema by the letter, but one with no keyword is surely a mistake."""
    dialect = _dialect(schema)
    checker = _limited(dialect)(dialect.META_SCHEMA)
    _start_clock(_SCHEMA_SECONDS)
    try:
        if fault := next(checker.iter_errors(schema), None):
            raise InputError(f"not a JSON schema: {_told([(fault.path, fault.message)])}")
    except TimeoutError as error:
        raise InputError(str(error)) from None
    if schema and not schema.keys() & dialect.VALIDATORS.keys():
        advice = 'give only what is under "schema"' if "schema" in schema else 'add a "type"'
        raise InputError(f"not a JSON schema, since it constrains nothing: {advice}")
    _check_combination(schema)


def misfit(schema: Json, value: Any) -> str:
    """What is wrong with the value, if anything is."""
    try:
        return _misfit(schema, value)
    except TimeoutError as error:
        return str(error)
    except Exception:  # a server's schema is itself faulty, or refers to one elsewhere
        return _misfit(simplified(schema), value)


def described(error: ValidationError) -> str:
    return _told((fault["loc"], fault["msg"]) for fault in error.errors())


def _misfit(schema: Json, value: Any) -> str:
    from referencing import Registry

    _check_combination(schema)
    # Without a registry of its own, a validator fetches any URL that a schema refers to.
    validator = _limited(_dialect(schema))(schema, registry=Registry())
    _start_clock(1 + len(json.dumps(value)) / _CHARACTERS_A_SECOND)
    return _told((error.absolute_path, error.message) for error in validator.iter_errors(value))


def _check_combination(schema: Json) -> None:
    """For this one, jsonschema calls `re` where no keyword of ours can stand in."""
    text = json.dumps(schema)
    if '"unevaluatedProperties":' in text and '"patternProperties":' in text:
        raise InputError(
            "a schema cannot have both `unevaluatedProperties` and `patternProperties`: "
            "use `additionalProperties`"
        )


def _dialect(schema: Json) -> Any:
    from jsonschema import Draft202012Validator, validators

    try:
        named = {"$schema": str(schema.get("$schema", ""))}
        return validators.validator_for(named, default=Draft202012Validator)
    except ValueError:  # it is no URI
        return Draft202012Validator


def _start_clock(seconds: float) -> None:
    """They are the processor's, so a busy machine fails no check."""
    _clock.set((time.thread_time(), seconds))


def _check_time() -> None:
    started, seconds = _clock.get()
    if time.thread_time() > started + seconds:
        raise TimeoutError(f"the schema takes over {seconds:.0f} s to check: simplify it")


@cache
def _limited(dialect: Any) -> Any:
    """A class of validators that watch the clock, and match patterns without `re`."""
    from jsonschema import validators

    keywords = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
    }
    limited = validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]

    def evolve(outer: Any, *, schema: Any, _resolver: Any = None) -> Any:
        """Each step down. The stock one would go back to a stock class at any `$schema`."""
        _check_time()
        return limited(schema, _resolver=_resolver or outer._resolver)

    limited.evolve = evolve
    return limited


def _pattern(_: Any, pattern: str, value: object, __: Json) -> Iterator[Exception]:
    from jsonschema.exceptions import ValidationError

    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, schemas: Json, value: object, _: Json
) -> Iterator[Exception]:
    for name, item in value.items() if isinstance(value, dict) else ():
        for pattern, schema in schemas.items():
            if _matches(pattern, name):
                yield from validator.descend(item, schema, path=name)


def _additional_properties(
    validator: Any, others: Any, value: object, schema: Json
) -> Iterator[Exception]:
    from jsonschema import Draft202012Validator

    if isinstance(value, dict):
        patterns = schema.get("patternProperties", ())
        rest = {k: v for k, v in value.items() if not any(_matches(p, k) for p in patterns)}
        stock: Any = Draft202012Validator.VALIDATORS["additionalProperties"]
        yield from stock(validator, others, rest, {"properties": schema.get("properties", {})})


def _matches(pattern: str, text: str) -> bool:
    _check_time()
    return _matcher(pattern)(text)


@lru_cache(1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    """Pydantic's engine takes linear time, and reads a Python tool's pattern as the tool does."""
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    import jsonschema_rs

    with suppress(ValueError):  # this one can look around, and gives up after a million steps back
        return jsonschema_rs.validator_for({"pattern": pattern}).is_valid
    return lambda _: True  # only the tool itself can check it


def _told(faults: Iterable[tuple[Iterable[object], str]]) -> str:
    told = []
    for path, message in islice(faults, _FAULTS_TOLD):
        # A message quotes the value before it says what is wrong with it.
        brief = message if len(message) <= 300 else f"{message[:100]} ... {message[-150:]}"
        told.append(": ".join(filter(None, (".".join(map(str, path)), brief))))
    return "; ".join(told)
