"""The sandbox policy: what a workspace's sandbox shows, hides and protects."""

# os.path's tests return False where Path's raise, as at a folder that a tool has locked.
# ruff: noqa: PTH100, PTH110, PTH112, PTH113, PTH114

import copy
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from hotseat.core.home import Home
from hotseat.tools.sandbox.git import Repository, find_repositories, without_credentials
from hotseat.tools.sandbox.layout import Access, FileCopy, Layout
from hotseat.tools.sandbox.scan import Scan
from hotseat.tools.sandbox.secrets import is_example, store_files
from hotseat.tools.sandbox.toolchain import Toolchain, editable_paths

# Not /run or /var: a read-only mount does not stop a connection to the sockets there.
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix/store /System /Library"
_NEVER_SEARCHED = ("/proc", "/sys", "/dev")
_RESOLVER = Path("/etc/resolv.conf")  # often a link into /run


class SandboxPolicy:
    """The rules for what a workspace's sandbox shows, hides and protects.

    The mounts depend on nothing that a tool can change, so that it cannot influence those of a
    later call. Secrets and repositories are searched for at each call.
    """

    def __init__(
        self,
        root: Path,
        *,
        read: Sequence[Path],
        write: Sequence[Path],
        protected: Sequence[Path],
        hide: Sequence[Path],
        show: Sequence[Path],
        allow_commits: bool,
        network: bool,
    ) -> None:
        self.root = root.resolve()
        self.user_home = Path.home().resolve()
        self._state = Home.find().root
        self.original: SandboxPolicy | None = None  # of the workspace that this one is a copy of
        self._read, self._write = read, [root, *write]
        self._allow_commits, self.network = allow_commits, network
        self.shown = {_as_scanned(path, root) for path in show}
        self._hide = [path for path in hide if _as_scanned(path, root) not in self.shown]
        active = os.environ.get("VIRTUAL_ENV")
        candidates = [self.root / ".venv", *([Path(active).absolute()] if active else [])]
        self._venvs = [venv for venv in candidates if os.path.isfile(venv / "pyvenv.cfg")]
        self._system = [*map(Path, _SYSTEM.split()), *([_RESOLVER] if network else [])]
        self._first = self  # of the policies that derive from one another, and share a toolchain
        self._toolchain: Toolchain | None = None
        self._protected = _with_targets(
            *protected,
            *_bytecode(protected),
            *(venv for venv in self._venvs if venv not in self._write),
            *_own_code(self.root),
        )

    def with_protected(self, paths: Sequence[Path]) -> Self:
        """A copy in which these paths are read-only too."""
        if self.original:
            paths = [_in_copy(path, self.original.root, self.root) for path in paths]
        stricter = copy.copy(self)
        stricter._protected = [*self._protected, *_with_targets(*paths, *_bytecode(paths))]
        return stricter

    def with_readable(self, paths: Sequence[Path]) -> Self:
        """A copy that also shows these paths, read-only."""
        wider = copy.copy(self)
        wider._read = [*self._read, *paths]
        return wider

    def with_skills(self, folders: Sequence[Path]) -> Self:
        """A copy that shows these real paths of skills, read-only, and hides the secrets in them.

        It leaves out a folder that has gone, lies in one of `hide`, holds the user's home, or is
        the workspace itself.
        """
        hidden = {Path(os.path.realpath(path)) for path in self._hide}
        return self.with_readable(
            [
                folder
                for folder in folders
                if os.path.isdir(folder)
                and os.path.realpath(folder) == str(folder)  # or a link has taken its place
                and hidden.isdisjoint([folder, *folder.parents])
                and not self.user_home.is_relative_to(folder)
                and folder != self.root
            ]
        )

    def in_copy(self, root: Path, linked: Sequence[Path], hide: Sequence[Path]) -> "SandboxPolicy":
        """The same rules for a copy of the workspace at `root`, in which only that is writable.

        The originals in `linked` are shown, since the copy has only links to them. The paths in
        `hide` are hidden as well.
        """
        moved = partial(_in_copy, original=self.root, copy=root)
        mounts = [*self._read, *self._write[1:]]
        hidden = [*self._hide, *hide]
        in_the_copy = {path for path in self._write if moved(path).is_relative_to(root)}
        policy = SandboxPolicy(
            root,
            read=[*linked, *(path for path in mounts if path not in in_the_copy)],
            write=[],
            protected=[*map(moved, [*self._protected, *self._read])],
            hide=[*hidden, *map(moved, hidden)],
            show=[*self.shown, *map(moved, self.shown)],
            allow_commits=self._allow_commits,
            network=self.network,
        )
        policy.original, policy._first = self, self._first
        return policy

    def is_shown(self, path: Path) -> bool:
        """Whether `show` has a path that would otherwise be hidden, or a folder above it."""
        return bool(self.shown) and not self.shown.isdisjoint([path, *path.parents])

    def toolchain(self) -> Toolchain:
        """The user's programs, which are searched for again only once they have changed."""
        first = self._first
        if not (first._toolchain and first._toolchain.is_current()):
            first._toolchain = Toolchain(first._mounts(), first._venvs)
        return first._toolchain

    def layout(self, toolchain: Toolchain | None = None) -> Layout:
        """Apply the policy to the files as they are now. This blocks while it searches them.

        A layout in which programs are to run needs the `toolchain`.
        """
        layout = self._mounts(toolchain)
        git = find_program("git", layout)
        scan = self._scan(layout, git)
        for folder in toolchain.guessed if toolchain else ():
            scan.add(folder, ())
        self._hide_secrets(layout, scan)
        if toolchain:
            self._hide_credentials(layout, toolchain)
        above = [folder for folder in self.root.parents if os.path.exists(folder / ".git")]
        found = find_repositories([*scan.checkouts, *above], scan.git_folders, git)
        runnable = [path for one in found for path in self._protect_repository(one, layout)]
        if self.root not in scan.checkouts:
            layout.git.add(layout.restrict(self.root / ".git", Access.READ))
        for path in (*self._protected, *scan.hard_links([*self._protected, *runnable])):
            layout.restrict(path, Access.READ)
        return layout

    def _mounts(self, toolchain: Toolchain | None = None) -> Layout:
        """The layout of the mounts alone, before secrets and repositories are dealt with."""
        layout = Layout(self.root, network=self.network)
        if self.original:
            layout.distrusted = [path.resolve() for path in self.original._write]
        for path in self._write:
            layout.grant(path, Access.WRITE)
        for path in self._system:
            if os.path.exists(path) and layout.trusts(path) and path.resolve() not in layout.rules:
                layout.grant(path, Access.READ)
        for path in self._read:
            layout.grant(path, Access.READ)
        if self.user_home not in layout.rules:  # it is shown only if it is asked for by name
            layout.restrict(self.user_home, Access.HIDDEN)
        if toolchain:
            left_out = [Path(os.path.realpath(path)) for path in (*self._hide, self._state)]
            layout.include(toolchain.mounts, left_out=left_out)
        layout.restrict(self._state, Access.HIDDEN)
        return layout

    def _scan(self, layout: Layout, git: str | None) -> Scan:
        """Search the workspace and the user's mounts, and show the git folders that they use."""
        scan = Scan()
        skipped = {*_NEVER_SEARCHED, *map(str, layout.paths_with(Access.HIDDEN))}
        if self.user_home.is_relative_to(self.root):  # its dot files are closed to tools anyway
            skipped.update(map(str, self.user_home.glob(".*")))
        for path in self._write:
            scan.add(path.resolve(), skipped)
        for path in map(Path.resolve, self._read):
            if not (self.is_shown(path) or path.is_relative_to("/usr")):
                scan.add(path, skipped | {"/usr"})
        for one in find_repositories(scan.checkouts, [], git):
            elsewhere = not layout.shows(one.folder) and layout.trusts(one.common)
            if elsewhere and one.confirms_top():  # a linked work tree, or a submodule
                writable = layout.changeable(one.top / ".git") if one.top else False
                layout.grant(one.common, Access.WRITE if writable else Access.READ)
                scan.add(one.common, skipped)
        return scan

    def _hide_secrets(self, layout: Layout, scan: Scan) -> None:
        """Hide the paths in `hide`, the secrets that the scan found, and their hard links."""
        for path in self._hide:
            layout.hide_secret(path)
        found = {path for path in scan.secrets if not self.is_shown(path)}
        for path in sorted(found):
            real = Path(os.path.realpath(path))
            if real != path and (is_example(real.name) or self.is_shown(real)):
                continue
            # A link must stay in place only if it is all that marks its target as secret.
            layout.hide_secret(real if real in found else path)
            for file in filter(os.path.exists, store_files(str(real))):
                layout.hide_secret(Path(file))
        for path in scan.hard_links([*layout.secrets]):
            if not self.is_shown(path):
                layout.hide_secret(path)

    def _hide_credentials(self, layout: Layout, toolchain: Toolchain) -> None:
        """Hide the toolchain's credentials. A file appears empty, or its tool would stop at it."""
        for path in (*toolchain.credentials(), *toolchain.copies):
            if layout.shows(path) and not self.is_shown(real := path.resolve()):
                layout.hide_secret(path)
                if not real.is_dir():
                    empty = FileCopy(b"{}" if real.name == "state" else b"")  # conda's is JSON
                    layout.copies[real] = toolchain.copies.get(real, empty)

    def _protect_repository(self, repository: Repository, layout: Layout) -> list[Path]:
        """Restrict a repository's files, and return those through which git runs a program."""
        folders = [repository.folder, repository.common]
        if repository.top and (entry := repository.top / ".git") != repository.folder:
            # A link to the git folder, or a file that names it. Either must stay as it is.
            access = Access.WRITE if os.path.isdir(entry) else Access.READ
            layout.git.add(layout.restrict(entry, access))
        runnable = _with_targets(*repository.hooks(), *repository.configs)
        fixed = [repository.folder / "commondir"] if self._allow_commits else folders
        for path in (*fixed, *runnable, *repository.absent_submodules()):
            if layout.access(Path(os.path.realpath(path))) is Access.WRITE:
                layout.git.add(Path(os.path.realpath(path)))
            layout.restrict(path, Access.READ)
        for config in {Path(os.path.realpath(path)) for path in repository.configs}:
            layout.configs.add(config)
            exposed = layout.shows(config) and not self.is_shown(config)
            if exposed and (cleaned := without_credentials(config)):
                layout.hide_secret(config)
                layout.copies[config] = cleaned
        index = repository.folder / "index"
        if layout.access(index) is Access.READ and not os.path.islink(index):
            hidden = (path for path in layout.secrets if path not in layout.configs)
            if changed := repository.index_assuming_unchanged(hidden):
                layout.copies[index] = changed
        return runnable

    def environment(self, layout: Layout, toolchain: Toolchain) -> dict[str, str]:
        """The variables with which the toolchain works in this layout."""
        env = {"LANG": "C.UTF-8", "TERM": "dumb", **toolchain.env}
        folders = [*map(Path, env["PATH"].split(":"))]
        venv = toolchain.venv
        if self.original:
            moved = partial(_in_copy, original=self.original.root, copy=self.root)
            folders = [*map(moved, folders)]
            # The environment is the original's, and would import the project from there.
            sources = map(moved, editable_paths(venv) if venv else ())
            if inside := [str(path) for path in sources if path.is_relative_to(self.root)]:
                env["PYTHONPATH"] = ":".join(inside)
        if venv and layout.shows(venv / "pyvenv.cfg"):
            env["VIRTUAL_ENV"] = str(venv)
            folders.insert(0, venv / "bin")
            if layout.access(venv.resolve()) is not Access.WRITE:
                env["UV_NO_SYNC"] = "1"
        return env | {"PATH": ":".join(dict.fromkeys(map(str, folders)))}


