"""Decides which files an undo may put back, and writes them."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from hotseat.checkpoints.changes import Change, Version
from hotseat.checkpoints.exclusions import is_cache
from hotseat.checkpoints.objects import ObjectStore
from hotseat.checkpoints.scan import WorkspaceIndex

OnConflict = Literal["stop", "keep", "overwrite"]

HOLDS_OTHER_FILES = "it is a folder that holds other files"

_NEW_FOLDER = Version(stat.S_IFDIR | 0o755)


@dataclass
class RestorePlan:
    """The version that each path is to get, and with their reasons the paths that cannot.

    `conflicts` need the user's decision, and nothing can be done about those that are `left`.
    """

    wanted: dict[str, Version | None] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)


def plan_restore(
    net: Mapping[str, Sequence[Change]], index: WorkspaceIndex, *, overwrite: bool
) -> RestorePlan:
    """Plan to take back these changes, given an index that is up to date. This does no I/O."""
    plan = RestorePlan()
    for path, changes in sorted(net.items()):  # so a folder is decided before what is in it
        old, now = changes[0].before, index.get(path)
        if old == now and len(changes) == 1:
            continue
        if is_cache(path, old) and not now:
            continue
        if is_cache(path, now) and not old:
            plan.wanted[path] = None
        elif old and old.omitted:
            plan.left[path] = old.omitted
        elif now and now.omitted and (now.is_folder or not old):  # no redo could bring it back
            plan.left[path] = now.omitted
        elif not overwrite and (conflict := _conflict(changes, now)):
            plan.conflicts[path] = conflict
        elif old and (obstacle := _plan_parents(path, plan, index, overwrite=overwrite)):
            (plan.left if overwrite else plan.conflicts)[path] = obstacle
        elif old != now:
            plan.wanted[path] = old
    for path in sorted(plan.wanted, reverse=True):
        _keep_if_not_empty(path, plan, index, overwrite=overwrite)
    return plan


def _conflict(changes: Sequence[Change], now: Version | None) -> str:
    if now != changes[-1].after:
        return f"it has been {'changed' if now else 'deleted'} since"
    if len(changes) > 1:
        return "it was edited between two of the session's changes"
    if now and now.omitted:
        return f"a redo could not bring back what it holds now ({now.omitted})"
    return changes[0].doubt


def _plan_parents(path: str, plan: RestorePlan, index: WorkspaceIndex, *, overwrite: bool) -> str:
    """Check that a path's folders will be there, or say what is in the way."""
    for folder in map(str, reversed(PurePosixPath(path).parents[:-1])):
        version = plan.wanted.get(folder, index.get(folder))
        if not version and overwrite:
            plan.wanted[folder] = _NEW_FOLDER
        elif not (version and version.is_folder and not version.omitted):
            return "its folder has been replaced" if version else "its folder has been deleted"
    return ""


def _keep_if_not_empty(
    path: str, plan: RestorePlan, index: WorkspaceIndex, *, overwrite: bool
) -> None:
    """Keep a folder that was to go, if something in it stays."""
    now, wanted = index.get(path), plan.wanted[path]
    if not (now and now.is_folder) or (wanted and wanted.is_folder):
        return
    if any(plan.wanted.get(inside, now) for inside in index.below(path)):
        del plan.wanted[path]
        reasons = plan.conflicts if wanted and not overwrite else plan.left
        reasons[path] = HOLDS_OTHER_FILES


