"""The events that a run produces.

A model yields its events without `seq`, `run_id` or `agent`. The run that they pass through fills
those in.
"""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, Literal, TypeGuard

from hotseat.core.messages import Json, Message
from hotseat.core.quotation import Quotation


class FinishReason(StrEnum):
    """Why a run, or one model call, ended."""

    COMPLETED = "completed"
    LENGTH = "length"  # a reply was cut at `max_tokens` or at the end of the window
    REJECTED = "rejected"  # the input cannot be used
    FAILED = "failed"
    ABORTED = "aborted"
    PAUSED = "paused"  # a call waits for a person
    STEP_LIMIT = "step_limit"
    TOKEN_LIMIT = "token_limit"
    TIME_LIMIT = "time_limit"
    CONTEXT_LIMIT = "context_limit"  # what must stay in the prompt no longer fits the window
    LOOP = "loop"  # the same calls kept getting the same results, or a reply repeated itself
    UNABLE = "unable"  # the agent reported that it cannot do the task
    GOAL_UNMET = "goal_unmet"  # a team ran out of rounds, or of ways to go on
    INCOMPLETE = "incomplete"  # a team has an output, but a member's answer is missing from it


class CacheSource(StrEnum):
    """The tier that a call's reused tokens came from."""

    SLOT = "slot"
    RAM = "ram"
    DISK = "disk"
    PROVIDER = "provider"
    NONE = "none"


class MissReason(StrEnum):
    """Why a call prefilled tokens that it might have reused."""

    FIRST_USE = "first_use"
    PREFIX_CHANGED = "prefix_changed"
    EVICTED = "evicted"
    MODEL_CHANGED = "model_changed"
    DAMAGED = "damaged"
    ENGINE_RESTARTED = "engine_restarted"
    NOT_RESUMABLE = "not_resumable"
    SLOT_BUSY = "slot_busy"
    NOT_RESTORABLE = "not_restorable"


@dataclass(frozen=True, slots=True)
class CacheReport:
    """What the cache did for one call. `changed_at` is the first token that differed.

    `read_ahead` counts the cached tokens that were prefilled ahead of this call, and not by
    another.
    """

    source: CacheSource = CacheSource.NONE
    miss_reason: MissReason | None = None
    changed_at: int | None = None
    read_ahead: int = 0


@dataclass(frozen=True, slots=True)
class SpeculationReport:
    """How many tokens of one reply were guessed ahead, and how many of those were right."""

    drafted_tokens: int
    accepted_tokens: int


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. `input_tokens` includes the cached ones; `evaluated_tokens` were prefilled."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    evaluated_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.output_tokens + other.output_tokens,
            self.evaluated_tokens + other.evaluated_tokens,
        )


@dataclass(frozen=True, slots=True)
class Manifest:
    """The size of a request in `tokens`, `exact` or estimated, and that of each of its parts."""

    destination: str
    tokens: int
    context: int
    exact: bool
    fragments: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class _Envelope:
    """The fields that every event has."""

    type: ClassVar[str]
    seq: int = 0
    run_id: str = ""
    parent_run_id: str | None = None
    agent: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The event as `--json` prints it, without the fields that do not apply."""
        fields = {name: value for name, value in asdict(self).items() if value is not None}
        return {"type": self.type, **fields}


@dataclass(frozen=True)
class RunStarted(_Envelope):
    """An agent, a team or one of its members has begun. A sub-agent's run answers `call_id`."""

    type = "run_started"
    session_id: str
    call_id: str | None = None
    snapshot_id: str | None = None


@dataclass(frozen=True)
class IndexProgress(_Envelope):
    """Indexing before a search: `done` of `total` files are read, or passages are embedded."""

    type = "index_progress"
    stage: Literal["read", "embed"]
    done: int
    total: int


@dataclass(frozen=True)
class ModelStarted(_Envelope):
    """A request has been handed to the model, where it may wait for a slot."""

    type = "model_started"
    manifest: Manifest | None = None


