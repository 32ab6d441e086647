"""The public owner of a local model."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from hotseat.core import background
from hotseat.core.errors import ClosedError
from hotseat.core.events import ModelEvent
from hotseat.core.home import Home
from hotseat.core.model import Request
from hotseat.core.progress import LoadProgress, OnProgress, ignore_progress
from hotseat.host.disk import DiskCache
from hotseat.host.loading import LoadedModel, Runtime, running
from hotseat.host.misses import Ledger
from hotseat.host.settings import HostSettings
from hotseat.host.tiers import on_disk
from hotseat.weights.header import Header
from hotseat.weights.hub import Downloader
from hotseat.weights.library import Library
from hotseat.weights.sources import DEFAULT_SOURCE

T = TypeVar("T")


class ModelHost:
    """Runs one local model for any number of agents, and keeps their KV. It is a `Model`.

    `source` is an alias, `hf:OWNER/REPO[:QUANT]`, a GGUF file or a safetensors folder. `slots`
    requests run at once (2 by default), each with at most `context` tokens. `stash` and
    `disk_cache` bound the KV in RAM and on disk. `binary` names a `llama-server` to use instead of
    the embedded engine. `on_progress` is called from another thread.

    The model loads on entering, on `open()` or on first use. Any thread or event loop may use it.
    """

    def __init__(
        self,
        source: str | Path = DEFAULT_SOURCE,
        *,
        slots: int | None = None,
        context: int | None = None,
        stash: int | str | None = None,
        disk_cache: int | str | None = None,
        binary: str | None = None,
        home: str | Path | None = None,
        downloader: Downloader | None = None,
        on_progress: OnProgress = ignore_progress,
    ) -> None:
        self._settings = _changed(
            HostSettings(),
            source=source,
            slots=slots,
            context=context,
            stash=stash,
            disk_cache=disk_cache,
            binary=binary,
        )
        self._home = Home.find(home)
        self._library = Library(self._home, downloader)
        self._disk = DiskCache(self._home.root / "kv", self._settings.disk_cache)
        self._on_progress = on_progress
        self._handles: dict[str, AgentHandle] = {}
        # All that follows is changed only on the background loop.
        self._ledger = Ledger()
        self._runtime: Runtime | None = None
        self._resources = AsyncExitStack()
        self._gate = asyncio.Lock()  # held to load or unload, and passed through by each request
        self._calls: set[asyncio.Task[Any]] = set()
        self._past_gate: set[asyncio.Task[Any]] = set()
        self._closed = False

    @property
    def loaded(self) -> LoadedModel | None:
        """How the model is running, or None while it is not."""
        return runtime.model if (runtime := self._runtime) else None

    @property
    def context(self) -> int:
        """Each agent's window. It is planned at load, and 0 until then."""
        return model.context if (model := self.loaded) else 0

    @property
    def stashed_bytes(self) -> int:
        """How much KV is in the RAM stash."""
        return runtime.tiers.stashed_bytes if (runtime := self._runtime) else 0

    @property
    def running(self) -> int:
        """How many requests have a slot."""
        return runtime.scheduler.running if (runtime := self._runtime) else 0

    @property
    def waiting(self) -> int:
        """How many requests are queued for one."""
        return runtime.scheduler.waiting if (runtime := self._runtime) else 0

    @property
    def restarts(self) -> int:
        """How often the engine has been restarted since the model was loaded."""
        return runtime.supervisor.restarts if (runtime := self._runtime) else 0

    @property
    def agents(self) -> list[str]:
        """The ids of the registered agents, oldest first. A first request registers its agent."""
        return list(self._handles)

    def register(self, agent: str) -> "AgentHandle":
        """A `Model` whose requests all belong to one agent: the same one for a known id."""
        if self._closed:
            raise ClosedError("this ModelHost is closed: make a new one")
        return self._handles.setdefault(agent, AgentHandle(self, agent))

    async def unregister(self, agent: str) -> bool:
        """Let an agent's requests finish, then free the KV that only it owns. False if unknown."""
        return await self._call(partial(self._unregister, agent))

    async def open(self) -> LoadedModel:
        """Load the model unless it is loaded."""

        async def ensure_loaded() -> LoadedModel:
            async with self._using() as runtime:
                return runtime.model

        return await self._call(ensure_loaded)

    async def load(
        self,
        source: str | Path | None = None,
        *,
        slots: int | None = None,
        context: int | None = None,
    ) -> LoadedModel:
        """Load another model, or this one at another size. What is not given stays as it is.

        Requests under way finish first, and their KV is saved. Later ones wait.
        """
        settings = _changed(self._settings, source=source, slots=slots, context=context)

        async def reload() -> LoadedModel:
            async with self._gate:
                return (await self._load(settings)).model

        return await self._call(reload)

    async def unload(self) -> None:
        """Finish the requests under way, save KV and free the memory. The next request reloads."""

        async def unload() -> None:
            async with self._gate:
                await self._unload()

        await self._call(unload)

    async def close(self) -> None:
        """End all requests with `ClosedError`, save KV, and stop for good."""
        await asyncio.shield(background.start(self._close()))

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return background.block_on(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        background.block_on(self.close())

    async def count(self, request: Request) -> int:
        """The exact number of tokens in a request's prompt."""

        async def count() -> int:
            async with self._using() as runtime:
                return len(await runtime.intake.tokens(request))

        return await self._call(count)

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """Answer a request from the longest prefix that is stored. A slow reader holds no slot."""
        if request.agent:
            self.register(request.agent)
        events: asyncio.Queue[ModelEvent | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def deliver(event: ModelEvent) -> None:
            with suppress(RuntimeError):  # the caller's loop has closed, after cancelling us
                loop.call_soon_threadsafe(events.put_nowait, event)

        async def serve() -> None:
            async with self._using() as runtime:
                await runtime.scheduler.run(request, deliver)

        served = background.start(self._tracked(serve))
        served.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            await served
        finally:
            served.cancel()

    async def _call(self, work: Callable[[], Awaitable[T]]) -> T:
        return await background.start(self._tracked(work))

    async def _tracked(self, work: Callable[[], Awaitable[T]]) -> T:
        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        try:
            if not self._closed:
                return await work()
        except asyncio.CancelledError:
            if not self._closed:
                raise
        finally:
            self._calls.remove(task)
        raise ClosedError("this ModelHost is closed: make a new one")

    @asynccontextmanager
    async def _using(self) -> AsyncIterator[Runtime]:
        async with self._gate:
            runtime = self._runtime or await self._load(self._settings)
        task = asyncio.current_task()
        assert task
        self._past_gate.add(task)
        try:
            yield runtime
        finally:
            self._past_gate.remove(task)

    async def _load(self, settings: HostSettings) -> Runtime:
        header, digest = await self._fetch(settings.source)  # if this fails, the old model stays
        await self._unload()
        self._on_progress(LoadProgress("load", str(settings.source)))
        self._runtime = await self._resources.enter_async_context(
            running(settings, header, digest, self._home, self._disk, self._ledger)
        )
        self._settings = settings
        return self._runtime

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
        if self._past_gate:
            await asyncio.wait(self._past_gate)
        self._runtime = None
        await self._resources.aclose()

    async def _unregister(self, agent: str) -> bool:
        if self._handles.pop(agent, None) is None:
            return False
        if runtime := self._runtime:
            await runtime.scheduler.disown(agent)
        await on_disk(self._disk.disown, agent)
        self._ledger.forget(agent)
        return True

    async def _close(self) -> None:
        self._closed = True
        for call in self._calls:
            call.cancel()
        async with self._gate:
            await self._unload()


@dataclass(frozen=True, eq=False)
class AgentHandle:
    """A host as one agent sees it. It is a `Model`."""

    host: ModelHost
    id: str

    @property
    def context(self) -> int:
        return self.host.context

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        return self.host.stream(replace(request, agent=self.id))

    async def count(self, request: Request) -> int:
        return await self.host.count(request)


def _changed(settings: HostSettings, **changes: object) -> HostSettings:
    given = {key: value for key, value in changes.items() if value is not None}
    return HostSettings.parse(dict(settings) | given)
