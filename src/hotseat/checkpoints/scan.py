"""Compares a workspace with its index, and stores the files that have changed.

As in git, a file is read only if its `stat` differs from the index's. No link is followed.
"""

# Paths are strings here for speed, since every file in a workspace passes through.
# ruff: noqa: PTH208

import errno
import os
import stat
import threading
import time
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter

from hotseat.checkpoints import exclusions as why
from hotseat.checkpoints.changes import Change, Version
from hotseat.checkpoints.exclusions import CheckpointLimits, Exclusions, is_build_product
from hotseat.checkpoints.objects import ObjectStore, blob_id
from hotseat.tools.sandbox.layout import is_placeholder
from hotseat.tools.sandbox.secrets import is_open_database

Stamp = tuple[int, ...]  # empty for a file that the next scan must read again

_stamp = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")
# A file that changed this recently could change again within one tick of the file system's clock.
_FINE_TICK_NS, _COARSE_TICK_NS = 30 * 10**6, 2 * 10**9
_OUT_OF_REACH = {errno.EACCES, errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}


@dataclass
class FolderIndex:
    """A folder's entries by name, as they were last seen. `folders` are those to descend into."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    versions: dict[str, Version] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)


class WorkspaceIndex:
    """Every path of a workspace, as it was last seen. `generation` names its stored state."""

    def __init__(self) -> None:
        self.generation = ""
        self.folders: defaultdict[str, FolderIndex] = defaultdict(FolderIndex)

    def get(self, path: str) -> Version | None:
        folder, _, name = path.rpartition("/")
        return self.folders[folder].versions.get(name) if folder in self.folders else None

    def put(self, path: str, stamp: Stamp, version: Version | None) -> None:
        parent, _, name = path.rpartition("/")
        folder = self.folders[parent]
        folder.folders.discard(name)
        if not version:
            del folder.stamps[name], folder.versions[name]
            return
        folder.stamps[name], folder.versions[name] = stamp, version
        if version.is_folder and not version.omitted:
            folder.folders.add(name)

    def below(self, folder: str) -> Iterator[str]:
        """Yield every path inside a folder, at any depth."""
        pending = [folder]
        while pending:
            if known := self.folders.get(folder := pending.pop()):
                yield from (_join(folder, name) for name in known.versions)
                pending += (_join(folder, name) for name in known.folders)


class PathScope:
    """Some paths, with all that is below them and the folders that lead to them.

    Names match whatever their case and Unicode form, since on macOS those name one file.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = {*map(_folded, paths)}
        self._folders = {folder for path in self._paths for folder in _with_parents(path)}

    def __contains__(self, path: str) -> bool:
        path = _folded(path)
        return path in self._folders or not self._paths.isdisjoint(_with_parents(path))


