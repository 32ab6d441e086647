"""Word and OpenDocument texts."""

import pytest

from hotseat.documents import read_text
from hotseat.documents.places import Places
from tests.support.documents import opendocument, saved, word

CONTRACT = r"""[document]
# Supply agreement
The Café buys fine flour.
# 1. Delivery
  1.1 The store holds 40 m^2.
  1.2 The Mill delivers
    (a) on Mondays, and
    (b) on request
      (i) by van.
| Item | Size | Price |
| Rye \| spelt | | €12 a sack |
# 2. Payment
  2.1 Pay within [deleted by Ann: thirty][inserted by Ann: sixty] days.
  2.2 The cap is 5,000[^1] a year. [comment by Bob: Too low?]
Article IV Notices go [struck out: by fax] to the office.
- Signed twice
In a box
שלום עולם 2026 טוב
السلام عليكم يا صديقي
[footnote 1] Before tax.
[header] Confidential draft
[footer] Mill Lane Bakery"""


@pytest.mark.parametrize("name", ["contract.docx", "contract.odt"])
def test_a_contract_reads_as_it_is_shown_and_is_cited_by_clause(name):
    text = read_text(saved(name), "named anything")
    assert text.replace("\n\n", "\n") == CONTRACT
    for words, place in [("by van", "clause 1.2(b)(i)"), ("sixty", "clause 2.1")]:
        start = text.index(words)
        assert Places(text).label(start, start + len(words)) == place


def body_of(data):
    lines = map(str.strip, read_text(data, "file").split("\n")[1:])
    return [line for line in lines if line and not line.startswith(("[header]", "[footer]"))]


def level(depth, style, template, more=""):
    return (
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:numFmt w:val="{style}"/>{more}'
        f'<w:lvlText w:val="{template}"/></w:lvl>'
    )


def num(number, definition, more=""):
    return f'<w:num w:numId="{number}"><w:abstractNumId w:val="{definition}"/>{more}</w:num>'


def item(number=None, depth=0, style="", more=""):
    listed = f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="{number}"/></w:numPr>'
    settings = f'<w:pStyle w:val="{style}"/>' * bool(style) + listed * (number is not None) + more
    return f"<w:p><w:pPr>{settings}</w:pPr><w:r><w:t>x</w:t></w:r></w:p>"


NUMBERING = f"""
<w:abstractNum w:abstractNumId="1">{level(0, "decimal", "%1.")}
  {level(1, "decimal", "%1.%2", '<w:pStyle w:val="Sub"/>')}{level(2, "lowerLetter", "(%3)")}
</w:abstractNum>
<w:abstractNum w:abstractNumId="2"><w:styleLink w:val="Legal"/>{level(0, "upperRoman", "Part %1")}
  {level(1, "decimalZero", "%1.%2", "<w:isLgl/>")}
  {level(2, "ordinal", "%3", '<w:lvlRestart w:val="0"/>')}
</w:abstractNum>
<w:abstractNum w:abstractNumId="3"><w:numStyleLink w:val="Legal"/></w:abstractNum>
{num(1, 1)}{num(2, 1)}
{num(3, 1, '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="7"/></w:lvlOverride>')}
{num(4, 2)}{num(5, 3)}
{num(6, 1, f'<w:lvlOverride w:ilvl="0">{level(0, "upperLetter", "%1)")}</w:lvlOverride>')}
"""
STYLES = """
<w:style w:type="paragraph" w:styleId="Top"><w:name w:val="Top"/>
  <w:pPr><w:numPr><w:numId w:val="1"/></w:numPr></w:pPr></w:style>
<w:style w:type="paragraph" w:styleId="Sub"><w:name w:val="Sub"/><w:basedOn w:val="Top"/>
  <w:pPr><w:numPr><w:ilvl w:val="1"/></w:numPr></w:pPr></w:style>
<w:style w:type="paragraph" w:styleId="Like"><w:basedOn w:val="Sub"/></w:style>
<w:style w:type="numbering" w:styleId="Legal"><w:name w:val="Legal"/>
  <w:pPr><w:numPr><w:numId w:val="4"/></w:numPr></w:pPr></w:style>
"""
DELETED = '<w:rPr><w:del w:id="1" w:author="Ann"/></w:rPr>'
LISTS = {
    "by style": ([item(style=s) for s in ("Top", "Sub", "Like", "Top")], "1.,1.1,1.2,2."),
    "turned off": ([item(1), item(0, style="Top"), item(1)], "1.,,2."),
    "a skipped level": ([item(1), item(1, 2), item(1, 1), item(1, 2)], "1.,(a),1.2,(a)"),
    "one definition": ([item(1), item(2), item(1)], "1.,2.,3."),
    "restarted": ([item(1), item(3), item(3), item(3, 1)], "1.,7.,8.,8.1"),
    "overridden": ([item(6), item(6, 1)], "A),A.1"),
    "legal": ([item(4), item(4), item(4, 1)], "Part I,Part II,2.01"),
    "never restarted": ([item(4, 2), item(4), item(4, 2)], "1st,Part II,2nd"),
    "a list style": ([item(5), item(5)], "Part I,Part II"),
    "a deleted clause": ([item(1), item(1, more=DELETED), item(1)], "1.,,2."),
}


