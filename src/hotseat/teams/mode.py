"""What a way of working together must decide."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from hotseat.core.errors import InputError
from hotseat.sessions.entries import Answer, Step


@runtime_checkable
class Mode(Protocol):
    """A pure policy. `answers` are those of the current run, in the order of its steps."""

    @property
    def takes_turns(self) -> bool:
        """Whether one member speaks at a time, as a shared transcript requires."""

    def next_step(self, members: Sequence[str], answers: Sequence[Answer]) -> Step | None:
        """Who speaks now, or None when the run is over."""

    def conclusion(self, answers: Sequence[Answer]) -> Answer | Sequence[Answer]:
        """The answer that stands for the team, or several that stand side by side."""


def check_rounds(rounds: int) -> None:
    if rounds < 1:
        raise InputError(f"`rounds` must be at least 1, not {rounds}")
