"""The text of an Excel workbook, with each value in its cell's own format."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.comments.comment_sheet import CommentSheet
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils import coordinate_to_tuple
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import COMMENTS_NS
from xlfmt import format_value

from hotseat.documents import marks
from hotseat.documents.archive import parse_xml

# These follow the settings of whoever opens the file, so they are given in ISO order.
_LOCAL_DATES = {BUILTIN_FORMATS[14]: "yyyy-mm-dd", BUILTIN_FORMATS[22]: "yyyy-mm-dd hh:mm"}
# The numbers of East Asian and Thai formats, each a date or a time as those settings decide.
_ASIAN_DATES = {*range(27, 37), *range(50, 59), *range(71, 82)}
_BARE_DOT = re.compile(r'("[^"]*"|\\.|\[[^]]*]|\.0)|\.')
_THREAD_NOTICE = re.compile(r"\A\[Threaded comment].*?Comment:", re.DOTALL)
_MAX_COLUMNS = 16384


class _CellParser(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's parser of a sheet, which visits only the cells that the file has.

    A loaded worksheet would make a cell for every position in a merged range, and a read-only one
    does not say what is hidden.
    """

    def parse_cell(self, element: Any) -> dict[str, Any]:
        """A formula that no program has calculated yet is given as it is."""
        cell: dict[str, Any] = super().parse_cell(element)
        formula = element.findtext(FORMULA_TAG)
        if formula and cell["value"] is None and element.get("t") != "str":
            cell["value"] = f"={formula}"
        return cell


def read_excel(data: bytes) -> str:
    # They are about styles and extensions that it would not write back.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    reader = ExcelReader(io.BytesIO(data), read_only=True, keep_links=False, rich_text=True)
    with reader.archive:
        reader.read()
        found = reader.parser.find_sheets()
        paths = {sheet.name: relation.target for sheet, relation in found}
        sheets = (_sheet(reader, sheet, paths[sheet.title]) for sheet in reader.wb.worksheets)
        return marks.joined(sheet.text() for sheet in sheets)


def _sheet(reader: ExcelReader, sheet: Any, path: str) -> marks.Sheet:
    rows = defaultdict[int, dict[int, str]](dict)
    date1904 = reader.wb.epoch == CALENDAR_MAC_1904
    struck_fonts = {number for number, font in enumerate(reader.wb._fonts) if font.strike}
    with reader.archive.open(path) as source:
        parser = _CellParser(source, reader.shared_strings, data_only=True, rich_text=True)
        for _, cells in parser.parse():
            for cell in (ReadOnlyCell(sheet, **fields) for fields in cells):
                if cell.value is not None and (text := _text(cell, struck_fonts, date1904)):
                    rows[cell.row][cell.column] = text
    for (row, column), comment in _comments(reader, path):
        rows[row][column] = rows[row].get(column, "") + comment
    hidden_rows = {int(number) for number, row in parser.row_dimensions.items() if _is_hidden(row)}
    hidden_columns = {
        number
        for columns in filter(_is_hidden, parser.column_dimensions.values())
        for number in range(int(columns["min"]), min(int(columns["max"]), _MAX_COLUMNS) + 1)
    }
    return marks.Sheet(
        sheet.title, rows, sheet.sheet_state != "visible", hidden_rows, hidden_columns
    )


def _is_hidden(dimension: dict[str, str]) -> bool:
    return dimension.get("hidden") in ("1", "true")


def _text(cell: Any, struck_fonts: Container[int], date1904: bool) -> str:
    """A cell's value, or its runs of text, each of which may have a font of its own."""
    mark = marks.STRUCK if cell.style_array.fontId in struck_fonts else ""
    is_rich = isinstance(cell.value, CellRichText)
    spans = []
    for run in cell.value if is_rich else [_shown(cell.value, _format(cell), date1904)]:
        if isinstance(run, TextBlock):
            own = marks.STRUCK if run.font.strike else ""
            spans.append(marks.Span(unescape(run.text), own, run.font.vertAlign == "superscript"))
        else:
            spans.append(marks.Span(unescape(run), mark))
    return marks.inline(spans) if mark or is_rich else spans[0].text


def _format(cell: Any) -> str:
    if cell.style_array.numFmtId not in _ASIAN_DATES or not isinstance(cell.value, int | float):
        return str(cell.number_format)
    return "hh:mm:ss" if cell.value < 1 else "yyyy-mm-dd hh:mm" if cell.value % 1 else "yyyy-mm-dd"


def _shown(value: Any, code: str, date1904: bool) -> str:
    if isinstance(value, str):
        return value
    if code.lower() == "general" and type(value) in (int, float):
        # How many digits Excel shows depends on the column's width.
        return str(value) if isinstance(value, int) else f"{Decimal(f'{value:.15g}'):f}"
    code = _LOCAL_DATES.get(code, code)
    if "." in code and is_date_format(code):  # xlfmt drops the dots of dd.mm.yyyy
        code = _BARE_DOT.sub(lambda found: found[1] or r"\.", code)
    with suppress(ArithmeticError, ValueError):
        if not (text := str(format_value(value, code, date1904=date1904))).startswith("###"):
            return text.strip()
    return str(value)  # it is out of the format's range, as a phone number among dates is


def _comments(reader: ExcelReader, path: str) -> Iterator[tuple[tuple[int, int], str]]:
    """Yield the row and column of each comment on a sheet, with its mark."""
    if get_rels_path(path) not in reader.valid_files:
        return
    for relation in get_dependents(reader.archive, get_rels_path(path)).find(COMMENTS_NS):
        comments = CommentSheet.from_tree(parse_xml(reader.archive.read(relation.target)))
        for cell, comment in comments.comments:
            author = None if (comment.author or "").startswith("tc=") else comment.author
            text = _THREAD_NOTICE.sub("", unescape(comment.text)).removeprefix(f"{author}:")
            yield coordinate_to_tuple(cell), marks.comment(author, text)
