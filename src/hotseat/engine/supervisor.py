"""Keeps an engine running: restarts it after a crash or a hang, and publishes its state."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from hotseat.core.errors import EngineError, HotseatError
from hotseat.core.home import Home
from hotseat.core.status_files import StatusFile, read_status_files
from hotseat.engine.client import Timeouts
from hotseat.engine.launch import Launch, Offload
from hotseat.engine.process import EngineProcess, StartError, run_engine

State = Literal["starting", "running", "unresponsive", "restarting", "failed", "stopped"]
log = logging.getLogger(__name__)

_NO_READ_TIMEOUT = Timeouts(read=None)  # one slot may be silent while another prefills


@dataclass(frozen=True)
class Watchdog:
    """When to restart an engine, and when to give up. Times are in seconds."""

    poll: float = 5
    failed_polls: int = 3  # how many in a row are tolerated
    stall: float = 300  # with work to do, and not a token read or written
    first_delay: float = 0.5
    max_delay: float = 30
    stable_after: float = 60  # a life this long ends a run of crashes
    stable_replies: int = 32  # and so do this many replies
    max_crashes: int = 7
    min_context: int = 2048  # lack of memory does not cut it further

    def delay(self, crashes: int) -> float:
        return min(self.first_delay * 2.0 ** (crashes - 1), self.max_delay)

    def was_stable(self, engine: EngineProcess, life: float) -> bool:
        return life >= self.stable_after or engine.client.replies >= self.stable_replies

    async def fault(self, engine: EngineProcess, report: Callable[[State], None]) -> str:
        """Wait for the engine to fail, and say how. A hung one still passes its health checks.

        Silence is counted in polls, so that time in which we were stopped ourselves is no part.
        """
        interval = min(self.poll, self.stall / 4)
        failed, silence = 0, 0.0
        while failed <= self.failed_polls:
            report("unresponsive" if failed else "running")
            if (await asyncio.wait([engine.exit_code], timeout=interval))[0]:
                return engine.cause_of_death()
            failed = 0 if await engine.client.healthy(min(self.poll, self.stall)) else failed + 1
            if not failed:
                silence = 0 if await engine.client.made_progress(interval) else silence + interval
            if silence >= self.stall:
                return f"it read and wrote nothing for {self.stall:g} s (`stall_timeout`)"
        return f"it failed {failed} health checks in a row"


@dataclass(frozen=True)
class EngineCondition:
    """An engine's state, its number of restarts, and the cause of its last death."""

    state: State
    restarts: int
    cause: str | None


