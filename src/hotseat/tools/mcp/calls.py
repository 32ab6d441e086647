"""Calls that a server can interrupt with a question. All of it runs on the background loop.

A question pauses the run, which may go on in another process. From protocol 2026-07-28 on, a server
ends its reply with the question, so the call's state can be stored in the session's log. An older
server asks in the middle of the call, which must then be held open here until the answer comes.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from hotseat.core.errors import ToolError
from hotseat.core.messages import Json
from hotseat.core.tenant import current_tenant
from hotseat.sessions.entries import CallPaused, Decision
from hotseat.tools.images import ResultText, images_of
from hotseat.tools.tool import CallContext, Question, ToolContext

if TYPE_CHECKING:
    from hotseat.tools.mcp.elicitation import Elicitation

_HOLD_SECONDS = 24 * 3600
_MAX_HELD = 16
_DISMISSED = {"action": "cancel"}
_HELD = "(The server's call waits only while the Hotseat process that made it runs.)"
_LOST = (
    "The server's call did not last until its question was answered: Hotseat was restarted, the "
    "turn went on in another process, or the wait was too long. The answer was not sent, and the "
    "call was not repeated. Check what it did before its question, before you repeat it."
)


@dataclass(frozen=True)
class Caller:
    """The call of a run that a request is for. The default is for a request of no run's.

    `conversation` has the tenant, the session and the path in it, and `open_calls` its calls that
    have no result. `answered` is the call's last question, with the decision about it.
    """

    conversation: tuple[str, ...] = ()
    call_id: str = ""
    open_calls: Collection[str] = ()
    answered: tuple[CallPaused, Decision] | None = None
    on_progress: Callable[[float, float | None, str], None] = lambda *_: None
    tenant: str = field(default_factory=current_tenant)

    @classmethod
    def of(cls, context: ToolContext | None) -> Self:
        """Take what is needed from a call's context. This alone runs on the caller's loop."""
        if not isinstance(context, CallContext):
            return cls()
        session = context.session
        return cls(
            (current_tenant(), session.id, *session._path),
            context.call_id,
            {state.call.id for state in session._conversation.turn_state.open_calls},
            context.answered,
            context.on_progress,
        )


@dataclass(eq=False)
class ServerCall:
    """One call of `tool` on a server, through all of its questions.

    `round` is the server's last reply, if that asked for input and the call can go on from it.
    `answers` has the digest of each question since then, with its response. `notes` go before the
    result.
    """

    tool: str
    caller: Caller
    round: Json | None = None
    answers: list[tuple[str, Json]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    waiting: list[tuple["Elicitation", asyncio.Future[Json]]] = field(default_factory=list)
    _to_replay: deque[tuple[str, Json]] = field(default_factory=deque)

    def rewind(self) -> None:
        """Prepare for the server to ask again what has been answered."""
        self._to_replay, self.answers = deque([*self.answers, *self._to_replay]), []

    def begin_round(self, reply: Json) -> None:
        self.round, self.answers, self._to_replay = reply, [], deque()

    async def ask(self, elicitation: "Elicitation") -> Json:
        """Wait for the response to a question."""
        if self._to_replay and self._to_replay[0][0] == elicitation.digest:
            response = self._to_replay.popleft()[1]
        else:
            self._to_replay.clear()
            future = asyncio.get_running_loop().create_future()
            self.waiting.append((elicitation, future))
            self.changed.set()
            response = await future
        self.answers.append((elicitation.digest, response))
        return response

    def dismiss_questions(self) -> None:
        for _, future in self.waiting:
            if not future.done():
                future.set_result(_DISMISSED)
        self.changed.set()


@dataclass(frozen=True)
class _HeldCall:
    call: ServerCall
    task: asyncio.Task[str]
    response: asyncio.Future[Json]
    expiry: asyncio.TimerHandle


class Calls:
    """Runs one server's calls up to their results or their next questions."""

    def __init__(self) -> None:
        self._held: dict[str, _HeldCall] = {}  # oldest first, by the token in the session's log

    async def run(
        self,
        tool: str,
        caller: Caller,
        send: Callable[[ServerCall], Awaitable[str]],
        *,
        repeatable: bool,
    ) -> str | Question:
        """Make a call, or go on with it after an answer. Only a `repeatable` one is sent anew."""
        await self._release_abandoned(caller)
        call, task = self._resume(tool, caller, repeatable)
        if not task:
            task = asyncio.ensure_future(send(call))
            task.add_done_callback(lambda _: call.dismiss_questions())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            while not task.done():
                call.waiting = [pair for pair in call.waiting if not pair[1].done()]
                if call.waiting:
                    return self._pause(call, task, repeatable)
                call.changed.clear()
                await call.changed.wait()
        except asyncio.CancelledError:
            task.cancel()
            raise
        try:
            result = task.result()
        except ToolError as error:
            raise ToolError("\n".join([*call.notes, str(error)])) from None
        return ResultText("\n".join([*call.notes, result]), images_of(result))

    def release_all(self) -> None:
        for token in list(self._held):
            self._release(token)

    def _resume(
        self, tool: str, caller: Caller, repeatable: bool
    ) -> tuple[ServerCall, asyncio.Task[str] | None]:
        """The call with any answer passed to it, and its task if that has been held open."""
        if not caller.answered:
            return ServerCall(tool, caller), None
        pause, decision = caller.answered
        state, response, notes = pause.state or {}, _response(pause, decision), []
        if declined := decision.kind == "deny":
            reason = f": {decision.value}" if decision.value else "."
            notes.append(f"A person declined the server's question{reason}")
        held = self._held.get(token := state.get("held", ""))
        if held and held.call.caller.conversation == caller.conversation:  # and not a fork's
            self._held.pop(token).expiry.cancel()
            held.call.caller = caller
            held.call.notes += notes
            if held.response.done():
                held.call.notes.append("The server stopped waiting before the answer came.")
            else:
                held.response.set_result(response)
            return held.call, held.task
        if not state.get("round") and (declined or not repeatable):
            raise ToolError("\n".join([*notes, _LOST]))
        answers = [*state.get("answers", ()), (state.get("asked", ""), response)]
        return ServerCall(tool, caller, state.get("round"), answers, notes), None

    def _pause(self, call: ServerCall, task: asyncio.Task[str], repeatable: bool) -> Question:
        (elicitation, response), *_ = call.waiting
        state: dict[str, Any] = {"asked": elicitation.digest, "answers": [*map(list, call.answers)]}
        text = elicitation.message
        if call.round:
            state["round"] = call.round
            task.cancel()
        else:
            if len(self._held) >= _MAX_HELD:
                self._release(next(iter(self._held)))
            state["held"] = token = secrets.token_hex(16)
            expiry = asyncio.get_running_loop().call_later(_HOLD_SECONDS, self._release, token)
            self._held[token] = _HeldCall(call, task, response, expiry)
            text = text if repeatable else f"{text}\n{_HELD}"
        return Question(text, form=elicitation.form, url=elicitation.url, state=state)

    async def _release_abandoned(self, caller: Caller) -> None:
        """Cancel the held calls that the caller's conversation has gone on without."""
        released = []
        for token, held in list(self._held.items()):
            asker = held.call.caller
            if asker.conversation == caller.conversation and asker.call_id not in caller.open_calls:
                self._release(token)
                released.append(held.task)
        if released:
            await asyncio.wait(released)

    def _release(self, token: str) -> None:
        held = self._held.pop(token)
        held.expiry.cancel()
        held.task.cancel()


def _response(pause: CallPaused, decision: Decision) -> Json:
    if decision.kind == "deny":
        return {"action": "decline"}
    return {"action": "accept"} if pause.url else {"action": "accept", "content": decision.value}
