"""A person's request to approve, deny or answer the pending calls of a session."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from hotseat.core.errors import InputError, NotFoundError
from hotseat.core.events import FinishReason, RunFinished
from hotseat.sessions.approvals import PendingCall
from hotseat.sessions.entries import Decision
from hotseat.sessions.session import Session
from hotseat.sessions.store.store import Store


@dataclass(frozen=True)
class DecisionRequest:
    """A decision about the call `call_id`, or else about every call that it `applies_to`."""

    call_id: str | None
    decide: Callable[[PendingCall], Decision]
    applies_to: Callable[[PendingCall], bool]

    @classmethod
    def approve(cls, call_id: str | None, *, always: bool) -> Self:
        return cls(call_id, lambda c: c.approve(always=always), lambda c: c.question is None)

    @classmethod
    def deny(cls, call_id: str | None, reason: str) -> Self:
        return cls(call_id, lambda c: c.deny(reason), lambda _: True)

    @classmethod
    def answer(cls, call_id: str | None, value: Any) -> Self:
        return cls(call_id, lambda c: c.answer(value), lambda c: c.question is not None)

    def split(self, session: Session, id: str) -> tuple[list[PendingCall], list[PendingCall]]:
        """Return the pending calls that this decides, and the rest.

        `id` is the id that the person gave, which must be the session's and not a snapshot's.
        """
        if session.id != id:
            raise InputError(f"{id} is a snapshot: name its session, {session.id}, or fork it")
        pending, named = session.pending, self.call_id
        selected = [
            call for call in pending if (call.call_id == named if named else self.applies_to(call))
        ]
        if not selected:
            waiting = ", ".join(f"{call.call_id} ({call.name})" for call in pending)
            stale = f"no call `{named}` waits, so a decision about it is stale"
            what = stale if named else "no call waits for that"
            raise InputError(f"in session {session.id}, {what}; pending: {waiting or 'none'}")
        return selected, [call for call in pending if call not in selected]


def is_same_turn(earlier: Session, later: Session) -> bool:
    """Whether two readings of a session have the same last prompt."""
    was, now = earlier._conversation, later._conversation
    return (was.inputs, was.last_input) == (now.inputs, now.last_input)


async def ending_elsewhere(paused: RunFinished, turn: Session, store: Store) -> RunFinished:
    """Wait while another process runs a paused `turn`, and return how the turn then stands."""
    while (newest := await store.latest(turn.id)) and newest.status.live:
        with suppress(NotFoundError):  # a run that did nothing leaves no snapshot
            await store.wait(newest.id)
    if not newest:
        raise NotFoundError(f"session {turn.id} has been deleted")
    if not is_same_turn(turn, await Session(store=store, snapshot_id=newest.id).load()):
        error = f"session {turn.id} has gone on with another prompt"
        return replace(paused, finish_reason=FinishReason.FAILED, snapshot_id=None, error=error)
    reason = newest.finish_reason or FinishReason.ABORTED
    return replace(paused, finish_reason=reason, snapshot_id=newest.id, error=newest.error)
