"""Reports from slow work that comes before any run: downloading, importing and loading."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class LoadProgress:
    """`done` of `total` bytes of `name` have been through a stage; `total` may be unknown."""

    stage: Literal["download", "import", "load"]
    name: str
    done: int = 0
    total: int | None = None


OnProgress = Callable[[LoadProgress], None]


def ignore_progress(progress: LoadProgress) -> None:
    """The default for callers that show nothing."""
