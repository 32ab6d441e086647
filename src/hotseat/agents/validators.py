"""Output validators: functions that accept an answer, change it, or send it back to the model."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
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
    text_validator: Validator | None,
    output_schema: OutputSchema | None,
    context: ValidatorContext,
) -> Outcome:
    """Pass an answer's text through its validator, and then its value through those of its schema.

    Each returns None to accept what it is given, or what is to take its place. An `OutputError`
    says why the answer will not do.
    """
    if text_validator and (text := await _call(text_validator, answer.text, context)) is not None:
        answer = await asyncio.to_thread(_with_text, answer, text, output_schema)
    if not output_schema:
        return answer
    for validator in output_schema.validators:
        assert answer.value
        if (value := await _call(validator, answer.value[0], context)) is not None:
            answer = await asyncio.to_thread(_with_value, answer, value, output_schema)
    return answer


async def _call(validator: Validator, output: object, context: ValidatorContext) -> object:
    call = with_context(validator, output, context)
    returned = await asyncio.to_thread(call)  # an async function only makes its coroutine
    return await returned if inspect.isawaitable(returned) else returned


def _with_text(answer: Outcome, text: object, output_schema: OutputSchema | None) -> Outcome:
    if not isinstance(text, str) or (output_schema and not output_schema.fits(text)):
        raise _wrong_type(text)
    return replace(answer, text=text, value=(output_schema.read(text),) if output_schema else None)


def _with_value(answer: Outcome, value: object, output_schema: OutputSchema) -> Outcome:
    if not output_schema.fits(text := output_schema.write(value)):
        raise _wrong_type(value)
    read = output_schema.read(text)
    if isinstance(value, bool) and not isinstance(read, bool):  # pydantic takes False for 0
        raise _wrong_type(value)
    return replace(answer, text=text, value=(value if isinstance(value, type(read)) else read,))


def _wrong_type(returned: object) -> TypeError:
    return TypeError(
        f"a validator returned {returned!r:.80}, which is not of the output's type: return None to "
        "accept an answer, or raise OutputError to send it back"
    )
