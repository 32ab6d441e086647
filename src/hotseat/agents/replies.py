"""The step of the agent loop that judges a reply: by its schema, its quotations and validators."""

import asyncio
from collections.abc import Callable

from hotseat.agents.context import RunContext
from hotseat.agents.limits import MAX_RETRIES, check_reply, send_back
from hotseat.agents.request import RequestBuilder
from hotseat.agents.result import Outcome
from hotseat.agents.validators import ValidatorContext, validate
from hotseat.core.errors import OutputError
from hotseat.core.events import TextDelta
from hotseat.sessions.entries import QuotationsChecked, RetryPrompt


async def judge_reply(
    builder: RequestBuilder, run_context: RunContext, check_limits: Callable[[], Outcome | None]
) -> Outcome | RetryPrompt | None:
    """The run's outcome, a prompt that sends the last reply back, or None if it is no answer."""
    turn, output_schema = run_context.conversation.turn_state, builder.output_schema
    has_quotations = run_context.tree.has_quotations
    if not (output_schema or has_quotations or run_context.text_validator(builder.agent)):
        return check_reply(turn, None)
    # Checking a schema may take a second, which would block the event loop.
    answer = await asyncio.to_thread(check_reply, turn, output_schema)
    if not isinstance(answer, Outcome) or answer.error:
        return answer
    if has_quotations or (output_schema and output_schema.has_quotations):
        from hotseat.agents.quoting import check_quotations  # slow to import

        may_retry = turn.retries < MAX_RETRIES and not check_limits()
        answer = await check_quotations(answer, builder, run_context, may_retry=may_retry)
        if not isinstance(answer, Outcome) or answer.error:
            return answer
    try:
        answer = await _validated(answer, builder, run_context)
    except OutputError as error:
        fault = f"was not accepted: {str(error).removesuffix('.')}"
        return send_back(turn, fault, "Give the whole answer again.", final=False)
    await _accept(answer, run_context)
    return answer


async def _validated(answer: Outcome, builder: RequestBuilder, run_context: RunContext) -> Outcome:
    if run_context.constraints.decides:
        return answer
    context = run_context.tool_context(builder.agent, ValidatorContext)
    context.last_attempt = run_context.conversation.turn_state.retries >= MAX_RETRIES
    return await validate(answer, builder.agent.text_validator, builder.output_schema, context)


async def _accept(answer: Outcome, run_context: RunContext) -> None:
    """Log an answer's quotations, and send its text, which so far has streamed only as a draft."""
    checked = QuotationsChecked(answer.text, answer.quotations)
    is_logged = checked == run_context.conversation.turn_state.checked  # an ended turn is resumed
    if answer.quotations and not is_logged:
        await run_context.commit(checked)
    if not run_context.constraints.quiet:
        run_context.emit(TextDelta(answer.text))
