"""The models of one process, which take turns when they do not all fit."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotseat.host.lifecycle import Lifecycle


class Neighbours:
    def __init__(self) -> None:
        self.loaded: set[Lifecycle] = set()
        self._loading = asyncio.Lock()  # or two models would plan on the same free memory

    @staticmethod
    def here() -> "Neighbours":
        return _on(asyncio.get_running_loop())

    @asynccontextmanager
    async def room(self, fits: Callable[[], Awaitable[bool]]) -> AsyncIterator[None]:
        """Unload others, the longest idle first, until a model fits. It then loads in the block."""
        while True:
            async with self._loading:
                if not self.loaded or await fits() or not self.loaded:
                    yield
                    return
                idlest = max(self.loaded, key=lambda model: model.idle_seconds)
            # Not under the lock, for which that model may be waiting with its gate shut.
            await idlest.unload("another model needs the memory")


@cache
def _on(_: asyncio.AbstractEventLoop) -> Neighbours:
    """All hosts live on one loop. A fork has another, and no say over its parent's models."""
    return Neighbours()
