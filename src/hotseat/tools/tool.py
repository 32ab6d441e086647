"""The one shape that every kind of tool takes."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.core.settings import suggest

if TYPE_CHECKING:
    from hotseat.tools.context import ToolContext


class Isolation(Enum):
    """How a tool stands to the sandbox."""

    NEEDLESS = auto()  # it touches only its own conversation
    IMPOSSIBLE = auto()  # it acts from this process, or from a server
    POSSIBLE = auto()  # it acts only through `ToolContext.execute`
    WANTED = auto()  # so too, and it runs code that the model wrote
    REQUIRED = auto()  # so too, and never outside the sandbox


@dataclass(frozen=True, eq=False)
class Tool:
    """Something that a model can call. Make one from a function with `@tool`.

    `run` is given arguments that fit `parameters`, a JSON schema, and fails by raising. Read-only
    calls run together. An `idempotent` one is repeated if a crash leaves its outcome unknown, and a
    `risky` one needs approval by default. `timeout` and `max_result` override the agent's.
    """

    name: str
    description: str
    parameters: Json
    run: Callable[[Json, "ToolContext"], Awaitable[str]]
    read_only: bool = False
    idempotent: bool = False
    risky: bool = False
    isolation: Isolation = Isolation.IMPOSSIBLE
    timeout: float | None = None
    max_result: int | str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise InputError(
                f"`{self.name}` cannot name a tool: use up to 64 of A-Z, a-z, 0-9, _ and -"
            )


@runtime_checkable
class ToolSource(Protocol):
    """Tools that are known only once something has been started."""

    @property
    def prefix(self) -> str:
        """What all of its tools' names begin with."""

    async def tools(self) -> Sequence[Tool]:
        """Start if need be, and list the tools. An optional source that fails has none."""


@dataclass(frozen=True)
class Selection:
    """Those of a source's tools whose names, after its prefix, match one of the `patterns`."""

    source: ToolSource
    patterns: tuple[str, ...]

    @property
    def prefix(self) -> str:
        return self.source.prefix

    async def tools(self) -> Sequence[Tool]:
        tools = {tool.name.removeprefix(self.prefix): tool for tool in await self.source.tools()}
        for pattern in self.patterns:
            if tools and not any(fnmatchcase(name, pattern) for name in tools):
                raise InputError(
                    f"no tool is called {self.prefix}{pattern}: {suggest(pattern, tools)}"
                )
        return [
            tool for name, tool in tools.items() if any(fnmatchcase(name, p) for p in self.patterns)
        ]
