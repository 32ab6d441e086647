"""The attachments that a caller's paths stand for. A folder stands for the documents in it."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.documents.marks import MAX_CHARACTERS
from hotseat.knowledge.secrecy import Secrecy
from hotseat.prompt.attachments import Attachment
from hotseat.tools.builtin.files.script import SKIPPED
from hotseat.tools.sandbox.secrets import is_open_database
from hotseat.tools.workspace import Workspace

log = logging.getLogger(__name__)

Attachments = Iterable[Attachment | str | Path]

_MAX_FILES = 1000
_INSTEAD = "name a smaller one, or let agents search it with `knowledge`"


def read_attachments(
    attachments: Attachments | Attachment | Path, workspaces: Callable[[], Iterable[Workspace]]
) -> list[Attachment]:
    """Read the paths among attachments. No secret of the `workspaces` is taken from a folder."""
    found = []
    for one in [attachments] if isinstance(attachments, Attachment | str | Path) else attachments:
        if isinstance(one, Attachment):
            found.append(one)
        elif one and os.path.isdir(expanded(one)):  # noqa: PTH112  (Path raises on a long name)
            found += _read_folder(expanded(one).resolve(), {*workspaces()})
        else:
            found.append(Attachment.read(one))
    return found


def _read_folder(folder: Path, workspaces: Iterable[Workspace]) -> list[Attachment]:
    """Read a folder's documents in the order of their names, and warn of each that is left out."""
    secrecies = [Secrecy(workspace, [folder], exempt=False) for workspace in workspaces]
    listed: list[tuple[Path, str]] = []
    for entry in _entries(folder, secrecies):
        listed.append(entry)
        if len(listed) > _MAX_FILES:
            raise InputError(f"the folder {folder} has over {_MAX_FILES:,} files: {_INSTEAD}")
    found, size = [], 0
    for path, fault in listed:
        # From the folder's own name on, so that the prompt is the same from wherever it is named.
        name = path.relative_to(folder.parent).as_posix()
        try:
            if fault:
                raise InputError(f"{path} {fault}")
            if (attachment := Attachment.read(path)).image:
                raise InputError(f"{path} is an image: to show it to a model, name it by itself")
        except InputError as error:
            log.warning("Left out: %s", str(error).replace(str(path), name))
            continue
        found.append(replace(attachment, name=name))
        if (size := size + len(attachment.text)) > MAX_CHARACTERS:
            limit = f"{MAX_CHARACTERS >> 20} MiB"
            raise InputError(f"the folder {folder} has over {limit} of text: {_INSTEAD}")
    if not found:
        raise InputError(f"the folder {folder} has no file that can be read: name another")
    return found


def _entries(folder: Path, secrecies: Sequence[Secrecy]) -> Iterator[tuple[Path, str]]:
    """Yield each file at or below a folder, with the reason if it is to be left out."""
    try:
        paths = sorted(folder.iterdir(), key=lambda path: path.name)
        faults = [_fault(path, secrecies) for path in paths]
    except OSError as error:
        yield folder, f"cannot be listed: {error.strerror}"
        return
    for path, fault in zip(paths, faults, strict=True):
        if not fault and path.is_dir():
            yield from _entries(path, secrecies)
        else:
            yield path, fault


def _fault(path: Path, secrecies: Sequence[Secrecy]) -> str:
    if path.is_symlink():
        return "is a link: to attach it, name it by itself"
    if any(one.hides_path(str(path)) or one.hides_file(str(path), str(path)) for one in secrecies):
        return "is hidden as a secret: see `show` and `hide` in [sandbox]"
    if path.name.startswith((".", "~$")) or path.name in SKIPPED:
        return "is a hidden or a generated file or folder: to attach it, name it by itself"
    if not path.is_dir() and (not path.is_file() or is_open_database(str(path))):
        return "is a pipe, a device or a database"
    return ""
