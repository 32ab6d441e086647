"""Stop conditions: whether a turn has its answer, or has met a limit. There is no I/O here."""

from collections.abc import Sequence

from hotseat.agents.output import OutputSchema
from hotseat.agents.result import Outcome
from hotseat.agents.settings import AgentSettings
from hotseat.core.errors import OutputError
from hotseat.core.events import FinishReason
from hotseat.core.messages import Message
from hotseat.sessions.entries import ModelReply, RetryPrompt
from hotseat.sessions.turn_state import Step, TurnState
from hotseat.tools.toolbox import REPORT_INABILITY

MAX_RETRIES = 2
_LONGEST_CYCLE = 8


def check_reply(
    turn: TurnState, output_schema: OutputSchema | None
) -> Outcome | RetryPrompt | None:
    """Decide what follows from the last reply, once its calls have results.

    That is the run's outcome, a prompt to try again, or None if the model is simply to be asked
    again.
    """
    if not isinstance(last := turn.last, Step):
        return None
    if last.reply.finish_reason is FinishReason.LOOP:
        if not turn.counted:  # the run that ended on it is being resumed
            return RetryPrompt(Message("user", "Your reply repeated itself. Say each thing once."))
        why = "the reply kept repeating itself: try a higher `temperature` or `repeat_penalty`"
        return Outcome.stopped(FinishReason.LOOP, why)
    if not last.calls:
        return _check_answer(turn, last.reply, output_schema)
    for state in last.calls.values():
        if (done := state.result) and done.name == REPORT_INABILITY.name and done.message.ok:
            reason = done.whole or done.message.content
            return Outcome.stopped(FinishReason.UNABLE, f"the agent gave up: {reason}")
    return None


def send_back(turn: TurnState, fault: str, advice: str, *, final: bool) -> Outcome | RetryPrompt:
    """The prompt that has the model answer again, or the failure once the retries are used up."""
    if turn.retries < MAX_RETRIES:
        return RetryPrompt(Message("user", f"Your reply {fault}. {advice}"), final)
    error = OutputError(f"after {MAX_RETRIES + 1} attempts, the model's last reply {fault}")
    return Outcome(FinishReason.FAILED, error=error)


def limit_reached(turn: TurnState, tokens: int, limits: AgentSettings) -> Outcome | None:
    """The outcome at an agent's limit on repeats, steps or tokens, if one has been reached."""
    if cycle := _cycle(turn.counted, limits.max_repeats):
        results = [state.result for step in cycle for state in step.calls.values() if state.result]
        names = dict.fromkeys(done.name for done in results)
        succeeds = any(result.message.ok for result in results)
        advice = ": if that is polling, raise `max_repeats`" if succeeds else ""
        return Outcome.stopped(
            FinishReason.LOOP,
            f"the same calls of {', '.join(names)} got the same results {limits.max_repeats} times "
            f"in a row{advice}",
        )
    if len(turn.counted) >= limits.max_steps:
        why = f"no answer by step {len(turn.counted)}: raise `max_steps`"
        return Outcome.stopped(FinishReason.STEP_LIMIT, why)
    if limits.max_total_tokens and tokens >= limits.max_total_tokens:
        why = f"no answer after {tokens:,} tokens: raise `max_total_tokens`"
        return Outcome.stopped(FinishReason.TOKEN_LIMIT, why)
    return None


def _check_answer(
    turn: TurnState, reply: ModelReply, output_schema: OutputSchema | None
) -> Outcome | RetryPrompt:
    text, cut = reply.message.content, reply.finish_reason is FinishReason.LENGTH
    if cut and output_schema:
        error = OutputError("the answer was cut before it was complete: raise `max_tokens`")
        return Outcome(FinishReason.LENGTH, error=error)
    if cut or (text.strip() and not output_schema):
        return Outcome(reply.finish_reason, text)
    fault, advice = "was empty", "Write your answer, or your call, after any thinking."
    if output_schema and text.strip():
        try:
            return Outcome(reply.finish_reason, text.strip(), value=(output_schema.read(text),))
        except ValueError as invalid:
            fault, advice = f"does not fit the schema: {invalid}", "Give the answer as JSON alone."
    return send_back(turn, fault, advice, final=bool(text.strip()))


def _cycle(steps: Sequence[Step], repeats: int) -> Sequence[Step]:
    """The last few steps, if the same calls have had the same results `repeats` times in a row."""
    recent = steps[-_LONGEST_CYCLE * repeats :]
    marks = [
        [
            (call.name, call.arguments, (done := step.calls[call.id].result) and done.sha256)
            for call in step.reply.message.calls
        ]
        for step in recent
    ]
    for length in range(1, len(marks) // repeats + 1):
        if any(marks[-length:]) and marks[-length * repeats :] == marks[-length:] * repeats:
            return recent[-length:]
    return ()
