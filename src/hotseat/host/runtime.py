"""Loads and unloads a model, and wires together the parts that run it.

`Lifecycle` is the `Backend` that runs a model in this process. While the model is loaded it has a
`Runtime`, which `run_model` builds. `LoadedModels` shares memory among the models of one process,
and with those that a resident process keeps. All of this runs on one event loop.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from hotseat.core import background
from hotseat.core.checksum import checksum
from hotseat.core.errors import BusyError, EngineError, HotseatError, InputError
from hotseat.core.home import Home
from hotseat.core.messages import Message
from hotseat.core.model import LoadProgress, OnProgress, Request, Sampling
from hotseat.core.residents import release_unused, unused_models
from hotseat.core.tasks import alongside
from hotseat.engine.client import EngineClient, RefusedError, RequestOverrides
from hotseat.engine.launch import Launch
from hotseat.engine.process import StartError
from hotseat.engine.supervisor import EngineStatus, Supervisor, Watchdog
from hotseat.host.backend import Backend, Emit, HostState, LoadedModel, this_task
from hotseat.host.cache.autosave import Autosave
from hotseat.host.cache.disk import DiskCache
from hotseat.host.cache.entry import Owner, OwnerFilter, owned_by_agent, owned_by_session
from hotseat.host.cache.misses import MissTracker
from hotseat.host.cache.probe import RestoreSupport, probe_restore
from hotseat.host.cache.stash import Stash
from hotseat.host.cache.tiers import Tiers, on_disk
from hotseat.host.events import EventBroadcast, HostEvent
from hotseat.host.memory.launch_plan import Footprint, LaunchPlan, context_limit
from hotseat.host.memory.resizer import ContextResizer
from hotseat.host.memory.system import MemoryMonitor
from hotseat.host.model_files import ModelFiles
from hotseat.host.probe_cache import ProbeCache
from hotseat.host.scheduler.placement import eviction_order
from hotseat.host.scheduler.scheduler import Scheduler
from hotseat.host.settings import HostSettings
from hotseat.host.status import CacheStatus, SlotStatus, TierStatus
from hotseat.host.tokenize.dates import PinnedDates
from hotseat.host.tokenize.template import TemplateTraits
from hotseat.host.tokenize.template_probe import probe_template
from hotseat.host.tokenize.tokenizer import RequestTokenizer
from hotseat.weights import ollama
from hotseat.weights.library import Library
from hotseat.weights.sources import OllamaSource, parse_source

log = logging.getLogger(__name__)

MAX_WAITING = 1024
_DEFAULT_IDLE_UNLOAD = 900  # seconds before a model is unloaded, unless it is the only one
_GRACE, _LONGEST_WAIT = 0.25, 10  # seconds: how long a model must be idle to make way for another
_TINY_WIDTH = 1024  # the embeddings of a model of about a billion parameters are at least this wide


@dataclass(frozen=True)
class Runtime:
    """The parts of a loaded model, which last until it is unloaded."""

    launch_plan: LaunchPlan
    supervisor: Supervisor
    tokenizer: RequestTokenizer
    scheduler: Scheduler
    tiers: Tiers
    autosave: Autosave
    resizer: ContextResizer

    @property
    def should_reload(self) -> bool:
        """Whether the supervisor has given up on the engine, for a cause that may have passed."""
        since = time.monotonic() - self.supervisor.failed_at
        due = since >= self.launch_plan.memory_plan.policy.cooldown
        return self.supervisor.gave_up and (due or bool(self.launch_plan.model_files.replaced()))

    @property
    def model(self) -> LoadedModel:
        # The engine counts the output as a layer, so it leaves one out unless it says one more.
        layers, offloaded = self.launch_plan.model_files.layers, self.supervisor.offloaded_layers
        width = self.launch_plan.model_files.model.get("embedding_length")
        is_narrow = isinstance(width, int) and width < _TINY_WIDTH
        return LoadedModel(
            source=str(self.launch_plan.settings.source),
            device=self.launch_plan.device,
            offloaded_layers=layers if offloaded > layers else min(offloaded, layers - 1),
            layers=layers,
            cpu_experts=self.supervisor.cpu_experts,
            slots=len(self.scheduler.slots),
            context=self.supervisor.context,
            reason=self.resizer.reason,
            estimate=self.launch_plan.memory_plan.estimate,
            calls_tools=self.tokenizer.traits.calls_tools,
            tiny=is_narrow and not self.tokenizer.traits.thinks,
            speculation=self.supervisor.speculation_tokens > 0,
            tuned=tuple(self.launch_plan.tuned),
        )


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
        if not (runtime := self.runtime):
            return HostState(context=self._last_context)
        return HostState(
            loaded=runtime.model,
            context=runtime.supervisor.context,
            stashed_bytes=runtime.tiers.stashed_bytes,
            running=runtime.scheduler.running,
            waiting=runtime.scheduler.waiting,
            restarts=runtime.supervisor.restarts,
            active_agent=runtime.scheduler.active_agent,
            tokens_read_ahead=sum([*runtime.scheduler.read_ahead.tokens.values()]),
        )

    @property
    def idle_seconds(self) -> float:
        return 0 if self._users else time.monotonic() - self._last_used

    async def serve(self, request: Request, emit: Emit) -> None:
        if len(self._calls) > MAX_WAITING + (self.runtime.scheduler.running if self.runtime else 0):
            raise BusyError(f"{MAX_WAITING:,} requests are already waiting for this model")
        async with self._using(request) as runtime:
            await runtime.scheduler.run(request, emit)

    async def prefill(self, draft: Request, emit: Emit) -> None:
        async with self._using(draft) as runtime:
            await runtime.scheduler.read_ahead.prefill(draft, emit)

    async def activate(self, agent: str, tenant: str) -> bool:
        async with self._using() as runtime:
            return await runtime.scheduler.activate(agent, tenant)

    async def count(self, request: Request) -> int:
        async with self._using() as runtime:
            return await runtime.tokenizer.count(request)

    async def count_text(self, text: str) -> int:
        async with self._using() as runtime:
            return await runtime.tokenizer.count_text(text)

    async def traits(self) -> TemplateTraits:
        async with self._using() as runtime:
            return runtime.tokenizer.traits

    async def preamble(self, sampling: Sampling) -> str:
        async with self._using() as runtime:
            return await runtime.tokenizer.preamble(sampling)

    async def open(self) -> LoadedModel:
        async with self._using() as runtime:
            return runtime.model

    async def load(self, changes: Mapping[str, object]) -> LoadedModel:
        """Apply changed settings. A change of context alone is a resize, and any other a reload."""
        async with self._gate:
            settings, runtime = self.settings.changed(changes), self.runtime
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
                await self.runtime.resizer.check()
        await self._auto_unload()

    async def save(self) -> None:
        """Write to disk the KV of every finished request, and leave the model loaded."""
        async with self._gate:
            await self._stopped()
            runtime = self.runtime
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
            if self.runtime:
                self.runtime.scheduler.read_ahead.stop(lambda job: job.belongs_to(is_leaving))
            requests = [
                task
                for task, request in self._users.items()
                if request and is_leaving(request.tenant, Owner(request.agent, request.session))
            ]
        if requests:
            await asyncio.wait(requests)
        async with self._gate:
            await self._stopped()
            if self.runtime:
                await self.runtime.scheduler.disown(is_leaving)
            await on_disk(self._disk.disown, is_leaving)
            self._misses.forget(is_leaving)

    async def cache_status(self, tenant: str) -> CacheStatus:
        await asyncio.to_thread(self._disk.refresh)
        runtime, source = self.runtime, str(self.settings.source)
        slots = runtime.scheduler.slots if runtime else []
        stashed = runtime.tiers.stashed if runtime else {}
        return CacheStatus(
            self.settings.name,
            loaded=bool(runtime),
            context=runtime.model.context if runtime else 0,
            slots=tuple(SlotStatus.of(slot, tenant) for slot in slots),
            ram=TierStatus.of(stashed.values(), self.settings.stash, tenant, source),
            disk=TierStatus.of(self._disk.files.values(), self._disk.budget, tenant, source),
            waiting=runtime.scheduler.waiting if runtime else 0,
            read_ahead=runtime.scheduler.read_ahead.tokens[tenant] if runtime else 0,
        )

    async def _shut_down(self) -> None:
        await self.unload()

    @asynccontextmanager
    async def _using(self, request: Request | None = None) -> AsyncIterator[Runtime]:
        """Keep the model loaded for the block, loading it first if need be."""
        async with self._gate:
            if not (runtime := self.runtime) or runtime.should_reload:
                runtime = await self._load(self.settings)
            elif not runtime.tiers.stash.ensure():  # an engine's folder is fixed when it starts
                log.warning("%s is no longer ours: loading afresh", runtime.tiers.stash.folder)
                runtime = await self._load(self.settings)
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

    async def _load(self, settings: HostSettings) -> Runtime:
        # If this fails, the old model stays.
        model_files = await self._fetching(partial(ModelFiles.fetch, settings, self._library))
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
                run_model(
                    launch_plan,
                    self.engine_status,
                    self._disk,
                    self._misses,
                    self.events,
                    partial(models.unload_kept, self),
                )
            )
            models.loaded.add(self)
        await self._resources.enter_async_context(alongside(self._watch(runtime)))
        self._resources.callback(background.at_exit(self.close))
        self.settings, self._last_used = settings, time.monotonic()
        self.events.send(HostEvent("loaded", context=self.context, cause=runtime.model.reason))
        return runtime

    async def _watch(self, runtime: Runtime) -> None:
        """Check memory and idle time at intervals, for as long as this runtime is loaded."""
        while True:
            poll = self.settings.memory.poll
            await asyncio.sleep(min(poll, self.settings.idle_unload or poll))
            if not self.kept or self.engine_status.home.root.exists():  # or it is about to leave
                self.engine_status.renew()
            try:
                if not self.kept:
                    await runtime.resizer.check()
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
        if runtime.resizer.critical and self.settings.memory.unload_when_critical:
            return "memory is critical"
        by_default = _DEFAULT_IDLE_UNLOAD if len(LoadedModels.here().loaded) > 1 else math.inf
        limit = self.settings.idle_unload or by_default
        return "it was idle" if self.idle_seconds >= limit else ""

    async def _users_done(self) -> None:
        """Wait for the calls past the gate. Reading ahead is ended, since requests are waiting."""
        if self.runtime:
            why = f"{self.settings.name} is being unloaded or resized, so no more is read ahead"
            self.runtime.scheduler.read_ahead.stop(lambda _: True, why)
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


@asynccontextmanager
async def run_model(
    launch_plan: LaunchPlan,
    engine_status: EngineStatus,
    disk: DiskCache,
    misses: MissTracker,
    events: EventBroadcast,
    unload_kept: Callable[[], Awaitable[bool]],
) -> AsyncIterator[Runtime]:
    """Start the engine, probe what it can do, and run the scheduler for the block.

    Leaving the block saves the KV to disk, and stops the engine.
    """
    settings, model_files, plan = (
        launch_plan.settings,
        launch_plan.model_files,
        launch_plan.memory_plan,
    )
    memory = await launch_plan.measure()
    size = launch_plan.size(memory)
    count, context = size.slots, size.context

    async with AsyncExitStack() as stack:
        in_transit = plan.estimate.kv(2, context) if plan.estimate else 0
        stash = stack.enter_context(closing(Stash(settings.stash + in_transit)))
        launch = launch_plan.launch(size, stash.folder, (stash.folder, stash.lock_file))
        supervisor = Supervisor(
            launch,
            engine_status.home.folder("logs") / "engine.log",
            Watchdog(stall=settings.stall_timeout, min_context=plan.floor),
            partial(engine_status.report, settings.name),
            model_files.replaced,
            plan.next_offload,
        )
        try:
            await stack.enter_async_context(supervisor)
        except StartError as error:
            raise EngineError(f"{error}{_start_advice(error, settings)}") from error
        engine = await supervisor.engine()
        properties = await engine.client.properties()
        await _check_abilities(engine.client, launch)

        # The device decides whether flash attention is used, and with it the layout of a file.
        identity = (model_files.digest, launch.program, properties.build, count, launch_plan.device)
        fingerprint = checksum(repr(identity))
        probe_cache = ProbeCache(engine_status.home)
        plain = RequestOverrides((0,) * len(model_files.adapters))
        dates = PinnedDates(disk.folder / "dates", model_files.date_formats)
        template = fingerprint, model_files.options.template
        traits = await probe_template(engine.client, dates.variables("", ""), probe_cache, template)
        assumed = RestoreSupport(
            engine.log.rewinds, launch_plan.batch, model_files.options.has_draft, model_files.window
        )
        if not stash.ensure():  # a large model takes minutes to start
            raise EngineError(f"{stash.folder} was replaced during the load", transient=True)
        scratch = stash.folder / "probe"
        restore_support = await probe_restore(
            engine.client, assumed, plain, scratch, probe_cache, fingerprint
        )

        tokenizer = RequestTokenizer(
            supervisor,
            model_files,
            dates,
            fingerprint,
            settings,
            traits,
            rewinds=restore_support.rewinds,
        )
        tiers = Tiers(stash, settings.stash, disk, str(settings.source), restore_support, events)
        scheduler = Scheduler(supervisor, tokenizer, tiers, misses, restore_support, count, events)
        autosave = Autosave(supervisor, scheduler, tiers)
        resizer = ContextResizer(
            launch_plan,
            memory,
            size.split,
            supervisor,
            scheduler,
            autosave,
            tiers,
            events,
            unload_kept,
        )
        tokenizer.make_room = resizer.make_room
        supervisor.on_restart += [scheduler.forget_slots, resizer.restarted]
        await on_disk(disk.clean_up, eviction_order([]))
        await on_disk(dates.sweep)

        stack.push_async_callback(scheduler.abort)
        await stack.enter_async_context(alongside(scheduler.dispatch()))
        await stack.enter_async_context(alongside(autosave.save_when_idle()))
        stack.push_async_callback(autosave.save_all)
        stack.push_async_callback(resizer.stop)
        stack.push_async_callback(scheduler.read_ahead.close)
        yield Runtime(launch_plan, supervisor, tokenizer, scheduler, tiers, autosave, resizer)


async def _check_abilities(client: EngineClient, launch: Launch) -> None:
    """Refuse options that the engine cannot honour: it starts without them, and only logs that."""
    if (launch.options.has_draft or launch.options.speculation) and not await client.speculates():
        raise InputError(
            "the engine cannot speculate with this model: remove `speculation`, `draft` and `mtp`"
        )
    if launch.options.projector:
        try:
            await client.count(Request((Message("user", "Hello"),)))
        except RefusedError as error:
            raise InputError(
                "this llama-server is too old for a `projector`: it can neither count an image's "
                "tokens nor save KV. Update it, or leave out `binary`"
            ) from error


def _start_advice(error: StartError, settings: HostSettings) -> str:
    """The remedy to append to a failed start's error, or "" if none is known."""
    failure = str(error)
    if settings.gpu_layers and error.engine.ran_out_of_memory and not error.engine.was_killed:
        return (
            f". `gpu_layers` is {settings.gpu_layers}, and the GPU cannot hold that many: "
            "unset `gpu_layers`, and it gets as many as fit"
        )
    if not any(sign in failure for sign in ("error loading model", "failed to load model")):
        return ""
    if isinstance(source := parse_source(settings.source), OllamaSource):
        return (
            ". Ollama lays out some models for an engine of its own, and llama.cpp cannot read "
            f"those: use a GGUF of the same model, as `{ollama.replacement(source)}`"
        )
    if "unknown model architecture" in failure:
        return ". This llama.cpp does not know that kind of model: set `binary` to a newer build"
    return ""


