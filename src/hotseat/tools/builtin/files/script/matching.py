"""Finding the one place in a file that an edit means, and describing a failure to find it."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from heapq import nlargest
from itertools import accumulate, islice, pairwise

from . import Refusal
from .indentation import indent_of, realigned
from .text import BOM, excerpt, line_end, line_number, split_lines, with_line_ends

_SPACE = r"[^\S\r\n]"  # white space within a line
_TOKEN = re.compile(r"\w+|\S")
# As the file tools, grep, `cat -n` and editors print them.
_LINE_NUMBER = re.compile(r"^ *(?:[^\s:]+:)?\d+(?:: ?|\t| ?\| ?|→)", re.MULTILINE)
_MAX_PLACES, _MAX_NEAREST = 8, 20  # lines that a refusal shows


def edited_texts(text: str, old: str, new: str) -> list[str]:
    """The text with `old` replaced by `new`. There must be exactly one place for that.

    An exact match comes first, then one apart from white space, and then one without the line
    numbers that were copied into `old`. If it is unclear how `new` is to be indented, there is a
    text for each reading, the likelier first.
    """
    old, new = (one.removeprefix(BOM).replace("\r\n", "\n") for one in (old, new))
    if found := _only_match(_exact_pattern(old, line_end(text)), text):
        return _exact_readings(text, found, old, new)
    if old.strip() and (found := _only_match(_loose_pattern(old), text)):
        return [_replace_loosely(text, found.span("text"), old, new)]
    if all(_LINE_NUMBER.match(line) for line in old.split("\n") if line.strip()):
        old, new = _LINE_NUMBER.sub("", old), _LINE_NUMBER.sub("", new)
        if old.strip() and (found := _only_match(_loose_pattern(old, whole_lines=True), text)):
            return [_replace_loosely(text, found.span("text"), old, new)]
    raise Refusal(_not_found(text, old, new))


def _exact_pattern(old: str, usual_end: str) -> re.Pattern[str]:
    any_end = "\r" if usual_end == "\r" else r"(?:\r\n|(?<!\r)\n)"
    return re.compile(any_end.join(map(re.escape, old.split("\n"))))


def _loose_pattern(old: str, *, whole_lines: bool = False) -> re.Pattern[str]:
    """A pattern for the same lines with any white space, and any blank lines between them.

    It never joins two words or splits one. Where `old` has white space at an end, so must the
    file: "x = 1 " does not match "x = 1.5".
    """
    lines = map(_loose_line, filter(str.strip, old.split("\n")))
    body = rf"{_SPACE}*+[\r\n]\s*+".join(lines)
    before, after = _margins(old)
    start = r"(?<!\S)" if before else r"(?<!\w)" if re.match(r"\w", old) else ""
    end = r"(?!\S)" if after else r"(?!\w)" if re.match(r"\w", old[-1]) else ""
    if whole_lines or "\n" in before:
        start = rf"(?<![^\r\n]){_SPACE}*+"
    if whole_lines or "\n" in after:
        end = rf"(?={_SPACE}*+(?![^\r\n]))"
    return re.compile(f"{start}(?P<text>{body}){end}")


def _loose_line(line: str) -> str:
    tokens: list[str] = _TOKEN.findall(line)
    pattern = re.escape(tokens[0])
    for left, right in pairwise(tokens):
        between_words = re.match(r"\w\w", left[-1] + right[0])
        pattern += f"{_SPACE}{'++' if between_words else '*+'}{re.escape(right)}"
    return pattern


def _margins(text: str) -> tuple[str, str]:
    """The white space at the start of a text, and that at its end."""
    return text[: len(text) - len(text.lstrip())], text[len(text.rstrip()) :]


def _only_match(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    """The pattern's match, if it has one. Several are refused, even if they overlap."""
    matches = [*islice(_overlapping_matches(pattern, text), _MAX_PLACES + 1)]
    if len(matches) < 2:
        return next(iter(matches), None)
    lines = split_lines(text)
    starts = (found.start() + len(_margins(found[0])[0].rstrip(" \t")) for found in matches)
    numbers = dict.fromkeys(min(line_number(text, start), len(lines)) for start in starts)
    shown = [f"{number}: {excerpt(lines[number - 1])}" for number in numbers]
    if len(matches) > _MAX_PLACES:
        shown[_MAX_PLACES:] = ["(and more)"]
    advice = "old_text occurs more than once: add the line before or after the one you mean."
    raise Refusal("\n".join([f"{advice} It is at:", *shown]))


