"""Turning the indentation that a model typed into that of the file."""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import pairwise

_TAB = 4  # columns


def realigned(typed: list[str], actual: list[str], new: list[str], text: str) -> list[str]:
    """The `new` lines, as they should stand in a file's `text`.

    `typed` is how the model gave the lines that they replace, and `actual` is how the file has
    those. The two differ only in white space. A line that the model kept stays as the file has it.
    """
    places = [at for at, line in enumerate(actual) if line.strip()]
    counterpart = dict(
        zip((at for at, line in enumerate(typed) if line.strip()), places, strict=True)
    )
    first = indent_of(next(filter(str.strip, new), ""))
    if first != indent_of(typed[0]) and first == indent_of(actual[0]):
        return new  # only the old lines had the wrong indentation
    indents = {at: (indent_of(typed[at]), indent_of(actual[to])) for at, to in counterpart.items()}
    units = _units([*indents.values()], [*typed, *new], actual, text)
    lines: list[str] = []
    matcher = SequenceMatcher(None, [*map(str.rstrip, typed)], [*map(str.rstrip, new)], False)
    for kind, old_start, old_end, start, end in matcher.get_opcodes():
        kept = [at for at in range(old_start, old_end) if at in counterpart]
        if kind == "equal" and kept:
            lines += new[start : start + kept[0] - old_start]
            lines += actual[counterpart[kept[0]] : counterpart[kept[-1]] + 1]
            lines += new[end - (old_end - 1 - kept[-1]) : end]
            continue
        for step, line in enumerate(new[start:end]):
            here = min(old_start + step, old_end - 1)
            nearest = sorted(indents, key=lambda at: abs(at - here))
            lines.append(_reindented(line, [indents[at] for at in nearest], *units))
    return lines


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _reindented(line: str, known: list[tuple[str, str]], typed_unit: int, unit: str) -> str:
    """Indent a line as the nearest that was typed at its depth is, or else in relation to one.

    `known` has the typed and the actual indentation of the old lines, the nearest first.
    """
    if not line.strip():
        return ""
    width = _width(line)
    typed, actual = min(known, key=lambda pair: _width(pair[0]) != width)
    levels, columns = divmod(width - _width(typed), typed_unit)
    if levels >= 0:
        return actual + unit * levels + " " * columns + line.lstrip(" \t")
    return actual[: levels * len(unit)] + " " * columns + line.lstrip(" \t")


def _units(
    known: list[tuple[str, str]], typed: list[str], actual: list[str], text: str
) -> tuple[int, str]:
    """One level of indentation: in the model's columns, and as the file's text."""
    indented = [line for line in actual if line.strip() and indent_of(line)]
    everywhere = re.findall(r"(?<![^\r\n])[ \t]*\S", text)
    leading = Counter(line[0] for line in indented or everywhere if line[0] in " \t")
    typed_unit = min(_steps(typed) & {2, 3, 4}, default=0)
    if leading["\t"] > leading[" "]:
        return typed_unit or _TAB, "\t"
    unit = _usual_step(everywhere)
    shifts = {_width(there) - _width(here) for here, there in known}
    is_shifted = len(shifts) == 1 and len({here for here, _ in known}) > 1
    return (typed_unit, " " * unit) if typed_unit and unit and not is_shifted else (1, " ")


def _steps(lines: Iterable[str]) -> set[int]:
    """The changes of depth from one line to the next."""
    widths = map(_width, filter(str.strip, lines))
    return {abs(after - before) for before, after in pairwise(widths)}


def _usual_step(lines: Iterable[str]) -> int:
    """The columns by which a line is most often deeper than the last, or 0 if none is."""
    steps = Counter(after - before for before, after in pairwise(map(_width, lines)))
    return next((step for step, _ in steps.most_common() if 1 < step <= 8), 0)


def _width(line: str) -> int:
    return len(indent_of(line).expandtabs(_TAB))
