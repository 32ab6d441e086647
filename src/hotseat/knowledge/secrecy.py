"""Which of a library's files a workspace's sandbox would hide, and so must not be indexed.

The sandbox's own search reads the start of every file. This one reads only those that it is asked
about, so that a file that has not changed is never opened.
"""

# Paths are strings here for speed, since every file in a library passes through.
# ruff: noqa: PTH116, PTH118, PTH119

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hotseat.tools.sandbox.layout import Layout
from hotseat.tools.sandbox.secrets import is_example, is_secret
from hotseat.tools.workspace import Workspace

_NOT_SEARCHED = {".git", ".venv", "node_modules"}


class Secrecy:
    """One workspace's rules for secrets, applied to the files under `roots` as they are now.

    If the roots are `exempt`, hiding one of them as a whole hides nothing here.
    """

    def __init__(self, workspace: Workspace, roots: Sequence[Path], *, exempt: bool) -> None:
        self._policy = workspace._policy
        self._roots = roots
        self._hide = [Path(os.path.realpath(path)) for path in self._policy._hide]
        if exempt:
            self._hide = [path for path in self._hide if not self._holds_a_root(path)]
        if not self._holds_a_root(state := self._policy._state.resolve()):
            self._hide.append(state)

    def rules(self) -> list[str]:
        """A value that changes when a file may have become a secret without itself changing."""
        return [*sorted(self._hidden_prefixes), "", *sorted(map(str, self._policy.shown))]

    def shows(self, path: str) -> bool:
        """Whether `show` has a path."""
        return bool(self._policy.shown) and self._policy.is_shown(Path(path))

    def hides_path(self, real: str) -> bool:
        """Whether `hide` has a real path, or a link that has the name of a secret leads to it."""
        return f"{real}{os.sep}".startswith(self._hidden_prefixes)

    def hides_file(self, path: str, real: str) -> bool:
        """Whether a file is a secret by its content, or by any of its names."""
        if self.shows(real):
            return False
        if any(is_secret(name) and not self.shows(name) for name in {path, real}):
            return True
        return os.stat(real).st_nlink > 1 and self._layout.is_secret(Path(real))

    @cached_property
    def _hidden_prefixes(self) -> tuple[str, ...]:
        root = self._policy.root
        links = [*_links_in(str(root), deep=not self._policy.user_home.is_relative_to(root))]
        for outside in (one for one in self._roots if not one.is_relative_to(root)):
            links += _links_in(str(outside), deep=True)
        hidden = [*map(str, self._hide)]
        for link in links:
            real = os.path.realpath(link)
            harmless = is_example(os.path.basename(real)) or self.shows(link) or self.shows(real)
            if not harmless and is_secret(link):
                hidden.append(real)
        return tuple(os.path.join(path, "") for path in hidden)

    @cached_property
    def _layout(self) -> Layout:
        """The whole search, which alone finds the other names of a file that has hard links."""
        return self._policy.with_readable(self._roots).layout()

    def _holds_a_root(self, path: Path) -> bool:
        return any(root.is_relative_to(path) for root in self._roots)


def _links_in(top: str, *, deep: bool) -> Iterator[str]:
    """Yield the symbolic links in a folder and, if the search is `deep`, in those below it."""
    pending = [top]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    yield entry.path
                elif deep and entry.is_dir() and entry.name not in _NOT_SEARCHED:
                    pending.append(entry.path)
