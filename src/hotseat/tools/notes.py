"""Notes in a folder of Markdown files. They are the truth, and the index only follows them."""

import logging
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from hotseat.core.checksum import checksum
from hotseat.core.errors import InputError, ToolError
from hotseat.core.home import Home
from hotseat.core.text import read_file

log = logging.getLogger(__name__)

_FOUND = 5
_LARGEST_NOTE = 1 << 20
# Trigrams find words in any script, and parts of words.
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, path TEXT UNIQUE, version TEXT);
    CREATE VIRTUAL TABLE IF NOT EXISTS notes USING fts5(path, text, tokenize = 'trigram');
"""


def indexed_files(home: Home) -> int:
    """In every index, as of its last use."""
    total = 0
    for index in (home.root / "index").glob("*.db"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(index)) as database:
            total += database.execute("SELECT count(*) FROM files").fetchone()[0]
    return total


class Notes:
    """Every method blocks."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._index = Home.find().folder("index") / f"{checksum(str(self._folder))}.db"

    def remember(self, title: str, text: str) -> str:
        """Only ever appends, so neither the user's edits nor another agent's are lost."""
        name = "-".join(re.findall(r"\w+", title.casefold()))[:60] or "note"
        file, text = self._folder / f"{name}.md", text.strip()
        if file.is_symlink() or (file.exists() and not file.is_file()):
            raise ToolError(f"{file.name} is not a plain file: choose another title")
        known = read_file(file) if file.exists() else ""
        if len(known) + len(text) > _LARGEST_NOTE:
            raise ToolError("a note may have a million characters: choose another title")
        if f"\n{text}\n" not in f"\n{known}\n":
            self._folder.mkdir(parents=True, exist_ok=True)
            gap = "\n" if known.endswith("\n") else "\n\n"
            with file.open("a", encoding="utf-8") as note:
                note.write(f"{gap if known else f'# {_line(title)}{gap}'}{text}\n")
        with self._current():
            return f"Kept in {file.name}."

    def recall(self, query: str) -> str:
        words = re.findall(r"\w+", query)[:32]
        with self._current() as index:
            if long := " OR ".join(f'"{word}"' for word in words if len(word) >= 3):
                sql, wanted = "notes MATCH ? ORDER BY rank", long
            else:
                sql, wanted = "instr(lower(text), ?)", query.strip().lower()
            rows = index.execute(
                f"SELECT path, text FROM notes WHERE {sql} LIMIT {_FOUND}", [wanted]
            )
            return (
                "\n\n".join(f"Note {path}:\n{text.strip()}" for path, text in rows)
                or "No note matches."
            )

    @contextmanager
    def _current(self) -> Iterator[sqlite3.Connection]:
        try:
            self._refresh()
        except sqlite3.DatabaseError:  # damaged, so it is built again
            self._index.unlink(missing_ok=True)
            self._refresh()
        with closing(sqlite3.connect(self._index, timeout=30)) as index:
            yield index

    def _refresh(self) -> None:
        present = dict(self._versions())
        with closing(sqlite3.connect(self._index, timeout=30)) as index, index:
            index.executescript(f"{_SCHEMA} BEGIN IMMEDIATE;")
            for id, path, version in index.execute("SELECT * FROM files").fetchall():
                if present.get(path) == version:
                    del present[path]
                else:
                    index.execute("DELETE FROM files WHERE id = ?", [id])
                    index.execute("DELETE FROM notes WHERE rowid = ?", [id])
            for path, version in present.items():
                try:
                    text = read_file(self._folder / path)
                except InputError as error:
                    log.warning("a note is left out: %s", error)
                    continue
                id = index.execute(
                    "INSERT INTO files VALUES (NULL, ?, ?)", [path, version]
                ).lastrowid
                index.execute(
                    "INSERT INTO notes (rowid, path, text) VALUES (?, ?, ?)", [id, path, text]
                )

    def _versions(self) -> Iterator[tuple[str, str]]:
        """A link that leads out is not followed: an agent with a shell may have made it."""
        for file in self._folder.rglob("*.[mM][dD]"):
            path = file.relative_to(self._folder)
            hidden = any(part.startswith(".") for part in path.parts)
            if not hidden and file.is_file() and file.resolve().is_relative_to(self._folder):
                status = file.stat()
                yield path.as_posix(), f"{status.st_ctime_ns} {status.st_mtime_ns} {status.st_size}"


def _line(text: str) -> str:
    return " ".join(text.split())
