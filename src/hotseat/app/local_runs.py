"""The implementation of `Runs` that executes them in this process."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from hotseat.agents.run import Run
from hotseat.agents.runnable import Runnable
from hotseat.app.config import Config
from hotseat.app.origin import Origin, SessionFinder
from hotseat.app.project_file import FILENAME
from hotseat.app.runs import ABORT_SECONDS, RunRequest, WarmRequest
from hotseat.core.errors import InputError, NotFoundError, SessionBusyError, StoppedError
from hotseat.core.event_buffer import EventBuffer
from hotseat.core.events import Event, RunStarted
from hotseat.core.model import Model, OnProgress, ignore_progress
from hotseat.core.tenant import current_tenant
from hotseat.sessions.session import Session, check_session_id
from hotseat.sessions.snapshot import Snapshot, SnapshotStatus
from hotseat.sessions.store.store import Store
from hotseat.sessions.store.writer import StoredSessionWriter

if TYPE_CHECKING:
    from hotseat.app.app import App

EVENTS_KEPT = 100_000  # for each active run, and for all ended runs together
_IDLE_SESSIONS = 8

Key = tuple[str, str]  # a tenant, and one of its ids


@dataclass(frozen=True)
class _ActiveRun:
    """A run under way, and the task that copies its events to their buffer."""

    run: Run
    relay: asyncio.Task[None]


@dataclass(frozen=True)
class _EndedRun:
    """A run that has ended, and whose events are still buffered."""

    session_id: str
    events: int  # how many count towards `EVENTS_KEPT`


class LocalRuns:
    """Executes runs in this process, and buffers their events for followers.

    All runs share one `App`. It is built on first use, with `models` in place of those of the same
    names.
    """

    outlives_this_process = False

    def __init__(
        self,
        origin: Origin,
        store: Store,
        *,
        models: Mapping[str, Model] | None = None,
        on_progress: OnProgress = ignore_progress,
        keep_alive: float = 0,
    ) -> None:
        self.origin = origin
        self.store = store
        self.models = models
        self._on_progress = on_progress
        self._keep_alive = keep_alive
        self._active: dict[Key, _ActiveRun] = {}  # by snapshot
        self._buffers: dict[Key, EventBuffer[Event]] = {}  # by run
        self._ended: dict[Key, _EndedRun] = {}  # oldest first
        self._idle_sessions: dict[Key, Session] = {}  # kept to avoid reading the log again

    @cached_property
    def config(self) -> Config:
        return self.origin.read_config()

    @cached_property
    def app(self) -> "App":
        from hotseat.app.app import App

        return App(
            self.config,
            self.origin.file,
            models=self.models,
            on_progress=self._on_progress,
            keep_alive=self._keep_alive,
        )

    def runnable(self, name: str | None) -> Runnable:
        """Return the agent or team with that name, or the default agent."""
        if name and not self.origin.file.is_file():
            raise InputError(
                f"no agent `{name}`: there is no {FILENAME} in {self.origin.file.parent}; "
                "`hotseat init` makes one, and `--config` names another"
            )
        return self.app[name] if name else self.app._default_agent

    async def prepare(self, request: RunRequest, session: Session) -> str | None:
        """Check that a session is idle and belongs to this project, and set its next origin.

        Return the name of the agent or team that takes the turn.
        """
        last, name = await self._locate(request)
        writer = session._writer
        assert isinstance(writer, StoredSessionWriter)
        before = await Origin.of(last, self.store) if last and request.take_over else None
        writer.moves = bool(before and before.is_foreign_to(self.origin.file))
        writer.origin = replace(self.origin, agent=name).to_json()
        return name

    async def _locate(self, request: RunRequest) -> tuple[Snapshot | None, str | None]:
        """Find the turn that a request follows, and who takes it. Edited files are reloaded."""
        last = await last_turn(request, self.store)
        if last and not request.take_over:
            await SessionFinder(self.store, self.origin.file).find(request.session_id)
        await asyncio.to_thread(self.app._refresh)
        if last and request.agent is None:
            return last, await self._agent_of(last)
        return last, request.agent or None

    async def start(self, request: RunRequest) -> RunStarted:
        session = self._session(request)
        runnable = self.runnable(await self.prepare(request, session))
        # Checking a schema and laying out attachments would hold up other runs.
        run = await asyncio.to_thread(
            runnable.stream, request.input, session=session, **request.options
        )
        started = await anext(run)  # a cancel here aborts the run
        assert isinstance(started, RunStarted)
        if not started.snapshot_id:
            await run.aclose()
            raise run.result.error or StoppedError("the run was aborted before it began")
        self._buffers[_key(started.run_id)] = buffer = EventBuffer[Event](EVENTS_KEPT)
        buffer.append(started)
        relay = asyncio.create_task(self._relay(run, started, buffer))
        self._active[_key(started.snapshot_id)] = _ActiveRun(run, relay)
        return started

    async def follow(self, run_id: str, after: int = -1) -> AsyncGenerator[Event, None]:
        ended = self._ended.get(_key(run_id))
        if ended and not await self.store.latest(ended.session_id):  # another process deleted it
            self._forget(ended.session_id)
        if (buffer := self._buffers.get(_key(run_id))) is None:
            raise NotFoundError(f"the events of run `{run_id}` are not kept: read its session")
        async for _, event in buffer.read(after):
            yield event

    async def warm(self, request: WarmRequest) -> AsyncGenerator[Event, None]:
        last, name = await self._locate(request.turn)
        session = None
        if last:
            session = Session(last.session_id, store=self.store, snapshot_id=last.id)
        elif request.session_id is not None:
            session = Session(request.session_id)
        async with self.runnable(name)._warming(request.attachments, session) as run:
            async for event in run:
                yield event

    async def abort(self, snapshot_id: str) -> SnapshotStatus | None:
        """Abort a turn, in this process or through the store.

        A run of this process is aborted before the first `await`, so a cancel cannot prevent it.
        """
        if not (active := self._active.get(_key(snapshot_id))):
            return await self.store.abort(snapshot_id, wait=ABORT_SECONDS)
        active.run.abort()
        await asyncio.wait([active.relay], timeout=ABORT_SECONDS)
        return SnapshotStatus.PENDING

    async def delete(self, session_id: str) -> None:
        try:
            if not await self.store.delete(session_id):
                raise NotFoundError(f"there is no session `{session_id}`")
        finally:
            if not await self.store.latest(session_id):  # an error may come after the deletion
                self._forget(session_id)
        if "app" in vars(self):
            for host in list(self.app._models.hosts.values()):
                await host.forget_session(session_id)

    async def close(self) -> None:
        for active in self._active.values():
            active.run.abort()
        if relays := [active.relay for active in self._active.values()]:
            await asyncio.wait(relays, timeout=ABORT_SECONDS)
        if "app" in vars(self):
            await self.app.close()

    async def _agent_of(self, turn: Snapshot) -> str | None:
        before = await Origin.of(turn, self.store)
        return before.agent if before else turn.agent

    def _session(self, request: RunRequest) -> Session:
        idle = (
            None if request.snapshot_id else self._idle_sessions.pop(_key(request.session_id), None)
        )
        return idle or Session(
            request.session_id, store=self.store, snapshot_id=request.snapshot_id
        )

    async def _relay(self, run: Run, started: RunStarted, buffer: EventBuffer[Event]) -> None:
        """Copy a run's events to its buffer, and then keep its session loaded for the next turn."""
        try:
            async with run:
                async for event in run:
                    buffer.append(event)
        finally:
            buffer.end()
            del self._active[_key(started.snapshot_id or "")]
            self._retire(_key(started.run_id), started.session_id)
        # If the run wrote its snapshot, its session is up to date and can be reused.
        if run.result.snapshot_id == started.snapshot_id:
            self._idle_sessions[_key(started.session_id)] = run.result.session
            if len(self._idle_sessions) > _IDLE_SESSIONS:
                del self._idle_sessions[next(iter(self._idle_sessions))]

    def _retire(self, run: Key, session_id: str) -> None:
        """Mark a run as ended, and drop the oldest buffers that exceed the limit."""
        events = max(self._buffers[run].kept, 100)  # so at most 1,000 runs are kept
        self._ended[run] = _EndedRun(session_id, events)
        while sum(ended.events for ended in self._ended.values()) > EVENTS_KEPT:
            oldest = next(iter(self._ended))
            del self._ended[oldest], self._buffers[oldest]

    def _forget(self, session_id: str) -> None:
        """Drop what is kept in memory of a session that has been deleted."""
        self._idle_sessions.pop(_key(session_id), None)
        for (owner, run_id), ended in list(self._ended.items()):
            if (owner, ended.session_id) == _key(session_id):
                del self._ended[owner, run_id], self._buffers[owner, run_id]


async def last_turn(request: RunRequest, store: Store) -> Snapshot | None:
    """Return the snapshot that a request continues from. Raise if its session is busy."""
    check_session_id(request.session_id)
    last = await store.latest(request.session_id)
    if not last and await store.snapshot(request.session_id):
        raise InputError(
            f"{request.session_id} is a snapshot: `hotseat sessions fork` makes a session of it"
        )
    if last and last.status.live:
        raise SessionBusyError(
            f"session {request.session_id} is busy: let its run finish, or abort it"
        )
    return await store.snapshot(request.snapshot_id) if request.snapshot_id else last


def _key(id: str) -> Key:
    return current_tenant(), id