@dataclass(frozen=True)
class PromptProgress(_Envelope):
    """Prefill progress: `processed` of `total` tokens are in place, `cached` of them by reuse."""

    type = "prompt_progress"
    total: int
    cached: int
    processed: int


@dataclass(frozen=True)
class TextDelta(_Envelope):
    """More of the answer. `logprobs` holds the likeliest tokens, if `top_logprobs` asked."""

    type = "text_delta"
    text: str
    logprobs: tuple[tuple[str, float], ...] | None = None


@dataclass(frozen=True)
class ReasoningDelta(_Envelope):
    """More of the model's thinking, which is no part of the answer."""

    type = "reasoning_delta"
    text: str


@dataclass(frozen=True)
class DraftDelta(_Envelope):
    """More of a reply that has yet to be validated. If it passes, it follows as a `TextDelta`."""

    type = "draft_delta"
    text: str


@dataclass(frozen=True)
class ToolDelta(_Envelope):
    """More of the arguments of a reply's `index`th call, as a fragment of JSON."""

    type = "tool_delta"
    index: int
    name: str
    arguments: str


@dataclass(frozen=True)
class _RetryFields(_Envelope):
    model: str
    cause: str
    discard: bool = field(default=False, kw_only=True)
    manifest: Manifest | None = field(default=None, kw_only=True)  # of the next attempt


@dataclass(frozen=True)
class ModelRetried(_RetryFields):
    """`model` failed and is retried in `delay` seconds. `discard` voids the call's deltas."""

    type = "model_retried"
    retry: int
    delay: float


@dataclass(frozen=True)
class ModelSwitched(_RetryFields):
    """`model` cannot answer, so the call goes `to` another. `discard` voids the call's deltas."""

    type = "model_switched"
    to: str


@dataclass(frozen=True)
class ReplyRepaired(_Envelope):
    """A reply had `slips` that each left one reading. It follows as it was meant."""

    type = "reply_repaired"
    slips: tuple[str, ...]


@dataclass(frozen=True)
class ModelFinished(_Envelope):
    """A model call has ended. `time_to_first_token` is in seconds, any queueing included.

    `speculation` is None unless a local model guessed tokens ahead.
    """

    type = "model_finished"
    message: Message
    finish_reason: FinishReason = FinishReason.COMPLETED
    usage: Usage = field(default_factory=Usage)
    cache: CacheReport = field(default_factory=CacheReport)
    time_to_first_token: float | None = None
    speculation: SpeculationReport | None = None


@dataclass(frozen=True)
class ToolsOffered(_Envelope):
    """The run's tools, whose descriptions take `tokens` of each prompt in a window of `context`.

    Those `on_demand` are left out of the prompt, and found by a search.
    """

    type = "tools_offered"
    names: tuple[str, ...]
    on_demand: tuple[str, ...]
    tokens: int
    context: int


@dataclass(frozen=True)
class _CallFields(_Envelope):
    call_id: str
    name: str


@dataclass(frozen=True)
class ToolRequested(_CallFields):
    """The model has made a complete call. Nothing has been checked or run yet."""

    type = "tool_requested"
    arguments: Json


@dataclass(frozen=True)
class ApprovalRequested(_CallFields):
    """A call will not run until a person approves it."""

    type = "approval_requested"
    arguments: Json


@dataclass(frozen=True)
class ToolStarted(_CallFields):
    """A tool has begun to run. It ends by finishing or by pausing."""

    type = "tool_started"
    arguments: Json


@dataclass(frozen=True)
class ToolProgress(_CallFields):
    """An MCP server says how far a call has got: `progress`, of a `total` if it knows that."""

    type = "tool_progress"
    progress: float
    total: float | None
    message: str


@dataclass(frozen=True)
class ToolPaused(_CallFields):
    """A tool waits for the answer to its `question`, or else for a sub-agent that is paused."""

    type = "tool_paused"
    question: str | None


@dataclass(frozen=True)
class ToolFinished(_CallFields):
    """A call has ended. `content` is what the model gets; `sha256` is of the unshortened result."""

    type = "tool_finished"
    ok: bool
    content: str
    sha256: str


