"""`Backend`, the side of a `ModelHost` that runs on the background loop.

`lifecycle.Lifecycle` runs the model in this process. `resident.client.ResidentBackend` passes each
call to a `Lifecycle` in the resident process, which is how a command's model outlasts the command.
"""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from hotseat.core.embedding import EmbeddingInfo, EmbeddingInput, Embeddings
from hotseat.core.events import ModelEvent
from hotseat.core.model import EngineHealth, LoadProgress, OnProgress, Request, Sampling
from hotseat.core.tasks import this_task
from hotseat.host.events import EventBroadcast
from hotseat.host.memory.estimate import MemoryEstimate
from hotseat.host.settings import HostSettings
from hotseat.host.tokenize.template import TemplateTraits

if TYPE_CHECKING:
    from hotseat.host.status import CacheStatus

T = TypeVar("T")
Emit = Callable[[ModelEvent], object]


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    """How a model is running. `context` is per agent. `estimate` is None if there is none.

    `cpu_experts` layers keep their experts in RAM. If lack of memory has lowered the slots, the
    context or the offload, `reason` gives the figures. `speculation` says whether it guesses tokens
    from the prompt, and `tuned` names the keys whose values `hotseat tune` chose. Only an embedding
    model has `dimensions`, and its `context` is per text.
    """

    source: str
    device: str
    offloaded_layers: int
    layers: int
    cpu_experts: int = 0
    slots: int
    context: int
    reason: str = ""
    estimate: MemoryEstimate | None
    calls_tools: bool  # whether its chat template has a format for them
    tiny: bool = False  # whether it needs examples of JSON calls
    speculation: bool = False
    tuned: tuple[str, ...] = ()
    dimensions: int = 0

    @property
    def total_context(self) -> int:
        """The tokens of all slots together."""
        return self.slots * self.context


@dataclass(frozen=True, kw_only=True)
class HostState:
    """The figures that `ModelHost` has a property for, under the same names."""

    loaded: LoadedModel | None = None
    context: int = 0  # it outlasts an unload, which may come just after a count
    stashed_bytes: int = 0
    running: int = 0
    waiting: int = 0
    restarts: int = 0
    active_agent: str | None = None
    tokens_read_ahead: int = 0


class Backend(ABC):
    """Does the work of a `ModelHost`, whose methods say what each of these does."""

    def __init__(
        self, settings: HostSettings, engine_status: EngineHealth, on_progress: OnProgress
    ) -> None:
        self.settings = settings
        self.engine_status = engine_status
        self.events = EventBroadcast()
        self.closed = False
        self._on_progress = on_progress
        self._calls: set[asyncio.Task[Any]] = set()

    @property
    @abstractmethod
    def state(self) -> HostState:
        """How the model is running. Any thread may read it."""

    @property
    def context(self) -> int:
        return self.state.context

    @abstractmethod
    async def serve(self, request: Request, emit: Emit) -> None:
        """Answer a request, passing its events to `emit`."""

    @abstractmethod
    async def prefill(self, draft: Request, emit: Emit) -> None:
        """Read a draft ahead, passing its progress to `emit`."""

    @abstractmethod
    async def activate(self, agent: str, tenant: str) -> bool: ...

    @abstractmethod
    async def count(self, request: Request) -> int: ...

    @abstractmethod
    async def count_text(self, text: str) -> int: ...

    @abstractmethod
    async def embed(self, texts: Sequence[EmbeddingInput]) -> Embeddings: ...

    @abstractmethod
    async def embedding_info(self) -> EmbeddingInfo: ...

    @abstractmethod
    async def traits(self) -> TemplateTraits: ...

    @abstractmethod
    async def preamble(self, sampling: Sampling) -> str: ...

    @abstractmethod
    async def open(self) -> LoadedModel: ...

    @abstractmethod
    async def load(self, changes: Mapping[str, object]) -> LoadedModel: ...

    @abstractmethod
    async def unload(self) -> None: ...

    @abstractmethod
    async def healthy(self) -> bool: ...

    @abstractmethod
    async def check_memory(self) -> None: ...

    @abstractmethod
    async def forget_agent(self, agent: str) -> None: ...

    @abstractmethod
    async def forget_session(self, tenant: str, session: str) -> None: ...

    @abstractmethod
    async def cache_status(self, tenant: str) -> "CacheStatus": ...

    @abstractmethod
    async def _shut_down(self) -> None:
        """Save the KV and let go of the model. The calls have been cancelled."""

    async def until_closed(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` as a call that `close` cancels. The host makes its calls through this."""
        if self.closed:
            raise asyncio.CancelledError
        self._calls.add(task := this_task())
        try:
            return await work()
        finally:
            self._calls.remove(task)

    async def close(self) -> None:
        self.closed = True
        for call in self._calls:
            call.cancel()
        await self._shut_down()
        self.engine_status.reset()
        self.events.send(None)

    async def _fetching(self, fetch: Callable[[OnProgress], T]) -> T:
        """Find or download a model's files on a worker thread, which a cancel stops."""
        abandoned = threading.Event()

        def report(progress: LoadProgress) -> None:
            if abandoned.is_set():
                raise asyncio.CancelledError  # the only way to stop the thread
            self._on_progress(progress)

        try:
            return await asyncio.to_thread(fetch, report)
        finally:
            abandoned.set()
