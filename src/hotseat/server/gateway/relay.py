"""The HTTP response that sends a gateway reply to its client, streamed or whole."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from fastapi import Response
from starlette.types import Receive, Scope, Send

from hotseat.core.errors import ContextOverflowError, HotseatError, OutputError
from hotseat.server.errors import AsciiJson, status_of
from hotseat.wire.served.response import GatewayReply, Problem, ReplyWriter, Words


class InProgress:
    """A step of a reply that has nothing to send, but shows that the prompt was accepted."""


# The steps of one reply. It ends with a `GatewayReply` or a `Problem`, or raises.
ReplyStream = AsyncGenerator[InProgress | Words | GatewayReply | Problem, None]

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Relay(Response):
    """A response that forwards a `ReplyStream`, and closes it if the client leaves or stalls.

    The status is sent only after the reply's first step, so that even a streamed request can be
    refused with an HTTP error. A disconnect closes the reply at any stage. A stream is pinged every
    `ping_interval` seconds, and closed if a ping cannot be sent within `send_timeout` seconds.

    This is raw ASGI because FastAPI's `EventSourceResponse` behaves differently. It commits a route
    to a 200 and a stream before the first step, its pings are comments where Anthropic's protocol
    has `ping` events, and it waits for ever for a client that has stopped reading.
    """

    def __init__(
        self,
        reply: ReplyStream,
        writer: ReplyWriter,
        *,
        stream: bool,
        ping_interval: float = 10,
        send_timeout: float = 60,
    ) -> None:
        super().__init__()
        self._reply = reply
        self._writer = writer
        self._stream = stream
        self._ping_interval = ping_interval
        self._send_timeout = send_timeout
        self._headers_sent = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with asyncio.TaskGroup() as group:
            work = group.create_task(self._forward(send))
            watchers = [
                group.create_task(wait_for_disconnect(receive)),
                group.create_task(self._ping_until_stalled(send)),
            ]
            await asyncio.wait([work, *watchers], return_when=asyncio.FIRST_COMPLETED)
            for task in (work, *watchers):
                task.cancel()
        if work.cancelled():
            return
        if not self._headers_sent:
            await self._json_response(work.result())(scope, receive, send)
            return
        with suppress(TimeoutError):
            ending = _write(send, self._last_chunk(work.result()), more=False)
            await asyncio.wait_for(ending, self._send_timeout)

    async def _forward(self, send: Send) -> GatewayReply | Problem:
        """Consume the reply, sending its deltas if this is a stream, and return its last step."""
        try:
            async with aclosing(self._reply) as steps:
                while not isinstance(step := await anext(steps), Problem):
                    if self._stream and not self._headers_sent:
                        await self._start_stream(send)
                    if isinstance(step, GatewayReply):
                        break
                    if self._stream and not isinstance(step, InProgress):
                        await _write(send, self._writer.words(step))
                return step
        except HotseatError as error:
            return _problem(error)

    async def _start_stream(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await _write(send, self._writer.opening())
        self._headers_sent = True

    async def _ping_until_stalled(self, send: Send) -> None:
        """Keep the connection alive through a long prefill. Return once a ping cannot be sent."""
        with suppress(TimeoutError):
            while True:
                await asyncio.sleep(self._ping_interval)
                if self._headers_sent:
                    await asyncio.wait_for(_write(send, self._writer.ping()), self._send_timeout)

    def _last_chunk(self, end: GatewayReply | Problem) -> str:
        if isinstance(end, GatewayReply):
            return self._writer.closing(end)
        return self._writer.failure(end)

    def _json_response(self, end: GatewayReply | Problem) -> Response:
        if isinstance(end, GatewayReply):
            return AsciiJson(self._writer.whole(end))
        headers = {"retry-after": "1"} if end.status == 429 else {}
        if not end.repeatable:
            headers["x-should-retry"] = "false"  # both official SDKs obey this
        return AsciiJson(self._writer.error(end), end.status, headers)


def _problem(error: HotseatError) -> Problem:
    if isinstance(error, ContextOverflowError):
        return Problem(400, str(error), overflow=(error.tokens, error.context))
    if isinstance(error, OutputError):
        return Problem(422, str(error), "invalid_output")
    return Problem(status_of(error), str(error))


async def wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def _write(send: Send, text: str, *, more: bool = True) -> None:
    await send({"type": "http.response.body", "body": text.encode(), "more_body": more})
