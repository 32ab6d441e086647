"""The throwaway folder in which sandboxed tools keep their caches from one command to the next."""

import os
import secrets
import shutil
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hotseat.core.home import Home

_VARIABLES = {
    "XDG_CACHE_HOME": "",
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-modules",
    "npm_config_cache": "npm",
}


class ToolCaches:
    """A folder in Hotseat's home that lasts from its first use for as long as this object does.

    It stands in for the user's own caches, from which programs outside the sandbox take code.
    Without it, Go would compile its standard library for every command.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._folder: Path | None = None

    def folder(self) -> Path:
        """The folder, which is made if it is missing. Those of killed processes are deleted."""
        with self._lock:
            if not (self._folder and self._folder.is_dir()):
                parent = Home.find().folder("sandbox").resolve()
                for folder in parent.glob("*/"):
                    with suppress(Timeout):
                        _remove(folder, _claim(folder))
                self._folder = parent / secrets.token_hex(8)
                weakref.finalize(self, _remove, self._folder, _claim(self._folder))
                self._folder.mkdir(0o700)
            return self._folder

    def environment(self) -> dict[str, str]:
        """The variables that send each tool to its part of the folder."""
        folder = self.folder()
        return {name: str(folder / part) for name, part in _VARIABLES.items()}


def _claim(folder: Path) -> FileLock:
    """Lock a folder for this process, or raise `Timeout` if it is in use."""
    lock = FileLock(f"{folder}.lock", thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _remove(folder: Path, claim: FileLock) -> None:
    """Delete a folder, even where a tool has made it read-only, as Go does. No link is followed."""
    pending = [folder]
    while pending:
        with suppress(OSError):
            if not (path := pending.pop()).is_symlink():
                path.chmod(0o700)
                with os.scandir(path) as entries:
                    pending += (Path(entry.path) for entry in entries if entry.is_dir())
    shutil.rmtree(folder, ignore_errors=True)
    Path(claim.lock_file).unlink(missing_ok=True)
    claim.release()
