"""HTTP requests to a provider, the errors that it answers with, and the handling of API keys.

Connections last only as long as a run, so a model belongs to no event loop and needs no closing.
"""

import asyncio
import json
import os
import re
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from email.utils import parsedate_to_datetime
from functools import cache
from math import isfinite
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic_core import to_json

from hotseat.core.errors import (
    ContextOverflowError,
    HotseatError,
    InputError,
    ProviderError,
    ToolsUnsupportedError,
    UnsuitableModelError,
)
from hotseat.core.events import Delta, ModelEvent, ReasoningDelta, TextDelta, ToolDelta
from hotseat.core.messages import Json
from hotseat.core.tasks import run_scoped

MASK = "[key]"
_MIN_KEY_LENGTH = 12  # local servers take placeholders such as "ollama", which a reply may use
_MAX_QUOTE_LENGTH = 400
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    r"|exceeds? .{0,30}context (size|window|length|limit)"
    r"|context (size|window|length) .{0,20}exceed"
    r"|greater than the context length|context length (of|is) only|reached context length"
    r"|>= n_ctx|maximum model length|input token count .{0,20}exceeds|exceeded max context length"
    r"|longer than the model.{1,6}s context length"  # SGLang
    r"|maximum prompt length is"  # xAI
    r"|input is too long for requested model"  # Bedrock
    r"|`inputs` tokens \+ `max_new_tokens` must be"  # TGI
    r"|max_tokens must be at least 1, got -\d"  # vLLM, which subtracts the prompt from the window
)
# In each of these, the first pattern that matches is taken.
_PROMPT_SIZES = (
    r"(\d+) input tokens|(\d+) in the messages|input token count \((\d+)|limit: (\d+) \+",
    r"(?:too long: |resulted in |request has |request \(|\(length |keep the first )(\d+)",
    r"(\d+) tokens from the input|(\d+) `inputs` tokens",
    r"(?:the input \(|input length \(|request contains )(\d+)",
    r"n_keep\W+(\d+)|requested (?:about )?(\d+) tokens",
)
_REPLY_SIZES = (
    r"(\d+) output tokens|(\d+) in the completion|too large: (\d+)|\+ (\d+) > ",
    r"(\d+) tokens for the completion|(\d+) `max_new_tokens`",
)
_WINDOW_SIZES = (
    r"(?:context|model) length (?:is|of) (?:only )?(\d+)|(?:context size|tokens allowed) \((\d+)",
    r"(?:context length \(|prompt length is |`max_new_tokens` must be \S+ )(\d+)",
    r"n_ctx\W+(\d+)|limit of (\d+)|(?:tokens|\d) > (\d+)",
)
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_PARTIAL_COUNT = r"at least|n_keep|keep the first"
_NEEDS_RESPONSES = r"v1/responses"
_NO_TOOLS = (
    r"does not support (tools|function calling)|requires --jinja|--enable-auto-tool-choice"
    r"|support tool use"
)
_NO_IMAGES = (
    r"(image|vision|multi-?modal).{0,40}(not|only) supported|not support.{0,20}(image|vision|multi)"
    r"|not a multi-?modal"
)
_NO_QUOTA = r"insufficient_quota|credit balance|billing_error|billing_hard_limit|usage limits"
_DRAIN_SECONDS = 0.05
_ERROR_BYTES = 64 << 10
_EVENT_BYTES = 16 << 20


async def fetch_json(
    url: str, headers: Mapping[str, str], body: Json | None, connect_timeout: float
) -> Any:
    """GET a URL, or POST `body` to it, and return the response's JSON."""
    async with _request(url, headers, body, connect_timeout) as response:
        return json.loads(await response.aread())


