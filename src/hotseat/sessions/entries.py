"""What a session's log holds. Whatever happens next is derived from these entries alone.

These are stored, so their fields and defaults are permanent. So are the ways in which one points to
others: a place counts the entries of one log, and a number counts the messages of its history.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, cast

from hotseat.core.events import FinishReason, Usage
from hotseat.core.messages import Json, Message
from hotseat.core.quotation import Quotation
from hotseat.prompt.attachments import Attachment
from hotseat.prompt.passages import Passage

Visibility = Literal["all", "last_step", "none"]
Awaited = Literal["approval", "answer", "sub_agent"]
StepAuthor = Literal["tool", "check", "user"]
DecisionKind = Literal["approve", "always", "deny", "answer", "respond"]


@dataclass(frozen=True, slots=True)
class UserInput:
    """A turn's input, after any `earlier` history that came with it. The answer must fit `schema`.

    In a team it cues `speaker`, and covers `heard` entries of the team's log. One that `follows`
    brings no new task. A team's own may bound its `rounds`, be put `to` one member, or come with
    `documents` that are to be reviewed in parts.

    If the turn before it was left unfinished, it `closes` that one, and says how it had ended.
    `calls` has a line for each call that its unfinished members and sub-agents had made.

    A turn that `has_deps` or `has_validator` was given an object that is not stored, and that a
    resume needs again. `agent` names who was asked, except in the first release's logs.
    """

    message: Message
    speaker: str = ""
    heard: int = 0
    earlier: tuple[Message, ...] = ()
    schema: Json | None = None
    follows: bool = False
    rounds: int | None = None
    to: str | None = None
    documents: tuple[Attachment, ...] = ()
    closes: FinishReason | None = None
    calls: tuple[str, ...] = ()
    has_deps: bool = False
    has_validator: bool = False
    agent: str = ""


@dataclass(frozen=True, slots=True)
class ModelReply:
    """A reply, and the name of the `model` that wrote it.

    A `draft` has to pass a check before it is an answer. `read_ahead` is as in its `CacheReport`.
    """

    message: Message
    finish_reason: FinishReason
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    draft: bool = False
    read_ahead: int = 0


@dataclass(frozen=True, slots=True)
class PartialReply:
    """The text of a reply that was stopped or broke off. In a team's log it has a `speaker`.

    A resume asks for the reply again. A new input makes this one a part of the history.
    """

    text: str
    speaker: str = ""
    round: int = 0
    draft: bool = False


@dataclass(frozen=True, slots=True)
class FallbackUsed:
    """A `model` could not answer, and the conversation is about to be sent `to` another."""

    model: str
    to: str
    cause: str


@dataclass(frozen=True, slots=True)
class TokensSpent:
    """Tokens that no reply reports: a summary's, or an estimate where a provider gave no usage."""

    tokens: int


@dataclass(frozen=True, slots=True)
class RetryPrompt:
    """The model was told why its reply will not do. After a `final` correction it may not call.

    The next reply is held to any `grammar`, or to a `schema` that is narrower than the turn's.
    """

    message: Message
    final: bool = False
    grammar: str = ""
    schema: Json | None = None


@dataclass(frozen=True, slots=True)
class QuotationsChecked:
    """The last reply has been accepted as this `text`, which says where its quotations are."""

    text: str
    quotations: tuple[Quotation, ...]


@dataclass(frozen=True, slots=True)
class CallStarted:
    """A tool is about to run. From here on it may have had an effect, unless it is `read_only`."""

    call_id: str
    read_only: bool = False


@dataclass(frozen=True, slots=True)
class CallPaused:
    """A call waits. `name` and `arguments` are what would really run.

    An MCP server's question has a `form` for its answer, and perhaps a `url` to visit. `state` is
    what that call needs in order to go on.
    """

    call_id: str
    name: str
    arguments: Json
    awaits: Awaited
    agent: str
    question: str | None = None
    form: Json | None = None
    url: str | None = None
    state: Json | None = None


@dataclass(frozen=True, slots=True)
class Decision:
    """What a person decided about a pending call. The methods of `PendingCall` make one.

    `value` is the reason to `deny`, the `answer` to a question, or the output to `respond` with.
    `name` and `arguments`, if they are given, must be those of the call.
    """

    call_id: str
    kind: DecisionKind
    value: Any = None
    _: KW_ONLY
    name: str | None = None
    arguments: Json | None = None


@dataclass(frozen=True, slots=True)
class CallResult:
    """A call's result as the model gets it. If that is shortened, `whole` has all of it."""

    message: Message
    name: str
    sha256: str
    whole: str | None = None

    @property
    def call_id(self) -> str:
        return self.message.call_id


@dataclass(frozen=True, slots=True)
class StepStarted:
    """A step of a team has begun. The fields are those of the mode's `TeamStep`."""

    speakers: tuple[str, ...]
    round: int
    hears: Visibility = "all"
    fresh: bool = False
    aside: bool = False


@dataclass(frozen=True, slots=True)
class Answer:
    """What one member of a team said in one round, or the `error` that kept it from answering.

    `metadata` is the mode's, such as a `layer`, a `task` or the `part` of a document. `calls` has a
    line for each call of the turn that may have changed something, with its result.
    """

    speaker: str
    round: int
    text: str
    finish_reason: FinishReason = FinishReason.COMPLETED
    error: str | None = None
    metadata: Json = field(default_factory=dict)
    calls: tuple[str, ...] = ()
    quotations: tuple[Quotation, ...] = ()

    @property
    def ok(self) -> bool:
        return self.error is None


