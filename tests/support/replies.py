"""Replies as a model writes them, and as they are once repaired."""

import json

from hotseat import FinishReason, Message, ModelFinished, Request, TextDelta, ToolSpec
from hotseat.wire.repair import ReplyRepairer

APPEND = ToolSpec(
    "append",
    "Append a line.",
    {
        "type": "object",
        "properties": {"line": {"type": "string"}, "times": {"type": "integer"}},
        "required": ["line"],
    },
)


def written(name, /, **arguments):
    """A call in the JSON tool-call format."""
    return f"<tool_call>{json.dumps([{'name': name, 'arguments': arguments}])}</tool_call>"


def repaired(raw, size=1, *, prompted=False, cut=False, tools=(APPEND,), **fields):
    """The events of a reply that arrives in pieces of `size` characters."""
    repairer = ReplyRepairer(Request((), tools=tools, **fields), prompted=prompted)
    pieces = (TextDelta(raw[at : at + size]) for at in range(0, len(raw), size))
    events = [event for piece in pieces for event in repairer.read(piece)]
    reason = FinishReason.LENGTH if cut else FinishReason.COMPLETED
    return [*events, *repairer.finish(ModelFinished(Message("assistant", raw), reason))]


def joined(events, kind="text_delta"):
    return "".join(event.text for event in events if event.type == kind)


def calls_of(events):
    return [(call.name, call.fault or call.arguments) for call in events[-1].message.calls]


def slips(events):
    return [slip for event in events if event.type == "reply_repaired" for slip in event.slips]
