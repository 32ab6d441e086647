"""The folder in which Hotseat keeps its state, and atomic writes to files."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import platformdirs

from hotseat.core.errors import InputError

PARTIAL = ".partial"
_LOG_BYTES = 4 << 20

_Folder = Literal[
    "models",
    "digests",
    "kv",
    "logs",
    "sessions",
    "index",
    "bench",
    "status",
    "server",
    "workers",
    "resident",
    "tuning",
    "evals",
    "sandbox",
    "oauth",
    "history",
]


def expanded(path: str | Path) -> Path:
    """The path with `~` expanded. `Path.expanduser` would raise on an unknown user's `~name`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@dataclass(frozen=True)
class Home:
    """The folder that holds all state. Several processes may share one."""

    root: Path

    @classmethod
    def find(cls, root: str | Path | None = None) -> "Home":
        """The home at `root`, or else at `HOTSEAT_HOME`, or else in the user's data folder."""
        root = root or os.environ.get("HOTSEAT_HOME") or platformdirs.user_data_path("hotseat")
        return cls(expanded(root).absolute())

    def folder(self, name: _Folder) -> Path:
        """The path of a subfolder, which is created if need be. Only this user may open it."""
        path = self.root / name
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot create {path}: {error.strerror}; set HOTSEAT_HOME to a writable folder"
            ) from error
        return path

    def log_path(self, name: str) -> Path:
        return self.folder("logs") / f"{name}.log"

    def open_log(self, name: str) -> BinaryIO:
        """Open a log for a new process to append to. One that has grown large is rotated first."""
        log = self.log_path(name)
        if log.exists() and log.stat().st_size > _LOG_BYTES:
            log.replace(log.with_suffix(".log.1"))
        return log.open("ab")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a private file to fill, which takes the place of `path` only if the block succeeds."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}{PARTIAL}")
    try:
        partial.touch(mode=0o600, exist_ok=False)
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
