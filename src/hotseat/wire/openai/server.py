"""The server's side of OpenAI's chat format: request bodies, replies and errors."""

import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from hotseat.core.errors import InputError
from hotseat.core.events import TextDelta, Usage
from hotseat.core.messages import Json, Message, ToolCall
from hotseat.core.model import Request, Sampling, ToolChoice
from hotseat.core.settings import ONE_OR_MANY
from hotseat.wire.openai.parts import (
    Custom,
    Effort,
    File,
    Function,
    RefusalPart,
    Role,
    arguments_text,
    custom_call,
    custom_input,
    function_call,
    grammar_warnings,
    image_at,
    message_of,
    without_earlier_reasoning,
)
from hotseat.wire.served.history import history, joined
from hotseat.wire.served.request import (
    AS_BLOCKS,
    BY_TYPE,
    TAGGED,
    GatewayRequest,
    Part,
    RequestOptions,
    TextPart,
    ToolOffer,
    self_contained,
)
from hotseat.wire.served.response import GatewayReply, Problem, Words, event

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ImageUrl(Part):
    """An image as a `data:` URL."""

    url: str


class ImagePart(Part):
    """An image in a message."""

    type: Literal["image_url"]
    image_url: ImageUrl


class FilePart(Part):
    """A document in a message."""

    type: Literal["file"]
    file: File

    @property
    def text(self) -> str:
        return self.file.text


class CalledFunction(Part):
    """The name and arguments of a tool call."""

    name: str
    arguments: str | Json = ""


class CalledCustom(Part):
    """The name and input of a custom tool's call."""

    name: str
    input: str = ""


class ChatCall(Part):
    """A tool call in an assistant's message."""

    id: str
    function: CalledFunction

    def read(self) -> ToolCall:
        return function_call(self.function.name, self.function.arguments, self.id)


class ChatCustomCall(Part):
    """A custom tool's call in an assistant's message."""

    id: str
    custom: CalledCustom

    def read(self) -> ToolCall:
        return custom_call(self.custom.name, self.custom.input, self.id)


class ChatMessage(Part):
    """One message of a request."""

    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {"function_call": (), "audio": ()}

    role: Role
    content: Annotated[
        tuple[Annotated[TextPart | ImagePart | FilePart | RefusalPart, TAGGED, BY_TYPE], ...],
        AS_BLOCKS,
    ] = ()
    refusal: str = ""
    reasoning: str = Field("", validation_alias=AliasChoices("reasoning_content", "reasoning"))
    tool_calls: tuple[ChatCall | ChatCustomCall, ...] = ()
    tool_call_id: str = ""

    def read(self) -> Message:
        texts = [part.text for part in self.content if not isinstance(part, ImagePart)]
        images = (image_at(p.image_url.url) for p in self.content if isinstance(p, ImagePart))
        message = message_of(self.role, joined([*texts, self.refusal]), images, self.tool_call_id)
        if self.role != "assistant":
            return message
        calls = tuple(call.read() for call in self.tool_calls)
        return replace(message, reasoning=self.reasoning, calls=calls)


class ChatTool(Part):
    """An entry of `tools`, or a `tool_choice` that names one."""

    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {"type": ["function", "custom"]}

    function: Function | None = None
    custom: Custom | None = None

    @model_validator(mode="after")
    def _check_defined(self) -> Self:
        _ = self.definition
        return self

    @property
    def definition(self) -> Function | Custom:
        if not (definition := self.function or self.custom):
            raise ValueError("it must have `function` or `custom`")
        return definition


class AllowedTools(Part):
    """The tools that may be called, and whether one must be."""

    mode: Literal["auto", "required"] = "auto"
    tools: tuple[ChatTool, ...]


class AllowedToolsChoice(Part):
    """A `tool_choice` that allows only some of the tools."""

    allowed_tools: AllowedTools


class NamedSchema(Part):
    """The `json_schema` of a response format."""

    definition: Json = Field(default_factory=dict, alias="schema")


