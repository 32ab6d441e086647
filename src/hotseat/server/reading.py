"""Reads a request's body off the event loop, and keeps the warnings about its documents."""

import asyncio
import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class _WarningCollector(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (warnings := _warnings.get()) is not None:
            warnings.append(record.getMessage())


logging.getLogger("hotseat.documents").addHandler(_WarningCollector(logging.WARNING))


async def read_with_warnings(read: Callable[[], T]) -> tuple[T, list[str]]:
    """Call `read` in a thread, and also return what it warns of, such as a page without text. A
    client cannot see the log."""

    def work() -> tuple[T, list[str]]:
        _warnings.set(warnings := list[str]())  # in the thread's own copy of the context
        return read(), warnings

    return await asyncio.to_thread(work)
