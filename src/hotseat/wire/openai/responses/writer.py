"""Writes a reply as a response, or as its stream of events."""

import itertools
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from hotseat.core.events import TextDelta, Usage
from hotseat.core.messages import Json, ToolCall
from hotseat.wire.openai.parts import arguments_text, custom_input
from hotseat.wire.openai.responses.items import encoded_reasoning
from hotseat.wire.openai.responses.request import ResponsesBody
from hotseat.wire.openai.responses.tools import ClientTool
from hotseat.wire.openai.server import ChatWriter
from hotseat.wire.served.response import GatewayReply, Problem, Words, event

RESPONSE_ID = re.compile(r"resp_[0-9a-f]{40}")
_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{40})_\d+")
# For each type of call: the field that is streamed, and the name of its events.
_STREAMED = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}

_Kind = Literal["output_text", "reasoning_text", "summary_text"]


def response_of(item_id: str) -> str:
    """The id of the response that has an item in its output, or "" if the id is not one of ours."""
    return f"resp_{found[1]}" if (found := _ITEM_ID.fullmatch(item_id)) else ""


@dataclass
class _TextItem:
    """A message or a reasoning item, with one part of some `kind`."""

    id: str
    index: int
    kind: _Kind
    pieces: list[str] = field(default_factory=list)

    @property
    def part(self) -> Json:
        extra: Json = {"annotations": [], "logprobs": []} if self.kind == "output_text" else {}
        return {"type": self.kind, "text": "".join(self.pieces), **extra}

    @property
    def place(self) -> Json:
        """The fields by which an event names the part."""
        within = "summary_index" if self.kind == "summary_text" else "content_index"
        return {"item_id": self.id, "output_index": self.index, within: 0}

    def fields(self, status: str, *, encoded: bool = False) -> Json:
        parts = [self.part] if self.pieces else []
        head = {"id": self.id, "status": status}
        if self.kind == "output_text":
            return head | {"type": "message", "role": "assistant", "content": parts}
        where = "summary" if self.kind == "summary_text" else "content"
        item: Json = head | {"type": "reasoning", "summary": [], where: parts}
        if encoded:
            item["encrypted_content"] = encoded_reasoning(self.part["text"])
        return item


