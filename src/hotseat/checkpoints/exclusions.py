"""What a checkpoint leaves out, and its limits."""

# Paths are strings here for speed, since every file in a workspace passes through.
# ruff: noqa: PTH110, PTH118

import os
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hotseat.checkpoints.changes import Version
from hotseat.core.home import Home
from hotseat.tools.sandbox.layout import Access, Layout
from hotseat.tools.sandbox.policy import SandboxPolicy
from hotseat.tools.sandbox.secrets import is_secret, may_be_secret, store_files

SECRET = "it may hold secrets"
BUILD_PRODUCT = "generated or installed"
REPOSITORY = "a repository's own files"
TOO_LARGE = "too large to keep"
NO_ROOM = "no room to keep it"
OPEN_DATABASE = "an open database"
UNREADABLE = "unreadable"
SPECIAL = "not a regular file"

# The parts of an omitted folder in which a change is worth naming. Merely reading a repository
# rewrites its index.
WATCHED = {BUILD_PRODUCT: (".",), REPOSITORY: ("HEAD", "config", "hooks", "refs")}

_REPOSITORIES = {".git", ".hg", ".svn"}
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"}
_BUILD_FOLDERS = {"node_modules", ".tox", ".nox", ".venv", *_CACHES}
_BUILD_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta")


@dataclass(frozen=True)
class CheckpointLimits:
    """The most bytes that are kept of a file and of a session, and the most files in one scan."""

    file_bytes: int = 64 << 20
    session_bytes: int = 2 << 30
    files: int = 500_000


@dataclass(frozen=True)
class Exclusions:
    """What the sandbox's policy says about a workspace's paths, as of the start of a run.

    `hidden` paths are named but never read, and `own` paths, which are Hotseat's, are passed over.
    Nothing at or below a `shown` path is taken for a secret. They are stored with the checkpoints,
    since an undo has no policy at hand.
    """

    hidden: frozenset[str] = frozenset()
    own: frozenset[str] = frozenset()
    shown: frozenset[str] = frozenset()

    @classmethod
    def of(cls, policy: SandboxPolicy, layout: Layout) -> Self:
        def inside(paths: Iterable[Path]) -> frozenset[str]:
            below = (path for path in paths if path.is_relative_to(policy.root))
            return frozenset(str(path.relative_to(policy.root)) for path in below)

        stores = [Path(file) for path in layout.secrets for file in store_files(str(path))]
        own = inside([Home.find().root.resolve(), *stores])
        hidden = layout.paths_with(Access.HIDDEN)
        if policy.user_home.is_relative_to(policy.root):
            hidden += policy.user_home.glob(".*")
        return cls(inside(hidden) - own, own, inside(policy.shown))

    def why_omitted(self, path: str) -> str:
        """The reason that a path's name gives for leaving it out, with all that is below it."""
        if path.rpartition("/")[2].lower() in _REPOSITORIES:
            return REPOSITORY
        return SECRET if path in self.hidden else ""

    def is_secret(self, root: str, path: str, siblings: Container[str]) -> bool:
        """Whether a file has become a secret since the run began."""
        if not (may_be_secret(file := os.path.join(root, path), siblings) and is_secret(file)):
            return False
        return self.shown.isdisjoint([path, *map(str, Path(path).parents)])


def is_cache(path: str, version: Version | None) -> bool:
    """Whether this is a build folder that comes back by itself, and so may be deleted."""
    return bool(version and version.omitted == BUILD_PRODUCT) and path.split("/")[-1] in _CACHES


def is_build_product(folder: str) -> bool:
    """Whether a folder holds installed packages or a tool's cache."""
    return folder.rpartition("/")[2] in _BUILD_FOLDERS or any(
        os.path.exists(os.path.join(folder, marker)) for marker in _BUILD_MARKERS
    )
