"""The approval policy, which decides whether a tool call runs, is denied or waits for a person."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, Self

from hotseat.core.errors import InputError
from hotseat.core.messages import ToolCall
from hotseat.core.settings import suggest
from hotseat.tools.tool import DepsT, Question, Tool, ToolContext
from hotseat.tools.toolbox import RESERVED

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GateVerdict:
    """A gate's decision about a tool call."""

    kind: Literal["allow", "deny", "ask"]
    reason: str = ""

    def __post_init__(self) -> None:
        if self.kind not in ("allow", "deny", "ask"):
            raise InputError(f"a verdict is `allow`, `deny` or `ask`, not {self.kind!r}")

    @classmethod
    def allow(cls) -> Self:
        """Run the call without asking anyone."""
        return cls("allow")

    @classmethod
    def deny(cls, reason: str) -> Self:
        """Fail the call, and give the model the reason."""
        return cls("deny", reason)

    @classmethod
    def ask(cls) -> Self:
        """Pause the run until a person has decided."""
        return cls("ask")


Gate = Callable[[ToolCall, ToolContext[DepsT]], GateVerdict | Awaitable[GateVerdict | None] | None]


@dataclass(frozen=True)
class ApprovalPolicy:
    """An agent's rules for approving tool calls.

    The `gate` is consulted first. If it returns None, the tool's own flags and the `approve` and
    `allow` patterns decide.
    """

    approve: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    gate: Gate | None = None

    async def verdict(self, tool: Tool, call: ToolCall, context: ToolContext) -> GateVerdict:
        """Decide about one call."""
        if verdict := await self._ask_gate(call, context):
            return verdict
        if tool.name in RESERVED:
            return GateVerdict.allow()
        if self.needs_approval(tool, isolated=context.isolated):
            return GateVerdict.ask()
        return GateVerdict.allow()

    def needs_approval(self, tool: Tool, *, isolated: bool) -> bool:
        """Whether a person must approve calls of the tool, if the gate does not decide."""
        unconfined = tool.sandbox == "auto" and not isolated
        sensitive = tool.risky or unconfined or _matches(tool.name, self.approve)
        return sensitive and not _matches(tool.name, self.allow)

    def check(self, names: Collection[str], absent: Collection[str] = ()) -> None:
        """Raise `InputError` for a pattern that matches no tool, since it would guard nothing.

        `absent` has the name prefixes of the MCP servers that did not start.
        """
        for key, patterns in (("approve", self.approve), ("allow", self.allow)):
            for pattern in patterns:
                matched = [name for name in names if fnmatchcase(name, pattern)]
                if not matched and not any(_could_match(prefix, pattern) for prefix in absent):
                    raise InputError(
                        f"`{pattern}` in `{key}` matches no tool: {suggest(pattern, names)}"
                    )
                if key == "approve" and matched and all(_matches(n, self.allow) for n in matched):
                    log.warning(
                        "`%s` in `approve` has no effect, because `allow` covers it", pattern
                    )

    async def _ask_gate(self, call: ToolCall, context: ToolContext) -> GateVerdict | None:
        """The gate's verdict, if it gives one. A gate that fails denies the call."""
        try:
            returned = self.gate(call, context) if self.gate else None
            verdict = await returned if inspect.isawaitable(returned) else returned
            if not isinstance(verdict, GateVerdict | None):
                raise TypeError(f"it returned {verdict!r}, which is neither a GateVerdict nor None")
        except (Exception, SystemExit, Question) as error:
            log.warning("the gate failed, so %s is denied: %r", call.name, error)
            return GateVerdict.deny(f"the gate failed ({type(error).__name__}: {error})")
        return verdict


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _could_match(prefix: str, pattern: str) -> bool:
    """Whether the pattern could match some name that starts with the prefix."""
    return any(fnmatchcase(prefix, pattern[:end]) for end in range(len(pattern) + 1))
