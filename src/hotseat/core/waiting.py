"""Waiting for one of several things."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def first_of(*work: Coroutine[Any, Any, object], seconds: float | None = None) -> None:
    """Return once one of them has, or after so long. The rest are cancelled, and have ended."""
    waits = [*map(asyncio.create_task, work)]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
        await asyncio.wait(waits)
