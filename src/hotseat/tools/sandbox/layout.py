"""The layout of a sandbox: the paths that a confined program may see and change, on any runner."""

# os.path's tests return False where Path's raise, as at a folder that a tool has locked.
# ruff: noqa: PTH114

import os
import stat
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import IntEnum, auto
from itertools import chain
from pathlib import Path

_MAX_LINKS = 40  # as in Linux
# Git stops at a `commondir` that it cannot read, so that placeholder points where git looks anyway.
COMMONDIR = "commondir"


class Access(IntEnum):
    """What a confined program can do with a path, from the least to the most."""

    ABSENT = auto()  # no mount shows it
    HIDDEN = auto()  # a mount would show it, so it has to be covered
    READ = auto()
    WRITE = auto()


@dataclass(frozen=True)
class FileCopy:
    """The content that a confined program reads in place of a file's own."""

    data: bytes
    mtime_ns: int | None = None


@dataclass
class Layout:
    """A sandbox's view of the file system, as access rules for paths.

    `rules` are on real paths, and the deepest one applies. `secrets` and `git` are the paths that
    have a rule for that reason. `configs` are git's configuration files: the placeholder for one
    must be a file, since git would stop at a folder. `network` is whether it has the machine's.
    `distrusted` folders are writable in another sandbox, as is the original of a copied workspace.
    """

    root: Path
    rules: dict[Path, Access] = field(default_factory=dict)
    copies: dict[Path, FileCopy] = field(default_factory=dict)
    secrets: set[Path] = field(default_factory=set)
    git: set[Path] = field(default_factory=set)
    configs: set[Path] = field(default_factory=set)
    network: bool = False
    distrusted: list[Path] = field(default_factory=list)
    _routes: set[Path] = field(default_factory=set)

    def access(self, path: Path) -> Access:
        """The access to a real path, by the deepest rule at or above it."""
        steps = chain([path], path.parents)
        return next((self.rules[step] for step in steps if step in self.rules), Access.ABSENT)

    def paths_with(self, access: Access) -> list[Path]:
        """The paths that have a rule for exactly this access."""
        return [path for path, rule in self.rules.items() if rule is access]

    def grant(self, path: Path, access: Access) -> None:
        """Let a program reach a path, under its real name and under this one."""
        real, route = _follow(path)
        self.rules[real] = access
        self._routes.update(route)

    def include(self, other: "Layout", *, left_out: Collection[Path]) -> None:
        """Grant what another layout does and this one does not, unless it lies in `left_out`."""
        for path, access in sorted(other.rules.items()):
            if self.access(path) < access and not any(map(path.is_relative_to, left_out)):
                self.rules[path] = access
        self._routes.update(filter(os.path.islink, other._routes))

    def restrict(self, path: Path, access: Access) -> Path:
        """Lower the access to a path, which need not exist, and return its real path.

        This never brings a path into view.
        """
        real, route = _follow(path)
        if self.access(real) > access:
            self.rules[real] = access
        self._routes.update(step for step in route if self.changeable(step))
        return real

    def hide_secret(self, path: Path) -> None:
        """Hide a path that is in view, and record it as a secret."""
        if self.shows(path):
            self.secrets.add(self.restrict(path, Access.HIDDEN))

    def is_secret(self, real: Path) -> bool:
        """Whether a real path is a hidden secret, or lies inside one."""
        return not self.secrets.isdisjoint([real, *real.parents])

    def shows(self, path: Path) -> bool:
        """Whether a confined program can read what a path leads to."""
        return path.is_absolute() and self.access(_follow(path)[0]) >= Access.READ

    def target(self, path: Path) -> Path:
        """Where a path leads for a confined program, which cannot follow a link out of its view."""
        real, _ = _follow(path, lambda at: at in self._routes or self.access(at) >= Access.READ)
        return real

    def enclosing_rule(self, path: Path) -> Path:
        """The nearest folder above a changeable path that has a rule."""
        return next(parent for parent in path.parents if parent in self.rules)

    def changeable(self, entry: Path) -> bool:
        """Whether the folder that holds this entry is writable."""
        return self.access(entry.parent) is Access.WRITE

    def trusts(self, path: Path) -> bool:
        """Whether a path passes through nothing that a confined program could have changed."""
        return path.is_absolute() and not any(
            self.changeable(step) or step.parent in self.distrusted for step in _follow(path)[1]
        )

    @property
    def anchors(self) -> list[Path]:
        """The folders and links that must not be moved, or a path would escape its rule."""
        return sorted(step for step in self._routes if self.changeable(step))

    @property
    def links(self) -> list[Path]:
        """The links that lead to a granted path from somewhere out of view."""
        return sorted(p for p in self._routes if self.access(p) < Access.READ and os.path.islink(p))


def _follow(path: Path, sees: Callable[[Path], bool] = lambda _: True) -> tuple[Path, list[Path]]:
    """The real path, and every entry passed on the way to it. Only links that it `sees` count."""
    here, pending, route, links = Path(path.anchor), list(path.parts[1:]), [], 0
    while pending:
        name = pending.pop(0)
        if name == "..":
            here = here.parent
            continue
        route.append(step := here / name)
        if os.path.islink(step) and sees(step) and (links := links + 1) <= _MAX_LINKS:
            target = here / step.readlink()
            here, pending = Path(target.anchor), [*target.parts[1:], *pending]
        else:
            here = step
    return here, route


def is_placeholder(path: str | Path, status: os.stat_result) -> bool:
    """Whether a path, with this `lstat`, is a mount point that a sandbox has made for a command."""
    mode = status.st_mode
    if not mode & stat.S_ISVTX or mode & stat.S_IWOTH:  # the latter is a folder like /tmp
        return False
    if stat.S_ISDIR(mode):
        return not any(Path(path).iterdir())
    return not status.st_size or Path(path).name == COMMONDIR
