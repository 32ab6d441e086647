"""A gateway request in any format, and the parts that the formats' bodies are made of."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import CoreSchema

from hotseat.core.errors import InputError
from hotseat.core.messages import Image, Json
from hotseat.core.model import Request, Sampling, ToolChoice, ToolSpec
from hotseat.core.settings import suggest, validated
from hotseat.documents.cache import cached_text

ImageType = Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
UNNAMED = "the document"
_ENDINGS = {"text/html": ".html", "message/rfc822": ".eml"}  # the formats that go by a name
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]


class OrText(BeforeValidator):
    """A validator that takes a string in place of a list, and says so in the schema."""

    def __get_pydantic_json_schema__(self, core: CoreSchema, usual: GetJsonSchemaHandler) -> Json:
        return {"anyOf": [{"type": "string"}, usual(core)]}


AS_BLOCKS = OrText(lambda v: [{"type": "text", "text": v}] if isinstance(v, str) else v)


def by_type(remedy: str = "") -> WrapValidator:
    """A validator for a union with `TAGGED`, which refuses any other `type` by its name."""

    def check(value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] != "union_tag_invalid" or first["loc"]:
                raise
            tag, known = first["ctx"]["tag"][:100], first["ctx"]["expected_tags"].replace("'", "`")
            raise ValueError(f"`{tag}` is not supported, only {known}{remedy}") from None

    return WrapValidator(check)


TAGGED = Field(discriminator="type")
BY_TYPE = by_type()


@dataclass(frozen=True)
class GatewayRequest:
    """A client's request for the model, agent or team that is served as `name`.

    With `prewarm`, it is only to be read into the cache. Without `store`, the client wants no
    record of it kept. `warnings` are passed on in the reply.
    """

    name: str
    request: Request
    stream: bool = False
    one_call: bool = False
    wants_reasoning: bool = True
    prewarm: bool = False
    store: bool = True
    warnings: tuple[str, ...] = ()


class Part(BaseModel):
    """The base of every part of a request body.

    Unknown fields are ignored, since clients add their own. A null counts as a missing field.

    `unsupported` has the fields that would change the answer, each with the values that would not.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _check_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        given = {name: value for name, value in fields.items() if value is not None}
        for name, harmless in cls.unsupported.items():
            if name in given and given[name] not in harmless:
                named = given[name] if name == "type" else name
                raise ValueError(
                    f"`{named!s:.100}` is not supported, and ignoring it would change the answer"
                )
        return given


class TextPart(Part):
    """Text in a message."""

    type: Literal["text"]
    text: str


class RequestOptions(Part):
    """The fields that have the same name in every format, including llama.cpp's additions."""

    model: str = Field(max_length=1000)  # every chunk repeats it
    stream: bool = False
    temperature: float | None = Field(default=None, ge=0, le=100)
    top_p: float | None = Field(default=None, ge=0, le=1)
    top_k: int | None = Field(default=None, ge=-1, lt=2**31)
    min_p: float | None = Field(default=None, ge=0, le=1)
    ignore_eos: bool | None = None

    def sampling(self, stop: Iterable[str], **own: object) -> Sampling:
        shared = {
            "temperature": self.temperature,
            "top_p": None if self.top_p is None else max(self.top_p, 1e-9),
            "top_k": self.top_k and max(self.top_k, 0),
            "min_p": self.min_p,
            "ignore_eos": self.ignore_eos,
            "stop": tuple(filter(None, stop)) or None,
        }
        return validated(Sampling, shared | own)


@dataclass(frozen=True)
class ToolOffer:
    """The tools that a request offers, and its tool choice."""

    tools: tuple[ToolSpec, ...]
    choice: ToolChoice

    @classmethod
    def of(cls, tools: Iterable[ToolSpec], choice: ToolChoice, named: str | None) -> Self:
        """Validate tools and a choice. A `named` tool is offered alone, since llama.cpp would take
        its name for `auto`.
        """
        by_name: dict[str, ToolSpec] = {}
        for tool in tools:
            if by_name.setdefault(tool.name, tool) is not tool:
                raise InputError(f"more than one tool is called `{tool.name}`")
        if named is not None and named not in by_name:
            raise InputError(f"tool_choice: no tool `{named}`: {suggest(named, by_name)}")
        if choice == "required" and not by_name:
            raise InputError("tool_choice requires a call, but there are no tools")
        offered = by_name.values() if named is None else [by_name[named]]
        return cls(tuple(offered), choice if by_name else "auto")

    def allowing(self, names: Sequence[str]) -> Self:
        """The offer with only some tools `useful`. The rest stay in the prompt, for the cache."""
        known, allowed = {tool.name for tool in self.tools}, set(names)
        for name in names:
            if name not in known:
                raise InputError(f"tool_choice: no tool `{name}`: {suggest(name, known)}")
        if not allowed and self.choice == "required":
            raise InputError("tool_choice requires a call, but allows no tool")
        tools = tuple(replace(tool, useful=tool.name in allowed) for tool in self.tools)
        return replace(self, tools=tools, choice=self.choice if allowed or not known else "none")


def image(media_type: str, data: str) -> Image:
    """A validated image from its media type and base64 data."""
    if media_type not in get_args(ImageType):
        raise InputError(f"an image must be one of {', '.join(get_args(ImageType))}")
    try:
        if base64.b64decode(data, validate=True):
            return Image(media_type, data)
    except ValueError:
        pass
    raise InputError("an image's data must be its file, in base64")


def document_text(data: str, name: str, media_type: str) -> str:
    """The text of a file that is given in base64."""
    try:
        content = base64.b64decode(data, validate=True)
    except ValueError:
        raise InputError(f"the data of {name} must be in base64") from None
    ending = _ENDINGS.get(media_type, "")
    return cached_text(content, name if name.endswith(ending) else name + ending)


def self_contained(schema: Json) -> Json:
    """Return a schema, or raise `InputError` if it refers to anything outside itself."""
    for reference in _references(schema):
        if not reference.startswith("#"):
            raise InputError(f"the schema refers to {reference[:200]}, which will not be fetched")
    return schema


def _references(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(reference := value.get("$ref"), str):
            yield reference
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