class LoadedModels:
    """The loaded models of one process, which take turns when they do not all fit."""

    def __init__(self) -> None:
        self.loaded: set[Lifecycle] = set()
        self._loading = asyncio.Lock()  # or two models would plan on the same free memory

    @staticmethod
    def here() -> "LoadedModels":
        return _on(asyncio.get_running_loop())

    def footprints(self, besides: Lifecycle) -> list[Footprint]:
        """The memory of this process's other models, and of those that a resident only keeps."""
        runtimes = (model.runtime for model in self.loaded if model is not besides)
        footprints = [runtime.resizer.footprint for runtime in runtimes if runtime]
        for _, model in unused_models(besides.engine_status.home):
            with suppress(TypeError):  # another release describes it otherwise
                footprints.append(Footprint(**model.footprint))
        return footprints

    def any_kept(self, besides: Lifecycle) -> bool:
        """Whether another model is loaded only for a later command, in any process of the home."""
        return bool(self._kept(besides) or unused_models(besides.engine_status.home))

    async def unload_kept(self, besides: Lifecycle) -> bool:
        """Unload the models that `any_kept` means, and return whether there were any."""
        if found := self.any_kept(besides):
            for model in self._kept(besides):
                await model.unload("another model needs the memory")
            await asyncio.to_thread(release_unused, besides.engine_status.home)
        return found

    def _kept(self, besides: Lifecycle) -> list[Lifecycle]:
        return [model for model in self.loaded if model.kept and model is not besides]

    @asynccontextmanager
    async def make_room(self, fits: Callable[[], Awaitable[bool]]) -> AsyncIterator[None]:
        """Unload other models, longest idle first, until one `fits`. It then loads in the block."""
        while True:
            async with self._loading:
                if (self.loaded and await fits()) or not self.loaded:  # one may leave meanwhile
                    yield
                    return
                idlest = max(self.loaded, key=lambda model: model.idle_seconds)
            # Between an agent's count and its request, a model only seems to be idle.
            deadline = time.monotonic() + _LONGEST_WAIT
            while idlest.idle_seconds < _GRACE and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(_GRACE / 4)
            # Not under the lock, for which that model may be waiting with its gate shut.
            await idlest.unload("another model needs the memory")


@cache
def _on(_: asyncio.AbstractEventLoop) -> LoadedModels:
    """The one `LoadedModels` of a loop. A fork has a new loop, and no say over its parent's."""
    return LoadedModels()
