"""What a sandbox shows and what it protects, beyond what the user lists."""

# os.path's tests say no where Path's raise: at a folder that a tool has locked, for one.
# ruff: noqa: PTH110, PTH113

import copy
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from hotseat.core.home import Home
from hotseat.tools.sandbox.layout import Access, Layout

# Not /run or /var: a read-only mount does not stop a connection to the sockets there.
_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix/store /System /Library"
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"


class Policy:
    """Decided once, before any tool has run, so that a tool cannot steer a later call's mounts."""

    def __init__(
        self, root: Path, read: Sequence[Path], write: Sequence[Path], protected: Sequence[Path]
    ) -> None:
        self.root = root.resolve()
        self.user_home = Path.home().resolve()
        self._state = Home.find().root
        self._read, self._write = read, [root, *write]
        active = os.environ.get("VIRTUAL_ENV")
        candidates = [self.root / ".venv", *([Path(active).absolute()] if active else [])]
        self._venvs = [venv for venv in candidates if os.path.isfile(venv / "pyvenv.cfg")]
        self._shown = [*map(Path, _SYSTEM.split()), *_interpreters(self.user_home), *self._venvs]
        self._protected = _with_targets(
            *protected,
            *_bytecode(protected),
            *(venv for venv in self._venvs if venv not in self._write),
            *_git_controls(self.root),
            *_own_code(self.root),
        )

    def protecting(self, paths: Sequence[Path]) -> Self:
        stricter = copy.copy(self)
        stricter._protected = [*self._protected, *_with_targets(*paths, *_bytecode(paths))]
        return stricter

    def layout(self) -> Layout:
        """The policy, applied to the files as they are now."""
        layout = Layout(self.root)
        for path in self._write:
            layout.grant(path, Access.WRITE)
        for path in self._shown:
            if os.path.exists(path) and layout.trusts(path) and path.resolve() not in layout.rules:
                layout.grant(path, Access.READ)
        for path in self._read:
            layout.grant(path, Access.READ)
        if self.user_home not in layout.rules:  # it is shown only if it is asked for by name
            layout.restrict(self.user_home, Access.HIDDEN)
        layout.restrict(self._state, Access.HIDDEN)
        for path in self._protected:
            layout.restrict(path, Access.READ)
        return layout

    def environment(self) -> dict[str, str]:
        """All that is left of the user's environment: a PATH, and a name to commit under."""
        layout = self.layout()
        env = {"LANG": "C.UTF-8", "TERM": "dumb", **_git_identity(layout)}
        folders = [*map(Path, os.get_exec_path()), *map(Path, _SYSTEM_PATH.split(":"))]
        if venv := next((venv for venv in self._venvs if layout.shows(venv)), None):
            env["VIRTUAL_ENV"] = str(venv)
            folders.insert(0, venv / "bin")
        return env | {"PATH": ":".join(dict.fromkeys(map(str, filter(layout.shows, folders))))}


def find_program(name: str, layout: Layout) -> str | None:
    """Search PATH for a program to run unconfined, passing over any that a tool could plant."""
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path())
    return next((path for path in found if path and layout.trusts(Path(path))), None)


def _interpreters(home: Path) -> Iterator[Path]:
    """Where Pythons are installed. A project's `pyvenv.cfg` would say, but a tool can write one."""
    data = Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share")
    yield Path(os.environ.get("PYENV_ROOT") or home / ".pyenv") / "versions"
    yield Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python")
    yield data / "mise/installs/python"
    yield home / ".asdf/installs/python"
    for part in ("bin", "lib", "lib64", "include"):  # not the whole, which may be ~/.local
        yield Path(sys.base_prefix, part)


def _with_targets(*paths: Path) -> list[Path]:
    """Locking the folder that holds a link must not free the file that it leads to."""
    return [*paths, *{Path(os.path.realpath(path)) for path in paths} - {*paths}]


def _bytecode(paths: Sequence[Path]) -> Iterator[Path]:
    for module in (path for path in paths if path.suffix == ".py"):
        yield module.with_name("__pycache__")
        yield Path(os.path.realpath(module)).with_name("__pycache__")


def _own_code(root: Path) -> Iterator[Path]:
    """What Hotseat itself runs, unconfined."""
    yield Path(__file__).parents[2]
    for prefix in map(Path, {sys.prefix, sys.base_prefix}):
        if prefix.resolve() == root:
            yield from (prefix / part for part in ("bin", "lib", "pyvenv.cfg"))
        else:
            yield prefix


def _git_controls(root: Path) -> Iterator[Path]:
    """The files through which a repository makes git run a program."""
    folders = [root / ".git"]
    for pointer in ("", "commondir"):  # in a linked work tree, each names the next folder
        if os.path.isfile(file := folders[-1] / pointer):
            with suppress(OSError, ValueError):
                folders.append(file.parent / file.read_text().removeprefix("gitdir:").strip())
    for git in folders:
        yield from (git / name for name in ("hooks", "config", "commondir"))
        yield from git.glob("config.worktree")
        yield from filter(Path.is_symlink, git.glob("hooks/*"))


def _git_identity(layout: Layout) -> dict[str, str]:
    identity: dict[str, str] = {}
    if git := find_program("git", layout):
        with suppress(OSError, subprocess.TimeoutExpired):
            asked = [git, "config", "--null", "--get-regexp", r"^user\.(name|email)$"]
            listing = subprocess.run(asked, cwd=layout.root, capture_output=True, timeout=5).stdout
            for entry in os.fsdecode(listing).split("\0")[:-1]:
                key, _, value = entry.removeprefix("user.").partition("\n")
                identity |= {f"GIT_{who}_{key.upper()}": value for who in ("AUTHOR", "COMMITTER")}
    return identity
