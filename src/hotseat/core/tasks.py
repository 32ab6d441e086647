"""Owners for asyncio tasks, and for the resources that the tasks of one run share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar


def this_task() -> asyncio.Task[Any]:
    """The task that is running. There must be one."""
    task = asyncio.current_task()
    assert task
    return task


def spawn(owner: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Start a task that stays in `owner` until it ends, so that it can be cancelled and awaited."""
    task = asyncio.create_task(work)
    owner.add(task)
    task.add_done_callback(owner.discard)
    return task


@asynccontextmanager
async def alongside(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run a task for the length of a block, and then cancel it and wait for it to end."""
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def first_of(*work: Coroutine[Any, Any, object], seconds: float | None = None) -> None:
    """Wait until one of the coroutines ends or `seconds` pass, and cancel the others."""
    waits = [*map(asyncio.create_task, work)]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
        await asyncio.wait(waits)
    for wait in (wait for wait in waits if not wait.cancelled()):
        wait.result()


class Closable(Protocol):
    """A resource that must be closed, such as an HTTP client."""

    async def aclose(self) -> None: ...


C = TypeVar("C", bound=Closable)


@dataclass
class _Shared:
    """A resource that is closed when its last holder releases it."""

    resource: Any
    holders: int

    async def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            await self.resource.aclose()


_Resources = dict[Callable[[], Closable], _Shared]  # by the function that made each
# By loop, since a tool's thread inherits the context, but may run a loop of its own.
_scopes: ContextVar[dict[asyncio.AbstractEventLoop, _Resources]] = ContextVar("run_scopes")


@asynccontextmanager
async def run_scope() -> AsyncIterator[None]:
    """Share each `run_scoped` resource among this block and its tasks, and close it at the end."""
    resources: _Resources = {}
    token = _scopes.set(by_loop := {asyncio.get_running_loop(): resources})
    try:
        yield
    finally:
        _scopes.reset(token)
        by_loop.clear()  # for any task that outlives the block
        for shared in resources.values():
            await shared.release()


@asynccontextmanager
async def run_scoped(make: Callable[[], C]) -> AsyncIterator[C]:
    """The current run's resource from `make`. Outside a run, a new one for this block alone.

    If the run ends first, the resource stays open until this block does.
    """
    resources = _scopes.get({}).get(asyncio.get_running_loop())
    if resources is None:
        shared = _Shared(make(), holders=0)
    elif make in resources:
        shared = resources[make]
    else:
        shared = resources[make] = _Shared(make(), holders=1)  # the run is a holder too
    shared.holders += 1
    try:
        yield shared.resource
    finally:
        await shared.release()
