"""Turns a mode's ending into the outcome of the team's run."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hotseat.agents.output import OutputSchema
from hotseat.agents.result import Outcome
from hotseat.core.errors import HotseatError, InputError, StoppedError
from hotseat.core.events import FinishReason
from hotseat.core.text import fenced
from hotseat.sessions.entries import Answer
from hotseat.teams.mode import Actions, Members, TeamEnding, TeamStep
from hotseat.wire.json import dumps, loads

_FINAL_ANSWER = "Give the outcome of the team's work as one answer."
_ERRORS = (FinishReason.FAILED, FinishReason.REJECTED)


def with_output_schema(
    actions: Actions[TeamEnding],
    members: Members,
    output_schema: OutputSchema | None,
    validated: Container[str],
) -> Actions[TeamEnding]:
    """Wrap a mode, adding a last step if its output does not fit the schema.

    This is needed because a mode cannot always know which step is its last. `validated` has the
    texts that have passed the schema's validators, by the time that the mode ends.
    """
    ending = yield from actions
    if not isinstance(ending, TeamEnding):
        raise InputError(f"a mode must return a TeamEnding, not {ending!r}")
    if ending.goal_met is False:
        return ending
    if isinstance(report := ending.output, str):
        if not output_schema or _satisfies(report, output_schema, validated):
            return ending
        instruction = f"The work is over:\n{fenced(report)}\n\n{_FINAL_ANSWER}"
        [closing_answer] = yield TeamStep(
            [*members][:1], instruction=instruction, fresh=True, final=True
        )
        return replace(ending, output=closing_answer)
    final = {answer.speaker: answer for answer in _final_answers(ending)}
    unstructured = [
        name
        for name, answer in final.items()
        if lacks_schema(answer, members, output_schema, validated)
    ]
    if unstructured:
        closing_answers = yield TeamStep(
            unstructured,
            final[unstructured[0]].round,
            instruction=_FINAL_ANSWER,
            hears="none",
            final=True,
        )
        final |= zip(unstructured, closing_answers, strict=True)
        one = isinstance(ending.output, Answer)
        return replace(ending, output=closing_answers[0] if one else [*final.values()])
    return ending


def lacks_schema(
    answer: Answer,
    members: Members,
    output_schema: OutputSchema | None,
    validated: Container[str] = (),
) -> bool:
    """Whether a successful answer does not satisfy the run's schema, or else fit its speaker's."""
    if output_schema:
        return answer.ok and not _satisfies(answer.text, output_schema, validated)
    own = members[answer.speaker]._output_schema
    return answer.ok and own is not None and not own.fits(answer.text)


def _satisfies(text: str, output_schema: OutputSchema, validated: Container[str]) -> bool:
    return output_schema.fits(text) and (text in validated or not output_schema.validators)


def outcome_from(
    ending: TeamEnding,
    answers: Sequence[Answer],
    members: Members,
    output_schema: OutputSchema | None,
    errors: Mapping[str, Exception],
) -> Outcome:
    """Build the run's outcome from a mode's ending.

    If every answer that the ending rests on failed, so does the run, whatever the mode says.
    """
    is_report = isinstance(ending.output, str)
    supporting = _final_answers(ending) or ([] if ending.goal_met and is_report else answers)
    # A mode's own report is worth having even if every turn met a limit.
    failed = [a for a in supporting if not a.ok and (not is_report or a.finish_reason in _ERRORS)]
    if failed and len(failed) == len(supporting):
        return _failure(failed[-1], errors)
    if ending.output == []:
        raise InputError("a mode must end with an output")
    verdict: dict[str, Any] = {"goal_met": ending.goal_met, "score": ending.score}
    if ending.goal_met is False:
        text = _render_output(ending.output, members, None)[0]
        return Outcome(FinishReason.GOAL_UNMET, text, StoppedError(ending.why), **verdict)
    text, value = _render_output(ending.output, members, output_schema)
    # If the goal was met, a truncated answer matters only if it is part of the output.
    truncated = (
        answer for answer in answers if answer.ok and answer.finish_reason is FinishReason.LENGTH
    )
    complete = not any(
        not ending.goal_met or (answer.text and answer.text in text) for answer in truncated
    )
    reason = FinishReason.COMPLETED if complete else FinishReason.LENGTH
    return Outcome(reason, text, value=value, **verdict)


def with_quotations_of(answers: Sequence[Answer], outcome: Outcome) -> Outcome:
    """Give an outcome those of the answers' quotations that its text has, each once."""
    quoted = dict.fromkeys(one for answer in answers for one in answer.quotations)
    # A text's quotation may be a block quote, and stand inside JSON beside structured answers.
    kept = (
        one
        for one in quoted
        if all(
            line in outcome.text or dumps(line)[1:-1] in outcome.text
            for line in one.text.splitlines()
        )
    )
    return replace(outcome, quotations=tuple(kept))


