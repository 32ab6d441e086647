"""The `Model` protocol, the `Request` that it takes, and the rules that all models share."""

from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import dataclass, field
from typing import (
    TYPE_CHECKING,
    Annotated,
    Literal,
    Protocol,
    Self,
    TypeVar,
    get_args,
    runtime_checkable,
)

from pydantic import Field, field_validator

from hotseat.core.events import ModelEvent, RunWarned
from hotseat.core.messages import Json, Message
from hotseat.core.settings import ONE_OR_MANY, Settings

if TYPE_CHECKING:
    from hotseat.core.home import Home

ToolChoice = Literal["auto", "required", "none"]

ReasoningEffort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[ReasoningEffort, ...] = get_args(ReasoningEffort)
E = TypeVar("E", bound=str)

MIN_SPLIT_TOKENS = 32  # a shorter reply has no room for both reasoning and an answer
_MAX_ANSWER_RESERVE = 2048  # tokens


class Sampling(Settings):
    """The settings for generating a reply. One that is unset takes the model's own default."""

    max_tokens: int | None = Field(default=None, ge=1, lt=2**31)
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=0, lt=2**31)
    min_p: float | None = Field(default=None, ge=0, le=1)
    repeat_penalty: float | None = Field(default=None, gt=0)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    seed: int | None = Field(default=None, ge=0, lt=2**32 - 1)
    stop: Annotated[tuple[str, ...] | None, ONE_OR_MANY] = None
    thinking: bool | None = None
    reasoning_effort: ReasoningEffort | None = None
    reasoning_budget: int | None = Field(default=None, ge=1, lt=2**31)  # in tokens
    ignore_eos: bool | None = None
    logit_bias: dict[int, float] | None = None
    top_logprobs: int | None = Field(default=None, ge=1, le=100)
    # One of a local model's `adapters`. These two are never part of a request to a provider.
    adapter: str | None = Field(default=None, exclude=True)
    adapter_scale: float = Field(default=1, exclude=True)

    @field_validator("reasoning_budget", mode="before")
    @classmethod
    def _refuse_boolean(cls, budget: object) -> object:
        if isinstance(budget, bool):  # pydantic would read `true` as one token
            raise ValueError("should be a number of tokens: `thinking` turns reasoning on or off")
        return budget


@dataclass(frozen=True, slots=True, weakref_slot=True)
class ToolSpec:
    """A tool as it is described to a model. `parameters` is a JSON schema.

    A tool that is not `useful` at present stays in the prompt, but a model may rule out calls of
    it. One with a `cue` is needed only once a message has that text. Where tools are described in
    messages, its description waits until then.
    """

    name: str
    description: str
    parameters: Json
    useful: bool = True
    cue: str = ""


@dataclass(frozen=True, slots=True)
class Request:
    """A conversation to continue, and what a host needs to know to schedule it.

    Tenants never share KV. A higher `priority` is served sooner. `next_speakers` names the sessions
    or agents that will ask after this one, soonest first, so that their KV is kept near.

    An answer should fit `schema`. A model that cannot enforce that while it may also call `tools`
    enforces it once `tool_choice` is `none`, which keeps the tools in the prompt.

    `grammar` is GBNF for a reply that has no `schema`. It only spares the model mistakes, so one
    that takes no grammar ignores it.
    """

    messages: tuple[Message, ...]
    sampling: Sampling = field(default_factory=Sampling)
    agent: str = ""
    session: str = ""
    tenant: str = ""
    priority: int = 0
    next_speakers: tuple[str, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    tool_choice: ToolChoice = "auto"
    schema: Json | None = None
    grammar: str = ""

    @property
    def involves_tools(self) -> bool:
        """Whether it offers tools, or has tool calls in its history."""
        return bool(self.tools) or any(message.calls for message in self.messages)


@runtime_checkable
class Model(Protocol):
    """Anything that can continue a conversation."""

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its reply may take together."""

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """Yield the reply and then one `ModelFinished`. Closing the stream cancels the work.

        A setting that has no effect is reported with `cannot_honour`, at any time before the end.
        """

    async def count(self, request: Request) -> int:
        """The number of tokens in the request's prompt."""


def cannot_honour(model: str, setting: str, why: str) -> RunWarned:
    """The warning that a model is answering without one of a request's settings.

    A model yields it for every such request. A run shows each text once, so `why` should not vary.
    """
    return RunWarned(f"{model} cannot honour `{setting}`: {why}")


class ModelWrapper:
    """The base of a `Model` that only changes how requests are put to another `model`."""

    model: Model


def unwrap(model: Model) -> Model:
    """The model that does the work, without any `ModelWrapper` around it."""
    return unwrap(model.model) if isinstance(model, ModelWrapper) else model


@runtime_checkable
class EngineHealth(Protocol):
    """What circuit breakers need of a local model's engine. All its handles share one object."""

    home: "Home"
    on_reset: list[Callable[[], None]]  # called when the engine is reset

    def reset(self) -> None: ...


@dataclass(frozen=True)
class ModelInfo:
    """A model's optional attributes, with a default for each that it lacks.

    Nothing else reads them, so a `Model` needs only its three members. They are read on each use,
    since `counts_exactly` can change.
    """

    model: Model

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(unwrap(model))

    @property
    def name(self) -> str:
        """What events and errors call the model: its `name`, or else that of its class."""
        return str(getattr(self.model, "name", None) or type(self.model).__name__)

    @property
    def counts_exactly(self) -> bool:
        """Whether `count` is exact, and not an estimate."""
        return bool(getattr(self.model, "counts_exactly", False))

    @property
    def is_tiny(self) -> bool | None:
        """Whether it is a local model that needs examples of JSON calls. None until it loads."""
        return getattr(self.model, "_is_tiny", False)

    @property
    def prefill(self) -> Callable[[Request], AsyncGenerator[ModelEvent, None]] | None:
        """The method by which a local model reads ahead. Other models have none."""
        return getattr(self.model, "prefill", None)

    @property
    def engine_health(self) -> EngineHealth | None:
        """The `_engine_status` of a local model. Other models have none."""
        status = getattr(self.model, "_engine_status", None)
        return status if isinstance(status, EngineHealth) else None


def wants_thinking(sampling: Sampling) -> bool | None:
    """Whether the model should think, or None to leave it to the model.

    An effort turns thinking on, unless `thinking` is false.
    """
    if sampling.thinking is None and sampling.reasoning_effort:
        return True
    return sampling.thinking


def nearest_efforts(wanted: ReasoningEffort, levels: Iterable[E]) -> list[E]:
    """The `levels`, nearest to the wanted effort first. Two that are as near keep their order."""
    rank: dict[str, int] = {effort: at for at, effort in enumerate(EFFORTS)}
    return sorted(levels, key=lambda level: abs(rank[level] - rank[wanted]))


def budget_within(max_tokens: int, budget: int | None) -> int:
    """A reasoning budget that leaves part of `max_tokens` for the answer.

    The answer keeps half. If a budget was asked for it keeps a quarter, so that the budget is cut
    only where it would leave next to nothing.
    """
    reserved = min(max_tokens // (4 if budget else 2), _MAX_ANSWER_RESERVE)
    return min(budget or max_tokens, max_tokens - reserved)


@dataclass(frozen=True, slots=True)
class LoadProgress:
    """The progress of one stage of loading: `done` of `total` bytes. `total` may be unknown."""

    stage: Literal["download", "import", "load"]
    name: str
    done: int = 0
    total: int | None = None


OnProgress = Callable[[LoadProgress], None]


def ignore_progress(progress: LoadProgress) -> None:
    """A progress callback that shows nothing."""
