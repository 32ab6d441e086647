"""The tools of a Responses request, and the names by which a model knows them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

from pydantic import Discriminator, Field, Tag

from hotseat.core.model import ToolChoice, ToolSpec
from hotseat.wire.openai.parts import Custom, Function
from hotseat.wire.served.history import joined
from hotseat.wire.served.request import BY_TYPE, TAGGED, Part, ToolName, ToolOffer, by_type

TOOL_SEARCH = "tool_search"


def flat_name(namespace: str, name: str) -> str:
    """A tool's name for a model, which has no namespaces."""
    return f"{namespace}__{name}" if namespace else name


class ResponsesFunction(Function):
    """A function among a request's `tools`."""

    type: Literal["function"]


class ResponsesCustom(Custom):
    """A custom tool among a request's `tools`."""

    type: Literal["custom"]


class ToolSearch(Function):
    """A tool with which the client finds more of its own tools."""

    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {"execution": ["client"]}

    type: Literal["tool_search"]
    execution: str
    name: ToolName = Field(default=TOOL_SEARCH, exclude=True)


class Namespace(Part):
    """A named group of tools."""

    type: Literal["namespace"]
    name: ToolName
    description: str = ""
    tools: tuple[Annotated[ResponsesFunction | ResponsesCustom, TAGGED, BY_TYPE], ...]


Tool = Annotated[
    ResponsesFunction | ResponsesCustom | ToolSearch | Namespace,
    TAGGED,
    by_type('. Turn that tool off in the client, as with Codex\'s `web_search = "disabled"`'),
]


@dataclass(frozen=True)
class ClientTool:
    """A tool's `definition` as the client gave it, and its `spec` for the model."""

    namespace: str
    definition: ResponsesFunction | ResponsesCustom | ToolSearch
    spec: ToolSpec


def flattened(tools: Iterable[Tool]) -> Iterator[ClientTool]:
    """Each tool that can be called. A namespace is described once, with its first tool."""
    for tool in tools:
        if not isinstance(tool, Namespace):
            yield ClientTool("", tool, tool.spec())
            continue
        for at, member in enumerate(tool.tools):
            spec = member.spec()
            description = joined([tool.description if at == 0 else "", spec.description])
            name = flat_name(tool.name, member.name)
            yield ClientTool(tool.name, member, replace(spec, name=name, description=description))


class NamedChoice(Part):
    """A `tool_choice` that names one tool, or one of the allowed tools."""

    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {"type": ["function", "custom"]}

    type: Literal["function", "custom"]
    name: str
    namespace: str = Field(default="", exclude=True)


class AllowedChoice(Part):
    """A `tool_choice` that allows only some of the tools."""

    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"] = "auto"
    tools: tuple[NamedChoice, ...]


def _kind_of_choice(choice: object) -> str:
    kind = choice.get("type") if isinstance(choice, dict) else getattr(choice, "type", "mode")
    return kind if kind in ("mode", "allowed_tools") else "named"


Choice = Annotated[
    Annotated[ToolChoice, Tag("mode")]
    | Annotated[NamedChoice, Tag("named")]
    | Annotated[AllowedChoice, Tag("allowed_tools")],
    Discriminator(_kind_of_choice),
]


def offer(tools: Iterable[ClientTool], choice: Choice) -> ToolOffer:
    specs = (tool.spec for tool in tools)
    if isinstance(choice, NamedChoice):
        return ToolOffer.of(specs, "required", flat_name(choice.namespace, choice.name))
    if isinstance(choice, AllowedChoice):
        names = [flat_name(one.namespace, one.name) for one in choice.tools]
        return ToolOffer.of(specs, choice.mode, None).allowing(names)
    return ToolOffer.of(specs, choice, None)
