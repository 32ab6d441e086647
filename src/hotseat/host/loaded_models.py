"""Shares memory among the models of one process, and with those that a resident process keeps."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Protocol

from hotseat.core.residents import release_unused, unused_models
from hotseat.engine.supervisor import EngineStatus
from hotseat.host.memory.launch_plan import Footprint
from hotseat.host.runtime import Runtime

_GRACE, _LONGEST_WAIT = 0.25, 10  # seconds: how long a model must be idle to make way for another


class Loadable(Protocol):
    """A model that can make way for another. It is `kept` while only a later command needs it."""

    runtime: Runtime | None
    kept: bool
    engine_status: EngineStatus

    @property
    def idle_seconds(self) -> float: ...

    async def unload(self, cause: str = "") -> None: ...


class LoadedModels:
    """The loaded models of one process, which take turns when they do not all fit."""

    def __init__(self) -> None:
        self.loaded: set[Loadable] = set()
        self._loading = asyncio.Lock()  # or two models would plan on the same free memory

    @staticmethod
    def here() -> "LoadedModels":
        return _on(asyncio.get_running_loop())

    def footprints(self, besides: Loadable) -> list[Footprint]:
        """The memory of this process's other models, and of those that a resident only keeps."""
        runtimes = (model.runtime for model in self.loaded if model is not besides)
        footprints = [runtime.footprint for runtime in runtimes if runtime]
        for _, model in unused_models(besides.engine_status.home):
            with suppress(TypeError):  # another release describes it otherwise
                footprints.append(Footprint(**model.footprint))
        return footprints

    def any_kept(self, besides: Loadable) -> bool:
        """Whether another model is loaded only for a later command, in any process of the home."""
        return bool(self._kept(besides) or unused_models(besides.engine_status.home))

    async def unload_kept(self, besides: Loadable) -> bool:
        """Unload the models that `any_kept` means, and return whether there were any."""
        if found := self.any_kept(besides):
            for model in self._kept(besides):
                await model.unload("another model needs the memory")
            await asyncio.to_thread(release_unused, besides.engine_status.home)
        return found

    def _kept(self, besides: Loadable) -> list[Loadable]:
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
