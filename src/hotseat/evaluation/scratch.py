"""`Scratch`: throwaway copies of the folders that a case could change."""

import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from hotseat.core.errors import InputError
from hotseat.core.home import Home
from hotseat.tools.sandbox.layout import Access
from hotseat.tools.workspace import Workspace

_LARGEST_COPY = 64 << 20  # bytes of one file, so that a model's weights are not copied


class Scratch:
    """A folder in Hotseat's home, which one evaluation holds until it leaves the block.

    A model is told its workspace's path. So each case's copy is at the same path, which keeps the
    prompt cached, and so is the next evaluation's. Its tools cannot see the files in `hide`.
    """

    def __init__(self, hide: Iterable[Path]) -> None:
        self._hide = [path.resolve() for path in hide]
        self._copies: dict[Path, Path] = {}

    def __enter__(self) -> Self:
        evals = Home.find().folder("evals").resolve()
        for lock in evals.glob("*.lock"):  # the folder of one that is free was left by a kill
            with suppress(Timeout), FileLock(lock, blocking=False):
                _remove(lock.with_suffix(""))
        for number in count(1):
            self._folder, self._lock = evals / str(number), FileLock(evals / f"{number}.lock")
            with suppress(Timeout):
                self._lock.acquire(blocking=False)
                break
        return self

    def __exit__(self, *_: object) -> None:
        try:
            _remove(self._folder)
        finally:
            self._lock.release()

    def workspace(self, original: Workspace) -> Workspace:
        """A workspace under the same rules, in a fresh copy of the files. This blocks.

        Its secrets are left out, and nothing outside it can be written.
        """
        if original._policy.user_home.is_relative_to(original.root):
            raise InputError(
                f"a case works in a copy of the workspace, and {original.root} holds your home "
                "folder: work in a project's folder"
            )
        layout = original._policy.layout()
        hidden = {*layout.paths_with(Access.HIDDEN)} - layout.configs
        copy, linked = self._refresh(original.root, {*hidden, *self._hide})
        return original._in_copy(copy, linked, self._hide)

    def folder(self, original: Path) -> Path:
        """A fresh copy of a folder, which need not exist. This blocks."""
        return self._refresh(original.resolve(), ())[0]

    def _refresh(self, original: Path, left_out: Collection[Path]) -> tuple[Path, list[Path]]:
        """Make or restore a folder's copy. Return it, and the originals that it only links to."""
        place = self._folder / f"{len(self._copies) or ''}" / original.name
        copy = self._copies.setdefault(original, place)
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            return copy, [*_mirror(original, copy, {*left_out, self._folder.parent})]
        except OSError as error:
            raise InputError(
                f"cannot copy {error.filename or original} for a case: {error.strerror}; "
                "`hide` in [sandbox] leaves a path out"
            ) from error


def _mirror(folder: Path, copy: Path, left_out: Collection[Path]) -> Iterator[Path]:
    """Make `copy` the same as `folder`, touching only what differs, and following no link.

    Virtual environments, which cannot be moved, and very large files become links, and are yielded.
    """
    if not stat.S_ISDIR(_version(copy)[0]):
        _remove(copy)
        copy.mkdir()
    copy.chmod(0o700)
    names = {path.name for path in folder.glob("*") if path not in left_out}
    for stray in [path for path in copy.iterdir() if path.name not in names]:
        _remove(stray)
    for source, target in ((folder / name, copy / name) for name in names):
        mode, size, _ = version = _version(source)
        if stat.S_ISDIR(mode) and not os.path.lexists(source / "pyvenv.cfg"):
            yield from _mirror(source, target, left_out)
        elif stat.S_ISDIR(mode) or size > _LARGEST_COPY:
            _remove(target)
            target.symlink_to(source)
            yield source
        elif version != _version(target):
            _remove(target)
            if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                shutil.copy2(source, target, follow_symlinks=False)


def _version(path: Path) -> tuple[int, int, int]:
    """A path's own mode, size and time of change, or zeros if it does not exist."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return 0, 0, 0
    return status.st_mode, status.st_size, status.st_mtime_ns


def _remove(path: Path) -> None:
    """Delete a path and all below it, even a folder that a tool has locked."""
    if stat.S_ISDIR(_version(path)[0]):
        path.chmod(0o700)
        for entry in [*path.iterdir()]:
            _remove(entry)
        path.rmdir()
    else:
        path.unlink(missing_ok=True)
