"""Answers a gateway request by running an agent or a team, and presents the run as one reply."""

import asyncio
import json
import re
from collections.abc import Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from hotseat.agents.runnable import Runnable
from hotseat.app.runs import RunRequest, stream_run
from hotseat.core.errors import (
    BusyError,
    ContextOverflowError,
    InputError,
    NotFoundError,
    StoppedError,
)
from hotseat.core.events import (
    ApprovalRequested,
    CacheReport,
    Delta,
    Event,
    FinishReason,
    IndexProgress,
    MemberFailed,
    ModelFinished,
    ModelRetried,
    ModelStarted,
    ModelSwitched,
    PromptProgress,
    ReasoningDelta,
    ReplyRepaired,
    RetryEvent,
    RunFinished,
    RunWarned,
    TextDelta,
    ToolFinished,
    ToolPaused,
    ToolRequested,
    ToolsOffered,
    is_last,
)
from hotseat.core.messages import Message
from hotseat.server.gateway.relay import InProgress, ReplyStream
from hotseat.server.retries import Attempt, Fingerprint
from hotseat.server.service import Service
from hotseat.sessions.session import Session, new_session_id
from hotseat.wire.json import dumps
from hotseat.wire.served.history import GAP
from hotseat.wire.served.request import GatewayRequest
from hotseat.wire.served.response import GatewayReply, Problem, Words

SESSION_KEPT = (
    "the run of an agent or a team is kept as a session, apart from its response: remove the one "
    "in `hotseat.session_id` with `hotseat sessions delete`"
)
_ANSWERED = (FinishReason.COMPLETED, FinishReason.LENGTH, FinishReason.INCOMPLETE)
_UNFINISHED = (FinishReason.FAILED, FinishReason.ABORTED, FinishReason.PAUSED)
_FAILURE_KEYS = {"error", "finish_reason"}
_STATUSES = {FinishReason.REJECTED: 400, FinishReason.FAILED: 502, FinishReason.ABORTED: 503}
# Clients need an overflow's two sizes, which an event carries only in its error message.
_OVERFLOW_SIZES = re.compile(
    r"the prompt is (?:at least )?([\d,]+) tokens and the window ([\d,]*\d)"
)


@dataclass(frozen=True)
class FollowUp:
    """The `messages` that a request adds to an earlier run, which ended at a snapshot."""

    session_id: str
    snapshot_id: str
    messages: tuple[Message, ...]


async def stream_reply(
    service: Service,
    runnable: Runnable,
    gateway_request: GatewayRequest,
    fingerprint: Fingerprint,
    follow_up: FollowUp | None = None,
) -> ReplyStream:
    """Run an agent or a team on the client's messages, and yield its reply.

    A request is a new stored session with the client's history, unless it is the first follow-up of
    a session's last turn. A retry resumes its turn.
    """
    request = gateway_request.request
    if request.tools and request.tool_choice != "none":
        raise InputError(
            f"`{runnable.name}` calls only its own tools: send none, or name a model to have yours "
            "called"
        )
    if gateway_request.prewarm:
        raise InputError(
            f"`{runnable.name}` makes its own prompts: name a model, or use `hotseat warm`"
        )
    session_id = await _session_to_follow(service, runnable, follow_up) or new_session_id()
    async with service.retries.attempt(fingerprint, session_id) as attempt:
        if follow_up and follow_up.session_id != attempt.session_id:
            follow_up = None
        turns = 0 if attempt.first else await _turns_begun(service, attempt.session_id, follow_up)
        if turns > 1:
            message = f"this request has been run, and its session {attempt.session_id} has gone on"
            yield Problem(409, message, repeatable=False)
            return
        if attempt.answered and (ended := await _earlier_failure(service, attempt.session_id)):
            yield ended
            return
        run_request = RunRequest(attempt.session_id, agent=runnable.name, schema=request.schema)
        if not turns:
            # Reasoning in the history is dropped: it is the gateway's own account of an earlier
            # run.
            messages = follow_up.messages if follow_up else request.messages
            run_request = replace(
                run_request, messages=[replace(m, reasoning="") for m in messages]
            )
        builder = _ReplyBuilder(
            gateway_request, runnable, has_side_effects=not run_request.messages
        )
        async with aclosing(stream_run(service.runs, run_request, asyncio.Event())) as events:
            async for event in events:
                if is_last(event) and event.finish_reason is FinishReason.INCOMPLETE:
                    builder.missing = await _missing_answers(service, event) or builder.missing
                for delta in builder.add(event):
                    yield delta
                if is_last(event):
                    result = await _finish(service, attempt, builder, event)
                    if not gateway_request.store:
                        result = await _unstored(service, attempt, builder, result)
                    yield result
                elif builder.retracts_text(event):
                    message = (
                        f"{runnable.name} began its reply again, after some of it had been sent"
                    )
                    cause = f": {event.cause}" if isinstance(event, RetryEvent) else ""
                    yield Problem(502, message + cause, repeatable=False)
                elif isinstance(event, IndexProgress | PromptProgress | Delta):
                    yield InProgress()
    raise StoppedError(f"the events of session {run_request.session_id} broke off")


