"""Calls that wait for a person, and what may be decided about them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from hotseat.core.errors import InputError
from hotseat.core.messages import Json, ToolCall
from hotseat.sessions.entries import Decision, DecisionKind
from hotseat.sessions.forms import checked_answer
from hotseat.wire.json import as_json


@dataclass(frozen=True)
class PendingCall:
    """A call of `agent` that waits for the answer to its `question`, or else for approval.

    An MCP server's question has a `form`, the JSON schema of its answer, and perhaps a `url` that
    the person is to visit.
    """

    call_id: str
    name: str
    arguments: Json
    agent: str
    question: str | None = None
    form: Json | None = None
    url: str | None = None

    def approve(self, *, always: bool = False) -> Decision:
        """Let it run and, with `always`, every call that its agent makes of this tool."""
        return self._decision("always" if always else "approve")

    def deny(self, reason: str = "") -> Decision:
        """Fail the call, or decline its `form`, telling the model why."""
        return self._decision("deny", reason)

    def answer(self, value: Any) -> Decision:
        """Have the tool's question return this JSON value, which must fit any `form`."""
        return self._decision("answer", value)

    def respond(self, output: Any) -> Decision:
        """Give the model this as the call's result, and run nothing."""
        return self._decision("respond", output)

    def _decision(self, kind: DecisionKind, value: Any = None) -> Decision:
        return Decision(self.call_id, kind, value, name=self.name, arguments=self.arguments)


def checked_decisions(
    decisions: Iterable[Decision], pending: Iterable[PendingCall], held: Iterable[ToolCall]
) -> list[Decision]:
    """Check that each decision fits a call that is `pending`, or `held` behind one. Return them as
    they are logged."""
    calls: dict[str, PendingCall | ToolCall] = {call.id: call for call in held}
    calls |= {call.call_id: call for call in pending}
    return [_checked(decision, calls.pop(decision.call_id, None)) for decision in decisions]


def _checked(decision: Decision, call: PendingCall | ToolCall | None) -> Decision:
    id = decision.call_id
    if not call:
        raise InputError(f"no call `{id}` is waiting for a decision: that may be stale")
    about = f"call {id} of {call.name}"
    if decision.name not in (None, call.name) or decision.arguments not in (None, call.arguments):
        raise InputError(
            f"the decision is stale, or does not match {about}: its name or arguments differ"
        )
    match call:
        case ToolCall():
            kinds, awaited = ["approve", "answer"], "a call before it"
        case PendingCall(question=None):
            kinds, awaited = ["approve", "always"], "approval"
        case _:
            kinds, awaited = ["answer"], f"an answer to: {call.question}"
    if decision.kind not in (*kinds, "deny", "respond"):
        raise InputError(f"cannot {decision.kind} {about}, which waits for {awaited}")
    value = as_json(decision.value, f"the decision about {about}")
    if decision.kind == "answer" and isinstance(call, PendingCall) and call.form:
        value = checked_answer(call.form, value)
    return replace(decision, value=value, name=call.name, arguments=None)
