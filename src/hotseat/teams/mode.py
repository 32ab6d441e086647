"""The interface of a team mode, and the actions that a mode can yield.

A mode does no I/O. It is a generator that yields actions, and is sent their results.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, TypeVar, get_args

from hotseat.agents.context import RunContext
from hotseat.agents.runnable import Runnable
from hotseat.core.errors import InputError
from hotseat.core.events import ConvergenceMeasured, TaskUpdated
from hotseat.core.messages import Json
from hotseat.core.settings import suggest
from hotseat.prompt.attachments import Attachment
from hotseat.sessions.entries import Answer, Visibility

T = TypeVar("T")
Members = Mapping[str, Runnable]


@dataclass(frozen=True)
class TeamStep:
    """A step in which `speakers` answer at once. The mode is sent their answers, in that order.

    Each speaker is given the task, what it `hears` of the answers that are new to it (`"all"`,
    those of the `"last_step"`, or `"none"`), any `instruction`, and its role. `material` goes
    before the task. A `fresh` step starts from an empty history. Only the mode sees the answers to
    an `aside`.

    The answers must fit `schema` or, if the step is `final`, the run's `output`. They carry its
    `metadata`. `upcoming` names who will speak next, soonest first, so that their KV is evicted
    last.
    """

    speakers: Sequence[str]
    round: int = 1
    _: KW_ONLY
    instruction: str = ""
    hears: Visibility = "all"
    material: Attachment | None = None
    fresh: bool = False
    aside: bool = False
    schema: Json | None = None
    final: bool = False
    metadata: Json = field(default_factory=dict)
    upcoming: Sequence[str] = ()


class PartStep(TeamStep):
    """A step that reviews one part of a document. Teammates do not see each other's answers."""


@dataclass(frozen=True)
class TeamEnding:
    """The result that a mode returns.

    `output` is one answer, several side by side, or a text of the mode's own. A mode with a goal
    says whether it is met, and if it is not, `why`.
    """

    output: Answer | Sequence[Answer] | str
    _: KW_ONLY
    goal_met: bool | None = None
    score: float | None = None
    why: str = "the goal was not met"


@dataclass(frozen=True)
class StartStep:
    """An action that starts a step without waiting for it. `NextAnswer` collects its answer."""

    step: TeamStep


class NextAnswer:
    """An action that waits for the earliest answer not yet collected from the started steps."""


@dataclass(frozen=True)
class Observe:
    """An action that reads the outside world. The mode is sent the JSON that `read` returns.

    A `stored` value is logged under `name`, and a replay takes it from the log instead of reading
    again.
    """

    name: str
    read: Callable[[RunContext, Members], Awaitable[Any]]
    stored: bool = True


Action = TeamStep | StartStep | NextAnswer | Observe | ConvergenceMeasured | TaskUpdated
Actions = Generator[Action, Any, T]


class TeamMode(ABC):
    """A policy for who in a team acts next, on what, and when the work is over.

    A run is resumed by playing its mode again, against the stored answers. So given the same
    answers, `play` must yield the same steps: no clock, no chance, no state between runs.
    """

    # Whether members speak one at a time and hear everything, as a shared transcript needs.
    takes_turns: ClassVar[bool] = False
    _has_rounds: ClassVar[bool] = True
    _needs_diff: ClassVar[bool] = False
    _answers_separately: ClassVar[bool] = False  # whether the output is each member's own answer

    def _needs_every_answer(self) -> bool:
        """Whether a missing answer makes a run incomplete even if its goal is met."""
        return self.takes_turns

    @abstractmethod
    def play(self, members: Members, rounds: int | None) -> Actions[TeamEnding]:
        """Yield steps, and return an ending. `rounds` is the run's bound, if it was given one."""

    def check_members(self, members: Members) -> None:  # noqa: B027
        """Raise `InputError` if the mode cannot work with these members."""

    def _workers(self, members: Members) -> list[str]:
        """Return the members that work on the task itself, unlike a moderator or a judge."""
        return list(members)

    @property
    def _protected(self) -> Sequence[str]:
        """The paths that no member's tool may change."""
        return ()


def check_step(step: TeamStep, members: Members) -> None:
    """Raise `InputError` if a mode has yielded an invalid step."""
    speakers = {*step.speakers}
    if isinstance(step.speakers, str) or not 0 < len(speakers) == len(step.speakers):
        raise InputError(f"a step needs a list of different speakers, not {step.speakers!r}")
    if unknown := (speakers | {*step.upcoming}) - members.keys():
        raise InputError(f"the mode named {', '.join(map(repr, unknown))}: no such member")
    if not isinstance(step.round, int):
        raise InputError(f"a step's `round` must be a whole number, not {step.round!r}")
    if step.hears not in get_args(Visibility):
        raise InputError(f"`hears` is one of {', '.join(get_args(Visibility))}, not {step.hears!r}")
    if "part" in step.metadata and not isinstance(step, PartStep):
        raise InputError("in `metadata`, `part` marks the findings of `in_parts`: use another key")


def check_bound(name: str, bound: int) -> None:
    """Raise `InputError` unless a limit is a positive integer."""
    if not isinstance(bound, int) or bound < 1:
        raise InputError(f"`{name}` must be a whole number of at least 1, not {bound!r}")


def check_role(role: str, name: str | None, members: Members) -> None:
    """Check that a role, such as the judge's, is a member's, and leaves someone to do the work."""
    if name is not None and name not in members:
        raise InputError(f"the {role} `{name}` is not a member: {suggest(str(name), members)}")
    if [*members] == [name]:
        raise InputError(f"there must be a member besides the {role}")


def last_answer(answers: Sequence[Answer]) -> Answer:
    """Return the latest successful answer, or else the latest failure."""
    return next((answer for answer in reversed(answers) if answer.ok), answers[-1])


def object_schema(**properties: Json) -> Json:
    """Build the JSON schema of an object that requires all of these properties."""
    return {"type": "object", "properties": properties, "required": list(properties)}
