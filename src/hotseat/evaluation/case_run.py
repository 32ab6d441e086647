"""Runs one case in a fresh session, and grades what comes of it."""

import asyncio
import time
from collections.abc import Iterator

from hotseat.agents.context import describe
from hotseat.agents.result import Result
from hotseat.agents.run import Listener
from hotseat.agents.runnable import Runnable
from hotseat.core import errors
from hotseat.core.events import (
    Event,
    FinishReason,
    ModelStarted,
    RunFinished,
    ToolFinished,
    ToolRequested,
)
from hotseat.core.messages import ToolCall
from hotseat.core.quotation import Quotation
from hotseat.evaluation.cases import Case
from hotseat.evaluation.grading import (
    Mismatch,
    describe_call,
    grade_answer,
    grade_calls,
    grade_quotations,
)
from hotseat.evaluation.results import CaseResult
from hotseat.quotations.check import check_text
from hotseat.quotations.sources import sources_in
from hotseat.sessions.checkpoint_files import erase_checkpoints
from hotseat.sessions.session import Session
from hotseat.teams.checks import check_failure, workspace_for_checks
from hotseat.tools.builtin.shell import in_shell
from hotseat.tools.toolbox import RESERVED
from hotseat.tools.workspace import Workspace
from hotseat.wire.json import is_json

_ANSWERED = (FinishReason.COMPLETED, FinishReason.LENGTH)
# These say nothing of a model's answers, so they stop the evaluation, and fail no case.
_OUTAGES = {
    kind.__name__: kind
    for kind in (
        errors.BusyError,
        errors.ClosedError,
        errors.DownloadError,
        errors.EngineError,
        errors.InputError,
        errors.ProviderError,
    )
}


async def run_case(
    runnable: Runnable, case: Case, attempt: int, on_event: Listener | None, deps: object
) -> CaseResult:
    """Run a case on an `isolated` runnable. Raise the error of a run that could not be made."""
    workspace = workspace_for_checks({runnable.name: runnable})
    if case.check:
        await workspace.check_sandbox()
    trace, session, started = _Trace(), Session(), time.monotonic()
    run = runnable.stream(
        case.prompt,
        attachments=case.files,
        in_parts=case.in_parts,
        session=session,
        deps=deps,
        on_event=on_event,
    )
    try:
        async with run:
            async for event in run:
                trace.record(event)
    finally:
        await asyncio.to_thread(erase_checkpoints, session.id)
    result, seconds = run.result, time.monotonic() - started
    if outage := trace.outage or _failure_to_start(result):
        raise outage
    calls = [*trace.calls.values()] if case.calls is None else trace.held_calls(result)
    mismatches = [*_grade(case, result, calls, trace.refusal)]
    quotations = result.quotations or await asyncio.to_thread(_unchecked_quotations, result)
    if case.quotations and _ended_well(case, result):
        mismatches += grade_quotations(quotations, result.text)
    if case.check and _ended_well(case, result):
        mismatches += await _run_check(case.check, result.text, workspace)
    return CaseResult(
        case.id,
        attempt,
        case.prompt,
        tuple(mismatches),
        result.text,
        tuple(calls),
        result.finish_reason,
        result.usage,
        seconds,
        quotations,
    )


def _unchecked_quotations(result: Result) -> tuple[Quotation, ...]:
    """Look up what a text answer has in quotes, where the run did not and there are sources."""
    sources = sources_in(result.session._log)
    return (
        check_text(result.text, sources).quotations if sources and not is_json(result.text) else ()
    )


class _Trace:
    """What grading needs from the events of a run, and of the runs inside it."""

    def __init__(self) -> None:
        self.calls: dict[str, ToolCall] = {}
        self.refusal = ""  # what the model was last told of a call that failed
        self.outage: Exception | None = None
        self._last_reply: dict[str, list[str]] = {}  # by run: the ids of its calls

    def record(self, event: Event) -> None:
        match event:
            case ModelStarted():
                self._last_reply[event.run_id] = []
            case ToolRequested(call_id=id):
                self.calls[id] = ToolCall(event.name, event.arguments, id)
                self._last_reply[event.run_id].append(id)
            case ToolFinished(ok=False):
                self.refusal = event.content
            case RunFinished(error_type=str(name)) if name in _OUTAGES:
                self.outage = self.outage or _OUTAGES[name](event.error or name)

    def held_calls(self, result: Result) -> list[ToolCall]:
        """All calls of the replies at which a run has paused, even those that could not be run."""
        held = {c.call_id: ToolCall(c.name, c.arguments, c.call_id) for c in result.pending}
        replies = (ids for ids in self._last_reply.values() if held.keys() & ids)
        calls = (held.get(id) or self.calls[id] for ids in replies for id in ids)
        return [call for call in calls if call.name not in RESERVED]


def _failure_to_start(result: Result) -> Exception | None:
    """The error of a run that failed before any model was asked, as when an MCP server does."""
    failed = result.finish_reason is FinishReason.FAILED and not result.model_calls
    return result.error if failed else None


def _ended_well(case: Case, result: Result) -> bool:
    """Whether the run got as far as the case needs. To give up is one way of making no call."""
    if case.calls is not None and not case._wants_an_answer:
        return result.finish_reason in (*_ANSWERED, FinishReason.PAUSED, FinishReason.UNABLE)
    return result.finish_reason in _ANSWERED and not result.error


def _grade(case: Case, result: Result, calls: list[ToolCall], refusal: str) -> Iterator[Mismatch]:
    if case.calls is not None and (mismatch := grade_calls(case.calls, calls)):
        if not calls:
            instead = result.text if result.text and not result.error else _ending(result)
            got = "\n".join(filter(None, (f"{mismatch.got}, but: {instead}", refusal)))
            mismatch = Mismatch(mismatch.key, mismatch.wanted, got)
        yield mismatch
    elif _ended_well(case, result):
        yield from grade_answer(case, result.text)
    else:
        yield Mismatch("finish_reason", FinishReason.COMPLETED.value, _ending(result))


def _ending(result: Result) -> str:
    """Say why a run has no answer."""
    reason = result.finish_reason.value
    for call in result.pending:
        if call.question is not None:
            return f"{reason}: {call.name} asks a person: {call.question}"
        return (
            f"{reason} at {describe_call(ToolCall(call.name, call.arguments))}, which needs "
            f"approval or could act outside the workspace's copy: `--allow {call.name}`, or "
            "`allow` in Python, lets it run"
        )
    why = [describe(result.error)] if result.error else [one.error for one in result.failures]
    return ": ".join(filter(None, (reason, *why)))


async def _run_check(command: str, answer: str, workspace: Workspace) -> list[Mismatch]:
    workspace = workspace._for_checks()
    done = await workspace.execute(in_shell(command), stdin=answer.encode(), isolated=True)
    failure = check_failure(done)
    return [Mismatch("check", command, failure)] if failure else []
