"""The quotations in an answer's text, and the marks that only Hotseat may write after them."""

import re
from collections.abc import Iterator

QUOTATION_MARKS = '"“”„«»「」『』'

_CLOSERS = {'"': '"”', "“": '”"', "„": '“”"', "«": "»", "»": "«", "「": "」", "『": "』"}
_TOKEN = re.compile(
    rf"""(?P<code>^[ ]*```(?s:.*?)(?:^[ ]*```|\Z) | `[^`\n]+`) | (?P<end>\n[ \t]*\n|\Z)
    | (?P<block>(?:^[ ]*>[^\n{QUOTATION_MARKS}]*(?:\n(?=[ ]*>)|$))+)(?<!\n)
    | [{QUOTATION_MARKS}]""",
    re.MULTILINE | re.VERBOSE,
)
_BRACKETS = r"\[\uff3b【⟦\u3014"
_SIGNS = "✓✔☑✅🗸🗹√⍻✗✘✕✖❌🗴"
# A bracket and a sign, whatever hides between them, and then the rest unless it might be JSON's.
_MARK = re.compile(
    rf"""(?P<space>[ ]?)(?P<open>[{_BRACKETS}])(?P<signs>(?:[^\w"{_BRACKETS}\]]|[_\u3164])++)
    (?P<rest>[^"\\\n\[\]]*+\])?""",
    re.VERBOSE,
)


def without_marks(text: str) -> str:
    """A model's text without anything that could pass for a mark. JSON stays valid."""
    while text != (changed := _MARK.sub(_unmarked, text)):
        text = changed
    return text


def _unmarked(found: re.Match[str]) -> str:
    if set(_SIGNS).isdisjoint(found["signs"]) or found["rest"] == "]":  # the box of a checklist
        return found[0]
    if found["rest"]:
        return ""
    return found["space"] + found["open"] + re.sub(f"[{_SIGNS}] ?", "", found["signs"])


def quoted_spans(text: str) -> Iterator[tuple[str, int]]:
    """Yield what a text has in double quotes or in a block quote, with the offset of its end.

    Quotes may nest, and one that is left open ends with its paragraph. Code is passed over.
    """
    closers: list[str] = []
    start = 0
    for token in _TOKEN.finditer(text):
        sign, at = token[0], token.start()
        if token["end"] is not None:
            if closers:
                yield text[start:at].strip(), start + len(text[start:at].rstrip())
            closers = []
        elif token["block"] and not closers:
            yield re.sub(r"(?m)^[ >]+", "", sign).strip(), token.end()
        elif token["code"] or token["block"]:
            continue
        elif closers and sign in closers[-1] and not _opens_inside(text, at):
            closers.pop()
            if not closers:
                yield text[start:at].strip(), token.end()
        elif sign in _CLOSERS and not (sign == '"' and _is_stray(text, at)):
            start = start if closers else token.end()
            closers.append(_CLOSERS[sign])


def _opens_inside(text: str, at: int) -> bool:
    """Whether a straight quote in a quotation begins another."""
    return text[at] == '"' and text[at - 1] in " ([" and text[at + 1 : at + 2].isalnum()


def _is_stray(text: str, at: int) -> bool:
    """Whether a straight quote stands for inches, or ends what an earlier paragraph began."""
    before, after = text[at - 1 : at].strip(), text[at + 1 : at + 2].strip()
    return before.isdigit() or bool(before and before != ":" and not after)
