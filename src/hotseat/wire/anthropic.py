"""Anthropic's Messages format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hotseat.core.events import Delta, FinishReason, ReasoningDelta, TextDelta, ToolDelta, Usage
from hotseat.core.messages import Json, Message, ProviderState, ToolCall, open_exchange
from hotseat.core.model import Request, ToolSpec
from hotseat.wire.arguments import dumps, read_call
from hotseat.wire.schema import simplified, simplified_parameters

CacheStrategy = Literal["conversation", "instructions", "none"]

_SAMPLING = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "stop": "stop_sequences",
}
_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_ENFORCEABLE = ("type", "description", "enum", "const", "format", "required")
# The field that holds a block's text, in the block and in its deltas.
_TEXT_OF = {"text": "text", "thinking": "thinking", "tool_use": "partial_json"}


def messages_body(
    request: Request,
    *,
    max_tokens: int,
    thinking_budget: int | None = None,
    cache: CacheStrategy = "none",
    cache_ttl: str = "5m",
) -> Json:
    """Whatever provider state the request holds is sent, so it must be the receiver's own."""
    sampling = request.sampling.model_dump(mode="json", exclude_none=True)
    body = {theirs: sampling[ours] for ours, theirs in _SAMPLING.items() if ours in sampling}
    if thinking := _thinking(request, thinking_budget):
        body["thinking"] = thinking
        if thinking["type"] != "disabled":  # these are refused beside it
            body = {key: body[key] for key in body if key not in ("temperature", "top_p", "top_k")}
    body["max_tokens"] = max_tokens + thinking.get("budget_tokens", 0)
    if request.schema is not None and (schema := _closed(simplified(request.schema))):
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    if tools := [*map(_tool, request.tools)]:
        body |= {"tools": tools, "tool_choice": {"type": _CHOICES[request.tool_choice]}}
    if system := [b for m in request.messages if m.role == "system" for b in _texts(m.content)]:
        body["system"] = system
    body["messages"] = turns = _turns(request.messages)

    marked = [] if cache == "none" else (system or tools)[-1:]
    if cache == "conversation":
        asked = [turn["content"] for turn in turns if turn["role"] == "user"]
        # Four markers are allowed. One goes where the last request ended, since the search for a
        # cached prefix looks only a few blocks back, and one after what others share.
        marked += [blocks[-1] for blocks in asked[-2:]] + (asked[0][-2:-1] if asked else [])
    for block in marked:
        block["cache_control"] = {"type": "ephemeral", "ttl": cache_ttl}
    return body


def _thinking(request: Request, budget: int | None) -> Json:
    if not request.sampling.thinking:
        return {} if request.sampling.thinking is None else {"type": "disabled"}
    if request.tools and request.tool_choice == "required":  # the two cannot be combined
        return {}
    if budget is None:
        return {"type": "adaptive"}
    # A budget cannot be switched on in a tool exchange that began without a signed thought.
    unsigned = any(not reply.provider_state for reply in open_exchange(request.messages)[:1])
    return {} if unsigned else {"type": "enabled", "budget_tokens": budget}


def _closed(schema: Json) -> Json | None:
    """A schema as Anthropic enforces them, unless it allows values or keys that it doesn't name."""
    closed = {key: schema[key] for key in _ENFORCEABLE if key in schema}
    if "anyOf" in schema:
        options = [*map(_closed, schema["anyOf"])]
        return {"anyOf": options} if all(options) else None
    if "properties" in schema and not schema.get("additionalProperties"):
        properties = {name: _closed(inner) for name, inner in schema["properties"].items()}
        closed |= {"type": "object", "properties": properties, "additionalProperties": False}
        return closed if all(properties.values()) else None
    if "items" in schema:
        items = _closed(schema["items"])
        return closed | {"type": "array", "items": items} if items else None
    scalar = schema.get("type") in ("string", "integer", "number", "boolean", "null")
    return closed if scalar or "enum" in closed or "const" in closed else None


def _tool(tool: ToolSpec) -> Json:
    parameters = simplified_parameters(tool.parameters)
    return {"name": tool.name, "description": tool.description, "input_schema": parameters}


def _turns(messages: Sequence[Message]) -> list[Json]:
    turns: list[Json] = []
    for message in messages:
        if message.role == "system":
            continue
        role = "assistant" if message.role == "assistant" else "user"
        blocks = _replied(message) if role == "assistant" else list(_asked(message))
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns


