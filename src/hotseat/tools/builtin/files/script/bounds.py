"""`Bounds`: the paths that the file tools may read, and those that they may change."""

import os
from contextlib import suppress
from itertools import chain
from pathlib import Path
from unicodedata import normalize

from . import Refusal

PROTECTED = "it is protected, and only the user may change it"


class Bounds:
    """A workspace at `root`, with its hidden and protected paths.

    All the paths that it is made with are real paths. `secrets` maps each to its refusal message.
    """

    def __init__(
        self,
        root: str,
        home: str,
        private: list[str],
        secrets: dict[str, str],
        protected: list[str],
        git: list[str],
        git_refusal: str,
    ) -> None:
        self.root = Path(root)
        self._top = _prefix(root)
        self.hidden_paths = [*map(Path, private), *map(Path, secrets)]
        self.private = tuple(map(_prefix, private))
        if Path(home).is_relative_to(root):  # its dot files hold keys and login scripts
            self.private += (f"{_prefix(home)}.",)
            self.hidden_paths += Path(home).glob(".*")
        self.secrets = {_prefix(path): refusal for path, refusal in secrets.items()}
        self.hidden = (*self.private, *self.secrets)
        self.protected = dict.fromkeys(map(Path, protected), PROTECTED)
        self.protected |= dict.fromkeys(map(Path, git), git_refusal)
        self.git_refusal = git_refusal

    def name(self, path: Path) -> str:
        """A real path as the model knows it."""
        return path.relative_to(self.root).as_posix()

    def locate(self, path: str) -> Path:
        """Resolve a path, and refuse it if it is hidden or outside the workspace."""
        real = Path(os.path.realpath(self.root / path))
        if not real.is_relative_to(self.root) or path.startswith("~/"):
            raise Refusal(f"it leads outside the workspace: give a path within {self.root}")
        if (name := _prefix(real)).startswith(self.private):
            raise Refusal("it is private, and closed to tools")
        if name.startswith(self.hidden):
            raise Refusal(next(why for p, why in self.secrets.items() if name.startswith(p)))
        return real

    def is_hidden(self, name: str) -> bool:
        """Whether a `name` is private or secret. This is quick, as whole lists pass through it."""
        return _fold(f"{self._top}{name}{os.sep}").startswith(self.hidden)

    def has_secrets(self, top: Path) -> bool:
        """Whether a folder has a secret at any depth."""
        return any(secret.startswith(_prefix(top)) for secret in self.secrets)

    def writable(self, path: str) -> Path:
        """Resolve a path as `locate` does, and refuse it too if it is protected."""
        real = self.locate(path)
        if real.is_dir() or path.endswith("/"):
            raise Refusal("it is a folder: name a file")
        plain = folded(real)
        if ".git" in plain.parts[len(self.root.parts) :]:
            raise Refusal(self.git_refusal)
        for guarded, refusal in self.protected.items():
            # A file in the place of a parent counts too: one called .git would redirect git.
            if (
                plain.is_relative_to(folded(guarded))
                or folded(guarded).is_relative_to(plain)
                or _has_hard_link(real, guarded)
            ):
                raise Refusal(refusal)
        return real


def _has_hard_link(file: Path, within: Path) -> bool:
    """Whether a file has another name at or below `within`."""
    if not file.exists() or (status := file.stat()).st_nlink == 1:
        return False
    for other in chain([within], within.rglob("*")):
        with suppress(OSError):
            if os.path.samestat(status, other.lstat()):
                return True
    return False


def _prefix(path: str | Path) -> str:
    """The folded path with a final separator, which is a prefix of that of everything below it."""
    return _fold(str(path)).rstrip(os.sep) + os.sep


def folded(path: Path) -> Path:
    """The path as a file system that ignores letter case and Unicode forms sees it."""
    return Path(_fold(str(path)))


def _fold(path: str) -> str:
    return normalize("NFD", path.replace("/", os.sep)).casefold()
