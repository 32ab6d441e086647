"""Where Hotseat keeps its state, and how it writes there."""

import json
import os
import platform
import re
import secrets
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import platformdirs
import psutil

from hotseat.core.errors import InputError

PARTIAL = ".partial"

_Folder = Literal["models", "digests", "kv", "logs", "sessions", "index", "bench", "status"]


@dataclass(frozen=True)
class Home:
    """The folder that holds all state. Several processes may share one."""

    root: Path

    @classmethod
    def find(cls, root: str | Path | None = None) -> "Home":
        root = root or os.environ.get("HOTSEAT_HOME") or platformdirs.user_data_path("hotseat")
        return cls(Path(root).expanduser().absolute())

    def folder(self, name: _Folder) -> Path:
        """One of the folders inside, which only this user may open."""
        path = self.root / name
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot create {path}: {error.strerror}; set HOTSEAT_HOME to a writable folder"
            ) from error
        return path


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


class Notice:
    """A file that tells other processes something, for as long as this object lives."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._take_down: Callable[[], object] = lambda: None
        self._token = secrets.token_hex(4)

    def post(self, content: Mapping[str, object] | None) -> None:
        """Replace it, or with None remove it. A home that cannot be written has no notices."""
        if content is not None:
            with suppress(OSError, InputError, psutil.Error):
                return self._write(content)
        self._take_down()  # also after a failure: no news is better than stale news
        return None

    def _write(self, content: Mapping[str, object]) -> None:
        pid = os.getpid()
        path = self._home.folder("status") / f"{_machine()}-{pid}-{_birth(pid)}-{self._token}.json"
        if not path.exists():
            self._take_down = weakref.finalize(self, _remove, path, pid)
        with replacing(path) as partial:
            partial.write_text(json.dumps(content), "utf-8")


def notices(home: Home) -> list[tuple[int, dict[str, Any]]]:
    """Those of this machine's live processes, with their ids. Those of the dead are deleted."""
    found = []
    for path in sorted((home.root / "status").glob("*")):
        if not (named := re.match(rf"{_machine()}-(\d+)-(\d+)-", path.name)):
            continue
        pid, birth = map(int, named.groups())
        with suppress(OSError, ValueError, psutil.AccessDenied):
            if not _lives(pid, birth):
                path.unlink()
            elif path.suffix == ".json":
                found.append((pid, json.loads(path.read_bytes())))
    return found


def _remove(path: Path, pid: int) -> None:
    if pid == os.getpid():  # and not in a fork, whose notice this is not
        with suppress(OSError):
            path.unlink()


def _machine() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"


def _birth(pid: int) -> int:
    """Tells apart the holders of one id. It counts from boot, so setting the clock is harmless."""
    return max(int(psutil.Process(pid).create_time() - psutil.boot_time()), 0)


def _lives(pid: int, birth: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE and abs(_birth(pid) - birth) < 2
    except psutil.NoSuchProcess:
        return False
