"""What a llama-server can do beyond OpenAI's API, if that is what an endpoint is."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from hotseat.core.errors import ProviderError
from hotseat.core.messages import Json
from hotseat.providers.faults import Fault
from hotseat.providers.keys import bearer, read_key
from hotseat.providers.remote import MALFORMED
from hotseat.providers.settings import OpenAISettings
from hotseat.providers.transport import fetch

_PATIENCE = 2  # seconds; none of these calls waits for a slot
_CHARACTERS_A_SECOND = 200_000
_REST = 30  # seconds without counting, after a failure to
_FAILURES = (Fault, ProviderError, TimeoutError, *MALFORMED)


@dataclass(frozen=True)
class Abilities:
    tools: bool
    images: bool


class LlamaServer:
    """Nothing here raises or waits long: only a request for a reply reports an outage."""

    def __init__(self, settings: OpenAISettings) -> None:
        self._settings = settings
        self._root = settings.base_url.removesuffix("/v1")
        self._identified = False
        self._abilities: Abilities | None = None
        self._rest_until = 0.0

    @property
    def resting(self) -> bool:
        return time.monotonic() < self._rest_until

    async def abilities(self) -> Abilities | None:
        """None if it is no llama-server, or cannot be asked now."""
        if not self._identified:
            try:
                props = await self._call(f"/props?model={quote(self._settings.name)}")
                self._abilities, self._identified = _abilities(props), True
            except _FAILURES as failure:
                self._identified = _is_final(failure)
                self._rest_until = time.monotonic() + _REST
        return self._abilities

    def forget(self) -> None:
        """A llama-server that went away may come back with another model."""
        if self._abilities:
            self._abilities, self._identified = None, False

    async def count(self, body: Json) -> int | None:
        try:
            prompt = (await self._call("/apply-template", body))["prompt"]
            text = {"model": self._settings.name, "content": prompt, "add_special": True}
            slack = len(prompt) / _CHARACTERS_A_SECOND
            with suppress(Fault):
                return len((await self._call("/tokenize", text, slack))["tokens"])
            return len((await self._call("/v1/tokenize", text, slack))["tokens"])
        except _FAILURES:
            self._rest_until = time.monotonic() + _REST
            return None

    async def healthy(self) -> bool:
        try:
            await self._call("/health")
        except _FAILURES as failure:
            return _is_final(failure)
        return True

    async def _call(self, path: str, body: Json | None = None, slack: float = 0) -> Any:
        headers = bearer(read_key(self._settings.api_key_env))
        async with asyncio.timeout(_PATIENCE + slack):
            return await fetch(self._root + path, headers, body)


def _abilities(props: Any) -> Abilities | None:
    if "default_generation_settings" not in props:
        return None
    can = props.get("chat_template_caps", {})  # older builds refuse tools themselves
    tools = can.get("supports_tools", True) and can.get("supports_tool_calls", True)
    return Abilities(tools, props.get("modalities", {}).get("vision", True))


def _is_final(failure: Exception) -> bool:
    """Whether a server is there, and only lacks the route."""
    if isinstance(failure, Fault):
        status = failure.status or 503
        return status == 501 or (status < 500 and status not in (408, 429))
    return isinstance(failure, MALFORMED)
