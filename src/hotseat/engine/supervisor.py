"""Keeps an engine running."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from hotseat.core.errors import EngineError, HotseatError
from hotseat.engine.launch import Launch
from hotseat.engine.process import EngineProcess, run_engine

log = logging.getLogger(__name__)

State = Literal["starting", "running", "unresponsive", "restarting", "failed", "stopped"]


@dataclass(frozen=True)
class Condition:
    """How an engine is. `cause` is that of its last death."""

    state: State
    restarts: int
    cause: str | None


@dataclass(frozen=True)
class Watchdog:
    """When to restart an engine, and when to give up. Times are in seconds."""

    poll: float = 5
    failed_polls: int = 3  # how many in a row are tolerated
    first_delay: float = 0.5
    max_delay: float = 30
    stable_after: float = 60  # a life this long ends a run of crashes
    max_crashes: int = 7

    def delay(self, crashes: int) -> float:
        return min(self.first_delay * 2.0 ** (crashes - 1), self.max_delay)


class Supervisor:
    """Entering starts the engine, and raises if that first start fails.

    `on_restart` is called after each later start, before anyone is given the new engine.
    `on_change` is told of each change in the engine's condition.
    """

    def __init__(
        self,
        launch: Launch,
        log_path: Path,
        watchdog: Watchdog | None = None,
        on_change: Callable[[Condition], None] = lambda _: None,
    ) -> None:
        self.restarts = 0
        self.on_restart: Callable[[], None] = lambda: None
        self._on_change = on_change
        self._condition = Condition("stopped", 0, None)
        self._launch = launch
        self._log_path = log_path
        self._watchdog = watchdog or Watchdog()
        self.current: EngineProcess | None = None  # None while it is down
        self._failure: HotseatError | None = None
        self._decided = asyncio.Event()  # the engine is up, or will never be

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._supervise())
        try:
            await self.engine()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        try:
            await asyncio.wait([self._task])
        finally:
            self._become("stopped")

    @property
    def gave_up(self) -> bool:
        return self._failure is not None

    async def engine(self) -> EngineProcess:
        """The running engine, after waiting out any restart."""
        while not self.current or self.current.exit_code.done():
            if self._failure:
                raise self._failure
            self._decided.clear()
            await self._decided.wait()
        return self.current

    async def _supervise(self) -> None:
        self._become("starting")
        try:
            await self._keep_alive()
        except HotseatError as error:
            self._failure = error
            self._become("failed", str(error))
        finally:
            self._failure = self._failure or EngineError("the engine has been stopped")
            self._decided.set()

    async def _keep_alive(self) -> None:
        crashes = 0
        while True:
            try:
                async with run_engine(self._launch, self._log_path) as engine:
                    if crashes:
                        self.restarts += 1
                        self.on_restart()
                    born = time.monotonic()
                    cause = await self._watch(engine)
                    if time.monotonic() - born >= self._watchdog.stable_after:
                        crashes = 0
            except EngineError as error:
                if not crashes:
                    raise
                cause = str(error)
            crashes += 1
            if crashes > self._watchdog.max_crashes:
                raise EngineError(
                    f"gave up on the engine after {crashes} crashes in a row: {cause}"
                )
            log.warning("restarting the engine: %s", cause)
            self._become("restarting", cause)
            await asyncio.sleep(self._watchdog.delay(crashes))

    async def _watch(self, engine: EngineProcess) -> str:
        """Offer the engine to callers until it fails, and then say how it did."""
        self.current = engine
        self._decided.set()
        try:
            failed = 0
            while failed <= self._watchdog.failed_polls:
                self._become("unresponsive" if failed else "running")
                if (await asyncio.wait([engine.exit_code], timeout=self._watchdog.poll))[0]:
                    return engine.cause_of_death()
                failed = 0 if await engine.client.healthy(self._watchdog.poll) else failed + 1
            return f"it failed {failed} health checks in a row"
        finally:
            self.current = None

    def _become(self, state: State, cause: str | None = None) -> None:
        condition = Condition(state, self.restarts, cause or self._condition.cause)
        if condition != self._condition:
            self._condition = condition
            self._on_change(condition)
