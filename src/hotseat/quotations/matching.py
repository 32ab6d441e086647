"""Finds a quotation in a text. White space and typography may differ, but no word or number."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import regex

from hotseat.core.text import one_line
from hotseat.documents.marks import INSERTIONS, REMOVALS, enclosed_pattern, opening_pattern

MIN_WORDS = 4
_MIN_LETTERS = 15
_NEAR = 2000  # characters, within which what stands beside a match is looked for past any marks
_DASHES = "-—―"

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}\u30fc]"
_BREAK = "\0"  # stands for a hyphen at the end of a line, and the white space after it
_HIDDEN = "\1"  # stands for a mark, such as a tracked change, which may be inside a word
_WALL = "\2"  # stands for text that no quotation may reach into
_IN_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}\x00]--{_UNSPACED}]"
_NUMERAL = "[\\d\u3007零一二两三四五六七八九十百千万萬亿億]"
_LETTER = regex.compile(_IN_WORD, regex.V1)
_WORD = regex.compile(rf"{_IN_WORD}+|{_UNSPACED}{{1,2}}", regex.V1)
_NUMBER = re.compile(r"\d+(?:[.,:/\u066b\u066c]\d+)*")
# A quotation that began or ended here would turn "non-refundable" or "1,500" into something else.
_INSIDE_A_WORD = regex.compile(
    rf"""(?<={_IN_WORD})(?=[-']?{_IN_WORD}) | (?<={_IN_WORD}[-'])(?={_IN_WORD}) | (?=\p{{M}})
    | (?<=\d)(?=[.,:/^*\u066b\u066c]\d|\s?%|\s\d{{3}}\b)
    | (?<=\d[,:/^*\u066b\u066c]|[\-+.<>≤≥])(?=\d)
    | (?<=\d\s)(?=\d{{3}}\b) | (?<={_NUMERAL})(?={_NUMERAL})""",
    regex.V1 | regex.VERBOSE,
)
# One that began or ended here would lose a "not" or a "million". A line may end in "No" as an
# answer, so a capital on the next line begins something new.
_AFTER_A_NEGATION = regex.compile(
    r"""(?<=\b(?i:no|not|never|nor|neither|cannot|without|\w+n't|nicht|nie|kein(?:e[mnrs]?)?|ohne
        |ne|non|pas|jamais|aucune?|sans|nunca|não|niet|geen|не|без)
        (?:[ ]+|[ ]*\n[ ]*(?!\p{Lu})))
    | (?<=[不未无無非没沒勿]\n?)""",
    regex.VERBOSE,
)
_BEFORE_A_QUALIFIER = regex.compile(
    r"""[ ]*\n?[ ]*(?:(?:not|never|nicht|niet|pas|hundred|thousand|percent|per[ ]cent
    |[Mm]illi(?:on|ard)\w*|[bt]r?illion)\b|ない|ません)""",
    regex.VERBOSE,
)

_INVISIBLE = re.compile("[\0-\2\u00ad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_LIGATURE = re.compile("[\ufb00-\ufb06\u0132\u0133\u2026]")
_PLAIN = str.maketrans(
    # Full-width forms, but for the brackets, which must not be taken for those of a mark.
    {chr(code): chr(code - 0xFEE0) for code in {*range(0xFF01, 0xFF5F)} - {0xFF3B, 0xFF3D}}
    | dict.fromkeys('"\u2018\u2019\u201a\u02bc\u00b4“”„«»\u2039\u203a「」『』\uff02', "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
)
_HYPHENATION = re.compile(r"(?<=[^\W\d_])-[^\S\n]*\n\s*+(?=[^\W\d_])")
# The marks of `documents/marks.py` that may stand in a sentence, and are no part of it, and then
# Markdown's for what is struck out and for the two ends of a link.
_EDITING = re.compile(
    rf"""(?-x:{enclosed_pattern(REMOVALS)}|{opening_pattern(INSERTIONS)})
    | \[\^\w{{1,9}}\] | \[(?:page|slide)[ ][^][\n]{{1,30}}\]
    | (?<!~)~~(?!\s)(?:[^~\n]|\n(?!\n))++~~ | \[(?=[^][]*+\]\([^()\s]*+\)) | \]\([^()\s]*+\)""",
    re.VERBOSE,
)
_COMMENT = re.compile(f"({enclosed_pattern('comment')})")
# These may be quoted, and may also stand between the lines of a sentence.
_ASIDE = re.compile(
    enclosed_pattern("highlighted|marked for redaction|image|form field (?:(?!: ).){0,500}+")
    + r"|\[image]"
)
_LAYOUT = re.compile(r"^(?:>(?![\d=])[ ]?)+|[^\S \n]", re.MULTILINE)
# Markdown's emphasis and escapes. Between two digits, the same signs are a product or a separator.
_EMPHASIS = re.compile(r"(?<!\d)[*_`]++|[*_`]++(?!\d)|\\(?=[^\w\s\\])")
_ENDS = re.compile(r"^(?:[ ']|\.{2,})+|(?<![ '.,;:!?。、])[ '.,;:!?。、]+$")


def is_long_enough(quotation: str) -> bool:
    """Whether finding a quotation would prove anything. Two Chinese characters count as a word."""
    words = _WORD.findall(quotation)
    letters = sum(len(word) if _LETTER.match(word) else 2 * len(word) for word in words)
    return len(words) >= MIN_WORDS and letters >= _MIN_LETTERS


class SearchableText:
    """A source's text, in which quotations are looked for."""

    def __init__(self, text: str) -> None:
        self._original = text

    @cached_property
    def text(self) -> str:
        """The text that offsets refer to. It has the same lines, and no ligatures."""
        text = _INVISIBLE.sub("", self._original.replace("\u00ad\n", "-\n"))
        text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
        return unicodedata.normalize("NFC", text)

    def find(self, quotation: str) -> tuple[int, int] | None:
        """Return the first span that has a quotation's words, or None.

        Only the case of its first letter and the punctuation at its ends may differ. Text that a
        tracked change has deleted is no part of the document.
        """
        wanted = SearchableText(quotation)
        # A model may have copied marks, but may not put words of its own in them.
        marks = [
            one_line(m[0]) for kind in (_EDITING, _COMMENT) for m in kind.finditer(wanted.text)
        ]
        plain = wanted._readings[0].replace(_HIDDEN, "").replace("\n", " ")
        if not (words := _ENDS.sub("", plain)):
            return None
        for reading in self._readings:
            for start, end in _spans(words, reading):
                near = one_line(self.text[max(start - len(quotation), 0) : end + len(quotation)])
                if all(mark in near for mark in marks):
                    return start, end
        return None

    def is_in_a_comment(self, start: int) -> bool:
        """Whether the span that was found at an offset is in a comment on the document."""
        return self._readings[0][start] == _HIDDEN

    @cached_property
    def _readings(self) -> list[str]:
        """`text` without typography or marks, then without asides too, then its comments alone.

        Every character keeps its offset.
        """
        text = _EDITING.sub(_hide, self.text.translate(_PLAIN))
        text = _HYPHENATION.sub(lambda found: _BREAK * len(found[0]), text)
        text = _LAYOUT.sub(lambda found: " " * len(found[0]), text)
        text = _EMPHASIS.sub(_hide, text)
        readings = [_COMMENT.sub(_hide, text)]
        if _ASIDE.search(readings[0]):
            readings.append(_ASIDE.sub(_hide, readings[0]))
        if len(parts := _COMMENT.split(text)) > 1:  # every second one is a comment
            readings.append("".join(p if at % 2 else _WALL * len(p) for at, p in enumerate(parts)))
        return [re.sub("[]\uff3d]", _HIDDEN, one).replace("\uff3b", "[") for one in readings]


