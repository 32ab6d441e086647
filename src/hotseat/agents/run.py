"""`Run`: the task that does a run's work, and the stream of its events."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Generic, Self, TypeVar

from hotseat.agents.context import DryRun, RunContext, RunTree, SizeCheck, TurnInput, Work
from hotseat.agents.output import OutputSchema
from hotseat.agents.result import OutputT, Result
from hotseat.core.errors import InputError, StoppedError
from hotseat.core.events import Event
from hotseat.core.tasks import run_scope
from hotseat.sessions.session import Session

log = logging.getLogger(__name__)

T = TypeVar("T")
Hook = Callable[[T], object]
Listener = Callable[[Event], object]

_detached: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly


@dataclass(frozen=True)
class RunHooks:
    """A caller's functions for each event, for a run's result, and for its being detached."""

    on_event: Listener | None = None
    on_end: Hook[Result] | None = None
    on_detach: Hook[str] | None = None


class Run(Generic[OutputT]):
    """The events of one run, which begins when the first is awaited.

    Leaving an `async with` block, or dropping the run, aborts it unless it has finished or has
    been detached. It runs in the `contextvars` context in which it was made, wherever its events
    are then read.
    """

    def __init__(
        self,
        name: str,
        session: Session,
        turn_input: TurnInput,
        work: Work,
        *,
        output_schema: OutputSchema | None = None,
        deps: object = None,
        check_size: SizeCheck | None = None,
        hooks: RunHooks | None = None,
        dry_run: DryRun | None = None,
        id: str | None = None,
    ) -> None:
        # Neither the task nor the generator may refer to `self`, or dropping it would not abort.
        self._hooks = hooks = hooks or RunHooks()
        self._queue = queue = asyncio.Queue[Event | None]()  # None ends the events
        variables = contextvars.copy_context()

        def deliver(event: Event) -> None:
            if not tree.detached:
                queue.put_nowait(event)
            if hooks.on_event:
                with _logging_failure():
                    hooks.on_event(event)

        @cache
        def start() -> asyncio.Task[None]:
            running = _run_until_aborted(context, turn_input, work, check_size, hooks.on_end)
            task = asyncio.create_task(running, context=variables)
            task.add_done_callback(lambda _: queue.put_nowait(None))
            return task

        tree = RunTree(deliver, dry_run)
        self._context = context = RunContext(
            name, session, tree, output_schema=output_schema, deps=deps, id=id
        )
        self._start = start
        self._events = _read_events(start, queue, tree)

    @property
    def result(self) -> Result[OutputT]:
        """How the run ended, once its `run_finished` has been sent."""
        if not self._context.result:
            raise RuntimeError("the run has not finished: read its events first")
        return self._context.result

    @property
    def detached(self) -> bool:
        return self._context.tree.detached

    def abort(self) -> None:
        """Stop the work. The events go on to a `run_finished` that says so."""
        self._context.tree.aborted.set()

    async def detach(self) -> str:
        """Let the run go on in this event loop with nobody listening.

        Once its input is stored, this returns the id of its snapshot: the stored record of the
        run's status and of how far it has got. It raises the error of a run that could not begin.
        """
        context = self._context
        if not context.session._writer.is_durable:
            raise InputError("only a session with a `store` can be detached")
        context.tree.detached = True
        _detached.add(task := self._start())
        task.add_done_callback(_detached.discard)
        await context.started.wait()
        self._queue.put_nowait(None)
        snapshot_id = (context.result or context.session).snapshot_id
        if not snapshot_id:
            error = context.result and context.result.error
            raise error or StoppedError("the run was aborted before it began")
        await _call_hook(self._hooks.on_detach, snapshot_id)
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


async def collect(run: Run[OutputT]) -> Result[OutputT]:
    """Take a run to its end, for only its result."""
    async with run:
        async for _ in run:
            pass
    return run.result


async def _read_events(
    start: Callable[[], asyncio.Task[None]], queue: asyncio.Queue[Event | None], tree: RunTree
) -> AsyncGenerator[Event, None]:
    """Start the run and yield its events. Closing this aborts a run that is not detached."""
    task = start()
    try:
        while event := await queue.get():
            yield event
    finally:
        if not tree.detached:
            tree.aborted.set()
            await asyncio.wait([task])


@run_scope()
async def _run_until_aborted(
    context: RunContext,
    turn_input: TurnInput,
    work: Work,
    check_size: SizeCheck | None,
    on_end: Hook[Result] | None,
) -> None:
    # Created in this order, the run has begun before it can be aborted, and so it has an end.
    running = asyncio.create_task(context.execute(turn_input, work, check_size))
    aborting = asyncio.create_task(context.tree.aborted.wait())
    aborting.add_done_callback(lambda _: running.cancel())
    try:
        await asyncio.wait([running])
    finally:
        aborting.cancel()
        await asyncio.wait([running, aborting])
    if context.result:
        await _call_hook(on_end, context.result)


async def _call_hook(hook: Hook[T] | None, argument: T) -> None:
    with _logging_failure():
        if inspect.isawaitable(returned := hook(argument) if hook else None):
            await returned


@contextmanager
def _logging_failure() -> Iterator[None]:
    """Log a hook's exception. What the hook was told of has happened, so it changes nothing."""
    try:
        yield
    except Exception:
        log.exception("a hook failed")
