"""Advances a session: what to do next is read from its log."""

import time
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING

from hotseat.agents.scope import Scope, reason_for
from hotseat.core.errors import HotseatError
from hotseat.core.events import (
    FinishReason,
    ModelFinished,
    ModelStarted,
    PromptProgress,
    ReasoningDelta,
    TextDelta,
    Usage,
)
from hotseat.core.messages import Message
from hotseat.core.model import Model, Request
from hotseat.prompt.layout import conversation
from hotseat.sessions.log import Replied

if TYPE_CHECKING:
    from hotseat.agents.agent import Agent


async def advance(
    agent: "Agent", scope: Scope, system: str, next_speakers: tuple[str, ...] = ()
) -> tuple[FinishReason, str]:
    session = scope.session
    while not isinstance(last := session.log[-1], Replied):
        request = Request(
            conversation(system, session.messages),
            agent.sampling,
            agent=agent.name,
            session=session.id,
            priority=agent.priority,
            next_speakers=next_speakers,
        )
        reply = await _ask(agent.model, request, scope)
        session.append(Replied(reply.message, reply.finish_reason))
    return last.finish_reason, last.message.content


async def _ask(model: Model, request: Request, scope: Scope) -> ModelFinished:
    """Stream one model call into the run, and end it with an event even if it fails."""
    scope.emit(ModelStarted())
    started, waited = time.monotonic(), None
    so_far, finished = Usage(), None
    try:
        async with aclosing(model.stream(request)) as events:
            async for event in events:
                match event:
                    case ModelFinished():
                        finished = event
                        continue
                    case PromptProgress(total, cached, processed):
                        so_far = Usage(total, cached, evaluated_tokens=processed - cached)
                    case TextDelta() | ReasoningDelta() if waited is None:
                        waited = time.monotonic() - started
                scope.emit(event)
        if not finished:
            raise HotseatError("the model's stream ended without a `ModelFinished`")
    except BaseException as error:
        scope.emit(ModelFinished(Message("assistant", ""), reason_for(error), so_far))
        raise
    scope.emit(replace(finished, time_to_first_token=waited))
    return finished