async def _earlier_failure(service: Service, session_id: str) -> Problem | None:
    """The error for a retry of a run that hit a limit or was aborted, and so must not resume."""
    snapshot = await service.store.latest(session_id)
    if not (snapshot and (reason := snapshot.finish_reason)) or reason in _ANSWERED:
        return None
    if reason is FinishReason.REJECTED:  # run it again, to get the error that clients act on
        return None
    message = (
        f"this request has already ended without an answer ({reason}), in session {session_id}"
    )
    return Problem(_STATUSES.get(reason, 422), message, reason.value, repeatable=False)


async def _missing_answers(service: Service, end: RunFinished) -> dict[str, str]:
    """The error of each member that has no answer, from any run of the turn."""
    session = await Session(end.session_id, store=service.store).load()
    return {answer.speaker: answer.error for answer in session.answers if answer.error}


async def _session_to_follow(
    service: Service, runnable: Runnable, follow_up: FollowUp | None
) -> str | None:
    """The session that a follow-up may go on in.

    Only one request may, so the turn after the snapshot is the one that its retries resume.
    """
    if not (follow_up and (last := await service.store.latest(follow_up.session_id))):
        return None
    if (last.id, last.agent) != (follow_up.snapshot_id, runnable.name):
        return None
    try:
        await service.sessions.check(last)
    except InputError:  # it is another project's
        return None
    return last.session_id if await service.retries.claim(last) else None


async def _turns_begun(service: Service, session_id: str, follow_up: FollowUp | None) -> int:
    """The session's turns, from the request's own onwards. Waits for one that is still running."""
    if not (snapshot := await service.store.latest(session_id)):
        return 0
    with suppress(NotFoundError):  # a resume that found nothing to do leaves no snapshot
        await service.store.wait(snapshot.id)
    turns = (await Session(session_id, store=service.store).load()).turn_count
    if follow_up:
        before = Session(store=service.store, snapshot_id=follow_up.snapshot_id)
        turns -= (await before.load()).turn_count
    return turns


async def _finish(
    service: Service, attempt: Attempt, builder: "_ReplyBuilder", end: RunFinished
) -> GatewayReply | Problem:
    """Build the final reply or error, and mark the request as answered unless it can resume."""
    result = builder.result(end)
    # A person's abort is final, but a run aborted by a shutdown should be retried.
    stopped = end.finish_reason is FinishReason.ABORTED and not service.runs.draining
    if stopped and isinstance(result, Problem):
        result = replace(result, repeatable=False)
    if stopped or end.finish_reason not in _UNFINISHED:
        await service.retries.mark_answered(attempt)
    return result


async def _unstored(
    service: Service, attempt: Attempt, builder: "_ReplyBuilder", result: GatewayReply | Problem
) -> GatewayReply | Problem:
    """Delete the session, unless a retry needs it to go on or to repeat no tool's call.

    Only its rows go. The client will send the conversation again, and needs the KV, and rebuilding
    the store's file takes too long for every request.
    """
    if isinstance(result, Problem):
        if result.overflow and not builder.has_side_effects:
            await service.store._delete_rows(attempt.session_id)
        return result
    if builder.has_side_effects:
        return replace(result, warnings=(*result.warnings, SESSION_KEPT))
    await service.store._delete_rows(attempt.session_id)
    return replace(result, session_id=None, snapshot_id=None)


def _failed_members(output: str) -> set[str]:
    """The members that a team's JSON output lists as failed."""
    answers = json.loads(output)
    parts = answers.items() if isinstance(answers, dict) else ()
    return {name for name, one in parts if isinstance(one, dict) and one.keys() == _FAILURE_KEYS}


