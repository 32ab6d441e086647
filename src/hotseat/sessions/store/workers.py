"""Who holds a lease, and whether that process is certainly gone."""

import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

from hotseat.core.processes import birth, has_died

held: set[str] = set()  # the snapshots that this process is writing


def this_worker() -> str:
    return f"{os.getpid()} {birth(os.getpid())} {_machine()}"


def is_gone(worker: str, snapshot_id: str) -> bool:
    """Of a process on another machine, or in another container, nothing is certain."""
    pid, mark, machine = worker.split(" ", 2)
    if machine != _machine():
        return False
    ours = int(pid) == os.getpid()
    return has_died(int(pid), int(mark), drift=2) or (ours and snapshot_id not in held)


@cache
def _machine() -> str:
    """The same wherever a process id means the same."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()
