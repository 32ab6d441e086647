"""`ModelHost`, the public owner of a local model.

This is the caller's side. The model itself lives on Hotseat's background event loop, in a thread of
its own, so that any thread or loop can share it. Each method here starts its work on that loop, in
a `Backend`, and awaits the result. A request takes this path, of which a command's model has steps
2 and 3 in the resident process:

1. `ModelHost.stream` sends it to the background loop, where the model is loaded if need be.
2. `scheduler.Scheduler` tokenises it, queues it, and gives it one of the engine's slots.
3. `slot.prepare_slot` restores the best cached KV to that slot, and `slot.SlotRun` has the engine,
   a llama.cpp server in a child process, evaluate the rest of the prompt and generate the reply.
4. `EventBridge` carries the reply's events back to the caller's loop.
"""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from hotseat.core import background
from hotseat.core.embedding import EmbeddingInfo, EmbeddingInput, Embeddings, checked_inputs
from hotseat.core.errors import ClosedError
from hotseat.core.events import Delta, ModelEvent
from hotseat.core.home import Home
from hotseat.core.model import EngineHealth, OnProgress, Request, Sampling, ignore_progress
from hotseat.core.tenant import current_tenant
from hotseat.host.backend import Backend, Emit, LoadedModel
from hotseat.host.events import HostEvent
from hotseat.host.memory.plan import MemoryPolicy
from hotseat.host.memory.system import MemoryMonitor, system_memory
from hotseat.host.settings import HostSettings
from hotseat.host.tokenize.template import TemplateTraits
from hotseat.weights.hub import Downloader
from hotseat.weights.library import Library
from hotseat.weights.sources import DEFAULT_SOURCE

if TYPE_CHECKING:
    from hotseat.host.status import CacheStatus

# Deltas are batched because each wake-up of the caller's thread takes a processor from the engine.
_BATCH_INTERVAL = 0.05  # seconds
T = TypeVar("T")


