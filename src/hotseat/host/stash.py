"""The folder in RAM where the engine saves and restores slots."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hotseat.engine import platform

_PREFIX = "hotseat-stash-"


@contextmanager
def stash_folder(room: int) -> Iterator[Path]:
    """A private folder with space for `room` bytes, after sweeping up those of dead processes.

    A folder's owner holds a lock from before it exists, and the system frees that lock on death.
    """
    parents = platform.ram_folders()
    for parent in parents:
        _sweep(parent)
    parent = next((p for p in parents if shutil.disk_usage(p).free >= room), parents[-1])
    folder = parent / f"{_PREFIX}{secrets.token_hex(8)}"
    with _owning(folder):
        folder.mkdir(mode=0o700)
        yield folder


def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(Timeout, OSError):  # it is in use, or another user's
            if folder.is_dir():
                with _owning(folder):
                    pass


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    lock = folder.with_suffix(".lock")
    with FileLock(lock, blocking=False, mode=0o600, thread_local=False):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                lock.unlink()
