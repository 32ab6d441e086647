"""Measures the machine and sizes a model for it, before any engine starts."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Self

from pydantic import ByteSize

from hotseat.core.errors import InputError
from hotseat.core.home import Home
from hotseat.engine import platform
from hotseat.engine.devices import Gpu, list_gpus, unused_gpu_advice
from hotseat.engine.launch import MATCH_TOKENS, Launch, SlotConfig
from hotseat.host.memory.estimate import MAX_LAYERS, MemoryEstimate, buffers_in_ram, estimate
from hotseat.host.memory.offload import Split, gpu_shares, splits
from hotseat.host.memory.plan import TARGET_CONTEXT, MemoryPlan
from hotseat.host.memory.system import MemoryMonitor, MemoryReading
from hotseat.host.model_files import ModelFiles
from hotseat.host.probe_cache import ProbeCache
from hotseat.host.settings import HostSettings
from hotseat.host.tuning.results import TunedSettings, TuningFile

log = logging.getLogger(__name__)

# A batch cannot be cancelled, so it is the smallest that prefills at full speed.
_CPU_BATCH, _GPU_BATCH = 256, 512
# Each can take 150 MiB, in the engine and in every file. One request makes up to three.
CHECKPOINTS = 4
_EMBEDDING_CONTEXT = 2048  # by default, since an encoder's memory grows as the square of this
_BINARY_MARGIN = 1 << 30  # what llama.cpp leaves free on each GPU, unless it is told otherwise


@dataclass(frozen=True)
class LaunchSize:
    """The slots, the context per slot and the split that a load starts with."""

    slots: int
    context: int
    split: Split


@dataclass(frozen=True)
class Footprint:
    """The memory that a loaded model takes, which the plans of other models must allow for."""

    weights_digest: str
    mapped_bytes: int  # its weights in RAM, which are page cache and so count as available
    gpu_bytes: int


@dataclass(frozen=True)
class LaunchPlan:
    """A model's `MemoryPlan`, with the devices and the memory readings to apply it to."""

    settings: HostSettings
    model_files: ModelFiles
    memory_plan: MemoryPlan
    gpus: list[Gpu]  # those that are used
    gpu_shares: tuple[int, ...]  # for each that the engine lists, if we divide the model among them
    batch: int
    tuned: TunedSettings  # those in use
    _monitor: MemoryMonitor
    _probe_cache: ProbeCache
    _other_models: Callable[[], list[Footprint]]

    @classmethod
    async def create(
        cls,
        settings: HostSettings,
        model_files: ModelFiles,
        monitor: MemoryMonitor,
        home: Home,
        other_models: Callable[[], list[Footprint]] = list,
    ) -> Self:
        """Find the GPUs, and plan with what `hotseat tune` has stored for this model on them."""
        gpus = await usable_gpus(settings)
        stored = await asyncio.to_thread(
            lambda: TuningFile(home, settings, model_files, gpus).read()
        )
        tuned = stored.settings if stored else {}
        plan = cls.on_devices(settings, model_files, gpus, tuned, monitor, home, other_models)
        if not plan.memory_plan.estimate:
            log.warning(
                "the memory that %s needs is unknown, so it gets %s tokens per agent whether or "
                "not they fit: set `context`, or give an `estimate`",
                settings.name,
                plan.memory_plan.limit,
            )
        return plan

    @classmethod
    def on_devices(
        cls,
        settings: HostSettings,
        model_files: ModelFiles,
        gpus: list[Gpu],
        tuned: TunedSettings,
        monitor: MemoryMonitor,
        home: Home,
        other_models: Callable[[], list[Footprint]] = list,
    ) -> Self:
        """Estimate the model's memory, and list the ways to split it.

        `tuned` fills in the keys that the user has left unset. Its slot count is only the most,
        which gives way to lack of memory as the usual count does.
        """
        tuned = {key: value for key, value in tuned.items() if getattr(settings, key) is None}
        settings = settings.model_copy(update=tuned | {"slots": settings.slots})
        model_files = model_files.with_settings(settings)
        batch = _batch(settings, on_gpu=bool(gpus))
        limit, policy, stash = context_limit(settings, model_files), settings.memory, settings.stash
        if model_files.model.needs_one_batch:
            batch = max(batch, limit)
        if embeds := model_files.model.embeds:  # its context never gives way, and it saves no KV
            policy, stash = policy.model_copy(update={"min_context": limit}), ByteSize(0)
        need = estimate(
            model_files.model,
            model_files.draft,
            model_files.others,
            model_files.options,
            batch=batch,
            checkpoints=0 if embeds else CHECKPOINTS,
            context=limit,
            override=settings.estimate,
            may_speculate=bool(gpus) if settings.speculation is None else settings.speculation,
        )
        shares: tuple[int, ...] = ()
        if need and len(gpus) > 1 and not settings.binary:
            buffers = max(need.buffers - buffers_in_ram(model_files.model, batch, binary=False), 0)
            free = [int(gpu.free * (1 - settings.memory.headroom)) for gpu in gpus]
            shares = gpu_shares(free, buffers, need.weights // model_files.layers)
            gpus = [*compress(gpus, shares)]
            in_all = ByteSize(need.buffers + (len(gpus) - 1) * buffers)
            need = need.model_copy(update={"buffers": in_all})
        plan = MemoryPlan(
            need,
            policy,
            limit,
            stash,
            wanted=settings.context or TARGET_CONTEXT,
            most_slots=tuned.get("slots"),
        )
        if gpus:
            companions = [*filter(None, [model_files.draft]), *model_files.others]
            files = sum(header.size for header in (model_files.model, *companions))
            choices = splits(
                model_files.model,
                companions,
                need or MemoryEstimate(weights=ByteSize(files)),
                model_files.options,
                layers=min(model_files.layers, MAX_LAYERS),
                batch=batch,
                binary=bool(settings.binary),
            )
            plan = replace(plan, gpu=gpus[0].kind, splits=choices)
        return cls(
            settings,
            model_files,
            plan,
            gpus,
            shares,
            batch,
            tuned,
            monitor,
            ProbeCache(home),
            other_models,
        )

    @property
    def device(self) -> str:
        return " + ".join(gpu.name for gpu in self.gpus) or "CPU"

    @property
    def gpu_margin(self) -> int | None:
        """The bytes that a binary must leave free on each GPU: no more than the plan leaves."""
        headrooms = [int(gpu.free * self.memory_plan.policy.headroom) for gpu in self.gpus]
        return min(_BINARY_MARGIN, *headrooms) if headrooms else None

    async def measure(self, gpus: bool = True, held: int = 0) -> MemoryReading:
        """The memory now, with the bytes that this model has `held` on the GPUs counted as free."""
        memory = await asyncio.to_thread(self._monitor)
        if (free := memory.gpu) is None:
            if not gpus or not self.gpus:
                return memory
            listed = await asyncio.to_thread(list_gpus, self.settings.binary)
            used = compress(listed, self.gpu_shares) if self.gpu_shares else listed
            free = sum(gpu.free for gpu in used)
        # Some drivers, and Metal, tell a process only of its own use, so `held` may be in `free`.
        free = max(free, min(free + held, sum(gpu.total for gpu in self.gpus)))
        if self.memory_plan.gpu == "metal" and memory.gpu is None:
            free = max(free - sum(other.gpu_bytes for other in self._other_models()), 0)
        return replace(memory, gpu=free)

    def less_other_models(self, memory: MemoryReading) -> MemoryReading:
        """A reading without the RAM that other models' weights take."""
        mapped = {other.weights_digest: other.mapped_bytes for other in self._other_models()}
        taken = sum(mapped.values()) - mapped.get(self.model_files.weights_digest, 0)
        return replace(memory, available=max(memory.available - taken, 0))

    async def fits(self) -> bool:
        """Whether the model would have its target context beside those that are loaded."""
        memory = self.less_other_models(await self.measure())
        return self.memory_plan.fits_target(memory, self._slots(memory))

    async def fits_in_full(self) -> bool:
        """Whether more memory would give the model no more slots, context or offload."""
        memory, plan = self.less_other_models(await self.measure()), self.memory_plan
        slots = self.settings.slots or plan.slot_choices[0]
        return bool(plan.estimate) and not plan.shortage(memory, slots, plan.limit)

    def size(self, memory: MemoryReading) -> LaunchSize:
        """Choose the size of a load, warn of what it lacks, and record the slot count."""
        memory = self.less_other_models(memory)
        size = self.size_within(memory)
        if not self.settings.slots and self.model_files.model.chats:
            self._save_slot_count(size.slots)
        self._warn(memory, size)
        return size

    def size_within(self, memory: MemoryReading) -> LaunchSize:
        """The size that a load would have with this memory to itself."""
        slots = self._slots(memory)
        context = self.memory_plan.context(memory, slots)
        return LaunchSize(slots, context, self.memory_plan.split(memory, slots, context))

    def footprint(self, split: Split, slots: int, context: int) -> Footprint:
        """The memory that the model takes when it is loaded at that size."""
        mapped = self.memory_plan.in_ram(split).weights
        return Footprint(
            self.model_files.weights_digest, mapped, split.on_gpu.total(slots, context)
        )

    def launch(
        self, size: LaunchSize, folder: Path | None = None, temporary: tuple[Path, ...] = ()
    ) -> Launch:
        """The launch of an engine of that size, which saves its slots in `folder`."""
        return Launch(
            self.model_files.model.files[0],
            size.context,
            SlotConfig(size.slots, folder, self.batch, CHECKPOINTS),
            self.settings.binary,
            bool(self.gpus),
            self.model_files.options,
            temporary=temporary,
            offload=size.split.offload if self.gpus else None,
            gpu_margin=self.gpu_margin,
            gpu_shares=self.gpu_shares,
            layers=self.model_files.layers,
            embeds=self.model_files.model.embeds,
        )

    def _slots(self, memory: MemoryReading) -> int:
        kept = self._probe_cache.slots(self.model_files.weights_digest, len(self.gpus))
        return self.settings.slots or self.memory_plan.slots(memory, kept)

    def _save_slot_count(self, slots: int) -> None:
        model = self.model_files.weights_digest, len(self.gpus)
        if (last := self._probe_cache.slots(*model)) and last != slots:
            plan = self.memory_plan
            retuned = slots == plan.most_slots or last > plan.slot_choices[0]
            log.warning(
                "the slot count of %s is now %s and not %s, to suit %s, so the KV "
                "that it saved before is read again: set `slots` to fix the count",
                self.settings.name,
                slots,
                last,
                "its tuning" if retuned else "the free memory",
            )
        self._probe_cache.save_slots(*model, slots)

    def _warn(self, memory: MemoryReading, size: LaunchSize) -> None:
        name, plan, context = self.settings.name, self.memory_plan, size.context
        wanted = self.settings.context
        if wanted and (most := plan.context(memory, size.slots, plan.limit)) > context:
            log.warning(
                "the context starts at %s tokens, to keep more of %s on the GPU, and grows to %s "
                "when a conversation needs the room",
                context,
                name,
                most,
            )
        elif wanted and context < wanted:
            fits = context < plan.limit
            cause = "what fits in free memory" if fits else "what the model was trained for"
            log.warning("the context is %s tokens and not %s: that is %s", context, wanted, cause)
        elif context < min(plan.limit, TARGET_CONTEXT) and size.split == plan.splits[0]:
            log.warning("memory is short, so %s starts with %s tokens per agent", name, context)
        if size.split != plan.splits[0]:
            log.warning(
                "%s does not fit in the %s MiB that are free on the GPU, so what is left over runs "
                "on the CPU, more slowly: free some, or use a smaller model or quantisation",
                name,
                f"{(memory.gpu or 0) >> 20:,}",
            )
        relies_on_ram = not size.split.offload.layers or size.split != plan.splits[0]
        if (relies_on_ram or plan.gpu == "integrated") and (
            plan.in_ram(size.split).total(size.slots, context) > memory.available
        ):
            log.warning("%s does not fit in the memory that is free, and may be very slow", name)


def context_limit(settings: HostSettings, model_files: ModelFiles) -> int:
    """The most tokens per agent: what the settings ask, within what the model was trained for."""
    usual = _EMBEDDING_CONTEXT if model_files.model.embeds else settings.memory.max_context
    wanted = settings.context or usual
    return min(wanted, model_files.max_context or wanted)


def _batch(settings: HostSettings, *, on_gpu: bool) -> int:
    """The batch size. It is raised if it cannot hold a token and a guess for every slot."""
    guess = MATCH_TOKENS if settings.speculation else 1 if settings.draft or settings.mtp else 0
    usual = _GPU_BATCH if on_gpu else _CPU_BATCH
    return max(settings.batch or usual, (settings.slots or 1) * (1 + guess))


async def usable_gpus(settings: HostSettings) -> list[Gpu]:
    """The GPUs that the engine can use. It warns if the machine has one that it cannot."""
    if settings.gpu_layers == 0:
        return []
    if gpus := await asyncio.to_thread(list_gpus, settings.binary):
        return gpus
    advice = unused_gpu_advice(vendor, settings.binary) if (vendor := platform.gpu_vendor()) else ""
    if settings.gpu_layers:
        raise InputError(f"`gpu_layers` is set, but {advice or 'the engine finds no GPU'}")
    if advice:
        log.warning("%s", advice)
    return []
