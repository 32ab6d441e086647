"""Orders loading, unloading and closing among the requests that use a model.

All of it runs on the background loop.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

from hotseat.core import background
from hotseat.core.errors import BusyError
from hotseat.core.events import ModelEvent
from hotseat.core.home import Home
from hotseat.core.model import Request
from hotseat.core.progress import LoadProgress, OnProgress
from hotseat.host.disk import DiskCache
from hotseat.host.entries import Leaver, Owner
from hotseat.host.loading import LoadedModel, Runtime, running
from hotseat.host.misses import Ledger
from hotseat.host.picture import Picture, SlotPicture, TierPicture
from hotseat.host.settings import HostSettings
from hotseat.host.tiers import on_disk
from hotseat.host.vitals import Vitals
from hotseat.weights.header import Header
from hotseat.weights.library import Library

T = TypeVar("T")

MAX_WAITING = 1024


class Lifecycle:
    def __init__(
        self, settings: HostSettings, home: Home, library: Library, on_progress: OnProgress
    ) -> None:
        self.runtime: Runtime | None = None
        self.closed = False
        self.vitals = Vitals(home)
        self._settings = settings
        self._library = library
        self._on_progress = on_progress
        self._disk = DiskCache(home.root / "kv", settings.disk_cache)
        self._ledger = Ledger()
        self._resources = AsyncExitStack()
        self._stopping: asyncio.Task[None] | None = None
        self._gate = asyncio.Lock()  # held to change what is loaded; each request passes through
        self._calls: set[asyncio.Task[Any]] = set()
        self._users: dict[asyncio.Task[Any], Request | None] = {}  # the calls past the gate

    @property
    def name(self) -> str:
        return self._settings.name

    async def until_closed(self, work: Callable[[], Awaitable[T]]) -> T:
        """Do any of the work below as a call that closing cancels."""
        if self.closed:
            raise asyncio.CancelledError
        self._calls.add(task := _this_task())
        try:
            return await work()
        finally:
            self._calls.remove(task)

    async def serve(self, request: Request, emit: Callable[[ModelEvent], object]) -> None:
        if len(self._calls) > MAX_WAITING + (self.runtime.scheduler.running if self.runtime else 0):
            raise BusyError(f"{MAX_WAITING:,} requests are already waiting for this model")
        async with self._using(request) as runtime:
            await runtime.scheduler.run(request, emit)

    async def count(self, request: Request) -> int:
        async with self._using() as runtime:
            return await runtime.intake.count(request)

    async def open(self) -> LoadedModel:
        async with self._using() as runtime:
            return runtime.model

    async def load(self, changes: Mapping[str, object]) -> LoadedModel:
        async with self._gate:
            return (await self._load(self._settings.changed(changes))).model

    async def unload(self) -> None:
        async with self._gate:
            await self._unload()

    async def disown(self, leaver: Leaver) -> None:
        async with self._gate:
            requests = [
                task
                for task, asking in self._users.items()
                if asking and leaver(asking.tenant, Owner(asking.agent, asking.session))
            ]
        if requests:
            await asyncio.wait(requests)
        async with self._gate:
            await self._stopped()
            if self.runtime:
                await self.runtime.scheduler.disown(leaver)
            await on_disk(self._disk.disown, leaver)
            self._ledger.forget(leaver)

    async def picture(self, tenant: str) -> Picture:
        await asyncio.to_thread(self._disk.refresh)
        runtime, source = self.runtime, str(self._settings.source)
        slots = runtime.scheduler.slots if runtime else []
        stashed = runtime.tiers.stashed if runtime else {}
        return Picture(
            self.name,
            loaded=bool(runtime),
            context=runtime.model.context if runtime else 0,
            slots=tuple(SlotPicture.of(slot, tenant) for slot in slots),
            ram=TierPicture.of(stashed.values(), self._settings.stash, tenant, source),
            disk=TierPicture.of(self._disk.snapshots.values(), self._disk.budget, tenant, source),
            waiting=runtime.scheduler.waiting if runtime else 0,
        )

    async def close(self) -> None:
        self.closed = True
        for call in self._calls:
            call.cancel()
        await self.unload()
        self.vitals.reset()

    @asynccontextmanager
    async def _using(self, request: Request | None = None) -> AsyncIterator[Runtime]:
        async with self._gate:
            runtime = self.runtime or await self._load(self._settings)
        self._users[task := _this_task()] = request
        try:
            yield runtime
        finally:
            del self._users[task]

    async def _load(self, settings: HostSettings) -> Runtime:
        header, digest = await self._fetch(settings.source)  # if this fails, the old model stays
        await self._unload()
        self._on_progress(LoadProgress("load", str(settings.source)))
        self.runtime = await self._resources.enter_async_context(
            running(settings, header, digest, self.vitals, self._disk, self._ledger)
        )
        atexit.register(self._close_at_exit, os.getpid())
        self._resources.callback(atexit.unregister, self._close_at_exit)
        self._settings = settings
        return self.runtime

    def _close_at_exit(self, pid: int) -> None:
        if pid == os.getpid():  # and not in a fork, whose engine this is not
            background.block_on(self.close())

    async def _fetch(self, source: str | Path) -> tuple[Header, str]:
        over = threading.Event()

        def report(progress: LoadProgress) -> None:
            if over.is_set():
                raise asyncio.CancelledError  # the only way to stop the thread
            self._on_progress(progress)

        try:
            header = await asyncio.to_thread(self._library.get, source, report)
        finally:
            over.set()
        return header, await asyncio.to_thread(self._library.digest, header)

    async def _unload(self) -> None:
        if self._users:
            await asyncio.wait(self._users)
        if self.runtime:
            self.runtime = None
            self._stopping = asyncio.create_task(self._resources.aclose())
        await self._stopped()

    async def _stopped(self) -> None:
        """A cancel leaves the KV being saved, and whoever next holds the gate waits for that."""
        if stopping := self._stopping:
            await asyncio.wait([stopping])
            self._stopping = None
            stopping.result()


def _this_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task
    return task
