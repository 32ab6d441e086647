"""The settings for retries and circuit breakers."""

from typing import Annotated, Literal

from pydantic import Field

from hotseat.core.model import Request
from hotseat.core.settings import ANY_CASE, Settings


class ResilienceSettings(Settings):
    """How often and how soon a call is retried, when a circuit breaker opens, and who shares it."""

    max_retries: int = Field(default=3, ge=0, le=100)
    retry_delay: float = Field(default=1, ge=0)
    breaker_threshold: int = Field(default=3, ge=1)  # failures in a row
    breaker_cooldown: float = Field(default=60, gt=0)  # seconds
    breaker_scope: Annotated[Literal["global", "tenant", "agent"], ANY_CASE] = "global"

    def scope_key(self, request: Request) -> str:
        """The breaker key of a request. Calls with the same key share a model's breaker."""
        keys = {"tenant": f"tenant:{request.tenant}", "agent": f"agent:{request.agent}"}
        return keys.get(self.breaker_scope, "global")
