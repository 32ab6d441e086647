from email.message import EmailMessage

import pytest

from hotseat.documents import read_text
from tests.support.documents import archive, saved


@pytest.mark.parametrize("name", ["page.HTML", "the piped input", "export.xls"])
def test_a_page_of_six_words_is_six_words(name):
    noise = "a{b:c}" * 9000
    page = f"""<!-- saved --><!DOCTYPE html><title>Tab</title><style>{noise}</style>
      <script>{noise}</script><svg><path d="{noise}"/></svg><p hidden>No</p>
      <div style="display: none"><p>No</div><img src="data:image/png;base64,{noise}">
      <p>We bake <a href="/{noise}"><b>rye</b></a> bread every&#32;day"""
    assert read_text(page.encode(), name) == "[document]\nWe bake rye bread every day"


def test_markup_in_another_kind_of_file_is_its_text():
    assert read_text(b"<html><p>Hi", "index.php") == "<html><p>Hi"


@pytest.mark.parametrize(
    ("page", "shown"),
    [
        (b"<h2>Fees</h2><ol type=a start=2><li>x<li>y</ol>", "## Fees\n\nb. x\nc. y"),
        (b"<table><tr><td colspan=2>a|b<td>5<sup>1</sup></table>", r"| a\|b | | 5^1 |"),
        (b"<table><tr><td>Hi<table><tr><td>a<td>b</table></table>", "Hi\n\n| a | b |"),
        (
            b"<table><tr><td rowspan=2 colspan=2>a<td>b<tr><td>c<tr><td>d<td>e<td>f</table>",
            "| a | | b |\n| | | c |\n| d | e | f |",
        ),
        (b"<ol reversed><li>x<li>y</ol>", "2. x\n1. y"),
        (b"<nav>a</nav><main><del>b</del><ins>c</ins></main>", "a\n\n[deleted: b][inserted: c]"),
        (b'<a style="text-decoration:line-through"><b>30</b></a> 60', "[struck out: 30] 60"),
        (b"<input type=checkbox checked>Yes<input type=hidden value=1>", "☒ Yes"),
        (b'<?xml version="1.0"?><html><head><title/></head><body>a_b*</body></html>', "a_b*"),
        ('<meta charset="koi8-r">Да'.encode("koi8-r"), "Да"),
        ('<meta charset="iso-8859-1">€'.encode("cp1252"), "€"),
        ('<meta charset="iso-8859-1">€'.encode(), "€"),
        ("<p>é".encode("utf-16"), "é"),
    ],
)
def test_a_page_keeps_its_structure_and_its_characters(page, shown):
    assert read_text(page, "a.html") == f"[document]\n{shown}"


def test_a_page_whose_tags_are_never_closed_loses_no_text():
    assert read_text(b"<div><font>x" * 600, "a.html").count("x") == 600


def test_a_book_is_read_in_the_order_of_its_spine():
    assert "buys fine flour." in read_text(saved("contract.epub"), "a")
    package = """<package><manifest><item id="a" href="a%20b.xhtml"/><item id="z" href="../z"/>
      </manifest><spine><itemref idref="z"/><itemref idref="a"/></spine></package>"""
    members = {"OEBPS/content.opf": package, "OEBPS/a b.xhtml": "<p>End", "z": "<h1>Start</h1>"}
    assert read_text(archive(members, saved("contract.epub")), "a") == "[document]\n# Start\n\nEnd"


@pytest.mark.parametrize("kind", ["plain", "html"])
@pytest.mark.parametrize(
    ("text", "declared", "encoding"),
    [("契約は終了します。", "ISO-2022-JP", "iso-2022-jp"), ("“Rent” €5", "ISO-8859-1", "cp1252")],
)
def test_a_message_is_decoded_as_a_mail_program_does(kind, text, declared, encoding):
    mail = f"Content-Type: text/{kind}; charset={declared}\n\n{text}".encode(encoding)
    assert read_text(mail, "a.eml") == f"[document]\n{text}"


def test_a_message_has_its_headers_its_body_and_its_attachments(caplog):
    mail, earlier = EmailMessage(), EmailMessage()
    earlier["Subject"] = "Earlier"
    earlier.set_content("Юля", charset="koi8-r", cte="base64")
    mail["From"], mail["Subject"], mail["X-Spam"] = "Zoë <z@example.com>", "Café", "no"
    mail.set_content("View this in a browser.")
    mail.add_alternative("<p>See <b>these</b>.</p>", subtype="html")
    for name in ("budget.xlsx", "contract.doc"):
        mail.add_attachment(saved(name), "application", "octet-stream", filename=name)
    mail.add_attachment(earlier)
    text = read_text(mail.as_bytes(), "a.eml")
    assert text.startswith(
        "[document]\nFrom: Zoë <z@example.com>\nSubject: Café\n\nSee these.\n\n"
        "[attachment budget.xlsx]\n[sheet Costs]"
    )
    assert "[attachment contract.doc] Not read: contract.doc is in an old Office format" in text
    assert text.endswith("[attachment message.eml]\nSubject: Earlier\n\nЮля")
    assert "An attachment of a.eml is left out" in caplog.text
