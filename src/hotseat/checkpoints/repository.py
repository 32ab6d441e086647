"""`CheckpointRepository`: all that is stored about one session's work in one workspace.

It is a folder in the home folder. Git keeps the contents of files there, and SQLite the index and
the changes of each step. A scan writes the contents first and the rest in one transaction, so a
kill leaves either the last scan or this one.
"""

import json
import os
import secrets
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from hotseat.checkpoints.changes import Change, Version
from hotseat.checkpoints.exclusions import CheckpointLimits, Exclusions
from hotseat.checkpoints.heartbeat import Heartbeat
from hotseat.checkpoints.objects import ObjectStore
from hotseat.checkpoints.scan import PathScope, WorkspaceIndex, WorkspaceScan
from hotseat.sessions.checkpoint_files import DATABASE, LOCK, note_use

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS settings (key TEXT PRIMARY KEY, value TEXT);
    CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, entry TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS steps (id TEXT PRIMARY KEY, start INT, end INT, killed INT);
    CREATE TABLE IF NOT EXISTS changes (step TEXT, change TEXT);
"""
_AFTER_KILL = "it changed after the session was cut off, so you may have edited it"
_SHARED = "another session was working in the folder at the time, and may have changed it"


@dataclass(frozen=True)
class RecordedStep:
    """A step's changes, its period in nanoseconds, and whether its process was `killed` in it."""

    changes: list[Change]
    period: tuple[int, int]
    killed: bool


@dataclass(frozen=True)
class OpenStep:
    """A step that has begun, and that may change the paths in `scope`, or with None any."""

    id: str
    scope: list[str] | None
    start: int
    restores: bool = False


