"""Checks a JSON value against a schema as its author wrote it."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

from pydantic import ValidationError

from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.wire.schema import simplified

_FAULTS_TOLD = 5


def check_schema(schema: Json) -> None:
    from jsonschema import SchemaError

    try:
        _dialect(str(schema.get("$schema", ""))).check_schema(schema)
    except SchemaError as error:
        raise InputError(f"not a JSON schema: {_told([(error.path, error.message)])}") from None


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


@cache
def _dialect(uri: str) -> Any:
    from jsonschema import Draft202012Validator, validators

    dialect = validators.validator_for({"$schema": uri}, default=Draft202012Validator)

    def pattern(*arguments: Any) -> Iterator[Any]:
        try:
            yield from dialect.VALIDATORS["pattern"](*arguments)
        except re.error:  # JavaScript's syntax, such as \p{L}: only the server can check it
            return

    return validators.extend(dialect, {"pattern": pattern})  # type: ignore[no-untyped-call]


def _told(faults: Iterable[tuple[Iterable[object], str]]) -> str:
    told = []
    for path, message in islice(faults, _FAULTS_TOLD):
        # A message quotes the value before it says what is wrong with it.
        brief = message if len(message) <= 300 else f"{message[:100]} ... {message[-150:]}"
        told.append(": ".join(filter(None, (".".join(map(str, path)), brief))))
    return "; ".join(told)
