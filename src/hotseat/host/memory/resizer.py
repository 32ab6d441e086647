"""Keeps a loaded model within the available memory, by carrying out its `MemoryPlan`."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from hotseat.engine import platform
from hotseat.engine.supervisor import Supervisor
from hotseat.host.cache.autosave import Autosave
from hotseat.host.cache.tiers import Tiers
from hotseat.host.events import EventBroadcast, HostEvent
from hotseat.host.memory.launch_plan import Footprint, LaunchPlan
from hotseat.host.memory.offload import Split
from hotseat.host.memory.plan import next_power_of_two
from hotseat.host.memory.system import MemoryReading
from hotseat.host.scheduler.scheduler import Scheduler

log = logging.getLogger(__name__)

_SHORTEST_REPLY = 256  # tokens
_COOLDOWNS_BETWEEN_GPU_CHECKS = 10  # at a GPU that held only part of the model


class ContextResizer:
    """Restarts the engine with another context or split, as memory and requests require.

    Changes run one at a time, each in a task of its own, which only `stop` interrupts. Models
    that are only kept for later commands go before this one gives anything up: `unload_kept`
    unloads them, and says whether there were any.
    """

    def __init__(
        self,
        launch_plan: LaunchPlan,
        memory: MemoryReading,
        planned: Split,
        supervisor: Supervisor,
        scheduler: Scheduler,
        autosave: Autosave,
        tiers: Tiers,
        events: EventBroadcast,
        unload_kept: Callable[[], Awaitable[bool]],
    ) -> None:
        self.plan = launch_plan.memory_plan
        self.critical = False  # there is pressure, and nothing left to give up
        self.reason = ""  # why the slots, the context or the offload are less than they could be
        self._launch_plan = launch_plan
        self._gpu_room = memory.gpu  # as it would be without this model
        self._gpu_ceiling = math.inf  # what it has proved to hold, if that was less than estimated
        self._supervisor = supervisor
        self._scheduler = scheduler
        self._autosave = autosave
        self._tiers = tiers
        self._events = events
        self._unload_kept = unload_kept
        self._needed = 0
        self._resized_at = self._asked_gpus_at = -math.inf
        self._loaded_at = time.monotonic()
        self._change: asyncio.Future[None] | None = None
        self._planned = planned
        self._note_start(launch_plan.less_other_models(memory))

    @property
    def split(self) -> Split:
        return self.plan.split_of(self._supervisor.offload)

    @property
    def gpu_bytes(self) -> int:
        return self.split.on_gpu.total(len(self._scheduler.slots), self._supervisor.context)

    @property
    def footprint(self) -> Footprint:
        slots = len(self._scheduler.slots)
        return self._launch_plan.footprint(self.split, slots, self._supervisor.context)

    async def make_room(self, prompt: int, reply: int | None) -> None:
        """Note what a request needs, and grow for it if that is due."""
        context = self._supervisor.context
        needed = prompt + min(reply or context // 8, context // 2)
        if prompt < self.plan.limit:
            self._needed = max(self._needed, needed)
            if needed > context < self.plan.limit:
                await self._unload_kept()
                await self.check()
                await self._grow_for_prompt(prompt + min(reply or _SHORTEST_REPLY, _SHORTEST_REPLY))

    async def check(self) -> None:
        """Read the memory, and spill the stash or resize as the plan says."""
        await self._exclusively(self._check)

    async def set_limit(self, limit: int) -> None:
        """Resize at once to what fits under a new limit."""

        async def change() -> None:
            self.plan = replace(self.plan, limit=limit, wanted=limit)
            self._supervisor.ceiling = None
            memory = await self._measure(True)
            if (fitting := self._fitting(memory)) < limit:
                log.warning("only %s of the %s tokens that were asked for fit", fitting, limit)
            await self._resize(memory, fitting, "it was asked for")

        await self._exclusively(change)

    def restarted(self, cause: str) -> None:
        """Take note of an engine that the supervisor has restarted, perhaps at a smaller size."""
        self._events.send(HostEvent("restarted", context=self._supervisor.context, cause=cause))
        if self._supervisor.ceiling:
            self._resized_at = time.monotonic()
        self._note_failure()

    async def stop(self) -> None:
        if self._change and self._change.cancel():
            await asyncio.wait([self._change])

    async def _grow_for_prompt(self, least: int) -> None:
        """Grow to `least` tokens if memory allows, rather than refuse a prompt.

        This waits out the cool-down, and ignores the hysteresis.
        """

        async def due() -> tuple[MemoryReading, int] | None:
            if least <= self._supervisor.context or not (memory := await self._reading(False)):
                return None
            fitting = self._fitting(memory, next_power_of_two(least))
            return (memory, fitting) if fitting >= least else None

        async def grow() -> None:
            if growth := await due():
                await self._resize(*growth, "a request needs the room", next_power_of_two(least))

        if await due():
            await asyncio.sleep(
                max(self._resized_at + self.plan.policy.cooldown - time.monotonic(), 0)
            )
            await self._exclusively(grow)

    async def _measure(self, gpus: bool) -> MemoryReading:
        memory = await self._launch_plan.measure(gpus, self.gpu_bytes)
        if memory.gpu is not None:
            self._gpu_room = memory.gpu
        return memory

    async def _reading(self, gpus: bool) -> MemoryReading | None:
        try:
            return await self._measure(gpus)
        except Exception as error:  # a monitor is anyone's code
            log.warning("could not check the memory: %s", error)
            return None

    async def _exclusively(self, change: Callable[[], Awaitable[None]]) -> None:
        """Run a change after any other, shielded from the caller's cancel."""
        while self._change and not self._change.done():
            await asyncio.wait([self._change])
        self._change = asyncio.ensure_future(change())
        await asyncio.shield(self._change)

    async def _check(self) -> None:
        if not (memory := await self._reading(self._should_ask_gpus())):
            return
        under_pressure = self._supervisor.memory_is_short = self.plan.is_under_pressure(memory)
        if under_pressure and self.plan.gpu == "metal":
            # Its working set was not to be had, and growing into it would bring the pressure back.
            self.plan = replace(self.plan, gpu="integrated")
        if await self._tiers.set_pressure(self._scheduler.eviction_key(), under_pressure):
            memory = await self._reading(False) or memory
            if not self.plan.is_under_pressure(memory):
                self.critical = False
                return
        if not self._supervisor.current:
            return
        current, since = self._supervisor.context, time.monotonic() - self._resized_at
        least = self.plan.least(self._needed, current)
        fitting = self._fitting(memory, least)
        context = self.plan.next_context(
            current, fitting, needed=self._needed, under_pressure=under_pressure, since=since
        )
        if (context < current or under_pressure) and await self._unload_kept():
            return  # the next check sees what that has freed
        if context != current:
            cause = "memory is short" if context < current else "a request needs the room"
            await self._resize(memory, context, cause, least)
        elif self._can_offload_more(memory, since):
            await self._resize(memory, current, "more of the model now fits on the GPU")
        critical = under_pressure and self._supervisor.context == current
        if critical and not self.critical:
            cause = f"only {memory.available >> 20:,} of {memory.total >> 20:,} MiB are available"
            log.warning("memory is critical, and the context cannot shrink further: %s", cause)
            self._events.send(HostEvent("memory_critical", context=current, cause=cause))
        self.critical = critical
        if under_pressure and not critical:
            self._needed = 0

    def _should_ask_gpus(self) -> bool:
        """Whether to measure the GPUs' free memory now.

        Asking starts a process, so it is done only to grow or to offload more, and not often.
        """
        now, cooldown = time.monotonic(), self.plan.policy.cooldown
        if self._needed > self._supervisor.context:
            due = self._asked_gpus_at + cooldown
        elif self.split != self.plan.splits[0] and self._scheduler.idle:
            due = (
                max(self._asked_gpus_at, self._loaded_at) + _COOLDOWNS_BETWEEN_GPU_CHECKS * cooldown
            )
        else:
            return False
        if now >= due:
            self._asked_gpus_at = now
        return now >= due

    def _can_offload_more(self, memory: MemoryReading, since: float) -> bool:
        if since < self.plan.policy.cooldown or not self._scheduler.idle:
            return False
        slots, context = len(self._scheduler.slots), self._supervisor.context
        better = self.plan.split(self._without_model(memory), slots, context)
        return self.plan.is_worth_a_restart(self.split, better)

    def _without_model(self, memory: MemoryReading) -> MemoryReading:
        """The memory that a load would find now."""
        engine, slots = self._supervisor.current, len(self._scheduler.slots)
        kv = self.plan.in_ram(self.split).kv(slots, self._supervisor.context)
        held = max(platform.private_memory(engine.pid) if engine else 0, kv)
        available = (
            self._launch_plan.less_other_models(memory).available + held + self._tiers.stashed_bytes
        )
        gpu = int(min(self._gpu_room or 0, self._gpu_ceiling))
        return MemoryReading(memory.total, available, gpu=gpu)

    def _fitting(self, memory: MemoryReading, least: int = 0) -> int:
        """The context that a load would choose now, with a slower split for the sake of `least`."""
        fitting = self.plan.context(self._without_model(memory), len(self._scheduler.slots), least)
        return min(fitting, self._supervisor.ceiling or fitting)

    async def _resize(
        self, memory: MemoryReading, context: int, cause: str, least: int = 0
    ) -> None:
        """Restart the engine at a new size. The offload gives way for a context up to `least`."""
        memory, before, was = self._without_model(memory), self._supervisor.context, self.split
        split = self.plan.split(memory, len(self._scheduler.slots), context)
        if context == before and not self.plan.is_worth_a_restart(was, split):
            return
        async with self._scheduler.paused():
            await self._scheduler.drain()
            await self._autosave.stash_slots()
            offload = split.offload if self.plan.gpu else None
            await self._supervisor.resize(context, offload, insist=before < context <= least)
        self._resized_at, self._planned = time.monotonic(), split
        self._note_start(memory)
        if (after := self._supervisor.context) < before:
            log.warning("the context is now %s tokens and not %s: %s", after, before, cause)
        if self.split.on_gpu.weights < was.on_gpu.weights:
            log.warning("less of the model is on the GPU, for %s tokens: %s", after, cause)
        if after == before and self.split == was:
            self._needed = 0  # or a size that does not start would be tried after every cool-down
        else:
            self._events.send(HostEvent("resized", context=after, cause=cause))

    def _note_start(self, memory: MemoryReading) -> None:
        """Work out the `reason`, from the memory that the engine's size was planned on."""
        slots, context, plan = len(self._scheduler.slots), self._supervisor.context, self.plan
        if self.split != plan.splits[0]:
            self.reason = plan.shortage(memory, slots, context)
        else:
            most = self._launch_plan.settings.slots or plan.slot_choices[0]
            smaller = slots < most or context < plan.limit
            self.reason = plan.shortage(memory, most, plan.limit) if smaller else ""
        self._note_failure()

    def _note_failure(self) -> None:
        """Lower the GPU's budget to what it holds now, if the engine has failed with more."""
        supervisor = self._supervisor
        lowered = self.split.on_gpu.weights < self._planned.on_gpu.weights
        if lowered or supervisor.gpu_ran_out:
            self._gpu_ceiling = self.gpu_bytes / (1 - self.plan.policy.headroom) + 2  # rounded up
        if lowered or supervisor.gpu_ran_out or supervisor.ceiling:
            self.reason = "the engine ran out of memory with more"
        if supervisor.gpu_ran_out and self.plan.estimate:
            supervisor.ceiling = None  # the GPU's ceiling replaces it, and lets a slower split grow
        supervisor.gpu_ran_out = False
        self._planned = self.split
