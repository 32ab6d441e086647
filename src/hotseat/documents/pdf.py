"""The text of a PDF, page by page. PDFium lays out the lines, and pypdf finds the annotations."""

import ctypes
import io
import logging
import math
import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pypdf
import pypdfium2
from pypdfium2 import raw

from hotseat.core.text import one_line
from hotseat.documents import marks
from hotseat.documents.marks import Span
from hotseat.documents.pdf_annotations import Box, annotations, strikeouts
from hotseat.documents.pdf_damage import damaged_pages
from hotseat.documents.pdf_size import check_size

log = logging.getLogger(__name__)

_PDFIUM = threading.Lock()  # it must not be called from two threads, even for two documents
_LIGATURES = re.compile("[\ufb00-\ufdff\ufe70-\ufefc]")  # and Arabic letters' joined forms
_LINE_END_HYPHEN = "\x02"  # after which PDFium goes on with the next line
_SPLIT_WORD = re.compile(rf"\b(\w+){_LINE_END_HYPHEN}(\w+)")


def read_pdf(data: bytes, name: str) -> str:
    reader = pypdf.PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise marks.Unreadable(marks.LOCKED)
    if reader.root_object.get("/NeedsRendering") == pypdf.generic.BooleanObject(True):
        raise marks.Unreadable("is an XFA form: open it in Acrobat, and print it to a new PDF")
    check_size(reader, len(data))
    pages, unmapped, size = [], [], 0
    with _PDFIUM, closing(pypdfium2.PdfDocument(data)) as document:
        for index in range(len(document)):
            with closing(document[index]) as page, closing(page.get_textpage()) as text:
                pages.append(_page_text(text, reader.pages[index]))
                if _is_unmapped(text):
                    unmapped.append(str(index + 1))
            marks.check_size(size := size + len(pages[-1]))
    if damaged := ", ".join(map(str, damaged_pages(reader))):
        if not any(pages):
            raise marks.Unreadable("is damaged, and no text is left in it: get another copy")
        advice = "so text may be missing there: get another copy"
        log.warning("%s is damaged on page %s, %s", name, damaged, advice)
    if any(pages) and (blank := [str(number) for number, text in enumerate(pages, 1) if not text]):
        log.warning("%s has no text on page %s", name, ", ".join(blank))
    if unmapped:
        advice = "has fonts that do not name their characters on page"
        log.warning("%s %s %s: if it is misread, run OCR on it", name, advice, ", ".join(unmapped))
    numbered = enumerate(_dehyphenated(pages), 1)
    return marks.joined(marks.division("page", number, text) for number, text in numbered)


@dataclass(frozen=True, slots=True)
class _Glyph:
    """The text that one glyph stands for. A space or line break that PDFium adds has no size."""

    text: str
    baseline: float = 0
    size: float = 0
    mark: str = ""


def _page_text(page: pypdfium2.PdfTextPage, source: pypdf.PageObject) -> str:
    """A page's lines, with each form value and comment after the line that is nearest to it."""
    lines = [*_lines(_glyphs(page, [*strikeouts(source)]))]
    notes = defaultdict[int, list[str]](list)
    for top, note in annotations(source, lambda box: one_line(page.get_text_bounded(*box))):
        notes[min(range(len(lines)), key=lambda at: abs(lines[at][0] - top), default=0)].append(
            note
        )
    texts = [text for _, text in lines] or [""]
    return marks.joined((one for at, text in enumerate(texts) for one in (text, *notes[at])), "\n")


