"""One run's place in a stream of events and in its session's log."""

import asyncio
import itertools
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace

from hotseat.agents.output import Shape
from hotseat.agents.result import Outcome, Result
from hotseat.core.errors import HotseatError, InputError
from hotseat.core.events import Event, FinishReason, ModelFinished, RunFinished, RunStarted
from hotseat.sessions.log import Asked, Decision, Ended, answers_in, latest_turn
from hotseat.sessions.session import Session
from hotseat.tools.tool import Tool, ToolSource

# A new turn, or the decisions, if any, with which the last one goes on.
Opening = Asked | Sequence[Decision]
Work = Callable[["Scope"], Awaitable[Outcome]]

_current: ContextVar["Scope"] = ContextVar("scope")


def reason_for(error: BaseException) -> FinishReason:
    if isinstance(error, InputError):
        return FinishReason.REJECTED
    return FinishReason.FAILED if isinstance(error, Exception) else FinishReason.ABORTED


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, HotseatError) else f"{type(error).__name__}: {error}"


class Scope:
    """`shape` is what this run's answer must fit, whatever its agent's own is. `callers` are the
    sessions that will go on when it ends, and `pinned` is shared by all the runs inside one."""

    def __init__(
        self, name: str, session: Session, sink: Callable[[Event], None], shape: Shape | None = None
    ) -> None:
        self.name = name
        self.session = session
        self.shape = shape
        self.id = uuid.uuid4().hex[:16]
        self.result: Result | None = None
        self.callers: tuple[str, ...] = ()
        self.pinned: dict[ToolSource, Sequence[Tool]] = {}
        self._sink = sink
        self._parent_id: str | None = None
        self._call_id: str | None = None
        self._numbers: Iterator[int] = itertools.count()
        self._history: list[ModelFinished | Scope] = []

    @staticmethod
    def current() -> "Scope":
        return _current.get()

    def child(self, name: str, session: Session, call_id: str | None = None) -> "Scope":
        """That of a team's member, or of the sub-agent that answers a call."""
        child = Scope(name, session, self._sink, None if call_id else self.shape)
        child.callers = (self.session.id, *self.callers) if call_id else self.callers
        child.pinned, child._numbers = self.pinned, self._numbers
        child._parent_id, child._call_id = self.id, call_id
        self._history.append(child)
        return child

    def emit(self, event: Event) -> None:
        seq, parent = next(self._numbers), self._parent_id
        event = replace(event, seq=seq, run_id=self.id, parent_run_id=parent, agent=self.name)
        if isinstance(event, ModelFinished):
            self._history.append(event)
        self._sink(event)

    async def conduct(self, opening: Opening, work: Work) -> Result:
        """Do a run's work between its first event and its last, whatever becomes of it."""
        self.emit(RunStarted(self.session.id, self._call_id))
        token = _current.set(self)
        try:
            with nullcontext() if self._parent_id else self.session.writing():
                self._open(opening)
                outcome = await self._logged(work)
        except Exception as error:
            outcome = Outcome(reason_for(error), error=error)
        except asyncio.CancelledError:
            self._finish(Outcome(FinishReason.ABORTED))
            raise
        finally:
            _current.reset(token)
        return self._finish(outcome)

    def _open(self, opening: Opening) -> None:
        if isinstance(opening, Asked):
            self.session.append(opening)
            return
        asked = next(iter(latest_turn(self.session.log).values()), None)
        if not isinstance(asked, Asked):
            raise InputError(f"session {self.session.id} has nothing to resume: give a prompt")
        self.session.record(opening)
        if asked.schema is not None and not self.shape:
            self.shape = Shape(asked.schema)

    async def _logged(self, work: Work) -> Outcome:
        try:
            outcome = await work(self)
        except BaseException as error:
            self._end(reason_for(error), error if isinstance(error, Exception) else None)
            raise
        self._end(outcome.finish_reason, outcome.error)
        return outcome

    def _end(self, reason: FinishReason, error: Exception | None) -> None:
        ended = Ended(reason, describe(error) if error else None)
        if self.session.log[-1] != ended:
            self.session.append(ended)

    def _model_calls(self) -> Iterator[ModelFinished]:
        for item in self._history:
            yield from item._model_calls() if isinstance(item, Scope) else [item]

    def _finish(self, outcome: Outcome) -> Result:
        self.result = Result(
            outcome,
            self.session,
            tuple(self._model_calls()),
            tuple(answers_in(latest_turn(self.session.log).values())),
            tuple(self.session.pending),
        )
        error = describe(outcome.error) if outcome.error else None
        self.emit(
            RunFinished(
                outcome.finish_reason, outcome.text, self.session.id, self.result.usage, error
            )
        )
        return self.result
