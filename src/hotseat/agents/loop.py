"""The agent loop.

What to do next is read from the session's log on every pass, so resuming a run is the same as
running it.
"""

import asyncio
from dataclasses import replace
from functools import partial

from hotseat.agents.compaction import Compactor, LimitReached
from hotseat.agents.context import RunContext
from hotseat.agents.limits import limit_reached
from hotseat.agents.model_call import call_model, record_preview
from hotseat.agents.replies import judge_reply
from hotseat.agents.request import RequestBuilder
from hotseat.agents.result import Outcome
from hotseat.agents.spec import AgentSpec
from hotseat.agents.tool_calls import ToolExecutor
from hotseat.core.errors import ContextOverflowError, HotseatError
from hotseat.core.events import FinishReason, ReplyRepaired, ToolRequested
from hotseat.core.model import ModelInfo, ToolChoice
from hotseat.sessions.entries import RetryPrompt
from hotseat.sessions.session import Session
from hotseat.sessions.turn_state import TurnState


async def run_loop(
    agent: AgentSpec,
    run_context: RunContext,
    system: str | None,
    next_speakers: tuple[str, ...] = (),
) -> Outcome:
    """Run tool calls and call the model until there is an answer, a pause or a limit.

    `system` replaces the agent's own system prompt, as a team's does. `next_speakers` are the
    sessions that will run next, whose cached prompts a local model should keep.
    """
    if run_context.dry_run and run_context.dry_run.local_only:
        if not ModelInfo.of(agent.model).prefill:
            return Outcome(FinishReason.ABORTED)
        agent = agent.without_fallbacks()
    try:
        async with asyncio.timeout(agent.settings.max_seconds) as clock:
            async with run_context.tree.model_locks[id(agent.model)]:
                builder = await RequestBuilder.create(agent, run_context, system, next_speakers)
            return await _loop(builder, run_context)
    except TimeoutError:
        if not clock.expired():
            raise
        why = f"no answer after {agent.settings.max_seconds:g} s: raise `max_seconds`"
        return Outcome.stopped(FinishReason.TIME_LIMIT, why)


async def _loop(builder: RequestBuilder, run_context: RunContext) -> Outcome:
    check_limits = partial(_check_limits, builder.agent, run_context)
    # It builds each request, and first shortens the history if that would not fit.
    compactor = Compactor(builder, run_context, check_limits)
    while True:
        turn = run_context.conversation.turn_state
        if turn.open_calls:
            await ToolExecutor(builder, run_context, turn.open_calls).run()
            if turn.open_calls:  # they wait for a person
                return Outcome(FinishReason.PAUSED)
        match await judge_reply(builder, run_context, check_limits) or check_limits():
            case Outcome() as outcome:
                return outcome
            case RetryPrompt() as retry:
                run_context.append(retry)
            case None:
                if ending := await _ask_model(builder, compactor, run_context):
                    return ending


async def _ask_model(
    builder: RequestBuilder, compactor: Compactor, run_context: RunContext
) -> Outcome | None:
    """Build the next request, send it and log the reply. Return an outcome if the run must end."""
    agent, turn, manifest = builder.agent, run_context.conversation.turn_state, None
    try:
        async with run_context.tree.model_locks[id(agent.model)]:
            request, manifest = await compactor.next_request(_tool_choice(turn, agent))
        if isinstance(retry := turn.last, RetryPrompt):
            request = replace(request, schema=retry.schema or request.schema, grammar=retry.grammar)
        if run_context.dry_run:
            return record_preview(builder, request, manifest, run_context)
        reply = await call_model(builder, request, manifest, run_context)
    except LimitReached as limit:
        return limit.outcome
    except HotseatError as error:
        if manifest and compactor.narrow(error, manifest.tokens):
            return None  # the loop asks again, after a compaction
        if turn.last and isinstance(error, ContextOverflowError):
            return Outcome(FinishReason.CONTEXT_LIMIT, error=error)
        raise
    compactor.answered()
    for call, slips in map(builder.toolbox.unwrap_with_slips, reply.calls):
        if slips:
            run_context.emit(ReplyRepaired(tuple(slips)))
        run_context.emit(ToolRequested(call.id, call.name, call.arguments))
    return None


def _check_limits(agent: AgentSpec, run_context: RunContext) -> Outcome | None:
    """The outcome at a limit of the agent's or of its teams', if one has been reached."""
    turn = run_context.conversation.turn_state
    spent = _tokens_spent(turn, run_context.session) if agent.settings.max_total_tokens else 0
    return limit_reached(turn, spent, agent.settings) or run_context.constraints.limit_reached()


def _tokens_spent(turn: TurnState, session: Session) -> int:
    """The tokens that count towards the limit, those of sub-agents included."""
    by_path = session._log.tokens
    return turn.tokens + sum(
        by_path[*session._path, id] for step in turn.counted for id in step.calls
    )


def _tool_choice(turn: TurnState, agent: AgentSpec) -> ToolChoice:
    if isinstance(turn.last, RetryPrompt) and turn.last.final:
        return "none"
    return "auto" if turn.has_called else agent.settings.tool_choice
