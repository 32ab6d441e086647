import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotseat.documents.places import Places

PAGES = "[page 1]\nOne\n\n[page 2: no text]\n\n[page 3]\nThree\n[slide 9]\nEnd"
SHEETS = "[sheet Q1]\n| | A |\n| 1 | Rent |\n| 7 | Tax |\n\n[sheet Q2]\n| | A |\n| 2 | Fees |"
CONTRACT = """[document]
Between us

# Background

We bake.

# 4 Payment

4.2 Fees are due

  (a) monthly

    (i) by transfer

  (b) in euros

4.3 Interest runs

Article IV. Law

[footnote 1] Or later."""


@pytest.mark.parametrize(
    ("text", "first", "last", "label"),
    [
        ("a\n# b\n4.2 c\n", "b", "c", "lines 2-3"),
        (PAGES, "One", "One", "page 1"),
        (PAGES, "One", "End", "pages 1-3"),
        ("[slide 1]\nHi\n\n[slide 2]\nBye", "Bye", "Bye", "slide 2"),
        (SHEETS, "Tax", "Tax", "sheet Q1, row 7"),
        (SHEETS, "[sheet Q1]", "Tax", "sheet Q1, rows 1-7"),
        (SHEETS, "Tax", "Fees", "sheet Q1, row 7 to sheet Q2, row 2"),
        (CONTRACT, "Between", "us", "the opening"),
        (CONTRACT, "We", "bake", '"Background"'),
        (CONTRACT, "Payment", "Payment", "clause 4"),
        (CONTRACT, "Fees", "due", "clause 4.2"),
        (CONTRACT, "transfer", "transfer", "clause 4.2(a)(i)"),
        (CONTRACT, "euros", "runs", "clauses 4.2(b)-4.3"),
        (CONTRACT, "Law", "Law", "article IV"),
        (CONTRACT, "later", "later", "footnote 1"),
    ],
)
def test_a_span_is_labelled_as_a_reader_would_cite_it(text, first, last, label):
    assert Places(text).label(text.index(first), text.index(last) + len(last)) == label


@given(st.text("ab \n", min_size=1), st.integers(1, 30))
def test_passages_leave_out_nothing_and_lines_are_numbered(text, most):
    places, reached = Places(text), 0
    for start, end in places.passages(most):
        assert reached == start < end <= start + most
        first = re.match(r"lines? (\d+)", places.label(start, end))
        assert int(first[1]) == text.count("\n", 0, start) + 1
        reached = end
    assert reached == len(text)


def test_a_passage_keeps_to_its_page_and_says_which_it_continues():
    places = Places("[page 1]\nOne two three\n\n[page 2: no text]\n\n[page 3]\nEnd")
    assert [places.excerpt(*span) for span in places.passages(20)] == [
        "[page 1]\nOne two ",
        "[page 1, continued]\nthree",
        "[page 2: no text]",
        "[page 3]\nEnd",
    ]
    assert places.blank == ["2"]
