"""HTTP to a provider.

Each call has a connection of its own, so a model belongs to no event loop and needs no closing.
"""

import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import httpx2

from hotseat.core.errors import ProviderError
from hotseat.core.messages import Json
from hotseat.providers.faults import Fault

_CONNECT_SECONDS = 10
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
        async for event in httpx2.EventSource(response, max_event_size=_EVENT_BYTES):
            if event.data == "[DONE]":
                return
            if event.event == "error":
                raise Fault(event.data)
            if event.data and event.event != "ping":
                chunk = json.loads(event.data)
                if chunk.get("error") or chunk.get("object") == "error":
                    raise Fault(event.data)
                yield chunk


@asynccontextmanager
async def _exchange(
    url: str, headers: Mapping[str, str], body: Json | None
) -> AsyncIterator[httpx2.Response]:
    method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
    headers = {"content-type": "application/json", **headers}
    try:
        async with (
            new_client() as client,
            client.stream(method, url, headers=headers, content=content) as response,
        ):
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


async def _opening(response: httpx2.Response) -> str:
    data = b""
    async for piece in response.aiter_bytes():
        if len(data := data + piece) > _ERROR_BYTES:
            break
    return data[:_ERROR_BYTES].decode(errors="replace")


@cache
def _trust() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
