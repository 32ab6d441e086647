"""Events that one writer appends, and any number of readers take at their own pace."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator

from hotseat.core.events import Event


class Feed:
    """Keeps the newest `size` events, numbered from `first`.

    A reader is only a number, so one that stalls holds up nothing and costs no memory.
    """

    def __init__(self, size: int, first: int = 0) -> None:
        self.last = first - 1
        self._events: deque[Event] = deque(maxlen=size)
        self._changed = asyncio.Event()
        self._ended = False

    def __len__(self) -> int:
        return len(self._events)

    def append(self, event: Event) -> None:
        self._events.append(event)
        self.last += 1
        self._wake()

    def end(self) -> None:
        self._ended = True
        self._wake()

    async def read(self, after: int) -> AsyncGenerator[tuple[int, Event], None]:
        """Each later event that is still kept, with its number."""
        while after < self.last or not self._ended:
            if after >= self.last:
                await self._changed.wait()
                continue
            after = max(after, self.last - len(self._events)) + 1
            yield after, self._events[after - self.last - 1]

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()
