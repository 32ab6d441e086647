"""The transports to an MCP server: streamable HTTP, SSE, and the stdio of a child process."""

import asyncio
import logging
import os
import shutil
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.oauth import OAuthError, OAuthUnavailableError
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import LAST_EVENT_ID, MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import SessionNotFoundError

from hotseat.core.tether import tethered
from hotseat.tools.mcp.credentials import masked
from hotseat.tools.mcp.definition import Target
from hotseat.tools.mcp.oauth import Login, is_loopback

_EVENT_BYTES = 256 << 20  # 16 MiB of text, escaped at worst, and repeated as structured content
# Variables passed on besides the library's few. Others may hold keys that are not for the server.
_INHERITED = {"LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"}
_INHERITED |= {"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"}
_LOG_BYTES = 1 << 20
_RECENT_BYTES = 16 << 10
_TAIL_LETTERS = 1000


class Unreachable(httpx2.RequestError):
    """A failure to connect, which means that the request was not delivered."""


class BadStatus(httpx2.RequestError):
    """An HTTP error status, with advice for the user.

    It is a `RequestError` because the library passes that on, but hides a status behind an error of
    its own.
    """

    def __init__(self, status: int, advice: str = "") -> None:
        advice = advice or {
            401: "put a valid token in `headers`",
            403: "check the token in `headers`, or the account that is logged in",
            404: "check `url`",
            405: "check `url` and `type`",
        }.get(status, "")
        reason = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
        super().__init__(f"{reason}: {advice}" if advice else reason)
        self.status = status


@asynccontextmanager
async def streamable_streams(target: Target) -> AsyncIterator[Any]:
    """Open the message streams over streamable HTTP. A failed request does not affect others."""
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
    """Open the message streams over SSE.

    After a failed POST the library sends no more and lets calls hang, so `on_lost` must end the
    connection.
    """

    def connect(*_: object, **__: object) -> httpx2.AsyncClient:
        return _Http(target, on_lost, passes_errors=False)

    async with sse_client(
        target.url, httpx_client_factory=connect, max_sse_event_size=_EVENT_BYTES
    ) as streams:
        yield streams


class _Http(httpx2.AsyncClient):
    """An HTTP client whose errors show whether a POST was delivered."""

    def __init__(
        self, target: Target, on_error: Callable[[Exception], None], *, passes_errors: bool = True
    ) -> None:
        self._login = Login(target, target.oauth) if target.oauth else None
        super().__init__(
            headers=target.headers,
            timeout=httpx2.Timeout(None, connect=30),  # callers time their own calls
            limits=httpx2.Limits(max_connections=None),  # or a cancel could queue behind its call
            trust_env=not is_loopback(target.url),
            event_hooks={"request": [self._login.mask_tokens] if self._login else []},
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
            response = await self._send_logged_in(request, options)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            if request.method != "POST":  # a GET resumes a call that was delivered
                raise
            where = request.url.netloc.decode()
            raise Unreachable(f"cannot reach {where}: {str(error) or 'timed out'}") from None
        if request.method == "POST" and response.is_error and not self._is_reply(response):
            await response.aclose()
            raise BadStatus(response.status_code)
        return response

    async def _send_logged_in(
        self, request: httpx2.Request, options: dict[str, Any]
    ) -> httpx2.Response:
        """Send a request with the login's token, if there is one by now. No browser is opened."""
        if not (login := self._login):
            return await super().send(request, **options)
        if login.exists:
            options = {**options, "auth": login.auth}
        failure: httpx2.RequestError
        try:
            response = await super().send(request, **options)
        except SessionNotFoundError:  # the login's word for a 404
            failure = BadStatus(404)
        except OAuthUnavailableError as error:
            failure = Unreachable(f"its login is unavailable: {login.describe(error)}")
        except OAuthError as error:
            failure = BadStatus(401, login.describe(error))
        else:
            if response.status_code != 401:
                return response
            await response.aclose()
            failure = BadStatus(401, login.advice)
        resumes_a_call = LAST_EVENT_ID in request.headers  # which was delivered, then
        raise httpx2.RequestError(str(failure)) if resumes_a_call else failure

    def _is_reply(self, response: httpx2.Response) -> bool:
        """Whether an error response is a JSON-RPC error, as protocols without sessions send it."""
        return (
            self._passes_errors
            and response.status_code in (400, 404)
            and MCP_SESSION_ID not in response.request.headers
            and "json" in response.headers.get("content-type", "")
        )


class Program:
    """A server as a child process, tethered to this one, with its stderr kept in a log."""

    def __init__(self, target: Target, log: Path) -> None:
        self._target = target
        self._log = log
        self._recent = b""

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        env = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
        env |= self._target.env
        program, *args = self._target.command
        program = shutil.which(program, path=env.get("PATH")) or program  # on Windows, `npx.cmd`
        python, *args = tethered([program, *args])
        parameters = StdioServerParameters(command=python, args=args, env=env, cwd=self._target.cwd)
        source, sink = os.pipe()
        reader = threading.Thread(target=self._record, args=[source], daemon=True)
        reader.start()
        try:
            with os.fdopen(sink, "w") as stderr:
                async with stdio_client(parameters, stderr) as streams:
                    yield streams
        finally:
            await asyncio.to_thread(reader.join, 1)

    def stderr_tail(self) -> str:
        """The end of its stderr, to follow an error. It is complete once `streams` has exited."""
        tail = self._target.redact(self._recent.decode(errors="replace"))[-_TAIL_LETTERS:]
        return f". Its last output (more in {self._log}):\n{tail}" if tail else ""

    def _record(self, source: int) -> None:
        file = _Log(self._log, "a", _LOG_BYTES, 1, encoding="utf-8", delay=True)
        secrets = {
            line for secret in self._target.secrets for line in (secret, *secret.split("\n"))
        }
        with os.fdopen(source, "rb") as stderr:
            while line := stderr.readline(_RECENT_BYTES):
                self._recent = (self._recent + line)[-_RECENT_BYTES:]
                text = masked(line.decode(errors="replace"), secrets).rstrip()
                file.handle(logging.makeLogRecord({"msg": text}))
        file.close()


class _Log(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk must not put the server's words on the terminal."""
