"""What has been added to a PDF's page: the values of its form, comments and proofreading marks."""

from collections.abc import Callable, Iterator
from typing import Any

import pypdf

from hotseat.core.text import one_line
from hotseat.documents import marks

Box = tuple[float, float, float, float]  # left, bottom, right, top

_MARKS = {"/Highlight": "highlighted", "/Redact": "marked for redaction"}
_HIDDEN, _PASSWORD, _RADIO, _PUSH_BUTTON = 1 << 1, 1 << 13, 1 << 15, 1 << 16
_MAX_PARENTS = 16


def annotations(
    page: pypdf.PageObject, text_within: Callable[[Box], str]
) -> Iterator[tuple[float, str]]:
    """Yield the mark of each annotation with its height on the page, from the top left."""
    found = []
    for annotation in _shown(page):
        boxes = _boxes(annotation)
        if annotation.get("/Subtype") == "/Widget":
            text = _field(annotation)
        else:
            text = _comment(annotation, map(text_within, boxes))
        if text:
            found.append((boxes[-1][0], boxes[-1][1], text))
    for _, bottom, text in sorted(found, key=lambda one: (-round(one[1] / 10), one[0])):
        yield bottom, text


def strikeouts(page: pypdf.PageObject) -> Iterator[tuple[Box, str]]:
    """Yield each area that is struck out, with the mark for the text in it."""
    for annotation in _shown(page):
        if annotation.get("/Subtype") == "/StrikeOut":
            mark = marks.by(marks.STRUCK, _string(entry(annotation, "/T")))
            yield from ((box, mark) for box in _boxes(annotation))


def _shown(page: pypdf.PageObject) -> Iterator[Any]:
    for reference in entry(page, "/Annots") or ():
        annotation = reference.get_object()
        if isinstance(annotation, dict) and not (entry(annotation, "/F") or 0) & _HIDDEN:
            yield annotation


def entry(dictionary: Any, key: str) -> Any:
    """A PDF dictionary's value with its reference followed, or None."""
    value = dictionary[key] if isinstance(dictionary, dict) and key in dictionary else None
    return None if isinstance(value, pypdf.generic.NullObject) else value


def _boxes(annotation: Any) -> list[Box]:
    """The areas that an annotation covers: one for each line of marked text, or else its own."""
    points = [float(n.get_object()) for n in entry(annotation, "/QuadPoints") or ()]
    corners = [points[at : at + 8] for at in range(0, len(points) - 7, 8)]
    own = [float(n.get_object()) for n in entry(annotation, "/Rect") or ()] or [0, 0]
    return [(min(c[::2]), min(c[1::2]), max(c[::2]), max(c[1::2])) for c in corners or [own]]


def _comment(annotation: Any, covered: Iterator[str]) -> str:
    kind, author = annotation.get("/Subtype"), _string(entry(annotation, "/T"))
    contents = "" if kind in ("/Link", "/Popup") else _string(entry(annotation, "/Contents"))
    marked = " ".join(covered).strip() if kind in _MARKS else ""
    text = marks.enclosed(marks.by(_MARKS[kind], author), marked) if marked else ""
    if kind == "/FileAttachment":
        text = "[embedded file, not read]"
    return (text + marks.comment(author, contents) if contents else text).strip()


def _field(widget: Any) -> str:
    """A form field's name and value, which the widget may inherit. An empty field has no mark."""
    family = [widget]
    while (parent := entry(family[-1], "/Parent")) and len(family) < _MAX_PARENTS:
        family.append(parent)

    def inherited(key: str) -> Any:
        return next((value for one in family if (value := entry(one, key)) is not None), None)

    kind, flags, value = inherited("/FT"), inherited("/Ff") or 0, inherited("/V")
    if flags & (_PASSWORD | _PUSH_BUTTON):
        return ""
    if kind == "/Btn":
        state = _string(entry(widget, "/AS") or value or "/Off").removeprefix("/")
        names = {str(at): _string(one) for at, one in enumerate(inherited("/Opt") or ())}
        boxes = {"Off": "" if flags & _RADIO else "☐", "Yes": "☒", "On": "☒"}
        text = boxes.get(state, f"☒ {names.get(state, state)}")
    elif kind == "/Sig":
        text = marks.by("signed", _string(entry(value, "/Name"))) if value else ""
    else:
        options = (option.get_object() for option in inherited("/Opt") or ())
        shown = {_string(one[0]): _string(one[-1]) for one in options if isinstance(one, list)}
        values = map(_string, value if isinstance(value, list) else [value])
        text = ", ".join(shown.get(one, one) for one in values)
    return f"[form field {_string(inherited('/TU') or inherited('/T'))}: {text}]" if text else ""


def _string(value: Any) -> str:
    value = "" if value is None else value.get_object() if hasattr(value, "get_object") else value
    if isinstance(value, pypdf.generic.StreamObject):
        value = pypdf.generic.create_string_object(value.get_data())
    return one_line(value.decode("latin-1") if isinstance(value, bytes) else str(value))
