"""Which call an older server's question is for, which the question itself does not say.

Runs and tenants share a connection, so a wrong guess would show one of them another's question.
Over Streamable HTTP a question usually comes in the reply to its call. Otherwise it is put to a
person only if a single call can have caused it. A server may also ask long after a call has ended,
so that is never certain on a connection that has served another tenant.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar

from hotseat.tools.mcp.calls import ServerCall

_LINGER_SECONDS = 300  # for which a server may still be working on a cancelled call
_AMBIGUOUS = (
    "The server asked a question that may be for another call, so nobody was asked. If this call "
    "needed the answer, check what it did and make it again: it will then be kept apart."
)

_sender: ContextVar[ServerCall] = ContextVar("mcp_call")


class Askers:
    """The calls that may ask a question on one connection.

    `asking_tools` are the server's tools that may have asked one without saying for which call.
    """

    def __init__(self, asking_tools: set[str]) -> None:
        self._asking_tools = asking_tools
        self._calls: list[ServerCall] = []
        self._tenants: set[str] = set()  # all that have made a call
        self._cancelled: dict[tuple[str, ...], float] = {}  # by conversation, until when it counts
        self._questions: dict[str | int, ServerCall] = {}  # by the id of the server's request

    @contextmanager
    def under_way(self, call: ServerCall) -> Iterator[None]:
        self._calls.append(call)
        self._tenants.add(call.caller.tenant)
        token = _sender.set(call)
        try:
            yield
        except asyncio.CancelledError:
            now = time.monotonic()
            self._cancelled = {key: end for key, end in self._cancelled.items() if end > now}
            if not (call.round and call.waiting):  # or else the server has no request of it
                self._cancelled[call.caller.conversation] = now + _LINGER_SECONDS
            raise
        finally:
            _sender.reset(token)
            self._calls.remove(call)

    def is_crowded_for(self, call: ServerCall) -> bool:
        """Whether a new call is likely to ask a question that could be taken for another's."""
        return call.tool in self._asking_tools and self._has_rivals(call)

    def note_question(self, id: str | int, received_in: Context | None) -> None:
        """Find the call for a question that the transport has `received_in` some context."""
        if received_in and (sender := received_in.get(_sender)):
            if sender in self._calls:
                self._questions[id] = sender
            return
        self._asking_tools.update(call.tool for call in self._calls)
        if self._calls and not self._has_rivals(self._calls[0]):
            self._questions[id] = self._calls[0]
            return
        for call in self._calls:
            if _AMBIGUOUS not in call.notes and not call.waiting:
                call.notes.append(_AMBIGUOUS)

    def take(self, id: str | int) -> ServerCall | None:
        """The call that a question is for, if that is certain and the call has not ended."""
        call = self._questions.pop(id, None)
        return call if call in self._calls else None

    def _has_rivals(self, call: ServerCall) -> bool:
        now, own = time.monotonic(), call.caller.conversation
        return (
            any(other is not call for other in self._calls)
            or any(tenant != call.caller.tenant for tenant in self._tenants)
            or any(end > now for other, end in self._cancelled.items() if other != own)
        )