def _glyphs(page: pypdfium2.PdfTextPage, struck: Sequence[tuple[Box, str]]) -> Iterator[_Glyph]:
    handle, x, y, turn = page.raw, ctypes.c_double(), ctypes.c_double(), raw.FS_MATRIX()

    def origin(index: int) -> tuple[float, float]:
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        return x.value, y.value

    for (left, bottom), group in groupby(range(page.count_chars()), origin):
        indexes = [*group]
        text = "".join(_character(handle, index) for index in indexes)
        if len(text) > 1:  # PDFium reverses a right-to-left line, and the letters of a ligature too
            runs = groupby(text, lambda c: unicodedata.bidirectional(c) in ("R", "AL", "NSM"))
            text = "".join("".join(run)[:: -1 if is_reversed else 1] for is_reversed, run in runs)
        if not text.strip():
            yield _Glyph(text)
            continue
        raw.FPDFText_GetMatrix(handle, indexes[-1], turn)
        size = abs(raw.FPDFText_GetFontSize(handle, indexes[-1])) * math.hypot(turn.c, turn.d)
        baseline = (turn.a * bottom - turn.b * left) / (math.hypot(turn.a, turn.b) or 1)
        mark = _mark_over(page.get_charbox(indexes[-1], loose=True), struck) if struck else ""
        yield _Glyph(text, baseline, size or 1, mark)


def _mark_over(glyph: Box, areas: Sequence[tuple[Box, str]]) -> str:
    """The mark of the first area that has a glyph's centre."""
    x, y = (glyph[0] + glyph[2]) / 2, (glyph[1] + glyph[3]) / 2
    over = (mark for box, mark in areas if box[1] <= y <= box[3] and box[0] <= x <= box[2])
    return next(over, "")


def _character(page: Any, index: int) -> str:
    """A character. If its font does not name it, its code is right only within ASCII."""
    code = raw.FPDFText_GetUnicode(page, index)
    if code == 2 and raw.FPDFText_IsHyphen(page, index):
        return _LINE_END_HYPHEN
    if code in (9, 10) or 32 <= code < 127:
        return chr(code)
    is_known = 32 < code <= 0x10FFFF and not raw.FPDFText_HasUnicodeMapError(page, index)
    return chr(code) if is_known else ""


def _is_unmapped(page: pypdfium2.PdfTextPage) -> bool:
    """Whether much of a page is in fonts that do not say which characters they draw."""
    sample = range(0, page.count_chars(), 7)
    return 3 * sum(raw.FPDFText_HasUnicodeMapError(page.raw, at) for at in sample) > len(sample)


def _dehyphenated(pages: list[str]) -> list[str]:
    """Join the words that the ends of lines have split.

    A hyphen there may be the word's own. It goes only in a document that splits words which it has
    whole elsewhere, and not from a word that it has with the hyphen elsewhere.
    """
    text = "\n".join(pages).lower()
    words = {*re.findall(r"\w+(?:-\w+)*", text)}
    splits_words = any(head + tail in words for head, tail in _SPLIT_WORD.findall(text))

    def join(split: re.Match[str]) -> str:
        own = f"{split[1]}-{split[2]}"
        is_soft = splits_words and split[2].islower() and own.lower() not in words
        return split[1] + split[2] if is_soft else own

    return [_SPLIT_WORD.sub(join, page).replace(_LINE_END_HYPHEN, "-") for page in pages]


def _lines(glyphs: Iterator[_Glyph]) -> Iterator[tuple[float, str]]:
    """Yield each line's baseline and text. PDFium breaks a line at a superscript, and we do not."""
    spans: list[Span] = []
    last, gap, was_raised = _Glyph(""), "", False  # `last` is the last glyph on the baseline
    for glyph in glyphs:
        if not glyph.size:
            gap += glyph.text
            continue
        rise = glyph.baseline - last.baseline
        raised = 0.15 * last.size < rise < 0.6 * last.size and 0.4 < glyph.size / last.size < 0.9
        if "\n" in gap and not (raised or (was_raised and abs(rise) < 0.15 * last.size)):
            yield last.baseline, _line(spans)
            spans, gap = [], ""
        shared = glyph.mark if spans and spans[-1].mark == glyph.mark else ""
        spans += Span(gap.replace("\n", ""), shared), Span(glyph.text, glyph.mark, raised)
        last, gap, was_raised = last if raised else glyph, "", raised
    if spans:
        yield last.baseline, _line(spans)


def _line(spans: list[Span]) -> str:
    text = marks.inline(spans).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return _LIGATURES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
