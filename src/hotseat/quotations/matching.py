"""Finds a quotation in a text. White space and typography may differ, but no word or number."""

import re
import unicodedata
from functools import cached_property
from itertools import pairwise

import regex

MIN_WORDS = 4
_MIN_LETTERS = 15

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}\u30fc]"
_BREAK = "\0"  # stands for a hyphen at the end of a line, and the white space after it
_IN_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}\x00]--{_UNSPACED}]"
_NUMERAL = "[\\d\u3007零一二两三四五六七八九十百千万萬亿億]"
_LETTER = regex.compile(_IN_WORD, regex.V1)
_WORD = regex.compile(rf"{_IN_WORD}+|{_UNSPACED}{{1,2}}", regex.V1)
_NUMBER = re.compile(r"\d+(?:[.,:/]\d+)*")
# A quotation that began or ended here would turn "non-refundable" or "1,500" into something else.
_INSIDE_A_WORD = regex.compile(
    rf"""(?<={_IN_WORD})(?=[-']?{_IN_WORD}) | (?<={_IN_WORD}[-'])(?={_IN_WORD}) | (?=\p{{M}})
    | (?<=\d)(?=[.,:/]\d|[ ]?%|[ ]\d{{3}}\b) | (?<=\d[,:/]|[\-+.<>≤≥])(?=\d)
    | (?<=\d[ ])(?=\d{{3}}\b) | (?<={_NUMERAL})(?={_NUMERAL})""",
    regex.V1 | regex.VERBOSE,
)

_INVISIBLE = re.compile("[\0\u00ad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_LIGATURE = re.compile("[\ufb00-\ufb06\u0132\u0133\u2026]")
_PLAIN = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full-width forms
    | dict.fromkeys('"\u2018\u2019\u201a\u02bc\u00b4“”„«»\u2039\u203a「」『』\uff02', "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
)
_HYPHENATION = re.compile(r"(?<=[^\W\d_])-[^\S\n]*\n\s*+(?=[^\W\d_])")
# What the readers of documents and Markdown put between the words of a sentence.
_LAYOUT = re.compile(
    r"""\[(?:page|slide)[ ][^][\n]{1,30}\] | \[\^\w{1,9}\] | \[inserted: | ^(?:>[ ]?)+
    | [^\S ] | [*_`\]]""",
    re.MULTILINE | re.VERBOSE,
)
_DELETION = re.compile(r"\[deleted:[^][]*\]")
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
        if not (wanted := _ENDS.sub("", SearchableText(quotation)._folded)):
            return None
        pattern, numbers, start = re.compile(_pattern(wanted)), _NUMBER.findall(wanted), 0
        while match := pattern.search(self._folded, start):
            cut = any(_INSIDE_A_WORD.match(self._folded, end) for end in match.span())
            if not cut and _NUMBER.findall(match[0]) == numbers:
                return match.span()
            start = match.start() + 1
        return None

    @cached_property
    def _folded(self) -> str:
        """`text` without its typography. Every character keeps its offset."""
        text = _DELETION.sub(_blank, self.text.translate(_PLAIN))
        text = _HYPHENATION.sub(lambda found: _BREAK * len(found[0]), text)
        return _LAYOUT.sub(_blank, text)


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _pattern(quotation: str) -> str:
    """The expression that matches a folded quotation in a folded text."""
    units = re.findall(r"( *)([-—―]+|[^ ])", quotation.replace(_BREAK, ""))
    first = units[0][1]
    parts = [f"(?i:{first})" if first.isalpha() else _unit_pattern(first)]
    for (_, before), (space, unit) in pairwise(units):
        if _LETTER.match(before) and _LETTER.match(unit):
            parts.append(" ++" if space else f"{_BREAK}*+")
        elif unit[0] in "-—―":
            parts.append(" *+")
        else:
            parts.append(f"[ {_BREAK}]*+")
        parts.append(_unit_pattern(unit))
    return "".join(parts)


def _unit_pattern(unit: str) -> str:
    return f"[-—―{_BREAK}]++" if unit[0] in "-—―" else re.escape(unit)
