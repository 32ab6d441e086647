"""What a team's turn has logged so far, against which its mode is played again."""

from collections import deque
from typing import cast

from hotseat.core.errors import InputError
from hotseat.core.events import FinishReason
from hotseat.sessions.entries import Answer, Cued, Ended, Observed, Withdrawn, exchanges
from hotseat.sessions.session import Session

_NOT_FOR_FAILING = (
    FinishReason.COMPLETED,
    FinishReason.LENGTH,
    FinishReason.PAUSED,
    FinishReason.ABORTED,
)


class Minutes:
    """A step is known by its place in the log, and so is an answer."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._withdraw_last_failures()
        turn = session.log.turn
        self._ahead = deque(at for at, entry in turn.items() if isinstance(entry, Cued | Observed))
        self._given = {place: given for place, (_, given) in exchanges(turn).items()}

    @property
    def replaying(self) -> bool:
        return bool(self._ahead)

    def cue(self, step: Cued) -> int:
        """Log a step unless it has been, and return its place."""
        if self.replaying:
            match self._session.log.entries[place := self._ahead.popleft()]:
                case Cued(speakers, round) if (speakers, round) == (step.speakers, step.round):
                    return place
            raise self._changed()
        self._given[place := len(self._session.log.entries)] = {}
        self._session.append(step)
        return place

    def recall(self, name: str) -> Observed:
        match self._session.log.entries[self._ahead.popleft()]:
            case Observed() as seen if seen.name == name:
                return seen
        raise self._changed()

    def answers(self, step: int) -> dict[str, int]:
        return self._given[step]

    def answer(self, place: int) -> Answer:
        return cast(Answer, self._session.log.entries[place])

    async def record(self, step: int, answer: Answer) -> None:
        self._given[step][answer.speaker] = len(self._session.log.entries)
        await self._session.commit(answer)

    def _withdraw_last_failures(self) -> None:
        """If the last run came to nothing, the turns that failed after its last good one are taken
        again. The model may have been down for all of them."""
        first, came_to_nothing = None, False
        for place, entry in self._session.log.turn.items():
            if isinstance(entry, Answer):
                first, came_to_nothing = None if entry.ok else first or place, False
            elif isinstance(entry, Ended):
                came_to_nothing = entry.finish_reason not in _NOT_FOR_FAILING
        if first and came_to_nothing:
            self._session.append(Withdrawn(first))

    def _changed(self) -> InputError:
        return InputError(
            f"the team has changed since this turn of session {self._session.id} began: "
            "restore its members and its mode, or give a new prompt"
        )
