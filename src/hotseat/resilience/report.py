"""Gathers what the running processes have published about their engines and breakers."""

import time
from dataclasses import dataclass
from typing import Literal, Self

from hotseat.core.home import Home
from hotseat.core.notices import notices


@dataclass(frozen=True)
class EngineReport:
    pid: int
    model: str
    state: str
    restarts: int
    cause: str | None


@dataclass(frozen=True)
class BreakerReport:
    pid: int
    model: str
    scope: str
    state: Literal["closed", "open", "half_open"]
    failures: int
    cause: str


@dataclass(frozen=True)
class Report:
    engines: list[EngineReport]
    breakers: list[BreakerReport]

    @classmethod
    def gather(cls, home: Home) -> Self:
        engines, breakers = [], []
        for pid, notice in notices(home):
            for row in notice.get("engines", ()):
                engines.append(
                    EngineReport(pid, row["model"], row["state"], row["restarts"], row["cause"])
                )
            for row in notice.get("breakers", ()):
                state = _state(row["probe_at"])
                breakers.append(
                    BreakerReport(
                        pid, row["model"], row["scope"], state, row["failures"], row["cause"]
                    )
                )
        return cls(engines, breakers)

    @property
    def verdict(self) -> Literal["healthy", "unhealthy", "idle"]:
        engines_well = all(engine.state in ("starting", "running") for engine in self.engines)
        if not engines_well or any(breaker.state != "closed" for breaker in self.breakers):
            return "unhealthy"
        return "healthy" if self.engines or self.breakers else "idle"


def _state(probe_at: float | None) -> Literal["closed", "open", "half_open"]:
    if probe_at is None:
        return "closed"
    return "open" if time.time() < probe_at else "half_open"
