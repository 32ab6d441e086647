import datetime

import openpyxl
import pptx
import pytest
from lxml import etree
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from hotseat.documents import read_text
from tests.support.documents import opendocument, saved, to_bytes

BUDGET = """[sheet Costs]
| | A | B | C | D |
| 1 | Rent | $1,234.50 [comment by Bob: Rises in May] | 1 Mar 2026 | 7.5% |
| 4 | | $2,469.00 | 09:30 | 00501 |
| 5 | 0.3 | #DIV/0! | | | [hidden]

[sheet Old]
[hidden]
| | A | B |
| 1 | 7 | 7 |"""
TALK = """[slide 1]
Our year
Sales rose
Costs fell
[comment by Bob: By how much?]
[notes] Thank the team.

[slide 2: no text]

[slide 3]
[hidden]
| Year | Loaves |
| 2026 | 9,000 |"""
DAY = datetime.date(2026, 3, 1)


@pytest.mark.parametrize("name", ["budget.xlsx", "budget.ods", "talk.pptx", "talk.odp"])
def test_sheets_and_slides_read_as_they_are_shown(name):
    assert read_text(saved(name), name) == (BUDGET if "budget" in name else TALK)


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (DAY, "dd.mm.yyyy;@", "01.03.2026"),
        (DAY, "mm-dd-yy", "2026-03-01"),  # the short date, which has no order of its own
        (DAY, r"[$-F800]dddd\,\ mmmm\ d", "Sunday, March 1"),
        (5551234567, "d mmm yyyy", "5551234567"),
        (1.5, "[h]:mm", "36:00"),
        (-5, r'_("$"* #,##0.00_);_("$"* \(#,##0.00\)', "$(5.00)"),
        (2.675, r"0.00\ [$€-407]", "2.68 €"),
        (123456789012, "General", "123456789012"),
        (1234567890123456, "General", "1234567890123456"),
        (0.00001, "General", "0.00001"),
        (True, "General", "TRUE"),
        ("=SUM(B1:B9)", "0.00", "=SUM(B1:B9)"),
        ("Mill Lane_x000D_\nLeeds", "General", "Mill Lane Leeds"),
        (CellRichText("556", TextBlock(InlineFont(vertAlign="superscript"), "2")), "@", "556^2"),
    ],
)
def test_a_value_is_shown_in_its_cells_format(value, code, shown):
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    book.active["A1"], book.active["A1"].number_format = value, code
    assert read_text(to_bytes(book), "a").endswith(f"| 1 | {shown} |")


@pytest.mark.parametrize(
    ("number", "value", "shown"),
    [(31, 46082, "2026-03-01"), (57, 46082.5, "2026-03-01 12:00"), (32, 0.75, "18:00:00")],
)
def test_a_date_in_a_built_in_east_asian_format_is_a_date(number, value, shown):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A1"].number_format = value, "0"
    book.active["A1"]._style.numFmtId = number
    assert read_text(to_bytes(book), "a").endswith(f"| 1 | {shown} |")


def test_a_cell_with_a_line_through_it_is_marked():
    row = "| 1 | [struck out: 500] | [struck out: May] June |"
    book = openpyxl.Workbook()
    book.active.append([500, CellRichText("May", TextBlock(InlineFont(), " June"))])
    book.active["A1"].font = book.active["B1"].font = Font(strike=True)
    assert read_text(to_bytes(book), "a").endswith(row)

    styles = "".join(
        f'<style:style style:name="{line}">'
        f'<style:text-properties style:text-line-through-{key}="{line}"/></style:style>'
        for key, line in [("style", "solid"), ("type", "none")]
    )
    cells = "".join(
        f'<table:table-cell table:style-name="solid"><text:p>{text}</text:p></table:table-cell>'
        for text in ("500", 'May<text:span text:style-name="none"> June</text:span>')
    )
    table = f"<table:table><table:table-row>{cells}</table:table-row></table:table>"
    sheet = opendocument(f"<office:spreadsheet>{table}</office:spreadsheet>", styles)
    assert read_text(sheet, "a").endswith(row)


def test_a_sheet_costs_only_the_cells_that_it_has():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "first", "last"
    book.active.merged_cells.add("B2:XFC1048575")
    book.active.column_dimensions["A"].hidden = True
    assert read_text(to_bytes(book), "a").split("\n")[1:] == [
        "| | A [hidden] | XFD |",
        "| 1 | first | |",
        "| 1048576 | | last |",
    ]


def test_a_text_box_that_has_an_equation_is_read():
    deck = pptx.Presentation()
    box = deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1]
    box.text = "The area is "
    equation = "<m><oMath><sSup><e><r><t>5</t></r></e><sup><r><t>2</t></r></sup></sSup></oMath></m>"
    box.element.find(".//{*}p").append(etree.fromstring(equation))
    wrapper = etree.fromstring("<AlternateContent><Choice/><Fallback/></AlternateContent>")
    box.element.addprevious(wrapper)
    wrapper[0].append(box.element)
    assert read_text(to_bytes(deck), "a") == "[slide 1]\nThe area is 5^(2)"


def test_a_slide_has_its_title_and_the_data_of_its_chart():
    deck, data = pptx.Presentation(), CategoryChartData()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text, slide.notes_slide.notes_text_frame.text = "Sales", "Smile."
    data.categories = ["May", "June"]
    data.add_series("Rye", [3, 4])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, 0, 9, 9, data)
    assert read_text(to_bytes(deck), "a").split("\n") == [
        *("[slide 1]", "# Sales", "[chart]"),
        *("| Rye | |", "| May | June |", "| 3 | 4 |"),
        "[notes] Smile.",
    ]
