"""A model in the resident process, and the commands that are using it."""

import asyncio
import logging
import time
from contextvars import ContextVar
from dataclasses import asdict
from functools import partial

from hotseat.core.errors import HotseatError
from hotseat.core.residents import ResidentModel
from hotseat.core.tasks import alongside
from hotseat.host.host import EventBridge
from hotseat.host.lifecycle import Lifecycle
from hotseat.host.memory.system import system_memory
from hotseat.resident.link import (
    Attach,
    Call,
    Cancel,
    Emitted,
    EngineReset,
    Link,
    Logged,
    Raised,
    Returned,
)
from hotseat.resident.spec import LocatedLibrary, ModelSpec

log = logging.getLogger(__name__)

# Every task and thread of a model descends from a command's call, and so inherits this.
_current: ContextVar["SharedModel | None"] = ContextVar("model", default=None)


class SharedModel:
    """Runs the calls of any number of commands on one `Lifecycle`, and relays its events."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.links: set[Link] = set()
        self.until = 0.0  # the Unix time at which it leaves, unless a command is using it
        library = LocatedLibrary(spec.home, spec.located)
        self.lifecycle = Lifecycle(
            spec.settings, spec.home, library, system_memory, self._broadcast
        )
        self.lifecycle.engine_status.on_reset.append(partial(self._broadcast, EngineReset()))
        self._load_warnings: dict[Logged, None] = {}  # each command hears them, as if it had loaded

    @property
    def is_worth_keeping(self) -> bool:
        """Whether a later command could use it as it is, and nothing else needs the memory."""
        if not (runtime := self.lifecycle.runtime) or not runtime.supervisor.current:
            return False
        plan = runtime.launch_plan.memory_plan
        return self.spec.is_current and not plan.is_under_pressure(system_memory())

    async def status(self) -> ResidentModel | None:
        """What other processes are told of it, or None if it has no memory to give up."""
        if not (runtime := self.lifecycle.runtime):
            return None
        cache = await self.lifecycle.cache_status("")
        return ResidentModel(
            model=self.spec.settings.name,
            commands=len(self.links),
            until=None if self.links else self.until,
            footprint=asdict(runtime.footprint),
            cache=asdict(cache),
        )

    async def serve(self, link: Link, attach: Attach) -> None:
        """Run a command's calls until it has finished or died, and then save the KV."""
        _current.set(self)
        self.links.add(link)
        self.lifecycle.kept = False
        try:
            for message in (self.lifecycle.state, *self._load_warnings):
                link.send(message)
            async with alongside(self._relay_events(link, attach.tenant)):
                await self._run_calls(link)
            await self.lifecycle.save()
        finally:
            self.links.remove(link)
            self.lifecycle.kept = not self.links
            self.until = time.time() + attach.keep_alive

    def warn(self, warning: Logged) -> None:
        if not self.lifecycle.runtime:
            self._load_warnings[warning] = None
        self._broadcast(warning)

    async def _run_calls(self, link: Link) -> None:
        calls: dict[int, asyncio.Task[None]] = {}
        try:
            while message := await link.receive():
                if isinstance(message, Call):
                    calls[message.id] = asyncio.create_task(self._answer(link, message))
                    calls[message.id].add_done_callback(partial(calls.pop, message.id))
                elif isinstance(message, Cancel) and message.id in calls:
                    calls[message.id].cancel()
        finally:
            for call in calls.values():
                call.cancel()
            if calls:
                await asyncio.wait(calls.values())

    async def _answer(self, link: Link, call: Call) -> None:
        work = partial(getattr(self.lifecycle, call.method), *call.arguments)
        bridge = EventBridge(lambda events: link.send(Emitted(call.id, events)))
        outcome: Returned | Raised
        try:
            result = await self.lifecycle.until_closed(
                partial(work, bridge.send) if call.emits else work
            )
            outcome = Returned(call.id, result)
        except Exception as error:
            if not isinstance(error, HotseatError):
                log.exception("%s failed in the resident process", call.method)
            outcome = Raised.of(call.id, error)
        finally:
            bridge.flush()
        await asyncio.sleep(0)  # for the bridge to deliver the last events
        link.send(self.lifecycle.state)
        link.send(outcome)

    async def _relay_events(self, link: Link, tenant: str) -> None:
        async for event in self.lifecycle.events.subscribe(tenant):
            if event.type == "unloaded":
                self._load_warnings.clear()
            link.send(self.lifecycle.state)
            link.send(event)

    def _broadcast(self, message: object) -> None:
        for link in self.links:
            link.send(message)


class WarningRelay(logging.Handler):
    """Passes each record that is logged about a model to the commands that are using it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._loop = asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        if model := _current.get():
            warning = Logged(record.name, record.levelno, record.getMessage())
            self._loop.call_soon_threadsafe(model.warn, warning)
