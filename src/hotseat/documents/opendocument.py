"""The text of an OpenDocument text, spreadsheet or presentation."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from zipfile import ZipFile

from hotseat.core.text import one_line
from hotseat.documents import marks
from hotseat.documents.archive import Element, attribute, parse_xml, tag
from hotseat.documents.marks import Span
from hotseat.documents.numbering import Level, ListCounter

_UNSEEN = {"tracked-changes", "change-info", "notes", "number", "forms", "ruby-text"}
_CELLS = ("{*}table-cell", "{*}covered-table-cell")
_MAX_CELLS = 4 << 20
_MAX_DEPTH = 9


def read_opendocument(archive: ZipFile) -> str:
    members = archive.namelist()
    if "META-INF/manifest.xml" in members and b":encryption-data" in archive.read(
        "META-INF/manifest.xml"
    ):
        raise marks.Unreadable(marks.LOCKED)
    roots = [
        parse_xml(archive.read(name)) for name in ("styles.xml", "content.xml") if name in members
    ]
    document, body = _OpenDocument(roots), roots[-1].findall("{*}body/*")[0]
    if tag(body) == "spreadsheet":
        return marks.joined(document.sheet(table).text() for table in body.iterfind("{*}table"))
    if tag(body) == "text":
        return document.text(body, roots[0])
    pages = enumerate(body.iterfind("{*}page"), 1)
    return marks.joined(document.slide(number, page) for number, page in pages)


class _OpenDocument:
    """One pass through a document, in which its lists are counted and its changes followed."""

    def __init__(self, roots: list[Element]) -> None:
        styles = [style for root in roots for style in root.iterfind("*/*")]
        self._styles = {attribute(s, "name"): s for s in styles if tag(s) == "style"}
        self._lists = {attribute(s, "name"): _levels(s) for s in styles if tag(s) == "list-style"}
        self._outline = next((_levels(s) for s in styles if tag(s) == "outline-style"), {})
        self._counters = defaultdict[str, ListCounter](ListCounter)  # by id, and by style
        self._changes = {attribute(r, "id"): r[0] for r in roots[-1].iter("{*}changed-region")}
        self._mark = ""  # of the insertion that is open, which may span paragraphs
        self._notes: list[str] = []

    def text(self, body: Element, styles: Element) -> str:
        text = marks.joined(self._blocks(body))
        margins = (
            f"[{tag(margin).partition('-')[0]}] {line}"
            for margin in styles.iterfind("{*}master-styles/{*}master-page/*")
            if tag(margin).startswith(("header", "footer")) and (line := self._line(margin))
        )
        return marks.outline([text, *self._notes, *dict.fromkeys(margins)])

    def slide(self, number: int, page: Element) -> str:
        notes = marks.joined(map(self._line, page.iterfind("{*}notes")))
        hidden = self._setting(page, "visibility") == "hidden"
        return marks.slide(number, self._blocks(page), notes, hidden=hidden)

    def sheet(self, table: Element) -> marks.Sheet:
        rows: dict[int, dict[int, str]] = {}
        hidden_rows, hidden_columns, count = set[int](), set[int](), 0
        for row, numbers in _repeated(_rows(table), "rows"):
            texts = ((self._line(cell), at) for cell, at in _repeated(row.iterchildren(*_CELLS)))
            filled = [(text, columns) for text, columns in texts if text]
            count += len(numbers) * sum(len(columns) for _, columns in filled)
            if count > _MAX_CELLS:
                raise marks.Unreadable(f"has more than the limit of {_MAX_CELLS:,} cells: split it")
            if cells := {column: text for text, columns in filled for column in columns}:
                rows |= dict.fromkeys(numbers, cells)
                hidden_rows.update(numbers if _is_hidden(row) else ())
        for column, numbers in _repeated(table.iter("{*}table-column")):
            hidden_columns.update(numbers[:16384] if _is_hidden(column) else ())
        hidden = self._setting(table, "display") == "false"
        return marks.Sheet(attribute(table, "name"), rows, hidden, hidden_rows, hidden_columns)

    def _setting(self, element: Element, name: str, default: str = "") -> str:
        """A property from an element's style, or from those that it is based on."""
        style = self._styles.get(attribute(element, "style-name"))
        for _ in range(_MAX_DEPTH):
            if style is None:
                break
            for holder in (style, *style):
                if (found := attribute(holder, name, "\0")) != "\0":
                    return found
            style = self._styles.get(attribute(style, "parent-style-name"))
        return default

    def _line(self, parent: Element) -> str:
        """An element's text on one line. A cell's comment comes after its value."""
        children = sorted(parent, key=lambda child: tag(child) == "annotation")
        return one_line(marks.joined(self._blocks(children)))

    def _blocks(self, elements: Iterable[Element]) -> Iterator[str]:
        for element in elements:
            match tag(element):
                case "p" | "h":
                    yield self._paragraph(element, self._heading_label(element))
                case "list":
                    yield from self._list(element, self._counter(element), "", 0)
                case "table":
                    yield marks.table(map(self._cells, _rows(element)))
                case "annotation":
                    text = marks.joined(self._blocks(element))
                    yield marks.comment(element.findtext("{*}creator"), text).strip()
                case "frame" if attribute(element, "class") == "title":
                    yield marks.paragraph(self._line(element), heading=1)
                case "frame":
                    text = marks.joined(self._blocks(element))
                    is_image = not text and element.find("{*}image") is not None
                    yield marks.image(element.findtext("{*}desc")) if is_image else text
                case "section" if attribute(element, "display") == "none":
                    pass
                case "change" | "change-start" | "change-end":
                    yield marks.inline(self._change(element))
                case name if name not in _UNSEEN:
                    yield from self._blocks(element)

    def _cells(self, row: Element) -> Iterator[str]:
        for cell, columns in _repeated(row.iterchildren(*_CELLS)):
            yield from [self._line(cell)] * min(len(columns), 64)

    def _paragraph(self, element: Element, label: str = "", depth: int = 0) -> str:
        heading = int(attribute(element, "outline-level", "1")) if tag(element) == "h" else 0
        holder = element.getparent()  # a sheet's cell has the style that its paragraphs lack
        is_struck = holder is not None and tag(holder) == "table-cell" and self._is_struck(holder)
        spans = self._spans(element, Span("", marks.STRUCK if is_struck else ""))
        return marks.paragraph(marks.inline(spans), label, depth, heading)

    def _is_struck(self, element: Element, *, inherited: bool = False) -> bool:
        line = self._setting(element, "text-line-through-style")
        line = line or self._setting(element, "text-line-through-type")  # all that Calc gives a run
        return line != "none" if line else inherited

    def _heading_label(self, element: Element) -> str:
        """Count a heading that is in no list, if chapters are numbered."""
        depth = int(attribute(element, "outline-level", "1")) - 1
        is_exempt = attribute(element, "is-list-header") == "true"
        is_exempt |= not self._setting(element, "list-style-name", "Outline")
        if tag(element) != "h" or is_exempt or depth not in self._outline:
            return ""
        return self._counters["outline"].next_label(self._outline, depth)

    def _counter(self, element: Element) -> ListCounter:
        """The counter of an outermost list: a new one, or that of the list that it continues."""
        style = f"style {attribute(element, 'style-name')}"
        continued = attribute(element, "continue-list")
        if continued or attribute(element, "continue-numbering") == "true":
            counter = self._counters[f"id {continued}" if continued else style]
        else:
            counter = ListCounter()
        self._counters[style] = self._counters[f"id {attribute(element, 'id')}"] = counter
        return counter

    def _list(
        self, element: Element, counter: ListCounter, style: str, depth: int
    ) -> Iterator[str]:
        style = attribute(element, "style-name", style)
        for item in element:
            is_counted = tag(item) == "list-item"
            for child in item:
                if tag(child) == "list":
                    yield from self._list(child, counter, style, min(depth + 1, _MAX_DEPTH))
                elif tag(child) in ("p", "h"):
                    rules = attribute(item, "style-override", style)
                    levels = self._lists.get(rules or self._setting(child, "list-style-name"), {})
                    start = int(given) if (given := attribute(item, "start-value")) else None
                    label = counter.next_label(levels, depth, start) if is_counted else ""
                    yield self._paragraph(child, label, depth)
                    is_counted = False

    def _spans(self, element: Element, style: Span) -> Iterator[Span]:
        """Yield the text within an element. `style` is an empty span with the marks in force."""
        if self._setting(element, "display") == "none":
            return
        raised = re.match(r"super|[1-9]", self._setting(element, "text-position"))
        mark = marks.STRUCK if self._is_struck(element, inherited=bool(style.mark)) else ""
        style = Span("", mark, style.raised or bool(raised))

        def span(text: str | None) -> Span:
            return Span(
                re.sub(r"[ \t\r\n]+", " ", text or ""), self._mark or style.mark, style.raised
            )

        yield span(element.text)
        for child in element:
            match name := tag(child):
                case "s":
                    yield span(" ")
                case "tab" | "line-break":
                    yield span("")._replace(text="\t" if name == "tab" else "\n")
                case "note":
                    yield Span(self._cite(child))
                case "change" | "change-start" | "change-end":
                    yield from self._change(child)
                case "annotation" | "frame" | "custom-shape" | "g":
                    yield Span(f" {marks.joined(self._blocks([child]))}")
                case _ if name not in _UNSEEN:
                    yield from self._spans(child, style)
            yield span(child.tail)

    def _cite(self, note: Element) -> str:
        """The mark of a note, whose text is kept for the end."""
        label = note.findtext("{*}note-citation")
        self._notes.append(f"[{attribute(note, 'note-class')} {label}] {self._line(note)}")
        return f"[^{label}]"

    def _change(self, place: Element) -> Iterator[Span]:
        """Yield what was deleted at a place, or note that an insertion starts or ends there."""
        if tag(place) == "change-end":
            self._mark = ""
        if (change := self._changes.pop(attribute(place, "change-id"), None)) is None:
            return
        author = change.findtext("{*}change-info/{*}creator")
        if tag(change) == "insertion":
            self._mark = marks.by("inserted", author)
        elif tag(change) == "deletion":
            deleted = marks.by("deleted", author)
            paragraphs = (p for part in [*change][1:] for p in part.iter("{*}p", "{*}h"))
            if text := " ".join(marks.inline(self._spans(p, Span(""))) for p in paragraphs):
                yield Span(text.strip(), deleted)
            elif tag(place) == "change-start":  # Word leaves deleted text in its place
                self._mark = deleted


