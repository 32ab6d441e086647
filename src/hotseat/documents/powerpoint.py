"""The text of a PowerPoint presentation: its slides, with their notes and comments."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

from pptx.package import Package
from pptx.shapes.group import GroupShape
from pptx.shapes.picture import Picture

from hotseat.documents import marks
from hotseat.documents.archive import Element, attribute, parse_xml, tag
from hotseat.documents.marks import Span


def read_powerpoint(data: bytes) -> str:
    main = Package.open(io.BytesIO(data)).main_document_part  # `Presentation` refuses a .ppsx
    authors = {
        attribute(author, "id"): attribute(author, "name")
        for part in _related(main, "commentAuthors", "authors")
        for author in part
    }
    slides = enumerate(main.presentation.slides, 1)
    return marks.joined(_slide(number, slide, authors) for number, slide in slides)


def _related(part: Any, *kinds: str) -> Iterator[Element]:
    for relation in part.rels.values():
        if relation.reltype.rpartition("/")[2] in kinds and not relation.is_external:
            yield parse_xml(relation.target_part.blob)


def _slide(number: int, slide: Any, authors: dict[str, str]) -> str:
    _unwrap_alternatives(slide.element)
    title = slide.shapes.title
    blocks = [] if title is None else [marks.paragraph(_text(title.element), heading=1)]
    blocks += _shapes(shape for shape in slide.shapes if shape != title)
    blocks += map(_text, _related(slide.part, "diagramData"))  # SmartArt
    for comments in _related(slide.part, "comments"):
        for comment in comments.iter("{*}cm", "{*}reply"):
            text = comment.findtext("{*}text") or _text(comment.find("{*}txBody"))
            blocks.append(marks.comment(authors.get(attribute(comment, "authorId")), text).strip())
    notes = filter(_is_note, slide.notes_slide.shapes if slide.has_notes_slide else ())
    hidden = slide.element.get("show") in ("0", "false")
    return marks.slide(number, blocks, marks.joined(_shapes(notes), "\n"), hidden=hidden)


def _unwrap_alternatives(slide: Element) -> None:
    """Move out the shapes that python-pptx would pass over, such as any that has an equation."""
    for wrapper in slide.findall(".//{*}AlternateContent"):
        for shape in wrapper.findall("{*}Choice[1]/*"):
            if tag(shape) in ("sp", "grpSp", "graphicFrame"):
                wrapper.addprevious(shape)
                wrapper.clear()


def _is_note(shape: Any) -> bool:
    """Whether a shape on a notes page is other than its slide, number, date, header or footer."""
    return attribute(shape.element.find(".//{*}ph"), "type", "body") == "body"


def _shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if isinstance(shape, GroupShape):
            yield from _shapes(shape.shapes)
        elif isinstance(shape, Picture):
            yield marks.image(attribute(shape.element.find(".//{*}cNvPr"), "descr"))
        elif getattr(shape, "has_table", False):
            rows = shape.element.iterfind(".//{*}tr")
            yield marks.table(map(_text, row.iterfind("{*}tc")) for row in rows)
        elif getattr(shape, "has_chart", False):
            yield from _chart(shape.chart)
        else:
            yield _text(shape.element)


def _chart(chart: Any) -> Iterator[str]:
    """Yield a chart's titles, and its data as tables."""
    yield f"[chart] {_text(chart.element)}".strip()
    for series in chart.element.iterfind(".//{*}ser"):
        parts = (part for part in series if tag(part) in ("tx", "cat", "val", "xVal", "yVal"))
        points = (
            {int(p.get("idx")): p.findtext("{*}v") for p in part.iter("{*}pt")} for part in parts
        )
        rows = [*points]
        indexes = sorted({index for row in rows for index in row})
        yield marks.table([row.get(index) or "" for index in indexes] for row in rows)


def _text(parent: Element | None) -> str:
    """The paragraphs within an element, one to a line."""
    paragraphs = () if parent is None else parent.iter("{*}p")
    return marks.joined(map(_paragraph, paragraphs), "\n")


def _paragraph(paragraph: Element) -> str:
    spans = []
    for run in paragraph:
        style = run.find("{*}rPr")
        struck = attribute(style, "strike", "noStrike") != "noStrike"
        raised = float(attribute(style, "baseline", "0").rstrip("%")) > 0
        text = "\n" if tag(run) == "br" else _characters(run)
        spans.append(Span(text, marks.STRUCK if struck else "", raised))
    depth = min(int(attribute(paragraph.find("{*}pPr"), "lvl", "0")), 8)
    return marks.paragraph(marks.inline(spans), depth=depth)


def _characters(element: Element) -> str:
    """The text of a run or of an equation."""
    if not len(element):
        return element.text or "" if tag(element) == "t" else ""
    before, after = marks.EQUATION.get(tag(element), ("", ""))
    return before + "".join(map(_characters, element)) + after
