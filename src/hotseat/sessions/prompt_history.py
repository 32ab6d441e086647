"""The prompts that were typed in `chat`, kept in the home folder so that a later chat recalls them.

Each session has a file of its own, which is erased with it.
"""

import json
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from hotseat.core.checksum import checksum
from hotseat.core.errors import StoreError
from hotseat.core.home import Home
from hotseat.core.tenant import current_tenant

_RECALLED_SESSIONS = 50


def save_prompt(store: str, session_id: str, prompt: str) -> None:
    """Add a prompt to the file of a session, which must be in the store of that name."""
    file = Home.find().folder("history") / f"{_prefix(session_id)}-{checksum(store)}"
    with open(file, "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as lines:
        lines.write("\n" + json.dumps([time.time(), session_id, prompt]))


async def recent_prompts(store: str, find: Callable[[str], Awaitable[object]]) -> list[str]:
    """The prompts of the store's most recent chats, oldest first.

    If `find` has no such session, as after a deletion from another machine, its file is erased.
    """
    files = {}
    for file in _folder().glob(f"*-{checksum(store)}"):
        with suppress(FileNotFoundError):
            files[file] = file.stat().st_mtime
    saved = []
    for file in sorted(files, key=files.__getitem__)[-_RECALLED_SESSIONS:]:
        if (entries := _read(file)) and await find(entries[0][1]):
            saved += entries
        elif entries:
            file.unlink(missing_ok=True)
    return [prompt for _, _, prompt in sorted(saved)]


def erase_prompts(session_id: str) -> None:
    try:
        for file in _folder().glob(f"{_prefix(session_id)}-*"):
            file.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"cannot delete {error.filename}: {error.strerror}") from error


def _read(file: Path) -> list[tuple[float, str, str]]:
    """Each prompt's time, session and text. A line that a crash has cut short is skipped."""
    entries = []
    with suppress(FileNotFoundError):
        for line in file.read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                when, session_id, prompt = json.loads(line)
                entries.append((float(when), str(session_id), str(prompt)))
    return entries


def _folder() -> Path:
    return Home.find().root / "history"


def _prefix(session_id: str) -> str:
    return checksum(json.dumps([current_tenant(), session_id]))
