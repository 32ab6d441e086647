"""The caller's side of a run, which is the same for an agent and for a team."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable
from pathlib import Path
from typing import Self

from hotseat.agents.result import Result
from hotseat.agents.scope import Scope, Work
from hotseat.core import background
from hotseat.core.errors import InputError
from hotseat.core.events import Event, FinishReason
from hotseat.prompt.attachments import Attachment
from hotseat.prompt.layout import task_message
from hotseat.sessions.log import Asked
from hotseat.sessions.session import Session

Attachments = Iterable[Attachment | str | Path]


class Run:
    """The events of one run, which begins when the first is awaited.

    Leaving an `async with` block, or dropping the run, aborts it if it has not finished.
    """

    def __init__(self, name: str, session: Session, asked: Asked, work: Work) -> None:
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        self._scope = Scope(name, session, queue.put_nowait, None)
        self._abort = asyncio.Event()
        # The generator must not refer to this object, or dropping the run would not close it.
        self._events = _events(self._scope, asked, work, queue, self._abort)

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
    scope: Scope, asked: Asked, work: Work, queue: asyncio.Queue[Event | None], abort: asyncio.Event
) -> AsyncGenerator[Event, None]:
    # Created in this order, the run has begun before it can be aborted, and so it has an end.
    running = asyncio.create_task(scope.conduct(asked, work))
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

    def __init__(self, name: str) -> None:
        if not name.strip() or not name.isprintable():
            raise InputError(f"{name!r} cannot be a name: it must be printable and not blank")
        self.name = name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def stream(
        self, prompt: str, *, attachments: Attachments = (), session: Session | None = None
    ) -> Run:
        """Answer a prompt, as events. Attachments may be paths of text and PDF files."""
        if not isinstance(prompt, str):
            raise InputError(f"a prompt must be a string, not {type(prompt).__name__}")
        if isinstance(attachments, Attachment | str | Path):
            attachments = [attachments]
        if not isinstance(session, Session | None):
            raise InputError("`session` must be a Session, such as an earlier result's")
        files = [a if isinstance(a, Attachment) else Attachment.read(a) for a in attachments]
        return Run(self.name, session or Session(), Asked(task_message(prompt, files)), self._work)

    async def run(
        self, prompt: str, *, attachments: Attachments = (), session: Session | None = None
    ) -> Result:
        """Answer a prompt, and return only the result."""
        return await _collect(self.stream(prompt, attachments=attachments, session=session))

    def run_sync(
        self, prompt: str, *, attachments: Attachments = (), session: Session | None = None
    ) -> Result:
        """`run` for code that is not async. It also works where a loop is running."""
        run = self.stream(prompt, attachments=attachments, session=session)
        return background.block_on(_collect(run))

    @abstractmethod
    async def _work(self, scope: Scope) -> tuple[FinishReason, str]: ...
