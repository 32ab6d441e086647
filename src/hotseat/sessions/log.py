"""What a session's log holds. Whatever happens next is derived from these entries alone."""

from collections.abc import Iterable
from dataclasses import dataclass

from hotseat.core.events import FinishReason
from hotseat.core.messages import Message


@dataclass(frozen=True, slots=True)
class Asked:
    """A run's input. In a team it cues `speaker`, and covers `heard` entries of that log."""

    message: Message
    speaker: str = ""
    heard: int = 0


@dataclass(frozen=True, slots=True)
class Replied:
    """A model's reply."""

    message: Message
    finish_reason: FinishReason


@dataclass(frozen=True, slots=True)
class Step:
    """A mode's decision: these members speak now, at once, and those will follow."""

    speakers: tuple[str, ...]
    round: int
    upcoming: tuple[str, ...] = ()
    hears_others: bool = True


@dataclass(frozen=True, slots=True)
class Answer:
    """What one member of a team said in one round, counted from 1."""

    speaker: str
    round: int
    text: str
    finish_reason: FinishReason


@dataclass(frozen=True, slots=True)
class Ended:
    """The end of a run."""

    finish_reason: FinishReason
    error: str | None = None


Entry = Asked | Replied | Step | Answer | Ended


def standing(log: Iterable[Entry]) -> dict[int, Entry]:
    """The entries that later turns build on, by their places in the log.

    An input that was rejected and never answered is left out: were it sent again with every later
    turn, one oversized file would end a conversation for good.
    """
    kept: dict[int, Entry] = {}
    unanswered = None
    for place, entry in enumerate(log):
        kept[place] = entry
        match entry:
            case Asked():
                unanswered = place
            case Replied() | Answer():
                unanswered = None
            case Ended(FinishReason.REJECTED) if unanswered is not None:
                del kept[unanswered]
                unanswered = None
    return kept
