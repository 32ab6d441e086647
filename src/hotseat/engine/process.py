"""One running llama.cpp server, which cannot outlive this process."""

import asyncio
import os
import secrets
import signal
import socket
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hotseat.core.errors import EngineError
from hotseat.engine import platform
from hotseat.engine.client import EngineClient, Timeouts
from hotseat.engine.launch import Launch
from hotseat.engine.log import EngineLog

_START_SECONDS = 900  # a large model on a slow disk


@dataclass(frozen=True)
class EngineProcess:
    pid: int
    url: str
    client: EngineClient
    log: EngineLog
    exit_code: asyncio.Task[int]  # done once the process has exited and its log is complete

    def cause_of_death(self) -> str:
        code = self.exit_code.result()
        if code == -9:
            return "it was killed from outside, perhaps for lack of memory"
        how = f"signal {-code}" if code < 0 else f"exit code {code}"
        return f"{self.log.cause()}; it ended with {how}"

    async def has_died(self) -> bool:
        """For use after a lost connection, which is noticed a moment before a death is."""
        return bool((await asyncio.wait([self.exit_code], timeout=1))[0])


@asynccontextmanager
async def run_engine(
    launch: Launch, log_path: Path, timeouts: Timeouts | None = None
) -> AsyncIterator[EngineProcess]:
    """Start an engine and wait until it is healthy. Leaving stops it, by force if need be."""
    port, key = _free_port(), secrets.token_urlsafe(32)
    url = f"http://127.0.0.1:{port}"
    async with AsyncExitStack() as stack:
        log = stack.enter_context(closing(EngineLog(log_path)))
        client = await stack.enter_async_context(aclosing(EngineClient(url, key, timeouts)))
        # The key travels in the environment, because any user can read a command line.
        env = launch.environment() | {"LLAMA_API_KEY": key}
        child = await _spawn(launch.command(port), env=env, stdin=DEVNULL, stdout=PIPE)
        engine = EngineProcess(
            child.pid, url, client, log, asyncio.create_task(_follow(child, log))
        )
        stack.push_async_callback(_stop, engine)
        await _wait_until_healthy(engine)
        yield engine


async def _spawn(command: list[str], **options: Any) -> asyncio.subprocess.Process:
    try:
        return await asyncio.create_subprocess_exec(
            command[0], *command[1:], stderr=STDOUT, **options, **platform.DETACHED
        )
    except OSError as error:
        raise EngineError(f"cannot run {command[0]}: {error.strerror}") from error


async def _follow(child: asyncio.subprocess.Process, log: EngineLog) -> int:
    """Guard the child and copy its output to the log, for as long as it lives."""
    assert child.stdout
    guard = await _spawn(platform.guard_command(child.pid), stdin=PIPE, stdout=DEVNULL)
    try:
        while not child.stdout.at_eof():
            with suppress(ValueError):  # a line too long to be of use has been dropped
                if line := (await child.stdout.readline()).rstrip():
                    log.write(line.decode(errors="replace"))
        return await child.wait()
    finally:
        platform.kill(guard.pid)  # before another process can take the child's id
        await guard.communicate(b"")


async def _wait_until_healthy(engine: EngineProcess) -> None:
    try:
        async with asyncio.timeout(_START_SECONDS):
            while not await engine.client.healthy():
                if (await asyncio.wait([engine.exit_code], timeout=0.03))[0]:
                    raise EngineError(f"the engine failed to start: {engine.cause_of_death()}")
    except TimeoutError:
        raise EngineError(
            f"the engine did not start within {_START_SECONDS} s: {engine.log.cause()}"
        ) from None


async def _stop(engine: EngineProcess) -> None:
    try:
        if not engine.exit_code.done():
            with suppress(OSError):
                os.kill(engine.pid, signal.SIGTERM)  # some builds have temporary files to remove
            await asyncio.wait([engine.exit_code], timeout=2)
    finally:
        if not engine.exit_code.done():
            platform.kill(engine.pid)
        await asyncio.shield(engine.exit_code)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
