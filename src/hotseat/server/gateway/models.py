"""Answers a gateway request directly from a model, with no agent and no stored session."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace

from hotseat.core.errors import HotseatError, InputError, OutputError
from hotseat.core.events import (
    FinishReason,
    ModelFinished,
    ReasoningDelta,
    ReplyRepaired,
    RetryEvent,
    RunWarned,
    TextDelta,
    ToolDelta,
    Usage,
)
from hotseat.core.messages import Json, Message, ToolCall
from hotseat.core.model import Model, Request
from hotseat.core.tenant import current_tenant
from hotseat.host.host import ModelHost
from hotseat.prompt.layout import request_messages, with_schema
from hotseat.resilience.failover import Failover
from hotseat.resilience.settings import ResilienceSettings
from hotseat.server.gateway import reply_spacing
from hotseat.server.gateway.relay import InProgress, ReplyStream
from hotseat.server.monitoring.observer import RunObserver
from hotseat.sessions.history import checked_messages
from hotseat.tools.schemas import check_schema, validation_error
from hotseat.wire.json import loads, read_call
from hotseat.wire.model_adapter import ModelAdapter
from hotseat.wire.served.request import GatewayRequest
from hotseat.wire.served.response import INVALID_JSON, GatewayReply, Words

_AGENT = "gateway"
# One retry outlasts a restart of the engine. Further retries are left to the client.
_RETRY_ONCE = ResilienceSettings(max_retries=1)
_CONTINUE = Message("user", "Go on.")


async def count_tokens(model: Model, gateway_request: GatewayRequest) -> int:
    """The number of tokens in the prompt that the model would be sent."""
    return await _with_retry(model).count(await _model_request(model, gateway_request))


async def stream_reply(
    model: Model, gateway_request: GatewayRequest, observer: RunObserver
) -> ReplyStream:
    """Call the model, and yield its reply.

    A reply that calls a tool which is not allowed, or does not fit the schema, is asked for again
    if there is a stricter way to ask.
    """
    request = await _model_request(model, gateway_request)
    attempts = [request] if gateway_request.prewarm else _attempts(request)
    may_retry = len(attempts) > 1  # if so, text is held back until the reply has been checked
    live = gateway_request.stream and not may_retry and not gateway_request.prewarm
    usage = Usage()
    for attempt in attempts:
        async with aclosing(
            _call_model(model, attempt, gateway_request, observer, live=live)
        ) as steps:
            async for step in steps:
                if isinstance(step, GatewayReply):
                    # Clients track their window by the input tokens, so those count only once.
                    spent = Usage(0, 0, usage.output_tokens, usage.evaluated_tokens)
                    reply = replace(step, usage=(usage := step.usage + spent))
                else:
                    yield step
        if not (error := await _fault(reply, request)):
            break
    else:
        raise OutputError(error)
    await reply_spacing.save(request, reply.message)
    if may_retry:
        deltas: list[Words] = [
            ReasoningDelta(reply.message.reasoning),
            TextDelta(reply.message.content),
        ]
        for delta in deltas:
            if delta.text:
                yield delta
    yield reply


def _attempts(request: Request) -> list[Request]:
    """The request, and then the stricter ones for a model that cannot be held to all of it.

    Native calls may be of any tool in the prompt, and may rule out holding the answer to a schema.
    """
    attempts = [request]
    if request.tools and request.tool_choice != "none":
        if (allowed := tuple(tool for tool in request.tools if tool.useful)) != request.tools:
            attempts.append(replace(request, tools=allowed))
        if request.schema is not None:
            attempts.append(replace(request, tool_choice="none"))
    return attempts


async def _call_model(
    model: Model,
    request: Request,
    gateway_request: GatewayRequest,
    observer: RunObserver,
    *,
    live: bool,
) -> AsyncGenerator[InProgress | Words | GatewayReply, None]:
    """Make one model call. Its deltas are yielded only if `live`."""
    has_streamed, warnings, repairs = False, list(gateway_request.warnings), list[str]()
    arguments: defaultdict[int, list[str]] = defaultdict(list)  # of each call, as it was written
    async with aclosing(observer.stream(_with_retry(model), request)) as events:
        async for event in events:
            if isinstance(event, ModelFinished):
                reply = _reply(event, arguments, gateway_request)
                if event.finish_reason is FinishReason.LOOP:
                    warnings.append("the reply was stopped, since it kept repeating itself")
                yield replace(reply, warnings=tuple(warnings), repairs=tuple(repairs))
            elif isinstance(event, ReplyRepaired):
                repairs += event.slips
            elif isinstance(event, ToolDelta):
                arguments[event.index].append(event.arguments)
                yield InProgress()
            elif isinstance(event, RunWarned):
                warnings.append(event.text)
            elif isinstance(event, RetryEvent):
                arguments.clear()
                if has_streamed:  # no protocol can retract text
                    raise HotseatError(f"{event.model} failed during its reply: {event.cause}")
            elif isinstance(event, ReasoningDelta) and not gateway_request.wants_reasoning:
                yield InProgress()
            elif live and isinstance(event, Words):
                has_streamed = True
                yield event
            else:
                yield InProgress()


def _with_retry(model: Model) -> Failover:
    return Failover([ModelAdapter(model)], _RETRY_ONCE)


async def _model_request(model: Model, gateway_request: GatewayRequest) -> Request:
    return await reply_spacing.restore(await asyncio.to_thread(_prepare, model, gateway_request))


def _prepare(model: Model, gateway_request: GatewayRequest) -> Request:
    """Validate the client's request, and lay it out for the model.

    This runs in a thread, since a large schema or history would block the event loop.
    """
    request, messages = gateway_request.request, checked_messages(gateway_request.request.messages)
    system = messages.pop(0).content if messages[0].role == "system" else ""
    if request.schema is not None:
        check_schema(request.schema)
    if messages[-1].calls:
        raise InputError("the last message makes calls: add their results")
    if messages[-1].role == "assistant" and (request.involves_tools or request.schema is not None):
        messages.append(_CONTINUE)  # a grammar cannot continue a reply from the middle
    sampling = request.sampling
    if isinstance(model, ModelHost) and not gateway_request.wants_reasoning:
        sampling = sampling.model_copy(update={"thinking": False})
    if gateway_request.prewarm:  # the one token is drawn and never read, so the cache lacks it
        sampling = sampling.model_copy(update={"max_tokens": 1, "reasoning_budget": None})
    return replace(
        request,
        messages=request_messages(with_schema(system, request.schema), messages),
        sampling=sampling,
        agent=_AGENT,
        session=_conversation_id(messages[0]),
        tenant=current_tenant(),
    )


def _conversation_id(first: Message) -> str:
    """A session id made from the conversation's first message.

    Clients name no session, and without one the host could not say why a turn missed the cache. The
    system message and the tools are left out, so that a change in them is reported as a changed
    prefix.
    """
    return f"chat-{hashlib.sha256(first.content.encode()).hexdigest()[:12]}"


def _reply(
    finished: ModelFinished, arguments: Mapping[int, list[str]], gateway_request: GatewayRequest
) -> GatewayReply:
    if gateway_request.prewarm:
        usage = replace(finished.usage, output_tokens=0)
        return GatewayReply(Message("assistant", ""), True, usage, finished.cache)
    message = finished.message
    cut = finished.finish_reason in (FinishReason.LENGTH, FinishReason.LOOP)
    calls = tuple(
        _passed_on(call, "".join(arguments.get(at, ()))) if call.fault else call
        for at, call in enumerate(message.calls)
    )
    if cut:
        calls = ()
    elif gateway_request.one_call:
        calls = calls[:1]
    reasoning = message.reasoning if gateway_request.wants_reasoning else ""
    message = replace(message, calls=calls, reasoning=reasoning)
    return GatewayReply(message, cut, finished.usage, finished.cache)


def _passed_on(call: ToolCall, written: str) -> ToolCall:
    """A call that could not be read, for the client to refuse and its model to make again."""
    if not read_call(call.name, written).fault:  # the client would run it
        written = call.fault
    return replace(call, name=call.name or "unnamed", arguments={INVALID_JSON: written})


async def _fault(reply: GatewayReply, request: Request) -> str:
    """Why the client cannot be given a reply, or "" if it can."""
    called = {call.name for call in reply.message.calls}
    if names := [tool.name for tool in request.tools if not tool.useful and tool.name in called]:
        return f"the model called `{names[0]}`, which `tool_choice` does not allow"
    error = await _schema_error(reply, request.schema)
    return error and f"the model's answer does not fit the schema: {error}"


async def _schema_error(reply: GatewayReply, schema: Json | None) -> str:
    """Why the reply does not fit the schema, or "" if it fits or need not."""
    if schema is None or reply.cut or reply.message.calls:
        return ""
    try:
        return await asyncio.to_thread(validation_error, schema, loads(reply.message.content))
    except ValueError as error:
        return f"it is not JSON ({error})"
