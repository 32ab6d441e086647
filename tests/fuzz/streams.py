"""What must hold of the readers of a model's reply, whatever bytes they are given."""

import json
from collections import defaultdict
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial

from pydantic import TypeAdapter

from hotseat import HotseatError, Message, ReasoningDelta, TextDelta, ToolDelta, Usage
from hotseat.wire.anthropic.client import MessageReader
from hotseat.wire.json import dumps, read_call
from hotseat.wire.json_replies import respaced, spacing_of
from hotseat.wire.openai.client import ReplyReader
from tests.fuzz.mutation import parsed
from tests.support import replies

_TYPES = {
    kind: TypeAdapter(kind) for kind in (Message, Usage, TextDelta, ReasoningDelta, ToolDelta)
}


def openai(data):
    """A list of chunks is refused with our error, or read alike however its texts are cut."""
    _reads_alike(ReplyReader, parsed(data), _cut_openai)


def anthropic(data):
    """The same, of a list of events."""
    _reads_alike(partial(MessageReader, "them"), parsed(data), _cut_anthropic)


def json_calls(data):
    """Any text is a reply, with or without calls in it, and the same one in pieces of any size."""
    raw = data.decode(errors="replace")
    for options in ({}, {"prompted": True}, {"prompted": True, "cut": True}, {"schema": {}}):
        outcomes = []
        for size in (len(raw) or 1, 1, 2 + len(raw) % 11):
            events = replies.repaired(raw, size, **options)
            message = events[-1].message
            outcomes.append(_without_ids(message))
            if "</think>" not in raw:  # which alone may end a thought that has streamed as text
                assert replies.joined(events) == message.content
        assert outcomes[0] == outcomes[1] == outcomes[2]
        _check_sound(message)
        if spacing := spacing_of(message):
            assert respaced(replace(message, verbatim=""), spacing) == message


def arguments(data):
    """Any text is a call, with a fault or with the arguments that the standard library reads."""
    text = data.decode(errors="surrogateescape")
    call = read_call("f", text)
    _check_sound(Message("assistant", "", calls=(call,)))
    expected = {} if call.fault else json.loads(text.strip() or "{}")
    assert call.arguments == (
        (json.loads(expected) if isinstance(expected, str) else expected) or {}
    )
    assert read_call("f", dumps(call.arguments)).arguments == call.arguments


def _reads_alike(new_reader, chunks, cut):
    def outcome(chunks):
        reader = new_reader()
        deltas = [delta for chunk in chunks for delta in reader.read(chunk)]
        message, joined = reader.message, _joined(deltas)
        for value in (message, reader.usage, *deltas):
            _check_sound(value)
        assert joined.get("text_delta", "") == message.content
        assert joined.get("reasoning_delta", "") == message.reasoning
        assert min(asdict(reader.usage).values()) >= 0
        return _without_ids(message), joined, reader.usage, reader.finish_reason

    if not isinstance(chunks, list):
        return
    try:
        whole = outcome(chunks)
    except HotseatError:
        return
    assert outcome([piece for chunk in chunks for piece in cut(deepcopy(chunk))]) == whole


def _cut_openai(chunk):
    """A chunk as one for each UTF-16 unit of its texts."""
    yield chunk | {"choices": []}
    for choice in chunk.get("choices") or ():
        delta = choice.get("delta") or {}
        for key, other in (("reasoning_content", "reasoning"), ("content", "refusal")):
            for unit in _units(delta.get(key) or delta.get(other) or ""):
                yield {"choices": [{"delta": {key: unit}}]}
        for call in delta.get("tool_calls") or ():
            function, rest = call.get("function") or {}, []
            if isinstance(text := function.get("arguments"), str) and text.strip():
                blank = len(text) - len(text.lstrip())  # alone, that would trail the call before
                first, *rest = _units(text[blank:])
                function["arguments"] = text[:blank] + first
            where = {"index": call.get("index"), "id": call.get("id")}
            for piece in (call, *(where | {"function": {"arguments": unit}} for unit in rest)):
                yield {"choices": [{"delta": {"tool_calls": [piece]}}]}
        yield {"choices": [{"finish_reason": choice.get("finish_reason")}]}


def _cut_anthropic(event):
    if event.get("type") != "content_block_delta":
        yield event
        return
    for key, value in (event.get("delta") or {}).items():
        for unit in _units(value) if isinstance(value, str) else ():
            yield event | {"delta": {key: unit}}


def _units(text):
    data = text.encode("utf-16-le", "surrogatepass")
    return [chr(int.from_bytes(data[at : at + 2], "little")) for at in range(0, len(data), 2)]


def _joined(deltas):
    texts, calls = defaultdict(str), defaultdict(str)
    for delta in deltas:
        if isinstance(delta, ToolDelta):
            calls[delta.index] += delta.arguments
        else:
            texts[delta.type] += delta.text
    return {**texts, **{index: text.strip() for index, text in calls.items() if text.strip()}}


def _without_ids(message):
    """Those that a server leaves out are drawn at random."""
    return replace(message, calls=tuple(replace(call, id="") for call in message.calls))


def _check_sound(value):
    """It is of the types that it declares, and can be stored and sent again."""
    _TYPES[type(value)].validate_json(dumps(asdict(value)).encode(), strict=True)
