"""Decides when a failing model is left alone, and when it gets another chance."""

from collections.abc import Callable
from dataclasses import dataclass

THRESHOLD = 3  # failures in a row
REST = 60.0  # seconds


@dataclass
class Breaker:
    """The failures since a model last answered. A success ends its life, and so closes it."""

    clock: Callable[[], float]
    failures: int = 0
    _probe_at: float | None = None

    @property
    def closed(self) -> bool:
        return self._probe_at is None

    @property
    def probe_in(self) -> float | None:
        """Seconds until a probe is due, or None while it is closed."""
        return None if self._probe_at is None else max(self._probe_at - self.clock(), 0)

    def fail(self, *, trip: bool = False) -> None:
        self.failures += 1
        if trip or self.failures >= THRESHOLD or not self.closed:
            self._probe_at = self.clock() + REST

    def take_probe(self) -> bool:
        """Claim the probe, if one is due.

        The next rest begins at once, so a probe that is cancelled has nothing to give back.
        """
        if self.probe_in != 0:
            return False
        self._probe_at = self.clock() + REST
        return True
