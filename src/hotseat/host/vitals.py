"""Tells the rest of the process, and other processes, how a host's engine is."""

from collections.abc import Callable

from hotseat.core.home import Home
from hotseat.core.notices import Notice
from hotseat.engine.supervisor import Condition


class Vitals:
    """`on_reset` is called when past failures have ceased to say anything about the engine."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.on_reset: list[Callable[[], None]] = []
        self._notice = Notice(home)
        self._state = "stopped"

    def report(self, name: str, condition: Condition) -> None:
        if condition.state == "running" and self._state in ("starting", "restarting"):
            self.reset()
        self._state = condition.state
        row = {"model": name, **vars(condition)}
        self._notice.post(None if condition.state == "stopped" else {"engines": [row]})

    def reset(self) -> None:
        for reset in self.on_reset:
            reset()
