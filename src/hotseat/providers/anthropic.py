"""A model behind Anthropic's Messages API.

Anthropic's newer models refuse a signed thinking block once the system prompt, the tools or an
earlier message has changed. So each block is stored with a digest of the prompt that it replied to.
"""

import hashlib
import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from hotseat.core.events import ModelEvent
from hotseat.core.memo import cache_by_identity
from hotseat.core.messages import Json, Message, open_exchange
from hotseat.core.model import Request, Sampling, budget_within, wants_thinking
from hotseat.core.settings import validated
from hotseat.providers.attempt import REFUSED, RequestAttempt, without_tool_choice
from hotseat.providers.http import ProviderFailure, bearer, stream_json
from hotseat.providers.names import with_safe_ids
from hotseat.providers.remote import RemoteModel
from hotseat.providers.settings import AnthropicSettings
from hotseat.wire.anthropic.client import MessageReader, messages_body

_MAX_TOKENS = 8192  # the API has no default
_MIN_BUDGET = 1024
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
# The budget for a model that has no adaptive thinking, by effort.
_BUDGETS = {
    "minimal": 1024,
    "low": 2048,
    "medium": 4096,
    "high": 8192,
    "xhigh": 16384,
    "max": 32000,
}
_NOT_WITH_THINKING = ("temperature", "top_p", "top_k")
_HANDLED_SEPARATELY = {"max_tokens", "thinking", "reasoning_effort", "reasoning_budget"}
_VERSION = "2026-10-21"  # that of the SDK which the tests hold the format against
_INVALID_THINKING = r"invalid .?signature|bound to a different conversation|cannot be modified"


class AnthropicModel(RemoteModel):
    """The model `name` at Anthropic, or at a `base_url` that speaks its format.

    The key is in the environment variable `api_key_env`. The `options` are `base_url`, `cache`,
    `cache_ttl`, `thinking_budget`, `connect_timeout`, `start_timeout`, `stall_timeout` and
    `extra_body`.
    """

    _settings: AnthropicSettings
    _binds_thinking = False  # whether it has refused a thinking block

    def __init__(
        self, name: str, *, context: int, api_key_env: str | None = None, **options: Any
    ) -> None:
        given = {"name": name, "context": context, "api_key_env": api_key_env}
        super().__init__(validated(AnthropicSettings, options | given | {"provider": "anthropic"}))

    async def _reply(
        self, request: Request, key: str, attempt: RequestAttempt
    ) -> AsyncGenerator[ModelEvent, None]:
        """Send a request, and again with less of its signed thinking if that is refused.

        Signed thinking is sent back whole until the service refuses some. From then on only what
        should still be valid is sent, and if even that is refused, none.
        """
        forced = request.tools and request.tool_choice == "required"
        if forced and not attempt.sends("tool_choice", "any"):
            request = without_tool_choice(request)
        request = with_safe_ids(request)
        if self._binds_thinking:
            request = with_valid_thinking(request)
        while True:
            try:
                async with aclosing(self._stream_once(request, key, attempt)) as events:
                    async for event in events:
                        yield event
                return
            except ProviderFailure as failure:
                refused = failure.status == 400 and failure.mentions(_INVALID_THINKING)
                if not refused or not any(m.provider_state for m in request.messages):
                    raise
            self._binds_thinking = True
            valid = with_valid_thinking(request)
            request = without_thinking(request) if valid == request else valid

    async def _stream_once(
        self, request: Request, key: str, attempt: RequestAttempt
    ) -> AsyncGenerator[ModelEvent, None]:
        settings = self._settings
        body = messages_body(request, cache=settings.cache, cache_ttl=settings.cache_ttl)
        fields = sampling_fields(request, settings, attempt)
        if "output_config" in fields:
            fields["output_config"] |= body.get("output_config", {})
        body |= fields | {"model": settings.name, "stream": True} | settings.extra_body
        url = f"{settings.base_url.removesuffix('/v1')}/v1/messages"
        headers = {"anthropic-version": _VERSION} | bearer(key)
        if key:  # some gateways read only this one
            headers["x-api-key"] = key
        reader = MessageReader(self._label)
        async with aclosing(
            stream_json(url, headers, body, self._settings.connect_timeout)
        ) as stream:
            async for event in stream:
                for delta in reader.read(event):
                    yield delta
        if reader.stop_reason == "schema_enforcement_failed":  # its calls must not be run
            raise ProviderFailure("it did not keep to the schema")
        message = with_prompt_digest(reader.message, request)
        yield self._finished(message, reader.finish_reason, reader.usage, filtered=reader.filtered)


