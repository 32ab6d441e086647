"""The files that a library's folders and glob patterns stand for."""

# Paths are strings here for speed, since every search lists every file.
# ruff: noqa: PTH100, PTH110, PTH112, PTH116

import fnmatch
import os
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.tools.builtin.files.script import SKIPPED as GENERATED
from hotseat.tools.sandbox.secrets import version

_MAGIC = re.compile(r"[*?[]")
_ANY_DEPTH = "**"
_SKIPPED = (".", "~$")  # the starts of hidden names, and of the lock files of office programs


@dataclass(frozen=True)
class LibraryPath:
    """A file or a folder, as a real path, and the parts of a glob `pattern` that go on from it."""

    root: Path
    pattern: tuple[str, ...] = ()

    @classmethod
    def parse(cls, given: Path) -> "LibraryPath":
        """Read an entry of `knowledge`. What exists is taken as it is, even with a `[` in it."""
        path = Path(os.path.abspath(expanded(given)))
        root = next(one for one in (path, *path.parents) if os.path.exists(one))
        rest = path.relative_to(root).parts
        if rest and not any(map(_MAGIC.search, rest)):
            raise InputError(f"`knowledge` names {path}, which does not exist: create or unlist it")
        while rest and not _MAGIC.search(rest[0]):
            root, rest = root / rest[0], rest[1:]
        return cls(root.resolve(), rest)

    def __str__(self) -> str:
        return str(self.root.joinpath(*self.pattern))


@dataclass
class FileListing:
    """The `files` that some sources have now, each with its version, by path.

    `links` are the paths among them that are symbolic links, and `unreadable` has the reason for
    each folder that could not be listed. `empty` are the sources that have no file.
    """

    files: dict[str, tuple[int, ...]] = field(default_factory=dict)
    links: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    empty: list[LibraryPath] = field(default_factory=list)


def list_files(sources: Sequence[LibraryPath]) -> FileListing:
    """List the files of some sources. No file is opened, and no link to a folder is followed."""
    listing = FileListing()
    for source in sources:
        root, found = str(source.root), dict[str, tuple[int, ...]]()
        if os.path.isdir(root):
            pending = [(root, source.pattern)]
            while pending:
                pending += _list_folder(*pending.pop(), found, listing)
        elif os.path.exists(root) and not source.pattern:
            found[root] = version(os.stat(root))
        if not found:
            listing.empty.append(source)
        listing.files |= found
    return listing


def _list_folder(
    folder: str, pattern: tuple[str, ...], found: dict[str, tuple[int, ...]], listing: FileListing
) -> list[tuple[str, tuple[str, ...]]]:
    """Add the files of one folder that match. Return the folders to go on with, and their patterns.

    All that is in a folder matches if the folder does, as it does once the pattern is used up.
    """
    pending, part, rest = [], pattern[0] if pattern else "", pattern[1:]
    if part == _ANY_DEPTH and rest:
        pending.append((folder, rest))
        part, rest = "", pattern
    matches = re.compile(fnmatch.translate(part), re.IGNORECASE).match if part else None
    try:
        with os.scandir(folder) as listed:
            entries = [*listed]
    except OSError as error:
        listing.unreadable[folder] = error.strerror or ""
        return []
    for entry in entries:
        try:
            if entry.name.startswith(_SKIPPED) or (matches and not matches(entry.name)):
                continue
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in GENERATED or entry.name == part:
                    pending.append((entry.path, rest))
            elif not rest:
                _add_file(entry, found, listing)
        except FileNotFoundError:  # it has just been deleted
            pass
        except OSError as error:
            listing.unreadable[folder] = error.strerror or ""
    return pending


def _add_file(
    entry: os.DirEntry[str], found: dict[str, tuple[int, ...]], listing: FileListing
) -> None:
    is_link = entry.is_symlink()
    status = entry.stat(follow_symlinks=is_link and os.path.exists(entry.path))
    if is_link:
        listing.links.append(entry.path)
    if is_link or stat.S_ISREG(status.st_mode):
        found[entry.path] = version(status)
