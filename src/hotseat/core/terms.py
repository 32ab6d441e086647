"""Search terms: what a text in any script is indexed under, and what a query looks for.

Terms are character n-grams, so that inflections and compounds match with no dictionary and no
knowledge of the language. None holds white space or ASCII punctuation, so a list of them that is
joined by spaces passes unchanged through the `ascii` tokenizer of SQLite's FTS5.
"""

import re
import unicodedata
from functools import lru_cache

VERSION = f"1 {unicodedata.unidata_version}"
"""Changes whenever the same text would give other terms, so that an index must be built again."""

_CJK = "\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"  # kana, Han, Hangul
_SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
_UNSPACED = re.compile(f"([{_CJK}]+)|([{_SOUTHEAST_ASIAN}]+)")
# Accents, Hebrew points, Arabic vowel signs, joiners and the like, which writers use or not.
_OPTIONAL = re.compile(
    "[\u00ad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\u0670\u093c"
    "\u200c\u200d\u2060\ufe00-\ufe0f]"
)
# Letters that are typed for one another: four of Arabic and Persian, and Turkish dotless i.
_VARIANTS = str.maketrans("\u0629\u0649\u06cc\u06a9\u0131", "\u0647\u064a\u064a\u0643i")
_EDGE = "·"  # marks the start and the end of a word
_GRAM = 4
_MAX_WEIGHT = 8
_LONGEST_WORD = 64  # characters: the rest of a longer one is left out

# Words that say nothing of a query's subject. In other languages their frequency ranks them low.
_STOP_WORDS_TEXT = """
    a about an and any are as at be been but by can could did do does for from had has have he her
    his how i if in into is it its me my not of on or our please s she should so t tell than that
    the their them then there these they this to was we were what when where which who whom why
    will with would you your
    das dem den der des ein eine einen ich im ist mit sind und von wann welche wer wie wo zu
    de du el en es est et je la las le les los que qui un una une
    的 了 是 在 我 你 他 她 们 这 那 有 和 吗 呢 什 么 哪 谁 个 一 不
"""
_STOP_WORDS = frozenset(_STOP_WORDS_TEXT.split())


class _Folding(dict[int, str]):
    """A table for `str.translate` that keeps what words are made of, filled as it is used."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if _OPTIONAL.match(character):
            self[code] = ""
        elif character.isdecimal():
            self[code] = str(unicodedata.decimal(character))
        elif unicodedata.category(character)[0] in "LNM":
            self[code] = character.translate(_VARIANTS)
        else:
            self[code] = " "
        return self[code]


_FOLDING = _Folding()


def folded_words(text: str) -> list[str]:
    """A text's words, without case or accents. A run of a script that has no spaces is one word."""
    folded = unicodedata.normalize("NFKD", text).casefold().translate(_FOLDING)
    if not folded.isascii():
        folded = _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", folded))
    return folded.split()


def is_unspaced(word: str) -> bool:
    """Whether a folded word is a run of a script in which a space does not end each word."""
    return bool(_UNSPACED.match(word))


def ngrams(word: str, size: int) -> list[str]:
    """Each run of `size` characters in a word, or the word itself if it is shorter."""
    return [word[at : at + size] for at in range(max(len(word) - size + 1, 1))]


def index_terms(text: str) -> list[str]:
    """The terms of a text, as often as they occur."""
    return [term for word in folded_words(text) for term in _terms_of(word)]


def query_terms(query: str) -> list[tuple[str, ...]]:
    """The terms of each word of a query. Stop words are left out, unless there are no others.

    Where a script has no spaces, each term counts as a word.
    """
    return keyword_terms(query) or [*dict.fromkeys(map(_terms_of, folded_words(query)))]


def keyword_terms(query: str) -> list[tuple[str, ...]]:
    """Like `query_terms`, but always without stop words."""
    words: list[tuple[str, ...]] = []
    for word in folded_words(query):
        if is_unspaced(word):
            words += [(term,) for term in _terms_of(word) if not _STOP_WORDS.issuperset(term)]
        elif word not in _STOP_WORDS:
            words.append(_terms_of(word))
    return [*dict.fromkeys(words)]


def weight(term: str) -> int:
    """How often a query's term counts: a word that is kept whole, as its n-grams would together."""
    return min(max(len(term) - 1, 1), _MAX_WEIGHT) if any(map(str.isdigit, term)) else 1


def _terms_of(word: str) -> tuple[str, ...]:
    if word.isascii() or not (run := _UNSPACED.match(word)):
        return _spaced_terms(word[:_LONGEST_WORD])
    shortest = 1 if run[1] else 2
    longer = ngrams(word, shortest + 1) if len(word) > shortest else []
    return (*ngrams(word, shortest), *longer)


@lru_cache(1 << 14)
def _spaced_terms(word: str) -> tuple[str, ...]:
    """A word's n-grams. One with a digit stays whole, since a number that is near is no match."""
    if any(map(str.isdigit, word)):
        return (word,)
    return tuple(ngrams(f"{_EDGE}{word}{_EDGE}", _GRAM))
