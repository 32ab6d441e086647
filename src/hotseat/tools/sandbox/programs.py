"""The search for the files that the user's programs need, by way of PATH, links and shebangs.

Only programs and the known parts of an installation are chosen, so the rest of a folder stays out
of view. Nothing is read or followed that a command in the sandbox could have changed.
"""

# os.path's tests return False where Path's raise, as at a folder that is closed to the user.
# ruff: noqa: PTH110, PTH112, PTH113, PTH114

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hotseat.tools.sandbox.layout import Access, Layout
from hotseat.tools.sandbox.secrets import has_literal_secret, holds_token, read_start

# A script, ELF, and Mach-O for one architecture or several.
_MAGIC = (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
# pip and uv write the first form where the interpreter's path is long or has a space.
_INTERPRETER = re.compile(rb"#!/bin/sh\n'''exec' ['\"]?(/.+?)['\"]? \"\$0\"|#! *(/\S+)")
_PROGRAM_FOLDERS = ("bin", "sbin", "condabin")
_LIBRARY_FOLDERS = ("lib", "lib64", "libexec", "include")
# Files that mark a folder as holding one installation and nothing else: conda's, Go's and a JDK.
_SELF_CONTAINED = (("conda-meta/history",), ("VERSION", "pkg/tool"), ("release", "lib/modules"))
# The system's package manager keeps these in order. WSL puts Windows' folders in /mnt.
_NOT_SEARCHED = re.compile(r"(/usr)?/s?bin|/mnt/[a-z]/.*")
# In an installation: what is meant to hold credentials, and what sometimes does.
_PRIVATE = (
    *(".condarc", "condarc", "condarc.d", ".mambarc", "conda-meta/state", "conda-meta/history"),
    *("pkgs", "pip.conf", "etc/npmrc", "etc/conda/activate.d/env_vars.sh"),
)
_SOMETIMES_PRIVATE = (
    *("bin/activate", "bin/activate.csh", "bin/activate.fish", "bin/postactivate"),
    *("etc/conda/activate.d/*", "lib/node_modules/npm/npmrc"),
)


class Programs:
    """The paths to show, read-only, so that the user's programs run.

    `base` is the sandbox without them. The `private` folders, such as the home folder, and those
    above them are never shown whole. `installations` are the folders that programs were found to
    be installed in, such as a virtual environment. `guessed` are the folders that are shown only
    because they lie near a program, and so may hold the user's own files. `examined` are the
    programs whose text decided whether they are shown.
    """

    def __init__(self, base: Layout, private: Collection[Path]) -> None:
        self.shown = Layout(base.root)
        self.installations: set[Path] = set()
        self.guessed: list[Path] = []
        self.examined: list[Path] = []
        self._base = base
        self._private = {step for path in map(_real, private) for step in (path, *path.parents)}
        self._followed: set[Path] = set()

    def trusts(self, path: Path) -> bool:
        """Whether a path exists, and no command can have chosen where it leads."""
        return os.path.exists(path) and self._base.trusts(path)

    def shows(self, path: Path) -> bool:
        return self._base.shows(path) or self.shown.shows(path)

    def show(self, path: Path) -> bool:
        """Show a file or a whole folder if that is allowed, and return whether it is."""
        allowed = self.trusts(path) and _real(path) not in self._private
        if allowed and self._base.access(_real(path)) is not Access.WRITE:
            self.shown.grant(path, Access.READ)
        return allowed

    def add_folder(self, folder: Path) -> bool:
        """Show the programs in a folder of PATH, and return whether it can be searched inside."""
        if _NOT_SEARCHED.fullmatch(str(folder)) or not self.trusts(folder):
            return self._base.shows(folder)
        real = _real(folder)
        if self._base.access(real) is Access.WRITE:
            return self.show(folder)
        if real.name in _PROGRAM_FOLDERS and self.add_installation(real.parent):
            return self.show(folder)
        entries = _entries(folder)
        links = {entry for entry in entries if os.path.islink(entry)}
        files = [entry for entry in entries if entry not in links and is_program(entry)]
        if not self.shows(folder):
            files = [*filter(self._is_harmless, files)]
        # One mount is cheaper than one for each program, but would show all else in the folder.
        has_only_programs = len(links) + len(files) == len(entries)
        if not ((has_only_programs or self.shows(folder)) and self.show(folder)):
            for file in files:
                self.show(file)
        for program in (*links, *filter(None, map(_interpreter, files))):
            self.add_program(program)
        return True

    def add_program(self, path: Path) -> None:
        """Show a program, with its interpreter and its installation. Anything else is ignored."""
        if path in self._followed:
            return
        self._followed.add(path)
        if not (is_program(path) and self.trusts(path)):
            return
        if os.path.isfile(path.parent.parent / "pyvenv.cfg"):  # its Python is a link out of it
            self.add_installation(path.parent.parent)
        real = _real(path)
        if real.parent.name in _PROGRAM_FOLDERS:
            self.add_installation(real.parent.parent)
        packages = [folder for folder in real.parents if folder.name == "node_modules"]
        if packages and not self.shows(packages[-1]) and self.show(packages[-1]):
            self.guessed.append(packages[-1])
        if self.shows(real) or self._is_harmless(real):
            self.show(path)
            if interpreter := _interpreter(real):
                self.add_program(interpreter)

    def add_installation(self, prefix: Path) -> bool:
        """Show what the programs in `prefix/bin` need, and return whether that covers them too."""
        if not self.trusts(prefix) or len(_real(prefix).parts) < 3:  # not /var for /var/bin
            return False
        is_new = _real(prefix) not in self.installations
        self.installations.add(_real(prefix))
        if os.path.isfile(prefix / "pyvenv.cfg"):
            if is_new:
                self._show_parts(prefix, "bin", "pyvenv.cfg", "share", *_LIBRARY_FOLDERS)
                self.add_program(prefix / "bin/python")
            return True
        if _is_self_contained(prefix) and self.show(prefix):
            return True
        if is_new and _real(prefix) != _real(Path.home()):
            self._add_unknown_installation(prefix)
        return False

    def _add_unknown_installation(self, prefix: Path) -> None:
        """Show the folders beside a `bin` in which programs usually keep their libraries."""
        if os.path.isdir(prefix / "Cellar"):  # Homebrew's
            self._show_parts(prefix, "Cellar", "opt", "share", *_LIBRARY_FOLDERS)
        names = [name for name in _LIBRARY_FOLDERS if os.path.isdir(prefix / name)]
        if names:  # without them, a `share` is more likely to be a folder of documents
            names.append("share")
        unseen = [prefix / name for name in names if not self.shows(prefix / name)]
        self._show_parts(prefix, *names)
        self.guessed += map(_real, filter(self.shows, unseen))

    def credentials(self) -> Iterator[Path]:
        """Yield the files and folders in the installations that must be hidden."""
        environments = [one for top in self.installations for one in _entries(top / "envs")]
        for prefix in map(str, (*self.installations, *environments)):
            maybe = filter(holds_token, _existing(prefix, _SOMETIMES_PRIVATE))
            yield from filter(self.trusts, map(Path, (*_existing(prefix, _PRIVATE), *maybe)))

    def _is_harmless(self, program: Path) -> bool:
        self.examined.append(program)
        return not has_literal_secret(str(program))

    def _show_parts(self, prefix: Path, *names: str) -> None:
        for part in (prefix / name for name in names):
            if os.path.exists(part) and _real(prefix) in _real(part).parents:
                self.show(part)


def is_program(path: Path) -> bool:
    """Whether a path leads to a file that the system can run. A mode alone does not show that."""
    return os.access(path, os.X_OK) and read_start(path, 4).startswith(_MAGIC)


def _is_self_contained(prefix: Path) -> bool:
    marked = any(all(os.path.exists(prefix / name) for name in names) for names in _SELF_CONTAINED)
    return marked and not os.path.exists(prefix / ".git")


def _interpreter(program: Path) -> Path | None:
    """The interpreter that a script names by its full path."""
    found = _INTERPRETER.match(read_start(program, 1024).replace(b"\0", b" "))
    return Path(os.fsdecode(found[1] or found[2])) if found else None


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [*folder.iterdir()]
    return []


def _existing(prefix: str, patterns: Iterable[str]) -> Iterator[str]:
    """The paths below a folder that match. They are strings for speed: every command asks."""
    for pattern in patterns:
        path = f"{prefix}/{pattern.removesuffix('*')}"
        if os.path.exists(path):
            yield from map(str, _entries(Path(path))) if pattern.endswith("*") else [path]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
