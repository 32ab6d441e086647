from collections.abc import Sequence
from dataclasses import dataclass

from hotseat.sessions.entries import Answer, Step
from hotseat.teams.mode import check_rounds


@dataclass(frozen=True)
class Parallel:
    """All answer at once without seeing each other. In a later round each has heard the last."""

    rounds: int = 1
    takes_turns = False

    def __post_init__(self) -> None:
        check_rounds(self.rounds)

    def next_step(self, members: Sequence[str], answers: Sequence[Answer]) -> Step | None:
        done = len(answers) // len(members)
        if done >= self.rounds:
            return None
        return Step(tuple(members), done + 1, hears_others=done > 0)

    def conclusion(self, answers: Sequence[Answer]) -> Sequence[Answer]:
        return [answer for answer in answers if answer.round == self.rounds]
