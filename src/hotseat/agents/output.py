"""The shape that a structured answer must have."""

from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.tools.schemas import check_schema, described, misfit
from hotseat.wire.arguments import loads


class Shape:
    """Made from a JSON schema, or from any type that pydantic can validate."""

    def __init__(self, wanted: Any) -> None:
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

    def read(self, text: str) -> Any:
        """The value in an answer. Raises `ValueError` with what a model must do better."""
        try:
            value = loads(text)
        except ValueError as error:
            raise ValueError(f"it is not JSON ({error})") from None
        if self._adapter:
            try:
                return self._adapter.validate_json(text)
            except ValidationError as error:
                raise ValueError(described(error)) from None
        if fault := misfit(self.schema, value):
            raise ValueError(fault)
        return value

    def fits(self, text: str) -> bool:
        try:
            self.read(text)
        except ValueError:
            return False
        return True