class _ReplyBuilder:
    """Turns a run's events into the text and reasoning of one reply.

    The named agent's final answer is the text. Everything else is reasoning, which clients
    collapse: its thinking, what it says before a tool call, all tool calls, and the answers of
    members and sub-agents.

    An agent with tools may follow any text with a call, so its text is held until the run ends.
    """

    def __init__(
        self, gateway_request: GatewayRequest, runnable: Runnable, *, has_side_effects: bool
    ) -> None:
        self._gateway_request = gateway_request
        self._structured = runnable._structured or gateway_request.request.schema is not None
        self._streams_text = gateway_request.stream
        self._reasoning: list[str] = []
        self._unsent = ""  # text of the latest model call
        self._sent: list[str] = []
        self._pending_tools: list[str] = []
        self.missing: dict[str, str] = {}  # each failed member's error
        self._warnings = list(gateway_request.warnings)
        self._repairs: list[str] = []
        self._cache = CacheReport()
        self.has_side_effects = has_side_effects

    def retracts_text(self, event: Event) -> bool:
        """Whether the event voids text that was already sent, which no protocol allows."""
        starts_over = isinstance(event, ModelStarted | RetryEvent) and not event.parent_run_id
        return starts_over and bool(self._sent)

    def add(self, event: Event) -> Iterator[Words]:
        """Record an event, and yield the deltas to send for it."""
        is_root = not event.parent_run_id
        match event:
            case ToolsOffered() if is_root:
                self._streams_text = False
            case TextDelta(text) if is_root:
                self._unsent += text
                # Blank text is held back, since a blank reply is retried.
                if self._streams_text and (self._sent or self._unsent.strip()):
                    yield self._send_text(self._unsent)
            case ReasoningDelta(text) if is_root:
                yield from self._send_reasoning(text)
            case ModelStarted() | ModelRetried() | ModelSwitched() if is_root:
                self._unsent = ""
            case ModelFinished(message):
                self._cache = event.cache
                if is_root and message.calls and self._unsent.strip():
                    yield from self._send_note(self._unsent.strip())
            case ToolRequested(_, name, arguments):
                self.has_side_effects = True
                yield from self._send_note(f"{event.agent} calls {name} {dumps(arguments)}")
            case ToolFinished(_, name, ok=False):
                yield from self._send_note(f"{name} failed.")
            case ApprovalRequested(_, name) | ToolPaused(_, name):
                self._pending_tools.append(name)
            case ReplyRepaired(slips):
                self._repairs += slips
            case RunWarned(text):
                self._warnings.append(text)
            case MemberFailed(speaker, error=error):
                # Sent at the end, since starting the stream now would cost a refusal its HTTP
                # status.
                self.missing[speaker] = error
            case RunFinished(output=output) if output and not is_root:
                yield from self._send_note(f"{event.agent}: {output}")
            case RunFinished(output=output) if is_root and self._is_answer(event):
                for speaker, error in self.missing.items():
                    yield from self._send_note(f"{speaker} has no answer: {error}")
                if rest := output[sum(map(len, self._sent)) :]:
                    yield self._send_text(rest)

    def _is_answer(self, end: RunFinished) -> bool:
        """Whether the run's output can be sent as a successful reply.

        An incomplete output qualifies only if it names the missing members. Text does, and so does
        JSON that is keyed by member, but other JSON would look complete.
        """
        if end.finish_reason is FinishReason.INCOMPLETE and self._structured:
            return bool(self.missing) and self.missing.keys() <= _failed_members(end.output)
        return end.finish_reason in _ANSWERED and not end.error

    def result(self, end: RunFinished) -> GatewayReply | Problem:
        """The whole reply, or the error, for a run that has finished."""
        if not self._is_answer(end):
            return self._problem(end)
        ignored = self._gateway_request.request.sampling.model_dump(exclude_none=True)
        message = Message("assistant", end.output, "".join(self._reasoning))
        cut = end.finish_reason is FinishReason.LENGTH
        reply = GatewayReply(message, cut, end.usage, self._cache, end.session_id, tuple(ignored))
        return replace(
            reply,
            missing=tuple(self.missing),
            warnings=tuple(self._warnings),
            repairs=tuple(self._repairs),
            snapshot_id=end.snapshot_id,
        )

    def _problem(self, end: RunFinished) -> Problem:
        reason, id = end.finish_reason, end.session_id
        overflowed = end.error_type == ContextOverflowError.__name__
        if overflowed and (sizes := _OVERFLOW_SIZES.search(end.error or "")):
            tokens, window = (int(number.replace(",", "")) for number in sizes.groups())
            return Problem(400, str(end.error), overflow=(tokens, window))
        message = f"{end.agent} ended without an answer ({reason}): {end.error or 'it was stopped'}"
        if reason is FinishReason.INCOMPLETE:
            message = f"{end.agent} lacks the answer of {', '.join(self.missing) or 'a member'}"
        if reason is FinishReason.PAUSED:
            tools = ", ".join(dict.fromkeys(self._pending_tools))
            message = (
                f"{end.agent} waits for a person at {tools}: "
                f"decide in the console, or see `hotseat sessions show {id}`"
            )
        # Not 409, which clients retry.
        status = 429 if end.error_type == BusyError.__name__ else _STATUSES.get(reason, 422)
        return Problem(
            status, f"{message} (session {id})", reason.value, repeatable=not self.has_side_effects
        )

    def _send_text(self, text: str) -> TextDelta:
        self._sent.append(text)
        self._unsent = ""
        return TextDelta(text)

    def _send_note(self, text: str) -> Iterator[Words]:
        """Add a paragraph of its own to the reasoning."""
        at_paragraph_start = not self._reasoning or self._reasoning[-1].endswith(GAP)
        return self._send_reasoning(f"{'' if at_paragraph_start else GAP}{text}{GAP}")

    def _send_reasoning(self, text: str) -> Iterator[Words]:
        if self._gateway_request.wants_reasoning:
            self._reasoning.append(text)
            yield ReasoningDelta(text)
