"""How a model would run on this machine, worked out before any engine starts."""

import asyncio
import logging
from dataclasses import dataclass, replace
from typing import Self

from hotseat.core.errors import InputError
from hotseat.core.home import Home
from hotseat.engine import platform
from hotseat.engine.devices import Gpu, list_gpus, unused_gpu_advice
from hotseat.host.estimate import estimate
from hotseat.host.memos import Memos
from hotseat.host.monitor import MemoryReading, Monitor
from hotseat.host.neighbours import Neighbours
from hotseat.host.parts import Parts
from hotseat.host.plan import Plan
from hotseat.host.settings import HostSettings

log = logging.getLogger(__name__)

# A batch cannot be cancelled, so it is the smallest that reads at full speed.
_CPU_BATCH, _GPU_BATCH = 256, 512
# Each can take 150 MiB, in the engine and in every file. One request makes up to three.
CHECKPOINTS = 4


@dataclass(frozen=True)
class Blueprint:
    settings: HostSettings
    parts: Parts
    plan: Plan
    gpus: list[Gpu]
    batch: int
    _monitor: Monitor
    _memos: Memos

    @classmethod
    async def draw(cls, settings: HostSettings, parts: Parts, monitor: Monitor, home: Home) -> Self:
        gpus = await _usable_gpus(settings)
        batch, limit = _GPU_BATCH if gpus else _CPU_BATCH, context_limit(settings, parts)
        need = estimate(
            parts.model,
            parts.draft,
            parts.others,
            parts.options,
            batch=batch,
            checkpoints=CHECKPOINTS,
            context=limit,
            override=settings.estimate,
        )
        if not need:
            log.warning(
                "the memory that %s needs is unknown, so it gets %s tokens per agent whether or "
                "not they fit: set `context`, or give an `estimate`",
                settings.name,
                limit,
            )
        on_gpu: float | None = None if gpus else 0
        if settings.gpu_layers:
            on_gpu = min(settings.gpu_layers / parts.layers, 1)
        plan = Plan(need, settings.memory, limit, settings.stash, on_gpu, platform.UNIFIED_MEMORY)
        return cls(settings, parts, plan, gpus, batch, monitor, Memos(home))

    @property
    def device(self) -> str:
        return " + ".join(gpu.name for gpu in self.gpus) or "CPU"

    async def measure(self, gpus: bool = True) -> MemoryReading:
        memory = await asyncio.to_thread(self._monitor)
        if gpus and self.gpus and memory.gpu is None:
            listed = await asyncio.to_thread(list_gpus, self.settings.binary)
            return replace(memory, gpu=sum(gpu.free for gpu in listed))
        return memory

    def beside_neighbours(self, memory: MemoryReading) -> MemoryReading:
        taken = Neighbours.here().mapped_besides(self.parts.weights_digest)
        return replace(memory, available=max(memory.available - taken, 0))

    async def fits(self) -> bool:
        return self.plan.is_roomy(
            self.beside_neighbours(await self.measure()), self._known_slots() or 1
        )

    def size(self, memory: MemoryReading) -> tuple[int, int]:
        """The slots and their context. A chosen count is kept, as a KV file depends on it."""
        memory = self.beside_neighbours(memory)
        if not (slots := self._known_slots()):
            slots = self.plan.slots(memory)
            self._memos.keep_slots(self.parts.weights_digest, len(self.gpus), slots)
        context, wanted = self.plan.context(memory, slots), self.settings.context
        if wanted and context < wanted:
            fits = context < self.plan.limit
            cause = "what fits in free memory" if fits else "what the model was trained for"
            log.warning("the context is %s tokens and not %s: that is %s", context, wanted, cause)
        if (
            (need := self.plan.estimate)
            and not self.gpus
            and need.total(slots, context) > memory.available
        ):
            log.warning(
                "%s does not fit in the memory that is free, and may be very slow",
                self.settings.name,
            )
        return slots, context

    def _known_slots(self) -> int | None:
        return self.settings.slots or self._memos.slots(self.parts.weights_digest, len(self.gpus))


def context_limit(settings: HostSettings, parts: Parts) -> int:
    wanted = settings.context or settings.memory.max_context
    trained = parts.model.get("context_length")
    return min(wanted, trained) if isinstance(trained, int) and trained > 0 else wanted


async def _usable_gpus(settings: HostSettings) -> list[Gpu]:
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
