"""Detection of a llama-server behind an endpoint, and its routes beyond OpenAI's API."""

import asyncio
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from hotseat.core.errors import ProviderError
from hotseat.core.messages import Json
from hotseat.core.model import Request
from hotseat.providers.http import ProviderFailure, bearer, fetch_json, read_key
from hotseat.providers.remote import MALFORMED
from hotseat.providers.settings import OpenAISettings
from hotseat.wire.escaping import SpecialTokens, is_tag, texts

_TIMEOUT_SECONDS = 2  # seconds; none of these calls waits for a slot
_CHARACTERS_PER_SECOND = 200_000
_BACKOFF_SECONDS = 30  # seconds without counting, after a failure to
FAILURES = (ProviderFailure, ProviderError, TimeoutError, *MALFORMED)
_MAY_BE_SPECIAL = re.compile(r"[<>\[\]\uff5c]\S+")  # every family's tokens begin with one of these
_USUAL_CONTROL = re.compile(r"<\|[\w.-]{1,64}\|>")


@dataclass(frozen=True)
class Capabilities:
    """What a llama-server's model and chat template support."""

    tools: bool
    images: bool
    efforts: bool  # whether its chat template reads `reasoning_effort`


class LlamaServer:
    """A client for the routes of an endpoint that may be a llama-server.

    Only `call` and `special_tokens` raise. The latter may wait long, since a reply cannot be
    requested without it.
    """

    def __init__(self, settings: OpenAISettings) -> None:
        self._settings = settings
        self._root = settings.base_url.removesuffix("/v1")
        self._identified = False
        self._capabilities: Capabilities | None = None
        self._backoff_until = 0.0

    @property
    def backing_off(self) -> bool:
        """Whether a call failed so recently that counting should not be tried."""
        return time.monotonic() < self._backoff_until

    @property
    def ruled_out(self) -> bool:
        """Whether the endpoint is known to be some other server."""
        return self._identified and not self._capabilities

    async def capabilities(self) -> Capabilities | None:
        """The server's capabilities, or None if it is no llama-server or cannot be asked now."""
        if not self._identified:
            try:
                props = await self.call(f"/props?model={quote(self._settings.name)}")
                self._capabilities, self._identified = _read_capabilities(props), True
            except FAILURES as failure:
                self._identified = is_permanent(failure)
                self._backoff_until = time.monotonic() + _BACKOFF_SECONDS
        return self._capabilities

    def forget(self) -> None:
        """Drop the known capabilities, since the server may come back with another model."""
        if self._capabilities:
            self._capabilities, self._identified = None, False

    async def special_tokens(self, request: Request) -> SpecialTokens:
        """The special tokens that a request's text spells.

        No route lists them, so the request's words are tokenised.

        A server that has not said what it is, or that has no route to tokenise, is taken to have
        those of the form <|name|>.
        """
        if self.ruled_out:
            return SpecialTokens()
        words = {word for text in texts(request) for word in _MAY_BE_SPECIAL.findall(text)}
        if not words:
            return SpecialTokens()
        if await self.capabilities():
            try:
                return await self._special_among(words)
            except (ProviderFailure, *MALFORMED) as failure:
                if not is_permanent(failure):
                    raise
        elif self._identified:
            return SpecialTokens()
        return SpecialTokens(token for word in words for token in _USUAL_CONTROL.findall(word))

    async def count(self, request: Request, body: Callable[[Request], Json]) -> int | None:
        """The tokens of a request once it is escaped, or None if the server fails to count."""
        try:
            async with asyncio.timeout(_timeout_for(sum(map(len, texts(request))))):
                special = await self.special_tokens(request)
            prompt = (await self.call("/apply-template", body(special.escape_request(request))))[
                "prompt"
            ]
            async with asyncio.timeout(_timeout_for(len(prompt))):
                return len(await self._tokenize(prompt, add_special=True))
        except FAILURES:
            self._backoff_until = time.monotonic() + _BACKOFF_SECONDS
            return None

    async def healthy(self) -> bool:
        try:
            await self.call("/health")
        except FAILURES as failure:
            return is_permanent(failure)
        return True

    async def _special_among(self, words: Collection[str]) -> SpecialTokens:
        control, markup = set[str](), set[str]()
        while True:  # escaping one token may expose another that overlapped it
            special = SpecialTokens(control, markup)
            pieces, parsed = await self._pieces([special.escape(word) for word in words])
            if parsed:  # alone, since an ordinary word may be cut differently next to a token
                parsed &= (await self._pieces(parsed))[1]
            tags = set(filter(is_tag, pieces))
            if parsed <= control and tags <= markup:
                return special
            control |= parsed
            markup |= tags

    async def _pieces(self, words: Collection[str]) -> tuple[set[str], set[str]]:
        """The tokens of some words, and those that come only of parsing special tokens."""
        text = "\n".join(words)
        parsed = await self._tokenize(text, with_pieces=True)
        unparsed = set(await self._tokenize(text, parse_special=False))
        # A piece that is part of a character comes as a list of bytes.
        pieces = {t["id"]: t["piece"] for t in parsed if isinstance(t["piece"], str)}
        special = {piece for token, piece in pieces.items() if token not in unparsed}
        return set(pieces.values()), set(filter(_MAY_BE_SPECIAL.fullmatch, special))

    async def _tokenize(self, text: str, **options: bool) -> list[Any]:
        body = {"model": self._settings.name, "content": text, **options}
        try:
            return list((await self._fetch("/tokenize", body))["tokens"])
        except ProviderFailure as failure:
            if not is_permanent(failure):
                raise
        return list((await self._fetch("/v1/tokenize", body))["tokens"])

    async def call(self, path: str, body: Json | None = None) -> Any:
        """The JSON at a path under the server's root. It raises one of `FAILURES`."""
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await self._fetch(path, body)

    async def _fetch(self, path: str, body: Json | None) -> Any:
        headers = bearer(read_key(self._settings.api_key_env))
        return await fetch_json(self._root + path, headers, body, self._settings.connect_timeout)


def _timeout_for(characters: int) -> float:
    return _TIMEOUT_SECONDS + characters / _CHARACTERS_PER_SECOND


def _read_capabilities(props: Any) -> Capabilities | None:
    if "default_generation_settings" not in props:
        return None
    caps = props.get("chat_template_caps", {})  # older builds refuse tools themselves
    tools = caps.get("supports_tools", True) and caps.get("supports_tool_calls", True)
    efforts = "reasoning_effort" in props.get("chat_template", "reasoning_effort")
    return Capabilities(tools, props.get("modalities", {}).get("vision", True), efforts)


def is_permanent(failure: Exception) -> bool:
    """Whether a failure means that the server is up but lacks the route."""
    if isinstance(failure, ProviderFailure):
        status = failure.status or 503
        return status == 501 or (status < 500 and status not in (408, 429))
    return isinstance(failure, MALFORMED)
