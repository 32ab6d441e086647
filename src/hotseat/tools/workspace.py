"""The workspace: the folder that tools work in, and their only way to run programs there."""

import asyncio
import copy
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

from pydantic import ByteSize, Field

from hotseat.core.errors import InputError, ToolError
from hotseat.core.home import expanded
from hotseat.core.settings import Settings, validated
from hotseat.tools.sandbox.caches import ToolCaches
from hotseat.tools.sandbox.custom import Confine
from hotseat.tools.sandbox.hints import hints
from hotseat.tools.sandbox.layout import Access, Layout
from hotseat.tools.sandbox.policy import SandboxPolicy, git_identity
from hotseat.tools.sandbox.process import NON_INTERACTIVE, CommandLimits, CommandResult, run_command
from hotseat.tools.sandbox.runner import (
    SandboxRunner,
    failing_programs,
    run_confined,
    unavailable_error,
    verified_runner,
)

T = TypeVar("T")


class SandboxSettings(Settings):
    """The settings of the `[sandbox]` table."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    hide: tuple[Path, ...] = ()
    show: tuple[Path, ...] = ()
    allow_commits: bool = False
    network: bool = False
    env: dict[str, str] = Field(default_factory=dict)
    memory: ByteSize = Field(default=ByteSize(2 << 30), gt=0)
    timeout: float = Field(default=120, gt=0)
    max_output: ByteSize = Field(default=ByteSize(16 << 20), gt=0)


class Workspace:
    """The folder to which file tools are confined, and in which commands run.

    The sandbox also shows the paths in `read` and `write`. Those in `protected`, which need not
    exist, are read-only to file tools and in the sandbox. Relative paths start at `root`. `env` is
    added to a command's environment. `memory` (2 GiB), `timeout` (120 seconds) and `max_output`
    (16 MiB) limit each command, isolated or not. `confine` takes the place of the system's sandbox:
    it is given a `Confinement`, and returns the command line that carries it out.

    Env files, private keys and the like are hidden from both, as are the paths in `hide`, unless
    they are in `show`. Git repositories are read-only. With `allow_commits` the sandbox can change
    them, apart from their hooks and configuration. The programs on PATH run in the sandbox, without
    their credentials. It has no network, unless `network` gives it this machine's.

    Any thread or event loop may use it.
    """

    def __init__(
        self,
        root: str | Path = ".",
        *,
        read: Iterable[str | Path] = (),
        write: Iterable[str | Path] = (),
        protected: Iterable[str | Path] = (),
        hide: Iterable[str | Path] = (),
        show: Iterable[str | Path] = (),
        allow_commits: bool = False,
        network: bool = False,
        env: Mapping[str, str] | None = None,
        memory: int | str | None = None,
        timeout: float | None = None,
        max_output: int | str | None = None,
        confine: Confine | None = None,
    ) -> None:
        given = {"env": env, "memory": memory, "timeout": timeout, "max_output": max_output}
        chosen = {key: value for key, value in given.items() if value is not None}
        switches = {"allow_commits": allow_commits, "network": network}
        settings = validated(SandboxSettings, chosen | switches)
        root = expanded(root).absolute()
        if not root.is_dir():
            raise InputError(f"the workspace {root} is not a folder: create it, or name another")
        self.root = root.resolve()
        readable, writable = self._paths("read", read), self._paths("write", write)
        for mount in (*readable, *writable):
            if not mount.exists():
                raise InputError(f"the sandbox mount {mount} does not exist: create or unlist it")
        self._policy = SandboxPolicy(
            root,
            read=readable,
            write=writable,
            protected=self._paths("protected", protected),
            hide=self._paths("hide", hide),
            show=self._paths("show", show),
            allow_commits=settings.allow_commits,
            network=settings.network,
        )
        self._confine = confine
        self._env = settings.env
        self._limits = CommandLimits(settings.memory, settings.timeout, settings.max_output)
        self._caches, self._check_caches = ToolCaches(), ToolCaches()
        self._runner_lock = threading.Lock()
        self._verified: tuple[SandboxRunner, dict[str, str]] | None = None

    async def check_sandbox(self) -> None:
        """Check that the sandbox stops a forbidden write, or raise `ToolError` with the remedy."""
        await in_thread(lambda _: self._runner())

    async def execute(
        self, command: Sequence[str], *, stdin: bytes = b"", isolated: bool
    ) -> CommandResult:
        """Run a program. However this ends, even by a cancel, all that it started has gone.

        If it is to be `isolated` and cannot be, this raises `ToolError`, and nothing runs.
        """
        if isinstance(command, str):
            raise ToolError('a command must be a list of words, such as ["ls", "-l"]')
        if not command or any("\0" in word for word in command):
            raise ToolError("a command cannot be empty or hold a NUL character")
        try:
            return await in_thread(partial(self._execute, command, stdin, isolated))
        except OSError as error:
            raise ToolError(f"cannot start a command in {self.root}: {error.strerror}") from error

    async def _layout(self) -> Layout:
        """Search the workspace, and return what is hidden and protected now."""
        try:
            return await asyncio.to_thread(self._policy.layout)
        except OSError as error:
            raise ToolError(f"cannot search {self.root} for secrets: {error}") from error

    async def _sandbox_failures(self) -> list[str]:
        """Check the sandbox, and then describe each common program that does not work in it."""
        return await in_thread(lambda _: failing_programs(*self._sandbox()))

    def _for_checks(self) -> Self:
        """A workspace like this one with other caches, where no agent has left a forged result."""
        apart = copy.copy(self)
        apart._caches = self._check_caches
        return apart

    def _with_protected(self, paths: Sequence[str]) -> Self:
        """A workspace like this one, in which these paths are read-only too."""
        if not paths:
            return self
        stricter = copy.copy(self)
        stricter._policy = self._policy.with_protected([self.root / path for path in paths])
        return stricter

    def _with_readable(self, paths: Sequence[Path]) -> Self:
        """A workspace like this one, whose sandbox also shows these paths, read-only."""
        wider = copy.copy(self)
        wider._policy = self._policy.with_readable(paths)
        return wider

    def _with_skills(self, folders: Sequence[Path]) -> Self:
        """A workspace like this one, in whose sandbox the scripts of these skills can run."""
        wider = copy.copy(self)
        wider._policy = self._policy.with_skills(folders)
        return wider

    def _with_max_output(self, size: int) -> Self:
        """A workspace like this one, whose commands may print this many bytes."""
        wider = copy.copy(self)
        wider._limits = replace(self._limits, max_output=ByteSize(size))
        return wider

    def _in_copy(self, root: Path, linked: Sequence[Path], hide: Sequence[Path]) -> Self:
        """A workspace like this one in a copy of its folder, which links to some of its paths."""
        moved = copy.copy(self)
        moved.root, moved._policy = root, self._policy.in_copy(root, linked, hide)
        moved._verified, moved._caches = None, ToolCaches()
        return moved

    def _paths(self, key: str, paths: Iterable[str | Path]) -> list[Path]:
        if isinstance(paths, str | Path):
            raise InputError(f"`{key}` must be a list, such as [{str(paths)!r}]")
        return [self.root / expanded(path) for path in paths]

    def _execute(
        self, command: Sequence[str], stdin: bytes, isolated: bool, stop: threading.Event
    ) -> CommandResult:
        if not isolated:
            env = os.environ | NON_INTERACTIVE | self._env
            return run_command(command, stdin, self.root, env, self._limits, stop)
        runner, layout, env = self._sandbox()
        done = run_confined(runner, command, stdin, layout, env, self._limits, stop)
        return replace(done, hints=hints(command, done, layout, self._policy.toolchain()))

    def _sandbox(self) -> tuple[SandboxRunner, Layout, dict[str, str]]:
        """The runner, the layout and the environment for a command that starts now."""
        runner, identity = self._runner()
        toolchain = self._policy.toolchain()
        layout = self._policy.layout(toolchain)
        try:
            layout.rules[self._caches.folder()] = Access.WRITE
        except (InputError, OSError) as error:
            raise ToolError(f"cannot make a folder for the sandbox's caches: {error}") from error
        env = self._caches.environment() | identity | self._policy.environment(layout, toolchain)
        return runner, layout, env | NON_INTERACTIVE | self._env

    def _runner(self) -> tuple[SandboxRunner, dict[str, str]]:
        """The sandbox runner and the user's git identity. The first call verifies the runner."""
        if self._policy.user_home.is_relative_to(self.root):
            raise unavailable_error(
                f"the workspace {self.root} holds your home folder, and so your keys",
                "Work in a project's folder",
            )
        with self._runner_lock:
            if not self._verified:
                layout = self._policy.layout()
                runner = verified_runner(layout, self._confine)
                self._verified = runner, git_identity(layout)
            return self._verified


async def in_thread(work: Callable[[threading.Event], T]) -> T:
    """Run blocking work in a thread. A cancel sets the work's event, and waits for it to end."""
    stop = threading.Event()
    thread = ThreadPoolExecutor(1)  # a long command must not hold up the loop's few workers
    done = asyncio.wrap_future(thread.submit(work, stop))
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(done)
    finally:
        stop.set()
        while not done.done():
            with suppress(asyncio.CancelledError, Exception):  # the first cancel is on its way up
                await asyncio.shield(done)
