"""Starts everything that a loaded model needs, and saves its KV on the way out."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil

from hotseat.core.checksum import checksum
from hotseat.engine import platform
from hotseat.engine.devices import Gpu, list_gpus, unused_gpu_advice
from hotseat.engine.launch import Launch, Slots
from hotseat.engine.supervisor import Supervisor
from hotseat.host.disk import DiskCache
from hotseat.host.intake import Intake
from hotseat.host.memory import DEFAULT_CONTEXT, Footprint, plan_context
from hotseat.host.misses import Ledger
from hotseat.host.persistence import Persistence
from hotseat.host.placement import worth
from hotseat.host.scheduler import Scheduler
from hotseat.host.settings import HostSettings
from hotseat.host.spelling import Spellings
from hotseat.host.stash import stash_folder
from hotseat.host.tiers import Tiers, on_disk
from hotseat.host.turn import Resumption
from hotseat.host.vitals import Vitals
from hotseat.weights.header import Header

log = logging.getLogger(__name__)

# A batch cannot be cancelled, so it is the smallest that reads at full speed.
_CPU_BATCH, _GPU_BATCH = 256, 512
# Each can take 150 MiB, in the engine and in every file. One request makes up to three.
_CHECKPOINTS = 4


@dataclass(frozen=True)
class LoadedModel:
    """How a model is running. `context` is per agent."""

    source: str
    device: str
    offloaded_layers: int
    layers: int
    slots: int
    context: int


@dataclass(frozen=True)
class Runtime:
    model: LoadedModel
    supervisor: Supervisor
    intake: Intake
    scheduler: Scheduler
    tiers: Tiers


@asynccontextmanager
async def running(
    settings: HostSettings,
    header: Header,
    digest: str,
    vitals: Vitals,
    disk: DiskCache,
    ledger: Ledger,
) -> AsyncIterator[Runtime]:
    gpus = await asyncio.to_thread(list_gpus, settings.binary)
    if not gpus and (vendor := platform.gpu_vendor()):
        log.warning("%s", unused_gpu_advice(vendor, settings.binary))
    device = " + ".join(gpu.name for gpu in gpus) or "CPU"
    batch = _GPU_BATCH if gpus else _CPU_BATCH
    # An older binary hands one agent's checkpoints to the next, so no binary is given any.
    checkpoints = 0 if settings.binary else _CHECKPOINTS
    footprint = Footprint.of(header, batch, checkpoints)
    context = _context(settings, header, footprint, gpus)

    async with AsyncExitStack() as stack:
        full_slot = footprint.per_token * context + footprint.per_slot
        folder = stack.enter_context(stash_folder(settings.stash + 2 * full_slot))
        slots = Slots(settings.slots, folder, batch, checkpoints)
        launch = Launch(header.files[0], context, slots, settings.binary, gpu=bool(gpus))
        log_path = vitals.home.folder("logs") / "engine.log"
        supervisor = Supervisor(launch, log_path, on_change=partial(vitals.report, settings.name))
        await stack.enter_async_context(supervisor)
        engine = await supervisor.engine()
        properties = await engine.client.properties()
        context = min(context, properties.context)

        # The device decides whether flash attention is used, and with it the layout of a file.
        fingerprint = checksum(
            repr((digest, launch.program, properties.build, slots.count, device))
        )
        intake = Intake(supervisor, Spellings(header), fingerprint, context, properties.calls_tools)
        tiers = Tiers(folder, settings.stash, disk, str(settings.source))
        resumption = Resumption(engine.log.rewinds, checkpoints > 0, batch)
        scheduler = Scheduler(supervisor, intake, tiers, ledger, resumption, slots.count, context)
        persistence = Persistence(supervisor, scheduler, tiers)
        await on_disk(disk.tidy, worth([]))

        stack.push_async_callback(scheduler.abort)
        await stack.enter_async_context(_alongside(scheduler.dispatch()))
        await stack.enter_async_context(_alongside(persistence.save_when_idle()))
        stack.push_async_callback(persistence.save_all)
        layers = header.get("block_count", 0)
        offloaded = min(engine.log.offloaded_layers, layers) if gpus else 0
        model = LoadedModel(str(settings.source), device, offloaded, layers, slots.count, context)
        yield Runtime(model, supervisor, intake, scheduler, tiers)


def _context(settings: HostSettings, header: Header, footprint: Footprint, gpus: list[Gpu]) -> int:
    wanted = settings.context or DEFAULT_CONTEXT
    limit = min(wanted, header.get("context_length") or wanted)
    available = sum(gpu.free for gpu in gpus)
    if available < footprint.weights:  # the model runs at least partly on the CPU
        available += max(psutil.virtual_memory().available - settings.stash, 0)
    context = plan_context(footprint, settings.slots, limit, available)
    if settings.context and context < wanted:
        cause = "what fits in free memory" if context < limit else "what the model was trained for"
        log.warning("the context is %s tokens and not %s: that is %s", context, wanted, cause)
    return context


@asynccontextmanager
async def _alongside(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