def sampling_fields(request: Request, settings: AnthropicSettings, attempt: RequestAttempt) -> Json:
    """A request's sampling and thinking settings, as fields of its body."""
    sampling = request.sampling
    body: Json = {"max_tokens": sampling.max_tokens or min(_MAX_TOKENS, settings.context // 4)}
    kind = _thinking_type(request, settings, attempt)
    if kind:
        body["thinking"] = {"type": kind}
    if kind == "enabled":
        budget, extra = _budget(sampling, settings, attempt)
        body["thinking"]["budget_tokens"] = budget
        body["max_tokens"] += extra
    if level := _effort(sampling, kind, attempt):
        body["output_config"] = {"effort": level}

    plain = sampling.model_dump(mode="json", exclude_none=True, exclude=_HANDLED_SEPARATELY)
    thinks = kind in ("enabled", "adaptive")
    for setting in _NOT_WITH_THINKING:
        if thinks and plain.pop(setting, None) is not None:
            attempt.unhonoured[setting] = "the service does not take it while the model thinks"
    fields = {name: name if name in _NOT_WITH_THINKING else None for name in plain}
    return body | attempt.sampling(plain, fields | {"stop": "stop_sequences"})


def _thinking_type(
    request: Request, settings: AnthropicSettings, attempt: RequestAttempt
) -> str | None:
    """The `type` of the body's `thinking` field, or None to leave the field out."""
    sampling = request.sampling
    thinks, budget = wants_thinking(sampling), sampling.reasoning_budget
    if thinks is False:
        if not (kind := attempt.first("thinking", ("disabled", "between_tools"))):
            attempt.unhonoured["thinking"] = 'it always reasons, and is sent the effort "low"'
        return kind
    if not thinks and (budget or 0) < _MIN_BUDGET:
        if budget:
            attempt.unhonoured["reasoning_budget"] = f"the service's least is {_MIN_BUDGET:,}"
        return None
    if request.tools and request.tool_choice == "required":  # a forced call has no thinking
        return None
    budgeted = (budget or 0) >= _MIN_BUDGET or settings.thinking_budget
    kinds = ("enabled", "adaptive") if budgeted else ("adaptive", "enabled")
    kind, exchange = attempt.first("thinking", kinds), open_exchange(request.messages)
    if not kind:
        attempt.unhonoured["thinking"] = REFUSED
    elif kind == "adaptive" and (budget or budgeted):
        setting = "reasoning_budget" if budget else "thinking_budget"
        attempt.unhonoured[setting] = f"{REFUSED}: use `reasoning_effort`"
    elif kind == "enabled" and exchange and not exchange[0].provider_state:
        why = "it cannot start to think in a tool exchange that has no thinking at its start"
        attempt.unhonoured["thinking"] = why
        return None
    return kind


def _budget(
    sampling: Sampling, settings: AnthropicSettings, attempt: RequestAttempt
) -> tuple[int, int]:
    """The thinking budget, and how much of it is added to `max_tokens`."""
    if settings.thinking_budget and not sampling.reasoning_budget:
        return settings.thinking_budget, settings.thinking_budget
    budget = sampling.reasoning_budget or _BUDGETS[sampling.reasoning_effort or "medium"]
    if budget < _MIN_BUDGET:
        attempt.unhonoured["reasoning_budget"] = f"the service's least is {_MIN_BUDGET:,}"
    if not sampling.max_tokens:
        budget = max(min(budget, settings.context // 4), _MIN_BUDGET)
        return budget, budget
    budget = budget_within(sampling.max_tokens, budget)
    return (budget, 0) if budget >= _MIN_BUDGET else (_MIN_BUDGET, _MIN_BUDGET)


def _effort(sampling: Sampling, kind: str | None, attempt: RequestAttempt) -> str | None:
    if sampling.thinking is False:
        return None if kind else attempt.first("effort", ["low"])
    if not sampling.reasoning_effort:
        return None
    level = attempt.effort("effort", sampling.reasoning_effort, _EFFORTS)
    if not level and kind == "adaptive":  # otherwise a budget stands for it
        attempt.unhonoured["reasoning_effort"] = REFUSED
    return level


def with_prompt_digest(reply: Message, request: Request) -> Message:
    """A reply whose thinking records what was sent before it."""
    if not (state := reply.provider_state):
        return reply
    *_, digest = _digests(request)
    first = not any(message.provider_state for message in request.messages)
    parts = tuple(part | {"prompt": digest, "first": first} for part in state.parts)
    return replace(reply, provider_state=replace(state, parts=parts))


def with_valid_thinking(request: Request) -> Request:
    """The request without thinking whose prompt has changed.

    Thinking that comes before a `first` block is left out too. It was not sent with that block's
    prompt, and putting it back would make that block invalid.
    """
    valid = set[int]()
    for at, (message, digest) in enumerate(zip(request.messages, _digests(request), strict=False)):
        if message.provider_state and message.provider_state.parts:
            part = message.provider_state.parts[0]
            if part.get("first"):
                valid.clear()
            if part.get("prompt") == digest:
                valid.add(at)
    return _with_thinking_at(request, valid)


def without_thinking(request: Request) -> Request:
    return _with_thinking_at(request, set())


def _with_thinking_at(request: Request, positions: set[int]) -> Request:
    """The request with signed thinking only in the messages at these positions."""
    messages = (
        replace(message, provider_state=None)
        if message.provider_state and at not in positions
        else message
        for at, message in enumerate(request.messages)
    )
    return replace(request, messages=tuple(messages))


def _digests(request: Request) -> Iterator[str]:
    """The digest of what comes before each message, and then that of the whole request."""
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    running = hashlib.sha256(json.dumps(tools).encode())
    yield running.hexdigest()[:16]
    for message in request.messages:
        running.update(_message_digest(message))
        yield running.hexdigest()[:16]


@cache_by_identity
def _message_digest(message: Message) -> bytes:
    calls = [(call.id, call.name, call.arguments) for call in message.calls]
    images = [image.data for image in message.images]
    text = message.role, message.content, max(message.breakpoints, default=0)
    return hashlib.sha256(json.dumps([text, calls, images, message.ok]).encode()).digest()
