"""The text of a Word document. python-docx opens it, but shows no numbering, changes or notes."""

import io
from collections.abc import Iterator
from itertools import chain

from docx.opc.package import OpcPackage
from docx.opc.part import Part, XmlPart

from hotseat.core.text import one_line
from hotseat.documents import marks
from hotseat.documents.archive import Element, attribute, parse_xml, tag
from hotseat.documents.marks import Span
from hotseat.documents.numbering import numeral
from hotseat.documents.word_styles import Styles, find, is_on, numeral_style, value

_CHANGES = {"ins": "inserted", "del": "deleted", "moveTo": "moved here", "moveFrom": "moved away"}
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_SYMBOLS = {"F0FE": "☒", "F078": "☒", "F0FD": "☒", "F0A8": "☐", "F06F": "☐", "F0FC": "✓"}
# `Fallback` repeats its `Choice` for old programs, and `rt` is the reading above a character.
_UNSEEN = {"pPr", "rPr", "sdtPr", "Fallback", "rt"}
_MAX_COLUMNS = 64


def read_word(data: bytes) -> str:
    package = OpcPackage.open(io.BytesIO(data))
    relations = package.rels.values()
    main = next(one.target_part for one in relations if one.reltype.endswith("/officeDocument"))
    return _WordDocument(main).text()


def _root(part: Part) -> Element:
    return part.element if isinstance(part, XmlPart) else parse_xml(part.blob)


