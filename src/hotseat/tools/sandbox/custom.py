"""The runner for a sandbox of the user's own, such as a container."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hotseat.core.errors import ToolError
from hotseat.tools.sandbox.covers import covers
from hotseat.tools.sandbox.layout import Access, Layout
from hotseat.tools.sandbox.refusals import WINDOWS

Mount = Literal["write", "read", "hidden"]

_MOUNTS: dict[Access, Mount] = {Access.WRITE: "write", Access.READ: "read", Access.HIDDEN: "hidden"}


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """A request to a custom sandbox: run `command` in `folder`, with only `env`.

    The command may see only the `mounts`, each at its own path and laid over those before it, and
    the symbolic `links` that lead to them. A mount that is in `covers` is a file, and the file
    given there must appear in its place, read-only. It may reach the network only if `network`.
    """

    command: Sequence[str]
    folder: Path
    env: Mapping[str, str]
    mounts: Mapping[Path, Mount]
    links: Mapping[Path, Path]
    covers: Mapping[Path, Path] = field(default_factory=dict)
    network: bool = False


Confine = Callable[[Confinement], Sequence[str]]


@dataclass(frozen=True)
class CustomRunner:
    """A `SandboxRunner` that gets its command line from the workspace's `confine` function."""

    command_line: Confine

    def remedy(self, output: str) -> str:
        return "Correct the workspace's `confine`"

    @contextmanager
    def confine(
        self, command: Sequence[str], layout: Layout, env: Mapping[str, str], scratch: int
    ) -> Iterator[list[str]]:
        if sys.platform == "win32":
            raise ToolError(WINDOWS)
        from hotseat.tools.sandbox.placeholders import mountable  # needs fcntl

        for link in filter(os.path.islink, layout.anchors):
            raise ToolError(f"no mount can keep the link {link} in place: put its target there")
        with ExitStack() as stack:
            # A folder on the way to a protected path cannot be renamed while it is a mount point.
            anchors = dict.fromkeys(filter(os.path.isdir, layout.anchors), Access.WRITE)
            rules = anchors | dict.fromkeys(layout.copies, Access.READ)
            rules |= mountable(layout, stack)
            confinement = Confinement(
                command=tuple(command),
                folder=layout.root,
                env=dict(env),
                mounts={path: _MOUNTS[rules[path]] for path in sorted(rules)},
                links={link: link.readlink() for link in layout.links},
                covers=covers(layout, rules, stack),
                network=layout.network,
            )
            yield [*map(str, self.command_line(confinement))]
