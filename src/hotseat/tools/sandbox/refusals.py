"""Messages that tell a model why the sandbox stopped it, and what the user can do about that."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hotseat.tools.sandbox.layout import Access, Layout

GIT = (
    "git repositories and their hooks are protected: only the user may change them, or let the "
    "shell commit with `allow_commits = true` in [sandbox]"
)
WINDOWS = (
    "neither the shell nor the sandbox works on Windows. "
    "Run Hotseat in WSL 2, which `wsl --install` sets up"
)
_DENIED = re.compile(
    r".*(permission denied|read-only file system|resource busy|operation not permitted"
    r"|unsupported file type|only add regular files).*",
    re.IGNORECASE,
)
_MAX_EXPLAINED = 3


def secret(path: Path, root: Path) -> str:
    """The message for a path that is hidden as a secret."""
    name = os.path.relpath(path, root) if path.is_relative_to(root) else path
    return f'it is hidden, as it may hold secrets: the user can add "{name}" to `show` in [sandbox]'


def denials(output: str) -> list[str]:
    """The lines of a command's output that may be about something that the sandbox stopped."""
    return [line for line in output[-(1 << 16) :].splitlines() if _DENIED.match(line)]


def explain(lines: list[str], layout: Layout) -> Iterator[str]:
    """Yield a reason for each hidden or protected path that these `denials` name."""
    text = "\n".join(lines)
    moved = "\n".join(line for line in lines if "busy" in line)

    def names(path: Path, where: str) -> bool:
        return bool(re.search(rf"(?<![\w.-]){re.escape(path.name)}(?![\w.-])", where))

    def concerns(path: Path) -> bool:
        above = (folder for folder in path.parents if layout.changeable(folder))
        return names(path, text) or any(names(folder, moved) for folder in above)

    for path in [*filter(concerns, sorted(layout.secrets))][:_MAX_EXPLAINED]:
        yield f"({path.name}: {secret(path, layout.root)})"
    if any(map(concerns, layout.git)):
        yield f"({GIT})"
    protected = filter(layout.changeable, {*layout.paths_with(Access.READ)} - layout.git)
    for path in [path for path in sorted(protected) if names(path, moved)][:_MAX_EXPLAINED]:
        if os.path.lexists(path):
            yield f"({path.name} is protected: only the user may move or remove it)"
        else:
            yield f"({path.name} is only a placeholder, which goes when the command ends)"
