"""The caller's side of a run."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import AsyncGenerator, Callable
from typing import Self, TypeVar

from hotseat.agents.output import Shape
from hotseat.agents.result import Result
from hotseat.agents.scope import Opening, Preview, Scope, Work
from hotseat.core.errors import InputError, StoppedError
from hotseat.core.events import Event
from hotseat.sessions.session import Session

log = logging.getLogger(__name__)

T = TypeVar("T")
Hook = Callable[[T], object]

_detached: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


class Run:
    """The events of one run, which begins when the first is awaited.

    Leaving an `async with` block, or dropping the run, aborts it unless it has finished or has
    been detached.
    """

    def __init__(
        self, name: str, session: Session, shape: Shape | None, opening: Opening, work: Work
    ) -> None:
        self._work = _Work(name, session, shape, opening, work)
        # The generator must not refer to this object, or dropping the run would not close it.
        self._events = self._work.events()
        self._on_detach: Hook[str] | None = None

    @property
    def result(self) -> Result:
        """How the run ended, once its `run_finished` has been sent."""
        if not self._work.scope.result:
            raise RuntimeError("the run has not finished: read its events first")
        return self._work.scope.result

    def abort(self) -> None:
        """Stop the work. The events go on to a `run_finished` that says so."""
        self._work.scope.aborted.set()

    async def detach(self) -> str:
        """Let the run go on in this event loop with nobody listening, and return the id of its
        snapshot once its input is stored. It raises the error of a run that could not begin."""
        scope = self._work.scope
        if not scope.session.writer.storage:
            raise InputError("only a session with a `store` can be detached")
        scope.detached = True
        _detached.add(task := self._work.task())
        task.add_done_callback(_detached.discard)
        await scope.started.wait()
        self._work.end_events()
        snapshot_id = scope.result.snapshot_id if scope.result else scope.session.snapshot_id
        if not snapshot_id:
            raise self.result.error or StoppedError("the run was aborted before it began")
        await call_hook(self._on_detach, snapshot_id)
        return snapshot_id

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await anext(self._events)

    async def aclose(self) -> None:
        """Abort the run if it is still going and not detached, and wait until it has stopped."""
        await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def _finished(self) -> bool:
        return self._work.scope.result is not None

    def _only_preview(self) -> list[Preview]:
        """Have the run stop where it would first ask a model, and fill this list instead."""
        self._work.scope.previews = []
        return self._work.scope.previews

    def _instead(self, work: Work) -> Self:
        """Store the run's input as ever, but then do this."""
        self._work.work = work
        return self

    def _known_as(self, run_id: str) -> Self:
        self._work.scope.id = run_id
        return self

    def _with_hooks(self, on_end: Hook[Result] | None, on_detach: Hook[str] | None) -> Self:
        self._work.on_end, self._on_detach = on_end, on_detach
        return self


class _Work:
    """It runs in the context in which it was made, wherever its events are then read."""

    def __init__(
        self, name: str, session: Session, shape: Shape | None, opening: Opening, work: Work
    ) -> None:
        self.scope = Scope(name, session, self._deliver, shape)
        self.on_end: Hook[Result] | None = None
        self.work, self._opening = work, opening
        self._context = contextvars.copy_context()
        self._queue: asyncio.Queue[Event | None] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None

    def task(self) -> asyncio.Task[None]:
        if not self._task:
            self._task = asyncio.create_task(self._supervise(), context=self._context)
            self._task.add_done_callback(lambda _: self.end_events())
        return self._task

    async def events(self) -> AsyncGenerator[Event, None]:
        task = self.task()
        try:
            while event := await self._queue.get():
                yield event
        finally:
            if not self.scope.detached:
                self.scope.aborted.set()
                await asyncio.wait([task])

    def end_events(self) -> None:
        self._queue.put_nowait(None)

    def _deliver(self, event: Event) -> None:
        if not self.scope.detached:
            self._queue.put_nowait(event)

    async def _supervise(self) -> None:
        # Created in this order, the run has begun before it can be aborted, and so it has an end.
        running = asyncio.create_task(self.scope.conduct(self._opening, self.work))
        aborting = asyncio.create_task(self.scope.aborted.wait())
        aborting.add_done_callback(lambda _: running.cancel())
        try:
            await asyncio.wait([running])
        finally:
            aborting.cancel()
            await asyncio.wait([running, aborting])
        if self.scope.result:
            await call_hook(self.on_end, self.scope.result)


async def call_hook(hook: Hook[T] | None, argument: T) -> None:
    """What a hook is told of has happened, so its failure cannot change that."""
    try:
        if inspect.isawaitable(returned := hook(argument) if hook else None):
            await returned
    except Exception:
        log.exception("a hook failed")


async def collect(run: Run) -> Result:
    async with run:
        async for _ in run:
            pass
    return run.result
