"""Wires together the parts that run a chat model: its tokenizer, scheduler, cache and resizer."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace

from hotseat.core.checksum import checksum
from hotseat.core.errors import EngineError, InputError
from hotseat.core.messages import Message
from hotseat.core.model import Request
from hotseat.core.tasks import alongside
from hotseat.engine.client import EngineClient, RefusedError, RequestOverrides
from hotseat.engine.launch import Launch
from hotseat.engine.supervisor import EngineStatus
from hotseat.host.backend import HostState, LoadedModel
from hotseat.host.cache.autosave import Autosave
from hotseat.host.cache.disk import DiskCache
from hotseat.host.cache.misses import MissTracker
from hotseat.host.cache.probe import RestoreSupport, probe_restore
from hotseat.host.cache.stash import Stash
from hotseat.host.cache.tiers import Tiers, on_disk
from hotseat.host.events import EventBroadcast
from hotseat.host.memory.launch_plan import Footprint, LaunchPlan
from hotseat.host.memory.resizer import ContextResizer
from hotseat.host.probe_cache import ProbeCache
from hotseat.host.runtime import Runtime, run_supervisor
from hotseat.host.scheduler.placement import eviction_order
from hotseat.host.scheduler.scheduler import Scheduler
from hotseat.host.tokenize.dates import PinnedDates
from hotseat.host.tokenize.template_probe import probe_template
from hotseat.host.tokenize.tokenizer import RequestTokenizer

_TINY_WIDTH = 1024  # the embeddings of a model of about a billion parameters are at least this wide


@dataclass(frozen=True)
class ChatRuntime(Runtime):
    """A loaded chat model."""

    tokenizer: RequestTokenizer
    scheduler: Scheduler
    tiers: Tiers
    autosave: Autosave
    resizer: ContextResizer

    @property
    def model(self) -> LoadedModel:
        width = self.launch_plan.model_files.model.get("embedding_length")
        is_narrow = isinstance(width, int) and width < _TINY_WIDTH
        return replace(
            self._describe(len(self.scheduler.slots), self.resizer.reason),
            calls_tools=self.tokenizer.traits.calls_tools,
            tiny=is_narrow and not self.tokenizer.traits.thinks,
        )

    @property
    def state(self) -> HostState:
        return replace(
            super().state,
            stashed_bytes=self.tiers.stashed_bytes,
            running=self.scheduler.running,
            waiting=self.scheduler.waiting,
            active_agent=self.scheduler.active_agent,
            tokens_read_ahead=sum([*self.scheduler.read_ahead.tokens.values()]),
        )

    @property
    def footprint(self) -> Footprint:
        return self.resizer.footprint

    @property
    def critical(self) -> bool:
        return self.resizer.critical

    async def check_memory(self) -> None:
        await self.resizer.check()

    async def count_text(self, text: str) -> int:
        return await self.tokenizer.count_text(text)


@asynccontextmanager
async def run_chat_model(
    launch_plan: LaunchPlan,
    engine_status: EngineStatus,
    disk: DiskCache,
    misses: MissTracker,
    events: EventBroadcast,
    unload_kept: Callable[[], Awaitable[bool]],
) -> AsyncIterator[ChatRuntime]:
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
        supervisor = await stack.enter_async_context(
            run_supervisor(launch_plan, launch, engine_status)
        )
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
        yield ChatRuntime(launch_plan, supervisor, tokenizer, scheduler, tiers, autosave, resizer)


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
