"""Who holds a lease, and whether that process is certainly gone."""

import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

held: set[str] = set()  # the snapshots that this process is writing


def this_worker() -> str:
    return f"{os.getpid()} {_age_mark(psutil.Process())} {_machine()}"


def is_gone(worker: str, snapshot_id: str) -> bool:
    """Of a process on another machine, or in another container, nothing is certain."""
    pid, mark, machine = worker.split(" ", 2)
    if machine != _machine():
        return False
    try:
        process = psutil.Process(int(pid))
        if process.status() == psutil.STATUS_ZOMBIE or abs(_age_mark(process) - int(mark)) > 2:
            return True
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
    return process.pid == os.getpid() and snapshot_id not in held


def _age_mark(process: psutil.Process) -> int:
    """Tells a process from a later one with its id. On Linux, both times move with the clock."""
    return round(process.create_time() - (psutil.boot_time() if psutil.LINUX else 0))


@cache
def _machine() -> str:
    """The same wherever a process id means the same."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()