@pytest.mark.parametrize(("items", "labels"), LISTS.values(), ids=LISTS)
def test_word_clauses_are_numbered_by_words_rules(items, labels):
    lines = body_of(word("".join(items), NUMBERING, STYLES))
    assert [line.removesuffix("x").strip() for line in lines] == labels.split(",")


def run(xml):
    return f"<w:r>{xml}</w:r>"


ONE, TWO = run("<w:t>1</w:t>"), run("<w:t>2</w:t>")
CELL = f"<w:tc><w:p>{ONE}</w:p></w:tc>"


@pytest.mark.parametrize(
    ("xml", "shown"),
    [
        (
            f"<w:sdt><w:sdtContent><w:p><w:smartTag>{ONE}</w:smartTag></w:p></w:sdtContent></w:sdt>",
            "1",
        ),
        (f"<w:p>{run('<w:instrText>REF a</w:instrText>')}{TWO}</w:p>", "2"),
        (
            f'<w:p><w:ins w:author="A">{ONE}</w:ins><w:ins w:author="A">{TWO}</w:ins></w:p>',
            "[inserted by A: 12]",
        ),
        (f"<w:p><w:moveFrom>{ONE}</w:moveFrom></w:p>", "[moved away: 1]"),
        (f"<w:p>{ONE}{run('<w:noBreakHyphen/>')}{TWO}</w:p>", "1-2"),
        (f"<w:p><m:f><m:num>{ONE}</m:num><m:den>{TWO}</m:den></m:f></w:p>", "(1)/(2)"),
        (f"<w:p>{run('<w:ffData><w:checkBox><w:checked/></w:checkBox></w:ffData>')}</w:p>", "☒"),
        (f"<w:tbl><w:tr><w:trPr><w:del/></w:trPr>{CELL}</w:tr></w:tbl>", "| [deleted: 1] |"),
        (
            f"<w:tbl><w:tr><w:sdt><w:sdtContent>{CELL}</w:sdtContent></w:sdt>{CELL}</w:tr></w:tbl>",
            "| 1 | 1 |",
        ),
    ],
)
def test_what_word_wraps_around_text_hides_none_of_it(xml, shown):
    assert body_of(word(xml)) == [shown]


def test_opendocument_numbers_chapters_and_restarts_lists():
    styles = """<text:outline-style><text:outline-level-style text:level="1" style:num-format="A"/>
      <text:outline-level-style text:level="2" style:num-format="1" text:display-levels="2"/>
      </text:outline-style><text:list-style style:name="L">
      <text:list-level-style-number text:level="1" style:num-format="1" style:num-suffix=")"/>
      </text:list-style>"""
    entry = "<text:list-item{}><text:p>x</text:p></text:list-item>"
    listed = '<text:list text:style-name="L">{}</text:list>'
    body = '<text:h text:outline-level="1">x</text:h><text:h text:outline-level="2">x</text:h>'
    body += listed.format(entry.format("") + entry.format(' text:start-value="5"'))
    body += listed.format(entry.format(""))
    data = opendocument(f"<office:text>{body}</office:text>", styles)
    assert body_of(data) == ["# A x", "## A.1 x", "1) x", "5) x", "1) x"]
