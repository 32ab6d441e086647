"""One model call, as a part of a run."""

import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from hotseat.agents.assembly import Assembly
from hotseat.agents.scope import Scope, reason_for
from hotseat.core.errors import HotseatError
from hotseat.core.events import (
    DraftDelta,
    Manifest,
    ModelEvent,
    ModelFinished,
    ModelStarted,
    PromptProgress,
    Setback,
    TextDelta,
    Usage,
)
from hotseat.core.messages import Message, ToolCall, new_call_id
from hotseat.core.model import Request
from hotseat.sessions.entries import Replied


async def ask(assembly: Assembly, request: Request, manifest: Manifest, scope: Scope) -> Message:
    """Stream a reply into the run and its log."""

    def tell(event: ModelEvent) -> None:
        if isinstance(event, TextDelta) and request.schema is not None:
            scope.emit(DraftDelta(event.text))
        else:
            scope.emit(event)

    finished = await _stream(assembly, request, manifest, scope, tell)
    message = _with_unique_ids(finished.message, scope.session.journal.call_ids)
    try:
        await scope.session.commit(Replied(message, finished.finish_reason, finished.usage))
    finally:
        scope.emit(replace(finished, message=message))
    return message


async def ask_aside(
    assembly: Assembly, request: Request, manifest: Manifest, scope: Scope
) -> Message:
    """It counts as one of the run's model calls, but its text is no answer, and is not sent."""

    def tell(event: ModelEvent) -> None:
        if isinstance(event, Setback):
            scope.emit(replace(event, discard=False))

    scope.emit(finished := await _stream(assembly, request, manifest, scope, tell))
    return finished.message


async def _stream(
    assembly: Assembly,
    request: Request,
    manifest: Manifest,
    scope: Scope,
    tell: Callable[[ModelEvent], None],
) -> ModelFinished:
    """The end of a call that fails is sent here. The caller must send the one that is returned."""
    scope.emit(ModelStarted(manifest))
    started, waited = time.monotonic(), None
    so_far, wasted, finished = Usage(), Usage(), None
    try:
        async with aclosing(assembly.agent.caller.stream(request)) as events:
            async for event in events:
                if isinstance(event, ModelFinished):
                    finished = event
                    continue
                if isinstance(event, PromptProgress):
                    read = event.processed - event.cached
                    so_far = Usage(event.total, event.cached, evaluated_tokens=read)
                elif isinstance(event, Setback):
                    wasted += Usage(evaluated_tokens=so_far.evaluated_tokens)
                    so_far, waited = Usage(), None
                    event = replace(
                        event, manifest=await assembly.manifest_after(event, request, manifest)
                    )
                elif waited is None:
                    waited = time.monotonic() - started
                tell(event)
        if not finished:
            raise HotseatError("the model's stream ended without a `ModelFinished`")
    except BaseException as error:
        scope.emit(ModelFinished(Message("assistant", ""), reason_for(error), so_far + wasted))
        raise
    return replace(finished, time_to_first_token=waited)


def _with_unique_ids(reply: Message, taken: set[str]) -> Message:
    """Some servers number the calls of every reply from 0, but a decision names only the id."""
    calls: dict[str, ToolCall] = {}
    for call in reply.calls:
        id = call.id if call.id and call.id not in taken and call.id not in calls else new_call_id()
        calls[id] = replace(call, id=id)
    return replace(reply, calls=tuple(calls.values()))
