"""Versions of files, the changes between them, and what a series of changes adds up to.

There is no I/O here. A path is relative to its workspace, and None is a file that does not exist.
"""

import json
import stat
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple


class Version(NamedTuple):
    """One state of a file, a link or a folder.

    `content` is the id of a git blob. If the content is not kept, `omitted` says why, and `content`
    is only a text that differs from version to version.
    """

    mode: int
    content: str = ""
    size: int = 0
    is_text: bool = True
    omitted: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_closed(self) -> bool:
        """Whether this is a folder that its owner may not list or enter, unless that is root."""
        return self.is_folder and bool(~self.mode & (stat.S_IRUSR | stat.S_IXUSR))


@dataclass(frozen=True)
class Change:
    """What a step did to a path. `doubt` says why somebody else may have done it instead."""

    path: str
    before: Version | None
    after: Version | None
    doubt: str = ""
    restores: bool = False  # whether the step was an undo or a redo

    @property
    def sides(self) -> list[Version]:
        """The versions that exist, the newer first."""
        return [version for version in (self.after, self.before) if version]


def net_changes(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """Join each path's consecutive changes, and drop those that cancel out or were undone.

    A path is left with more than one change only if somebody else edited it in between.
    """
    net: defaultdict[str, list[Change]] = defaultdict(list)
    net_at: dict[tuple[str, Version | None], list[Change]] = {}  # when it first had that version
    for change in changes:
        path, earlier = change.path, net[change.path]
        net_at.setdefault((path, change.before), earlier)
        if change.restores and (path, change.after) in net_at:
            net[path] = net_at[path, change.after]
        elif earlier and (last := earlier[-1]).after == change.before:
            joined = replace(last, after=change.after, doubt=last.doubt or change.doubt)
            net[path] = earlier[:-1] if joined.before == joined.after else [*earlier[:-1], joined]
        else:
            net[path] = [*earlier, change]
    return {path: some for path, some in sorted(net.items()) if some}


def shown(path: str) -> str:
    """A path on one line, quoted if it has a character that is invisible or is not UTF-8."""
    return path if path.isprintable() and '"' not in path else json.dumps(path)


def listed(paths: Iterable[str], most: int = 10) -> str:
    """Some of the paths, and a count of the rest."""
    names = [*paths]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + rest
