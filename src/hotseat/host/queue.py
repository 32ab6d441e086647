"""The order in which waiting requests are served."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

PATIENCE = 8


@dataclass
class _Place:
    priority: int
    arrival: int
    overtaken: int = 0

    def rank(self) -> tuple[int, int, int]:
        if self.overtaken >= PATIENCE:
            return 0, 0, self.arrival
        return 1, -self.priority, self.arrival


class FairQueue(Generic[T]):
    """Highest priority first, then oldest, except that PATIENCE overtakings put one in front."""

    def __init__(self) -> None:
        self._places: dict[T, _Place] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[T]:
        return iter(sorted(self._places, key=lambda item: self._places[item].rank()))

    def add(self, item: T, priority: int, arrival: int) -> None:
        self._places[item] = _Place(priority, arrival)

    def serve(self, item: T) -> None:
        """Remove an item, counting it as having overtaken all that came before it."""
        if served := self._places.pop(item, None):
            for place in self._places.values():
                place.overtaken += place.arrival < served.arrival

    def discard(self, item: T) -> None:
        self._places.pop(item, None)
