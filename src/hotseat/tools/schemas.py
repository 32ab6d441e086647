"""Checks a JSON value against a schema as its author wrote it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from pydantic import ValidationError
from pydantic_core import SchemaError, SchemaValidator, core_schema

from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.wire.schema import simplified

_FAULTS_TOLD = 5


def check_schema(schema: Json) -> None:
    """Any object is a schema by the letter, but one with no keyword is surely a mistake."""
    import jsonschema

    dialect = _dialect(str(schema.get("$schema", "")))
    try:
        dialect.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        raise InputError(f"not a JSON schema: {_told([(error.path, error.message)])}") from None
    if schema and not schema.keys() & dialect.VALIDATORS.keys():
        advice = 'give only what is under "schema"' if "schema" in schema else 'add a "type"'
        raise InputError(f"not a JSON schema, since it constrains nothing: {advice}")


def misfit(schema: Json, value: Any) -> str:
    """What is wrong with the value, if anything is."""
    try:
        return _misfit(schema, value)
    except Exception:  # a server's schema is itself faulty, or refers to one elsewhere
        return _misfit(simplified(schema), value)


def described(error: ValidationError) -> str:
    return _told((fault["loc"], fault["msg"]) for fault in error.errors())


def _misfit(schema: Json, value: Any) -> str:
    from referencing import Registry

    # Without a registry of its own, a validator fetches any URL that a schema refers to.
    validator = _dialect(str(schema.get("$schema", "")))(schema, registry=Registry())
    return _told((error.absolute_path, error.message) for error in validator.iter_errors(value))


def _dialect(uri: str) -> Any:
    from jsonschema import Draft202012Validator, validators

    try:
        return _with_safe_patterns(
            validators.validator_for({"$schema": uri}, default=Draft202012Validator)
        )
    except ValueError:  # it is no URI
        return _with_safe_patterns(Draft202012Validator)


@cache
def _with_safe_patterns(dialect: Any) -> Any:
    from jsonschema import exceptions, validators

    def pattern(_: object, pattern: str, value: object, __: object) -> Iterator[Exception]:
        if isinstance(value, str) and not _matcher(pattern)(value):
            yield exceptions.ValidationError(f"{value!r} does not match {pattern!r}")

    return validators.extend(dialect, {"pattern": pattern})  # type: ignore[no-untyped-call]


@lru_cache(1024)
def _matcher(pattern: str) -> Callable[[str], object]:
    """Pydantic's engine takes linear time, where `re` could freeze the process on a short text."""
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    with suppress(re.error):  # it looks around, or back at a group
        return re.compile(pattern).search
    return lambda _: True  # only the tool itself can check it


def _told(faults: Iterable[tuple[Iterable[object], str]]) -> str:
    told = []
    for path, message in islice(faults, _FAULTS_TOLD):
        # A message quotes the value before it says what is wrong with it.
        brief = message if len(message) <= 300 else f"{message[:100]} ... {message[-150:]}"
        told.append(": ".join(filter(None, (".".join(map(str, path)), brief))))
    return "; ".join(told)
