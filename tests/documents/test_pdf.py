import io

import pypdf
import pytest

from hotseat import InputError
from hotseat.documents import read_text
from hotseat.documents.places import Places
from tests.support.documents import saved
from tests.support.pdf import write_pdf


def test_superscripts_stay_apart_and_right_to_left_text_is_in_reading_order():
    text = read_text(saved("contract.pdf"), "contract.pdf")
    for line in ("40 m^2.", "5,000^1 a year.", "שלום עולם 2026 טוב", "السلام عليكم يا صديقي"):
        assert f"{line}\n" in text


def test_a_words_own_hyphen_stays_at_the_end_of_a_line(tmp_path):
    pdf = write_pdf(tmp_path / "a", ["a non-) Tj 0 -14 Td (exclusive right"])
    assert read_text(pdf.read_bytes(), "a") == "[page 1]\na non-exclusive right"


def annotated(path, text, annotations):
    """The text of a page with these annotations."""
    writer = pypdf.PdfWriter(write_pdf(path, [text]))
    parsed = pypdf.generic.read_object(io.BytesIO(b"[%s null]" % b"".join(annotations)), writer)
    writer.pages[0][pypdf.generic.NameObject("/Annots")] = parsed
    writer.write(path)
    return read_text(path.read_bytes(), "a")


def test_text_that_an_annotation_strikes_out_is_marked_where_it_stands(tmp_path):
    strikeout = b"<</Subtype/StrikeOut /T(Ann) /Contents(Why?) /Rect[43 197 110 210]>>"
    assert annotated(tmp_path / "a", "The Tenant pays for all", [strikeout]).split("\n")[1:] == [
        "The [struck out by Ann: Tenant pays] for all",
        "[comment by Ann: Why?]",
    ]


def test_a_form_gives_what_was_chosen_and_no_password(tmp_path):
    fields = [
        b"/FT/Ch /T(size) /TU(Sack size) /V(l) /Opt[[(s)(Small)][(l)(Large)]]",
        b"/Parent<</FT/Btn /T(pay) /Ff 32768 /Opt[(Cash)(Card)]>> /AS/1",
        b"/Parent<</FT/Btn /T(pay) /Ff 32768>> /AS/Off",
        b"/FT/Btn /T(agreed) /AS/Yes",
        b"/FT/Tx /T(pin) /V(1234) /Ff 8192",
    ]
    widgets = [b"<</Subtype/Widget %s>>" % field for field in fields]
    assert annotated(tmp_path / "a", "Order", widgets).split("\n")[2:] == [
        "[form field Sack size: Large]",
        "[form field pay: ☒ Card]",
        "[form field agreed: ☒]",
    ]


def test_a_page_cannot_pass_for_another(tmp_path):
    text = read_text(write_pdf(tmp_path / "a", ["[page 7]) Tj 0 -14 Td (Fees"]).read_bytes(), "a")
    assert Places(text).label(text.index("Fees"), len(text)) == "page 1"


@pytest.mark.parametrize("damage", [b"\0" * 20, b"\xff" * 20])
def test_a_page_that_is_damaged_is_named(tmp_path, caplog, damage):
    writer = pypdf.PdfWriter(write_pdf(tmp_path / "a", ["Whole", str([*range(40)])]))
    writer.add_blank_page()
    for page in writer.pages[:2]:
        page.compress_content_streams()
    writer.write(tmp_path / "a")
    data = (tmp_path / "a").read_bytes()
    read_text(data, "a")
    assert "damaged" not in caplog.text
    end = data.rindex(b"\nendstream") - 20
    assert "Whole" in read_text(data[: end - 20] + damage + data[end:], "a")
    assert "a is damaged on page 2, so text may be missing" in caplog.text


def test_a_page_whose_font_is_damaged_is_named(caplog):
    data = saved("contract.pdf")
    font = data.index(b"/Length1") + 1000
    read_text(data[:font] + bytes(512) + data[font + 512 :], "a")
    assert "a is damaged on page 1" in caplog.text


def test_a_page_that_unpacks_to_too_much_is_refused(tmp_path):
    writer = pypdf.PdfWriter(write_pdf(tmp_path / "a", ["x"]))
    drawing = pypdf.generic.DecodedStreamObject()
    drawing.set_data(b" " * (70 << 20))
    writer.pages[0].replace_contents(drawing.flate_encode(1))
    writer.write(tmp_path / "a")
    with pytest.raises(InputError, match="unpacks past the limit"):
        read_text((tmp_path / "a").read_bytes(), "a")


@pytest.mark.parametrize(
    ("depth", "pages", "is_read"), [(3, 50, True), (6, 1, False), (5, 50, False)]
)
def test_a_form_counts_as_often_as_it_is_drawn(tmp_path, depth, pages, is_read):
    writer = pypdf.PdfWriter(write_pdf(tmp_path / "a", ["x"] * pages))
    name, forms, draws = pypdf.generic.NameObject, pypdf.generic.DictionaryObject(), b""
    for level in range(depth):
        form = pypdf.generic.DecodedStreamObject()
        form.set_data(draws or b"0 0 m 1 1 l S")
        form[name("/Subtype")] = name("/Form")
        forms[name(f"/X{level}")], draws = writer._add_object(form), b" /X%d Do" % level * 10
    for page in writer.pages:
        page["/Resources"][name("/XObject")] = forms
        page["/Contents"].set_data(page["/Contents"].get_data() + draws)
    writer.write(tmp_path / "a")
    if is_read:
        assert read_text((tmp_path / "a").read_bytes(), "a").endswith("[page 50]\nx")
    else:
        with pytest.raises(InputError, match="unpacks past the limit"):
            read_text((tmp_path / "a").read_bytes(), "a")
