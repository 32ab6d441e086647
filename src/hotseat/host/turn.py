"""One job's time in a slot: read the prefixes that others want, then answer."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from hotseat.core.events import CacheSource, ModelEvent, ModelFinished, PromptProgress, Usage
from hotseat.engine.client import EngineClient
from hotseat.host.entries import Entry, Owner
from hotseat.host.job import Job, Slot
from hotseat.host.misses import Expectation

T = TypeVar("T", Usage, ModelFinished)
_Stream = AsyncGenerator[ModelEvent | Usage, None]

_LAST_CHECKPOINT = 4  # the engine takes one this many tokens before a prompt's end
_EARLIER_STOPS = 6


class Abandoned(Exception):
    """Nobody waits for the job any more. The engine may take until its next batch to notice."""


@dataclass(frozen=True)
class Resumption:
    """Where an engine can resume a model's KV."""

    rewinds: bool
    checkpoints: bool
    batch: int

    def stops(self, earlier: Iterable[int], start: int, end: int) -> tuple[int, ...] | None:
        """A slot's stops once it has read from `start` to `end`.

        The engine does not tell which earlier checkpoints it has kept. Hoping for one costs a
        restore at worst, since the engine then falls back by itself.
        """
        if self.rewinds:
            return None
        if not self.checkpoints:
            return (end,)
        kept = sorted(stop for stop in earlier if stop <= start)[-_EARLIER_STOPS:]
        taken = (max(start, end - distance) for distance in (self.batch, _LAST_CHECKPOINT))
        return tuple(sorted({*kept, *taken, end}))


@dataclass
class Turn:
    """Keeps `slot.entry` true to the slot after every step, and counts what the steps cost."""

    job: Job
    slot: Slot
    client: EngineClient
    resumption: Resumption
    source: CacheSource
    expectation: Expectation
    owners: frozenset[Owner]
    position: int  # how many of the prompt's tokens the slot should hold
    _evaluated: int = 0
    _cached: int | None = None

    async def read_to(self, boundary: int, *, shared: bool) -> Entry:
        """Read exactly a prefix, and return the entry for it."""
        tokens = self.job.prompt.tokens[:boundary]
        stream = self.client.read(tokens, self.slot.number, reuse=self.position > 0)
        usage = await self._follow(stream, Usage)
        self._evaluated += usage.evaluated_tokens
        self.position = boundary
        self.slot.entry = replace(self._entry(usage.cached_tokens, boundary), shared=shared)
        return self.slot.entry

    async def answer(self) -> ModelFinished:
        stream = self.client.chat(self.job.request, self.slot.number, reuse=self.position > 0)
        finished = await self._follow(stream, ModelFinished)
        usage = finished.usage
        # The last token of a reply is drawn but never read.
        reply = max(usage.output_tokens - 1, 0)
        self.slot.entry = self._entry(usage.cached_tokens, len(self.job.prompt), reply)

        evaluated = self._evaluated + usage.evaluated_tokens
        cached = min(self._cached or 0, usage.cached_tokens)
        usage = replace(usage, cached_tokens=cached, evaluated_tokens=evaluated)
        return replace(finished, usage=usage, cache=self.expectation.report(self.source, cached))

    async def _follow(self, stream: _Stream, end: type[T]) -> T:
        """Pass a stream's events on to the caller, and return its last item."""
        if self.job.outcome.done():
            raise Abandoned
        async with aclosing(stream):
            # Hanging up before the engine has begun would leave its task to start at any time.
            relay = asyncio.create_task(self._relay(await anext(stream), stream, end))
            either: list[asyncio.Future[Any]] = [relay, self.job.outcome]
            try:
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not relay.done():
                    raise Abandoned
                return relay.result()
            finally:
                if relay.cancel():
                    await asyncio.gather(relay, return_exceptions=True)

    async def _relay(self, item: ModelEvent | Usage, stream: _Stream, end: type[T]) -> T:
        while not isinstance(item, end):
            assert not isinstance(item, Usage)
            self.job.emit(self._track(item) if isinstance(item, PromptProgress) else item)
            item = await anext(stream)
        return item

    def _track(self, step: PromptProgress) -> PromptProgress:
        """Note how far a step has read, and return that as progress through the whole prompt."""
        self._cached = step.cached if self._cached is None else min(self._cached, step.cached)
        self.slot.entry = self._entry(step.cached, step.processed) if step.processed else None
        return PromptProgress(len(self.job.prompt), self._cached, step.processed)

    def _entry(self, start: int, end: int, reply: int = 0) -> Entry:
        earlier = self.slot.entry.stops if self.slot.entry else None
        stops = self.resumption.stops(earlier or (), start, end)
        return Entry(self.job.prompt.head(end), self.owners, reply, stops)
