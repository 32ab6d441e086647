"""A job's use of a slot: restore cached KV to it, prefill shared prefixes, and generate the reply.

A `CacheEntry` describes one state of a slot: the tokens whose KV it holds, and the conversations
that own it. The same entry may be in a slot, in the stash in RAM and on disk. The engine does not
say what its slots hold, so this module keeps `Slot.entry` up to date.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from hotseat.core.events import (
    CacheSource,
    Delta,
    MissReason,
    ModelEvent,
    ModelFinished,
    PromptProgress,
    Usage,
)
from hotseat.core.messages import Json
from hotseat.core.model import Request
from hotseat.engine.client import EngineClient, RequestOverrides
from hotseat.host.cache.entry import CacheEntry, CacheKey, Owner, OwnerFilter
from hotseat.host.cache.misses import Expectation
from hotseat.host.cache.probe import RestoreSupport
from hotseat.host.cache.tiers import Tiers
from hotseat.host.tokenize.reasoning import within

T = TypeVar("T", Usage, ModelFinished)
_Stream = AsyncGenerator[ModelEvent | Usage, None]


@dataclass(eq=False)
class Job:
    """A tokenised request, from when it is queued until it is answered."""

    request: Request  # adapted to the chat template, and ready to send
    overrides: RequestOverrides
    prompt: CacheKey  # its tokens
    breakpoints: tuple[int, ...]  # the lengths of prefixes that other requests are likely to share
    emit: Callable[[ModelEvent], object]
    known: int | None = None  # if it only reads ahead, how many tokens of the prompt it prefills
    # The caller awaits this. A cancel or a close ends it early, which tells `task` to stop.
    outcome: asyncio.Future[None] = field(default_factory=asyncio.Future)
    task: asyncio.Task[None] | None = None  # serves it, once it has a slot
    may_share: bool = True  # it has not begun its reply, so it can still save prefixes for others
    waiting_for: "Job | None" = None  # a running job that is prefilling a prefix of this prompt
    lost: Expectation | None = None  # the reuse lost to a file that was gone or damaged
    written: int = 0  # pieces of the reply under way, each at least a token, not yet in the entry
    tombstones: frozenset[str] = frozenset()  # deletions from before it came, which spare its KV

    @property
    def owner(self) -> Owner:
        return Owner(self.request.agent, self.request.session)

    @property
    def reads_ahead(self) -> bool:
        return self.known is not None

    def belongs_to(self, owners: OwnerFilter) -> bool:
        return owners(self.prompt.tenant, self.owner)

    def finish(self, error: Exception | None = None) -> None:
        """End the caller's wait, with an error if one is given. Only the first call counts."""
        if self.outcome.done():
            return
        if error:
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(None)


@dataclass(eq=False)
class Slot:
    """One of the engine's slots, as the host knows it. It is free while it has no `job`."""

    number: int
    job: Job | None = None
    entry: CacheEntry | None = None  # the KV in it; if None, nothing there may be reused
    earlier: CacheEntry | None = None  # a file with its last turn, in case of a crash
    next_turn: Request | None = None  # the start of its next request, if that is to be read ahead
    scales: tuple[float, ...] | None = None  # the LoRA adapter scales that the slot has, if known

    def clear(self) -> None:
        self.entry = self.earlier = self.next_turn = self.scales = None


@dataclass(frozen=True)
class PreparedSlot:
    """The result of `prepare_slot`."""

    tier: CacheSource  # where the KV came from
    owners: frozenset[Owner]  # of the KV that the job will leave
    evaluated: int  # tokens that it took to prepare the slot
    read_ahead: int  # tokens of that KV which were read ahead, and are yet to be reported


async def prepare_slot(
    slot: Slot,
    source: CacheEntry | None,
    job: Job,
    slots: Sequence[Slot],
    tiers: Tiers,
    client: EngineClient,
    restore_support: RestoreSupport,
) -> PreparedSlot | MissReason:
    """Swap the KV of `source` into a free slot, or return why that KV could not be restored.

    The source may be in this slot already, in another free slot, or in a file. None means a cold
    start. If its file turns out to be unusable, the slot is left empty.
    """
    continues = source and source.continued_by(job.prompt, job.owner.conversation)
    tier = CacheSource.SLOT if source else CacheSource.NONE
    evaluated = 0

    # Save what the slot holds, unless this job is that conversation's next turn and replaces it.
    if held := slot.entry:
        # A turn that is only expected does not replace KV that cannot be cut back.
        at_risk = job.reads_ahead and not (restore_support.rewinds or held.read_ahead)
        if at_risk or not held.continued_by(job.prompt, job.owner.conversation):
            await tiers.save(client, slot.number, held, keep=source)
            slot.earlier = None
        if held == source and restore_support.needs_reload(held, job.prompt):
            await tiers.save(client, slot.number, held)
            if held in tiers:
                slot.entry = None

    # Restore the source from a file. KV in another slot is saved to one first.
    if source and source != slot.entry:
        for holder in slots:
            if holder.entry == source and not holder.job:
                await tiers.save(client, holder.number, source)
                holder.entry = source if source in tiers else None
        slot.entry = slot.earlier = None
        # A request that changes a slot's scales discards what has just been restored to it.
        changes_scales = job.overrides.scales and slot.scales != job.overrides.scales
        if restore_support.needs_reset or changes_scales:
            slot.scales = None
            evaluated = await client.reset(slot.number, job.overrides)
            slot.scales = job.overrides.scales
        restored = await tiers.restore(client, slot.number, source)
        if isinstance(restored, MissReason):
            return restored
        tier = restored

    read_ahead = source.read_ahead_for(job.prompt) if source else 0
    if source:
        source.note_use(job.prompt, job.owner)
        if not job.reads_ahead:
            source.read_ahead -= read_ahead
        tiers.touch(source)
    if continues and source in tiers.stashed and not job.reads_ahead:
        slot.earlier = source
    owners = frozenset({job.owner, *(source.owners if source and continues else ())})
    return PreparedSlot(tier, owners, evaluated, read_ahead)


