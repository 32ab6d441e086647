"""The runner for Linux."""

# os.path's tests say no where Path's raise: at a folder that a tool has locked, for one.
# ruff: noqa: PTH112, PTH114

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from hotseat.tools.sandbox import pin
from hotseat.tools.sandbox.layout import Access, Layout
from hotseat.tools.sandbox.placeholders import mountable

# With a capability, or a user namespace of its own, a program could take the mounts apart.
_FLAGS = "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent"


@dataclass(frozen=True)
class Bubblewrap:
    program: str
    remedy: str = (
        "Use bubblewrap 0.8 or later, and let it create user namespaces (Ubuntu needs an AppArmor "
        "profile for bwrap, and a container a seccomp profile that allows them)"
    )

    @contextmanager
    def confine(
        self, command: Sequence[str], layout: Layout, env: Mapping[str, str], scratch: int
    ) -> Iterator[list[str]]:
        line = [self.program, *_FLAGS.split(), "--new-session", "--clearenv"]
        for name, value in {"HOME": "/tmp", **env}.items():
            line += ["--setenv", name, value]
        line += ["--proc", "/proc", "--dev", "/dev"]
        for folder in ("/tmp", "/dev/shm"):
            line += ["--size", str(scratch), "--tmpfs", folder]
        if links := [str(path) for path in layout.anchors if os.path.islink(path)]:
            line = [sys.executable, "-I", "-S", pin.__file__, *links, "--", *line]
        with ExitStack() as placeholders:
            line += _mounts(layout, placeholders)
            yield [*line, "--chdir", str(layout.root), "--", *command]


def _mounts(layout: Layout, placeholders: ExitStack) -> Iterator[str]:
    rules = mountable(layout, placeholders)
    # A mount point cannot be renamed even once it is covered, as these will be. Left in view,
    # they would make `git mv` into them fail as a move between file systems.
    for path in layout.anchors:
        if path not in rules and os.path.isdir(path) and not os.path.islink(path):
            holder = layout.holder(path)
            yield from ("--bind", str(holder), str(holder), "--bind", str(path), str(path))

    sealed = ["/proc", "/dev", "/"]  # root may write to /proc/sys without any capability
    for path in sorted(rules):
        if rules[path] is Access.HIDDEN:
            yield from ("--tmpfs", str(path))
            sealed.append(str(path))
        else:
            yield "--bind" if rules[path] is Access.WRITE else "--ro-bind"
            yield from (str(path), str(path))
    for link in layout.links:
        yield from ("--symlink", str(link.readlink()), str(link))
    for folder in sealed:
        yield from ("--remount-ro", folder)