class Restorer:
    """The writer of the versions that are `wanted`. A file is replaced whole, or not at all."""

    def __init__(
        self, root: Path, wanted: Mapping[str, Version | None], index: WorkspaceIndex
    ) -> None:
        self._root = root
        self._wanted = dict(sorted(wanted.items()))
        self._index = index
        self._temporary = f".hotseat-{secrets.token_hex(4)}"

    @property
    def scope(self) -> list[str]:
        """Every path that it may change."""
        temporary = {str(PurePosixPath(path).with_name(self._temporary)) for path in self._wanted}
        return [*self._wanted, *temporary, *self._locked_folders()]

    def run(self, objects: ObjectStore) -> list[str]:
        """Write the files. This blocks, and raises `OSError` on failure.

        Return the folders that were to go, but turn out to hold something that no scan has seen.
        """
        files = {path: one for path, one in self._wanted.items() if one and not one.is_folder}
        for _ in objects.read([*files.values()]):  # so that damage is found before any change
            pass
        modes = self._locked_folders()
        for path, mode in modes.items():
            self._set_folder_mode(path, mode | stat.S_IRWXU)
        stayed = []
        for path, version in reversed(self._wanted.items()):
            now = self._index.get(path)
            if now and not (version and version.is_folder == now.is_folder):
                if self._remove(path, now, must=version is not None):
                    modes.pop(path, None)
                else:
                    stayed.append(path)
        for path, version in self._wanted.items():
            if version and version.is_folder:
                self._make_folder(path)
                modes[path] = version.mode
        for (path, file), data in zip(files.items(), objects.read([*files.values()]), strict=True):
            self._write(path, file.mode, data)
        for path, mode in sorted(modes.items(), reverse=True):
            self._set_folder_mode(path, mode)
        return stayed

    def _remove(self, path: str, now: Version, *, must: bool) -> bool:
        """Remove a path. Unless it `must` go, return False for a folder that is not empty."""
        with self._parent(path) as (folder, name):
            try:
                if is_cache(path, now):
                    shutil.rmtree(name, dir_fd=folder)
                else:
                    (os.rmdir if now.is_folder else os.unlink)(name, dir_fd=folder)
            except OSError as error:
                if must or error.errno != errno.ENOTEMPTY:
                    raise
                return False
        return True

    def _locked_folders(self) -> dict[str, int]:
        """The modes of the folders on the way whose owner may not write to them."""
        parents = {parent for path in self._wanted for parent in PurePosixPath(path).parents[:-1]}
        versions = ((path, self._index.get(path)) for path in sorted(map(str, parents)))
        return {
            path: version.mode
            for path, version in versions
            if version and version.is_folder and ~version.mode & stat.S_IRWXU
        }

    def _make_folder(self, path: str) -> None:
        if not ((now := self._index.get(path)) and now.is_folder):
            with self._parent(path) as (folder, name):
                os.mkdir(name, 0o700, dir_fd=folder)
                _inherit_owner(name, ".", folder)

    def _set_folder_mode(self, path: str, mode: int) -> None:
        with self._parent(path) as (folder, name):
            if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                raise OSError(f"{path} is no longer a folder")
            os.chmod(name, stat.S_IMODE(mode), dir_fd=folder)

    def _write(self, path: str, mode: int, data: bytes) -> None:
        """Write beside the file and then rename, which goes through no link, hard or symbolic."""
        with self._parent(path) as (folder, name):
            if stat.S_ISLNK(mode):
                os.symlink(data, self._temporary, dir_fd=folder)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with os.fdopen(os.open(self._temporary, flags, 0o600, dir_fd=folder), "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fchmod(file.fileno(), stat.S_IMODE(mode))
            _inherit_owner(self._temporary, name, folder)
            os.replace(self._temporary, name, src_dir_fd=folder, dst_dir_fd=folder)

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, str]]:
        """Open a path's folder one name at a time, and yield it with the last name."""
        *folders, name = path.split("/")
        flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
        descriptor = os.open(self._root, flags)
        try:
            for folder in folders:
                descriptor, outer = os.open(folder, flags, dir_fd=descriptor), descriptor
                os.close(outer)
            yield descriptor, name
        except OSError as error:
            raise OSError(f"cannot write {path!r}: {error.strerror or error}") from error
        finally:
            os.close(descriptor)


def _inherit_owner(new: str, replaced: str, folder: int) -> None:
    """Give a new entry the owner of the one that it replaces, or else its folder's, if we may."""
    try:
        owner = os.lstat(replaced, dir_fd=folder)
    except FileNotFoundError:
        owner = os.fstat(folder)
    made = os.lstat(new, dir_fd=folder)
    if (made.st_uid, made.st_gid) != (owner.st_uid, owner.st_gid):
        with suppress(OSError):
            os.chown(new, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
