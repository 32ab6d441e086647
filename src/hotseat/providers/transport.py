"""HTTP to a provider.

Connections last only as long as a run, so a model belongs to no event loop and needs no closing.
"""

import asyncio
import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic_core import to_json

from hotseat.core import shelf
from hotseat.core.errors import ProviderError
from hotseat.core.messages import Json
from hotseat.providers.faults import Fault

_CONNECT_SECONDS = 10
_LINGER_SECONDS = 0.05
_ERROR_BYTES = 64 << 10
_EVENT_BYTES = 16 << 20


def new_client() -> httpx2.AsyncClient:
    """Redirects, proxy variables and .netrc could each send a prompt or a key somewhere else."""
    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    return httpx2.AsyncClient(
        verify=_trust(), timeout=timeout, follow_redirects=False, trust_env=False
    )


async def fetch(url: str, headers: Mapping[str, str], body: Json | None = None) -> Any:
    async with _exchange(url, headers, body) as response:
        return json.loads(await response.aread())


async def chunks(url: str, headers: Mapping[str, str], body: Json) -> AsyncGenerator[Json, None]:
    """The JSON of each server-sent event."""
    async with _exchange(url, headers, body) as response:
        if "text/event-stream" not in response.headers.get("content-type", "").lower():
            raise Fault(f"not an event stream: {await _opening(response)}", response.status_code)
        events = aiter(httpx2.EventSource(response, max_event_size=_EVENT_BYTES))
        async for event in events:
            if event.data == "[DONE]":
                break
            if event.event == "error":
                raise Fault(event.data)
            if event.data and event.event != "ping":
                chunk = json.loads(event.data)
                if chunk.get("error") or chunk.get("object") == "error":
                    raise Fault(event.data)
                yield chunk
                if chunk.get("type") == "message_stop":
                    break
        # A connection can be used again only if its stream has been read to the end.
        with suppress(httpx2.HTTPError, OSError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await anext(events, None)


@asynccontextmanager
async def _exchange(
    url: str, headers: Mapping[str, str], body: Json | None
) -> AsyncIterator[httpx2.Response]:
    method, content = ("GET", None) if body is None else ("POST", _encoded(body))
    headers = {"content-type": "application/json", **headers}
    try:
        async with _sent(method, url, headers, content) as response:
            if not response.is_success:
                moved = "a redirect, which is not followed" if response.is_redirect else ""
                said = moved or await _opening(response)
                raise Fault(said, response.status_code, response.headers)
            yield response
    except httpx2.InvalidURL as error:
        raise ProviderError(f"`base_url` cannot be used: {error}") from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
        raise Fault(f"cannot connect ({error or 'timed out'}): is the server up?") from None
    except (httpx2.HTTPError, OSError) as error:
        raise Fault(f"the connection was lost ({type(error).__name__})") from None


@asynccontextmanager
async def _sent(
    method: str, url: str, headers: Mapping[str, str], content: bytes | None
) -> AsyncIterator[httpx2.Response]:
    """A server may close an idle connection just as it is used again, which is no outage."""
    origin = urlsplit(url)[:2]
    client = (kept := shelf.take(origin)) or new_client()
    try:
        request = client.build_request(method, url, headers=headers, content=content)
        try:
            response = await client.send(request, stream=True)
        except (httpx2.RemoteProtocolError, httpx2.ReadError):
            if not kept:
                raise
            response = await client.send(request, stream=True)
        async with aclosing(response):
            yield response
    finally:
        await shelf.put_back(origin, client)


def _encoded(body: Json) -> bytes:
    """Every step sends the whole history, and pydantic writes it in a quarter of the time."""
    try:
        return to_json(body)
    except ValueError:  # half a surrogate pair, which JSON can spell and UTF-8 cannot
        return json.dumps(body).encode()


async def _opening(response: httpx2.Response) -> str:
    data = b""
    async for piece in response.aiter_bytes():
        if len(data := data + piece) > _ERROR_BYTES:
            break
    return data[:_ERROR_BYTES].decode(errors="replace")


@cache
def _trust() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
