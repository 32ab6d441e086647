"""One model call: streaming the reply as events, and logging it."""

import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from hotseat.agents.context import Preview, RunContext, reason_for
from hotseat.agents.request import RequestBuilder
from hotseat.agents.result import Outcome
from hotseat.core.errors import HotseatError
from hotseat.core.events import (
    DraftDelta,
    FinishReason,
    Manifest,
    ModelEvent,
    ModelFinished,
    ModelStarted,
    ModelSwitched,
    PromptProgress,
    ReasoningDelta,
    RetryEvent,
    RunWarned,
    TextDelta,
    Usage,
)
from hotseat.core.messages import Message, ToolCall, new_call_id
from hotseat.core.model import ModelInfo, Request
from hotseat.quotations.marks import without_marks
from hotseat.sessions.entries import FallbackUsed, ModelReply, PartialReply, TokensSpent
from hotseat.sessions.log import SessionLog
from hotseat.wire.json import dumps
from hotseat.wire.json_tools import without_tools
from hotseat.wire.result_images import ResultImages

_CHARACTERS_A_TOKEN = 3  # of a reply whose tokens nobody has reported


async def call_model(
    builder: RequestBuilder, request: Request, manifest: Manifest, run_context: RunContext
) -> Message:
    """Send a request, emit the reply as it streams, and commit it to the log.

    The request goes through the agent's `router`, which retries and fails over. For a local model
    it ends in `ModelHost.stream`. If the reply is cut short, its text so far is logged as a partial
    reply.
    """
    parts: list[str] = []
    thoughts: list[str] = []
    has_quotations = run_context.tree.has_quotations
    validator = run_context.text_validator(builder.agent)
    is_draft = request.schema is not None or has_quotations or bool(validator)

    def forward(event: ModelEvent) -> None:
        if isinstance(event, TextDelta):
            parts.append(event.text)
        elif isinstance(event, ReasoningDelta):
            thoughts.append(event.text)
        elif isinstance(event, RetryEvent):
            parts.clear()
            thoughts.clear()
        if isinstance(event, RunWarned):
            run_context.warn_once(event.text)
        elif isinstance(event, TextDelta) and is_draft:
            run_context.emit(DraftDelta(event.text))
        else:
            run_context.emit(event)

    try:
        finished = await _stream(builder, request, manifest, run_context, forward)
    except BaseException:
        if thoughts:
            run_context.keep(ReasoningDelta("".join(thoughts)))
        if (text := "".join(parts)).strip():
            text = without_marks(text) if has_quotations else text
            run_context.append(PartialReply(text, draft=is_draft))
        raise
    message = _with_unique_ids(finished.message, run_context.session._log)
    if has_quotations:
        message = replace(message, content=without_marks(message.content))
    if unreported := _unreported_tokens(finished, manifest):
        run_context.append(TokensSpent(unreported))
    model = builder.agent.router.destination().name
    reply = ModelReply(
        message, finished.finish_reason, finished.usage, model, is_draft, finished.cache.read_ahead
    )
    try:
        await run_context.commit(reply)
    finally:
        run_context.emit(replace(finished, message=message))
    return message


def record_preview(
    builder: RequestBuilder, request: Request, manifest: Manifest, run_context: RunContext
) -> Outcome:
    """Keep a request for a dry run instead of sending it.

    The run then ends as aborted, which also stops a team from going on to its next speaker.
    """
    if isinstance(primary := builder.agent.router.primary, ResultImages):
        request = primary.as_sent(request)
    if request.tools and not builder.native:
        request = without_tools(request, is_tiny=bool(ModelInfo.of(builder.agent.model).is_tiny))
    assert run_context.dry_run
    run_context.dry_run.previews.append(Preview(request, manifest, builder.agent.model))
    return Outcome.stopped(FinishReason.ABORTED, "nothing is sent for a preview")


async def call_for_summary(
    builder: RequestBuilder, request: Request, manifest: Manifest, run_context: RunContext
) -> ModelFinished:
    """Ask the model for a summary, without streaming or logging its text.

    It counts as one of the run's model calls. Its warnings are dropped: they are about our own
    settings, or ones that the next call has too.
    """

    def forward(event: ModelEvent) -> None:
        if isinstance(event, RetryEvent):
            run_context.emit(replace(event, discard=False))

    run_context.emit(finished := await _stream(builder, request, manifest, run_context, forward))
    run_context.keep(replace(finished, message=Message("assistant", "")))
    reported = finished.usage.input_tokens + finished.usage.output_tokens
    run_context.append(TokensSpent(reported + _unreported_tokens(finished, manifest)))
    return finished


async def _stream(
    builder: RequestBuilder,
    request: Request,
    manifest: Manifest,
    run_context: RunContext,
    forward: Callable[[ModelEvent], None],
) -> ModelFinished:
    """Pass a call's events to `forward`, and return its last, with its usage and timing.

    If the call fails, its `ModelFinished` is emitted here. Otherwise the caller must emit it.
    """
    run_context.emit(ModelStarted(manifest))
    started, waited = time.monotonic(), None
    current, wasted, finished = Usage(), Usage(), None
    try:
        async with aclosing(builder.agent.router.stream(request)) as events:
            async for event in events:
                if isinstance(event, ModelFinished):
                    finished = event
                    continue
                if isinstance(event, PromptProgress):
                    read = event.processed - event.cached
                    current = Usage(event.total, event.cached, evaluated_tokens=read)
                elif isinstance(event, RetryEvent):
                    wasted += Usage(evaluated_tokens=current.evaluated_tokens)
                    current, waited = Usage(), None
                    if isinstance(event, ModelSwitched):  # before the fallback is sent anything
                        await run_context.commit(FallbackUsed(event.model, event.to, event.cause))
                    event = replace(
                        event, manifest=await builder.manifest_after(event, request, manifest)
                    )
                elif waited is None and not isinstance(event, RunWarned):
                    waited = time.monotonic() - started
                forward(event)
        if not finished:
            raise HotseatError("the model's stream ended without a `ModelFinished`")
    except BaseException as error:
        failed = ModelFinished(Message("assistant", ""), reason_for(error), current + wasted)
        run_context.keep(failed)
        run_context.emit(failed)
        raise
    return replace(finished, time_to_first_token=waited)


def _unreported_tokens(finished: ModelFinished, manifest: Manifest) -> int:
    """Estimate the tokens that a provider has left out of its usage."""
    usage, message = finished.usage, finished.message
    tokens = 0 if usage.input_tokens else manifest.tokens
    if not usage.output_tokens:
        texts = message.content, message.reasoning, *(dumps(c.arguments) for c in message.calls)
        tokens += sum(map(len, texts)) // _CHARACTERS_A_TOKEN
    return tokens


def _with_unique_ids(reply: Message, session_log: SessionLog) -> Message:
    """Give a new id to each call whose id is missing or may be in use.

    Some servers number the calls of every reply from 0, but a decision may name only the id. After
    a branch, any id that a server gives may be in use on the other branch.
    """
    calls: dict[str, ToolCall] = {}
    for call in reply.calls:
        taken = session_log.has_branched or call.id in session_log.call_ids or call.id in calls
        id = new_call_id() if taken or not call.id else call.id
        calls[id] = replace(call, id=id)
    return replace(reply, calls=tuple(calls.values()))
