"""A server behind a URL, over Streamable HTTP or the older SSE transport."""

import ipaddress
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from hotseat.tools.mcp.definition import Target

_EVENT_BYTES = 256 << 20  # 16 MiB of text, escaped at worst, and repeated as structured content


class Unreachable(httpx2.RequestError):
    """No connection was made, so the request was not delivered."""


class BadStatus(httpx2.RequestError):
    """The library hides a status behind a stand-in error, but hands a `RequestError` on."""

    def __init__(self, status: int) -> None:
        advice = {
            401: ": put a valid token in `headers` (Hotseat does not log in through OAuth)",
            403: ": check the token in `headers`",
            404: ": check `url`",
            405: ": check `url` and `type`",
        }.get(status, "")
        super().__init__(f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip() + advice)
        self.status = status


@asynccontextmanager
async def streamable_streams(target: Target) -> AsyncIterator[Any]:
    """A request that fails here fails alone."""
    async with (
        _Http(target, lambda _: None) as http,
        streamable_http_client(
            target.url,
            http_client=http,
            max_sse_event_size=_EVENT_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def sse_streams(target: Target, on_lost: Callable[[Exception], None]) -> AsyncIterator[Any]:
    """After a failed POST the library sends no more and lets calls hang: `on_lost` must end it."""

    def connect(*_: object, **__: object) -> httpx2.AsyncClient:
        return _Http(target, on_lost, passes_errors=False)

    async with sse_client(
        target.url, httpx_client_factory=connect, max_sse_event_size=_EVENT_BYTES
    ) as streams:
        yield streams


class _Http(httpx2.AsyncClient):
    """Raises errors that tell whether a POST was delivered."""

    def __init__(
        self, target: Target, on_error: Callable[[Exception], None], *, passes_errors: bool = True
    ) -> None:
        local = _is_loopback(httpx2.URL(target.url).host)
        super().__init__(
            headers=target.headers,
            timeout=httpx2.Timeout(None, connect=30),  # callers time their own calls
            limits=httpx2.Limits(max_connections=None),  # or a cancel could queue behind its call
            trust_env=not local,
        )
        self._on_error = on_error
        self._passes_errors = passes_errors

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            return await self._send(request, options)
        except httpx2.RequestError as error:
            if request.method == "POST":
                self._on_error(error)
            raise

    async def _send(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if request.method != "POST":  # a GET resumes a call that was delivered
                raise
            where = request.url.netloc.decode()
            raise Unreachable(f"cannot reach {where}: {str(error) or 'timed out'}") from None
        if request.method == "POST" and response.is_error and not self._is_reply(response):
            await response.aclose()
            raise BadStatus(response.status_code)
        return response

    def _is_reply(self, response: httpx2.Response) -> bool:
        """Protocol versions without sessions send JSON-RPC errors under these statuses."""
        return (
            self._passes_errors
            and response.status_code in (400, 404)
            and MCP_SESSION_ID not in response.request.headers
            and "json" in response.headers.get("content-type", "")
        )


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
