from collections.abc import Sequence
from dataclasses import dataclass

from hotseat.sessions.entries import Answer, Step
from hotseat.teams.mode import check_rounds


@dataclass(frozen=True)
class RoundRobin:
    """Each speaks in turn, having heard everything so far once. The last word is the output."""

    rounds: int = 1
    takes_turns = True

    def __post_init__(self) -> None:
        check_rounds(self.rounds)

    def next_step(self, members: Sequence[str], answers: Sequence[Answer]) -> Step | None:
        done, seat = divmod(len(answers), len(members))
        if done >= self.rounds:
            return None
        next_round = members[: seat + 1] if done + 1 < self.rounds else ()
        return Step((members[seat],), done + 1, upcoming=(*members[seat + 1 :], *next_round))

    def conclusion(self, answers: Sequence[Answer]) -> Answer:
        return answers[-1]
