"""A turn that the user's own function answers."""

import asyncio
import copy
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from hotseat.agents.inputs import opening_for
from hotseat.agents.result import Outcome, Result
from hotseat.agents.runnable import Runnable
from hotseat.agents.scope import Scope
from hotseat.core.errors import ContextOverflowError, InputError
from hotseat.core.events import FinishReason
from hotseat.core.messages import Message
from hotseat.sessions.entries import Edited
from hotseat.sessions.history import check_history

if TYPE_CHECKING:
    from hotseat.agents.agent import Agent


class Turn:
    """What a handler is given. Artifacts and custom state are read and changed through `session`.

    `input` is the message to answer, and already ends the history. `index` counts the session's
    inputs from 0. A turn that is `resumed` has been begun before, and all that it changed is kept.
    """

    def __init__(self, scope: Scope) -> None:
        asked = scope.session.log.asked
        assert asked
        self.session = scope.session
        self.input = copy.deepcopy(asked.message)
        self.index = self.session.log.inputs - 1
        self.resumed = scope.resumes
        self._storage = self.session.writer.storage
        self.parent_snapshot_id = self._storage.parent_id if self._storage else None
        self._scope = scope
        self._asides = 0

    @property
    def cancelled(self) -> bool:
        """Whether the turn has been aborted. Its task is cancelled too."""
        return self._scope.aborted.is_set()

    def add_messages(self, *messages: Message) -> None:
        """Append to the history."""
        check_history([*self.session.log.history.messages(), *messages])
        if messages:
            self.session.append(Edited(copy.deepcopy(messages)))

    def set_messages(self, messages: list[Message]) -> None:
        """Replace the history. The log keeps the old one, and so do earlier snapshots."""
        check_history(messages)
        if list(messages) != self.session.log.history.messages():
            self.session.append(Edited(copy.deepcopy(tuple(messages)), replaces=True))

    async def snapshot(self) -> str | None:
        """Store the state so far as a snapshot of its own. Without a store it has no id."""
        return await self._storage.mark() if self._storage else None

    async def run(self, agent: Runnable, prompt: str | None = None) -> Result:
        """Have an agent or a team answer this session's history, or else a prompt on the side.

        When the turn is resumed, the same calls in the same order carry on where they were.
        """
        session, opening = self.session, opening_for(prompt, (), None)
        if prompt is not None:
            session = session.child(f"{self.index}.{self._asides}")
            self._asides += 1
        scope = self._scope.child(agent.name, session)
        return await scope.conduct(() if session.log.asked else opening, agent._start)


Handler = Callable[[Turn], Awaitable[str | None]]


class Handled(Runnable):
    """The text that a handler returns is the run's output, and ends the history."""

    def __init__(self, handler: Handler) -> None:
        super().__init__(getattr(handler, "__name__", type(handler).__name__))
        self._handler = handler

    @property
    def _structured(self) -> bool:
        return False

    def _agents(self) -> list["Agent"]:
        return []

    async def _work(self, scope: Scope) -> Outcome:
        try:
            text = await self._handler(turn := Turn(scope))
        except InputError as error:  # only one that is too long says that the input cannot be kept
            if isinstance(error, ContextOverflowError) or turn.cancelled:
                raise
            return Outcome(FinishReason.FAILED, error=error)
        if turn.cancelled:
            raise asyncio.CancelledError
        if not isinstance(text, str | None):
            raise TypeError(f"a handler must return a string or None, not {type(text).__name__}")
        if scope.session.pending:
            return Outcome(FinishReason.PAUSED)
        last = [
            (message.role, message.content) for message in scope.session.log.history.messages()[-1:]
        ]
        if text and last != [("assistant", text)]:
            turn.add_messages(Message("assistant", text))
        return Outcome(FinishReason.COMPLETED, text or "")
