"""What a session's log holds. Whatever happens next is derived from these entries alone."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from hotseat.core.events import FinishReason, Usage
from hotseat.core.messages import Json, Message

Awaited = Literal["approval", "answer", "sub_agent"]


@dataclass(frozen=True, slots=True)
class Asked:
    """A turn's input, after any `earlier` history that came with it. The answer must fit `schema`.

    In a team it cues `speaker`, and covers `heard` entries of the team's log. One that `follows`
    brings no new task.
    """

    message: Message
    speaker: str = ""
    heard: int = 0
    earlier: tuple[Message, ...] = ()
    schema: Json | None = None
    follows: bool = False


@dataclass(frozen=True, slots=True)
class Replied:
    """A model's reply."""

    message: Message
    finish_reason: FinishReason
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True, slots=True)
class Corrected:
    """The model was told why its reply will not do. After a `final` correction it may not call."""

    message: Message
    final: bool = False


@dataclass(frozen=True, slots=True)
class Started:
    """A tool is about to run, so from here on it may have had an effect."""

    call_id: str


@dataclass(frozen=True, slots=True)
class Paused:
    """A call waits. `name` and `arguments` are what would really run."""

    call_id: str
    name: str
    arguments: Json
    awaits: Awaited
    agent: str
    question: str | None = None


@dataclass(frozen=True, slots=True)
class Decision:
    """What a person decided about a pending call. The methods of `Pending` make one.

    `value` is the reason to `deny`, the `answer` to a question, or the output to `respond` with.
    `name` and `arguments`, if they are given, must be those of the call.
    """

    call_id: str
    kind: Literal["approve", "always", "deny", "answer", "respond"]
    value: Any = None
    name: str | None = None
    arguments: Json | None = None


@dataclass(frozen=True, slots=True)
class Finished:
    """A call's result as the model gets it. If that is shortened, `whole` has all of it."""

    message: Message
    name: str
    sha256: str
    whole: str | None = None

    @property
    def call_id(self) -> str:
        return self.message.call_id


@dataclass(frozen=True, slots=True)
class Step:
    """A mode's decision: these members speak now, at once, and those will follow."""

    speakers: tuple[str, ...]
    round: int
    upcoming: tuple[str, ...] = ()
    hears_others: bool = True


@dataclass(frozen=True, slots=True)
class Answer:
    """What one member of a team said in one round, counted from 1."""

    speaker: str
    round: int
    text: str
    finish_reason: FinishReason


@dataclass(frozen=True, slots=True)
class Added:
    """Messages that a handler put at the end of the history."""

    messages: tuple[Message, ...]


@dataclass(frozen=True, slots=True)
class Replaced:
    """A new history, made of messages and of slices of the old one, which are not stored again.

    If the caller made it, between runs, it `restarts` the turn: its calls are given up.
    """

    parts: tuple[Message | tuple[int, int], ...]
    restarts: bool = False

    @property
    def messages(self) -> list[Message]:
        return [part for part in self.parts if isinstance(part, Message)]


@dataclass(frozen=True, slots=True)
class Told:
    """Facts about the world, by their keys, that are shown with the last message but are no part of
    the history. If that is a prompt that has never been sent, they may lead it."""

    facts: dict[str, str]
    leads: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.facts.values())


@dataclass(frozen=True, slots=True)
class Compacted:
    """A model is now shown the `pinned` messages, a `summary`, and all from number `start`.
    Long results before number `shrunk` are only pointed to."""

    start: int = 0
    pinned: tuple[int, ...] = ()
    shrunk: int = 0
    summary: str = ""

    def shows(self, number: int) -> bool:
        return number >= self.start or number in self.pinned


@dataclass(frozen=True, slots=True)
class Artifact:
    """Something that a conversation has made, apart from its messages. `metadata` is JSON."""

    name: str
    content: str
    metadata: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Patched:
    """A change to the custom state."""

    patch: tuple[Json, ...]


@dataclass(frozen=True, slots=True)
class Ended:
    """The end of a run. Another may take up the same turn."""

    finish_reason: FinishReason
    error: str | None = None
    snapshot_id: str | None = None


CallEntry = Started | Paused | Decision | Finished
Entry = (
    Asked
    | Replied
    | Corrected
    | CallEntry
    | Step
    | Answer
    | Added
    | Replaced
    | Told
    | Compacted
    | Artifact
    | Patched
    | Ended
)


def answers_in(turn: Iterable[Entry]) -> list[Answer]:
    """Step by step, and within a step in its speakers' order, whenever each of them finished."""
    steps: list[dict[str, Answer | None]] = []
    for entry in turn:
        if isinstance(entry, Step):
            steps.append(dict.fromkeys(entry.speakers))
        elif isinstance(entry, Answer):
            steps[-1][entry.speaker] = entry
    return [answer for step in steps for answer in step.values() if answer]