def _hide(found: re.Match[str]) -> str:
    return _HIDDEN * len(found[0])


def _spans(words: str, reading: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of a text that have some words, and whose ends change no meaning."""
    pattern, numbers, start = re.compile(_pattern(words)), _NUMBER.findall(words), 0
    while match := pattern.search(reading, start):
        same_numbers = _NUMBER.findall(match[0].replace(_HIDDEN, "")) == numbers
        if same_numbers and not _is_badly_cut(reading, *match.span()):
            yield match.span()
        start = match.start() + 1


def _is_badly_cut(reading: str, start: int, end: int) -> bool:
    for at, beside in (start, _AFTER_A_NEGATION), (end, _BEFORE_A_QUALIFIER):
        before = reading[max(at - _NEAR, 0) : at].replace(_HIDDEN, "")
        around = before + reading[at : at + _NEAR].replace(_HIDDEN, "")
        if _INSIDE_A_WORD.match(around, len(before)) or beside.match(around, len(before)):
            return True
    return False


def _pattern(words: str) -> str:
    """The expression that matches one reading's words in another."""
    units = re.findall(f"( *)([{_DASHES}]+|[^ ])", words.replace(_BREAK, ""))
    first = units[0][1]
    parts = [f"(?i:{first})" if first.isalpha() else _unit_pattern(first)]
    if first[0] in _DASHES:  # or a long rule would be read again from each of its dashes
        parts.insert(0, f"(?<![{_DASHES}{_BREAK}])")
    for (_, before), (space, unit) in pairwise(units):
        if not (_LETTER.match(before) and _LETTER.match(unit)):
            gap = f"[ \n{_HIDDEN}]*+" if unit[0] in _DASHES else f"[ \n{_HIDDEN}{_BREAK}]*+"
        else:
            gap = f"{_HIDDEN}*+[ \n][ \n{_HIDDEN}]*+" if space else f"[{_HIDDEN}{_BREAK}]*+"
        parts += [gap, _unit_pattern(unit)]
    return "".join(parts)


def _unit_pattern(unit: str) -> str:
    return f"[{_DASHES}{_BREAK}]++" if unit[0] in _DASHES else re.escape(unit)
