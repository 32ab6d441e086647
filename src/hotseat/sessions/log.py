"""One log, and what is derived from it as it grows, so that no step has to read it all."""

from hotseat.core.events import FinishReason
from hotseat.sessions.entries import (
    Added,
    Answer,
    Asked,
    Ended,
    Entry,
    Replaced,
    Replied,
    Withdrawn,
)
from hotseat.sessions.history import History
from hotseat.sessions.progress import Progress


class Log:
    """`standing` has the entries that later turns build on, by their places, and `turn` those of
    them from the last input on.

    A turn that was rejected and never answered does not stand: were its input sent again with every
    later one, one oversized file would end a conversation for good.
    """

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._unanswered: int | None = None
        self._derive({})

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        reason = entry.finish_reason if isinstance(entry, Ended) else None
        if reason is FinishReason.PAUSED:  # a member has answered, though only with a call
            self._unanswered = None
        if reason is FinishReason.REJECTED and self._unanswered is not None:
            self._withdraw(self._unanswered)
        elif isinstance(entry, Withdrawn):
            self._withdraw(entry.place)
        elif isinstance(entry, Replaced):
            self._note(len(self.entries) - 1, self.history.spelt_out(entry))
        else:
            self._note(len(self.entries) - 1, entry)

    def _withdraw(self, start: int) -> None:
        self._derive({place: kept for place, kept in self.standing.items() if place < start})

    def _derive(self, standing: dict[int, Entry]) -> None:
        self.standing: dict[int, Entry] = {}
        self.turn: dict[int, Entry] = {}
        self.asked: Asked | None = None
        self.inputs = 0
        self.history, self.progress = History(), Progress()
        for place, entry in standing.items():
            self._note(place, entry)
        self._unanswered = None

    def _note(self, place: int, entry: Entry) -> None:
        if isinstance(entry, Asked):
            self.turn, self.asked, self.progress = {}, entry, Progress()
            self.inputs += 1
            self._unanswered = place
        elif isinstance(entry, Replied | Added | Replaced) or (
            isinstance(entry, Answer) and entry.ok
        ):
            self._unanswered = None
        self.standing[place] = self.turn[place] = entry
        self.history.note(entry)
        self.progress.note(entry)
