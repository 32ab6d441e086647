"""The caller's side of a run, which is the same for an agent and for a team."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any, Self

from hotseat.agents.inputs import Attachments, Input, opening_for
from hotseat.agents.output import Shape
from hotseat.agents.result import Outcome, Result
from hotseat.agents.scope import Opening, Scope, Work
from hotseat.core import background
from hotseat.core.errors import InputError
from hotseat.core.events import Event
from hotseat.sessions.log import Asked
from hotseat.sessions.session import Session

if TYPE_CHECKING:
    from hotseat.agents.agent import Agent


class Run:
    """The events of one run, which begins when the first is awaited.

    Leaving an `async with` block, or dropping the run, aborts it if it has not finished.
    """

    def __init__(
        self, name: str, session: Session, shape: Shape | None, opening: Opening, work: Work
    ) -> None:
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        self._scope = Scope(name, session, queue.put_nowait, shape)
        self._abort = asyncio.Event()
        # The generator must not refer to this object, or dropping the run would not close it.
        self._events = _events(self._scope, opening, work, queue, self._abort)

    @property
    def result(self) -> Result:
        """How the run ended, once its `run_finished` has been sent."""
        if not self._scope.result:
            raise RuntimeError("the run has not finished: read its events first")
        return self._scope.result

    def abort(self) -> None:
        """Stop the work. The events go on to a `run_finished` that says so."""
        self._abort.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await anext(self._events)

    async def aclose(self) -> None:
        """Abort the run if it is still going, and wait until it has stopped."""
        await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def _events(
    scope: Scope,
    opening: Opening,
    work: Work,
    queue: asyncio.Queue[Event | None],
    abort: asyncio.Event,
) -> AsyncGenerator[Event, None]:
    # Created in this order, the run has begun before it can be aborted, and so it has an end.
    running = asyncio.create_task(scope.conduct(opening, work))
    aborting = asyncio.create_task(abort.wait())
    running.add_done_callback(lambda _: queue.put_nowait(None))
    aborting.add_done_callback(lambda _: running.cancel())
    try:
        while event := await queue.get():
            yield event
    finally:
        aborting.cancel()
        await asyncio.wait([running, aborting])


async def _collect(run: Run) -> Result:
    async with run:
        async for _ in run:
            pass
    return run.result


class Runnable(ABC):
    """A definition that holds no conversation, so one object can serve many at once."""

    def __init__(self, name: str, description: str = "") -> None:
        if not name.strip() or not name.isprintable():
            raise InputError(f"{name!r} cannot be a name: it must be printable and not blank")
        self.name = name
        self.description = description

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def stream(
        self,
        prompt: Input = None,
        *,
        attachments: Attachments = (),
        session: Session | None = None,
        output: Any = None,
    ) -> Run:
        """Answer a prompt, as events. Attachments may be paths of text and PDF files.

        In place of a text, `prompt` may be a list of messages to continue. To take up a session's
        last turn, it may be decisions about its pending calls, or nothing. `output` is a type or a
        JSON schema that this answer must fit.
        """
        if not isinstance(session, Session | None):
            raise InputError("`session` must be a Session, such as an earlier result's")
        shape = None if output is None else Shape(output)
        opening = opening_for(prompt, attachments, shape)
        if not session and not isinstance(opening, Asked):
            raise InputError("give a prompt, or the `session` that is to go on")
        return Run(self.name, session or Session(), shape, opening, self._start)

    async def run(
        self,
        prompt: Input = None,
        *,
        attachments: Attachments = (),
        session: Session | None = None,
        output: Any = None,
    ) -> Result:
        """`stream`, for only the result."""
        run = self.stream(prompt, attachments=attachments, session=session, output=output)
        return await _collect(run)

    def run_sync(
        self,
        prompt: Input = None,
        *,
        attachments: Attachments = (),
        session: Session | None = None,
        output: Any = None,
    ) -> Result:
        """`run` for code that is not async. It also works where a loop is running."""
        run = self.stream(prompt, attachments=attachments, session=session, output=output)
        return background.block_on(_collect(run))

    async def _start(self, scope: Scope) -> Outcome:
        for agent in dict.fromkeys(self._agents()):
            await agent.equipment.preflight(scope)
        return await self._work(scope)

    @property
    @abstractmethod
    def _structured(self) -> bool:
        """Whether its output is a value even when a run asks for none."""

    @abstractmethod
    def _agents(self) -> list["Agent"]:
        """All that may come to work in a run of this."""

    @abstractmethod
    async def _work(self, scope: Scope) -> Outcome: ...
