"""A named point in a stored session's log."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from hotseat.core.events import FinishReason


class Status(StrEnum):
    """Where a turn stands. For how a `completed` one ended, see its finish reason."""

    PENDING = "pending"
    ABORTING = "aborting"
    EXPIRED = "expired"  # its worker has died, or has fallen silent
    COMPLETED = "completed"
    PAUSED = "paused"
    FAILED = "failed"
    ABORTED = "aborted"

    @property
    def live(self) -> bool:
        """Whether a worker is still at it."""
        return self in (Status.PENDING, Status.ABORTING)


def status_after(reason: FinishReason) -> Status:
    if reason is FinishReason.REJECTED:
        return Status.FAILED
    own = (FinishReason.FAILED, FinishReason.ABORTED, FinishReason.PAUSED)
    return Status(reason.value) if reason in own else Status.COMPLETED


@dataclass(frozen=True)
class Snapshot:
    """One turn of `agent`, and the state that it left. While the turn runs, that keeps growing."""

    id: str
    session_id: str
    parent_id: str | None
    agent: str
    status: Status
    finish_reason: FinishReason | None
    error: str | None
    created: datetime
    updated: datetime
