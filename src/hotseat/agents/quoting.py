"""The step of the agent loop that checks an answer's quotations, and may send it back."""

import asyncio
from dataclasses import replace

from hotseat.agents.context import RunContext
from hotseat.agents.limits import send_back
from hotseat.agents.request import RequestBuilder
from hotseat.agents.result import Outcome
from hotseat.core.events import FinishReason
from hotseat.core.model import ModelInfo
from hotseat.quotations.check import CheckedAnswer, check_json, check_text
from hotseat.quotations.retry import retry_prompt
from hotseat.quotations.sources import parts_in, sources_in
from hotseat.sessions.entries import RetryPrompt
from hotseat.sessions.turn_state import Step

_ROLES = 32  # tokens that a template may put around two messages
_NO_FIELD = (
    "no quotation is checked, since the schema has no field for one: give it a field of "
    '{"format": "quotation"}, or in Python of `Quotation`'
)


async def check_quotations(
    answer: Outcome, builder: RequestBuilder, run_context: RunContext, *, may_retry: bool
) -> Outcome | RetryPrompt:
    """Return the answer with its quotations checked, or the prompt that has it written again.

    An answer that cannot be sent back is accepted, with its wrong quotations marked as such.
    """
    turn, output_schema = run_context.conversation.turn_state, builder.output_schema
    schema = output_schema.schema if output_schema else None
    constraints, settings = run_context.constraints, builder.agent.settings
    is_wanted = (settings.quotations or constraints.quotations) and not constraints.quiet
    must_quote = is_wanted and not constraints.decides
    # A mode's own schema has no field for quotations, but its notes may have some.
    in_strings = is_wanted and constraints.decides
    if not (output_schema or must_quote):
        return answer
    if must_quote and output_schema and not output_schema.has_quotations:
        run_context.warn_once(_NO_FIELD)
    sources = sources_in(run_context.session._log)

    def check() -> tuple[CheckedAnswer, Outcome]:
        if not output_schema:
            return check_text(answer.text, sources), answer
        checked = check_json(answer.text, output_schema.schema, sources, in_strings=in_strings)
        return checked, replace(answer, value=(output_schema.read(checked.text),))

    try:
        checked, answer = await asyncio.to_thread(check)
    except ValueError as invalid:  # without the marks that the model had written
        return send_back(turn, f"does not fit the schema: {invalid}", "Write no marks.", final=True)
    lacks_one = bool(sources) and not (output_schema or checked.quotations)
    is_wrong = lacks_one or not all(one.found for one in checked.quotations)
    if is_wrong and may_retry and answer.finish_reason is FinishReason.COMPLETED:
        asked = run_context.conversation.last_input
        assert asked
        assert isinstance(turn.last, Step)
        model = ModelInfo.of(builder.agent.model)
        retry = await asyncio.to_thread(
            retry_prompt,
            turn.last.reply.message,
            checked.quotations,
            schema,
            parts_in(asked.message, sources) or sources,
            constrains=schema is None or bool(model.prefill),  # a provider may cache by schema
            insists=bool(model.is_tiny or turn.retries),
        )
        if await _has_room(retry, builder, run_context):
            return retry
    if lacks_one:
        run_context.warn(f"the answer of {run_context.name} has no quotation to support it")
    return replace(answer, text=checked.text, quotations=checked.quotations)


async def _has_room(retry: RetryPrompt, builder: RequestBuilder, run_context: RunContext) -> bool:
    """Whether a retry fits without a compaction, which might leave out what is to be quoted."""
    plan = run_context.conversation.history.compacted
    tokens = await builder.count(builder.request(plan, await builder.insertions(plan)))
    budget = builder.agent.context_budget(run_context.constraints.max_context)
    return (
        tokens + await builder.size(retry.message.content) + budget.wanted + _ROLES <= budget.window
    )
