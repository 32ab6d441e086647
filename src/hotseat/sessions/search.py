"""What a search of sessions matches, and the excerpt that shows it. There is no I/O here.

A query's word matches the words that begin with it, whatever their case and accents. A very short
one, or one with a digit, matches only itself. In a script without spaces it matches anywhere.

Stores hold these terms, so a change to them needs a migration that builds the index again.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from hotseat.core.errors import InputError
from hotseat.core.terms import folded_words, index_terms, is_unspaced
from hotseat.core.text import printable_line
from hotseat.sessions.codec import Record
from hotseat.sessions.snapshot import Snapshot
from hotseat.sessions.titles import texts_in

Span = tuple[int, int]

_LONGEST_TEXT = 100_000  # characters: the rest of a prompt or a reply is not searched
_LONGEST_QUERY = 200
_SHORTEST_TERM, _LONGEST_TERM = 3, 12  # letters of a word's beginning
_PARTICLES = 3  # letters that Arabic and Hebrew may join to the front of a word
_BEFORE, _AFTER = 30, 70  # characters around a match
_DIGIT = re.compile(r"\d")
_CHUNK = re.compile(r"[^\s!-/:-@\[-`{-~]+")  # between white space and ASCII punctuation


@dataclass(frozen=True)
class SessionMatch:
    """A session that a search has found, at its newest `snapshot`.

    `excerpt` is one line from its text, and `spans` has the start and the end of each matching word
    in that line.
    """

    snapshot: Snapshot
    excerpt: str
    spans: tuple[Span, ...]


def searched_texts(record: Record) -> list[str]:
    return [text[:_LONGEST_TEXT] for _, text in texts_in(record) if text]


def terms_in(text: str) -> set[str]:
    """The terms that a text is indexed under."""
    terms: set[str] = set()
    for word in set(folded_words(text)):
        if is_unspaced(word):
            terms.update(index_terms(word))
            continue
        if _is_exact(word):
            terms.add(word[:_LONGEST_TERM])
        for stem in _stems(word):
            longest = min(len(stem), _LONGEST_TERM)
            terms.update(stem[:length] for length in range(_SHORTEST_TERM, longest + 1))
    return terms


def query_words(query: str) -> dict[str, set[str]]:
    """A query's words, each with the terms of every text that it matches."""
    if not isinstance(query, str) or len(query) > _LONGEST_QUERY:
        raise InputError(f"a search is a text of at most {_LONGEST_QUERY} characters")
    if not (words := folded_words(query)):
        raise InputError("there is nothing to search for: give a word or a number")
    return {
        word: set(index_terms(word)) if is_unspaced(word) else {word[:_LONGEST_TERM]}
        for word in words
    }


def passage_with(word: str, text: str) -> str | None:
    """The part of a text around a word's first match, on one line, or None if it has none."""
    if not (_matches(word, text) and (span := next(_spans([word], text), None))):
        return None
    start, end = max(span[0] - _BEFORE, 0), span[1] + _AFTER
    if start:
        start = max(start, text.find(" ", start, span[0]))
    if end < len(text) and (space := text.rfind(" ", span[1], end)) > 0:
        end = space
    return f"{'…' if start else ''}{printable_line(text[start:end])}{'…' if text[end:] else ''}"


def match_of(snapshot: Snapshot, words: Collection[str], passages: Sequence[str]) -> SessionMatch:
    excerpt = " … ".join(passages).replace("… …", "…").replace("… …", "…")
    return SessionMatch(snapshot, excerpt, tuple(_spans(words, excerpt)))


def _is_exact(word: str) -> bool:
    return len(word) < _SHORTEST_TERM or bool(_DIGIT.search(word))


def _stems(word: str) -> list[str]:
    """A word up to its first digit, and in a right-to-left script what is left of that without each
    possible particle."""
    letters = _DIGIT.split(word, maxsplit=1)[0]
    is_right_to_left = unicodedata.bidirectional(word[0]) in ("R", "AL")
    return [letters[at:] for at in range(_PARTICLES + 1)] if is_right_to_left else [letters]


def _matches(word: str, text: str) -> bool:
    holders = (one for one in folded_words(text) if word in one)
    if is_unspaced(word):
        return any(holders)
    if _is_exact(word):
        return word in holders
    return any(stem.startswith(word) for one in holders for stem in _stems(one))


def _spans(words: Collection[str], text: str) -> Iterator[Span]:
    """Where words match in a text, in order and without overlap."""
    end = 0
    for chunk in _CHUNK.finditer(text):
        found = (_narrowed(word, chunk[0]) for word in words if _matches(word, chunk[0]))
        for start, stop in sorted(found):
            if chunk.start() + stop > end:
                yield max(chunk.start() + start, end), (end := chunk.start() + stop)


def _narrowed(word: str, chunk: str) -> Span:
    """The characters of a chunk that fold to a word. Folding changes lengths, so they are found by
    bisection."""

    def holds(start: int, end: int) -> bool:
        return any(word in one for one in folded_words(chunk[start:end]))

    end = bisect_left(range(len(chunk)), True, key=lambda at: holds(0, at))
    start = bisect_left(range(end), True, key=lambda at: not holds(at, end)) - 1
    while end < len(chunk) and unicodedata.category(chunk[end])[0] == "M":
        end += 1
    return start, end
