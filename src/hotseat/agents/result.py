"""What a run comes to."""

from dataclasses import dataclass

from hotseat.core.events import FinishReason, ModelFinished, Usage
from hotseat.sessions.log import Answer
from hotseat.sessions.session import Session


@dataclass(frozen=True)
class Result:
    """The end of a run. A failure is a result too, but one whose `output` raises.

    `model_calls` has the end of every call, members' included. `answers` has a team's turns.
    """

    finish_reason: FinishReason
    session: Session
    model_calls: tuple[ModelFinished, ...] = ()
    answers: tuple[Answer, ...] = ()
    error: Exception | None = None
    _output: str = ""

    @property
    def output(self) -> str:
        """The final answer. It raises the error of a run that failed, so that none goes unseen."""
        if self.error:
            raise self.error
        return self._output

    @property
    def usage(self) -> Usage:
        return sum((call.usage for call in self.model_calls), Usage())
