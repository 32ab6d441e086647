"""`Indexer`: brings an index up to date with a library's files."""

import marshal
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hotseat.core.checksum import checksum
from hotseat.core.errors import InputError, StoppedError
from hotseat.knowledge.index import Index
from hotseat.knowledge.secrecy import Secrecy
from hotseat.knowledge.sources import FileListing, LibraryPath, list_files
from hotseat.knowledge.splitting import split_passages
from hotseat.prompt.attachments import read_stream
from hotseat.tools.sandbox.secrets import is_open_database
from hotseat.tools.workspace import Workspace

_COMMIT_SECONDS = 0.5  # the most work that a kill loses, beside the file that is being read
_HIDDEN = "hidden"  # in place of a version
_MAX_NAMED = 50  # files that are left out, in one warning
_MAX_REPEATED = 3  # of those that an earlier search has named


@dataclass(frozen=True)
class Indexer:
    """The files of some `sources`, less those that any of the `workspaces` hides.

    Notes are named from their folder, and a link among them may lead only to another note.
    """

    sources: Sequence[LibraryPath]
    workspaces: Sequence[Workspace]
    are_notes: bool

    def update(
        self, index: Index, on_progress: Callable[[int, int], None], stop: threading.Event
    ) -> list[str]:
        """Read the files that are new or have changed, drop the others, and return the warnings.

        This blocks. A `stop` keeps what has been read.
        """
        listing, roots = list_files(self.sources), [source.root for source in self.sources]
        secrecies = [Secrecy(one, roots, exempt=self.are_notes) for one in self.workspaces]
        state = listing.files, [one.rules() for one in secrecies if listing.files]
        signature, known = checksum(marshal.dumps(state, 2)), {*index.faults()}
        if signature != index.signature:
            self._apply_changes(index, listing, secrecies, on_progress, stop)
            index.commit(signature)
        return self._warnings(listing, index.faults(), known)

    def name(self, path: str) -> str:
        """A file's name for a model: its path in the workspace, or else from its source's name."""
        roots = [source.root for source in self.sources]
        bases = roots if self.are_notes else [self.workspaces[0].root, *(r.parent for r in roots)]
        file = Path(path)
        name = next((file.relative_to(base) for base in bases if file.is_relative_to(base)), file)
        return name.as_posix().encode(errors="replace").decode()

    def _apply_changes(
        self,
        index: Index,
        listing: FileListing,
        secrecies: Sequence[Secrecy],
        on_progress: Callable[[int, int], None],
        stop: threading.Event,
    ) -> None:
        real = {link: os.path.realpath(link) for link in listing.links}
        wanted = {
            path: _version(path, real.get(path, path), status, secrecies)
            for path, status in listing.files.items()
        }
        _remove_outdated(index, wanted)
        committed = 0.0
        for done, path in enumerate(sorted(wanted)):
            if stop.is_set() or time.monotonic() - committed > _COMMIT_SECONDS:
                index.commit()
                committed = time.monotonic()
                if stop.is_set():
                    raise StoppedError("the indexing was stopped")
                on_progress(done, len(wanted))
            name = self.name(path)
            try:
                text = self._read(name, path, real.get(path, path), secrecies)
            except InputError as error:
                index.add(path, (), wanted[path], str(error))
            except OSError as error:  # it may pass, so no version is kept
                index.add(path, (), fault=f"cannot read {name}: {error.strerror}")
            else:
                index.add(path, split_passages(name, text), wanted[path])
        if wanted:
            on_progress(len(wanted), len(wanted))

    def _read(self, name: str, path: str, real: str, secrecies: Sequence[Secrecy]) -> str:
        if any(one.hides_path(real) or one.hides_file(path, real) for one in secrecies):
            raise InputError(f"{name} is hidden as a secret: see `show` and `hide` in [sandbox]")
        if is_open_database(real) or _is_a_journal(real):
            raise InputError(f"{name} is a part of a database")
        if real != path:
            self._check_link(name, Path(real))
        # What a tool has put in the file's place since it was checked must not be followed.
        flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
        with open(real, "rb", opener=lambda at, mode: os.open(at, mode | flags)) as file:
            return read_stream(file, name)

    def _check_link(self, name: str, target: Path) -> None:
        """Refuse a link that leads where a listing would not, since a tool may have made it."""
        folders = [source.root for source in self.sources]
        if not self.are_notes:
            folders += [workspace.root for workspace in self.workspaces]
        inside = (target.relative_to(one) for one in folders if target.is_relative_to(one))
        is_listed = any(not any(part.startswith(".") for part in one.parts) for one in inside)
        if not (is_listed and target.is_file()):
            remedy = "" if self.are_notes else ": list its target in `knowledge`"
            raise InputError(f"{name} is a link that is not followed{remedy}")

    def _warnings(self, listing: FileListing, faults: list[str], known: set[str]) -> list[str]:
        warnings = [
            f"`knowledge` has no file at {source}" for source in listing.empty if not self.are_notes
        ]
        new = [fault for fault in faults if fault not in known]
        new += [f"cannot list {self.name(at)}: {why}" for at, why in listing.unreadable.items()]
        named = new[:_MAX_NAMED] or faults[:_MAX_REPEATED]
        if named:
            rest = len(faults) + len(listing.unreadable) - len(named)
            more = f"; and {rest:,} more" if rest else ""
            warnings.append(f"left out of the search: {'; '.join(named)}{more}")
        return warnings


def _remove_outdated(index: Index, wanted: dict[str, str]) -> None:
    """Remove the files that are not of the `wanted` versions, and strike the others from those.

    A file that has gone or is hidden leaves no terms behind. An edit is too common to pay for that.
    """
    must_purge = False
    for path, version in index.versions().items():
        if wanted.get(path) == version:
            del wanted[path]
        else:
            index.remove(path)
            must_purge = must_purge or wanted.get(path, _HIDDEN) == _HIDDEN
    if must_purge:
        index.purge()


def _is_a_journal(path: str) -> bool:
    """Whether a file is a SQLite database's journal, which may hold every tenant's sessions."""
    database, _, end = path.rpartition("-")
    return end in ("wal", "journal") and Path(database).is_file()


def _version(path: str, real: str, status: tuple[int, ...], secrecies: Sequence[Secrecy]) -> str:
    """A text that changes when a file does, or a rule that bears on it."""
    if any(one.hides_path(real) for one in secrecies):
        return _HIDDEN
    shown = all(one.shows(real) or one.shows(path) for one in secrecies)
    return f"{status} {shown}"
