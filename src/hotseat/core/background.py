"""An event loop on a thread of our own.

Hosts live on it, so that one host serves any number of the caller's loops and threads, its engine
is watched while a notebook sits idle, and blocking on a run can never block the host.
"""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="hotseat", daemon=True).start()
    return loop


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _loop())


def start(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    """Start work in the background. Cancelling the result cancels it, but does not wait."""
    return asyncio.wrap_future(_submit(work))


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Do work in the background while this thread waits. Ctrl-C cancels it."""
    if threading.current_thread().name == "hotseat":
        work.close()
        raise RuntimeError("a blocking call cannot be made from inside another: await it instead")
    future = _submit(work)
    try:
        return future.result()
    finally:
        future.cancel()
