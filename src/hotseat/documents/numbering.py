"""Automatic numbering of clauses and lists, which a file holds as rules and not as text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_MAX_SPELT = 4000


@dataclass(frozen=True)
class Level:
    """The rule for one level of a list.

    In `template`, %1 is the first level's number. `style` is how this level writes 1. With `legal`,
    all levels are written in digits. It starts again after an item less deep than `restart`.
    """

    template: str = "-"
    style: str = "1"
    start: int = 1
    legal: bool = False
    restart: int = 99


@dataclass
class ListCounter:
    """The number that each level of one list has reached. Depths count from 0."""

    reached: dict[int, int] = field(default_factory=dict)

    def next_label(self, levels: Mapping[int, Level], depth: int, start: int | None = None) -> str:
        """Count an item, or give it the number `start`, and return its label."""
        level = levels.get(depth, Level())
        for above in range(depth):  # a level that was skipped is shown, and so is used up
            self.reached.setdefault(above, levels.get(above, Level()).start)
        for below in [*self.reached]:
            if depth < below and depth < levels.get(below, Level()).restart:
                del self.reached[below]
        self.reached[depth] = self.reached.get(depth, level.start - 1) + 1
        if start is not None:
            self.reached[depth] = start

        def number(place: re.Match[str]) -> str:
            style = levels.get(at := int(place[1]) - 1, Level()).style
            in_digits = level.legal and style != "01"
            return numeral(self.reached[at], "1" if in_digits else style) if at <= depth else ""

        return re.sub(r"%(10|[1-9])", number, level.template).strip()


def numeral(number: int, style: str) -> str:
    """Write a number as `style` writes 1: a, A, i, I, 01, 1st or not at all. Else it has digits."""
    if not style:
        return ""
    if style == "01":
        return f"{number:02}"
    if style == "1st":
        last = 0 if number % 100 in (11, 12, 13) else number % 10
        return f"{number}{({1: 'st', 2: 'nd', 3: 'rd'}).get(last, 'th')}"
    if style not in ("a", "A", "i", "I") or not 0 < number < _MAX_SPELT:
        return str(number)
    if style in "aA":  # z is followed by aa and bb
        return chr(ord(style) + (number - 1) % 26) * ((number + 25) // 26)
    text = ""
    for letters, value in _ROMAN.items():
        times, number = divmod(number, value)
        text += letters * times
    return text.upper() if style == "I" else text
