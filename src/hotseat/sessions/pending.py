"""Calls that wait for a person, and what may be decided about them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.sessions.entries import Decision
from hotseat.wire.arguments import as_json


@dataclass(frozen=True)
class PendingCall:
    """A call of `agent` that waits for the answer to its `question`, or else for approval."""

    call_id: str
    name: str
    arguments: Json
    agent: str
    question: str | None = None

    def approve(self, *, always: bool = False) -> Decision:
        """Let it run and, with `always`, every call that its agent makes of this tool."""
        return Decision(self.call_id, "always" if always else "approve")

    def deny(self, reason: str = "") -> Decision:
        """Fail the call, telling the model why."""
        return Decision(self.call_id, "deny", reason)

    def answer(self, value: Any) -> Decision:
        """Run the tool again, and have its question return this JSON value."""
        return Decision(self.call_id, "answer", value)

    def respond(self, output: Any) -> Decision:
        """Give the model this as the call's result, and run nothing."""
        return Decision(self.call_id, "respond", output)


def checked(decisions: Iterable[Decision], pending: Iterable[PendingCall]) -> list[Decision]:
    """The decisions as they are recorded, provided that each one fits a call that waits."""
    waiting = {call.call_id: call for call in pending}
    return [_checked(decision, waiting.pop(decision.call_id, None)) for decision in decisions]


def _checked(decision: Decision, call: PendingCall | None) -> Decision:
    if not call:
        raise InputError(f"no call `{decision.call_id}` is waiting for a decision")
    about = f"call {call.call_id} of {call.name}"
    if decision.name not in (None, call.name) or decision.arguments not in (None, call.arguments):
        raise InputError(f"the decision does not match {about}: its name or arguments differ")
    kinds = ("approve", "always") if call.question is None else ("answer",)
    if decision.kind not in (*kinds, "deny", "respond"):
        awaited = "approval" if call.question is None else f"an answer to: {call.question}"
        raise InputError(f"cannot {decision.kind} {about}, which waits for {awaited}")
    value = as_json(decision.value, f"the decision about {about}")
    return replace(decision, value=value, name=call.name, arguments=None)
