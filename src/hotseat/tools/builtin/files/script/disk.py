"""Opening and writing files, so that no link is followed and no metadata is lost."""

import os
import stat
import sys
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

from . import MAX_BYTES, Refusal
from .bounds import folded


def _enter(folder: Path, *, create: bool = False) -> None:
    """Change into a checked folder, as a running command may swap a part of its path for a link."""
    if create and not folder.exists():
        _enter(folder.parent, create=True)
        make_folder(Path(folder.name))
    os.chdir(folder)
    if folded(Path.cwd()) != folded(folder):
        raise Refusal("it was moved while in use: try again")


def open_file(path: Path) -> BufferedReader:
    """Open a regular file for reading, by its real path."""
    if path.is_dir():
        raise Refusal("it is a folder: use list_files")
    _enter(path.parent)
    flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    file = open(path.name, "rb", opener=lambda name, mode: os.open(name, mode | flags))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise Refusal("it is not a regular file")
    return file


def is_read_only(path: Path) -> bool:
    """Whether a file or folder must not be changed. Root always may, so its mode is checked too."""
    return not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK))


def make_folder(path: Path) -> None:
    """Create one folder, unless its parent is read-only."""
    if is_read_only(path.parent):
        raise Refusal("its folder is read-only")
    with suppress(FileExistsError):
        path.mkdir()
        give_to_folders_owner(path)


def give_to_folders_owner(path: Path) -> None:
    """Give what root has made in another user's folder to that user, so that they can change it."""
    if sys.platform != "win32" and os.geteuid() == 0 and (folder := path.parent.stat()).st_uid:
        with suppress(OSError):  # the sandbox and some file systems do not allow it
            os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


def write(path: Path, data: bytes) -> None:
    """Write a file, atomically if its links and metadata allow."""
    if len(data) > MAX_BYTES:
        raise Refusal(f"it would be {len(data):,} bytes, over 16 MiB: write less")
    _enter(path.parent, create=True)
    target = Path(path.name)
    if not os.path.lexists(target):
        if is_read_only(target.parent):
            raise Refusal("its folder is read-only")
        _replace(target, data, None)
        return
    if is_read_only(target):
        raise Refusal("it is read-only, and only the user may change that")
    with open_file(path) as old:
        if os.fstat(old.fileno()).st_nlink == 1:
            with suppress(PermissionError):  # we cannot make a file like it, or not in this folder
                _replace(target, data, old.fileno())
                return
    _overwrite(target, data)


def _replace(target: Path, data: bytes, like: int | None) -> None:
    """Write atomically. `like` is the open file whose owner, mode and attributes are to stay."""
    partial, mode = Path(f".{os.urandom(6).hex()}.partial"), 0o666 if like is None else 0o600
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            if like is None:
                give_to_folders_owner(partial)
            else:
                _copy_metadata(like, file.fileno())
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()


def _copy_metadata(old: int, new: int) -> None:
    """Copy owner, attributes and mode between open files, or raise `PermissionError`."""
    if sys.platform != "linux":  # Python can read extended attributes and ACLs only there
        raise PermissionError
    status = os.fstat(old)
    try:
        os.fchown(new, status.st_uid, status.st_gid)  # first, as it clears the set-id bits
        wanted, inherited = _attributes(old), _attributes(new)
        for name in inherited.keys() - wanted.keys():
            os.removexattr(new, name)
        for name, value in wanted.items() - inherited.items():
            os.setxattr(new, name, value)
        os.fchmod(new, stat.S_IMODE(status.st_mode))
    except OSError as error:
        raise PermissionError from error


def _attributes(file: int) -> dict[str, bytes]:
    try:
        names = os.listxattr(file)
    except OSError:  # the file system has none
        return {}
    return {name: os.getxattr(file, name) for name in names}


def _overwrite(target: Path, data: bytes) -> None:
    """Write in place, which keeps hard links and all metadata. A full disk leaves the old text."""
    file = os.open(target, os.O_WRONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0))
    try:
        status = os.fstat(file)
        try:
            _write_at(file, status.st_size, data[status.st_size :])
        except OSError:
            os.ftruncate(file, status.st_size)
            raise
        _write_at(file, 0, data[: status.st_size])
        os.ftruncate(file, len(data))
        if os.fstat(file).st_mode != status.st_mode:  # a write clears the set-id bits
            with suppress(PermissionError):
                os.fchmod(file, stat.S_IMODE(status.st_mode))
        os.fsync(file)
    finally:
        os.close(file)


def _write_at(file: int, offset: int, data: bytes) -> None:
    os.lseek(file, offset, os.SEEK_SET)
    while data:
        data = data[os.write(file, data) :]
