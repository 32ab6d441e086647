"""The server's side of Anthropic's Messages format: request bodies, replies and errors."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field

from hotseat.core.errors import InputError
from hotseat.core.events import TextDelta, Usage
from hotseat.core.messages import Image, Json, Message, ToolCall
from hotseat.core.model import ReasoningEffort, Request, ToolChoice, ToolSpec
from hotseat.core.text import attached
from hotseat.wire.anthropic.client import tool_use
from hotseat.wire.json import dumps
from hotseat.wire.served.history import history, joined
from hotseat.wire.served.request import (
    AS_BLOCKS,
    BY_TYPE,
    TAGGED,
    UNNAMED,
    GatewayRequest,
    Part,
    RequestOptions,
    TextPart,
    ToolName,
    ToolOffer,
    document_text,
    image,
    self_contained,
)
from hotseat.wire.served.response import GatewayReply, Problem, Words, event

_CHOICES: dict[str, ToolChoice] = {"any": "required", "tool": "required", "none": "none"}
# With any other type, the model decides.
_THINKS = {"enabled": True, "disabled": False, "between_tools": False}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
_SIGNATURE = "hotseat"  # it proves nothing, but clients do not send back a thought that has none


class BlockSource(Part):
    """The data of an image or a document."""

    type: str
    media_type: str = ""
    data: str = ""


class ImageBlock(Part):
    """An image in a message."""

    type: Literal["image"]
    source: BlockSource

    def read(self) -> Image:
        if self.source.type != "base64":
            raise InputError("no URL or file is read: send the image with a `base64` source")
        return image(self.source.media_type, self.source.data)


class DocumentSource(BlockSource):
    """The data of a document, or else its own blocks."""

    content: Annotated[
        tuple[Annotated[TextPart | ImageBlock, TAGGED, BY_TYPE], ...], AS_BLOCKS
    ] = ()


class Document(Part):
    """A document in a message."""

    type: Literal["document"]
    source: DocumentSource
    title: str = ""
    context: str = ""

    @property
    def text(self) -> str:
        source, name = self.source, self.title or UNNAMED
        if source.type == "base64":
            texts = [document_text(source.data, name, source.media_type)]
        elif source.type in ("text", "content"):
            texts = [source.data, *(b.text for b in source.content if isinstance(b, TextPart))]
        else:
            raise InputError("no URL or file is read: send the document with a `base64` source")
        return joined([self.context, attached(name, joined(texts))])


class SearchResult(Part):
    """A passage that a client's search has found."""

    type: Literal["search_result"]
    source: str = ""
    title: str = ""
    content: Annotated[tuple[TextPart, ...], AS_BLOCKS] = ()

    @property
    def text(self) -> str:
        return joined([self.title, self.source, *(block.text for block in self.content)])


class HostedBlock(Part):
    """What a browser shows, or what another server did in an earlier turn. It is read as JSON."""

    model_config = ConfigDict(extra="allow")

    type: Literal[
        "browser_state",
        "server_tool_use",
        "mcp_tool_use",
        "mcp_tool_result",
        "mcp_tool_listing",
        "advisor_tool_result",
        "web_search_tool_result",
        "web_fetch_tool_result",
        "code_execution_tool_result",
        "bash_code_execution_tool_result",
        "text_editor_code_execution_tool_result",
        "tool_search_tool_result",
        "compaction",
        "fallback",
    ]

    @property
    def text(self) -> str:
        return dumps(_readable(self.model_dump()))


def _readable(value: object) -> object:
    """JSON without what only another server can read, or what moves between requests."""
    if isinstance(value, list):
        return [*map(_readable, value)]
    if not isinstance(value, dict):
        return value
    unread = ("encrypted_", "signature", "cache_control")
    if value.get("type") == "base64":
        return {"media_type": value.get("media_type")}
    return {key: _readable(one) for key, one in value.items() if not key.startswith(unread)}


class ToolReference(Part):
    """A tool that a client's tool search has found."""

    type: Literal["tool_reference"]
    tool_name: str

    @property
    def text(self) -> str:
        return f"The tool {self.tool_name} is available."


class Thinking(Part):
    """Earlier reasoning. A redacted block came from another server, and has no readable text."""

    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


class ToolUse(Part):
    """A tool call in an assistant's message."""

    type: Literal["tool_use"]
    id: str
    name: str
    input: Json = Field(default_factory=dict)


_Content = TextPart | ImageBlock | Document | SearchResult | ToolReference | HostedBlock


class ToolResult(Part):
    """A tool's result in a user's message."""

    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[tuple[Annotated[_Content, TAGGED, BY_TYPE], ...], AS_BLOCKS] = ()
    is_error: bool = False


_Block = _Content | Thinking | ToolUse | ToolResult


