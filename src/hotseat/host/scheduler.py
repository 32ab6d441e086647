"""Gives waiting jobs their slots, and carries out the decisions of `placement`.

One task, the dispatcher, makes every swap, so that no entry is ever planned for while it is between
two tiers. Each admitted job then has a task of its own, which a caller's cancel never interrupts:
it settles the job's outcome, and the task stops when the engine can be left in a known state.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from hotseat.core.errors import BusyError, EngineError
from hotseat.core.events import CacheSource, MissReason, ModelEvent
from hotseat.core.model import Request
from hotseat.engine.client import EngineClient
from hotseat.engine.supervisor import Supervisor
from hotseat.host.entries import WORTHWHILE, Entry
from hotseat.host.intake import Intake
from hotseat.host.job import Job, Slot
from hotseat.host.misses import Expectation, Ledger
from hotseat.host.placement import WORTH_A_REPLY, Placement, Worth, next_boundary, place, worth
from hotseat.host.queue import FairQueue
from hotseat.host.tiers import Tiers
from hotseat.host.turn import Abandoned, Resumption, Turn

MAX_WAITING = 1024


class Scheduler:
    def __init__(
        self,
        supervisor: Supervisor,
        intake: Intake,
        tiers: Tiers,
        ledger: Ledger,
        resumption: Resumption,
        slots: int,
        context: int,
    ) -> None:
        self.slots = [Slot(number) for number in range(slots)]
        self.last_active = time.monotonic()
        self._supervisor = supervisor
        self._intake = intake
        self._tiers = tiers
        self._ledger = ledger
        self._resumption = resumption
        self._context = context
        self._arriving: set[asyncio.Future[None]] = set()  # one for each request being tokenised
        self._arrivals = itertools.count()
        self._waiting: FairQueue[Job] = FairQueue()
        self._turns: set[asyncio.Task[None]] = set()
        self._next_speakers: Sequence[str] = ()
        self._changed = asyncio.Event()
        self._swapping = asyncio.Lock()
        supervisor.on_restart = self._forget_slots

    @property
    def running(self) -> int:
        return len(self._turns)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def idle(self) -> bool:
        return not (self._arriving or self._waiting or self._turns)

    async def run(self, request: Request, emit: Callable[[ModelEvent], object]) -> None:
        """Serve a request. A cancel returns at once, and the slot is freed soon after."""
        if len(self._arriving) + len(self._waiting) >= MAX_WAITING:
            raise BusyError(f"{MAX_WAITING:,} requests are already waiting for this model")
        arrival = next(self._arrivals)
        arrived: asyncio.Future[None] = asyncio.Future()
        self._arriving.add(arrived)
        try:
            prompt = await self._intake.prompt(request)
            breakpoints = await self._intake.breakpoints(request, prompt)
            await asyncio.to_thread(self._tiers.disk.refresh)
        finally:
            self._arriving.remove(arrived)
            arrived.set_result(None)
        job = Job(self._intake.escaped(request), prompt, breakpoints, emit)
        self._waiting.add(job, request.priority, arrival)
        self._changed.set()
        try:
            await job.outcome
        finally:
            self._waiting.discard(job)

    async def dispatch(self) -> None:
        """Admit jobs until cancelled."""
        while True:
            await self._changed.wait()
            self._changed.clear()
            async with self._swapping:
                while await self._admit_next():
                    pass

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Keep the free slots as they are."""
        async with self._swapping:
            yield

    async def drain(self) -> None:
        if self._turns:
            await asyncio.wait(self._turns)

    async def abort(self) -> None:
        """Stop the turns whatever state that leaves the engine in."""
        for turn in self._turns:
            turn.cancel()
        await self.drain()

    async def disown(self, agent: str) -> None:
        """Wait for an agent's jobs, then forget the KV in slots and RAM that only it owns."""
        while jobs := [job for job in self._jobs() if job.owner.agent == agent]:
            await asyncio.wait([job.outcome for job in jobs])
            if stopping := [job.turn for job in jobs if job.turn]:
                await asyncio.wait(stopping)
        async with self._swapping:
            for slot in self.slots:
                if slot.entry and not slot.job and not slot.entry.disown(agent):
                    slot.entry = None
            await self._tiers.disown(agent)

    def by_worth(self) -> Worth:
        asking = [job.owner.conversation for job in self._jobs()]
        return worth([*asking, *self._next_speakers])

    def _jobs(self) -> list[Job]:
        return [*(slot.job for slot in self.slots if slot.job), *self._waiting]

    def _stored(self) -> list[Entry]:
        return [*(slot.entry for slot in self.slots if slot.entry), *self._tiers.entries]

    async def _admit_next(self) -> bool:
        """Try to start one job, and say whether anything changed."""
        try:
            client = (await self._supervisor.engine()).client
        except EngineError as error:
            for job in self._waiting:
                job.settle(error)
            return False
        free = {slot.number: slot.entry for slot in self.slots if not slot.job}
        files = [entry for entry in self._tiers.entries if entry.length <= self._context]
        asking = [job.owner.conversation for job in self._waiting]
        for job in self._waiting if free else ():
            if job.outcome.done() or job.behind:
                continue
            by_worth = worth([*asking, *job.request.next_speakers])
            placement = place(job.prompt, job.owner, free, files, by_worth)
            job.behind = self._leader(job, placement.reusable)
            if not job.behind:
                try:
                    await self._admit(job, placement, client)
                except Exception as error:
                    job.settle(error)
                    await self._recover(self.slots[placement.slot])
                return True
        return False

    def _leader(self, job: Job, reusable: int) -> Job | None:
        """A running job that will leave so much more of this one's prompt that it should wait."""
        for other in (slot.job for slot in self.slots if slot.job):
            gain = other.prompt.shared_with(job.prompt) - reusable
            if gain >= (WORTHWHILE if other.sharing else WORTH_A_REPLY):
                return other
        return None

    async def _admit(self, job: Job, placement: Placement, client: EngineClient) -> None:
        slot, source = self.slots[placement.slot], placement.source
        expectation = self._ledger.expect(job.prompt, job.owner, self._stored(), job.lost)
        continues = source and source.continued_by(job.prompt, job.owner.conversation)

        tier = CacheSource.SLOT if source else CacheSource.NONE
        if slot.entry and not (continues and slot.entry == source):
            await self._tiers.save(client, slot.number, slot.entry)
            slot.earlier = None
        if source and source != slot.entry:
            for lender in self.slots:
                if lender.entry == source and not lender.job:
                    await self._tiers.save(client, lender.number, source)
                    lender.entry = source if source in self._tiers else None
            slot.entry = slot.earlier = None
            restored = await self._tiers.restore(client, slot.number, source)
            if isinstance(restored, MissReason):
                job.lost = job.lost or Expectation(placement.reusable, restored)
                return  # it is still waiting, and will be placed again without that file
            tier = restored
        if source:
            self._tiers.touch(source, job.owner)
        if continues and source in self._tiers.stashed:
            slot.earlier = source

        owners = frozenset({job.owner, *(source.owners if source and continues else ())})
        slot.job, slot.entry = job, source
        self._next_speakers = job.request.next_speakers
        self._waiting.serve(job)
        turn = Turn(
            job, slot, client, self._resumption, tier, expectation, owners, placement.reusable
        )
        job.turn = asyncio.create_task(self._serve(turn))
        self._turns.add(job.turn)
        job.turn.add_done_callback(self._turns.discard)

    async def _serve(self, turn: Turn) -> None:
        job, slot = turn.job, turn.slot
        spills = [self._settle()]  # a swap is not kept waiting for the disk
        finished = None
        try:
            while boundary := await self._next_boundary(turn):
                await self._tiers.save(turn.client, slot.number, await turn.read_to(boundary))
                self._wake_followers(job)
                spills.append(self._settle())
            job.sharing = False
            self._wake_followers(job)
            finished = await turn.answer()
        except Abandoned:
            await self._recover(slot)
        except Exception as error:
            slot.entry = None
            job.settle(error)
            await self._recover(slot)
        finally:
            if slot.entry and not slot.entry.shared:
                self._ledger.record(slot.entry)
            slot.job = None
            self.last_active = time.monotonic()
            self._wake_followers(job)
            await asyncio.gather(*spills)
        if finished:
            job.emit(finished)
            job.settle()

    async def _next_boundary(self, turn: Turn) -> int | None:
        prompt, rewinds = turn.job.prompt, self._resumption.rewinds
        if self._arriving and len(prompt) - turn.position >= WORTHWHILE:
            # Requests that were sent together with this one may share its start.
            await asyncio.wait(self._arriving, timeout=2)
        wanted = [*turn.job.breakpoints, *(prompt.shared_with(j.prompt) for j in self._waiting)]
        if not rewinds:
            # Where prompts have parted once they will again, and there is no stop there yet.
            wanted += (prompt.shared_with(entry.prompt) for entry in self._stored())
        return next_boundary(wanted, turn.position, len(prompt), rewinds=rewinds)

    def _settle(self) -> asyncio.Task[None]:
        spare = {slot.earlier for slot in self.slots if slot.earlier}
        return asyncio.create_task(self._tiers.settle(self.by_worth(), spare))

    def _wake_followers(self, leader: Job) -> None:
        for job in self._waiting:
            if job.behind is leader:
                job.behind = None
        self._changed.set()

    async def _recover(self, slot: Slot) -> None:
        """Wait until the engine has let go of a slot, or has been replaced, or never will be."""
        while not self._supervisor.gave_up:
            with suppress(EngineError):
                if not await (await self._supervisor.engine()).client.busy(slot.number):
                    return
            await asyncio.sleep(0.02)

    def _forget_slots(self) -> None:
        for slot in self.slots:
            if slot.entry and not slot.entry.shared:
                self._ledger.record(slot.entry, MissReason.ENGINE_RESTARTED)
            slot.entry = slot.earlier = None