def find_program(name: str, layout: Layout) -> str | None:
    """Search PATH for a program to run unconfined, passing over any that a tool could plant."""
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path())
    return next((path for path in found if path and layout.trusts(Path(path))), None)


def _as_scanned(path: Path, root: Path) -> Path:
    """A path as a scan names it. No link in the workspace is followed: a tool may have made it."""
    path = Path(os.path.abspath(path))
    for top in (os.path.abspath(root), root.resolve()):
        if path.is_relative_to(top):
            return root.resolve() / path.relative_to(top)
    return path.resolve()


def _in_copy(path: Path, original: Path, copy: Path) -> Path:
    """The path that stands for this one in a copy of a workspace: itself, if it is outside."""
    scanned = _as_scanned(path, original)
    return copy / scanned.relative_to(original) if scanned.is_relative_to(original) else path


def _with_targets(*paths: Path) -> list[Path]:
    """The paths and their real paths, so that protecting a link protects its target too."""
    return [*paths, *{Path(os.path.realpath(path)) for path in paths} - {*paths}]


def _bytecode(paths: Sequence[Path]) -> Iterator[Path]:
    """The `__pycache__` folders of the Python files among these paths."""
    for module in (path for path in paths if path.suffix == ".py"):
        yield module.with_name("__pycache__")
        yield Path(os.path.realpath(module)).with_name("__pycache__")


def _own_code(root: Path) -> Iterator[Path]:
    """The folders of the code that Hotseat itself runs, unconfined."""
    yield Path(__file__).parents[2]
    for prefix in map(Path, {sys.prefix, sys.base_prefix}):
        if prefix.resolve() == root:
            yield from (prefix / part for part in ("bin", "lib", "pyvenv.cfg"))
        else:
            yield prefix


def git_identity(layout: Layout) -> dict[str, str]:
    """The user's git name and email, as environment variables."""
    identity: dict[str, str] = {}
    if git := find_program("git", layout):
        with suppress(OSError, subprocess.TimeoutExpired):
            command = [git, "config", "--null", "--get-regexp", r"^user\.(name|email)$"]
            listing = subprocess.run(
                command, cwd=layout.root, capture_output=True, timeout=5
            ).stdout
            for entry in os.fsdecode(listing).split("\0")[:-1]:
                key, _, value = entry.removeprefix("user.").partition("\n")
                identity |= {f"GIT_{who}_{key.upper()}": value for who in ("AUTHOR", "COMMITTER")}
    return identity
