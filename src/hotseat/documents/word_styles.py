"""A Word document's styles and lists: what a paragraph inherits, and the number that it shows."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from hotseat.documents.archive import Element, attribute
from hotseat.documents.numbering import Level, ListCounter

_STYLES = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}
_STYLES |= {"decimalZero": "01", "ordinal": "1st", "none": "", "bullet": ""}
_MAX_DEPTH = 8


def value(element: Element | None, path: str, default: str = "") -> str:
    """The `val` of the element at a path of names without namespaces, such as "numPr/ilvl"."""
    return attribute(find(element, path), "val", default)


def find(element: Element | None, path: str) -> Element | None:
    return None if element is None else element.find("{*}" + path.replace("/", "/{*}"))


def is_on(switch: Element | None) -> bool:
    return switch is not None and attribute(switch, "val") not in ("0", "false", "off")


def numeral_style(number_format: str) -> str:
    return _STYLES.get(number_format, "1")


def _by(key: str, parent: Element | None, name: str) -> dict[str, Element]:
    children = () if parent is None else parent.iterfind("{*}" + name)
    return {attribute(child, key): child for child in children}


class Styles:
    """The styles and lists of one document, from its styles and numbering parts."""

    def __init__(self, styles: Element | None, numbering: Element | None) -> None:
        self._styles = _by("styleId", styles, "style")
        self._lists = _by("numId", numbering, "num")
        self._definitions = _by("abstractNumId", numbering, "abstractNum")
        self._counters = defaultdict[str, ListCounter](ListCounter)
        self._restarted: set[tuple[str, int]] = set()
        self._inherited = cache(self._find_inherited)
        self._levels = cache(self._read_levels)

    def setting(self, element: Element, path: str) -> Element | None:
        """A paragraph's or a run's setting, such as "pPr/outlineLvl": its own, or its style's."""
        if (own := find(element, path)) is not None:
            return own
        return self._inherited(value(element, f"{path[0]}Pr/{path[0]}Style"), path)

    def heading_level(self, paragraph: Element) -> int:
        """A paragraph's level as a heading, or 0."""
        name = value(self._styles.get(value(paragraph, "pPr/pStyle")), "name").lower()
        if name == "title" or name[:-1] == "heading ":
            return int(name[-1]) if name[-1].isdigit() else 1
        return (int(attribute(self.setting(paragraph, "pPr/outlineLvl"), "val", "9")) + 1) % 10

    def next_label(self, paragraph: Element) -> tuple[str, int]:
        """Count a paragraph, and return its number or bullet, if any, and its depth."""
        list_id = attribute(self.setting(paragraph, "pPr/numPr/numId"), "val")
        if list_id not in self._lists:
            return "", 0
        definition, levels, restarts, linked = self._levels(list_id)
        inherited = attribute(self.setting(paragraph, "pPr/numPr/ilvl"), "val", "0")
        of_style = linked.get(value(paragraph, "pPr/pStyle", "none"), inherited)
        depth = min(max(int(value(paragraph, "pPr/numPr/ilvl", of_style)), 0), _MAX_DEPTH)
        # Lists with one definition share their count. One that restarts it does so only once.
        start = None if (list_id, depth) in self._restarted else restarts.get(depth)
        self._restarted.add((list_id, depth))
        return self._counters[definition].next_label(levels, depth, start), depth

    def _chain(self, name: str) -> Iterator[Element]:
        """Yield a style, and then those that it is based on."""
        seen = set()
        while name in self._styles and name not in seen:
            seen.add(name)
            yield self._styles[name]
            name = value(self._styles[name], "basedOn")

    def _find_inherited(self, name: str, path: str) -> Element | None:
        settings = (find(style, path) for style in self._chain(name))
        return next((setting for setting in settings if setting is not None), None)

    def _read_levels(
        self, list_id: str
    ) -> tuple[str, dict[int, Level], dict[int, int], dict[str, str]]:
        """A list's definition and levels, where it restarts, and the depth of each linked style."""
        definition = value(self._lists[list_id], "abstractNumId")
        if link := value(self._definitions.get(definition), "numStyleLink"):
            linked_list = self._lists.get(value(self._styles.get(link), "pPr/numPr/numId"))
            definition = value(linked_list, "abstractNumId", definition)
        rules, restarts = _by("ilvl", self._definitions.get(definition), "lvl"), {}
        for depth, override in _by("ilvl", self._lists[list_id], "lvlOverride").items():
            if (rule := find(override, "lvl")) is not None:
                rules[depth] = rule
            if start := value(override, "startOverride"):
                restarts[int(depth)] = int(start)
        levels = {
            int(depth): _level(rule, restarts.get(int(depth))) for depth, rule in rules.items()
        }
        linked = {value(rule, "pStyle"): depth for depth, rule in rules.items()}
        return definition, levels, restarts, linked


def _level(rule: Element, start: int | None) -> Level:
    number_format = value(rule, "numFmt")
    return Level(
        "-" if number_format == "bullet" else value(rule, "lvlText"),
        numeral_style(number_format),
        int(value(rule, "start", "0")) if start is None else start,
        is_on(find(rule, "isLgl")),
        int(value(rule, "lvlRestart", "99")),
    )