class ResponseWriter:
    """The `ReplyWriter` for the Responses format.

    Clients that ask for a summary of the reasoning show nothing else, so they get all of the
    reasoning as its summary.
    """

    def __init__(self, body: ResponsesBody, tools: Iterable[ClientTool]) -> None:
        self._key = secrets.token_hex(20)
        self._body = body
        self._tools = {tool.spec.name: tool for tool in tools}
        self._encoded = "reasoning.encrypted_content" in body.include
        self._reasoning: _Kind = "summary_text" if body.reasoning.summary else "reasoning_text"
        self._head = {"id": f"resp_{self._key}", "created_at": int(time.time()), **_echo(body)}
        self._numbers = itertools.count()
        self._streamed: list[_TextItem] = []

    @staticmethod
    def error(problem: Problem) -> Json:
        return ChatWriter.error(problem)

    def whole(self, reply: GatewayReply) -> Json:
        """The finished response. After a stream's words, it is the one that `closing` sends."""
        texts = list(self._streamed)
        said: list[tuple[_Kind, str]] = [
            (self._reasoning, reply.message.reasoning),
            ("output_text", reply.message.content),
        ]
        for kind, text in () if texts else said:
            if text:
                texts.append(self._text_item(kind, len(texts), [text]))
        cut = reply.cut and not self._body.prompt_cache_options.prewarm
        output = [item.fields("completed", encoded=self._encoded) for item in texts]
        if cut and output:
            output[-1]["status"] = "incomplete"
        output += (self._call(call, at) for at, call in enumerate(reply.message.calls, len(texts)))
        return self._response(
            "incomplete" if cut else "completed",
            output=output,
            incomplete_details={"reason": "max_output_tokens"} if cut else None,
            usage=_usage(reply.usage),
            **reply.extension,
        )

    def opening(self) -> str:
        return self._event("created", response=self._response("in_progress")) + self.ping()

    def ping(self) -> str:
        """An event and not a comment, since Codex gives up on a stream that has only comments."""
        return self._event("in_progress", response=self._response("in_progress"))

    def words(self, delta: Words) -> str:
        kind = "output_text" if isinstance(delta, TextDelta) else self._reasoning
        events = list[str]()
        if not self._streamed or self._streamed[-1].kind != kind:
            for last in self._streamed[-1:]:
                events += self._end(last, last.fields("completed", encoded=self._encoded))
            self._streamed.append(item := self._text_item(kind, len(self._streamed), []))
            events.append(self._item_event("added", item.index, item.fields("in_progress")))
            events.append(self._part_event("added", item))
        self._streamed[-1].pieces.append(delta.text)
        return "".join([*events, self._text_event("delta", self._streamed[-1], delta=delta.text)])

    def closing(self, reply: GatewayReply) -> str:
        response, events = self.whole(reply), list[str]()
        for last in self._streamed[-1:]:
            events += self._end(last, response["output"][last.index])
        for index in range(len(self._streamed), len(response["output"])):
            events += self._at_once(index, response["output"][index])
        return "".join([*events, self._event(response["status"], response=response)])

    def failure(self, problem: Problem) -> str:
        """Two events. The `openai` package raises at the first, and Codex reads the second."""
        error = self.error(problem)["error"]
        fields = {"code": error["code"], "message": error["message"], "param": None, "error": error}
        first = event({"type": "error", "sequence_number": next(self._numbers), **fields}, "error")
        usual = "server_error" if problem.status >= 500 else "invalid_prompt"
        code = "rate_limit_exceeded" if problem.status == 429 else usual
        failed = self._response("failed", error={"code": code, "message": error["message"]})
        return first + self._event("failed", response=failed)

    def _response(self, status: str, **fields: object) -> Json:
        unknown: Json = {"output": [], "error": None, "incomplete_details": None, "usage": None}
        return self._head | {"status": status} | unknown | fields

    def _text_item(self, kind: _Kind, index: int, pieces: list[str]) -> _TextItem:
        prefix = "msg" if kind == "output_text" else "rs"
        return _TextItem(f"{prefix}_{self._key}_{index}", index, kind, pieces)

    def _call(self, call: ToolCall, index: int) -> Json:
        """A call as an item of its tool's type. The client refuses one of an unknown tool."""
        item: Json = {"id": f"fc_{self._key}_{index}", "call_id": call.id, "status": "completed"}
        tool = self._tools.get(call.name)
        if tool and tool.definition.type == "tool_search":
            search = {"type": "tool_search_call", "execution": "client"}
            return item | search | {"arguments": call.arguments}
        item["name"] = tool.definition.name if tool else call.name
        if tool and tool.namespace:
            item["namespace"] = tool.namespace
        if tool and tool.definition.type == "custom":
            return item | {"type": "custom_tool_call", "input": custom_input(call)}
        return item | {"type": "function_call", "arguments": arguments_text(call)}

    def _at_once(self, index: int, item: Json) -> Iterator[str]:
        """All the events of an item that is already complete."""
        begun = item | {"status": "in_progress"}
        if item["type"] in _STREAMED:
            name, events = _STREAMED[item["type"]]
            place = {"item_id": item["id"], "output_index": index}
            yield self._item_event("added", index, begun | {name: ""})
            yield self._event(f"{events}.delta", **place, delta=item[name])
            yield self._event(f"{events}.done", **place, name=item["name"], **{name: item[name]})
        else:
            yield self._item_event("added", index, begun)
        yield self._item_event("done", index, item)

    def _end(self, item: _TextItem, fields: Json) -> Iterator[str]:
        yield self._text_event("done", item, text=item.part["text"])
        yield self._part_event("done", item)
        yield self._item_event("done", item.index, fields)

    def _item_event(self, stage: str, index: int, item: Json) -> str:
        return self._event(f"output_item.{stage}", output_index=index, item=item)

    def _part_event(self, stage: str, item: _TextItem) -> str:
        name = "reasoning_summary_part" if item.kind == "summary_text" else "content_part"
        return self._event(f"{name}.{stage}", **item.place, part=item.part)

    def _text_event(self, stage: str, item: _TextItem, **text: str) -> str:
        name = "reasoning_summary_text" if item.kind == "summary_text" else item.kind
        extra: Json = {"logprobs": []} if item.kind == "output_text" else {}
        return self._event(f"{name}.{stage}", **item.place, **text, **extra)

    def _event(self, name: str, /, **fields: object) -> str:
        type = f"response.{name}"
        return event({"type": type, "sequence_number": next(self._numbers), **fields}, type)


def _echo(body: ResponsesBody) -> Json:
    """The fields of a request that its response repeats."""
    plain = {"model", "instructions", "previous_response_id", "store", "metadata", "tool_choice"}
    plain |= {"max_output_tokens", "temperature", "top_p", "parallel_tool_calls", "reasoning"}
    nested = body.model_dump(
        mode="json", include={"tools", "text"}, by_alias=True, exclude_none=True
    )
    fixed = {"object": "response", "background": False, "truncation": "disabled"}
    return fixed | body.model_dump(mode="json", include=plain) | nested


def _usage(usage: Usage) -> Json:
    """Usage in this format. No model reports its reasoning tokens apart from the others."""
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