class CheckpointRepository:
    """An open repository, which one thread of one process has at a time.

    Its methods block, and raise `OSError` on failure.
    """

    def __init__(
        self, folder: Path, root: Path, database: sqlite3.Connection, limits: CheckpointLimits
    ) -> None:
        self.root = root
        self.heartbeat = Heartbeat(folder)
        self._folder = folder
        self._database = database
        self._limits = limits
        rows = database.execute("SELECT key, value FROM settings")
        self._settings: dict[str, Any] = {key: json.loads(value) for key, value in rows}

    @classmethod
    @contextmanager
    def open(cls, folder: Path, root: Path, limits: CheckpointLimits) -> Iterator[Self]:
        """Lock and open a repository, and first record any step that a kill has left open."""
        try:
            with FileLock(folder / LOCK), closing(sqlite3.connect(folder / DATABASE)) as database:
                database.executescript(f"PRAGMA journal_mode = TRUNCATE; BEGIN; {_SCHEMA} COMMIT;")
                repository = cls(folder, root, database, limits)
                repository._recover()
                yield repository
                note_use(folder, repository._settings.get("stored", 0))
        except sqlite3.Error as error:
            raise OSError(f"cannot use {folder / DATABASE}: {error}") from error

    @property
    def objects(self) -> ObjectStore:
        return ObjectStore(self._folder, self._settings["git"])

    @cached_property
    def index(self) -> WorkspaceIndex:
        index = _cached_index(self._folder)
        if index.generation != (generation := self._settings.get("generation")):
            index.folders.clear()
            for path, entry in self._database.execute("SELECT path, entry FROM files"):
                stamp, version = json.loads(entry)
                index.put(os.fsdecode(path), tuple(stamp), Version(*version))
            index.generation = generation or ""
        return index

    def cannot_see_into(self, path: str) -> bool:
        """Whether a path is a folder whose files are kept, but whose mode now stops a scan."""
        version = self.index.get(path)
        is_closed = bool(version and version.is_closed and not version.omitted)
        return is_closed and not os.access(self.root / path, os.R_OK | os.X_OK)

    def configure(self, git: str, exclusions: Exclusions) -> None:
        """Store which git to run and what to leave out. If that is new, all is read again."""
        # The sandbox hides any folder that it cannot search, but what is kept of one must stay.
        closed = {path for path in exclusions.hidden if self.cannot_see_into(path)}
        exclusions = replace(exclusions, hidden=exclusions.hidden - closed)
        rules = {key: sorted(paths) for key, paths in vars(exclusions).items()}
        if "git" not in self._settings:
            ObjectStore(self._folder, git).create()
        if (git, rules) != (self._settings.get("git"), self._settings.get("exclusions")):
            with self._database:
                self._database.execute(
                    "UPDATE files SET entry = json_set(entry, '$[0]', json('[]'))"
                )
                self._set(git=git, exclusions=rules, generation=secrets.token_hex(8))

    def take_checkpoint(
        self, scope: Collection[str] | None, stop: threading.Event | None = None
    ) -> list[Change]:
        """Bring the index up to date, and return the changes, which belong to no step."""
        scan, changes = self._scan(scope, stop)
        if scan.updates:
            with self._saving(scan):
                pass
        return changes

    def begin(self, step: OpenStep) -> None:
        """Store that a step is under way. Its heartbeat must have started."""
        with self._database:
            row = step.id, step.start, step.start
            self._database.execute("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, 0)", row)
            self._set(open=vars(step))

    def record(self, step: OpenStep, *, ends: bool, killed_at: int | None = None) -> None:
        """Take a checkpoint, and record the changes since the last one as the step's."""
        self._record(step, *self._scan(step.scope, None), ends=ends, killed_at=killed_at)

    def record_and_widen(
        self, step: OpenStep, scope: list[str] | None, stop: threading.Event | None
    ) -> list[Change]:
        """Take a checkpoint of a `scope` that includes a running step's, and record that step's.

        Return the other changes. It is one scan, since the step could write between two.
        """
        scan, changes = self._scan(scope, stop)
        own = None if step.scope is None else PathScope(step.scope)
        self._record(step, scan, [c for c in changes if own is None or c.path in own], ends=False)
        return [change for change in changes if own is not None and change.path not in own]

    def steps(self) -> dict[str, RecordedStep]:
        """Every step, by its id."""
        changes = defaultdict(list)
        for step, text in self._database.execute("SELECT step, change FROM changes ORDER BY rowid"):
            path, *versions, doubt, restores = json.loads(text)
            before, after = (fields and Version(*fields) for fields in versions)
            changes[step].append(Change(path, before, after, doubt, restores))
        return {
            id: RecordedStep(changes[id], (start, end), bool(killed))
            for id, start, end, killed in self._database.execute("SELECT * FROM steps")
        }

    def _record(
        self,
        step: OpenStep,
        scan: WorkspaceScan,
        changes: list[Change],
        *,
        ends: bool,
        killed_at: int | None = None,
    ) -> None:
        shared = bool(changes) and step.scope is None and self.heartbeat.overlapped(step.start)
        rows = []
        for change in changes:
            late = killed_at is not None and scan.changed_at.get(change.path, 0) > killed_at
            if late and not change.before:  # it is the user's, and took the place of nothing
                continue
            doubt = _AFTER_KILL if late else _SHARED if shared else ""
            fields = change.path, change.before, change.after, doubt, step.restores
            rows.append((step.id, json.dumps(fields)))
        with self._saving(scan):
            self._database.executemany("INSERT INTO changes VALUES (?, ?)", rows)
            row = killed_at or self.heartbeat.now(), killed_at is not None, step.id
            self._database.execute("UPDATE steps SET end = ?, killed = ? WHERE id = ?", row)
            self._set(open=None if ends else vars(step))

    def _recover(self) -> None:
        if (step := self._settings.get("open")) and (died := self.heartbeat.stopped_at()):
            self.record(OpenStep(**step), ends=True, killed_at=died)

    def _scan(
        self, scope: Collection[str] | None, stop: threading.Event | None
    ) -> tuple[WorkspaceScan, list[Change]]:
        rules = {key: frozenset(paths) for key, paths in self._settings["exclusions"].items()}
        # Half, so that neither the first checkpoint nor a huge output leaves no room for the next.
        room = (self._limits.session_bytes - self._settings.get("stored", 0)) // 2
        scan = WorkspaceScan(
            str(self.root), self.index, Exclusions(**rules), self.objects, self._limits, room
        )
        return scan, scan.run(None if scope is None else PathScope(scope), stop)

    @contextmanager
    def _saving(self, scan: WorkspaceScan) -> Iterator[None]:
        """Store a scan's updates in one transaction with whatever the block writes."""
        generation, execute = secrets.token_hex(8), self._database.execute
        with self._database:
            for path, (stamp, version) in sorted(scan.updates.items()):
                if version:
                    row = os.fsencode(path), json.dumps([stamp, version])
                    execute("INSERT OR REPLACE INTO files VALUES (?, ?)", row)
                else:
                    execute("DELETE FROM files WHERE path = ?", [os.fsencode(path)])
            self._set(generation=generation, stored=self._settings.get("stored", 0) + scan.stored)
            yield
        for path, (stamp, version) in scan.updates.items():
            self.index.put(path, stamp, version)
        self.index.generation = generation

    def _set(self, **values: Any) -> None:
        rows = ((key, json.dumps(value)) for key, value in values.items())
        self._database.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)
        self._settings |= values


@lru_cache(8)
def _cached_index(folder: Path) -> WorkspaceIndex:
    """The index that this process last had of a repository. Only its lock's holder may use it."""
    return WorkspaceIndex()
