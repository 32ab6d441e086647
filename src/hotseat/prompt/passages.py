"""Passages: the excerpts of a user's files that a search finds, and how a model is shown them."""

from collections.abc import Iterable
from dataclasses import dataclass

from hotseat.core.text import fenced, one_line


@dataclass(frozen=True, slots=True)
class Passage:
    """An excerpt of a `file`, or of a note, and its `place` there, such as "page 3"."""

    file: str
    place: str
    text: str
    is_note: bool = False


def passages_text(passages: Iterable[Passage]) -> str:
    """The passages, each under its file and place. Fences keep them apart from the prompt."""
    return "\n\n".join(map(_passage_text, passages))


def _passage_text(passage: Passage) -> str:
    if passage.is_note:
        return f"Note {one_line(passage.file)}:\n{fenced(passage.text)}"
    return f"Passage {one_line(passage.file)}, {one_line(passage.place)}:\n{fenced(passage.text)}"
