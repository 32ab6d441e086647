"""What agents and teams have in common: the ways to run one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from hotseat.agents.course import Course
from hotseat.agents.inputs import Attachments, Input, TeamOptions, opening_for, read_all
from hotseat.agents.output import Shape
from hotseat.agents.result import Outcome, Result
from hotseat.agents.run import Run, collect
from hotseat.agents.scope import Opening, Scope
from hotseat.core import background
from hotseat.core.errors import InputError
from hotseat.core.text import one_line
from hotseat.prompt.attachments import Attachment
from hotseat.sessions.entries import Asked
from hotseat.sessions.session import Session, inner_session

if TYPE_CHECKING:
    from hotseat.agents.inner import InnerAgent


class TurnOptions(TypedDict, total=False):
    attachments: Attachments
    output: Any
    rounds: int | None
    to: str | None
    in_parts: bool


class Options(TurnOptions, total=False):
    session: Session | None


class Runnable(ABC):
    """A definition that holds no conversation, so one object can serve many at once."""

    _without_input: Opening = ()

    def __init__(
        self, name: str, description: str = "", display_name: str = "", output: Any = None
    ) -> None:
        if not name.strip() or not name.isprintable():
            raise InputError(f"{name!r} cannot be a name: it must be printable and not blank")
        self.name = name
        self.display_name = one_line(display_name) or name
        self.description = description
        self._shape = None if output is None else Shape(output)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def stream(
        self,
        prompt: Input = None,
        *,
        attachments: Attachments = (),
        session: Session | None = None,
        output: Any = None,
        rounds: int | None = None,
        to: str | None = None,
        in_parts: bool = False,
    ) -> Run:
        """Answer a prompt, as events. Attachments may be paths of text, PDF and image files.

        In place of a text, `prompt` may be a list of messages to continue. To take up a session's
        last turn, it may be decisions about its pending calls, or nothing. `output` is a type or a
        JSON schema that this answer must fit.

        A team may be given other `rounds` than its mode's, put the prompt `to` one member, or read
        attachments that are longer than the window `in_parts`.
        """
        if not isinstance(session, Session | None):
            raise InputError("`session` must be a Session, such as an earlier result's")
        if session and inner_session(session).path:
            raise InputError(f"{session.id} is a part of another session, and only for reading")
        shape = None if output is None else Shape(output)
        opening = self._opening(
            prompt, read_all(attachments), shape, TeamOptions(rounds, to, in_parts)
        )
        if not session and not isinstance(opening, Asked):
            raise InputError("give a prompt, or the `session` that is to go on")
        opening = opening or self._without_input
        return Run(Course(self.name, session or Session(), shape, opening, self._start))

    async def run(self, prompt: Input = None, **options: Unpack[Options]) -> Result:
        """`stream`, for only the result."""
        return await collect(self.stream(prompt, **options))

    def run_sync(self, prompt: Input = None, **options: Unpack[Options]) -> Result:
        """`run` for code that is not async. It also works where a loop is running."""
        return background.block_on(collect(self.stream(prompt, **options)))

    def _opening(
        self, prompt: Input, files: Sequence[Attachment], shape: Shape | None, options: TeamOptions
    ) -> Opening:
        if options != TeamOptions():
            raise InputError(
                f"`rounds`, `to` and `in_parts` are for teams, and {self.name} is not one; "
                "a team may have a single member"
            )
        return opening_for(prompt, files, shape)

    async def _start(self, scope: Scope) -> Outcome:
        for agent in self._agents():
            await agent.equipment.preflight(scope)
        return await self._work(scope)

    @property
    @abstractmethod
    def _structured(self) -> bool:
        """Whether its output is a value even when a run asks for none."""

    def _below(self) -> Sequence["Runnable"]:
        """Its members or sub-agents."""
        return ()

    def _parts(self) -> list["Runnable"]:
        return list(dict.fromkeys([self, *(one for sub in self._below() for one in sub._parts())]))

    def _agents(self) -> list["InnerAgent"]:
        """All that may come to work in a run of this."""
        return list(dict.fromkeys(agent for sub in self._below() for agent in sub._agents()))

    @abstractmethod
    async def _work(self, scope: Scope) -> Outcome: ...