def _overlapping_matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    position = 0
    while found := pattern.search(text, position):
        yield found
        position = found.start() + 1


def _exact_readings(text: str, found: re.Match[str], old: str, new: str) -> list[str]:
    """The replacement as it was typed, and another if `old` lacks some of its indentation."""
    as_typed = _spliced(text, found.span(), new)
    skipped = text[_line_start(text, found.start()) : found.start()]
    if not skipped.isspace() or "\n" in old.rstrip("\n") or not old.strip():
        return [as_typed]
    before, after = _margins(found[0])
    span = found.start() + len(before), found.end() - len(after)
    aligned = _replace_loosely(text, span, old, new)
    first, second, *_ = [*new.split("\n"), ""]
    repeats_indent = indent_of(first) == skipped + indent_of(old)
    goes_on = bool(re.match(r"\s*[^\s)\]}]", second))  # neither a blank line nor a block's end
    lacks_indent = goes_on and indent_of(second) == indent_of(old)
    removes_line = not new and old.endswith("\n")
    if repeats_indent or lacks_indent or removes_line:
        return [aligned, as_typed]
    return [as_typed, aligned]


def _replace_loosely(text: str, span: tuple[int, int], old: str, new: str) -> str:
    """Replace the span from the first to the last character of `old` that is not white space."""
    start, end = span
    line_start = _line_start(text, start)
    lead, rest = text[line_start:start], re.match(rf"({_SPACE}*)(\r\n|\r|\n|\Z)", text[end:])
    starts_line = not lead.strip()
    if starts_line and rest and not new.strip():  # whole lines go, with their ends
        return text[:line_start] + text[end + rest.end() :]
    if rest:
        end += rest.end(1)
    before, after = _margins(old)
    # The blank lines and spaces around `old` were not matched, so they are not written either.
    new = re.sub(rf"\A(?:{_SPACE}*\n){{0,{before.count(chr(10))}}}", "", new)
    new = re.sub(rf"(?:\n{_SPACE}*){{0,{after.count(chr(10))}}}\Z", "", new)
    if after.partition("\n")[0]:
        new = new.rstrip(" \t")
    actual = re.split(r"\r\n|\r|\n", indent_of(lead) + text[start:end])
    typed = old.rstrip()[before.rfind("\n") + 1 :].split("\n")
    lines = realigned(typed, actual, new.split("\n"), text)
    if starts_line:
        return _spliced(text, (line_start, end), "\n".join(lines))
    return _spliced(text, (start, end), "\n".join(lines).lstrip(" \t"))


def _spliced(text: str, span: tuple[int, int], new: str) -> str:
    start, end = span
    return text[:start] + with_line_ends(new, text[start:end], line_end(text)) + text[end:]


def _line_start(text: str, offset: int) -> int:
    return text.rfind(line_end(text)[-1], 0, offset) + 1


def _not_found(text: str, old: str, new: str) -> str:
    """Say that `old` is not there, and show what is most like it."""
    if not text.strip():
        return "old_text is not in the file, which is empty: use write_file"
    lines = split_lines(text)
    nearest = _nearest_lines(lines, old)
    longest = max(_TOKEN.findall(old), key=len, default="")
    shown = [f"{at + 1}: {excerpt(lines[at], max(lines[at].find(longest), 0))}" for at in nearest]
    advice = "Copy it from these nearest lines, without their numbers:"
    if new.strip() and new.strip() in "\n".join(lines[at] for at in nearest):
        advice = "new_text is, so the edit may have been made already. The nearest lines:"
    return "\n".join([f"old_text is not in the file. {advice}", *shown])


def _nearest_lines(lines: list[str], old: str) -> range:
    """The indexes of the run of lines that is most like `old`, with one more at each side."""
    size, words = min(old.strip().count("\n") + 1, len(lines)), {*_TOKEN.findall(old)}
    shared = (sum(map(len, words.intersection(_TOKEN.findall(line)))) for line in lines)
    totals = [0, *accumulate(shared)]
    # Shared words choose a few runs quickly, and a closer comparison chooses among those.
    likely = nlargest(50, range(len(lines) - size + 1), lambda at: totals[at + size] - totals[at])
    matcher = SequenceMatcher(b=" ".join(old.split())[:500], autojunk=False)

    def likeness(at: int) -> float:
        matcher.set_seq1(" ".join(" ".join(lines[at : at + size]).split())[:500])
        return matcher.ratio()

    best = max(likely, key=likeness)
    return range(max(best - 1, 0), min(best + size + 1, len(lines)))[:_MAX_NEAREST]
