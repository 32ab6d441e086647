"""Does the work of one file tool, in a process that can be confined, limited and killed.

This file is run as a script, on the standard library alone. It reads a request as JSON, and prints
the result, or the reason for a failure with exit code 1.
"""

import json
import os
import re
import stat
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from io import BufferedReader
from itertools import islice
from pathlib import Path
from unicodedata import normalize

MAX_BYTES = 16 << 20
MAX_LISTED = 2000
MAX_MATCHES = 500
MAX_LINE = 300  # characters of a matching line
SKIPPED = {".git", ".hg", ".svn", ".venv", "venv", ".tox", "node_modules", "__pycache__"}
SKIPPED |= {".mypy_cache", ".pytest_cache", ".ruff_cache"}
BOM = "\ufeff"


class Refusal(Exception):
    """Its message is for the model."""


class Files:
    """The five tools, within bounds that are all real paths."""

    def __init__(self, root: str, home: str, hidden: list[str], protected: list[str]) -> None:
        self.root = Path(root)
        self.hidden = tuple(f"{_folded(Path(path))}{os.sep}" for path in hidden)
        if Path(home).is_relative_to(root):  # its dot files hold keys and login scripts
            self.hidden += (f"{_folded(Path(home))}{os.sep}.",)
        self.protected = [Path(path) for path in protected]

    def read_file(self, path: str, start_line: int = 1, end_line: int | None = None) -> str:
        real = self._locate(path)
        if start_line == 1 and end_line is None:
            return _read(real).removeprefix(BOM).replace("\r\n", "\n") or "(the file is empty)"
        if end_line is not None and end_line < start_line:
            raise Refusal("end_line is before start_line")
        data, number = bytearray(), 0
        with _open(real) as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_BYTES + 1), b""), 1):
                if len(line) > MAX_BYTES:
                    raise Refusal(f"line {number:,} alone is over 16 MiB")
                if number >= start_line:
                    data += line
                if number == end_line or len(data) > MAX_BYTES:
                    break
        if number < start_line:
            raise Refusal(f"the file has only {number:,} lines")
        return _decode(bytes(data)).removeprefix(BOM).replace("\r\n", "\n")

    def write_file(self, path: str, content: str) -> str:
        return f"wrote {_write(self._writable(path), content):,} bytes to {path}"

    def edit_file(self, path: str, old_text: str, new_text: str) -> str:
        if not old_text:
            raise Refusal("old_text is empty: give the text to replace, or use write_file")
        real = self._writable(path)
        text = _read(real)
        lines = old_text.replace("\r\n", "\n").split("\n")
        wanted = re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, lines)))
        if not (found := wanted.search(text)):
            raise Refusal("old_text is not in the file: read it, and copy the text exactly")
        if wanted.search(text, found.start() + 1):
            raise Refusal("old_text occurs more than once: include more of the text around it")
        ending = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
        new_text = new_text.replace("\r\n", "\n").replace("\n", ending)
        _write(real, text[: found.start()] + new_text + text[found.end() :])
        line = text.count("\n", 0, found.start()) + 1
        return f"edited {path} at line {line}"

    def list_files(self, path: str = ".", pattern: str = "*") -> str:
        top = self._locate(path)
        glob = "*/" + (pattern.replace("**/", "*").removeprefix("./") or "*")
        names = (self._name(file) for file in self._walk(top))
        found = (name for name in names if fnmatch(f"/{name}", glob))
        return _some(found, MAX_LISTED, "files")

    def search_files(self, pattern: str, path: str = ".") -> str:
        try:
            wanted = re.compile(pattern)
        except re.error as error:
            raise Refusal(f"pattern is not a regular expression ({error}): escape it") from None
        return _some(self._matches(wanted, self._locate(path)), MAX_MATCHES, "matches")

    def _matches(self, wanted: re.Pattern[str], top: Path) -> Iterator[str]:
        for file in self._walk(top):
            try:
                text = _read(self._locate(str(file))).removeprefix(BOM)
            except (Refusal, OSError):
                if file == top:
                    raise
                continue
            for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), 1):
                if found := wanted.search(line):
                    start = 0 if found.end() <= MAX_LINE else max(0, found.start() - MAX_LINE // 2)
                    yield f"{self._name(file)}:{number}: {line[start : start + MAX_LINE]}"

    def _walk(self, top: Path) -> Iterator[Path]:
        """Shallow files first, so that a list that is cut short still shows the outline."""
        if not stat.S_ISDIR(top.stat().st_mode):
            yield top
            return
        folders = deque([top])
        while folders:
            folder = folders.popleft()
            with suppress(PermissionError, FileNotFoundError):
                _enter(folder)
                entries = sorted((e.name, e.is_dir(follow_symlinks=False)) for e in os.scandir())
                for name, is_folder in entries:
                    if name in SKIPPED or self._is_hidden(folder / name):
                        continue
                    if is_folder:
                        folders.append(folder / name)
                    else:
                        yield folder / name

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _locate(self, path: str) -> Path:
        real = Path(os.path.realpath(self.root / path))
        if not real.is_relative_to(self.root) or path.startswith("~/"):
            raise Refusal(f"it leads outside the workspace: give a path within {self.root}")
        if self._is_hidden(real):
            raise Refusal("it is private, and closed to tools")
        return real

    def _is_hidden(self, path: Path) -> bool:
        return f"{_folded(path)}{os.sep}".startswith(self.hidden)

    def _writable(self, path: str) -> Path:
        real = self._locate(path)
        if real.is_dir() or path.endswith("/"):
            raise Refusal("it is a folder: name a file")
        folded = _folded(real)
        for guarded in self.protected:
            # A file in the place of a parent counts too: one called .git would redirect git.
            if (
                folded.is_relative_to(_folded(guarded))
                or _folded(guarded).is_relative_to(folded)
                or (real.exists() and guarded.exists() and real.samefile(guarded))
            ):
                raise Refusal("it is protected, and only the user may change it")
        return real


def _folded(path: Path) -> Path:
    """The path as a file system that ignores letter case and Unicode forms sees it."""
    return Path(normalize("NFD", str(path)).casefold())


def _enter(folder: Path, *, create: bool = False) -> None:
    """Work from inside a checked folder, as a running command may swap a part of it for a link."""
    if create and not folder.exists():
        _enter(folder.parent, create=True)
        Path(folder.name).mkdir(exist_ok=True)
    os.chdir(folder)
    if _folded(Path.cwd()) != _folded(folder):
        raise Refusal("it was moved while in use: try again")


def _open(path: Path) -> BufferedReader:
    if path.is_dir():
        raise Refusal("it is a folder: use list_files")
    _enter(path.parent)
    flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    file = open(path.name, "rb", opener=lambda name, mode: os.open(name, mode | flags))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise Refusal("it is not a regular file")
    return file


def _read(path: Path) -> str:
    with _open(path) as file:
        if (size := os.fstat(file.fileno()).st_size) > MAX_BYTES:
            raise Refusal(f"it is {size:,} bytes, over 16 MiB: read a range of its lines")
        return _decode(file.read())


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise Refusal("those lines are over 16 MiB: read fewer")
    if b"\0" in data:
        raise Refusal("it is binary or UTF-16, and these tools handle only UTF-8 text")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise Refusal("it is not UTF-8 text, which is all that these tools handle") from None


def _write(path: Path, text: str) -> int:
    data = text.encode()
    if len(data) > MAX_BYTES:
        raise Refusal(f"it would be {len(data):,} bytes, over 16 MiB: write less")
    _enter(path.parent, create=True)
    target, partial = Path(path.name), Path(f".{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                opened = file.fileno() if os.chmod in os.supports_fd else partial
                os.chmod(opened, stat.S_IMODE(target.stat().st_mode))  # noqa: PTH101
            file.write(data)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return len(data)


def _some(lines: Iterable[str], most: int, what: str) -> str:
    kept = list(islice(lines, most + 1))
    if len(kept) > most:
        kept[most] = f"(stopped at {most:,} {what}: narrow the path or the pattern)"
    return "\n".join(kept) or f"(no {what})"


def _answer() -> tuple[int, str]:
    request = json.load(sys.stdin.buffer)
    arguments = request["arguments"]
    try:
        return 0, getattr(Files(**request["bounds"]), request["tool"])(**arguments)
    except FileNotFoundError:
        reason = "it does not exist: list_files shows what does"
    except OSError as error:
        reason = error.strerror or str(error)
    except (Refusal, ValueError) as error:
        reason = str(error)
    return 1, f"{arguments.get('path', '.')}: {reason}"


if __name__ == "__main__":
    code, result = _answer()
    sys.stdout.buffer.write(result.encode(errors="replace"))
    sys.exit(code)
