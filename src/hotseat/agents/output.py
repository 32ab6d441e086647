"""`OutputSchema`: what a structured answer must fit."""

import copy
import json
import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.core.quotation import QUOTATION_FORMAT
from hotseat.tools.context_parameters import accepts
from hotseat.tools.schemas import check_schema, describe_errors, schema_faults, validation_error
from hotseat.wire.json import loads

log = logging.getLogger(__name__)


class OutputSchema:
    """Validates answers against a JSON schema, or any type that pydantic can validate.

    `validators` are the user's functions, which an agent then calls on the value.
    """

    def __init__(self, wanted: Any, *validators: Callable[..., Any]) -> None:
        self.validators = validators
        self._adapter: TypeAdapter[Any] | None = None
        self.schema: Json = wanted
        if isinstance(wanted, dict):
            check_schema(wanted)
            return
        try:
            self._adapter = TypeAdapter(wanted)
            self.schema = self._adapter.json_schema()
        except (PydanticUserError, NameError, SyntaxError, TypeError):
            raise InputError(
                f"`output` must be a JSON schema or a type such as a pydantic model, not {wanted!r}"
            ) from None

    @classmethod
    def of(cls, output: Any, validator: Callable[..., Any] | None) -> Self | None:
        """The schema for a user's `output` and `validator`, either of which may be None."""
        if validator is None:
            return None if output is None else cls(output)
        if output is None:
            raise InputError(
                "this `validator` needs an `output` or a `schema` beside it: to check a text, give "
                "it to the agent that writes it"
            )
        return cls(output, checked_validator(validator))

    @classmethod
    def stored(cls, schema: Json) -> Self:
        """Load a stored turn's schema, whose faults an earlier release may have let through."""
        if faults := schema_faults(schema):
            log.warning("a part of this turn's schema cannot be checked: %s", faults)
        output_schema = cls({})
        output_schema.schema = schema
        return output_schema

    def with_validators_of(self, other: Self) -> Self:
        """A copy whose values must pass another schema's validators too."""
        both = copy.copy(self)
        both.validators = (*self.validators, *other.validators)
        return both

    @cached_property
    def has_quotations(self) -> bool:
        """Whether it has a field for a quotation."""
        return json.dumps({"format": QUOTATION_FORMAT})[1:-1] in json.dumps(self.schema)

    def read(self, text: str) -> Any:
        """Parse and validate an answer. A `ValueError` says what the model must do better."""
        try:
            value = loads(text)
        except ValueError as error:
            raise ValueError(f"it is not JSON ({error})") from None
        if self._adapter:
            try:
                return self._adapter.validate_json(text)
            except ValidationError as error:
                raise ValueError(describe_errors(error)) from None
        if fault := validation_error(self.schema, value):
            raise ValueError(fault)
        return value

    def write(self, value: object) -> str:
        """A value as the JSON of an answer."""
        adapter = self._adapter or TypeAdapter(Any)
        return adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False).decode()

    def fits(self, text: str) -> bool:
        try:
            self.read(text)
        except ValueError:
            return False
        return True


def checked_validator(validator: Callable[..., Any]) -> Callable[..., Any]:
    if not (accepts(validator, 1) or accepts(validator, 2)):
        raise InputError("`validator` must be a function of an answer, and perhaps a context")
    return validator
