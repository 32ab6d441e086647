"""`Snapshot`: one turn of a stored session, and its status."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from hotseat.core.events import FinishReason


class SnapshotStatus(StrEnum):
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
        """Whether the turn is still running."""
        return self in (SnapshotStatus.PENDING, SnapshotStatus.ABORTING)


def status_after(reason: FinishReason) -> SnapshotStatus:
    """The status of a turn that has ended for that reason."""
    if reason is FinishReason.REJECTED:
        return SnapshotStatus.FAILED
    own = (FinishReason.FAILED, FinishReason.ABORTED, FinishReason.PAUSED)
    return SnapshotStatus(reason.value) if reason in own else SnapshotStatus.COMPLETED


@dataclass(frozen=True)
class Snapshot:
    """One turn of `agent`, and the state that it left. While the turn runs, that keeps growing.

    `title` is its session's, as that is now.
    """

    id: str
    session_id: str
    parent_id: str | None
    agent: str
    status: SnapshotStatus
    finish_reason: FinishReason | None
    error: str | None
    created: datetime
    updated: datetime
    title: str = ""
