"""Stand-ins for the tool names and call ids that providers refuse."""

import hashlib
import re
from dataclasses import replace

from hotseat.core.events import ModelEvent, ModelFinished, ToolDelta
from hotseat.core.messages import Message
from hotseat.core.model import Request

_LONGEST = 64
_SAFE = re.compile(rf"[A-Za-z0-9_-]{{1,{_LONGEST}}}")


def safe(name: str) -> str:
    """The same in every request, so that a provider's cache holds."""
    if _SAFE.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    mark = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{plain[: _LONGEST - len(mark) - 1]}_{mark}"


def with_safe_names(request: Request) -> Request:
    called = {call.name for message in request.messages for call in message.calls}
    if all(map(_SAFE.fullmatch, called.union(tool.name for tool in request.tools))):
        return request

    def renamed(message: Message) -> Message:
        return replace(message, calls=tuple(replace(c, name=safe(c.name)) for c in message.calls))

    tools = tuple(replace(tool, name=safe(tool.name)) for tool in request.tools)
    return replace(request, messages=tuple(map(renamed, request.messages)), tools=tools)


def with_safe_ids(request: Request) -> Request:
    def renumbered(message: Message) -> Message:
        calls = tuple(replace(call, id=safe(call.id)) for call in message.calls)
        return replace(message, calls=calls, call_id=message.call_id and safe(message.call_id))

    return replace(request, messages=tuple(map(renumbered, request.messages)))


def with_real_names(event: ModelEvent, request: Request) -> ModelEvent:
    def real(name: str) -> str:
        return next((tool.name for tool in request.tools if safe(tool.name) == name), name)

    match event:
        case ToolDelta():
            return replace(event, name=real(event.name))
        case ModelFinished(message):
            calls = tuple(replace(call, name=real(call.name)) for call in message.calls)
            return replace(event, message=replace(message, calls=calls))
    return event
