"""Finds the resident process that suits this command, and starts one if there is none.

A resident serves only commands that would have run the same code and the same engine. All that
decides this goes into the name of its socket, so any other command finds another resident.

This module is imported before the rest of Hotseat, so it keeps to light imports.
"""

import os
import re
import socket
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from hotseat.core.checksum import checksum
from hotseat.core.errors import InputError
from hotseat.core.home import Home
from hotseat.engine import platform

LOG = "resident"

# The variables that Python, a loader or a compute backend reads. A resident is given no others.
_ENGINE_VARIABLE = re.compile(
    r"(GGML|CUDA|CUBLAS|HIP|HSA|ROCR|ROCM|ROCBLAS|AMD|RADV|MESA|VK|MTL|SYCL|ONEAPI|ZES?|OCL|"
    r"OMP|GOMP|KMP|MKL|OPENBLAS|LD|DYLD|__NV)_.*|.*GPU.*|"
    r"PYTHON(PATH|HOME|USERBASE|NOUSERSITE|UTF8|PYCACHEPREFIX)|TMPDIR|TZ"
)
# These differ from one shell to the next, and change nothing that a command has not resolved.
_INCIDENTAL_VARIABLE = re.compile(r"PATH|HOME|LANG|LC_\w+|PYTHONDONTWRITEBYTECODE")
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL")
_PATH_LISTS = ("PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_LONGEST_ADDRESS = 100  # bytes; the limit is 103 on macOS and 107 on Linux


def connect(home: Home) -> socket.socket:
    """Connect to this command's resident. A new one answers once it has started. It blocks.

    The command makes the listening socket itself and hands it over, so there is nothing to poll
    for, and commands that start together find one another's.
    """
    folder = _private_folder(home)
    path = folder / f"{_identity()}.sock"
    with _locked(folder) as descriptor:
        address = _address(path, descriptor)
        with suppress(FileNotFoundError, ConnectionRefusedError):
            return _connect_to(address)
        path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, ExitStack() as on_error:
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            connection = on_error.enter_context(_connect_to(address))
            _spawn(home, listener, path)
            on_error.pop_all()
        return connection


def check_sockets(home: Home) -> None:
    """Raise `OSError` unless the home folder can hold a socket that only this user can reach."""
    folder = _private_folder(home)
    path = folder / f"{_identity()}.test"
    with _locked(folder) as descriptor, socket.socket(socket.AF_UNIX) as trial:
        path.unlink(missing_ok=True)
        trial.bind(_address(path, descriptor))
        path.unlink()


@contextmanager
def started_early(home: Home) -> Iterator[None]:
    """Start the resident while the command is still importing, if the last one was of any use.

    The command cannot know yet whether it needs a local model. A resident that is asked for none
    ends with the block, and the next command then starts none early.
    """
    with ExitStack() as stack:
        with suppress(OSError, InputError):  # the command reports it, if it does need one
            if usage_marker(home).exists():
                stack.enter_context(connect(home))
        yield


def usage_marker(home: Home) -> Path:
    """A file that exists if the last resident was asked for a model."""
    return home.root / "resident" / "used"


def _spawn(home: Home, listener: socket.socket, path: Path) -> None:
    """Start a resident that has none of this command's terminal, pipes, folder or secrets."""
    arguments = [str(home.root), str(path), str(listener.fileno())]
    with home.open_log(LOG) as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "hotseat.resident.process", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            cwd="/",
            env=_variables(_INCIDENTAL_VARIABLE) | _engine_environment(),
            **platform.DETACHED,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # or it could be left a zombie


@cache
def _identity() -> str:
    """A checksum of all that a resident has from its command, other than a model's settings."""
    traits: list[object] = [sys.executable, os.uname().nodename, os.geteuid()]
    traits += [sorted(_engine_environment().items()), os.getpriority(os.PRIO_PROCESS, 0)]
    if sys.platform == "linux":
        traits.append(sorted(os.sched_getaffinity(0)))
        traits += (platform.namespace(kind, os.getpid()) for kind in ("user", "mnt"))
    for path in _code():
        with suppress(OSError):
            status = path.stat()
            traits.append((str(path), status.st_size, status.st_mtime_ns))
    return checksum(repr(traits))[:16]


def _code() -> Iterator[Path]:
    """Paths that change whenever Hotseat, the embedded engine or an installed package does."""
    yield Path(sysconfig.get_path("purelib"))
    yield from sorted(Path(__file__).parents[1].rglob("*.py"))
    if (engine := find_spec("xllamacpp")) and engine.origin:
        yield from sorted(Path(engine.origin).parent.glob("*.*"))


def _engine_environment() -> dict[str, str]:
    variables = _variables(_ENGINE_VARIABLE)
    for name in variables.keys() & _PATH_LISTS:
        paths = filter(None, variables[name].split(os.pathsep))
        variables[name] = os.pathsep.join(map(os.path.abspath, paths))
    return variables


def _variables(names: re.Pattern[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if names.fullmatch(name) and not _SECRET_VARIABLE.search(name)
    }


def _private_folder(home: Home) -> Path:
    if not platform.is_private(folder := home.folder("resident")):
        raise PermissionError(f"{folder} is not a folder that only you can open")
    return folder


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """Lock a folder against other commands, and yield its descriptor."""
    import fcntl  # Windows has none

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def _address(path: Path, folder: int) -> str:
    """A socket's address. Linux can shorten a long path, given the descriptor of its folder."""
    if len(bytes(path)) > _LONGEST_ADDRESS and sys.platform == "linux":
        return f"/proc/self/fd/{folder}/{path.name}"
    return str(path)


def _connect_to(address: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
