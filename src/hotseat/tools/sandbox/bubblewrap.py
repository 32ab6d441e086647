"""The sandbox runner for Linux, which uses bubblewrap."""

# os.path's tests return False where Path's raise, as at a folder that a tool has locked.
# ruff: noqa: PTH112, PTH114

import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from hotseat.core.errors import ToolError
from hotseat.tools.sandbox import pin
from hotseat.tools.sandbox.covers import covers, hide_private_system_files, private_file
from hotseat.tools.sandbox.layout import Access, Layout
from hotseat.tools.sandbox.placeholders import mountable
from hotseat.tools.sandbox.remedies import bubblewrap_remedy

# With a capability, or a user namespace of its own, a program could take the mounts apart.
_FLAGS = "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent"
_MAX_ARGUMENTS = 8500  # bubblewrap takes 9,000 arguments


@dataclass(frozen=True)
class Bubblewrap:
    """A `SandboxRunner` that starts commands through `program`, the path of `bwrap`."""

    program: str

    def remedy(self, output: str) -> str:
        return bubblewrap_remedy(self.program, output)

    @contextmanager
    def confine(
        self, command: Sequence[str], layout: Layout, env: Mapping[str, str], scratch: int
    ) -> Iterator[list[str]]:
        hide_private_system_files(layout)
        with ExitStack() as stack:
            line = [self.program, *_FLAGS.split(), "--new-session", "--clearenv", "--args", "3"]
            if layout.network:
                line.append("--share-net")
            line += ["--proc", "/proc", "--dev", "/dev"]
            for folder in ("/tmp", "/dev/shm"):
                line += ["--size", str(scratch), "--tmpfs", folder]
            line += _mounts(layout, stack)
            if len(line) > _MAX_ARGUMENTS:
                raise ToolError(
                    f"the sandbox cannot hide {len(layout.secrets):,} files and protect "
                    f"{len(layout.git):,} paths of git's: choose a smaller workspace, or add a "
                    "folder that holds no real secrets to `show` in [sandbox]"
                )
            if links := [str(path) for path in layout.anchors if os.path.islink(path)]:
                line = [sys.executable, "-I", "-S", pin.__file__, *links, "--", *line]
            # Variables go through a file, since every user can read a command line.
            pairs = {"HOME": "/tmp", **env}.items()
            words = "".join(f"--setenv\0{name}\0{value}\0" for name, value in pairs)
            if words.count("\0") != 3 * len(pairs):
                raise ToolError("a variable in `env` cannot hold a NUL character")
            variables = private_file(os.fsencode(words), stack)
            line = ["/bin/sh", "-c", 'exec "$@" 3<"$0"', str(variables), *line]
            yield [*line, "--chdir", str(layout.root), "--", *command]


def _mounts(layout: Layout, stack: ExitStack) -> Iterator[str]:
    """Yield bubblewrap's arguments for a layout. They are valid until the `stack` is closed."""
    rules, anchors = mountable(layout, stack), layout.anchors
    # Nothing can be mounted inside a folder that the sandbox cannot enter, so all of it is hidden.
    closed = _closed_folders(layout, [*rules, *layout.copies])
    rules |= dict.fromkeys(closed, Access.HIDDEN)
    sources = covers(layout, rules, stack)

    def reachable(path: Path) -> bool:
        return not closed or closed.isdisjoint(path.parents)

    # A mount point cannot be renamed even once it is covered, as these will be. Left in view,
    # they would make `git mv` into them fail as a move between file systems.
    folders = [p for p in anchors if p not in rules and os.path.isdir(p) and not os.path.islink(p)]
    for enclosing_rule, below in groupby(filter(reachable, folders), layout.enclosing_rule):
        for path in (enclosing_rule, *below):
            yield from ("--bind", str(path), str(path))

    read_only = ["/proc", "/dev", "/"]  # root may write to /proc/sys without any capability
    for path in filter(reachable, sorted({*rules, *sources})):
        if path in sources:
            yield from ("--ro-bind", str(sources[path]), str(path))
        elif rules[path] is Access.HIDDEN:
            yield from ("--tmpfs", str(path))
            read_only.append(str(path))
        else:
            yield "--bind" if rules[path] is Access.WRITE else "--ro-bind"
            yield from (str(path), str(path))
    for link in layout.links:
        yield from ("--symlink", str(link.readlink()), str(link))
    for folder in read_only:
        yield from ("--remount-ro", folder)


def _closed_folders(layout: Layout, paths: Iterable[Path]) -> set[Path]:
    """Other users' folders above these paths, which root can enter only outside the sandbox."""
    if os.geteuid() != 0:
        return set()
    closed = set()
    for folder in {parent for path in paths for parent in path.parents}:
        with suppress(OSError):
            status = folder.stat()
            ours = status.st_gid in (os.getegid(), *os.getgroups())
            can_enter = status.st_mode & (stat.S_IXGRP if ours else stat.S_IXOTH)
            if status.st_uid and not can_enter and layout.access(folder.parent) >= Access.READ:
                closed.add(folder)
    return closed
