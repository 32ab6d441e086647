"""Anthropic's Messages API."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from hotseat.core.events import ModelEvent
from hotseat.core.model import Request
from hotseat.core.settings import validated
from hotseat.providers.faults import Fault
from hotseat.providers.keys import bearer
from hotseat.providers.names import with_safe_ids
from hotseat.providers.remote import RemoteModel
from hotseat.providers.settings import AnthropicSettings
from hotseat.providers.transport import chunks
from hotseat.wire.anthropic import messages_body
from hotseat.wire.anthropic_reader import MessageReader

_VERSION = "2026-10-21"  # that of the SDK which the tests hold the format against
_MAX_TOKENS = 8192  # the API has no default


class AnthropicModel(RemoteModel):
    """The model `name` at Anthropic, or at a `base_url` that speaks its format.

    The key is in the environment variable `api_key_env`. The `options` are `base_url`, `cache`,
    `cache_ttl`, `thinking_budget`, `start_timeout`, `stall_timeout` and `extra_body`.
    """

    _settings: AnthropicSettings

    def __init__(
        self, name: str, *, context: int, api_key_env: str | None = None, **options: Any
    ) -> None:
        given = {"name": name, "context": context, "api_key_env": api_key_env}
        super().__init__(validated(AnthropicSettings, options | given | {"provider": "anthropic"}))

    async def _reply(self, request: Request, key: str) -> AsyncGenerator[ModelEvent, None]:
        settings = self._settings
        body = messages_body(
            with_safe_ids(request),
            max_tokens=request.sampling.max_tokens or min(_MAX_TOKENS, self.context // 4),
            thinking_budget=settings.thinking_budget,
            cache=settings.cache,
            cache_ttl=settings.cache_ttl,
        )
        body |= {"model": settings.name, "stream": True} | settings.extra_body
        url = f"{settings.base_url.removesuffix('/v1')}/v1/messages"
        headers = {"anthropic-version": _VERSION} | bearer(key)
        if key:  # some gateways read only this one
            headers["x-api-key"] = key
        reader = MessageReader(self._label)
        async with aclosing(chunks(url, headers, body)) as stream:
            async for event in stream:
                for delta in reader.read(event):
                    yield delta
        if reader.stop_reason == "schema_enforcement_failed":  # its calls must not be run
            raise Fault("it did not keep to the schema")
        yield self._finished(
            reader.message, reader.finish_reason, reader.usage, filtered=reader.filtered
        )