async def stream_json(
    url: str, headers: Mapping[str, str], body: Json, connect_timeout: float
) -> AsyncGenerator[Json, None]:
    """POST `body`, and yield the JSON of each server-sent event."""
    async with _request(url, headers, body, connect_timeout) as response:
        if "text/event-stream" not in response.headers.get("content-type", "").lower():
            raise ProviderFailure(
                f"not an event stream: {await _error_body(response)}", response.status_code
            )
        events = aiter(httpx2.EventSource(response, max_event_size=_EVENT_BYTES))
        async for event in events:
            if event.data == "[DONE]":
                break
            if event.event == "error":
                raise ProviderFailure(event.data)
            if event.data and event.event != "ping":
                chunk = json.loads(event.data)
                if chunk.get("error") or chunk.get("object") == "error":
                    raise ProviderFailure(event.data)
                yield chunk
                if chunk.get("type") == "message_stop":
                    break
        # A connection can be used again only if its stream has been read to the end.
        with suppress(httpx2.HTTPError, OSError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await anext(events, None)


@asynccontextmanager
async def _request(
    url: str, headers: Mapping[str, str], body: Json | None, connect_timeout: float
) -> AsyncIterator[httpx2.Response]:
    """Yield a successful response. An error status or a lost connection is a `ProviderFailure`."""
    method, content = ("GET", None) if body is None else ("POST", _encoded(body))
    headers = {"content-type": "application/json", **headers}
    try:
        async with (
            run_scoped(_RunClient) as client,
            aclosing(await client.send(method, url, headers, content, connect_timeout)) as response,
        ):
            if not response.is_success:
                redirect = "a redirect, which is not followed" if response.is_redirect else ""
                reason = redirect or await _error_body(response)
                raise ProviderFailure(reason, response.status_code, response.headers)
            yield response
    except httpx2.InvalidURL as error:
        raise ProviderError(f"`base_url` cannot be used: {error}") from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
        cause = str(error) or "no answer within `connect_timeout`"
        raise ProviderFailure(f"cannot connect ({cause}): is the server up?") from None
    except (httpx2.HTTPError, OSError) as error:
        raise ProviderFailure(f"the connection was lost ({type(error).__name__})") from None


class _RunClient:
    """The HTTP client of one run, which keeps its connections open between requests."""

    def __init__(self) -> None:
        self._client = new_client()
        self._origins: set[tuple[str, str]] = set()  # those that may have an idle connection

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        content: bytes | None,
        connect_timeout: float,
    ) -> httpx2.Response:
        """Send a request, and once more if the server closed an idle connection as it was reused.

        That is no outage, and so must not count against the model's circuit breaker.
        """
        origin = urlsplit(url)[:2]
        may_reuse = origin in self._origins
        timeout = httpx2.Timeout(None, connect=connect_timeout)
        request = self._client.build_request(
            method, url, headers=headers, content=content, timeout=timeout
        )
        try:
            return await self._client.send(request, stream=True)
        except (httpx2.RemoteProtocolError, httpx2.ReadError):
            if not may_reuse:
                raise
            return await self._client.send(request, stream=True)
        finally:
            self._origins.add(origin)

    async def aclose(self) -> None:
        await self._client.aclose()


def new_client(connect_timeout: float | None = None) -> httpx2.AsyncClient:
    """An HTTP client that ignores redirects, proxy variables and .netrc.

    Each of those could send a prompt or a key somewhere else.
    """
    timeout = httpx2.Timeout(None, connect=connect_timeout)
    limits = httpx2.Limits(max_connections=None)  # a team's members must not queue here
    return httpx2.AsyncClient(
        verify=_ssl_context(),
        timeout=timeout,
        limits=limits,
        follow_redirects=False,
        trust_env=False,
    )


@cache
def _ssl_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _encoded(body: Json) -> bytes:
    """A body as JSON. Each step sends the whole history, and pydantic is four times as fast."""
    try:
        return to_json(body)
    except ValueError:  # half a surrogate pair, which JSON can spell and UTF-8 cannot
        return json.dumps(body).encode()


async def _error_body(response: httpx2.Response) -> str:
    """The start of a response's body, as text."""
    data = b""
    async for piece in response.aiter_bytes():
        if len(data := data + piece) > _ERROR_BYTES:
            break
    return data[:_ERROR_BYTES].decode(errors="replace")