class ModelHost:
    """Runs one local model for any number of agents, and caches their KV. It is a `Model`.

    `source` is an alias, `hf:OWNER/REPO[:QUANT]`, `ollama:NAME`, a GGUF file or a safetensors
    folder. `slots` requests run at once, each with at most `context` tokens. `stash` and
    `disk_cache` bound the KV in RAM and on disk. `binary` names a `llama-server` to use instead of
    the embedded engine. The `options` are the other keys of a [models] entry. `memory_monitor`
    returns a `MemoryReading`. It and `on_progress` are called from another thread.

    The model loads on entering, on `open()` or on first use. Any thread or event loop may use it.
    If its file is that of an embedding model, it has `embed` in place of `stream`.
    """

    counts_exactly = True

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
        memory_monitor: MemoryMonitor = system_memory,
        on_progress: OnProgress = ignore_progress,
        **options: object,
    ) -> None:
        from hotseat.host.lifecycle import Lifecycle  # slow to import, and a command may need none

        sizes = {"slots": slots, "context": context, "stash": stash, "disk_cache": disk_cache}
        settings = HostSettings().changed({"source": source, "binary": binary, **sizes, **options})
        found = Home.find(home)
        library = Library(found, downloader)
        self._use(Lifecycle(settings, found, library, memory_monitor, on_progress))

    @classmethod
    def _on(cls, backend: Backend) -> Self:
        """A host whose work is done by another backend."""
        host = cls.__new__(cls)
        host._use(backend)
        return host

    def _use(self, backend: Backend) -> None:
        self._backend = backend
        self._handles: dict[str, AgentHandle] = {}

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """Answer a request, reusing the KV of the longest cached prefix of its prompt.

        Events are buffered, so a slow reader holds no slot. Closing the stream cancels the request.
        """
        return self._events_of(self._backend.serve, request)

    def prefill(self, draft: Request) -> AsyncGenerator[ModelEvent, None]:
        """Read ahead the start of a request, whose last message is yet to be finished.

        It yields progress and then a `ModelFinished` with no text. It works only while no request
        does, and closing it keeps what has been read.
        """
        return self._events_of(self._backend.prefill, draft)

    async def _events_of(
        self,
        work: Callable[[Request, Emit], Awaitable[None]],
        request: Request,
    ) -> AsyncGenerator[ModelEvent, None]:
        """Do a request's work on the background loop, and yield its events on the caller's."""
        if request.agent:
            self._register(request.agent, request.tenant)
        batches: asyncio.Queue[list[ModelEvent] | None] = asyncio.Queue()  # None marks the end
        bridge = EventBridge(batches.put_nowait)

        async def serve() -> None:
            try:
                await work(request, bridge.send)
            finally:
                bridge.flush()

        served = self._start(serve)
        served.add_done_callback(lambda _: batches.put_nowait(None))
        try:
            while batch := await batches.get():
                for event in batch:
                    yield event
            await self._outcome(served)
        finally:
            served.cancel()

    async def count(self, request: Request) -> int:
        """The exact number of tokens in a request's prompt."""
        return await self._call(partial(self._backend.count, request))

    async def count_text(self, text: str) -> int:
        """The number of tokens in a text without the chat template, or as `embed` reads it."""
        return await self._call(partial(self._backend.count_text, text))

    async def embed(self, texts: Sequence[EmbeddingInput]) -> Embeddings:
        """Turn texts into vectors. If one is too long, `TextTooLongError` says which."""
        return await self._call(partial(self._backend.embed, checked_inputs(texts)))

    async def embedding_info(self) -> EmbeddingInfo:
        """The identity, dimensions and input limit of an embedding model. It loads the model."""
        return await self._call(self._backend.embedding_info)

    @property
    def name(self) -> str:
        """The name that events and `hotseat health` use: the last part of the source."""
        return self._backend.settings.name

    @property
    def _engine_status(self) -> EngineHealth:
        return self._backend.engine_status

    @property
    def _is_tiny(self) -> bool | None:
        return loaded.tiny if (loaded := self.loaded) else None

    @property
    def loaded(self) -> LoadedModel | None:
        """How the model is running, or None while it is not."""
        return self._backend.state.loaded

    @property
    def context(self) -> int:
        """Each agent's context window in tokens. It follows free memory, and is 0 until a load."""
        return self._backend.state.context

    @property
    def memory_policy(self) -> MemoryPolicy:
        """The `memory` setting, with its defaults filled in."""
        return self._backend.settings.memory

    @property
    def stashed_bytes(self) -> int:
        """The bytes of KV in the stash, which is the cache's tier in RAM."""
        return self._backend.state.stashed_bytes

    @property
    def running(self) -> int:
        """How many requests have a slot."""
        return self._backend.state.running

    @property
    def waiting(self) -> int:
        """How many requests are queued for a slot."""
        return self._backend.state.waiting

    @property
    def restarts(self) -> int:
        """How often the engine has been restarted since the model was loaded."""
        return self._backend.state.restarts

    @property
    def _tokens_read_ahead(self) -> int:
        return self._backend.state.tokens_read_ahead

    @property
    def agents(self) -> Mapping[str, "AgentHandle"]:
        """The registered agents by id, oldest first. A first request registers its agent."""
        return dict(self._handles)

    @property
    def active_agent(self) -> str | None:
        """The id of the agent that was last given a slot."""
        agent = self._backend.state.active_agent
        return agent if agent in self._handles else None

    def events(self) -> AsyncIterator[HostEvent]:
        """The host's events from now until it closes, excluding those of other tenants."""
        self._check_open()
        return self._backend.events.subscribe(current_tenant())

    def register(self, agent: str) -> "AgentHandle":
        """Return a `Model` whose requests all belong to one agent. A known id gets the same one."""
        return self._register(agent, current_tenant())

    async def unregister(self, agent: str) -> bool:
        """Let an agent's requests finish, then free the KV that only it owns. False if unknown."""
        self._check_open()
        if known := self._handles.pop(agent, None):
            await self._call(partial(self._backend.forget_agent, agent))
        return known is not None

    async def forget_session(self, session_id: str) -> None:
        """Free the KV, in every tier, that only one session of the current tenant has used."""
        await self._call(partial(self._backend.forget_session, current_tenant(), session_id))

    async def healthy(self) -> bool:
        """Whether the model is loaded and its engine answers. It loads nothing."""
        return await background.start(self._backend.healthy())

    async def open(self) -> LoadedModel:
        """Load the model unless it is loaded."""
        return await self._call(self._backend.open)

    async def load(self, source: str | Path | None = None, **keys: object) -> LoadedModel:
        """Load another model, or this one with other keys of a [models] entry.

        A key that is None goes back to its default, and one that is not given stays as it is. A new
        `source` does not inherit the adapters, projector, draft, template or estimate. Requests
        under way finish first, and their KV is saved. Later ones wait.
        """
        changes = keys if source is None else {"source": source, **keys}
        return await self._call(partial(self._backend.load, changes))

    async def check_memory(self) -> None:
        """Look at the memory now, and spill, resize or unload as the policy says."""
        await self._call(self._backend.check_memory)

    async def unload(self) -> None:
        """Finish the requests under way, save KV and free the memory. The next request reloads."""
        await self._call(self._backend.unload)

    async def close(self) -> None:
        """End all requests with `ClosedError`, save KV, and stop for good."""
        await asyncio.shield(background.start(self._backend.close()))

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return background.block_on(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        background.block_on(self.close())

    async def _cache_status(self) -> "CacheStatus":
        """Where the current tenant's KV is now. It loads nothing, and is cheap enough to poll."""
        return await self._call(partial(self._backend.cache_status, current_tenant()))

    async def _template_traits(self) -> TemplateTraits:
        """What the model's chat template does. It loads the model."""
        return await self._call(self._backend.traits)

    async def _preamble(self, sampling: Sampling) -> str:
        """What the chat template writes before the user's first words. It loads the model."""
        return await self._call(partial(self._backend.preamble, sampling))

    def _register(self, agent: str, tenant: str) -> "AgentHandle":
        self._check_open()
        handle = self._handles.setdefault(agent, new := AgentHandle(self, agent))
        if handle is new:
            self._backend.events.send(HostEvent("registered", agents=(agent,)), tenant)
        return handle

    async def _call(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` on the background loop, and return its result."""
        return await self._outcome(self._start(work))

    def _start(self, work: Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        return background.start(self._backend.until_closed(work))

    async def _outcome(self, call: asyncio.Future[T]) -> T:
        """Await a call. One that was cancelled by `close`, not the caller, raises `ClosedError`."""
        try:
            return await call
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if caller and not caller.cancelling():
                self._check_open()
            raise

    def _check_open(self) -> None:
        if self._backend.closed:
            raise ClosedError("this ModelHost is closed: make a new one") from None


@dataclass(frozen=True, eq=False)
class AgentHandle:
    """A `Model` that marks every request as one agent's. `ModelHost.register` returns it."""

    host: ModelHost
    id: str
    counts_exactly = True

    @property
    def name(self) -> str:
        return self.host.name

    @property
    def _engine_status(self) -> EngineHealth:
        return self.host._engine_status

    @property
    def _is_tiny(self) -> bool | None:
        return self.host._is_tiny

    @property
    def context(self) -> int:
        return self.host.context

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        return self.host.stream(replace(request, agent=self.id))

    async def count(self, request: Request) -> int:
        return await self.host.count(replace(request, agent=self.id))

    def prefill(self, draft: Request) -> AsyncGenerator[ModelEvent, None]:
        return self.host.prefill(replace(draft, agent=self.id))

    async def activate(self) -> bool:
        """Restore the agent's latest KV to a slot, once no request is running. False if it has
        none."""
        activate = partial(self.host._backend.activate, self.id, current_tenant())
        return await self.host._call(activate)


class EventBridge:
    """Carries a reply's events from a model's loop to `deliver`, on the caller's loop.

    Deltas that come in quick succession cross in batches. The first delta, and any other kind of
    event, crosses at once.
    """

    def __init__(self, deliver: Callable[[list[ModelEvent]], object]) -> None:
        self._deliver = deliver
        self._caller = asyncio.get_running_loop()
        self._held: list[ModelEvent] = []
        self._due = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    def send(self, event: ModelEvent) -> None:
        """Queue an event for the caller. It is called on the model's loop."""
        self._held.append(event)
        if not isinstance(event, Delta) or (wait := self._due - time.monotonic()) <= 0:
            self.flush()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(wait, self.flush)

    def flush(self) -> None:
        """Hand over the events that are being held."""
        if self._timer:
            self._timer.cancel()
        batch, self._held, self._timer = self._held, [], None
        if batch:
            self._due = (
                time.monotonic() + _BATCH_INTERVAL if isinstance(batch[-1], Delta) else -math.inf
            )
            with suppress(RuntimeError):  # the caller's loop has closed, after cancelling us
                self._caller.call_soon_threadsafe(self._deliver, batch)
