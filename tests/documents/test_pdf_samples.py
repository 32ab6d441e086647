"""PDFs from other programs: py-pdf/sample-files, which are not ours to keep."""

import os
from pathlib import Path

import pytest

from hotseat.documents import read_text


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("libreoffice-form", "First Name Last Name\n[form field First Name: Alice]"),
        ("libreoffice-form", "Other\n[form field other: ☐]\n[form field First Name_2: Bob]"),
        ("google-doc-document", "Population 273.879.750^1 83,190,556^2 8,935,112^3 67,413,000 453"),
        ("annotated_pdf", "Line 2\n[highlighted: Line 1 Line 2] [comment: Highlight comment]"),
        ("annotated_pdf", "[comment by Lucas: Hello world!]"),
        ("multicolumn", "two columns filled\nwith Lorem Ipsum text."),
        ("multicolumn", "consectetuer adipiscing elit. Ut purus elit"),
        ("habibi", "habibi حَبيبي"),
    ],
)
def test_a_published_sample_reads_as_it_is_shown(name, wanted):
    if not (folder := os.environ.get("HOTSEAT_PDFS")):
        pytest.skip("set HOTSEAT_PDFS to a folder with py-pdf's sample files")
    assert wanted in read_text(Path(folder, f"{name}.pdf").read_bytes(), name)
