import datetime

import openpyxl
import pptx
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from hotseat.documents import read_text
from tests.support.documents import saved, to_bytes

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
    ],
)
def test_a_value_is_shown_in_its_cells_format(value, code, shown):
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    book.active["A1"], book.active["A1"].number_format = value, code
    assert read_text(to_bytes(book), "a").endswith(f"| 1 | {shown} |")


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
