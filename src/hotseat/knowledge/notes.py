"""Notes, which an agent keeps between conversations, and the `remember` and `recall` tools."""

import asyncio
from contextlib import suppress
from pathlib import Path

from hotseat.core.checksum import checksum
from hotseat.core.embedding import EmbeddingModel
from hotseat.core.errors import InputError, ToolError
from hotseat.core.messages import Json
from hotseat.core.tenant import current_tenant
from hotseat.core.text import one_line, read_file, words
from hotseat.knowledge.library import DocumentLibrary, Query
from hotseat.knowledge.sources import LibraryPath
from hotseat.knowledge.tools import recall_tool
from hotseat.tools.builtin.files.script import Refusal
from hotseat.tools.builtin.files.script.disk import give_to_folders_owner, is_read_only, make_folder
from hotseat.tools.builtin.files.script.text import line_end
from hotseat.tools.tool import InternalTool, Tool, ToolContext
from hotseat.tools.workspace import Workspace

_MAX_NOTE_CHARACTERS = 1 << 20
_TENANTS = ".tenants"  # hidden, and so a part of no library but the tenant's own


def memory_tools(
    folder: Path, workspace: Workspace, embedding_model: EmbeddingModel | None
) -> list[Tool]:
    """Make the two tools for the notes in a folder. Each tenant has its own folder inside it."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"`memory` must be a folder, and {folder} is a file")

    def own_folder() -> Path:
        tenant = current_tenant()
        return (folder / _TENANTS / checksum(tenant) if tenant else folder).resolve()

    def notes() -> list[DocumentLibrary]:
        source = LibraryPath(own_folder(), ("**", "*.md"))
        return [DocumentLibrary([source], [workspace], embedding_model, are_notes=True)]

    async def remember(arguments: Json, _: ToolContext) -> str:
        kept = await asyncio.to_thread(
            add_note, own_folder(), arguments["title"], arguments["text"]
        )
        with suppress(ToolError):  # the note is kept, and the next search reports the index's fault
            await notes()[0].search(Query("", 0))
        return kept

    text = {"type": "string", "minLength": 1}
    return [
        InternalTool(
            "remember",
            "Keep a fact for later conversations. A title that is known is added to.",
            {"properties": {"title": text, "text": text}, "required": ["title", "text"]},
            remember,
            idempotent=True,
        ),
        recall_tool(notes),
    ]


def add_note(folder: Path, title: str, text: str) -> str:
    """Add text to the note with this title, unless the note already has it.

    This blocks. It only appends, so neither the user's edits nor another agent's are lost.
    """
    name = "-".join(words(title))[:60] or "note"
    file, text = folder / f"{name}.md", "\n".join(text.strip().splitlines())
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
    return f"Kept in {file.name}."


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
