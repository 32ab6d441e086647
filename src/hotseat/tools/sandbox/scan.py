"""The search of folders for secrets and git repositories, which rereads only what has changed."""

# Paths are strings here for speed, since every file in a workspace passes through.
# ruff: noqa: PTH116, PTH118

import os
import stat
import time
from array import array
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from hotseat.tools.sandbox.secrets import is_secret, may_be_secret, version

# A folder that changed this recently could change again within one tick of its clock.
SETTLED_NS = 2 * 10**9


@dataclass(frozen=True, slots=True)
class _Listing:
    """What a scan keeps of one folder. `candidates` are the files that may be secrets.

    `version` is None if the folder changed too recently for the listing to be reused.
    """

    version: tuple[int, ...] | None
    folders: list[str]
    candidates: list[str]
    inodes: "array[int]"
    is_checkout: bool
    is_git_folder: bool


@dataclass
class Scan:
    """A search of folders for secrets and git repositories.

    `checkouts` have a `.git`, and `git_folders` have the layout of one. A folder that cannot be
    listed counts among the `secrets`, if a command could get into it.
    """

    secrets: list[Path] = field(default_factory=list)
    checkouts: list[Path] = field(default_factory=list)
    git_folders: list[Path] = field(default_factory=list)
    _listings: dict[str, _Listing] = field(default_factory=dict)

    def add(self, top: Path, skipped: Container[str]) -> None:
        """Search a real path and all below it, following no links."""
        known, seen, pending = _listing_cache(top), {}, [str(top)]
        while pending:
            if (folder := pending.pop()) in skipped or folder in self._listings:
                continue
            try:
                listing = _list_folder(folder, known[0].get(folder))
            except PermissionError:
                if _can_be_entered(folder):
                    self.secrets.append(Path(folder))
                continue
            except (FileNotFoundError, NotADirectoryError):
                continue
            seen[folder] = listing
            pending += listing.folders
            if listing.candidates:
                self.secrets += map(Path, filter(is_secret, listing.candidates))
            if listing.is_checkout:
                self.checkouts.append(Path(folder))
            if listing.is_git_folder:
                self.git_folders.append(Path(folder))
        self._listings |= seen
        known[0] = seen

    def hard_links(self, files: Iterable[Path]) -> Iterator[Path]:
        """Yield every scanned name of those of the files that have several."""
        wanted = set()
        for file in files:
            with suppress(OSError):
                if stat.S_ISREG((status := file.stat()).st_mode) and status.st_nlink > 1:
                    wanted.add((status.st_dev, status.st_ino))
        if not wanted:
            return
        inodes = {inode for _, inode in wanted}
        for folder, listing in self._listings.items():
            if not inodes.isdisjoint(listing.inodes):
                yield from _names_of(wanted, folder)


@lru_cache(32)
def _listing_cache(top: Path) -> list[dict[str, _Listing]]:
    """A one-item list that holds the listings of the last scan of `top`. Any thread may set it."""
    return [{}]


def _list_folder(folder: str, known: _Listing | None) -> _Listing:
    """List a folder, or return the `known` listing if the folder has not changed since."""
    status = os.stat(folder)
    if known and known.version == version(status):
        return known
    settled = time.time_ns() - status.st_ctime_ns > SETTLED_NS
    os.stat(os.path.join(folder, "."))  # raises if its entries can be listed but not examined
    with os.scandir(folder) as listed:
        entries = {entry.name: entry for entry in listed}
    folders, candidates, inodes = [], [], array("Q")
    for entry in entries.values():
        if entry.is_dir(follow_symlinks=False):
            folders.append(entry.path)
            continue
        inodes.append(entry.inode())
        is_special = not (entry.is_file(follow_symlinks=False) or entry.is_symlink())
        if is_special or may_be_secret(entry.path, entries):
            candidates.append(entry.path)
    has_history = "commondir" in entries or ("objects" in entries and "refs" in entries)
    return _Listing(
        version(status) if settled else None,
        folders,
        candidates,
        inodes,
        is_checkout=".git" in entries,
        is_git_folder="HEAD" in entries and has_history,
    )


def _can_be_entered(folder: str) -> bool:
    """Whether a command could enter a folder, if need be by changing its mode."""
    with suppress(OSError):
        return os.access(folder, os.X_OK) or os.stat(folder).st_uid == os.geteuid()
    return False


def _names_of(wanted: Collection[tuple[int, int]], folder: str) -> Iterator[Path]:
    """Yield the entries of a folder whose (device, inode) is `wanted`."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if (status.st_dev, status.st_ino) in wanted:
                    yield Path(entry.path)
