"""Stand-ins for protected paths that do not exist, since only what exists can be mounted on.

A placeholder is an empty folder, which git does not list, and is known by its sticky bit. Each
sandbox that uses it, in any process, holds a shared lock on it, because removing it would lift
their mounts. The last one removes it, and so also one that a crash left behind.
"""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Git stops at a `commondir` that it cannot read. This one points where git would look anyway.
_COMMONDIR = "commondir"


@contextmanager
def mount_point(path: Path, top: Path) -> Iterator[Path]:
    """Yield `path`, or the part of it below `top` that must be read-only to keep it missing."""
    step = top
    for name in path.relative_to(top).parts:
        step /= name
        try:
            held = _hold(step)
        except OSError:  # a program might lift the obstacle, so it must not change the parent
            yield step.parent
            return
        if held is not None:
            try:
                yield step
            finally:
                _release(step, held)
            return
    yield path


def _hold(path: Path) -> int | None:
    """Lock the placeholder at a path, making it if need be. None if the real thing is there."""
    while True:
        if not os.path.lexists(path):
            with suppress(FileExistsError):
                _create(path)
        with suppress(FileNotFoundError):  # its last user has just removed it
            if not _is_placeholder(path):
                return None
            held = os.open(path, os.O_RDONLY)
            fcntl.flock(held, fcntl.LOCK_SH)
            if os.fstat(held).st_nlink:
                return held
            os.close(held)


def _create(path: Path) -> None:
    if path.name == _COMMONDIR:
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o1644)
        os.write(file, b".\n")
        os.close(file)
    else:
        path.mkdir(0o1755)


def _is_placeholder(path: Path) -> bool:
    mode = path.lstat().st_mode
    if not mode & stat.S_ISVTX or mode & stat.S_IWOTH:  # the latter is a folder like /tmp
        return False
    return not any(path.iterdir()) if stat.S_ISDIR(mode) else path.name == _COMMONDIR


def _release(path: Path, held: int) -> None:
    with suppress(OSError):  # it is still in use, or has become the real thing
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(held).st_nlink:
            (path.unlink if path.name == _COMMONDIR else path.rmdir)()
    os.close(held)
