"""`Quotation`: words that an answer takes from a source, and what looking them up has shown."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import GetJsonSchemaHandler, model_validator

from hotseat.core.text import one_line

QUOTATION_FORMAT = "quotation"  # the `format` of a quotation's field in a JSON schema


@dataclass(frozen=True)
class Quotation:
    """Words that a model has quoted. If they were `found`, it is in `file` at `place`.

    `passage` then has the source's text before them, the words as the source has them, and the text
    after them. In an `output` type, the model writes a `Quotation` as a string.
    """

    text: str
    found: bool = False
    file: str = ""
    place: str = ""
    passage: tuple[str, ...] = field(default=(), repr=False, compare=False)

    @property
    def mark(self) -> str:
        """What follows it in an answer's text: where it was found, or that it was not."""
        if not self.found:
            return "[✗ not found in the sources]"
        where = one_line(", ".join(filter(None, (self.file, self.place))))
        return f"[✓ {where.translate(str.maketrans('[]', '()'))}]"

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: object) -> object:
        return {"text": value} if isinstance(value, str) else value

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> Any:
        return {"format": QUOTATION_FORMAT} if handler.mode == "validation" else handler(schema)
