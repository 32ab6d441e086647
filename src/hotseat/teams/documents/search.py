"""What bears on a later prompt, out of documents and findings that are too long to show whole."""

from collections.abc import Iterator, Mapping, Sequence

from hotseat.core.messages import Message
from hotseat.prompt.attachments import Attachment
from hotseat.prompt.layout import task_message
from hotseat.sessions.entries import Answer, Asked, Entry, Observed
from hotseat.teams.documents import division
from hotseat.teams.documents.pages import Pages
from hotseat.teams.wording import relevance

_PASSAGES = 4  # about so many are shown


class Shelf:
    """The documents of a team's log. Passages and findings each get a third of a part's room."""

    def __init__(self, entries: Mapping[int, Entry]) -> None:
        self._entries = entries
        self._room = 0
        self._found: dict[int, list[Message]] = {}
        for entry in entries.values():
            if isinstance(entry, Observed) and entry.name == division.NAME:
                self._room = max(entry.value["size"] // 3, 8 * _PASSAGES)

    def passages(self, place: int, prompt: str) -> list[Message]:
        """For the prompt at that place, from the documents before it."""
        if self._room and place not in self._found:
            passages = [*self._passages(place)]
            best = _best(passages, relevance([p.text for p in passages], prompt), self._room)
            self._found[place] = [task_message("", best)] if best else []
        return self._found.get(place, [])

    def findings(self, reader: str | None, prompt: str) -> list[Message]:
        """Those of one reader, or else of all."""
        findings = [
            Attachment(f"{entry.speaker}'s findings in {entry.metadata['part']}", entry.text)
            for entry in self._entries.values()
            if isinstance(entry, Answer) and entry.ok and "part" in entry.metadata
            if reader in (None, entry.speaker)
        ]
        scores = [1 + score for score in relevance([found.text for found in findings], prompt)]
        best = _best(findings, scores, self._room)
        rest = len(findings) - len(best)
        note = f"The findings in {rest} more parts are left out, for lack of room." * bool(rest)
        return [task_message(note, best)] if findings else []

    def _passages(self, before: int) -> Iterator[Attachment]:
        for place, entry in self._entries.items():
            if isinstance(entry, Asked) and place < before:
                for document in entry.documents:
                    yield from Pages(document).passages(self._room // _PASSAGES)


def _best(texts: Sequence[Attachment], scores: Sequence[float], room: int) -> list[Attachment]:
    """As many of those that score as fit, in their own order."""
    chosen = []
    for at in sorted(range(len(texts)), key=lambda at: -scores[at]):
        if scores[at] and (size := len(texts[at].name) + len(texts[at].text)) <= room:
            chosen.append(at)
            room -= size
    return [texts[at] for at in sorted(chosen)]