@dataclass(frozen=True, slots=True)
class Observation:
    """What a team's mode or a tool found in the world: a check's outcome, or a file's version."""

    name: str
    value: Any


@dataclass(frozen=True, slots=True)
class Rollback:
    """The entries from this `place` on no longer stand, so that what failed is tried again."""

    place: int


@dataclass(frozen=True, slots=True)
class HistoryCleared:
    """The session, with all that are inside it, goes on from an empty history."""


@dataclass(frozen=True, slots=True)
class SessionCopied:
    """The session goes on as a copy, in which no earlier approval holds.

    A `stored` copy is a fork or a branch. Its original may run any of the calls that are open.
    """

    stored: bool = False


@dataclass(frozen=True, slots=True)
class MessagesAdded:
    """Messages that a handler put at the end of the history."""

    messages: tuple[Message, ...]


@dataclass(frozen=True, slots=True)
class HistoryReplaced:
    """A new history, made of messages and of slices of the old one, which are not stored again.

    If the caller made it, between runs, it `restarts` the turn: its calls are given up. If that
    turn was unfinished, it `closes` it, as an input would.
    """

    parts: tuple[Message | tuple[int, int], ...]
    restarts: bool = False
    closes: FinishReason | None = None

    @property
    def messages(self) -> list[Message]:
        return [part for part in self.parts if isinstance(part, Message)]


@dataclass(frozen=True, slots=True)
class WorldUpdate:
    """Facts about the world, by their keys, that are shown with the last message but are no part of
    the history. If that is a prompt that has never been sent, they may lead it."""

    facts: dict[str, str]
    leads: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.facts.values())


@dataclass(frozen=True, slots=True)
class PassagesFound:
    """The passages that a search found, as the model got them.

    With a `call_id` they are in that call's result. Otherwise they are shown before the turn's
    prompt, and are no part of the history.
    """

    passages: tuple[Passage, ...]
    call_id: str = ""


@dataclass(frozen=True, slots=True)
class CompactionPlan:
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
class StatePatch:
    """A change to the custom state."""

    patch: tuple[Json, ...]


@dataclass(frozen=True, slots=True)
class CheckpointTaken:
    """A step that may write to a `workspace` is about to run, `by` a tool, a check or an undo.

    The home folder on `host` has the files as they were, and under `id` what the step changed.
    """

    id: str
    workspace: str
    host: str
    by: StepAuthor


@dataclass(frozen=True, slots=True)
class FilesRestored:
    """The user is putting `count` files back, in these `steps`. `files` names the first few.

    A redo has the first step of the undo that it `redoes`.
    """

    steps: tuple[str, ...]
    files: tuple[str, ...]
    count: int
    redoes: str = ""


@dataclass(frozen=True, slots=True)
class EventKept:
    """An event that no other entry implies, as its `to_dict()`. It is only ever shown."""

    event: Json


@dataclass(frozen=True, slots=True)
class OutputGiven:
    """The output of the run that is about to end, if that is more than its last reply."""

    text: str
    goal_met: bool | None = None
    score: float | None = None
    quotations: tuple[Quotation, ...] = ()


@dataclass(frozen=True, slots=True)
class RunEnded:
    """The end of a run. Another may take up the same turn.

    A rejection withdraws a turn that has had no answer, unless it `keeps_input`. A fork lacks the
    snapshots of its earlier runs, so there the end of each names its `agent`.
    """

    finish_reason: FinishReason
    error: str | None = None
    snapshot_id: str | None = None
    keeps_input: bool = False
    agent: str = ""


CallEntry = CallStarted | CallPaused | Decision | CallResult
Entry = (
    UserInput
    | ModelReply
    | PartialReply
    | FallbackUsed
    | TokensSpent
    | RetryPrompt
    | QuotationsChecked
    | CallEntry
    | StepStarted
    | Answer
    | Observation
    | Rollback
    | HistoryCleared
    | SessionCopied
    | MessagesAdded
    | HistoryReplaced
    | WorldUpdate
    | PassagesFound
    | CompactionPlan
    | Artifact
    | StatePatch
    | CheckpointTaken
    | FilesRestored
    | EventKept
    | OutputGiven
    | RunEnded
)


def tokens_of(entry: Entry) -> int:
    """The tokens that an entry counts towards a limit."""
    match entry:
        case ModelReply(usage=usage):
            return usage.input_tokens + usage.output_tokens
        case TokensSpent(tokens):
            return tokens
    return 0


def steps_in(entries: Mapping[int, Entry]) -> dict[int, tuple[StepStarted, dict[str, int]]]:
    """A team's steps by their places, each with the places of the answers that it has so far.

    Steps may overlap, but a member is in only one at a time.
    """
    steps: dict[int, tuple[StepStarted, dict[str, int]]] = {}
    latest: dict[str, dict[str, int]] = {}
    for place, entry in entries.items():
        if isinstance(entry, StepStarted):
            steps[place] = entry, {}
            latest |= dict.fromkeys(entry.speakers, steps[place][1])
        elif isinstance(entry, Answer):
            latest[entry.speaker][entry.speaker] = place
    return steps


def answers_in(entries: Mapping[int, Entry]) -> list[Answer]:
    """Step by step, and within a step in its speakers' order, whenever each of them finished."""
    return [
        cast(Answer, entries[given[speaker]])
        for step, given in steps_in(entries).values()
        for speaker in step.speakers
        if speaker in given and not step.aside
    ]