class InputMessage(Part):
    """One message of a request."""

    role: Literal["user", "assistant", "system"]
    content: Annotated[tuple[Annotated[_Block, TAGGED, BY_TYPE], ...], AS_BLOCKS]

    def read(self) -> Iterator[Message]:
        allowed = {
            "user": _Content | ToolResult,
            "assistant": TextPart | Thinking | ToolUse | HostedBlock,
            "system": TextPart,
        }
        for block in self.content:
            if not isinstance(block, allowed[self.role]):
                raise InputError(f"a `{block.type}` block cannot be in a `{self.role}` message")
        if self.role == "assistant":
            yield self._reply()
        elif self.role == "system":
            yield replace(_user_message(self.content), role="system")
        else:
            yield from self._user_messages()

    def _reply(self) -> Message:
        text = "".join(b.text for b in self.content if isinstance(b, TextPart | HostedBlock))
        reasoning = "".join(b.thinking for b in self.content if isinstance(b, Thinking))
        calls = (ToolCall(b.name, b.input, b.id) for b in self.content if isinstance(b, ToolUse))
        return Message("assistant", text, reasoning, calls=tuple(calls))

    def _user_messages(self) -> Iterator[Message]:
        results = [block for block in self.content if isinstance(block, ToolResult)]
        for result in results:
            message = _user_message(result.content)
            yield replace(message, role="tool", call_id=result.tool_use_id, ok=not result.is_error)
        rest = [block for block in self.content if not isinstance(block, ToolResult)]
        if not results or not all(map(_is_reminder, rest)):
            yield _user_message(rest)
        elif rest:  # as a user's turn it would make templates drop the reasoning before it
            yield replace(_user_message(rest), role="system")


def _user_message(blocks: Sequence[_Block]) -> Message:
    texts = (
        b.text for b in blocks if not isinstance(b, ImageBlock | Thinking | ToolUse | ToolResult)
    )
    within = (
        part for b in blocks for part in (b.source.content if isinstance(b, Document) else [b])
    )
    images = (part.read() for part in within if isinstance(part, ImageBlock))
    return Message("user", joined(texts), images=tuple(images))


def _is_reminder(block: _Block) -> bool:
    return isinstance(block, TextPart) and block.text.startswith("<system-reminder>")


class CustomTool(Part):
    """A tool that the client defines and runs."""

    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {"type": ["custom"]}

    name: ToolName
    description: str = ""
    input_schema: Json
    input_examples: tuple[Json, ...] = ()

    def spec(self) -> ToolSpec:
        examples = (f"Example: {dumps(example)}" for example in self.input_examples)
        return ToolSpec(self.name, joined([self.description, *examples]), self.input_schema)


class Choice(Part):
    """A request's `tool_choice`."""

    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False

    def among(self, tools: Iterable[CustomTool]) -> ToolOffer:
        specs = (tool.spec() for tool in tools)
        named = self.name if self.type == "tool" else None
        return ToolOffer.of(specs, _CHOICES.get(self.type, "auto"), named)


class ThinkingConfig(Part):
    """A request's `thinking`."""

    type: str
    budget_tokens: int = Field(default=0, ge=0)


class OutputFormat(Part):
    """The schema that an answer must fit."""

    type: Literal["json_schema"]
    definition: Json = Field(alias="schema")


class OutputConfig(Part):
    """A request's `output_config`."""

    format: OutputFormat | None = None
    effort: ReasoningEffort | None = None


class CountBody(RequestOptions):
    """The body of a request to count tokens."""

    unsupported: ClassVar[Mapping[str, Sequence[object]]] = {
        "mcp_servers": [[]],
        **dict.fromkeys(["container", "thread", "compaction"], ()),
    }

    messages: tuple[InputMessage, ...] = Field(min_length=1)
    system: Annotated[tuple[TextPart, ...], AS_BLOCKS] = ()
    max_tokens: int | None = Field(default=None, ge=0)
    stop_sequences: tuple[str, ...] = ()
    thinking: ThinkingConfig | None = None
    tools: tuple[CustomTool, ...] = ()
    tool_choice: Choice = Field(default_factory=Choice)
    output_config: OutputConfig = Field(default_factory=OutputConfig)
    output_format: OutputFormat | None = None  # its place while it was in beta

    def read(self) -> GatewayRequest:
        system = [Message("system", block.text) for block in self.system]
        thinking = _THINKS.get(self.thinking.type) if self.thinking else None
        offer = self.tool_choice.among(self.tools)
        format = self.output_config.format or self.output_format
        sampling = self.sampling(
            self.stop_sequences,
            max_tokens=self.max_tokens or None,
            thinking=thinking,
            reasoning_effort=self.output_config.effort,
            reasoning_budget=(self.thinking and self.thinking.budget_tokens) or None,
        )
        request = Request(
            history([*system, *(message for turn in self.messages for message in turn.read())]),
            sampling,
            tools=offer.tools,
            tool_choice=offer.choice,
            schema=self_contained(format.definition) if format else None,
        )
        return GatewayRequest(
            self.model,
            request,
            self.stream,
            one_call=self.tool_choice.disable_parallel_tool_use,
            wants_reasoning=self.thinking is not None and thinking is not False,
            prewarm=self.max_tokens == 0,
        )


