"""OpenAI's chat format, with the extensions that llama.cpp and other local servers accept."""

import json
from dataclasses import dataclass, field

from hotseat.core.events import Delta, FinishReason, ReasoningDelta, TextDelta, ToolDelta, Usage
from hotseat.core.memo import remembered
from hotseat.core.messages import Image, Json, Message, ToolCall
from hotseat.core.model import Request, ToolSpec
from hotseat.wire.arguments import dumps, read_call
from hotseat.wire.schema import simplified, simplified_parameters


def chat_body(request: Request) -> Json:
    body = request.sampling.model_dump(mode="json", exclude_none=True)
    if "thinking" in body:
        body["chat_template_kwargs"] = {"enable_thinking": body.pop("thinking")}
    if "top_logprobs" in body:
        body["logprobs"] = True
    if request.tools:
        body |= {"tools": [*map(_tool, request.tools)], "tool_choice": request.tool_choice}
    # Given both, llama.cpp follows the schema and so rules out every call.
    if request.schema is not None and (not request.tools or request.tool_choice == "none"):
        schema = {"name": "answer", "schema": simplified(request.schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    names = {call.id: call.name for message in request.messages for call in message.calls}
    return body | {"messages": [_message(message, names) for message in request.messages]}


@remembered
def _tool(tool: ToolSpec) -> Json:
    parameters = simplified_parameters(tool.parameters)
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _message(message: Message, names: dict[str, str]) -> Json:
    content = message.content if message.ok else f"Error: {message.content}"
    fields: Json = {"role": message.role, "content": content}
    if message.images:
        text = [{"type": "text", "text": content}] if content else []
        fields["content"] = [*map(_image, message.images), *text]
    if message.reasoning:
        fields["reasoning_content"] = message.reasoning
    if message.calls:
        fields["tool_calls"] = [*map(call_fields, message.calls)]
    if message.role == "tool":
        fields |= {"tool_call_id": message.call_id, "name": names.get(message.call_id, "")}
    return fields


def _image(image: Image) -> Json:
    url = f"data:{image.media_type};base64,{image.data}"
    return {"type": "image_url", "image_url": {"url": url}}


@remembered
def call_fields(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": dumps(call.arguments)}
    return {"id": call.id, "type": "function", "function": function}


@dataclass
class _Draft:
    """A call that is still arriving."""

    index: object
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def is_whole(self) -> bool:
        last = next(filter(str.strip, reversed(self.arguments)), "")
        try:
            return last.rstrip().endswith("}") and json.loads("".join(self.arguments)) is not None
        except (ValueError, RecursionError):
            return False


class ReplyReader:
    """Turns the chunks of a streamed reply into deltas, and keeps the whole."""

    def __init__(self) -> None:
        self.finish_reason: FinishReason | None = None
        self.usage = Usage()
        self.filtered = False
        self.wants_reasoning_back = False  # servers that use another field refuse this one
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._drafts: list[_Draft] = []

    @property
    def message(self) -> Message:
        cut = self.finish_reason is FinishReason.LENGTH
        calls: dict[str, ToolCall] = {}
        for draft in self._drafts:
            id = "" if draft.id in calls else draft.id
            call = read_call(draft.name, "".join(draft.arguments), id, cut=cut)
            calls[call.id] = call
        text, reasoning = "".join(self._text), "".join(self._reasoning)
        return Message("assistant", text, reasoning, calls=tuple(calls.values()))

    def read(self, chunk: Json) -> list[Delta]:
        deltas: list[Delta] = []
        if usage := chunk.get("usage"):
            self.usage = _usage(usage, chunk.get("timings") or {})
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            if reasoning := delta.get("reasoning_content") or delta.get("reasoning"):
                self._reasoning.append(reasoning)
                self.wants_reasoning_back = "reasoning_content" in delta
                deltas.append(ReasoningDelta(reasoning))
            if text := delta.get("content") or delta.get("refusal"):
                self._text.append(text)
                deltas.append(TextDelta(text, _logprobs(choice)))
            deltas += map(self._read_call, delta.get("tool_calls") or ())
            if reason := choice.get("finish_reason"):
                cut, self.filtered = reason == "length", reason == "content_filter"
                self.finish_reason = FinishReason.LENGTH if cut else FinishReason.COMPLETED
        return deltas

    def _read_call(self, piece: Json) -> ToolDelta:
        function = piece.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments")
        text = json.dumps(arguments) if isinstance(arguments, dict | list) else arguments or ""
        index, id = piece.get("index"), piece.get("id") or ""
        place = self._continued(index, id, name, text)
        if place is None:
            place = len(self._drafts)
            self._drafts.append(_Draft(index, id))
        draft = self._drafts[place]
        draft.id, draft.name = draft.id or id, draft.name or name
        draft.arguments.append(text)
        return ToolDelta(place, draft.name, text)

    def _continued(self, index: object, id: str, name: str, arguments: str) -> int | None:
        """The place of the call that a piece belongs to, unless it begins one.

        Servers number every call 0 or not at all, and leave out, repeat or renew its id and name.
        """
        same = [at for at, draft in enumerate(self._drafts) if index in (None, draft.index)]
        same = [at for at in same if id and self._drafts[at].id == id] or same
        if not same:
            return None
        draft = self._drafts[same[-1]]
        if name and draft.name:
            other = name != draft.name or (id and draft.id and id != draft.id)
            repeats_itself = not arguments and id and id == draft.id
            if other or (not repeats_itself and draft.is_whole()):
                return None
        return same[-1]


def _usage(usage: Json, timings: Json) -> Usage:
    read, written = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    details = usage.get("prompt_tokens_details") or {}
    cached = int(details.get("cached_tokens") or timings.get("cache_n") or 0)
    return Usage(read, cached, written, read - cached)


def _logprobs(choice: Json) -> tuple[tuple[str, float], ...] | None:
    if not (choice.get("logprobs") or {}).get("content"):
        return None
    likeliest = choice["logprobs"]["content"][-1]["top_logprobs"]
    return tuple((option["token"], option["logprob"]) for option in likeliest)