@dataclass(repr=False)
class ProviderFailure(Exception):
    """A failure in the provider's own words.

    Those may hold the key, so it must not leave this package: see `to_error`. It has no `status` if
    the connection failed, or the reply had already begun.
    """

    body: str
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"status {self.status}"

    @property
    def may_be_field_refusal(self) -> bool:
        """Whether it may be the refusal of an optional field."""
        known = (_OVERFLOW, _NO_TOOLS, _NO_IMAGES, _NO_QUOTA, _NEEDS_RESPONSES)
        return self.status in (None, 400, 422) and not any(map(self.mentions, known))

    @property
    def message(self) -> str:
        """The message in a JSON error body, or else the whole body."""
        with suppress(ValueError, RecursionError):
            parsed = json.loads(self.body)
            match (
                parsed[0] if isinstance(parsed, list) and parsed else parsed
            ):  # Gemini sends a list
                case (
                    {"error": {"message": str(text)}}
                    | {"error": str(text)}
                    | {"message": str(text)}
                    | {"detail": str(text)}
                ):
                    return text
        return self.body

    @property
    def param(self) -> str:
        """The field that OpenAI blames, which its message does not always name."""
        found = re.search(r'"param":\s*"([\w.]+)"', self.body)
        return found[1] if found else ""

    def to_error(self, model: str, key: str, context: int) -> HotseatError:
        """The public error for this failure, with the key masked and a remedy added."""
        quote = self.message
        if key:
            for spelling in (key, json.dumps(key)[1:-1], key.replace("/", r"\/")):
                quote = quote.replace(spelling, MASK)
        quote = "".join(filter(str.isprintable, " ".join(quote.split())[:_MAX_QUOTE_LENGTH]))
        status = self.status
        summary = (
            f"{model} {f'answered {status}' if status else 'failed'}: {quote or 'no reason given'}"
        )
        if status == 402 or self.mentions(_NO_QUOTA):
            return ProviderError(f"{summary} (check the account's credit and limits)")
        if status in (401, 403):
            return ProviderError(f"{summary} (check the key that `api_key_env` names)")
        if status != 429 and self.mentions(_OVERFLOW):
            tokens = self._number(_PROMPT_SIZES)
            window = self._number(_WINDOW_SIZES) or context
            exact = bool(tokens) and not self.mentions(_PARTIAL_COUNT)
            reply = self._number(_REPLY_SIZES)
            return ContextOverflowError(tokens or window, window, exact=exact, reply=reply)
        if status in (400, 404) and self.mentions(_NEEDS_RESPONSES):
            return UnsuitableModelError(
                f'{summary} (for /v1/responses, set `provider` to "openai-responses", which needs '
                "the `providers` extra)"
            )
        if self.mentions(_NO_TOOLS):
            return ToolsUnsupportedError(f'{summary} (set `tool_call_mode` to "json", or unset it)')
        if self.mentions(_NO_IMAGES):
            return UnsuitableModelError(f"{summary} (use a model that can see images)")
        if status is None or status in (408, 409, 429) or status >= 500:
            return ProviderError(summary, transient=True, retry_after=self._retry_after())
        if status < 400 or status in (404, 405, 407, 410):
            return ProviderError(f"{summary} (check `base_url` and `name`)")
        return InputError(summary)

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.body, re.IGNORECASE))

    def _number(self, patterns: Sequence[str]) -> int:
        """The number that the first matching pattern captures, or 0 if none matches."""
        text = _THOUSANDS_SEPARATOR.sub("", self.body)
        for pattern in patterns:
            if found := re.search(pattern.replace(r"\d+", r"\d{1,12}"), text, re.IGNORECASE):
                return int(next(filter(None, found.groups())))
        return 0

    def _retry_after(self) -> float | None:
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                if isfinite(seconds := float(self.headers[name]) * unit):
                    return max(seconds, 0)
        with suppress(KeyError, ValueError, OverflowError):
            when = parsedate_to_datetime(self.headers["retry-after"])
            return max(when.timestamp() - time.time(), 0)
        return None


def read_key(variable: str | None) -> str:
    """The API key in an environment variable, or "" if no variable is named."""
    if variable is None:
        return ""
    key = os.environ.get(variable, "").strip()
    # What does not look like a variable's name may be a key, pasted in its place.
    named = variable if variable.isupper() else "the variable that `api_key_env` names"
    if not key:
        raise ProviderError(f"{named} is not set: put the API key in it")
    if not (key.isascii() and key.isprintable()):
        raise ProviderError(f"{named} holds characters that no API key has: set it again")
    return key


def bearer(key: str) -> dict[str, str]:
    """The authorization header for a key, if there is one."""
    return {"authorization": f"Bearer {key}"} if key else {}


class KeyMasker:
    """Masks a key in a reply's events, also where it is spread over several deltas."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._held: list[Delta] = []

    def release(self, event: ModelEvent) -> list[ModelEvent]:
        """The events that can be passed on. Deltas wait while they end in the start of the key."""
        if len(self._key) < _MIN_KEY_LENGTH:
            return [event]
        if not isinstance(event, TextDelta | ReasoningDelta | ToolDelta):
            return [*self._flush(), self._masked(event)]
        ready = self._flush() if self._held and _channel(self._held[0]) != _channel(event) else []
        self._held.append(event)
        tail = "".join(map(_text, self._held[-len(self._key) :]))
        if any(tail.endswith(self._key[:end]) for end in range(1, len(self._key))):
            return ready
        return ready + self._flush()

    def _flush(self) -> list[ModelEvent]:
        held, self._held = self._held, []
        if self._key in (text := "".join(map(_text, held))):
            one = held[0]
            held = [replace(one, arguments=text) if isinstance(one, ToolDelta) else type(one)(text)]
        return [*map(self._masked, held)]

    def _masked(self, value: Any) -> Any:
        if type(value) is str:
            return value.replace(self._key, MASK)
        if isinstance(value, list | tuple):
            return type(value)(map(self._masked, value))
        if isinstance(value, dict):
            return dict(map(self._masked, value.items()))
        if is_dataclass(value) and not isinstance(value, type):
            masked = {f.name: self._masked(getattr(value, f.name)) for f in fields(value)}
            return replace(value, **masked)
        return value


def _channel(delta: Delta) -> str | int:
    return delta.index if isinstance(delta, ToolDelta) else delta.type


def _text(delta: Delta) -> str:
    return delta.arguments if isinstance(delta, ToolDelta) else delta.text
