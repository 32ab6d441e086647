"""The quotations in an answer's text, and the marks that only Hotseat may write after them."""

import html
import re
from collections.abc import Callable, Iterator

QUOTATION_MARKS = '"“”„«»「」『』'

_CLOSERS = {'"': '"”', "“": '”"', "„": '“”"', "«": "»", "»": "«", "「": "」", "『": "』"}
_CLOSERS["”"] = "”"  # as in Swedish and Finnish
_QUOTE = re.compile(f"[{QUOTATION_MARKS}]")
_AFTER_AN_END = re.compile(r"[\s,;)]|\.(?!\.)|\Z")
_BLOCK_SIGNS = re.compile(r"^[ >]+", re.MULTILINE)
_ATTRIBUTION = re.compile(r"\n[ ]*+(?:[—\u2013―]|--)[^\n]*\Z")
_TOKEN = re.compile(
    rf"""(?P<code>^[ ]*```(?s:.*?)(?:^[ ]*```|\Z) | `[^`\n]+`) | (?P<end>\n[ \t]*\n|\Z)
    | (?P<block>(?:^[ ]*>[^\n]*+(?:\n(?=[ ]*>)|$))+)(?<!\n)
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
_ENTITY = re.compile(r"&#?\w{1,31};")


def without_marks(text: str) -> str:
    """A model's text without anything that could pass for a mark. JSON stays valid."""
    for _ in range(2):  # what is left of nested marks may make another
        shown = _ENTITY.sub(_as_shown, text)
        if shown == (changed := _MARK.sub(_unmarked, shown)):
            return text
        text = changed
    return re.sub(f"[{_SIGNS}&]", "", text)


def _as_shown(entity: re.Match[str]) -> str:
    """What Markdown shows for an entity such as `&check;`, unless JSON would have to escape it."""
    shown = html.unescape(entity[0])
    return entity[0] if shown in '"\\' or shown < " " else shown


def _unmarked(found: re.Match[str]) -> str:
    if set(_SIGNS).isdisjoint(found["signs"]) or found["rest"] == "]":  # the box of a checklist
        return found[0]
    if found["rest"]:
        return ""
    return found["space"] + found["open"] + re.sub(f"[{_SIGNS}] ?", "", found["signs"])


def quoted_spans(text: str, counts: Callable[[str], bool]) -> Iterator[tuple[str, int]]:
    """Yield what a text quotes, if it `counts`, with the offset of its end.

    That is what stands in double quotes, or else in a block quote. Quotes may nest, and one that
    is never closed ends with its paragraph. Code is passed over.
    """
    closers: list[str] = []
    start = closed_at = 0
    for token in _TOKEN.finditer(text):
        sign, at, end = token[0], token.start(), None
        if token["end"] is not None:
            if closers and at > closed_at and (closed_at := _next_closer(text, at, closers)) < at:
                end, closers = start + len(text[start:at].rstrip()), []
        elif token["block"] and not closers:
            yield from ((words, at + end) for words, end in _block_spans(sign, counts))
        elif token["code"] or token["block"]:
            continue
        elif closers and sign in closers[-1] and not _opens_inside(text, at):
            closers.pop()
            end = None if closers else token.end()
        elif sign in _CLOSERS and not _is_stray(text, at):
            start = start if closers else token.end()
            closers.append(_CLOSERS[sign])
        if end is not None and counts(words := text[start:at].strip()):
            yield words, end


def _block_spans(block: str, counts: Callable[[str], bool]) -> list[tuple[str, int]]:
    """The quotations in double quotes that a block quote has, or else all but its attribution."""
    block = _ATTRIBUTION.sub("", _BLOCK_SIGNS.sub(lambda found: " " * len(found[0]), block))
    whole = [(block, len(block.rstrip()))] if counts(block) else []
    spans = [*quoted_spans(block, counts)] or whole
    return [("\n".join(map(str.strip, words.strip().split("\n"))), end) for words, end in spans]


def _next_closer(text: str, at: int, closers: list[str]) -> int:
    """The offset of the next quote if it closes the open one and could open none, or else -1."""
    if not (found := _QUOTE.search(text, at)) or found[0] not in closers[-1]:
        return -1
    return found.start() if found[0] not in _CLOSERS or _is_stray(text, found.start()) else -1


def _opens_inside(text: str, at: int) -> bool:
    """Whether a straight quote in a quotation begins another."""
    return text[at] == '"' and text[at - 1] in " ([" and text[at + 1 : at + 2].isalnum()


def _is_stray(text: str, at: int) -> bool:
    """Whether a quote that could open or close stands for inches, or at the end of something."""
    before = text[at - 1 : at].strip()
    is_at_an_end = before not in ("", ":") and bool(_AFTER_AN_END.match(text, at + 1))
    return text[at] in '"”' and (before.isdigit() or is_at_an_end)
