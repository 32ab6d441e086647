"""Output validators: functions that accept an answer, change it, or send it back to the model."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from typing_extensions import TypeVar

from hotseat.agents.output import OutputSchema
from hotseat.agents.result import Outcome
from hotseat.tools.context_parameters import with_context
from hotseat.tools.tool import DepsT, ToolContext

T = TypeVar("T", default=Any)


class ValidatorContext(ToolContext[DepsT]):
    """What a validator is given after the answer, if it has a second parameter.

    On the `last_attempt`, an answer that is sent back fails the run.
    """

    last_attempt = False


Validator = (
    Callable[[T], T | Awaitable[T | None] | None]
    | Callable[[T, ValidatorContext[DepsT]], T | Awaitable[T | None] | None]
)


async def validate(
    answer: Outcome,
    validators: Sequence[Validator],
    output_schema: OutputSchema | None,
    context: ValidatorContext,
) -> Outcome:
    """Pass an answer through the validators in order. An `OutputError` says why it will not do.

    A validator is given the text, or the value if there is a schema. It returns None to accept
    that, or what is to take its place.
    """
    for validator in validators:
        call = with_context(validator, answer.value[0] if answer.value else answer.text, context)
        returned = await asyncio.to_thread(call)  # an async function only makes its coroutine
        if inspect.isawaitable(returned):
            returned = await returned
        if returned is not None:
            answer = await asyncio.to_thread(_replaced, answer, returned, output_schema)
    return answer


def _replaced(answer: Outcome, output: object, output_schema: OutputSchema | None) -> Outcome:
    if output_schema and output_schema.fits(text := output_schema.write(output)):
        return replace(answer, text=text, value=(output,))
    if not output_schema and isinstance(output, str):
        return replace(answer, text=output)
    raise TypeError(
        f"a validator returned {output!r:.80}, which is not of the output's type: return None to "
        "accept an answer, or raise OutputError to send it back"
    )