class Supervisor:
    """Runs an engine and restarts it when it fails. Entering starts it, or raises.

    Each of `on_restart` is called with the cause, before anyone is given the new engine.
    `on_change` is called with each new condition. Once a model file has been `replaced`, no engine
    is started again, since the cached KV would not be that engine's.

    An engine that runs out of memory comes back with half of its context, and `ceiling` is then
    well below the size that failed. Once the context is at its minimum, it comes back with the
    `next_offload`, which puts less on the GPU.
    """

    def __init__(
        self,
        launch: Launch,
        log_path: Path,
        watchdog: Watchdog | None = None,
        on_change: Callable[[EngineCondition], None] = lambda _: None,
        replaced: Callable[[], Path | None] = lambda: None,
        next_offload: Callable[[Offload], Offload | None] = lambda _: None,
    ) -> None:
        self.restarts = 0
        self.failed_at = 0.0  # when it gave up, by the monotonic clock
        self.context = 0  # per slot, of the engine that last started
        self.offloaded_layers = 0  # as that engine logged it, with the output as one
        self.cpu_experts = 0  # how many layers have their experts in RAM
        self.ceiling: int | None = None
        self.gpu_ran_out = False  # since the owner last cleared this
        self.memory_is_short = False  # so a kill is for lack of it, even if no system says so
        self.current: EngineProcess | None = None  # None while it is down
        self.on_restart: list[Callable[[str], None]] = []
        self._on_change = on_change
        self._condition = EngineCondition("stopped", 0, None)
        self._replaced = replaced
        self._next_offload = next_offload
        self._launch = launch
        self._log_path = log_path
        self._watchdog = watchdog or Watchdog()
        self._failure: HotseatError | None = None
        self._up_or_failed = asyncio.Event()  # the engine is up, or will never be

    async def __aenter__(self) -> Self:
        try:
            await self._first_start(self._launch)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._fail(EngineError("the engine has been stopped"))
        try:
            await self._stop()
        finally:
            self._set_state("stopped")

    @property
    def gave_up(self) -> bool:
        return self._failure is not None

    @property
    def speculation_tokens(self) -> int:
        """How many tokens the engine that was last started guesses from the prompt, if any."""
        return self._launch.speculation_tokens

    @property
    def offload(self) -> Offload | None:
        """The offload that the engine was last started with."""
        return self._launch.offload

    async def engine(self) -> EngineProcess:
        """The running engine, after waiting out any restart."""
        while not self.current or self.current.exit_code.done():
            if self._failure:
                raise self._failure
            self._up_or_failed.clear()
            await self._up_or_failed.wait()
        return self.current

    async def resize(self, context: int, offload: Offload | None, *, insist: bool = False) -> None:
        """Replace the engine. If one of that size does not start, one of the old size does.

        To `insist` on the context is to try smaller offloads first, if the GPU runs out.
        """
        await self.engine()
        await self._stop()
        resized = replace(self._launch, context=context, offload=offload)
        self._task = asyncio.create_task(self._supervise(resized, insist))
        await self.engine()

    async def _first_start(self, launch: Launch, retries: int = 3) -> None:
        """Start the engine, at smaller sizes for as long as it runs out of memory."""
        self._failure = None
        self._task = asyncio.create_task(self._supervise(launch))
        try:
            await self.engine()
        except StartError as error:
            if (smaller := self._after_death(error.engine, launch)) != launch:
                await self._first_start(smaller)
            elif retries and error.engine.lost_its_error:
                await self._first_start(launch, retries - 1)
            else:
                raise

    async def _stop(self) -> None:
        self.current = None
        self._task.cancel()
        await asyncio.wait([self._task])

    def _fail(self, error: HotseatError) -> None:
        self._failure, self.failed_at = self._failure or error, time.monotonic()
        self._up_or_failed.set()

    async def _supervise(self, launch: Launch, insist: bool = False) -> None:
        self._set_state("starting")
        try:
            await self._keep_alive(launch, insist)
        except Exception as error:
            self._fail(error if isinstance(error, HotseatError) else EngineError(repr(error)))
            self._set_state("failed", str(error))

    async def _keep_alive(self, launch: Launch, insist: bool) -> None:
        """Run engines one after another, and raise after too many crashes in a row."""
        crashes, cause = 0, ""
        while True:
            if file := self._replaced():
                raise EngineError(
                    f"{file} has changed: try again, which loads the model afresh", transient=True
                )
            try:
                async with run_engine(launch, self._log_path, _NO_READ_TIMEOUT) as engine:
                    self.context = min(launch.context, (await engine.client.properties()).context)
                    self._note_start(engine, launch)
                    if crashes:
                        self.restarts += 1
                        for listener in self.on_restart:
                            listener(cause)
                    started_at = time.monotonic()
                    cause = await self._watch(engine)
                    launch = self._after_death(engine, launch)
                    if self._watchdog.was_stable(engine, time.monotonic() - started_at):
                        crashes = 0
            except EngineError as error:
                if not self.context:
                    raise
                cause = str(error)
                if not crashes and launch != self._launch:
                    launch = self._after_failed_resize(error, launch, insist)
                    continue
                if isinstance(error, StartError):
                    launch = self._after_death(error.engine, launch)
            crashes += 1
            if crashes > self._watchdog.max_crashes:
                raise EngineError(
                    f"gave up on the engine after {crashes} crashes in a row: {cause}"
                )
            log.warning("restarting the engine: %s", cause)
            self._set_state("restarting", cause)
            await asyncio.sleep(self._watchdog.delay(crashes))

    def _note_start(self, engine: EngineProcess, launch: Launch) -> None:
        self._launch = launch
        self.offloaded_layers = engine.log.offloaded_layers if launch.gpu else 0
        self.cpu_experts = sum(engine.log.overflowing.values())
        if launch.offload and launch.follows_offload:
            self.cpu_experts = len(launch.offload.cpu_experts)

    def _after_death(self, engine: EngineProcess, launch: Launch) -> Launch:
        """The launch to try after an engine has died: a smaller one if it ran out of memory."""
        out_of_memory = engine.ran_out_of_memory or (engine.was_killed and self.memory_is_short)
        if on_gpu := _ran_out_on_gpu(engine, launch):
            self.gpu_ran_out = True
        half = max(launch.context // 2, self._watchdog.min_context)
        if out_of_memory and half < launch.context:
            log.warning("the engine ran out of memory, so its context is cut to %s tokens", half)
            self.ceiling = (half + launch.context) // 2
            return replace(launch, context=half)
        if on_gpu and (lighter := self._with_less_on_gpu(launch)):
            return lighter
        return launch

    def _after_failed_resize(self, error: EngineError, launch: Launch, insist: bool) -> Launch:
        """The launch to try when a new size has not started."""
        if isinstance(error, StartError) and _ran_out_on_gpu(error.engine, launch):
            self.gpu_ran_out = True
            if insist and (lighter := self._with_less_on_gpu(launch)):
                return lighter
        log.warning("the context stays %s tokens: %s", self.context, error)
        return self._launch

    def _with_less_on_gpu(self, launch: Launch) -> Launch | None:
        if not launch.offload or not (offload := self._next_offload(launch.offload)):
            return None
        log.warning("the engine ran out of memory, so less of the model goes on the GPU")
        return replace(launch, offload=offload)

    async def _watch(self, engine: EngineProcess) -> str:
        """Offer the engine to callers until it fails, and then say how it did."""
        self.current = engine
        self._up_or_failed.set()
        try:
            return await self._watchdog.fault(engine, self._set_state)
        finally:
            self.current = None

    def _set_state(self, state: State, cause: str | None = None) -> None:
        condition = EngineCondition(state, self.restarts, cause or self._condition.cause)
        if condition != self._condition:
            self._condition = condition
            self._on_change(condition)


class EngineStatus:
    """Publishes an engine's condition in a status file, for `hotseat health`.

    Each of `on_reset` is called when past failures no longer say anything about the engine.
    """

    def __init__(self, home: Home) -> None:
        self.home = home
        self.on_reset: list[Callable[[], None]] = []
        self._file = StatusFile(home)
        self._state = "stopped"
        self._posted: dict[str, object] | None = None

    def report(self, name: str, condition: EngineCondition) -> None:
        if condition.state == "running" and self._state in ("starting", "restarting"):
            self.reset()
        self._state = condition.state
        row = {"model": name, **vars(condition)}
        self._posted = None if condition.state == "stopped" else {"engines": [row]}
        self._file.post(self._posted)

    def renew(self) -> None:
        """Write the status file again if it has been deleted."""
        if self._posted and (os.getpid(), self._posted) not in read_status_files(self.home):
            self._file.post(self._posted)

    def reset(self) -> None:
        for reset in self.on_reset:
            reset()


def _ran_out_on_gpu(engine: EngineProcess, launch: Launch) -> bool:
    """Whether a smaller offload may help. A kill is for lack of RAM, of which it takes more."""
    offloads = launch.follows_offload and bool(launch.offload and launch.offload.layers)
    return offloads and engine.ran_out_of_memory and not engine.was_killed
