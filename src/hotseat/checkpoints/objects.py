"""The git repository in which checkpoints keep the contents of files.

Git is given bytes, and never sees the workspace or the user's configuration. So no attribute,
filter, ignore rule or hook applies, and a nested repository is a folder like any other.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from hotseat.checkpoints.changes import Change, Version
from hotseat.tools.sandbox.git import run_git

_BATCH_BYTES = 32 << 20
_SPARE_BYTES = 8 << 20  # on the disk, so that the session can still be stored
_SETTINGS = (
    "core.compression=1",
    "core.fsync=objects",
    "core.protectHFS=false",
    "core.protectNTFS=false",
    "core.quotePath=false",
    "fastimport.unpackLimit=0",
)
_FEW = 3  # so many blobs are written loose, since git slows down with each further pack


class ObjectStore:
    """Blobs in `folder`, by their ids. Its methods block, and raise `OSError` on failure."""

    def __init__(self, folder: Path, git: str) -> None:
        self._folder = folder
        self._git = git
        self._pending: list[bytes] = []
        self._pending_bytes = 0

    def create(self) -> None:
        self._run("init", "--bare", "--template=", "--object-format=sha1")

    def check_space(self, size: int) -> None:
        """Raise unless the disk can take `size` bytes. A copy that failed halfway would fill it."""
        free, needed = shutil.disk_usage(self._folder).free, size + _SPARE_BYTES
        if size and free < needed:
            raise OSError(
                f"it needs {needed >> 20:,} MiB in {self._folder.parent}, which has {free >> 20:,} "
                "MiB free: make room there, or set HOTSEAT_HOME to a folder on another disk"
            )

    def add(self, data: bytes) -> str:
        """Return the id that the data has. It is stored by the next `flush` at the latest."""
        self._pending.append(data)
        self._pending_bytes += len(data)
        if self._pending_bytes > _BATCH_BYTES:
            self.flush()
        return blob_id(data)

    def flush(self) -> None:
        blobs, self._pending, self._pending_bytes = self._pending, [], 0
        if len(blobs) > _FEW:
            stream = b"".join(b"blob\ndata %d\n%b\n" % (len(data), data) for data in blobs)
            self._run("fast-import", "--quiet", "--depth=0", stdin=stream)
            return
        for data in blobs:
            self._run("hash-object", "-w", "--no-filters", "--stdin", stdin=data)

    def read(self, versions: Sequence[Version]) -> Iterable[bytes]:
        """Yield the contents of these versions, each checked against its id."""
        start, size = 0, 0
        for end, version in enumerate(versions, 1):
            size += version.size
            if size > _BATCH_BYTES or end == len(versions):
                yield from self._read_batch(versions[start:end])
                start, size = end, 0

    def patch(self, changes: Sequence[Change]) -> bytes:
        """The patch of changes to distinct paths, whose contents are all kept."""
        old = self._tree((change.path, change.before) for change in changes)
        new = self._tree((change.path, change.after) for change in changes)
        return self._run("diff-tree", "--patch", "--binary", "--no-renames", old, new)

    def _read_batch(self, versions: Sequence[Version]) -> Iterable[bytes]:
        ids = "".join(f"{version.content}\n" for version in versions)
        output, at = self._run("cat-file", "--batch", stdin=ids.encode()), 0
        for version in versions:
            start = output.index(b"\n", at) + 1
            data, at = output[start : start + version.size], start + version.size + 1
            if blob_id(data) != version.content:
                raise OSError(f"a file's content is missing or damaged in {self._folder}")
            yield data

    def _tree(self, files: Iterable[tuple[str, Version | None]]) -> str:
        entries = b"".join(
            b"%o %b\t%b\0" % (git_mode(version), version.content.encode(), os.fsencode(path))
            for path, version in files
            if version and not version.is_folder
        )
        for left in (self._folder / ".git").glob("index*"):  # by the last tree, or by a kill
            left.unlink()
        self._run("update-index", "-z", "--index-info", stdin=entries)
        return self._run("write-tree").decode().strip()

    def _run(self, *arguments: str, stdin: bytes = b"") -> bytes:
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        return run_git(self._git, [*settings, *arguments], self._folder, stdin)


def blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def git_mode(version: Version) -> int:
    """A file's or a link's mode as git has it, which keeps only the owner's right to execute."""
    if stat.S_ISLNK(version.mode):
        return stat.S_IFLNK
    return stat.S_IFREG | (0o755 if version.mode & stat.S_IXUSR else 0o644)
