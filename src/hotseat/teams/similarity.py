"""A measure of how alike texts are by their shared words, for any writing system."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

from hotseat.core.terms import folded_words, is_unspaced, ngrams


def overlap(texts: Sequence[str]) -> float:
    """Return the share of words that two texts have in common, averaged over all pairs."""
    return fmean(len(a & b) / (len(a | b) or 1) for a, b in combinations(map(_words, texts), 2))


def _words(text: str) -> set[str]:
    """Return a text's words, or its pairs of characters where the script has no spaces."""
    split = (ngrams(word, 2) if is_unspaced(word) else [word] for word in folded_words(text))
    return {word for words in split for word in words}
