"""Keeps a loaded model within the memory that there is, by carrying out its `Plan`."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from hotseat.engine import platform
from hotseat.engine.supervisor import Supervisor
from hotseat.host.blueprint import Blueprint
from hotseat.host.events import Broadcast, HostEvent
from hotseat.host.monitor import MemoryReading
from hotseat.host.persistence import Persistence
from hotseat.host.scheduler import Scheduler
from hotseat.host.tiers import Tiers

log = logging.getLogger(__name__)

_SHORTEST_REPLY = 256  # tokens


class Governor:
    """Each change runs in a task of its own, which only `stop` interrupts."""

    def __init__(
        self,
        blueprint: Blueprint,
        gpu_room: int | None,
        offloaded: float,
        supervisor: Supervisor,
        scheduler: Scheduler,
        persistence: Persistence,
        tiers: Tiers,
        events: Broadcast,
    ) -> None:
        self.plan = blueprint.plan
        self.critical = False  # there is pressure, and nothing left to give up
        self._blueprint = blueprint
        self._gpu_room = gpu_room  # as it would be without this model
        self._offloaded = offloaded
        self._supervisor = supervisor
        self._scheduler = scheduler
        self._persistence = persistence
        self._tiers = tiers
        self._events = events
        self._needed = 0
        self._resized_at = self._asked_gpus_at = -math.inf
        self._change: asyncio.Future[None] | None = None

    async def make_room(self, prompt: int, reply: int | None) -> None:
        """Note what a request needs, and grow for it if that is due."""
        context = self._supervisor.context
        needed = prompt + min(reply or context // 8, context // 2)
        if prompt < self.plan.limit:
            self._needed = max(self._needed, needed)
            if needed > context < self.plan.limit:
                await self.check()
                await self._insist(prompt + min(reply or _SHORTEST_REPLY, _SHORTEST_REPLY))

    async def check(self) -> None:
        await self._alone(self._check)

    async def set_limit(self, limit: int) -> None:
        """Resize at once to what fits under a new limit."""

        async def change() -> None:
            self.plan, self._supervisor.ceiling = replace(self.plan, limit=limit), None
            if (fitting := self._fitting(await self._blueprint.measure(True))) < limit:
                log.warning("only %s of the %s tokens that were asked for fit", fitting, limit)
            await self._resize(fitting, "it was asked for")

        await self._alone(change)

    def restarted(self, cause: str) -> None:
        self._events.send(HostEvent("restarted", context=self._supervisor.context, cause=cause))
        if self._supervisor.ceiling:
            self._resized_at = time.monotonic()

    async def stop(self) -> None:
        if self._change and self._change.cancel():
            await asyncio.wait([self._change])

    async def _insist(self, least: int) -> None:
        """Sooner than refuse a prompt that memory allows, wait out the cool-down and grow by
        however little."""

        async def due() -> int | None:
            if least <= self._supervisor.context or not (memory := await self._reading(False)):
                return None
            return fitting if (fitting := self._fitting(memory)) >= least else None

        async def grow() -> None:
            if context := await due():
                await self._resize(context, "a request needs the room")

        if await due():
            await asyncio.sleep(
                max(self._resized_at + self.plan.policy.cooldown - time.monotonic(), 0)
            )
            await self._alone(grow)

    async def _reading(self, gpus: bool) -> MemoryReading | None:
        try:
            return await self._blueprint.measure(gpus)
        except Exception as error:  # a monitor is anyone's code
            log.warning("could not check the memory: %s", error)
            return None

    async def _alone(self, change: Callable[[], Awaitable[None]]) -> None:
        while self._change and not self._change.done():
            await asyncio.wait([self._change])
        self._change = asyncio.ensure_future(change())
        await asyncio.shield(self._change)

    async def _check(self) -> None:
        policy, current = self.plan.policy, self._supervisor.context
        # Asking about GPUs starts a process, so it is done only to grow, and not often.
        ask = self._needed > current and time.monotonic() - self._asked_gpus_at >= policy.cooldown
        self._asked_gpus_at = time.monotonic() if ask else self._asked_gpus_at
        if not (memory := await self._reading(ask)):
            return
        pressed = self._supervisor.memory_is_short = self.plan.is_pressed(memory)
        if await self._tiers.squeeze(self._scheduler.by_worth(), pressed):
            memory = await self._reading(False) or memory
            if not self.plan.is_pressed(memory):
                self.critical = False
                return
        if not self._supervisor.current:
            return
        current, since = self._supervisor.context, time.monotonic() - self._resized_at
        context = self.plan.next_context(
            current, self._fitting(memory), needed=self._needed, pressed=pressed, since=since
        )
        if context != current:
            cause = "memory is short" if context < current else "a request needs the room"
            await self._resize(context, cause)
        stuck = pressed and self._supervisor.context == current
        if stuck and not self.critical:
            cause = f"only {memory.available >> 20:,} of {memory.total >> 20:,} MiB are available"
            log.warning("memory is critical, and the context cannot shrink further: %s", cause)
            self._events.send(HostEvent("memory_critical", context=current, cause=cause))
        self.critical = stuck
        self._needed = 0 if pressed and not stuck else self._needed

    def _fitting(self, memory: MemoryReading) -> int:
        """The context that a load would choose now."""
        engine, context = self._supervisor.current, self._supervisor.context
        slots, need = len(self._scheduler.slots), self.plan.estimate
        kv, total = (need.kv(slots, context), need.total(slots, context)) if need else (0, 0)
        if memory.gpu is not None:
            self._gpu_room = memory.gpu + int(total * self._offloaded)
        in_ram = int(kv if self.plan.unified else kv * (1 - self._offloaded))
        held = max(platform.private_memory(engine.pid) if engine else 0, in_ram)
        available = (
            self._blueprint.beside_neighbours(memory).available + held + self._tiers.stashed_bytes
        )
        fitting = self.plan.context(
            MemoryReading(memory.total, available, gpu=self._gpu_room), slots
        )
        return min(fitting, self._supervisor.ceiling or fitting)

    async def _resize(self, context: int, cause: str) -> None:
        if context == (before := self._supervisor.context):
            return
        async with self._scheduler.paused():
            await self._scheduler.drain()
            await self._persistence.vacate()
            await self._supervisor.resize(context)
        self._resized_at = time.monotonic()
        if (after := self._supervisor.context) < before:
            log.warning("the context is now %s tokens and not %s: %s", after, before, cause)
        if after == before:
            self._needed = 0  # or a size that does not start would be tried after every cool-down
        else:
            self._events.send(HostEvent("resized", context=after, cause=cause))