def mark_incomplete(
    outcome: Outcome, ending: TeamEnding, answers: Sequence[Answer], members: Members
) -> Outcome:
    """Mark an outcome `incomplete` if a member's answer is missing.

    A text output also gets a note that names the member.
    """
    # A mode may try a member again, so only its latest answer in a round counts.
    latest = {(answer.speaker, answer.round): answer for answer in answers}
    missing = [a for a in latest.values() if not a.ok or a.finish_reason is FinishReason.INCOMPLETE]
    if not missing:
        return outcome
    unnamed = {answer.speaker: answer for answer in missing if answer not in _final_answers(ending)}
    notes = [] if outcome.value else [_missing_note(answer, members) for answer in unnamed.values()]
    text = "\n\n".join([outcome.text, *notes])
    return replace(outcome, finish_reason=FinishReason.INCOMPLETE, text=text)


def member_failure(name: str, reason: FinishReason, error: Exception) -> Outcome:
    """Turn a member's failure into its team's outcome."""
    if isinstance(error, StoppedError):
        return Outcome.stopped(reason, f"{name}: {error}")
    return Outcome(reason, error=error)


def _missing_note(answer: Answer, members: Members) -> str:
    name = members[answer.speaker].display_name
    if answer.ok:
        return f"(The answer of {name} is incomplete: one of its own members has none.)"
    return f"(No answer from {name} in round {answer.round}: {answer.error})"


def _final_answers(ending: TeamEnding) -> Sequence[Answer]:
    output = ending.output
    if isinstance(output, str):
        return []
    return [output] if isinstance(output, Answer) else output


def _failure(answer: Answer, errors: Mapping[str, Exception]) -> Outcome:
    error_class = HotseatError if answer.finish_reason in _ERRORS else StoppedError
    error = errors.get(answer.speaker) or error_class(answer.error)
    return member_failure(answer.speaker, answer.finish_reason, error)


def _render_output(
    output: Answer | Sequence[Answer] | str, members: Members, output_schema: OutputSchema | None
) -> tuple[str, tuple[Any] | None]:
    """Return the output's text and, if it is structured, its value in a 1-tuple.

    Several answers are listed under their speakers' names, as one JSON object if any of them is
    structured.
    """

    def value(answer: Answer) -> tuple[Any] | None:
        member = members[answer.speaker]
        own = (
            output_schema
            or member._output_schema
            or (OutputSchema({}) if member._structured else None)
        )
        return (own.read(answer.text),) if own and own.fits(answer.text) and answer.ok else None

    if isinstance(output, str):
        return output, (output_schema.read(output),) if output_schema else None
    if isinstance(output, Answer):
        return output.text, value(output)
    values = {answer.speaker: found[0] for answer in output if (found := value(answer))}
    if not values:
        return "\n\n".join(_section(answer, members) for answer in output), None
    plain = {answer.speaker: _json_value(answer, answer.speaker in values) for answer in output}
    return dumps(plain), (plain | values,)


def _json_value(answer: Answer, structured: bool) -> Any:
    if not answer.ok:
        return {"error": answer.error, "finish_reason": str(answer.finish_reason)}
    return loads(answer.text) if structured else answer.text


def _section(answer: Answer, members: Members) -> str:
    body = answer.text if answer.ok else f"(No answer: {answer.error})"
    return f"## {members[answer.speaker].display_name}\n\n{body}"
