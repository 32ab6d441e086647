"""The body of a Responses request."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from hotseat.core.errors import InputError
from hotseat.core.messages import Json, Message
from hotseat.core.model import Request
from hotseat.wire.openai.parts import Effort, grammar_warnings, without_earlier_reasoning
from hotseat.wire.openai.responses.items import InputItem, Item, ToolsItem
from hotseat.wire.openai.responses.tools import (
    Choice,
    ClientTool,
    Tool,
    flattened,
    offer,
)
from hotseat.wire.served.history import history
from hotseat.wire.served.request import (
    GatewayRequest,
    OrText,
    Part,
    RequestOptions,
    self_contained,
)

_AS_ITEMS = OrText(lambda v: [{"role": "user", "content": v}] if isinstance(v, str) else v)


class TextFormat(Part):
    """The format of an answer."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = "answer"
    definition: Json | None = Field(default=None, alias="schema")

    def read(self) -> Json | None:
        if self.type == "json_schema" and self.definition is None:
            raise InputError("text.format: `schema` is missing")
        return (
            None if self.type == "text" else self_contained(self.definition or {"type": "object"})
        )


class TextOptions(Part):
    """A request's `text`."""

    format: TextFormat = TextFormat()


class ReasoningOptions(Part):
    """A request's `reasoning`."""

    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {"mode": ["standard"]}

    effort: Effort | None = None
    summary: Literal["auto", "concise", "detailed"] | None = None
    context: Literal["auto", "current_turn", "all_turns"] | None = None


class CacheOptions(Part):
    """A request's `prompt_cache_options`."""

    prewarm: bool = False


class ResponsesBody(RequestOptions):
    """The body of a request for a response, or to count its input."""

    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {
        "background": [False],
        "top_logprobs": [0],
        **dict.fromkeys(["conversation", "prompt", "moderation"], ()),
    }

    input: Annotated[tuple[InputItem, ...], _AS_ITEMS] = ()
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    metadata: dict[str, str] = Field(default_factory=dict)
    include: tuple[str, ...] = ()
    max_output_tokens: int | None = Field(default=None, ge=1)
    reasoning: ReasoningOptions = ReasoningOptions()
    text: TextOptions = TextOptions()
    tools: tuple[Tool, ...] = ()
    tool_choice: Choice = "auto"
    parallel_tool_calls: bool = True
    prompt_cache_options: CacheOptions = CacheOptions()

    @field_validator("include")
    @classmethod
    def _refuse_logprobs(cls, include: tuple[str, ...]) -> tuple[str, ...]:
        if (name := "message.output_text.logprobs") in include:
            raise ValueError(f"`{name}` is not supported")
        return include

    def client_tools(self, items: Sequence[Item]) -> list[ClientTool]:
        """The request's own tools, and then those that the conversation's items have added."""
        own = list(flattened(self.tools))
        names = {tool.spec.name for tool in own}
        added = flattened(t for item in items if isinstance(item, ToolsItem) for t in item.tools)
        return [*own, *{t.spec.name: t for t in added if t.spec.name not in names}.values()]

    def read(self, items: Sequence[Item]) -> GatewayRequest:
        """The request for a whole conversation: the previous response's items, and then `input`."""
        messages = history([Message("system", self.instructions or ""), *(i.read() for i in items)])
        if self.reasoning.context == "current_turn":
            messages = without_earlier_reasoning(messages)
        effort, tools = self.reasoning.effort, self.client_tools(items)
        sampling = self.sampling(
            (),
            max_tokens=self.max_output_tokens,
            thinking=False if effort == "none" else None,
            reasoning_effort=None if effort == "none" else effort,
        )
        offered = offer(tools, self.tool_choice)
        request = Request(
            messages,
            sampling,
            tools=offered.tools,
            tool_choice=offered.choice,
            schema=self.text.format.read(),
        )
        return GatewayRequest(
            self.model,
            request,
            self.stream,
            one_call=not self.parallel_tool_calls,
            prewarm=self.prompt_cache_options.prewarm,
            store=self.store,
            warnings=grammar_warnings(tool.definition for tool in tools),
        )
