"""Documents for tests: those that LibreOffice saved, and others built from a little XML."""

import io
import zipfile
from pathlib import Path

SAVED = Path(__file__).parent.parent / "documents" / "saved"

_WORD = (
    'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" '
    'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
)
_ODF = " ".join(
    f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"'
    for prefix in ("office", "style", "text", "table")
)


def saved(name):
    return (SAVED / name).read_bytes()


def archive(members, base=None):
    """A zip archive with these members, and with the others that the archive `base` has."""
    if base:
        with zipfile.ZipFile(io.BytesIO(base)) as old:
            members = {name: old.read(name) for name in old.namelist()} | members
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
        for name, content in members.items():
            new.writestr(name, content)
    return data.getvalue()


def word(body, numbering="", styles=""):
    """A Word document with this body, and with the header and footer of the saved contract."""
    parts = {"document": f"<w:body>{body}</w:body>", "numbering": numbering, "styles": styles}
    members = {f"word/{n}.xml": f"<w:{n} {_WORD}>{xml}</w:{n}>" for n, xml in parts.items()}
    return archive(members, saved("contract.docx"))


def opendocument(body, styles=""):
    content = f"<office:automatic-styles>{styles}</office:automatic-styles><office:body>{body}"
    root = "office:document-content"
    return archive({"content.xml": f"<{root} {_ODF}>{content}</office:body></{root}>"})


def to_bytes(document):
    """What a document of python-docx, python-pptx or openpyxl saves."""
    document.save(data := io.BytesIO())
    return data.getvalue()