@dataclass(frozen=True)
class HistoryCompacted(_Envelope):
    """The prompt has been compacted. `left_out` is the number of messages that it now omits."""

    type = "history_compacted"
    tokens_before: int
    tokens_after: int
    left_out: int
    summarised: bool


@dataclass(frozen=True)
class ArtifactAdded(_Envelope):
    """The session has a new artifact, or a new version of one."""

    type = "artifact_added"
    name: str
    content: str
    metadata: Json


@dataclass(frozen=True)
class CustomPatched(_Envelope):
    """An RFC 6902 patch to the custom state. A turn's first replaces the whole document."""

    type = "custom_patched"
    patch: tuple[Json, ...]


@dataclass(frozen=True)
class RoundStarted(_Envelope):
    """A team has begun or resumed a round."""

    type = "round_started"
    round: int


@dataclass(frozen=True)
class RoundFinished(_Envelope):
    """A team has ended a round, to begin the next or because the run is ending."""

    type = "round_finished"
    round: int


@dataclass(frozen=True)
class _MemberFields(_Envelope):
    speaker: str
    round: int


@dataclass(frozen=True)
class SpeakerChosen(_MemberFields):
    """A member's turn has come. Its own run follows."""

    type = "speaker_chosen"


@dataclass(frozen=True)
class AnswerGiven(_MemberFields):
    """A member's answer has been stored. `metadata` is the mode's, such as a `layer`."""

    type = "answer_given"
    text: str
    metadata: Json
    quotations: tuple[Quotation, ...] | None = None


@dataclass(frozen=True)
class MemberFailed(_MemberFields):
    """A member's turn has ended without an answer."""

    type = "member_failed"
    finish_reason: FinishReason
    error: str


@dataclass(frozen=True)
class ConvergenceMeasured(_Envelope):
    """How far a debate's members agree after a round, from 0 to 1."""

    type = "convergence_measured"
    round: int
    score: float
    threshold: float


@dataclass(frozen=True)
class TaskUpdated(_Envelope):
    """A team's task, or a part of a document, has a new `status`. `note` says why."""

    type = "task_updated"
    task_id: str
    title: str
    status: Literal["open", "claimed", "released", "done", "failed", "skipped"]
    speaker: str | None = None
    note: str = ""


@dataclass(frozen=True)
class RunWarned(_Envelope):
    """The run goes on without something that its user may be relying on.

    A model yields one for a setting that it cannot honour.
    """

    type = "run_warned"
    text: str


@dataclass(frozen=True)
class RunFinished(_Envelope):
    """The last event of every run. `usage` includes that of the runs inside it. `error_type`
    names the error's class. `goal_met` and `score` are a team's, if its mode has them.
    `quotations` are those in the output, if they were checked."""

    type = "run_finished"
    finish_reason: FinishReason
    output: str
    session_id: str
    usage: Usage
    error: str | None = None
    snapshot_id: str | None = None
    error_type: str | None = None
    goal_met: bool | None = None
    score: float | None = None
    quotations: tuple[Quotation, ...] | None = None


Delta = TextDelta | ReasoningDelta | ToolDelta
RetryEvent = ModelRetried | ModelSwitched
ModelEvent = PromptProgress | Delta | RetryEvent | RunWarned | ReplyRepaired | ModelFinished
ToolEvent = (
    ToolRequested | ApprovalRequested | ToolStarted | ToolProgress | ToolPaused | ToolFinished
)
StateEvent = HistoryCompacted | ArtifactAdded | CustomPatched
TeamEvent = (
    RoundStarted
    | RoundFinished
    | SpeakerChosen
    | AnswerGiven
    | MemberFailed
    | ConvergenceMeasured
    | TaskUpdated
)
Event = (
    RunStarted
    | ToolsOffered
    | IndexProgress
    | ModelStarted
    | ModelEvent
    | DraftDelta
    | ToolEvent
    | StateEvent
    | TeamEvent
    | RunFinished
)


def is_last(event: Event) -> TypeGuard[RunFinished]:
    """Whether an event is the end of the outermost run."""
    return isinstance(event, RunFinished) and not event.parent_run_id