def _asked(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        result = {"tool_use_id": message.call_id, "is_error": not message.ok}
        content = message.content if message.content.strip() else "(nothing)"
        yield {"type": "tool_result", "content": content, **result}
        return
    for image in message.images:
        source = {"type": "base64", "media_type": image.media_type, "data": image.data}
        yield {"type": "image", "source": source}
    shared = max(message.breakpoints, default=0)
    yield from _texts(message.content[:shared], message.content[shared:])


def _replied(message: Message) -> list[Json]:
    blocks = [*_texts(message.content), *map(tool_use, message.calls)]
    if blocks and message.provider_state:  # a reply may not consist of thoughts alone
        for thought in message.provider_state.parts:
            blocks.insert(min(thought["at"], len(blocks) - 1), thought["block"])
    return blocks


def tool_use(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}


def _texts(*texts: str) -> list[Json]:
    """A blank block is refused."""
    return [{"type": "text", "text": text} for text in texts if text.strip()]


@dataclass
class _Block:
    """A part of a reply that is still arriving."""

    start: Json
    place: int  # how many of its kind came before it
    pieces: list[str] = field(default_factory=list)
    signature: str = ""

    @property
    def kind(self) -> str:
        return str(self.start["type"])

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def add(self, fields: Json) -> list[Delta]:
        self.signature += fields.get("signature") or ""
        if not (piece := fields.get(_TEXT_OF.get(self.kind, ""))):
            return []
        self.pieces.append(piece)
        if self.kind == "tool_use":
            return [ToolDelta(self.place, self.start["name"], piece)]
        return [TextDelta(piece) if self.kind == "text" else ReasoningDelta(piece)]

    def sealed(self) -> Json | None:
        """The block as it must be sent back, if it is a whole thought."""
        if self.kind == "thinking" and self.signature:
            return {"type": "thinking", "thinking": self.text, "signature": self.signature}
        return self.start if self.kind == "redacted_thinking" else None


class MessageReader:
    """Turns the events of a streamed reply into deltas, and keeps the whole."""

    def __init__(self, provider: str) -> None:
        self.finish_reason: FinishReason | None = None
        self._provider = provider
        self.stop_reason = ""
        self._blocks: dict[int, _Block] = {}
        self._counts: dict[str, int] = {}

    @property
    def filtered(self) -> bool:
        return self.stop_reason == "refusal"

    @property
    def usage(self) -> Usage:
        fresh, stored, cached, written = (
            self._counts.get(f"{kind}_tokens", 0)
            for kind in ("input", "cache_creation_input", "cache_read_input", "output")
        )
        return Usage(fresh + stored + cached, cached, written, fresh + stored)

    @property
    def message(self) -> Message:
        cut = self.finish_reason is FinishReason.LENGTH
        calls = tuple(
            read_call(b.start["name"], b.text or dumps(b.start["input"]), b.start["id"], cut=cut)
            for b in self._of("tool_use")
        )
        thoughts = tuple(
            {"at": at, "block": sealed}
            for at, block in self._blocks.items()
            if (sealed := block.sealed())
        )
        state = ProviderState(self._provider, thoughts, bool(self._of("redacted_thinking")))
        text, reasoning = ("".join(b.text for b in self._of(kind)) for kind in ("text", "thinking"))
        return Message(
            "assistant", text, reasoning, calls=calls, provider_state=state if thoughts else None
        )

    def read(self, event: Json) -> list[Delta]:
        match event:
            case {"type": "message_start", "message": {"usage": usage}}:
                self._count(usage)
            case {"type": "content_block_start", "index": int(at), "content_block": start}:
                self._blocks[at] = _Block(start, len(self._of(start["type"])))
                return self._blocks[at].add(start)
            case {"type": "content_block_delta", "index": at, "delta": delta}:
                return self._blocks[at].add(delta)
            case {"type": "message_delta", "delta": delta}:
                self.stop_reason = delta.get("stop_reason") or self.stop_reason
                self._count(event.get("usage") or {})
            case {"type": "message_stop"}:
                cut = self.stop_reason in ("max_tokens", "model_context_window_exceeded")
                self.finish_reason = FinishReason.LENGTH if cut else FinishReason.COMPLETED
        return []

    def _count(self, usage: Json) -> None:
        self._counts |= {kind: count for kind, count in usage.items() if isinstance(count, int)}

    def _of(self, kind: str) -> list[_Block]:
        return [block for block in self._blocks.values() if block.kind == kind]
