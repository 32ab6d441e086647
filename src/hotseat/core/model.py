"""The seam between agents and whatever answers them."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from pydantic import Field, field_validator

from hotseat.core.events import ModelEvent
from hotseat.core.messages import Message
from hotseat.core.settings import Settings


class Sampling(Settings):
    """How a reply is drawn. A setting left unset takes the model's own default."""

    max_tokens: int | None = Field(default=None, ge=1, lt=2**31)
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=0, lt=2**31)
    min_p: float | None = Field(default=None, ge=0, le=1)
    repeat_penalty: float | None = Field(default=None, gt=0)
    seed: int | None = Field(default=None, ge=0, lt=2**32 - 1)
    stop: tuple[str, ...] | None = None
    thinking: bool | None = None
    ignore_eos: bool | None = None
    logit_bias: dict[int, float] | None = None
    top_logprobs: int | None = Field(default=None, ge=1, le=100)

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: object) -> object:
        return (stop,) if isinstance(stop, str) else stop


@dataclass(frozen=True, slots=True)
class Request:
    """A conversation to continue, and what a host needs to know to schedule it.

    Tenants never share KV. A higher `priority` is served sooner. `next_speakers` names the sessions
    or agents that will ask after this one, soonest first, so that their KV is kept near.
    """

    messages: tuple[Message, ...]
    sampling: Sampling = field(default_factory=Sampling)
    agent: str = ""
    session: str = ""
    tenant: str = ""
    priority: int = 0
    next_speakers: tuple[str, ...] = ()


@runtime_checkable
class Model(Protocol):
    """Anything that can continue a conversation."""

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its reply may take together."""

    def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """Yield the reply and then one `ModelFinished`. Closing the stream cancels the work."""

    async def count(self, request: Request) -> int:
        """The number of tokens in the request's prompt."""
