"""Reads a request's body off the event loop, and keeps the warnings about its documents."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from hotseat.documents.warnings import collected_warnings

T = TypeVar("T")


async def read_with_warnings(read: Callable[[], T]) -> tuple[T, list[str]]:
    """Call `read` in a thread, and also return what it warns of. A client cannot see the log."""
    with collected_warnings() as warnings:
        return await asyncio.to_thread(read), warnings
