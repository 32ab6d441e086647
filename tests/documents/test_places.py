import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotseat.documents.places import Places
from hotseat.knowledge.splitting import split_passages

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
        (CONTRACT, "Law", "later", "article IV"),
        ("[document]\nDear Sir\n\n[footer] Private", "[document]", "Private", "the opening"),
        ("[document]\n4.2\xa0Pay", "Pay", "Pay", "clause 4.2"),
        ("[document]\n# Terms\n\nPay", "[document]", "Pay", '"Terms"'),
        ("[document]\n4.2 Pay\n\nSection 5 of the Act applies", "Act", "Act", "clause 4.2"),
        ("[document]\n§ 4 Miete\n\n1. Bar\n\n2. Monatlich", "Monat", "lich", "§ 4(2)"),
        ("[document]\n# 4 Fees\n\n4.1 Pay:\n\n1. rent", "rent", "rent", "clause 4.1(1)"),
        ("[document]\n# Lease\n\n1. Ann\n\n2. Bob\n\n1. Rent", "Rent", "Rent", "clause 1"),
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


@pytest.mark.parametrize(
    ("name", "above", "header", "row"),
    [
        ("a.csv", "", "Name,Rent", "Ann Ltd. Bern,900"),
        ("a.CSV", "Rents, 2026;;\n\n", "Name;Rent;Tax", "Ann;900,50;1,5"),
        ("a.tsv", "", "\t2025\t2026", "Ann\t1\t2"),
        (
            "a.xlsx",
            "[sheet S]\n| | A | B |\n| 1 | Rents | |\n",
            "| 3 | Name | Rent |",
            "| 4 | Ann Ltd. | 9 |",
        ),
        ("a.docx", "[document]\n| Other | table |\n\n", "| Name | Rent |", "| Ann | 900 |"),
    ],
)
def test_every_passage_of_a_table_has_its_header_and_whole_rows(name, above, header, row):
    text = f"{above}{header}\n" + f"{row}\n" * 200
    first, *later = (one.text.split("\n") for one in split_passages(name, text))
    assert first.count(header) == 1
    assert later and all(lines[:2] == [header, "…"] for lines in later)
    assert sum(lines.count(row) for lines in (first, *later)) == 200
    assert f"{header}\n…\n{row}" in Places(text, name).excerpt(text.rindex(row), len(text))


def test_text_after_a_table_has_no_header():
    assert Places("| a |\n| b |\nEnd").excerpt(12, 15) == "End"


@pytest.mark.parametrize(
    ("name", "quoted", "label"),
    [
        ("a.md", "Draft", "line 1"),
        ("a.md", "Ann", '"Parties", line 3'),
        ("a.md", "Pay\n2.5 times", "clause 3, lines 5-6"),
        ("a.md", "monthly", "clause 3, line 10"),
        ("a.md", "Ann\n## 3. Rent", "lines 3-4"),
        ("a.py", "Ann", "line 3"),
    ],
)
def test_markdown_is_cited_by_its_heading_as_well_as_its_lines(name, quoted, label):
    text = "Draft\n# Parties\nAnn\n## 3. Rent\nPay\n2.5 times\n```\n# code\n```\nmonthly"
    at = text.index(quoted)
    assert Places(text, name).label(at, at + len(quoted)) == label
