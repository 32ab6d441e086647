"""How a run ended: the loop's `Outcome`, and the caller's `Result`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from hotseat.core.errors import StoppedError
from hotseat.core.events import FinishReason, ModelFinished, Usage
from hotseat.core.quotation import Quotation
from hotseat.sessions.approvals import PendingCall
from hotseat.sessions.codec import Record
from hotseat.sessions.entries import (
    Answer,
    Artifact,
    HistoryCleared,
    HistoryReplaced,
    RunEnded,
    StatePatch,
)
from hotseat.sessions.log import SessionLog
from hotseat.sessions.session import Session
from hotseat.sessions.snapshot import SnapshotStatus, status_after
from hotseat.sessions.state import SessionState, state_of

OutputT = TypeVar("OutputT", covariant=True, default=Any)

_GOOD = (SnapshotStatus.COMPLETED, SnapshotStatus.PAUSED)


@dataclass(frozen=True)
class Outcome:
    """Why a run's work is over. `value` wraps a structured answer, which may itself be None."""

    finish_reason: FinishReason
    text: str = ""
    error: Exception | None = None
    value: tuple[Any] | None = None
    goal_met: bool | None = None
    score: float | None = None
    quotations: tuple[Quotation, ...] = ()

    @classmethod
    def stopped(cls, reason: FinishReason, why: str) -> "Outcome":
        return cls(reason, error=StoppedError(why))


@dataclass(frozen=True)
class Result(Generic[OutputT]):
    """The end of a run. A failure is a result too, but one whose `output` raises.

    `model_calls` has the end of every call, members' and sub-agents' included. `answers` and
    `failures` have a team's turns, and `pending` the calls that a paused run waits on. If the
    session is stored, `snapshot_id` names the turn's snapshot, from which even a failed one can be
    resumed.
    """

    _outcome: Outcome
    session: Session
    model_calls: tuple[ModelFinished, ...] = ()
    answers: tuple[Answer, ...] = ()
    failures: tuple[Answer, ...] = ()
    pending: tuple[PendingCall, ...] = ()
    snapshot_id: str | None = None
    _records: tuple[Sequence[Record], int] = field(default=((), 0), repr=False)  # and how many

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
    def output(self) -> OutputT:
        """The answer: a text, or the value that `output` asked for. It raises if there is none."""
        if self.error:
            raise self.error
        if self.finish_reason is FinishReason.PAUSED:
            names = ", ".join(call.name for call in self.pending)
            raise StoppedError(f"the run is paused at {names}: decide about `result.pending`")
        if self.finish_reason is FinishReason.ABORTED:
            raise StoppedError("the run was aborted before it had an answer")
        return cast(OutputT, self._outcome.value[0] if self._outcome.value else self.text)

    @property
    def quotations(self) -> tuple[Quotation, ...]:
        """The quotations in the answer, each with where it was found."""
        return self._outcome.quotations

    @property
    def rounds(self) -> int:
        """How many rounds a team has used."""
        return max((turn.round for turn in (*self.answers, *self.failures)), default=0)

    @property
    def goal_met(self) -> bool | None:
        """Whether a team met its goal. None if it has none, or the run ended before a verdict."""
        return self._outcome.goal_met

    @property
    def score(self) -> float | None:
        """A number from 0 to 1: a debate's convergence, a vote's share, or the share of tasks
        done."""
        return self._outcome.score

    @property
    def usage(self) -> Usage:
        return sum((call.usage for call in self.model_calls), Usage())

    @property
    def last_good_state(self) -> SessionState:
        """The session's state after its latest turn that neither failed nor was aborted."""
        return state_of(SessionLog(self._until_last_good()), self.session.id)

    @property
    def last_good_snapshot_id(self) -> str | None:
        """The snapshot of that last good turn. Going on from it leaves the failure out.

        It is None if there is no such turn, or the session has been cleared since.
        """
        ends = (record.entry for record in reversed(self._until_last_good()) if _is_good(record))
        return end.snapshot_id if isinstance(end := next(ends, None), RunEnded) else None

    def _until_last_good(self) -> Sequence[Record]:
        """The log's records, without the failed or aborted turns at its end."""
        records = self._records[0][: self._records[1]]
        good = max((at for at, record in enumerate(records, 1) if _is_good(record)), default=0)
        callers_edits = takewhile(
            lambda r: isinstance(r.entry, HistoryReplaced | Artifact | StatePatch), records[good:]
        )
        return [*records[:good], *callers_edits]


def _is_good(record: Record) -> bool:
    """Whether a record ends a good turn, or clears the session."""
    if isinstance(entry := record.entry, RunEnded) and not record.path:
        return status_after(entry.finish_reason) in _GOOD
    return isinstance(entry, HistoryCleared)
