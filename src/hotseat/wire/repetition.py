"""Notices a reply that has begun to repeat itself, and so would never end."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from hotseat.core.events import Delta, ToolDelta
from hotseat.core.messages import ToolCall
from hotseat.wire.json import dumps

MAX_SAME_CALLS = 16  # in one reply
# How many characters must be one piece over and over. A table or a file may rightly have many rows
# that are the same, and so has longer.
_PROSE_RUN, _ANY_RUN = 6_000, 32_000
_MIN_REPEATS = 12
_CHECK_EVERY = 500  # characters
_DATA_MARK = re.compile(r"[|\t]|\\n|\w[,;]\w")


class RepetitionDetector:
    """Watches the deltas of one reply."""

    def __init__(self) -> None:
        self._channel: str | int = ""  # a kind of delta, or the index of a call
        self._tail = ""
        self._unchecked: list[str] = []
        self._unchecked_length = 0
        self._calls: defaultdict[int, list[str]] = defaultdict(list)
        self._finished_calls: Counter[str] = Counter()

    def loops(self, delta: Delta) -> bool:
        """Add a delta, and return whether the reply is now in a loop."""
        is_call = isinstance(delta, ToolDelta)
        channel = delta.index if isinstance(delta, ToolDelta) else delta.type
        text = delta.arguments if isinstance(delta, ToolDelta) else delta.text
        if isinstance(delta, ToolDelta) and self._repeats_a_call(delta):
            return True
        if channel != self._channel:
            self._channel, self._tail, self._unchecked, self._unchecked_length = channel, "", [], 0
        self._unchecked.append(text)
        self._unchecked_length += len(text)
        if self._unchecked_length < _CHECK_EVERY:
            return False
        self._tail = "".join([self._tail, *self._unchecked])[-_ANY_RUN:]
        self._unchecked, self._unchecked_length = [], 0
        if not (piece := _repeated_piece(self._tail, _PROSE_RUN)) or is_call or _is_data(piece):
            return bool(_repeated_piece(self._tail, _ANY_RUN))
        return True

    def _repeats_a_call(self, delta: ToolDelta) -> bool:
        """Whether a delta begins a call, after one that has been made too often."""
        if delta.index not in self._calls:
            self._calls[delta.index].append(delta.name)
            if before := "".join(self._calls.get(delta.index - 1, ())):
                self._finished_calls[before] += 1
                if self._finished_calls[before] > MAX_SAME_CALLS:
                    return True
        self._calls[delta.index].append(delta.arguments)
        return False


def repeats_a_call(calls: Iterable[ToolCall]) -> bool:
    """Whether a finished reply makes the same call too often."""
    counts = Counter((call.name, dumps(call.arguments)) for call in calls if not call.fault)
    return max(counts.values(), default=0) > MAX_SAME_CALLS


def _repeated_piece(text: str, run: int) -> str:
    """The piece of which a text's last `run` characters are many copies, or ""."""
    end = text[-run:]
    period = end.find(end[: run - run // _MIN_REPEATS], 1) if len(end) == run else -1
    return end[:period] if period > 0 and end[period:] == end[:-period] else ""


def _is_data(piece: str) -> bool:
    """Whether a piece is like a table's row, or a line of a file within JSON, and unlike prose."""
    has_marks = bool(_DATA_MARK.search(piece * 2))  # a piece may begin anywhere, even in a mark
    return has_marks or sum(map(str.isalpha, piece)) < len(piece) / 3
