"""One run's place in a stream of events and in its session's log."""

import asyncio
import itertools
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from hotseat.agents.result import Result
from hotseat.core.errors import HotseatError, InputError
from hotseat.core.events import Event, FinishReason, ModelFinished, RunFinished, RunStarted
from hotseat.sessions.log import Answer, Asked, Ended
from hotseat.sessions.session import Session

# Advances a session until its run is over, and returns why it is and the output.
Work = Callable[["Scope"], Awaitable[tuple[FinishReason, str]]]


def reason_for(error: BaseException) -> FinishReason:
    if isinstance(error, InputError):
        return FinishReason.REJECTED
    return FinishReason.FAILED if isinstance(error, Exception) else FinishReason.ABORTED


class Scope:
    def __init__(
        self, name: str, session: Session, sink: Callable[[Event], None], parent: "Scope | None"
    ) -> None:
        self.name = name
        self.session = session
        self.id = uuid.uuid4().hex[:16]
        self.result: Result | None = None
        self._sink = sink
        self._parent = parent
        self._numbers: Iterator[int] = parent._numbers if parent else itertools.count()
        self._history: list[ModelFinished | Scope] = []

    def child(self, name: str, session: Session) -> "Scope":
        child = Scope(name, session, self._sink, self)
        self._history.append(child)
        return child

    def emit(self, event: Event) -> None:
        parent_id = self._parent.id if self._parent else None
        event = replace(
            event, seq=next(self._numbers), run_id=self.id, parent_run_id=parent_id, agent=self.name
        )
        if isinstance(event, ModelFinished):
            self._history.append(event)
        self._sink(event)

    async def conduct(self, asked: Asked, work: Work) -> Result:
        """Do a run's work between its first event and its last, whatever becomes of it."""
        self.emit(RunStarted(self.session.id))
        start = len(self.session.log)
        try:
            with self.session.writing():
                self.session.append(asked)
                try:
                    reason, output = await work(self)
                except BaseException as error:
                    self.session.append(Ended(reason_for(error), _describe(error)))
                    raise
                self.session.append(Ended(reason))
        except Exception as error:
            return self._finish(start, reason_for(error), error=error)
        except asyncio.CancelledError:
            self._finish(start, FinishReason.ABORTED)
            raise
        return self._finish(start, reason, output)

    def _model_calls(self) -> Iterator[ModelFinished]:
        for item in self._history:
            yield from item._model_calls() if isinstance(item, Scope) else [item]

    def _finish(
        self, start: int, reason: FinishReason, output: str = "", error: Exception | None = None
    ) -> Result:
        answers = tuple(entry for entry in self.session.log[start:] if isinstance(entry, Answer))
        self.result = Result(
            reason, self.session, tuple(self._model_calls()), answers, error, output
        )
        self.emit(RunFinished(reason, output, self.session.id, self.result.usage, _describe(error)))
        return self.result


def _describe(error: BaseException | None) -> str | None:
    if not isinstance(error, Exception):
        return None
    return str(error) if isinstance(error, HotseatError) else f"{type(error).__name__}: {error}"
