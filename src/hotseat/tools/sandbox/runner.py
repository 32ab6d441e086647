"""What a sandbox must do, and the proof that it does."""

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
from hotseat.tools.sandbox.custom import Confine, Custom
from hotseat.tools.sandbox.layout import Access, Layout
from hotseat.tools.sandbox.policy import find_program
from hotseat.tools.sandbox.process import CommandResult, Limits, run
from hotseat.tools.sandbox.seatbelt import Seatbelt

_PROOF_LIMITS = Limits(memory=ByteSize(1 << 30), timeout=30, max_output=ByteSize(1 << 12))
_GO_WITHOUT = 'set the agent\'s `sandbox = "direct"` to run its tools without isolation'


class Runner(Protocol):
    @property
    def remedy(self) -> str:
        """What to do if it does not work."""

    def confine(
        self, command: Sequence[str], layout: Layout, env: Mapping[str, str], scratch: int
    ) -> AbstractContextManager[list[str]]:
        """The command line that runs `command` confined, valid until the block ends.

        It has no network, only `env`, and a home and temporary folder of `scratch` bytes.
        """


def refusal(fault: str, remedy: str) -> ToolError:
    return ToolError(f"the sandbox is unavailable: {fault}. {remedy}, or {_GO_WITHOUT}")


def run_confined(
    runner: Runner,
    command: Sequence[str],
    stdin: bytes,
    layout: Layout,
    env: Mapping[str, str],
    limits: Limits,
    stop: threading.Event,
) -> CommandResult:
    # The runner's own environment can be read from inside, in /proc. Python may need this much.
    outer = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    with runner.confine(command, layout, env, limits.memory) as confined:
        return run(confined, stdin, Path("/"), outer, limits, stop)


def proven_runner(layout: Layout, own: Confine | None) -> Runner:
    """The user's `own` or this system's, once it has let one write through and stopped another."""
    runner = Custom(own) if own else _find(layout)
    with tempfile.TemporaryDirectory(prefix="hotseat-") as name:
        folder = Path(name).resolve()
        allowed, forbidden = folder / "allowed", folder / "locked/forbidden"
        forbidden.parent.mkdir()
        trial = replace(layout, root=folder, rules=dict(layout.rules))
        trial.rules |= {folder: Access.WRITE, forbidden.parent: Access.READ}
        script = ["/bin/sh", "-c", 'echo > "$1"; echo > "$2"', "sh", str(allowed), str(forbidden)]
        done = run_confined(runner, script, b"", trial, {}, _PROOF_LIMITS, threading.Event())
        if forbidden.exists():
            raise refusal("it let a forbidden write through", runner.remedy)
        if not allowed.exists():
            said = done.limit or done.output.strip() or f"exit code {done.exit_code}"
            raise refusal(f"it failed to run a command ({said})", runner.remedy)
    return runner


def _find(layout: Layout) -> Runner:
    if sys.platform == "linux":
        from hotseat.tools.sandbox.bubblewrap import Bubblewrap  # needs fcntl

        if program := find_program("bwrap", layout):
            return Bubblewrap(program)
        raise refusal("`bwrap` is not on PATH", "Install bubblewrap (`apt install bubblewrap`)")
    if sys.platform == "darwin":
        return Seatbelt()
    raise refusal(f"there is none for {sys.platform}", "Use Linux, WSL 2 or macOS")
