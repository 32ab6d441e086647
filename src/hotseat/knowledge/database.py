"""The file that holds a library's index, which any number of threads and processes may share."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from hotseat.core.errors import StoppedError, ToolError
from hotseat.knowledge.index import Index

T = TypeVar("T")

_UNUSED_SECONDS = 30 * 24 * 3600  # after which an index is deleted
_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)  # not damage


def use_index(file: Path, work: Callable[[Index], T], stop: threading.Event) -> T:
    """Do some work with an index, as its only user. A damaged one is first deleted. This blocks."""
    from filelock import FileLock

    lock = FileLock(file.with_suffix(".lock"))
    try:
        file.parent.mkdir(mode=0o700, exist_ok=True)
        with lock.acquire(poll_interval=0.01, cancel_check=stop.is_set):
            if not file.exists():
                _delete_unused(file.parent)
            try:
                return _use(file, work)
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DISK_FAULTS:
                    raise
                _delete(file)
                return _use(file, work)
    except (OSError, sqlite3.Error) as error:
        if stop.is_set():
            raise StoppedError("the search was stopped") from None
        raise ToolError(f"cannot use the index in {file.parent}: {error}") from error


def _use(file: Path, work: Callable[[Index], T]) -> T:
    file.touch(mode=0o600)  # its time is that of its last use
    with closing(sqlite3.connect(file)) as database:
        return work(Index(database))


def _delete(file: Path) -> None:
    for path in (file.with_name(f"{file.name}-journal"), file):
        path.unlink(missing_ok=True)


def _delete_unused(folder: Path) -> None:
    for file in folder.glob("*.db"):
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > _UNUSED_SECONDS:
                _delete(file)
