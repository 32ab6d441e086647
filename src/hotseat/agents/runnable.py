"""What agents and teams have in common: the ways to run one."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from hotseat.agents.inputs import Attachments, Input, opening_for
from hotseat.agents.output import Shape
from hotseat.agents.result import Outcome, Result
from hotseat.agents.run import Run, collect
from hotseat.agents.scope import Opening, Scope
from hotseat.core import background
from hotseat.core.errors import InputError
from hotseat.sessions.entries import Asked
from hotseat.sessions.session import Session

if TYPE_CHECKING:
    from hotseat.agents.agent import Agent


class Runnable(ABC):
    """A definition that holds no conversation, so one object can serve many at once."""

    _without_input: Opening = ()

    def __init__(self, name: str, description: str = "") -> None:
        if not name.strip() or not name.isprintable():
            raise InputError(f"{name!r} cannot be a name: it must be printable and not blank")
        self.name = name
        self.description = description

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def stream(
        self,
        prompt: Input = None,
        *,
        attachments: Attachments = (),
        session: Session | None = None,
        output: Any = None,
    ) -> Run:
        """Answer a prompt, as events. Attachments may be paths of text, PDF and image files.

        In place of a text, `prompt` may be a list of messages to continue. To take up a session's
        last turn, it may be decisions about its pending calls, or nothing. `output` is a type or a
        JSON schema that this answer must fit.
        """
        if not isinstance(session, Session | None):
            raise InputError("`session` must be a Session, such as an earlier result's")
        if session and session.path:
            raise InputError(f"{session.id} is a part of another session, and only for reading")
        shape = None if output is None else Shape(output)
        opening = opening_for(prompt, attachments, shape)
        if not session and not isinstance(opening, Asked):
            raise InputError("give a prompt, or the `session` that is to go on")
        opening = opening or self._without_input
        return Run(self.name, session or Session(), shape, opening, self._start)

    async def run(
        self,
        prompt: Input = None,
        *,
        attachments: Attachments = (),
        session: Session | None = None,
        output: Any = None,
    ) -> Result:
        """`stream`, for only the result."""
        run = self.stream(prompt, attachments=attachments, session=session, output=output)
        return await collect(run)

    def run_sync(
        self,
        prompt: Input = None,
        *,
        attachments: Attachments = (),
        session: Session | None = None,
        output: Any = None,
    ) -> Result:
        """`run` for code that is not async. It also works where a loop is running."""
        run = self.stream(prompt, attachments=attachments, session=session, output=output)
        return background.block_on(collect(run))

    async def _start(self, scope: Scope) -> Outcome:
        for agent in dict.fromkeys(self._agents()):
            await agent.equipment.preflight(scope)
        return await self._work(scope)

    @property
    @abstractmethod
    def _structured(self) -> bool:
        """Whether its output is a value even when a run asks for none."""

    @abstractmethod
    def _agents(self) -> list["Agent"]:
        """All that may come to work in a run of this."""

    @abstractmethod
    async def _work(self, scope: Scope) -> Outcome: ...
