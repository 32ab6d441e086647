"""Plain text in any encoding, and the files that are refused."""

import os
import subprocess
import sys

import docx
import pytest

from hotseat import InputError
from hotseat.documents import read_text
from tests.support.documents import SAVED, archive, opendocument, saved, to_bytes, word

WESTERN = ["Müller;12,50 €\n", "Tea,£5\n", "naïve\n", "é\nb\n", "5 µm ± 2 ½\n", "“no”\n"]
NAMES = ["contract.docx", "contract.odt", "contract.pdf", "contract.epub"]
NAMES += ["budget.xlsx", "budget.ods", "talk.pptx", "talk.odp"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "cp1252") for text in WESTERN),
        pytest.param("a,b\n" * 60_000 + "Señor,5°\n", "cp1252", id="far down"),
        ("Imię;Miasto\nŁukasz;Łódź\nPaweł;Gdańsk\n", "cp1250"),
        ("Имя;Город\nИван;Москва\n", "cp1251"),  # noqa: RUF001
        *(("name,city\nRené,Besançon\nMüller,Köln\n", e) for e in ("mac-roman", "cp850")),
        ("名前,住所\n山田太郎,東京都\n", "cp932"),
        ("姓名,城市\n张三,北京\n", "gbk"),
        *(("name\tcity\nZoë\t北京\n", e) for e in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        ("", "utf-16"),
    ],
)
def test_text_is_read_in_the_encoding_that_it_was_saved_in(text, encoding, caplog):
    assert read_text(text.replace("\n", "\r\n").encode(encoding), "a.csv") == text
    assert ("a.csv is not UTF-8, so it is read as" in caplog.text) == ("utf" not in encoding)


def test_one_damaged_byte_does_not_garble_utf8(caplog):
    assert read_text("é\nü".encode() + b"\xc3", "log") == "é\nü\ufffd"
    assert "damaged character on line 2" in caplog.text


def repeated_cell(rows, text):
    row = f'<table:table-row table:number-rows-repeated="{rows}">'
    cell = f'<table:table-cell table:number-columns-repeated="1000"><text:p>{text}</text:p>'
    table = f"<table:table>{row}{cell}</table:table-cell></table:table-row></table:table>"
    return opendocument(f"<office:spreadsheet>{table}</office:spreadsheet>")


ENTITIES = '<!DOCTYPE a [<!ENTITY b "c"><!ENTITY d "&b;&b;">]><a>&d;</a>'
LOCKED = '<m xmlns:manifest="m"><manifest:encryption-data/></m>'
DRM = '<e><CipherReference URI="OEBPS/sections/section0001.xhtml"/></e>'
REFUSED = {
    "old Word": (lambda: saved("contract.doc"), "old Office format: save it as .docx"),
    "RTF": (lambda: rb"{\rtf1 Hi}", "save it as .docx"),
    "locked Word": (
        lambda: saved("contract.doc") + "EncryptedPackage".encode("utf-16-le"),
        "password",
    ),
    "locked OpenDocument": (
        lambda: archive({"META-INF/manifest.xml": LOCKED}, saved("contract.odt")),
        "password",
    ),
    "DRM": (lambda: archive({"META-INF/encryption.xml": DRM}, saved("contract.epub")), "DRM"),
    "no text": (lambda: to_bytes(docx.Document()), "run OCR"),
    "an archive": (lambda: archive({"a.txt": "Hi"}), "unpack it"),
    "a bomb": (lambda: word("<w:p/>" * 2_000_000), "unpacks to 11 MiB, past the limit of 8 MiB"),
    "entities": (
        lambda: archive({"word/document.xml": ENTITIES}, saved("contract.docx")),
        "entities",
    ),
    "wide entities": (
        lambda: archive({"xl/sharedStrings.xml": ENTITIES.encode("utf-16")}, saved("budget.xlsx")),
        "entities",
    ),
    "many cells": (lambda: repeated_cell(10**9, "x"), "limit of 4,194,304 cells"),
    "long cells": (lambda: repeated_cell(9, "x" * 70_000), "64 MiB limit of text"),
    "bad XML": (lambda: word("<w:p>"), "is damaged .*: open it and save it again"),
}


@pytest.mark.parametrize(("make", "remedy"), REFUSED.values(), ids=REFUSED)
def test_a_file_that_cannot_be_read_is_refused_with_the_remedy(make, remedy):
    with pytest.raises(InputError, match=f"^Lease .*{remedy}"):
        read_text(make(), "Lease")


@pytest.mark.parametrize("name", NAMES)
def test_a_file_that_was_cut_short_is_called_damaged(name):
    with pytest.raises(InputError, match=f"{name} is damaged"):
        read_text(saved(name)[:2000], name)


@pytest.mark.slow
def test_another_process_reads_the_same_text_and_imports_no_library_for_plain_text():
    program = """if True:
        import pathlib, sys
        from hotseat.documents import read_text
        read_text(b"plain", "a.txt")
        assert not {"lxml", "chardet", "pypdf", "bs4", "openpyxl"} & {*sys.modules}
        print(ascii([read_text(pathlib.Path(n).read_bytes(), n) for n in sys.argv[1:]]))"""
    command, env = [sys.executable, "-c", program, *NAMES], os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output(command, cwd=SAVED, env=env, text=True)
    assert printed.strip() == ascii([read_text(saved(name), name) for name in NAMES])