def _levels(style: Element) -> dict[int, Level]:
    """The rules of a list style, by depth."""
    levels = {}
    for rule in style:
        number = min(int(attribute(rule, "level", "1")), _MAX_DEPTH + 1)
        first = max(number - int(attribute(rule, "display-levels", "1")), 0) + 1
        shown = ".".join(f"%{level}" for level in range(first, number + 1))
        numeral = attribute(rule, "num-format")
        prefix, suffix = attribute(rule, "num-prefix"), attribute(rule, "num-suffix")
        usual = prefix + (shown if numeral else "") + suffix
        template = re.sub(r"(%\d+)%", r"\1", attribute(rule, "num-list-format", usual))
        is_numbered = tag(rule) in ("list-level-style-number", "outline-level-style")
        levels[number - 1] = Level(
            template if is_numbered else "-",
            numeral.partition(",")[0],
            int(attribute(rule, "start-value", "1")),
            attribute(rule, "is-legal") == "true",
        )
    return levels


def _rows(parent: Element) -> Iterator[Element]:
    """Yield a table's rows, which may be in groups."""
    for child in parent:
        if tag(child) == "table-row":
            yield child
        elif tag(child) in ("table-rows", "table-header-rows", "table-row-group"):
            yield from _rows(child)


def _repeated(
    elements: Iterable[Element], axis: str = "columns"
) -> Iterator[tuple[Element, range]]:
    """Yield each row, column or cell with the numbers that it stands for."""
    start = 1
    for element in elements:
        numbers = range(start, start + int(attribute(element, f"number-{axis}-repeated", "1")))
        yield element, numbers
        start = numbers.stop


def _is_hidden(element: Element) -> bool:
    return attribute(element, "visibility", "visible") != "visible"
