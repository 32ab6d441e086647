"""Puts together the tool calls of a reply that is streamed in OpenAI's format."""

import re
from dataclasses import dataclass, field

from hotseat.core.events import ToolDelta
from hotseat.core.messages import Json, ToolCall
from hotseat.wire.arguments import read_call
from hotseat.wire.chunks import MalformedError, Text, label, part, spelt

_Index = int | str | None
_MARK = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


@dataclass
class _Draft:
    """A call that is still arriving."""

    index: _Index
    id: str = ""
    name: str = ""
    arguments: Text = field(default_factory=Text)
    _scanned: int = 0  # pieces
    _depth: int | None = None  # until a bracket opens
    _quoted: bool = False
    _escape: str = ""  # a backslash that ended a piece

    def is_whole(self) -> bool:
        """Whether its brackets have closed. However often it is asked, it scans a piece once."""
        pieces = self.arguments.pieces
        fresh, self._escape = self._escape + "".join(pieces[self._scanned :]), ""
        self._scanned = len(pieces)
        for mark in _MARK.findall(fresh):
            if mark == "\\":
                self._escape = mark
            elif mark == '"':
                self._quoted = not self._quoted
            elif not self._quoted and mark[0] != "\\":
                self._depth = (self._depth or 0) + (1 if mark in "{[" else -1)
        return self._depth == 0


class CallsReader:
    """Servers number every call 0 or not at all, and leave out, repeat or renew its id and name."""

    def __init__(self) -> None:
        self._drafts: list[_Draft] = []
        # The place of the last call with an index and an id. None and "" stand for any.
        self._latest: dict[tuple[_Index, str], int] = {}

    def calls(self, *, cut: bool) -> tuple[ToolCall, ...]:
        calls: dict[str, ToolCall] = {}
        for draft in self._drafts:
            id = "" if draft.id in calls else draft.id
            call = read_call(draft.name, str(draft.arguments), id, cut=cut)
            calls[call.id] = call
        return tuple(calls.values())

    def read(self, piece: Json) -> ToolDelta:
        function, index = part(piece, "function", dict), piece.get("index")
        if not isinstance(index, _Index):
            raise MalformedError("the `index` of a call is not a number")
        id, name, given = label(piece, "id"), label(function, "name"), function.get("arguments")
        text = spelt(given) if isinstance(given, dict | list) else part(function, "arguments", str)
        place = self._continued(index, id, name, text)
        if place is None:
            place = len(self._drafts)
            self._drafts.append(_Draft(index))
        draft = self._drafts[place]
        draft.id, draft.name = draft.id or id, draft.name or name
        for key in ((draft.index, draft.id), (draft.index, ""), (None, draft.id), (None, "")):
            self._latest[key] = max(place, self._latest.get(key, 0))
        return ToolDelta(place, draft.name, draft.arguments.add(text))

    def _continued(self, index: _Index, id: str, name: str, arguments: str) -> int | None:
        """The place of the call that a piece belongs to, unless it begins one."""
        place = self._latest.get((index, id), self._latest.get((index, "")))
        if place is not None and name and (draft := self._drafts[place]).name:
            other = name != draft.name or (id and draft.id and id != draft.id)
            trails = arguments.isspace() or (not arguments and id and id == draft.id)
            if other or (not trails and draft.is_whole()):
                return None
        return place