class ResponseFormat(Part):
    """A request's `response_format`."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: NamedSchema | None = None
    definition: Json | None = Field(default=None, alias="schema")  # llama.cpp's own place for it

    def read(self) -> Json | None:
        schema = self.json_schema.definition if self.json_schema else self.definition
        if self.type == "json_schema" and schema is None:
            raise InputError("response_format: `json_schema` is missing")
        return None if self.type == "text" else self_contained(schema or {"type": "object"})


class StreamOptions(Part):
    """A request's `stream_options`."""

    include_usage: bool = False


class TemplateOptions(Part):
    """The `chat_template_kwargs` that are understood."""

    enable_thinking: bool | None = None
    preserve_thinking: bool = True
    reasoning_effort: Effort | None = None


class ChatBody(RequestOptions):
    """The body of a chat completion request."""

    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {
        "n": [1],
        "logprobs": [False],
        "modalities": [["text"]],
        "functions": [[]],
        **dict.fromkeys(["top_logprobs", "mirostat", "dry_multiplier", "xtc_probability"], (0,)),
        **dict.fromkeys(["min_tokens", "dynatemp_range"], (0,)),
        "typical_p": [1],
        **dict.fromkeys(["audio", "web_search_options", "moderation", "lora"], ()),
        **dict.fromkeys(["grammar", "json_schema", "structured_outputs", "guided_json"], ()),
        **dict.fromkeys(["guided_regex", "guided_choice", "guided_grammar"], ()),
    }

    messages: tuple[ChatMessage, ...] = Field(min_length=1)
    stream_options: StreamOptions | None = None
    max_tokens: int | None = Field(
        None, ge=-1, validation_alias=AliasChoices("max_completion_tokens", "max_tokens")
    )
    stop: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    seed: int | None = None
    presence_penalty: float = Field(default=0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0, ge=-2, le=2)
    repeat_penalty: float | None = Field(
        None, ge=0.01, le=100, validation_alias=AliasChoices("repeat_penalty", "repetition_penalty")
    )
    logit_bias: (
        dict[Annotated[int, Field(ge=0, lt=2**31)], Annotated[float, Field(ge=-100, le=100)]] | None
    ) = None
    reasoning_effort: Effort | None = None
    reasoning_budget_tokens: int | None = Field(
        None,
        ge=-1,
        lt=2**31,
        validation_alias=AliasChoices(
            "reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget"
        ),
    )
    chat_template_kwargs: TemplateOptions = TemplateOptions()
    tools: tuple[ChatTool, ...] = ()
    tool_choice: ToolChoice | ChatTool | AllowedToolsChoice = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat | None = None

    def read(self) -> GatewayRequest:
        offer = self._offer()
        request = Request(
            self._history(),
            self._sampling(),
            tools=offer.tools,
            tool_choice=offer.choice,
            schema=self.response_format.read() if self.response_format else None,
        )
        return GatewayRequest(
            self.model,
            request,
            self.stream,
            one_call=not self.parallel_tool_calls,
            warnings=grammar_warnings(tool.custom for tool in self.tools),
        )

    def writer(self) -> "ChatWriter":
        with_usage = bool(self.stream_options and self.stream_options.include_usage)
        custom = {tool.custom.name for tool in self.tools if tool.custom}
        return ChatWriter(self.model, include_usage=with_usage, custom_tools=custom)

    def _offer(self) -> ToolOffer:
        specs = (tool.definition.spec() for tool in self.tools)
        if isinstance(choice := self.tool_choice, ChatTool):
            return ToolOffer.of(specs, "required", choice.definition.name)
        if isinstance(choice, AllowedToolsChoice):
            names = [tool.definition.name for tool in choice.allowed_tools.tools]
            return ToolOffer.of(specs, choice.allowed_tools.mode, None).allowing(names)
        return ToolOffer.of(specs, choice, None)

    def _history(self) -> tuple[Message, ...]:
        messages = history([message.read() for message in self.messages])
        keep = self.chat_template_kwargs.preserve_thinking
        return messages if keep else without_earlier_reasoning(messages)

    def _sampling(self) -> Sampling:
        """The sampling settings. As in llama.cpp, -1 for a limit, seed or budget means none."""
        thinking, budget = self.chat_template_kwargs.enable_thinking, self.reasoning_budget_tokens
        effort = self.reasoning_effort or self.chat_template_kwargs.reasoning_effort
        if budget == 0 or (thinking is None and effort == "none"):
            thinking = False
        return self.sampling(
            self.stop,
            max_tokens=None if self.max_tokens == -1 else self.max_tokens,
            seed=None if self.seed is None or self.seed == -1 else self.seed % (2**32 - 1),
            presence_penalty=self.presence_penalty or None,
            frequency_penalty=self.frequency_penalty or None,
            repeat_penalty=self.repeat_penalty,
            logit_bias=self.logit_bias or None,
            thinking=thinking,
            reasoning_effort=None if effort == "none" else effort,
            reasoning_budget=budget if budget and budget > 0 else None,
        )


