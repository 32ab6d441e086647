"""Replies that are streamed in Anthropic's Messages format."""

from collections import Counter
from dataclasses import dataclass, field

from hotseat.core.events import Delta, FinishReason, ReasoningDelta, TextDelta, ToolDelta, Usage
from hotseat.core.messages import Json, Message, ProviderState, ToolCall
from hotseat.wire.arguments import read_call
from hotseat.wire.chunks import MalformedError, Text, count, label, part, spelt

# The field that holds a block's text, in the block and in its deltas.
_TEXT_OF = {"text": "text", "thinking": "thinking", "tool_use": "partial_json"}
_COUNTS = ("input", "cache_creation_input", "cache_read_input", "output")


@dataclass
class _Block:
    """A part of a reply that is still arriving."""

    kind: str
    name: str
    start: Json
    place: int  # how many of its kind came before it
    text: Text = field(default_factory=Text)
    signature: Text = field(default_factory=Text)

    def add(self, fields: Json) -> list[Delta]:
        self.signature.add(part(fields, "signature", str))
        key = _TEXT_OF.get(self.kind)
        if not key or not (piece := self.text.add(part(fields, key, str))):
            return []
        if self.kind == "tool_use":
            return [ToolDelta(self.place, self.name, piece)]
        return [TextDelta(piece) if self.kind == "text" else ReasoningDelta(piece)]

    def call(self, *, cut: bool) -> ToolCall:
        arguments = str(self.text) or spelt(self.start.get("input"))
        return read_call(self.name, arguments, label(self.start, "id"), cut=cut)

    def sealed(self) -> Json | None:
        """The block as it must be sent back, if it is a whole thought."""
        if self.kind == "thinking" and (signature := str(self.signature)):
            return {"type": self.kind, "thinking": str(self.text), "signature": signature}
        if self.kind == "redacted_thinking":
            return {"type": self.kind, "data": label(self.start, "data")}
        return None


class MessageReader:
    """Turns the events of a streamed reply into deltas, and keeps the whole."""

    def __init__(self, provider: str) -> None:
        self.finish_reason: FinishReason | None = None
        self.stop_reason = ""
        self._provider = provider
        self._blocks: list[_Block] = []
        self._latest: dict[int, _Block] = {}  # by index, which a careless server uses again
        self._kinds: Counter[str] = Counter()
        self._counts = dict.fromkeys(_COUNTS, 0)

    @property
    def filtered(self) -> bool:
        return self.stop_reason == "refusal"

    @property
    def usage(self) -> Usage:
        fresh, stored, cached, written = self._counts.values()
        return Usage(fresh + stored + cached, cached, written, fresh + stored)

    @property
    def message(self) -> Message:
        cut = self.finish_reason is FinishReason.LENGTH
        calls = tuple(block.call(cut=cut) for block in self._of("tool_use"))
        thoughts = tuple(
            {"at": at, "block": sealed}
            for at, block in enumerate(self._blocks)
            if (sealed := block.sealed())
        )
        state = ProviderState(self._provider, thoughts, "redacted_thinking" in self._kinds)
        text, reasoning = (
            "".join(str(block.text) for block in self._of(kind)) for kind in ("text", "thinking")
        )
        return Message(
            "assistant", text, reasoning, calls=calls, provider_state=state if thoughts else None
        )

    def read(self, event: Json) -> list[Delta]:
        match part(event, "type", str), event.get("index"):
            case "message_start", _:
                self._count(part(event, "message", dict))
            case "content_block_start", int(index):
                return self._begin(index, part(event, "content_block", dict))
            case "content_block_delta", int(index) if index in self._latest:
                return self._latest[index].add(part(event, "delta", dict))
            case "content_block_start" | "content_block_delta", _:
                raise MalformedError("the `index` in a reply names no block")
            case "message_delta", _:
                delta = part(event, "delta", dict)
                self.stop_reason = part(delta, "stop_reason", str) or self.stop_reason
                self._count(event)
            case "message_stop", _:
                cut = self.stop_reason in ("max_tokens", "model_context_window_exceeded")
                self.finish_reason = FinishReason.LENGTH if cut else FinishReason.COMPLETED
        return []

    def _begin(self, index: int, start: Json) -> list[Delta]:
        kind = part(start, "type", str)
        self._latest[index] = block = _Block(kind, label(start, "name"), start, self._kinds[kind])
        self._blocks.append(block)
        self._kinds[kind] += 1
        return block.add(start)

    def _count(self, fields: Json) -> None:
        usage = part(fields, "usage", dict)
        for kind in _COUNTS:
            if usage.get(key := f"{kind}_tokens") is not None:
                self._counts[kind] = count(usage, key)

    def _of(self, kind: str) -> list[_Block]:
        return [block for block in self._blocks if block.kind == kind]
