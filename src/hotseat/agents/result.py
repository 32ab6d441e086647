"""What a run comes to."""

from dataclasses import dataclass
from typing import Any

from hotseat.core.errors import StoppedError
from hotseat.core.events import FinishReason, ModelFinished, Usage
from hotseat.sessions.log import Answer
from hotseat.sessions.pending import Pending
from hotseat.sessions.session import Session


@dataclass(frozen=True)
class Outcome:
    """Why a run is over. `value` holds a structured answer, which may itself be None."""

    finish_reason: FinishReason
    text: str = ""
    error: Exception | None = None
    value: tuple[Any] | None = None

    @classmethod
    def stopped(cls, reason: FinishReason, why: str) -> "Outcome":
        return cls(reason, error=StoppedError(why))


@dataclass(frozen=True)
class Result:
    """The end of a run. A failure is a result too, but one whose `output` raises.

    `model_calls` has the end of every call, members' and sub-agents' included. `answers` has a
    team's turns, and `pending` the calls that a paused run waits on.
    """

    _outcome: Outcome
    session: Session
    model_calls: tuple[ModelFinished, ...] = ()
    answers: tuple[Answer, ...] = ()
    pending: tuple[Pending, ...] = ()

    @property
    def finish_reason(self) -> FinishReason:
        return self._outcome.finish_reason

    @property
    def error(self) -> Exception | None:
        return self._outcome.error

    @property
    def text(self) -> str:
        """The answer as it was written, which is empty if there was none."""
        return self._outcome.text

    @property
    def output(self) -> Any:
        """The answer: a text, or the value that `output` asked for. It raises if there is none."""
        if self.error:
            raise self.error
        if self.finish_reason is FinishReason.PAUSED:
            names = ", ".join(call.name for call in self.pending)
            raise StoppedError(f"the run is paused at {names}: decide about `result.pending`")
        if self.finish_reason is FinishReason.ABORTED:
            raise StoppedError("the run was aborted before it had an answer")
        return self._outcome.value[0] if self._outcome.value else self.text

    @property
    def usage(self) -> Usage:
        return sum((call.usage for call in self.model_calls), Usage())
