"""Tells when an engine has failed."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from hotseat.engine.process import EngineProcess

State = Literal["starting", "running", "unresponsive", "restarting", "failed", "stopped"]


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
                silence = 0 if await engine.client.advanced(interval) else silence + interval
            if silence >= self.stall:
                return f"it read and wrote nothing for {self.stall:g} s (`stall_timeout`)"
        return f"it failed {failed} health checks in a row"