class MessagesBody(CountBody):
    """The body of a request for a message."""

    max_tokens: int = Field(ge=0)


def _event(type: str, **fields: object) -> str:
    return event({"type": type, **fields}, type)


class MessageWriter:
    """The `ReplyWriter` for Anthropic's format."""

    def __init__(self, model: str) -> None:
        id = f"msg_{secrets.token_hex(12)}"
        self._head = {"id": id, "type": "message", "role": "assistant", "model": model}
        self._index = -1
        self._open: str | None = None  # the type of the block that is being written

    @staticmethod
    def error(problem: Problem) -> Json:
        message = problem.message
        if problem.overflow:  # clients read both numbers out of exactly these words
            tokens, window = problem.overflow
            message = f"prompt is too long: {tokens} tokens > {window} maximum ({message})"
        usual = "api_error" if problem.status >= 500 else "invalid_request_error"
        kind = _ERROR_TYPES.get(problem.status, usual)
        return {"type": "error", "error": {"type": kind, "message": message}}

    @staticmethod
    def model(name: str, context: int | None) -> Json:
        fields = {"type": "model", "id": name, "display_name": name, "lifecycle": "active"}
        return fields | {"created_at": "1970-01-01T00:00:00Z", "max_input_tokens": context}

    @classmethod
    def listing(cls, contexts: Mapping[str, int | None]) -> Json:
        ends = {
            "first_id": next(iter(contexts), None),
            "last_id": next(reversed([*contexts]), None),
        }
        return {"data": [cls.model(*one) for one in contexts.items()], "has_more": False, **ends}

    def whole(self, reply: GatewayReply) -> Json:
        message, blocks = reply.message, []
        if message.reasoning:
            blocks.append(
                {"type": "thinking", "thinking": message.reasoning, "signature": _SIGNATURE}
            )
        if message.content:
            blocks.append({"type": "text", "text": message.content})
        body = {"content": [*blocks, *map(tool_use, message.calls)], "usage": _usage(reply.usage)}
        return self._head | body | _stop_fields(reply) | reply.extension

    def opening(self) -> str:
        unknown = {"stop_reason": None, "stop_sequence": None, "usage": _usage(Usage())}
        return _event("message_start", message={**self._head, "content": [], **unknown})

    def ping(self) -> str:
        return _event("ping")

    def words(self, delta: Words) -> str:
        kind = "text" if isinstance(delta, TextDelta) else "thinking"
        empty = {"type": kind, kind: ""} | ({"signature": ""} if kind == "thinking" else {})
        start = "" if kind == self._open else self._start(empty)
        return start + self._delta(f"{kind}_delta", **{kind: delta.text})

    def closing(self, reply: GatewayReply) -> str:
        events = []
        for call in reply.message.calls:
            events.append(self._start(tool_use(call) | {"input": {}}))
            events.append(self._delta("input_json_delta", partial_json=dumps(call.arguments)))
        ending = {"delta": _stop_fields(reply), "usage": _usage(reply.usage), **reply.extension}
        events += [self._stop(), _event("message_delta", **ending), _event("message_stop")]
        return "".join(events)

    def failure(self, problem: Problem) -> str:
        return event(self.error(problem), "error")

    def _start(self, block: Json) -> str:
        stop = self._stop()
        self._index, self._open = self._index + 1, block["type"]
        return stop + _event("content_block_start", index=self._index, content_block=block)

    def _delta(self, type: str, **fields: str) -> str:
        return _event("content_block_delta", index=self._index, delta={"type": type, **fields})

    def _stop(self) -> str:
        if not self._open:
            return ""
        stop = _event("content_block_stop", index=self._index)
        if self._open == "thinking":
            return self._delta("signature_delta", signature=_SIGNATURE) + stop
        return stop


def _stop_fields(reply: GatewayReply) -> Json:
    why = "max_tokens" if reply.cut else "tool_use" if reply.message.calls else "end_turn"
    return {"stop_reason": why, "stop_sequence": None}


def _usage(usage: Usage) -> Json:
    """Usage in Anthropic's format, in which `input_tokens` excludes cached tokens."""
    return {
        "input_tokens": usage.input_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.output_tokens,
    }
