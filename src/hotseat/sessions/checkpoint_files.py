"""The folders that hold sessions' checkpoints, one for each session and workspace.

`hotseat.checkpoints` fills them. Here they are named, copied, bounded and erased, all of which
blocks.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hotseat.core.checksum import checksum
from hotseat.core.errors import StoreError
from hotseat.core.home import Home
from hotseat.core.tenant import current_tenant

DATABASE, LOCK, RUNNING = "steps.db", "steps.lock", "running"

_SIZE = "size"  # it holds the bytes stored, and its time is that of the last use
_MAX_BYTES = 10 << 30  # of all sessions together
_MAX_IDLE_SECONDS = 30 * 86400
_IN_USE_SECONDS = 3600  # a session that was used so recently goes only at twice the bound


def checkpoint_folder(session_id: str, workspace: str) -> Path:
    return _top() / f"{_prefix(session_id)}-{checksum(os.fsencode(workspace))}"


def create_checkpoint_folder(folder: Path) -> bool:
    """Make room for a session's folder and create it. Return False if it is there already."""
    if folder.is_dir():
        return False
    _prune(folder.parent)
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    return True


def neighbours(folder: Path) -> Iterator[Path]:
    """The folders of the other sessions that have worked in the same workspace."""
    workspace = folder.name.partition("-")[2]
    return (other for other in folder.parent.glob(f"*-{workspace}") if other != folder)


def note_use(folder: Path, stored_bytes: int) -> None:
    """Record a folder's size, and that it is still wanted."""
    with suppress(OSError):
        (folder / _SIZE).touch()
        with (folder / _SIZE).open("r+") as file:  # in place, so that a reader never finds it empty
            file.write(f"{stored_bytes:20}")


def copy_checkpoints(session_id: str, to: str) -> None:
    """Give a fork its own checkpoints. They share git's files on disk, which never change."""
    from filelock import FileLock

    def link_or_copy(source: str, target: str) -> None:
        if Path(source).is_relative_to(folder / ".git/objects"):
            with suppress(OSError):
                os.link(source, target)
                return
        shutil.copy2(source, target)

    erase_checkpoints(to)
    try:
        for folder in _top().glob(f"{_prefix(session_id)}-*"):
            name = f"{_prefix(to)}-{folder.name.partition('-')[2]}"
            with FileLock(folder / LOCK):  # the session may be running
                shutil.copytree(folder, folder.with_name(name), copy_function=link_or_copy)
    except OSError as error:
        raise StoreError(f"session {to} was made, but has no checkpoints: {error}") from error


def erase_checkpoints(session_id: str) -> None:
    try:
        for folder in _top().glob(f"{_prefix(session_id)}-*"):
            shutil.rmtree(folder)
    except OSError as error:
        raise StoreError(f"cannot delete {error.filename}: {error.strerror}") from error


def _prune(top: Path) -> None:
    """Erase the checkpoints that have expired, and the least recently used beyond the bound."""
    folders = []
    for folder in top.glob("*-*"):
        with suppress(OSError):
            folders.append((_last_use(folder), folder))
    total = 0
    for used, folder in sorted(folders, reverse=True):
        with suppress(OSError, ValueError):
            total += int((folder / _SIZE).read_text())
        idle = time.time() - used
        if idle > _MAX_IDLE_SECONDS or total > _MAX_BYTES * (2 if idle < _IN_USE_SECONDS else 1):
            shutil.rmtree(folder, ignore_errors=True)


def _last_use(folder: Path) -> float:
    marks = [path for path in (folder / _SIZE, folder / RUNNING) if path.exists()]
    return max(path.stat().st_mtime for path in marks or [folder])


def _top() -> Path:
    return Home.find().root / "checkpoints"


def _prefix(session_id: str) -> str:
    return checksum(json.dumps([current_tenant(), session_id]))
