"""Loads and unloads a model.

`Lifecycle` is the `Backend` that runs a model in this process. While the model is loaded it has a
`Runtime`, of the kind that its file calls for: a `ChatRuntime` or an `EmbeddingRuntime`.
All of this runs on one event loop.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from typing import Any, TypeVar

from hotseat.core import background
from hotseat.core.embedding import EmbeddingInfo, EmbeddingInput, Embeddings
from hotseat.core.errors import BusyError, HotseatError
from hotseat.core.home import Home
from hotseat.core.model import LoadProgress, OnProgress, Request, Sampling
from hotseat.core.tasks import alongside, this_task
from hotseat.engine.supervisor import EngineStatus
from hotseat.host.backend import Backend, Emit, HostState, LoadedModel
from hotseat.host.cache.disk import DiskCache
from hotseat.host.cache.entry import Owner, OwnerFilter, owned_by_agent, owned_by_session
from hotseat.host.cache.misses import MissTracker
from hotseat.host.cache.tiers import on_disk
from hotseat.host.chat import ChatRuntime, run_chat_model
from hotseat.host.embedding import EmbeddingRuntime, run_embedding_model
from hotseat.host.events import HostEvent
from hotseat.host.loaded_models import LoadedModels
from hotseat.host.memory.launch_plan import LaunchPlan, context_limit
from hotseat.host.memory.system import MemoryMonitor
from hotseat.host.model_files import ModelFiles
from hotseat.host.runtime import Runtime
from hotseat.host.settings import HostSettings
from hotseat.host.status import CacheStatus, SlotStatus, TierStatus
from hotseat.host.tokenize.template import TemplateTraits
from hotseat.weights.library import Library

log = logging.getLogger(__name__)

MAX_WAITING = 1024
_DEFAULT_IDLE_UNLOAD = 900  # seconds before a model is unloaded, unless it is the only one
R = TypeVar("R", bound=Runtime)


class Lifecycle(Backend):
    """Orders a model's loading, unloading and closing among the requests that use it.

    Each request passes through a lock, the gate, and loads the model if need be. A load or an
    unload holds the gate and waits for the requests that are past it, so later ones queue.

    The resident process marks a model as `kept` while no command is using it. It is then not
    resized, and is unloaded for any model that would be the better for its memory.
    """

    engine_status: EngineStatus

    def __init__(
        self,
        settings: HostSettings,
        home: Home,
        library: Library,
        monitor: MemoryMonitor,
        on_progress: OnProgress,
    ) -> None:
        super().__init__(settings, EngineStatus(home), on_progress)
        self.runtime: Runtime | None = None
        self.kept = False
        self._monitor = monitor
        self._last_context = 0
        self._last_used = time.monotonic()
        self._auto_unloading: asyncio.Task[None] | None = None
        self._library = library
        self._disk = DiskCache(home.root / "kv", settings.disk_cache)
        self._misses = MissTracker()
        self._resources = AsyncExitStack()
        self._stopping: asyncio.Task[None] | None = None
        self._gate = asyncio.Lock()  # held to change what is loaded; each request passes through
        self._users: dict[asyncio.Task[Any], Request | None] = {}  # the calls past the gate

    @property
    def context(self) -> int:
        return runtime.supervisor.context if (runtime := self.runtime) else self._last_context

    @property
    def state(self) -> HostState:
        return runtime.state if (runtime := self.runtime) else HostState(context=self._last_context)

    @property
    def _chat(self) -> ChatRuntime | None:
        return self.runtime if isinstance(self.runtime, ChatRuntime) else None

    @property
    def idle_seconds(self) -> float:
        return 0 if self._users else time.monotonic() - self._last_used

    async def serve(self, request: Request, emit: Emit) -> None:
        self._check_queue()
        async with self._using(ChatRuntime, request) as runtime:
            await runtime.scheduler.run(request, emit)

    async def prefill(self, draft: Request, emit: Emit) -> None:
        async with self._using(ChatRuntime, draft) as runtime:
            await runtime.scheduler.read_ahead.prefill(draft, emit)

    async def activate(self, agent: str, tenant: str) -> bool:
        async with self._using(ChatRuntime) as runtime:
            return await runtime.scheduler.activate(agent, tenant)

    async def count(self, request: Request) -> int:
        async with self._using(ChatRuntime) as runtime:
            return await runtime.tokenizer.count(request)

    async def count_text(self, text: str) -> int:
        async with self._in_use() as runtime:
            return await runtime.count_text(text)

    async def embed(self, texts: Sequence[EmbeddingInput]) -> Embeddings:
        self._check_queue()
        async with self._using(EmbeddingRuntime) as runtime:
            return await runtime.embed(texts)

    async def embedding_info(self) -> EmbeddingInfo:
        async with self._using(EmbeddingRuntime) as runtime:
            return runtime.info

    async def traits(self) -> TemplateTraits:
        async with self._using(ChatRuntime) as runtime:
            return runtime.tokenizer.traits

    async def preamble(self, sampling: Sampling) -> str:
        async with self._using(ChatRuntime) as runtime:
            return await runtime.tokenizer.preamble(sampling)

    async def open(self) -> LoadedModel:
        async with self._in_use() as runtime:
            return runtime.model

    async def load(self, changes: Mapping[str, object]) -> LoadedModel:
        """Apply changed settings. A change of context alone is a resize, and any other a reload."""
        async with self._gate:
            settings, runtime = self.settings.changed(changes), self._chat
            if [*changes] != ["context"] or not runtime or runtime.supervisor.gave_up:
                return (await self._load(settings)).model
            await self._users_done()
            self.settings = settings
            await runtime.resizer.set_limit(
                context_limit(settings, runtime.launch_plan.model_files)
            )
            return runtime.model

    async def unload(self, cause: str = "") -> None:
        async with self._gate:
            await self._unload(cause)

    async def healthy(self) -> bool:
        engine = self.runtime.supervisor.current if self.runtime else None
        return bool(engine and await engine.client.healthy())

    async def check_memory(self) -> None:
        async with self._gate:
            if self.runtime:
                await self.runtime.check_memory()
        await self._auto_unload()

    async def save(self) -> None:
        """Write to disk the KV of every finished request, and leave the model loaded."""
        async with self._gate:
            await self._stopped()
            runtime = self._chat
        if runtime:
            with self._as_user():
                await runtime.autosave.save_finished()

    async def forget_agent(self, agent: str) -> None:
        await self._disown(owned_by_agent(agent))

    async def forget_session(self, tenant: str, session: str) -> None:
        await self._disown(owned_by_session(tenant, session))

    async def _disown(self, is_leaving: OwnerFilter) -> None:
        """Wait for these owners' requests, then drop the KV that only they use, in every tier."""
        async with self._gate:
            if self._chat:
                self._chat.scheduler.read_ahead.stop(lambda job: job.belongs_to(is_leaving))
            requests = [
                task
                for task, request in self._users.items()
                if request and is_leaving(request.tenant, Owner(request.agent, request.session))
            ]
        if requests:
            await asyncio.wait(requests)
        async with self._gate:
            await self._stopped()
            if self._chat:
                await self._chat.scheduler.disown(is_leaving)
            await on_disk(self._disk.disown, is_leaving)
            self._misses.forget(is_leaving)

    async def cache_status(self, tenant: str) -> CacheStatus:
        await asyncio.to_thread(self._disk.refresh)
        runtime, source = self._chat, str(self.settings.source)
        slots = runtime.scheduler.slots if runtime else []
        stashed = runtime.tiers.stashed if runtime else {}
        return CacheStatus(
            self.settings.name,
            loaded=bool(self.runtime),
            context=self.context if self.runtime else 0,
            slots=tuple(SlotStatus.of(slot, tenant) for slot in slots),
            ram=TierStatus.of(stashed.values(), self.settings.stash, tenant, source),
            disk=TierStatus.of(self._disk.files.values(), self._disk.budget, tenant, source),
            waiting=self.state.waiting,
            read_ahead=runtime.scheduler.read_ahead.tokens[tenant] if runtime else 0,
        )

    async def _shut_down(self) -> None:
        await self.unload()

    def _check_queue(self) -> None:
        if len(self._calls) > MAX_WAITING + (self._chat.scheduler.running if self._chat else 0):
            raise BusyError(f"{MAX_WAITING:,} requests are already waiting for this model")

    @asynccontextmanager
    async def _using(self, kind: type[R], request: Request | None = None) -> AsyncIterator[R]:
        """Use the model as one of this kind. One of the other kind is refused, and not loaded."""
        async with self._in_use(request, embeds=kind is EmbeddingRuntime) as runtime:
            assert isinstance(runtime, kind)
            yield runtime

    @asynccontextmanager
    async def _in_use(
        self, request: Request | None = None, embeds: bool | None = None
    ) -> AsyncIterator[Runtime]:
        """Keep the model loaded for the block, loading it first if need be."""
        async with self._gate:
            if not (runtime := self.runtime) or runtime.should_reload:
                runtime = await self._load(self.settings, embeds)
            elif (chat := self._chat) and not chat.tiers.stash.ensure():
                # An engine's folder is fixed when it starts.
                log.warning("%s is no longer ours: loading afresh", chat.tiers.stash.folder)
                runtime = await self._load(self.settings, embeds)
        if embeds is not None:
            runtime.launch_plan.model_files.require(self.settings.name, embeds=embeds)
        with self._as_user(request):
            yield runtime

    @contextmanager
    def _as_user(self, request: Request | None = None) -> Iterator[None]:
        """Make any unload wait for the block. It must begin as soon as the gate is passed."""
        self._users[task := this_task()] = request
        try:
            yield
        finally:
            del self._users[task]
            self._last_used = time.monotonic()

    async def _load(self, settings: HostSettings, embeds: bool | None = None) -> Runtime:
        # If this fails, the old model stays.
        model_files = await self._fetching(partial(ModelFiles.fetch, settings, self._library))
        if embeds is not None:
            model_files.require(settings.name, embeds=embeds)
        models, home = LoadedModels.here(), self.engine_status.home
        others = partial(models.footprints, besides=self)
        plan = partial(LaunchPlan.create, settings, model_files, self._monitor, home, others)
        launch_plan = await plan()
        await self._unload()
        if models.any_kept(self) and not await launch_plan.fits_in_full():
            await models.unload_kept(self)
            launch_plan = await plan()  # its shares of the GPUs follow their free memory
        self._disk.budget = settings.disk_cache
        async with models.make_room(launch_plan.fits):
            self._on_progress(LoadProgress("load", str(settings.source)))
            self.runtime = runtime = await self._resources.enter_async_context(
                self._run(launch_plan)
            )
            models.loaded.add(self)
        await self._resources.enter_async_context(alongside(self._watch(runtime)))
        self._resources.callback(background.at_exit(self.close))
        self.settings, self._last_used = settings, time.monotonic()
        self.events.send(HostEvent("loaded", context=self.context, cause=runtime.model.reason))
        return runtime

    def _run(self, launch_plan: LaunchPlan) -> AbstractAsyncContextManager[Runtime]:
        status, events = self.engine_status, self.events
        if launch_plan.model_files.model.embeds:
            return run_embedding_model(launch_plan, status, events)
        unload_kept = partial(LoadedModels.here().unload_kept, self)
        return run_chat_model(launch_plan, status, self._disk, self._misses, events, unload_kept)

    async def _watch(self, runtime: Runtime) -> None:
        """Check memory and idle time at intervals, for as long as this runtime is loaded."""
        while True:
            poll = self.settings.memory.poll
            await asyncio.sleep(min(poll, self.settings.idle_unload or poll))
            if not self.kept or self.engine_status.home.root.exists():  # or it is about to leave
                self.engine_status.renew()
            try:
                if not self.kept:
                    await runtime.check_memory()
            except HotseatError as error:
                log.warning("could not follow the memory: %s", error)
            if self._reason_to_unload(runtime) and (
                not self._auto_unloading or self._auto_unloading.done()
            ):
                # In a separate task, because unloading ends this one.
                self._auto_unloading = asyncio.create_task(self.until_closed(self._auto_unload))

    async def _auto_unload(self) -> None:
        async with self._gate:
            if self.runtime and (cause := self._reason_to_unload(self.runtime)):
                await self._unload(cause)

    def _reason_to_unload(self, runtime: Runtime) -> str:
        if runtime.critical and self.settings.memory.unload_when_critical:
            return "memory is critical"
        by_default = _DEFAULT_IDLE_UNLOAD if len(LoadedModels.here().loaded) > 1 else math.inf
        limit = self.settings.idle_unload or by_default
        return "it was idle" if self.idle_seconds >= limit else ""

    async def _users_done(self) -> None:
        """Wait for the calls past the gate. Reading ahead is ended, since requests are waiting."""
        if self._chat:
            why = f"{self.settings.name} is being unloaded or resized, so no more is read ahead"
            self._chat.scheduler.read_ahead.stop(lambda _: True, why)
        if self._users:
            await asyncio.wait(self._users)

    async def _unload(self, cause: str = "") -> None:
        await self._users_done()
        if self.runtime:
            self._last_context, self.runtime = self.context, None
            self._stopping = asyncio.create_task(self._stop(cause))
        await self._stopped()

    async def _stop(self, cause: str) -> None:
        try:
            await self._resources.aclose()
        finally:
            LoadedModels.here().loaded.discard(self)
            self.events.send(HostEvent("unloaded", context=self.context, cause=cause))

    async def _stopped(self) -> None:
        """Wait for an unload to end.

        A cancelled unload goes on saving KV, and the next holder of the gate waits for that here.
        """
        if stopping := self._stopping:
            await asyncio.wait([stopping])
            self._stopping = None
            stopping.result()
