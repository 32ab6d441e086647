"""Running one program to its end or to a limit, with no process left behind."""

import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil
from pydantic import ByteSize

from hotseat.core.tether import tethered

_POLL_SECONDS = 0.1  # between checks of the limits
# A command has no terminal and no input. These also keep it from opening a window and waiting.
NON_INTERACTIVE = {
    "GIT_EDITOR": "true",  # accepts the message that git proposes
    "GIT_SEQUENCE_EDITOR": "true",
    **dict.fromkeys(("EDITOR", "VISUAL", "HGEDITOR", "SVN_EDITOR", "GH_EDITOR"), "false"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "GH_PAGER"), "cat"),
    **dict.fromkeys(("GIT_ASKPASS", "SSH_ASKPASS", "SUDO_ASKPASS"), ""),
    "SSH_ASKPASS_REQUIRE": "never",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
}


@dataclass(frozen=True)
class CommandResult:
    """The result of running a program. `output` is its stdout and stderr together.

    If a limit ended it, `output` has what was printed until then, and `limit` says which one, in
    words that a model can act on. If it seems to have lacked the network or a path that the sandbox
    leaves out, `hints` name the settings that would help.
    """

    exit_code: int
    output: str
    limit: str | None = None
    hints: tuple[str, ...] = ()

    @property
    def _failed(self) -> bool:
        return bool(self.exit_code or self.limit)

    @property
    def _could_not_run(self) -> bool:
        """Whether a shell found the command missing, or not to be a program."""
        return self.exit_code in (126, 127)

    @property
    def _cause(self) -> str:
        """The limit that ended it, or else its exit code, in words."""
        return self.limit or f"exit code {self.exit_code}"

    @property
    def _output_and_hints(self) -> str:
        notes = "".join(f"\n({hint})" for hint in self.hints)
        return self.output.rstrip() + notes if notes else self.output


@dataclass(frozen=True)
class CommandLimits:
    """The memory, seconds and output that one command may use."""

    memory: ByteSize
    timeout: float
    max_output: ByteSize


def run_command(
    command: Sequence[str],
    stdin: bytes,
    folder: Path,
    env: Mapping[str, str] | None,
    limits: CommandLimits,
    stop: threading.Event,
) -> CommandResult:
    """Run a program, and block until it and all that it started have gone.

    Setting `stop` ends them early.
    """
    with tempfile.TemporaryFile() as stdin_file:  # unlike a pipe, it needs no thread to write to it
        stdin_file.write(stdin)
        stdin_file.seek(0)
        tether = subprocess.Popen(
            tethered(command),
            bufsize=0,
            stdin=stdin_file,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=env,
            start_new_session=True,
        )
    output = bytearray()
    reader = threading.Thread(
        target=_collect, args=[tether.stdout, output, limits.max_output], daemon=True
    )
    try:
        reader.start()
        limit = _watch(tether, reader, limits, stop)
    finally:
        tether.terminate()
        tether.wait()
    reader.join(1)  # bounded, in case the pipe was handed to a process that is not ours
    if len(output) > limits.max_output:
        limit = f"stopped at the output limit of {limits.max_output.human_readable()}: print less"
    return CommandResult(
        tether.returncode, output[: limits.max_output].decode(errors="replace"), limit
    )


def _collect(pipe: IO[bytes], output: bytearray, max_bytes: int) -> None:
    """Read a pipe into `output`, until it ends or has given more than `max_bytes`."""
    with pipe:
        while len(output) <= max_bytes and (chunk := pipe.read(1 << 16)):
            output += chunk


def _watch(
    tether: "subprocess.Popen[bytes]",
    reader: threading.Thread,
    limits: CommandLimits,
    stop: threading.Event,
) -> str | None:
    """Wait for the program to end or be stopped. If it passes a limit first, say which."""
    deadline = time.monotonic() + limits.timeout
    while True:
        reader.join(_POLL_SECONDS)
        if not reader.is_alive():
            # The tether keeps the pipe open, so it is about to exit unless there was a flood.
            with suppress(subprocess.TimeoutExpired):
                tether.wait(_POLL_SECONDS)
            return None
        if stop.is_set() or tether.poll() is not None:
            return None
        if time.monotonic() > deadline:
            return f"stopped at the time limit of {limits.timeout:g} s: do less in one call"
        if _exceeds_memory(tether.pid, limits.memory):
            return f"stopped at the memory limit of {limits.memory.human_readable()}: use less"


def _exceeds_memory(tether: int, max_bytes: int) -> bool:
    """Whether the processes below the tether use more than `max_bytes` together.

    This is measured because an rlimit is per process, counts mere reservations, and reports
    nothing.
    """
    resident: dict[psutil.Process, int] = {}
    with suppress(psutil.Error):
        for process in psutil.Process(tether).children(recursive=True):
            with suppress(psutil.Error):
                resident[process] = process.memory_info().rss
    if (
        sum(resident.values()) > max_bytes
    ):  # only now is it worth the cost to count shared pages once
        for process, size in resident.items():
            with suppress(psutil.Error):
                resident[process] = getattr(process.memory_full_info(), "pss", size)
    return sum(resident.values()) > max_bytes
