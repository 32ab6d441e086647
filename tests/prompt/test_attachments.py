import pytest
from PIL import Image

from hotseat import Attachment, InputError
from hotseat.prompt.layout import task_message
from tests.support.pdf import write_pdf


@pytest.mark.parametrize("saved", ["é\nb\n", "\ufeffé\nb\n", "é\r\nb\r\n", "é\rb\r"])
def test_the_way_a_file_was_saved_makes_no_difference(tmp_path, saved):
    (tmp_path / "a.txt").write_bytes(saved.encode())
    assert Attachment.read(tmp_path / "a.txt") == Attachment("a.txt", "é\nb\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "is empty"),
        (bytes(range(256)), "binary"),
        (b"%PDF-1.7 and nothing more", "is damaged"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Attachment.read(tmp_path / "file")


def test_a_folder_a_missing_file_and_a_huge_one_are_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(1 << 40)
    for name, cause in [("", "name its files"), ("absent", "No such file"), ("huge", "64 MiB")]:
        with pytest.raises(InputError, match=cause):
            Attachment.read(tmp_path / name)


@pytest.mark.parametrize("password", [None, ""], ids=["plain", "only editing is restricted"])
def test_a_pdf_is_labelled_by_page_and_blank_pages_are_reported(tmp_path, caplog, password):
    pdf = write_pdf(tmp_path / "A.PDF", ["One", "", "Three"], password)
    assert Attachment.read(pdf).text == "[page 1]\nOne\n\n[page 2: no text]\n\n[page 3]\nThree"
    assert "no text on page 2" in caplog.text


def test_a_scan_and_a_locked_pdf_are_refused(tmp_path):
    with pytest.raises(InputError, match="run OCR"):
        Attachment.read(write_pdf(tmp_path / "scan.pdf", [""]))
    with pytest.raises(InputError, match="password"):
        Attachment.read(write_pdf(tmp_path / "locked.pdf", ["Secret"], "password"))


def test_text_that_begins_as_an_image_does_is_text(tmp_path):
    (tmp_path / "notes").write_text("GIF89a is the newer version.")
    assert Attachment.read(tmp_path / "notes").text == "GIF89a is the newer version."
    Image.new("P", (1, 1)).save(tmp_path / "dot.gif")
    assert Attachment.read(tmp_path / "dot.gif").image.media_type == "image/gif"


def test_an_attachment_cannot_close_its_own_fence():
    message = task_message("Why?", [Attachment("a\nb", "x\n````\ny")])
    assert message.content == "Attachment a b:\n`````\nx\n````\ny\n`````\n\nWhy?"
    assert message.content[message.breakpoints[0] :] == "\n\nWhy?"
