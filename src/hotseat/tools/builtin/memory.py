"""The `remember` and `recall` tools, with which an agent keeps notes between conversations."""

import asyncio
import heapq
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from hotseat.core.checksum import checksum
from hotseat.core.errors import InputError, ToolError
from hotseat.core.home import Home
from hotseat.core.messages import Json
from hotseat.core.tenant import current_tenant
from hotseat.core.text import one_line, read_file, words
from hotseat.tools.builtin.files.script import Refusal
from hotseat.tools.builtin.files.script.disk import give_to_folders_owner, is_read_only, make_folder
from hotseat.tools.builtin.files.script.text import line_end
from hotseat.tools.tool import InternalTool, Tool, ToolContext

log = logging.getLogger(__name__)

_MAX_FOUND = 5
_MAX_NOTE_CHARACTERS = 1 << 20
# Trigrams find words in any script, and parts of words.
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, path TEXT UNIQUE, version TEXT);
    CREATE VIRTUAL TABLE IF NOT EXISTS notes USING fts5(path, text, tokenize = 'trigram');
"""
_TENANTS = ".tenants"


def memory_tools(folder: Path) -> list[Tool]:
    """Make the two tools for the notes in a folder. Each tenant has its own folder inside it."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"`memory` must be a folder, and {folder} is a file")

    def notes() -> Notes:
        tenant = current_tenant()
        return Notes(folder / _TENANTS / checksum(tenant) if tenant else folder)

    async def remember(arguments: Json, _: ToolContext) -> str:
        return await asyncio.to_thread(notes().remember, arguments["title"], arguments["text"])

    async def recall(arguments: Json, _: ToolContext) -> str:
        return await asyncio.to_thread(notes().recall, arguments["query"])

    text = {"type": "string", "minLength": 1}
    return [
        InternalTool(
            "remember",
            "Keep a fact for later conversations. A title that is known is added to.",
            {"properties": {"title": text, "text": text}, "required": ["title", "text"]},
            remember,
            idempotent=True,
        ),
        InternalTool(
            "recall",
            "Search the notes that earlier conversations kept.",
            {"properties": {"query": text}, "required": ["query"]},
            recall,
            read_only=True,
        ),
    ]


class Notes:
    """A folder of Markdown notes, with a full-text index. Every method blocks."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._index = Home.find().folder("index") / f"{checksum(str(self._folder))}.db"

    def remember(self, title: str, text: str) -> str:
        """Add text to the note with this title, unless the note already has it.

        It only ever appends, so neither the user's edits nor another agent's are lost.
        """
        name = "-".join(words(title))[:60] or "note"
        file, text = self._folder / f"{name}.md", "\n".join(text.strip().splitlines())
        if file.is_symlink() or (file.exists() and not file.is_file()):
            raise ToolError(f"{file.name} is not a plain file: choose another title")
        known = read_file(file) if file.exists() else ""
        if len(known) + len(text) > _MAX_NOTE_CHARACTERS:
            raise ToolError("a note may have a million characters: choose another title")
        if f"\n{text}\n" not in f"\n{known}\n":
            gap = "\n" if known.endswith("\n") else "\n\n"
            heading = "" if known else f"# {one_line(title)}"
            try:
                _append(file, f"{heading}{gap}{text}\n")
            except Refusal as refusal:
                raise ToolError(f"{file.name}: {refusal}") from None
        self._search([])  # brings the index up to date
        return f"Kept in {file.name}."

    def recall(self, query: str) -> str:
        """The text of the notes that best match a query."""
        notes = (f"Note {path}:\n{text.strip()}" for path, text in self._search(words(query)[:32]))
        return "\n\n".join(notes) or "No note matches."

    def _search(self, terms: list[str]) -> list[tuple[str, str]]:
        try:
            return self._look_up(terms)
        except sqlite3.DatabaseError:  # the index is damaged, so it is built again
            self._index.unlink(missing_ok=True)
            return self._look_up(terms)

    def _look_up(self, terms: list[str]) -> list[tuple[str, str]]:
        """The path and text of the best notes for these terms.

        Terms too short for a trigram are looked for one by one, if the others find nothing.
        """
        self._refresh()
        with closing(sqlite3.connect(self._index, timeout=30)) as index:
            long = " OR ".join(f'"{word}"' for word in terms if len(word) >= 3)
            ranked = (
                f"SELECT path, text FROM notes WHERE notes MATCH ? ORDER BY rank LIMIT {_MAX_FOUND}"
            )
            if found := long and index.execute(ranked, [long]).fetchall():
                return found
            short = [word for word in terms if len(word) < 3]
            notes = index.execute("SELECT path, text FROM notes") if short else ()
            scored = ((sum(map(note[1].lower().count, short)), note) for note in notes)
            return [note for score, note in heapq.nlargest(_MAX_FOUND, scored) if score]

    def _refresh(self) -> None:
        """Bring the index up to date with the files."""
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
        """Yield each note's path, with a text that changes whenever the note does.

        A link is followed only to another note, since an agent with a shell may have made it.
        """
        for file in self._folder.rglob("*.[mM][dD]"):
            path = file.relative_to(self._folder)
            hidden = any(part.startswith(".") for part in path.parts)
            if hidden or not file.is_file():
                continue
            real = file.resolve()
            if real.is_relative_to(self._folder) and real.suffix.lower() == ".md":
                status = file.stat()
                yield path.as_posix(), f"{status.st_ctime_ns} {status.st_mtime_ns} {status.st_size}"


def _append(file: Path, text: str) -> None:
    """Append to a file, under the file tools' rules for line ends, modes and owners."""
    for folder in (folder for folder in reversed(file.parents) if not folder.exists()):
        make_folder(folder)
    is_new = not file.exists()
    if is_read_only(file.parent if is_new else file):
        raise Refusal("it is read-only, and only the user may change that")
    with file.open("a+b") as note:
        note.seek(0)
        note.write(text.replace("\n", line_end(note.read().decode(errors="replace"))).encode())
    if is_new:
        give_to_folders_owner(file)
