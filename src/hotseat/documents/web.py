"""The text of a web page, and of an EPUB book, whose chapters are web pages."""

import posixpath
import re
import sys
from collections.abc import Iterator
from urllib.parse import unquote
from zipfile import ZipFile

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from hotseat.documents import marks
from hotseat.documents.archive import attribute, parse_xml
from hotseat.documents.encoding import decode
from hotseat.documents.numbering import numeral

_UNSEEN = {"title", "script", "style", "template", "noscript", "svg", "iframe", "rt", "datalist"}
_PLAIN = ["a", "b", "strong", "i", "em", "video"]  # of which only the text is kept
_HIDDEN_STYLE = re.compile(r"(?<![\w-])(display\s*:\s*none|visibility\s*:\s*hidden)", re.IGNORECASE)
_STRUCK_STYLE = re.compile(r"text-decoration(-line)?\s*:[^;]{0,99}line-through", re.IGNORECASE)
_BLOCKS = {"address", "aside", "details", "fieldset", "figure", "footer", "form", "header", "main"}
_BLOCKS |= {"center", "legend", "nav", "summary"}
_MARKS = {"del": "deleted", "ins": "inserted", "s": marks.STRUCK, "strike": marks.STRUCK}
_MAX_SPAN = 64
# To an HTML parser, XHTML's <title/> is never closed, and so holds the rest of the page.
_SELF_CLOSED = re.compile(r"<(title|script|style|iframe|textarea)\b([^<>]*)/>", re.IGNORECASE)


def read_page(data: bytes, name: str) -> str:
    return marks.outline([page_text(data, name)])


def page_text(data: bytes, name: str, declared: str | None = None) -> str:
    """What a browser shows of a page, as far as that can be told without its style sheets."""
    declared = declared or EncodingDetector.find_declared_encoding(data, is_html=True)
    source = _SELF_CLOSED.sub(r"<\1\2></\1>", decode(data, name, declared))
    page = BeautifulSoup("<!doctype html>" + source, "lxml")
    _mark_struck(page)
    for element in reversed(page.find_all(True)):
        _simplify(element)
    converter = _Converter(
        heading_style="atx", strip=_PLAIN, escape_asterisks=False, escape_underscores=False
    )
    try:
        text = converter.convert_soup(page)
    except RecursionError:  # hundreds of tags were never closed
        text = page.get_text("\n")
    return re.sub(r"\n\s*\n", "\n\n", text.replace("\xad", "")).strip()


def _mark_struck(page: BeautifulSoup) -> None:
    """Put the text that a `style` attribute strikes out in <s> elements."""
    struck: set[int] = set()
    for node in [*page.descendants]:
        is_within = id(node.parent) in struck
        if not isinstance(node, Tag):
            if is_within and node.get_text().strip():
                node.wrap(page.new_tag("s"))
        elif node.name not in _MARKS and (
            is_within or _STRUCK_STYLE.search(str(node.get("style")))
        ):
            struck.add(id(node))


def _simplify(element: Tag) -> None:
    """Remove an element that is not shown, or give it the form in which it is to be converted."""
    name, hidden = element.name, element.get("hidden") not in (None, "until-found")
    if name in _UNSEEN or hidden or _HIDDEN_STYLE.search(str(element.get("style", ""))):
        element.clear(decompose=True)
        element.name = "span"
    elif name in _BLOCKS:
        element.name = "div"
    elif name == "table" and (element.get("role") == "presentation" or element.find(_is_table)):
        for part in (element, *_own_parts(element)):  # it only lays out the page
            part.name, part["data-table"] = "div", ""
    elif name == "table":
        _pad_spanned_rows(element)
    elif name == "ol":
        items = element.find_all("li", recursive=False)
        first, step = (len(items), -1) if element.has_attr("reversed") else (1, 1)
        number = _number(element, "start", first) - step
        for item in items:
            number = _number(item, "value", number + step)
            item["data-label"] = numeral(number, str(element.get("type") or "1")) + "."
    elif name == "select":
        chosen = element.find("option", selected=True) or element.find("option")
        element.string = f" {chosen.get_text()} " if chosen else ""


def _pad_spanned_rows(table: Tag) -> None:
    """Add an empty cell below one that spans rows, so that later cells stay in their columns."""
    last_rows: dict[int, int] = {}  # that a cell from above covers, by column
    group = None
    for number, row in enumerate(table.find_all("tr")):
        if row.parent is not group:
            group, last_rows = row.parent, {}
        column = 0
        for cell in row.find_all(["td", "th"], recursive=False):
            first = column
            while last_rows.get(column, -1) >= number and column - first < _MAX_SPAN:
                column += 1
            cell["data-gaps"] = str(column - first)
            width, height = _width(cell), _number(cell, "rowspan", 1) or sys.maxsize
            last_rows |= dict.fromkeys(range(column, column + width), number + height - 1)
            column += width


def _width(cell: Tag) -> int:
    return min(_number(cell, "colspan", 1), _MAX_SPAN) or 1


def _is_table(element: Tag) -> bool:
    return element.name == "table" or element.has_attr("data-table")


def _own_parts(parent: Tag) -> Iterator[Tag]:
    for part in parent.find_all(["thead", "tbody", "tfoot", "tr", "td", "th"], recursive=False):
        yield from (part, *_own_parts(part))


def _number(element: Tag, name: str, default: int) -> int:
    given = str(element.get(name, ""))
    return int(given) if re.fullmatch(r"\d{1,9}", given) else default


class _Converter(MarkdownConverter):
    """markdownify's converter, with the marks that the other formats have."""

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return marks.image(str(el["alt"])) if el.get("alt") else ""

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return marks.superscript(text)

    def convert_del(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return marks.enclosed(_MARKS[el.name], text) if text.strip() else text

    convert_ins = convert_s = convert_strike = convert_del

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return " |" * _number(el, "data-gaps", 0) + marks.cell(text) + " |" * (_width(el) - 1)

    convert_th = convert_td

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"|{text}\n" if text.strip("| ") else ""

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        lines = text.strip().replace("\n", "\n  ")
        return f"{el.get('data-label', '-')} {lines}\n" if lines else ""

    def convert_input(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if el.get("type") in ("checkbox", "radio"):
            return "☒ " if el.has_attr("checked") else "☐ "
        return "" if el.get("type") in ("hidden", "password") else f" {el.get('value', '')} "


def read_epub(archive: ZipFile, name: str) -> str:
    """The chapters of a book, in their reading order."""
    container = parse_xml(archive.read("META-INF/container.xml"))
    path = attribute(container.find(".//{*}rootfile"), "full-path")
    package = parse_xml(archive.read(path))
    items = {attribute(item, "id"): attribute(item, "href") for item in package.iter("{*}item")}
    links = dict.fromkeys(items[attribute(one, "idref")] for one in package.iter("{*}itemref"))
    chapters = [posixpath.normpath(posixpath.join(path, "..", unquote(link))) for link in links]
    if "META-INF/encryption.xml" in archive.namelist():  # which may be for its fonts alone
        locked = parse_xml(archive.read("META-INF/encryption.xml")).iter("{*}CipherReference")
        if {unquote(attribute(one, "URI")) for one in locked} & {*chapters}:
            raise marks.Unreadable("is locked with DRM: use a copy without it")
    return marks.outline(page_text(archive.read(chapter), name) for chapter in chapters)
