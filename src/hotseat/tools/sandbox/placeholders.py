"""Stand-ins for protected paths that do not exist, since only what exists can be mounted on.

A placeholder is an empty folder, which git does not list, or a file where git would read one. It is
known by its sticky bit. Each sandbox that uses it, in any process, holds a shared lock on it,
because removing it would lift their mounts. The last one removes it, and so also one that a crash
left behind.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hotseat.tools.sandbox.layout import COMMONDIR, Access, Layout, is_placeholder


def mountable(layout: Layout, placeholders: ExitStack) -> dict[Path, Access]:
    """The layout's rules, all on paths that exist until the `placeholders` stack is closed."""
    rules: dict[Path, Access] = {}
    for path, access in layout.rules.items():
        if access is not Access.WRITE and layout.changeable(path):
            is_file = path in layout.configs or path.name == COMMONDIR
            point = placeholders.enter_context(
                _mount_point(path, layout.enclosing_rule(path), is_file)
            )
            path, access = point, access if point == path else Access.READ
        elif not os.path.exists(path):  # noqa: PTH110 (`Path`'s raises at a locked folder)
            continue
        rules[path] = min(access, rules.get(path, access))
    return rules


@contextmanager
def _mount_point(path: Path, top: Path, is_file: bool) -> Iterator[Path]:
    """Yield `path`, or the part of it below `top` that must be read-only to keep it missing."""
    step = top
    for name in path.relative_to(top).parts:
        step /= name
        try:
            descriptor = _acquire(step, is_file and step == path)
        except OSError:  # a program might lift the obstacle, so it must not change the parent
            yield step.parent
            return
        if descriptor is not None:
            try:
                yield step
            finally:
                _release(step, descriptor)
            return
    yield path


def _acquire(path: Path, is_file: bool) -> int | None:
    """Lock the placeholder at a path, making it if need be, and return its descriptor.

    Return None if a real file or folder is there.
    """
    while True:
        if not os.path.lexists(path):
            with suppress(FileExistsError):
                _create(path, is_file)
        with suppress(FileNotFoundError):  # its last user has just removed it
            if not is_placeholder(path, path.lstat()):
                return None
            descriptor = os.open(path, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if os.fstat(descriptor).st_nlink:
                return descriptor
            os.close(descriptor)


def _create(path: Path, is_file: bool) -> None:
    if is_file:
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o1644)
        os.write(file, b".\n" if path.name == COMMONDIR else b"")
        os.close(file)
    else:
        path.mkdir(0o1755)


def _release(path: Path, descriptor: int) -> None:
    """Unlock a placeholder, and remove it if no other sandbox is using it."""
    with suppress(OSError):  # it is still in use, or has become the real thing
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(descriptor).st_nlink and is_placeholder(path, path.lstat()):
            (path.rmdir if path.is_dir() else path.unlink)()
    os.close(descriptor)