class _WordDocument:
    """One pass through a document, in which its clauses and notes are counted."""

    def __init__(self, main: Part) -> None:
        self._main, self._body = main, _root(main)
        self._styles = Styles(self._part("styles"), self._part("numbering"))
        self._settings = self._part("settings")
        self._notes = {
            (kind, attribute(note, "id")): note
            for kind in ("footnote", "endnote", "comment")
            for part in self._parts(f"{kind}s")
            for note in part
        }
        self._cited: dict[str, list[str]] = {"footnote": [], "endnote": []}

    def text(self) -> str:
        body = marks.joined(self._blocks(self._body))
        margins = (
            f"[{kind}] {text}"
            for kind in ("header", "footer")
            for part in self._parts(kind)
            if (text := self._line(part))
        )
        return marks.outline([body, *chain(*self._cited.values()), *dict.fromkeys(margins)])

    def _parts(self, kind: str) -> list[Element]:
        related = (one for one in self._main.rels.values() if one.reltype.endswith(f"/{kind}"))
        return [_root(one.target_part) for one in related if not one.is_external]

    def _part(self, kind: str) -> Element | None:
        return next(iter(self._parts(kind)), None)

    def _line(self, parent: Element) -> str:
        return one_line(marks.joined(self._blocks(parent)))

    def _blocks(self, parent: Element, mark: str = "") -> Iterator[str]:
        for child in parent:
            match tag(child):
                case "p":
                    yield self._paragraph(child, mark)
                case "tbl":
                    yield marks.table(self._cells(row, mark) for row in _within(child, "tr"))
                case "altChunk":
                    yield "[embedded file, not read]"
                case name if name not in _UNSEEN:
                    yield from self._blocks(child, _change(child) or mark)

    def _paragraph(self, paragraph: Element, mark: str) -> str:
        # Clauses are numbered as they will be once the changes are accepted, as in Word.
        ends = (find(paragraph, f"pPr/rPr/{change}") for change in ("del", "moveFrom"))
        is_removed = mark.startswith("deleted") or any(end is not None for end in ends)
        label, depth = ("", 0) if is_removed else self._styles.next_label(paragraph)
        text = marks.inline(self._spans(paragraph, Span("", mark)))
        return marks.paragraph(text, label, depth, self._styles.heading_level(paragraph))

    def _cells(self, row: Element, mark: str) -> Iterator[str]:
        mark = _change(find(row, "trPr/del")) or _change(find(row, "trPr/ins")) or mark
        yield from [""] * min(int(value(row, "trPr/gridBefore", "0")), _MAX_COLUMNS)
        for cell in _within(row, "tc"):
            yield marks.joined(self._blocks(cell, mark))
            yield from [""] * (min(int(value(cell, "tcPr/gridSpan", "1")), _MAX_COLUMNS) - 1)

    def _spans(self, parent: Element, style: Span) -> Iterator[Span]:
        """Yield the text within an element. `style` is an empty span with the marks in force."""
        for child in parent:
            if (name := tag(child)) in _UNSEEN:
                continue
            if (text := self._leaf(child, name)) is not None:
                is_note = name.endswith("Reference")
                yield Span(text, style.mark, style.raised and not is_note)
            elif name == "r":
                if not is_on(self._styles.setting(child, "rPr/vanish")):
                    yield from self._spans(child, self._run_style(child, style.mark))
            elif name in marks.EQUATION and len(child):
                before, after = marks.EQUATION[name]
                yield from (Span(before), *self._spans(child, style), Span(after))
            else:
                yield from self._spans(child, Span("", _change(child) or style.mark, style.raised))

    def _run_style(self, run: Element, mark: str) -> Span:
        if find(run, "rPr") is None:
            return Span("", mark)
        struck = any(
            is_on(self._styles.setting(run, f"rPr/{one}")) for one in ("strike", "dstrike")
        )
        raised = attribute(self._styles.setting(run, "rPr/vertAlign"), "val") == "superscript"
        return Span("", mark or (marks.STRUCK if struck else ""), raised)

    def _leaf(self, element: Element, name: str) -> str | None:
        """The text that an element stands for, or None if it is that of its children."""
        match name:
            case "t" | "delText":
                return element.text or ""
            case "sym":
                known = _SYMBOLS if attribute(element, "font") == "Wingdings" else {}
                return known.get(attribute(element, "char").upper(), "[symbol]")
            case "checkBox":
                state = find(element, "checked")
                return "☒" if is_on(find(element, "default") if state is None else state) else "☐"
            case "ddList":
                choices = [attribute(one, "val") for one in element.iterfind("{*}listEntry")]
                return "".join(choices[int(value(element, "result", "0")) :][:1])
            case "footnoteReference" | "endnoteReference" | "commentReference":
                return self._cite(name.removesuffix("Reference"), element)
            case "txbxContent":
                return f"\n{marks.joined(self._blocks(element))}\n"
            case "drawing" | "pict" | "object" if element.find(".//{*}txbxContent") is None:
                pictures = (element.find(f".//{{*}}{one}") for one in ("graphic", "imagedata"))
                description = attribute(element.find(".//{*}docPr"), "descr")
                return marks.image(description) if any(one is not None for one in pictures) else ""
        return _CHARACTERS.get(name)

    def _cite(self, kind: str, reference: Element) -> str:
        """The mark of a note, whose text is kept for the end, or a whole comment."""
        if (note := self._notes.pop((kind, attribute(reference, "id")), None)) is None:
            return ""
        if kind == "comment":
            return marks.comment(attribute(note, "author"), self._line(note))
        usual = "lowerRoman" if kind == "endnote" else "decimal"
        style = value(self._settings, f"{kind}Pr/numFmt", usual)
        start = int(value(self._settings, f"{kind}Pr/numStart", "1"))
        label = numeral(start + len(self._cited[kind]), numeral_style(style))
        self._cited[kind].append(f"[{kind} {label}] {self._line(note)}")
        return f"[^{label}]"


def _change(element: Element | None) -> str:
    """The mark of a tracked change, if the element is one."""
    if element is None or tag(element) not in _CHANGES:
        return ""
    return marks.by(_CHANGES[tag(element)], attribute(element, "author"))


def _within(parent: Element, name: str) -> Iterator[Element]:
    """Yield a table's rows or a row's cells, which content controls may be wrapped around."""
    for child in parent:
        yield from [child] if tag(child) == name else _within(child, name)
