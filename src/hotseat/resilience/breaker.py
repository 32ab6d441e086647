"""Circuit breakers, which record each model's recent failures for every agent in the process."""

import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass

from hotseat.core.home import Home
from hotseat.core.model import EngineHealth, Model, ModelInfo
from hotseat.core.status_files import StatusFile
from hotseat.resilience.settings import ResilienceSettings


@dataclass
class Breaker:
    """A circuit breaker, which counts the failures since a model last answered.

    Agents that share it may differ in their settings, so each failure brings its own. It has no
    method to close it: a success discards it.
    """

    clock: Callable[[], float]
    failures: int = 0
    _probe_at: float | None = None
    _cooldown: float = 0

    @property
    def closed(self) -> bool:
        return self._probe_at is None

    @property
    def probe_in(self) -> float | None:
        """Seconds until a probe is due, or None while it is closed."""
        return None if self._probe_at is None else max(self._probe_at - self.clock(), 0)

    def fail(self, settings: ResilienceSettings, *, trip: bool = False) -> None:
        """Count a failure. The breaker opens at the threshold, or at once with `trip`."""
        self.failures += 1
        if trip or self.failures >= settings.breaker_threshold or not self.closed:
            self._cooldown = settings.breaker_cooldown
            self._probe_at = self.clock() + self._cooldown

    def take_probe(self) -> bool:
        """Claim the trial call that an open breaker allows after its cooldown, if one is due.

        The next cooldown begins at once, so a probe that is cancelled has nothing to release.
        """
        if self.probe_in != 0:
            return False
        self._probe_at = self.clock() + self._cooldown
        return True


class ModelHealth:
    """One model's breakers, by scope key. Only a key that is failing has one."""

    def __init__(self, home: Home, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._breakers: dict[str, Breaker] = {}
        self._last_failures: dict[str, tuple[str, str]] = {}  # the model's name, and the last cause
        self._status_file = StatusFile(home)
        self._lock = threading.Lock()

    def open_reason(self, key: str) -> str | None:
        """Why the key's breaker is open, or None if it is closed."""
        with self._lock:
            if key not in self._breakers or self._breakers[key].closed:
                return None
            return f"its circuit breaker is open: {self._last_failures[key][1]}"

    def take_probe(self, key: str) -> bool:
        with self._lock:
            if taken := key in self._breakers and self._breakers[key].take_probe():
                self._publish()
            return taken

    def failed(
        self, key: str, name: str, cause: str, settings: ResilienceSettings, *, trip: bool
    ) -> None:
        """Record a failure of the model called `name`."""
        with self._lock:
            self._breakers.setdefault(key, Breaker(self._clock)).fail(settings, trip=trip)
            self._last_failures[key] = name, cause
            self._publish()

    def answered(self, key: str) -> None:
        """Record a success, which closes the key's breaker."""
        with self._lock:
            if self._breakers.pop(key, None):
                del self._last_failures[key]
                self._publish()

    def reset(self) -> None:
        with self._lock:
            self._breakers.clear()
            self._last_failures.clear()
            self._publish()

    def _publish(self) -> None:
        rows = []
        for key, breaker in self._breakers.items():
            (name, cause), wait = self._last_failures[key], breaker.probe_in
            probe_at = None if wait is None else time.time() + wait
            row = {"model": name, "scope": key, "failures": breaker.failures, "cause": cause}
            rows.append(row | {"probe_at": probe_at})
        self._status_file.post({"breakers": rows} if rows else None)


class ModelBreakers:
    """The `ModelHealth` of every model, kept for as long as the model lives.

    Models are told apart by identity, since names repeat. The handles of one engine share an entry.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._healths: dict[int, ModelHealth] = {}
        self._kept: list[object] = []
        self._lock = threading.Lock()

    def health(self, model: Model) -> ModelHealth:
        info = ModelInfo.of(model)
        engine = info.engine_health
        subject = engine or info.model
        with self._lock:
            return self._healths.get(id(subject)) or self._track(subject, engine)

    def _track(self, subject: object, engine: EngineHealth | None) -> ModelHealth:
        home = engine.home if engine else Home.find()
        self._healths[id(subject)] = health = ModelHealth(home, self._clock)
        if engine:
            engine.on_reset.append(health.reset)
        try:
            # It takes no lock, because the collector may run it in a thread that holds one.
            weakref.finalize(subject, self._healths.pop, id(subject))
        except TypeError:  # it has no weak references: keep it, so that its id is never reused
            self._kept.append(subject)
        return health


BREAKERS = ModelBreakers()


def reset_breakers(model: Model) -> None:
    """Close a model's circuit breakers, of every scope, once its fault is known to be mended."""
    BREAKERS.health(model).reset()
