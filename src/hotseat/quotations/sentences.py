"""Chooses the sentences of the sources that a model may have meant to quote."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import nlargest
from math import log, sqrt

from hotseat.core.terms import index_terms
from hotseat.core.text import one_line
from hotseat.quotations.matching import is_long_enough
from hotseat.quotations.sources import Source

# The end of a sentence or of a paragraph, a mark or a heading, or the start of an item or a row.
_BREAK = re.compile(
    r"""(?<=[.!?\u061f\u0964])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No)\.)\s+(?![a-z\s])
    | (?<=[。\uff01\uff1f]) | \n[ \t]*\n
    | ^\[[^\n]*\]$ | ^\#+[ ][^\n]* | ^[ \t]*[-*>|•][ ]""",
    re.MULTILINE | re.VERBOSE,
)
_LONGEST = 500  # characters, past which a sentence is taken in pieces
_PIECE = re.compile(rf"\S(?:.{{0,{_LONGEST}}}(?= |$)|.{{{_LONGEST}}})")
_MAX_CLAIMS = 24
_FOR_A_CLAIM = 3
_NEARLY_AS_CLOSE = 0.75
_LEAST_SHARED = 0.4  # of a claim's terms, below which a sentence has nothing to do with it


def sentences_of(text: str) -> Iterator[str]:
    """Yield those sentences of a text that are long enough to quote, each on one line."""
    for sentence in _BREAK.split(text):
        yield from filter(is_long_enough, _PIECE.findall(one_line(sentence)))


def closest_sentences(claims: Sequence[str], sources: Sequence[Source]) -> dict[str, list[str]]:
    """For each of the first claims, the few sentences that are most like it, the best first.

    A term counts for more, the fewer sentences have it.
    """
    if not (wanted := {claim: set(index_terms(claim)) for claim in claims[:_MAX_CLAIMS]}):
        return {}
    all_wanted, frequency = set[str]().union(*wanted.values()), Counter[str]()
    candidates: list[tuple[str, Source, set[str], float]] = []
    for source in sources:
        for sentence in dict.fromkeys(sentences_of(source.text)):
            terms = set(index_terms(sentence))
            if shared := terms & all_wanted:
                frequency.update(shared)
                candidates.append((sentence, source, shared, sqrt(len(terms))))
    weight = {term: log(1 + len(candidates) / count) for term, count in frequency.items()}

    def closest(terms: set[str]) -> list[str]:
        scored = (
            (sum(weight[term] for term in sorted(shared & terms)) / size, sentence, source)
            for sentence, source, shared, size in candidates
            if len(shared & terms) >= _LEAST_SHARED * len(terms)
        )
        best = nlargest(_FOR_A_CLAIM, scored, key=lambda one: one[0])
        return [
            sentence
            for score, sentence, source in best
            if score > _NEARLY_AS_CLOSE * best[0][0] and source.find(sentence)
        ]

    return {claim: closest(terms) for claim, terms in wanted.items()}
