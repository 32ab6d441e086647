"""`write_file` and `edit_file`."""

import os
import re
from pathlib import Path

from . import MAX_BYTES, Refusal
from .bounds import Bounds
from .disk import open_file, write
from .matching import edited_texts
from .syntax import new_fault
from .text import (
    BOM,
    Encoding,
    common_ends,
    common_prefix_length,
    excerpt,
    line_end,
    line_number,
    refuse_document,
    split_lines,
    with_line_ends,
)
from .versions import Versions, file_version, version_of

_MIN_GUARDED = 1000  # bytes: a smaller file may lose most of its text without a question
_MAX_SHOWN = 12  # changed lines
_ENCODING_NOTE = re.compile(r"\[The file is not UTF-8, so it is read as [\w-]+\.]\Z")
_EXTRACTED = "[document]\n"  # how the text of a web page or an e-mail begins
_PLACEHOLDER = re.compile(
    r"^(?=.*(?:\.\.\.|…))[^\w\n\"']*(?:[\w ]{0,40}\b)?"
    r"(?:rest of|remaining|existing|unchanged|omitted|same as|as before)\b.*"
    r"|^[ \t]*(?:#|//|/\*|<!--|--) *(?:\.\.\.|…)[^\w\n]*$"  # a comment of only dots
    r"|^\[Lines \d+-\d+ of .* call read_file .*",
    re.IGNORECASE | re.MULTILINE,
)


def write_file(
    bounds: Bounds, versions: Versions, legacy: str | None, path: str, content: str
) -> str:
    real = bounds.writable(path)
    name, (version, size, stored) = bounds.name(real), _present_state(real)
    encoding = Encoding.of(stored or (BOM.encode() if content.startswith(BOM) else b""), legacy)
    old = encoding.decode(stored)
    if encoding.name == "utf-8" and re.search("[\udc80-\udcff]", old):
        raise Refusal("it has bytes that are not UTF-8, which this would lose: use edit_file")
    if old and content.startswith(_EXTRACTED) and not old.startswith(_EXTRACTED):
        raise Refusal('that is the text read from it, without its markup: read it with "raw": true')
    content = _ENCODING_NOTE.sub("", content.removeprefix(BOM))  # if it was copied from a read
    text = with_line_ends(content, old, line_end(old))
    data = encoding.encode(text)
    if version and version != version_of(data):  # a call that is repeated after a crash is equal
        loss = None if versions.was_warned(name, version) else _loss(old, size, text, len(data))
        _refuse_once(versions, name, version, loss)
    write(real, data)
    versions.record(name, version_of(data))
    return f"wrote {len(data):,} bytes to {path}{_syntax_warning(name, old, text)}"


def edit_file(
    bounds: Bounds, versions: Versions, legacy: str | None, path: str, old_text: str, new_text: str
) -> str:
    if not old_text:
        raise Refusal("old_text is empty: give the text to replace, or use write_file")
    real = bounds.writable(path)
    with open_file(real) as file:
        if len(stored := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise Refusal("it is over 16 MiB, which is too large to edit")
    name, encoding = bounds.name(real), Encoding.of(stored, legacy)
    old = encoding.decode(stored)
    if not (readings := [one for one in edited_texts(old, old_text, new_text) if one != old]):
        raise Refusal("that would change nothing: new_text must differ from the file's text")
    warnings = {text: _syntax_warning(name, old, text) for text in readings}
    text = next((text for text in readings if not warnings[text]), readings[0])
    write(real, data := encoding.encode(text))
    if not versions.is_stale(name, version_of(stored)):  # an edit shows no other change
        versions.record(name, version_of(data))
    return f"edited {path}{_changed_lines(old, text)}{warnings[text]}"


def _present_state(real: Path) -> tuple[str | None, int, bytes]:
    """A file's version if it exists, its size, and its bytes unless it is huge."""
    if not real.is_file():
        return None, 0, b""
    with open_file(real) as file:
        size = os.fstat(file.fileno()).st_size
        refuse_document(file.peek())
        return file_version(file), size, file.read() if size <= MAX_BYTES else b""


def _loss(old: str, old_size: int, new: str, new_size: int) -> str | None:
    """Describe a write that looks like a part of the file, given in place of the whole."""
    if new_size >= old_size:
        return None
    for found in _PLACEHOLDER.finditer(new):
        if (line := found[0].strip()) not in old:
            return f'"{excerpt(line)}" would be written as it is, and the text it stands for lost'
    if old_size >= _MIN_GUARDED and new_size < old_size / 2:
        return f"This would leave only {new_size:,} of its {old_size:,} bytes"
    return _lost_end(old, new)


def _lost_end(old: str, new: str) -> str | None:
    """Describe a write that stops far before the file does, as one does after a read of a part."""
    ending = "".join(new.rstrip().splitlines(keepends=True)[-3:])
    if not ending or (start := old.rfind(ending)) < 0:
        return None
    end = start + len(ending)
    if min(len(old) - end, len(old) - len(new)) < _MIN_GUARDED:
        return None
    return f"This would drop all after line {line_number(old, end):,} of {len(split_lines(old)):,}"


def _refuse_once(versions: Versions, name: str, version: str, loss: str | None) -> None:
    """Refuse a write that would lose text, and record that the model has been told."""
    reasons = []
    if versions.is_stale(name, version):
        reasons.append("It has changed since you read it: read it again.")
    if loss:
        reasons.append(f"{loss}. To change a part, use edit_file.")
    if reasons:
        versions.record(name, version, warned=bool(loss))
        raise Refusal(f"not written. {' '.join(reasons)} To replace it anyway, repeat this call.")


def _syntax_warning(name: str, old: str, new: str) -> str:
    fault = new_fault(name, old, new)
    return f"\nThe file now has a syntax error: {fault}. Fix it with edit_file." if fault else ""


def _changed_lines(old: str, new: str) -> str:
    """The lines that an edit has changed, numbered, or the numbers of those that it removed."""
    before, after = split_lines(old), split_lines(new) if new else []
    head, tail = common_ends(before, after)
    changed = after[head : len(after) - tail]
    if not changed:
        first, last = head + 1, len(before) - tail
        if last < first:
            return ": only a line end changed"
        return f": removed line {first}" if first == last else f": removed lines {first}-{last}"
    column = common_prefix_length(before[head], changed[0]) if head < len(before) else 0
    lines = [
        f"{head + 1 + index}: {excerpt(line, 0 if index else column)}"
        for index, line in enumerate(changed)
    ]
    if len(lines) > _MAX_SHOWN:
        lines[_MAX_SHOWN // 2 : -_MAX_SHOWN // 2] = ["[...]"]
    return "\n".join([":", *lines])