class WorkspaceScan:
    """One comparison. It leaves the index as it is, and collects `updates` for it.

    It may store `room` bytes, the smallest files first, and counts them in `stored`.
    """

    def __init__(
        self,
        root: str,
        index: WorkspaceIndex,
        exclusions: Exclusions,
        objects: ObjectStore,
        limits: CheckpointLimits,
        room: int,
    ) -> None:
        self.updates: dict[str, tuple[Stamp, Version | None]] = {}
        self.changed_at: dict[str, int] = {}  # in nanoseconds, of the updated paths that exist
        self.stored = 0
        self._root = root
        self._index = index
        self._exclusions = exclusions
        self._objects = objects
        self._limits = limits
        self._room = room
        self._unread: list[tuple[str, os.stat_result, Container[str]]] = []
        self._began = time.time_ns()

    def run(self, scope: PathScope | None, stop: threading.Event | None) -> list[Change]:
        """Return what has changed in the `scope`, or with None anywhere."""
        if os.path.realpath(self._root) != self._root:
            raise OSError(f"{self._root} has become a link")
        count = 0
        pending: list[tuple[str, int | None]] = [("", None)]
        while pending:
            _raise_if_cancelled(stop)
            folder, inode = pending.pop()
            try:
                found = self._list(folder, inode, scope)
            except OSError as error:
                if folder and error.errno in _OUT_OF_REACH:  # what was known of it stands
                    continue
                raise
            if (count := count + len(found)) > self._limits.files:
                raise OSError(f"it has more than {self._limits.files:,} files")
            for name in self._compare(folder, found, scope):
                pending.append((_join(folder, name), found[name].st_ino))
        self._objects.check_space(self._new_bytes())
        for path, status, siblings in sorted(self._unread, key=lambda one: one[1].st_size):
            _raise_if_cancelled(stop)
            self._update(path, status, self._read(path, status, siblings))
        self._objects.flush()
        changes = (Change(p, self._index.get(p), new) for p, (_, new) in self.updates.items())
        return [change for change in changes if change.before != change.after]

    def _new_bytes(self) -> int:
        """About how much this scan will store. A file of the size it had is seldom new."""
        sizes = (
            status.st_size
            for path, status, _ in self._unread
            if not ((old := self._index.get(path)) and old.size == status.st_size)
        )
        return min(self._room, sum(size for size in sizes if size <= self._limits.file_bytes))

    def _list(
        self, folder: str, inode: int | None, scope: PathScope | None
    ) -> dict[str, os.stat_result]:
        with self._open(folder, inode) as descriptor:
            found, lstat = {}, os.lstat
            for name in _within(scope, folder, os.listdir(descriptor)):
                try:
                    found[name] = lstat(name, dir_fd=descriptor)
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG):
                        raise
            return found

    def _compare(
        self, folder: str, found: dict[str, os.stat_result], scope: PathScope | None
    ) -> Collection[str]:
        """Note how a folder's entries have changed, and return the folders to descend into."""
        known = self._index.folders.get(folder) or FolderIndex()
        stamps = dict(zip(found, map(_stamp, found.values()), strict=True))
        if stamps == known.stamps:
            return known.folders
        for name in _within(scope, folder, known.stamps.keys() - found.keys()):
            self._remove_below(path := _join(folder, name))
            self.updates[path] = (), None
        folders = []
        for name, status in found.items():
            if stamps[name] == known.stamps.get(name):
                descends = name in known.folders
            else:
                descends = self._examine(_join(folder, name), status, found, name in known.folders)
            if descends:
                folders.append(name)
        return folders

    def _examine(
        self, path: str, status: os.stat_result, siblings: Container[str], was_folder: bool
    ) -> bool:
        """Note a path whose stamp has changed. Return whether it is a folder to descend into."""
        old, file = self._index.get(path), f"{self._root}/{path}"
        if path in self._exclusions.own:
            return False
        with suppress(OSError):
            if not old and is_placeholder(file, status):
                return False
        is_folder, omitted = stat.S_ISDIR(status.st_mode), self._exclusions.why_omitted(path)
        # A folder is judged once, or a command could hide its work by planting a marker in it.
        if old and old.is_folder and old.omitted != why.SECRET:
            omitted = omitted or (old.omitted if is_folder else "")
        elif is_folder and not omitted and is_build_product(file):
            omitted = why.BUILD_PRODUCT
        if is_folder:
            self._update(path, status, Version(status.st_mode, omitted=omitted))
        elif omitted:
            self._update(path, status, _omitted_version(status, omitted))
        else:
            self._unread.append((path, status, siblings))
        if was_folder and (omitted or not is_folder):
            self._remove_below(path)
        return is_folder and not omitted

    def _read(self, path: str, status: os.stat_result, siblings: Container[str]) -> Version:
        """Store a file's content or a link's target, unless there is a reason not to."""
        try:
            if stat.S_ISLNK(status.st_mode):
                data = os.readlink(os.fsencode(f"{self._root}/{path}"))  # noqa: PTH115
            elif omitted := self._why_unread(path, status, siblings):
                return _omitted_version(status, omitted)
            else:
                with self._open(path, status.st_ino) as fd, open(fd, "rb", closefd=False) as file:
                    data = file.read(status.st_size)
        except OSError:
            return _omitted_version(status, why.UNREADABLE)
        version = Version(status.st_mode, blob_id(data), len(data), b"\0" not in data)
        if not ((old := self._index.get(path)) and old.content == version.content):
            if self.stored + len(data) > self._room:
                return _omitted_version(status, why.NO_ROOM)
            self._objects.add(data)
            self.stored += len(data)
        return version

    def _why_unread(self, path: str, status: os.stat_result, siblings: Container[str]) -> str:
        if not stat.S_ISREG(status.st_mode):
            return why.SPECIAL
        if status.st_size > self._limits.file_bytes:
            return why.TOO_LARGE
        if self.stored + status.st_size > self._room and not self._index.get(path):
            return why.NO_ROOM
        if is_open_database(f"{self._root}/{path}"):
            return why.OPEN_DATABASE
        if self._exclusions.is_secret(self._root, path, siblings):
            return why.SECRET if os.access(f"{self._root}/{path}", os.R_OK) else why.UNREADABLE
        return ""

    def _update(self, path: str, status: os.stat_result, version: Version) -> None:
        tick = _FINE_TICK_NS if status.st_ctime_ns % 10**9 else _COARSE_TICK_NS
        settled = status.st_ctime_ns < self._began - tick
        self.updates[path] = _stamp(status) if settled else (), version
        self.changed_at[path] = status.st_ctime_ns

    def _remove_below(self, folder: str) -> None:
        self.updates |= dict.fromkeys(self._index.below(folder), ((), None))

    @contextmanager
    def _open(self, path: str, inode: int | None) -> Iterator[int]:
        """Open what a listing has found, and refuse whatever has taken its place since."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(f"{self._root}/{path}", flags)
        try:
            if inode is not None and os.fstat(descriptor).st_ino != inode:
                raise OSError(errno.ENOENT, "it was replaced", path)
            yield descriptor
        finally:
            os.close(descriptor)


def changed_within(path: str, periods: Collection[tuple[int, int]]) -> bool:
    """Whether anything at or below a path that has no index last changed in one of the periods."""
    earliest = min((start for start, _ in periods), default=0)
    below = (f"{folder}/{name}" for folder, _, files in os.walk(path) for name in (".", *files))
    for one in chain([path], below):
        with suppress(OSError):
            changed = os.lstat(one).st_ctime_ns
            if changed >= earliest and any(start <= changed <= end for start, end in periods):
                return True
    return False


def _omitted_version(status: os.stat_result, omitted: str) -> Version:
    return Version(status.st_mode, str(_stamp(status)), status.st_size, omitted=omitted)


def _within(scope: PathScope | None, folder: str, names: Iterable[str]) -> Iterable[str]:
    return names if scope is None else [name for name in names if _join(folder, name) in scope]


def _with_parents(path: str) -> Iterator[str]:
    """Yield a path, and then each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def _raise_if_cancelled(stop: threading.Event | None) -> None:
    if stop and stop.is_set():
        raise InterruptedError("it was cancelled")