class ChatWriter:
    """The `ReplyWriter` for OpenAI's chat format."""

    def __init__(
        self, model: str, *, include_usage: bool = False, custom_tools: Collection[str] = ()
    ) -> None:
        id = f"chatcmpl-{secrets.token_hex(12)}"
        self._head = {"id": id, "created": int(time.time()), "model": model}
        self._include_usage = include_usage
        self._custom_tools = custom_tools

    @staticmethod
    def error(problem: Problem) -> Json:
        message, code = problem.message, problem.code
        if problem.overflow:  # clients know it by the code, or else by these words
            tokens, window = problem.overflow
            code = "context_length_exceeded"
            message = (
                f"This model's maximum context length is {window} tokens, but the messages "
                f"resulted in {tokens} tokens ({message})"
            )
        usual = "server_error" if problem.status >= 500 else "invalid_request_error"
        kind = _ERROR_TYPES.get(problem.status, usual)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    @staticmethod
    def model(name: str, context: int | None) -> Json:
        """A model's entry in a listing, with its window under OpenRouter's and vLLM's names."""
        fields = {"id": name, "object": "model", "created": 0, "owned_by": "hotseat"}
        return fields | {"context_length": context, "max_model_len": context}

    @classmethod
    def listing(cls, contexts: Mapping[str, int | None]) -> Json:
        return {"object": "list", "data": [cls.model(*one) for one in contexts.items()]}

    def whole(self, reply: GatewayReply) -> Json:
        answer = reply.message
        message: Json = {"role": "assistant", "content": answer.content, "refusal": None}
        if answer.reasoning:
            message["reasoning_content"] = answer.reasoning
        if answer.calls:
            message["tool_calls"] = [*map(self._call, answer.calls)]
            message["content"] = answer.content or None
        choice = {
            "index": 0,
            "message": message,
            "logprobs": None,
            "finish_reason": _finish_reason(reply),
        }
        body = {"object": "chat.completion", "choices": [choice], "usage": _usage(reply.usage)}
        return self._head | body | reply.extension

    def opening(self) -> str:
        return self._delta({"role": "assistant", "content": ""})

    def ping(self) -> str:
        return ": ping\n\n"

    def words(self, delta: Words) -> str:
        field = "content" if isinstance(delta, TextDelta) else "reasoning_content"
        return self._delta({field: delta.text})

    def closing(self, reply: GatewayReply) -> str:
        chunks = [
            self._delta({"tool_calls": [{"index": at, **self._call(call)}]})
            for at, call in enumerate(reply.message.calls)
        ]
        chunks.append(self._delta({}, _finish_reason(reply), **reply.extension))
        if self._include_usage:
            chunks.append(self._chunk([], usage=_usage(reply.usage)))
        return "".join(chunks) + "data: [DONE]\n\n"

    def failure(self, problem: Problem) -> str:
        return event(self.error(problem))

    def _call(self, call: ToolCall) -> Json:
        if call.name in self._custom_tools:
            custom = {"name": call.name, "input": custom_input(call)}
            return {"id": call.id, "type": "custom", "custom": custom}
        function = {"name": call.name, "arguments": arguments_text(call)}
        return {"id": call.id, "type": "function", "function": function}

    def _delta(self, delta: Json, finish_reason: str | None = None, **more: object) -> str:
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": finish_reason}], **more)

    def _chunk(self, choices: list[Json], **more: object) -> str:
        return event({**self._head, "object": "chat.completion.chunk", "choices": choices, **more})


def _finish_reason(reply: GatewayReply) -> str:
    return "length" if reply.cut else "tool_calls" if reply.message.calls else "stop"


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
