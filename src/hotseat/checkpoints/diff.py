"""`Diff`: what a session has changed, as a list of files and a patch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from hotseat.checkpoints.changes import Change, shown
from hotseat.checkpoints.exclusions import BUILD_PRODUCT
from hotseat.checkpoints.objects import ObjectStore, git_mode

_MAX_SHOWN_FILE = 1 << 20
_MAX_SHOWN_BYTES = 16 << 20  # of all the files that a patch for reading compares


@dataclass(frozen=True)
class ChangedFile:
    """A path that was added, modified or deleted, as git's letters say. A folder's ends in `/`.

    `note` says what the patch does not: why it leaves the file out, or who else has changed it.
    """

    status: Literal["A", "M", "D"]
    path: str
    note: str = ""

    def __str__(self) -> str:
        return f"{self.status}\t{shown(self.path)}" + (f" ({self.note})" if self.note else "")


@dataclass(frozen=True)
class Diff:
    """The `files` that have changed, and a `patch` for `git apply`.

    The patch is bytes, since files need not be UTF-8. It begins with a comment for each `note`.
    """

    files: tuple[ChangedFile, ...] = ()
    patch: bytes = b""

    @property
    def text(self) -> str:
        """The patch for reading."""
        return self.patch.decode(errors="replace")


def changed_files(net: Mapping[str, Sequence[Change]]) -> Iterator[ChangedFile]:
    """List the changed paths, without the folders that came or went with what is in them."""
    parents = {path.rpartition("/")[0] for path in net}
    for path, changes in net.items():
        before, after = changes[0].before, changes[-1].after
        is_folder = all(version.is_folder for change in changes for version in change.sides)
        if is_folder and path in parents and not (before and after):
            continue
        notes = [note for change in changes for note in (_why_left_out(change), change.doubt)]
        if len(changes) > 1:
            notes.append("somebody else edited it between these changes")
        note = "; ".join(dict.fromkeys(filter(None, notes)))
        status: Literal["A", "M", "D"] = "A" if not before else "M" if after else "D"
        yield ChangedFile(status, f"{path}/" if is_folder else path, note)


def make_diff(
    net: Mapping[str, Sequence[Change]],
    omitted_folders: Iterable[ChangedFile],
    objects: ObjectStore,
    *,
    binary: bool,
) -> Diff:
    """Make the diff of one workspace, in which the `omitted_folders` have changed too.

    Without `binary`, the patch has only text files of a size for reading.
    """
    files = {file.path: file for file in changed_files(net)}
    patched, room = [], _MAX_SHOWN_BYTES
    for path, changes in net.items():
        if not (showable := [change for change in changes if not _why_left_out(change)]):
            continue
        if not binary and (note := _why_unreadable(showable, room)):
            files[path] = ChangedFile(files[path].status, path, note)
            continue
        room -= sum(version.size for change in showable for version in change.sides)
        patched.append(showable)
    for folder in omitted_folders:
        files.setdefault(folder.path, folder)
    listed = sorted(files.values(), key=lambda file: (file.note == BUILD_PRODUCT, file.path))
    comments = "".join(f"# {file}\n" for file in listed if file.note)
    # A path's later changes go into later patches, which git applies one after another.
    patches = (objects.patch([*filter(None, layer)]) for layer in zip_longest(*patched))
    return Diff(tuple(listed), comments.encode() + b"".join(patches))


def _why_left_out(change: Change) -> str:
    """Why git's format cannot show a change, if it cannot."""
    sides = change.sides
    if omitted := next((version.omitted for version in sides if version.omitted), ""):
        return omitted
    if change.after and change.after.is_closed:
        return "it cannot be opened, so changes inside it may be missing"
    if len(sides) == 1:
        return "an empty folder" if sides[0].is_folder else ""
    as_git_has_them = {(one.content, one.is_folder or git_mode(one)) for one in sides}
    return "only its permissions" if len(as_git_has_them) == 1 else ""


def _why_unreadable(changes: Sequence[Change], room: int) -> str:
    versions = [version for change in changes for version in change.sides]
    if not all(version.is_text for version in versions):
        return "not text"
    if any(version.size > _MAX_SHOWN_FILE for version in versions):
        return "over 1 MiB"
    return "" if room > 0 else "there is too much to show"
