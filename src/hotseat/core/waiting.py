"""Waiting for one of several things."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def first_of(*work: Coroutine[Any, Any, object], seconds: float | None = None) -> None:
    """End as soon as one of them does, or after so long. The rest are cancelled first."""
    waits = [*map(asyncio.create_task, work)]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
        await asyncio.wait(waits)
    for wait in (wait for wait in waits if not wait.cancelled()):
        wait.result()
