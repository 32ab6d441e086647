"""The interface of a sandbox runner, and the checks that the chosen one works."""

import os
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from pydantic import ByteSize

from hotseat.core.errors import ToolError
from hotseat.tools.sandbox.custom import Confine, CustomRunner
from hotseat.tools.sandbox.layout import Access, Layout
from hotseat.tools.sandbox.policy import find_program
from hotseat.tools.sandbox.process import CommandLimits, CommandResult, run_command
from hotseat.tools.sandbox.refusals import WINDOWS
from hotseat.tools.sandbox.remedies import install_bubblewrap

_PROBE_LIMITS = CommandLimits(memory=ByteSize(1 << 30), timeout=30, max_output=ByteSize(1 << 12))
_DISABLE_ADVICE = 'set the agent\'s `sandbox = "direct"` to run its tools without isolation'
# Each needs more of the system than a shell does, in a way that a sandbox may not have allowed.
_PROBE_COMMANDS = {
    "python3": "python3 -I -c 'import multiprocessing as m; m.Pool(1).map(abs, [1])'",
    "git": "git init --quiet trial && git -C trial status",
    "make": "printf 'all:\\n\\t@true\\n' > Makefile && make",
}


class SandboxRunner(Protocol):
    """A way to confine a command: bubblewrap, Seatbelt or the user's own."""

    def remedy(self, output: str) -> str:
        """Advice for the user when the sandbox does not work, given what it printed."""

    def confine(
        self, command: Sequence[str], layout: Layout, env: Mapping[str, str], scratch: int
    ) -> AbstractContextManager[list[str]]:
        """The command line that runs `command` confined, valid until the block ends.

        It has only `env`, and a home and temporary folder of `scratch` bytes.
        """


def run_confined(
    runner: SandboxRunner,
    command: Sequence[str],
    stdin: bytes,
    layout: Layout,
    env: Mapping[str, str],
    limits: CommandLimits,
    stop: threading.Event,
) -> CommandResult:
    """Run a command in the sandbox, and block until it has ended."""
    # The runner's own environment can be read from inside, in /proc. Python may need this much.
    outer = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    with runner.confine(command, layout, env, limits.memory) as confined:
        return run_command(confined, stdin, Path("/"), outer, limits, stop)


def verified_runner(layout: Layout, confine: Confine | None) -> SandboxRunner:
    """Choose a runner, and check that it allows one write and stops another.

    It is the user's `confine` if there is one, and otherwise this system's sandbox.
    """
    runner = CustomRunner(confine) if confine else _system_runner(layout)
    with tempfile.TemporaryDirectory(prefix="hotseat-") as name:
        folder = Path(name).resolve()
        allowed, forbidden = folder / "allowed", folder / "locked/forbidden"
        forbidden.parent.mkdir()
        probe_layout = replace(layout, root=folder, rules=dict(layout.rules))
        probe_layout.rules |= {folder: Access.WRITE, forbidden.parent: Access.READ}
        script = ["/bin/sh", "-c", 'echo > "$1"; echo > "$2"', "sh", str(allowed), str(forbidden)]
        done = run_confined(runner, script, b"", probe_layout, {}, _PROBE_LIMITS, threading.Event())
        if forbidden.exists():
            raise unavailable_error("it let a forbidden write through", runner.remedy(done.output))
        if not allowed.exists():
            cause = done.limit or done.output.strip() or f"exit code {done.exit_code}"
            raise unavailable_error(
                f"it failed to run a command ({cause})", runner.remedy(done.output)
            )
    return runner


def failing_programs(runner: SandboxRunner, layout: Layout, env: Mapping[str, str]) -> list[str]:
    """Try common programs in the sandbox, and describe each that is installed but does not work."""
    failures = []
    with tempfile.TemporaryDirectory(prefix="hotseat-") as name:
        folder = Path(name).resolve()
        probe_layout = replace(layout, root=folder, rules=layout.rules | {folder: Access.WRITE})
        for program, command in _PROBE_COMMANDS.items():
            script = ["/bin/sh", "-c", f"command -v {program} >/dev/null || exit 0; {command}"]
            done = run_confined(
                runner, script, b"", probe_layout, env, _PROBE_LIMITS, threading.Event()
            )
            if done._failed:
                lines = done.output.strip().splitlines()
                cause = lines[-1] if lines else f"exit code {done.exit_code}"
                failures.append(f"`{program}` fails in the sandbox ({done.limit or cause})")
    return failures


def unavailable_error(fault: str, remedy: str) -> ToolError:
    """The error for a sandbox that cannot be used."""
    if sys.platform == "win32":  # the shell does not work there even without a sandbox
        return ToolError(WINDOWS)
    return ToolError(f"the sandbox is unavailable: {fault}. {remedy}, or {_DISABLE_ADVICE}")


def _system_runner(layout: Layout) -> SandboxRunner:
    if sys.platform == "linux":
        from hotseat.tools.sandbox.bubblewrap import Bubblewrap  # needs fcntl

        if program := find_program("bwrap", layout):
            return Bubblewrap(program)
        raise unavailable_error("`bwrap` is not on PATH", install_bubblewrap())
    if sys.platform == "darwin":
        from hotseat.tools.sandbox.seatbelt import Seatbelt

        return Seatbelt.now()
    raise unavailable_error(f"there is none for {sys.platform}", "Use Linux or macOS")