@dataclass
class SlotRun:
    """Runs one job in a prepared slot: any number of `prefill_to` steps, and then `answer`.

    It keeps `slot.entry` true to the slot after every step, and adds up what the steps cost.
    """

    job: Job
    slot: Slot
    client: EngineClient
    restore_support: RestoreSupport
    prepared: PreparedSlot
    expectation: Expectation  # the reuse that is possible, and the reason to give for less
    position: int  # how many of the prompt's tokens the slot should hold
    context: int
    cached: int | None = None  # the tokens that the engine has reused, once it has said
    _prefilled: int = 0

    @property
    def evaluated(self) -> int:
        """The tokens evaluated so far, before any reply."""
        return self.prepared.evaluated + self._prefilled

    async def prefill_to(self, boundary: int, *, shared: bool) -> CacheEntry:
        """Prefill the prompt's first `boundary` tokens, and return the entry for that KV.

        A `shared` entry is a prefix kept for many conversations.
        """
        job, tokens = self.job, self.job.prompt.tokens
        prefix: Sequence[int] | Json = tokens[:boundary]
        if min(tokens[:boundary]) < 0:  # negative tokens stand for images
            prefix = await self.client.multimodal_prefix(
                job.request, tokens[boundary:], job.overrides
            )
        stream = self.client.prefill(
            prefix, self.slot.number, reuse=self.position > 0, overrides=job.overrides
        )
        usage = await self._follow(stream, Usage)
        self._prefilled += usage.evaluated_tokens
        self.position = boundary
        self.slot.entry = replace(self._entry(usage.cached_tokens, boundary), shared=shared)
        return self.slot.entry

    async def answer(self) -> ModelFinished:
        """Evaluate the rest of the prompt and stream the reply. Return the final event.

        That has the usage of all the steps, and a report of how much KV was reused, or why not.
        """
        job = self.job
        # The engine rounds a slot up, and would let a reply run past the context that was set.
        room = self.context - len(job.prompt)
        request = replace(job.request, sampling=within(job.request.sampling, room))
        stream = self.client.chat(
            request, self.slot.number, reuse=self.position > 0, overrides=job.overrides
        )
        finished = await self._follow(stream, ModelFinished)
        usage = finished.usage
        # The last token of a reply is sampled but never evaluated, so it has no KV.
        reply = max(usage.output_tokens - 1, 0)
        self.slot.entry = self._entry(usage.cached_tokens, len(self.job.prompt), reply)

        evaluated = self.evaluated + usage.evaluated_tokens
        cached = min(self.cached or 0, usage.cached_tokens)
        usage = replace(usage, cached_tokens=cached, evaluated_tokens=evaluated)
        report = self.expectation.report(self.prepared.tier, cached)
        report = replace(report, read_ahead=min(self.prepared.read_ahead, cached))
        return replace(finished, usage=usage, cache=report)

    async def _follow(self, stream: _Stream, end: type[T]) -> T:
        """Pass a stream's events on to the caller, and return its last item, of the type `end`.

        If the caller cancels first, this closes the stream and raises `JobAbandoned`. A batch that
        is read ahead is finished first, or else not every model could resume from it.
        """
        if self.job.outcome.done():
            raise JobAbandoned
        async with aclosing(stream):
            # Hanging up before the engine has begun would leave its task to start at any time.
            self.slot.scales = None
            relay = asyncio.create_task(self._relay(await anext(stream), stream, end))
            self.slot.scales = self.job.overrides.scales
            either: list[asyncio.Future[Any]] = [relay]
            if not self.job.reads_ahead:
                either.append(self.job.outcome)
            try:
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not relay.done():
                    raise JobAbandoned
                return relay.result()
            finally:
                if relay.cancel():
                    await asyncio.gather(relay, return_exceptions=True)

    async def _relay(self, item: ModelEvent | Usage, stream: _Stream, end: type[T]) -> T:
        while not isinstance(item, end):
            assert not isinstance(item, Usage)
            self.job.emit(self._track(item) if isinstance(item, PromptProgress) else item)
            if isinstance(item, Delta):
                self.job.written += 1
            item = await anext(stream)
        self.job.written = 0
        return item

    def _track(self, step: PromptProgress) -> PromptProgress:
        """Record how far a step has got, and return that as progress through the whole prompt."""
        self.cached = step.cached if self.cached is None else min(self.cached, step.cached)
        self.slot.entry = self._entry(step.cached, step.processed) if step.processed else None
        return PromptProgress(len(self.job.prompt), self.cached, step.processed)

    def _entry(self, start: int, end: int, reply: int = 0) -> CacheEntry:
        """The entry for the slot after a step that evaluated the prompt from `start` to `end`."""
        asked = self.job.request.messages[-1].role == "user" and end == len(self.job.prompt)
        resume_points = self.restore_support.resume_points(
            start, end, asked=asked, replied=reply > 0
        )
        entry = CacheEntry(self.job.prompt.head(end), self.prepared.owners, reply, resume_points)
        if self.job.reads_ahead:
            entry.read_ahead = min(self.prepared.read_ahead + end - (self.cached or 0), end)
        return entry


class JobAbandoned(Exception):
    """The job's caller has cancelled. The engine may take until its next batch to notice."""
