"""Reads a request's body off the event loop, and keeps the warnings about its documents."""

import asyncio
import logging
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace

from hotseat.wire.served.request import GatewayRequest

_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class _Collector(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (warnings := _warnings.get()) is not None:
            warnings.append(record.getMessage())


logging.getLogger("hotseat.documents").addHandler(_Collector(logging.WARNING))


async def read_body(read: Callable[[], GatewayRequest]) -> GatewayRequest:
    """Call a body's `read`. A client cannot see the log, so it is told of a page without text."""

    def work() -> GatewayRequest:
        _warnings.set(warnings := list[str]())  # in the thread's own copy of the context
        request = read()
        return replace(request, warnings=(*request.warnings, *warnings))

    return await asyncio.to_thread(work)
