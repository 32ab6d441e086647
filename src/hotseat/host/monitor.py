"""How much memory there is."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil


@dataclass(frozen=True)
class Memory:
    """Bytes of RAM, and the bytes free on the GPUs. Without those, the engine is asked."""

    total: int
    available: int
    gpu: int | None = None


Monitor = Callable[[], Memory]

# By a cgroup's controller: its folder, its files of limit and use, and its statistics' prefix.
_VERSIONS = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def system_memory(root: Path = Path("/")) -> Memory:
    """The machine's, or less under the limit of a container or of any cgroup that we are in."""
    machine = psutil.virtual_memory()
    readings = [Memory(machine.total, machine.available), *_cgroups(root)]
    return Memory(min(one.total for one in readings), min(one.available for one in readings))


def _cgroups(root: Path) -> Iterator[Memory]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controller, path in (line.split(":", 2) for line in memberships):
        if controller not in _VERSIONS:
            continue
        mount, limit_file, use_file, prefix = _VERSIONS[controller]
        group = PurePosixPath(path.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / mount / one for one in (group, *group.parents)):
            with suppress(OSError, ValueError, KeyError):  # it is not mounted here, or has no limit
                limit, used = (int((folder / name).read_text()) for name in (limit_file, use_file))
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cache = sum(int(stats[f"{prefix}{age}_file"]) for age in ("active", "inactive"))
                yield Memory(limit, max(limit - used + cache, 0))
