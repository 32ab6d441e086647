"""Which calls go into the sandbox."""

from typing import Literal

from hotseat.core.errors import ToolError
from hotseat.tools.tool import Isolation, Tool

SandboxMode = Literal["direct", "auto", "sandboxed"]

_ISOLATED = {
    "direct": {Isolation.REQUIRED},
    "auto": {Isolation.REQUIRED, Isolation.WANTED},
    "sandboxed": set(Isolation) - {Isolation.NEEDLESS},
}


def is_isolated(tool: Tool, mode: SandboxMode) -> bool:
    return tool.isolation in _ISOLATED[mode]


def confines_commands(tool: Tool, mode: SandboxMode) -> bool:
    """A function cannot be held, but what it gives to `ToolContext.execute` can."""
    return tool.isolation is Isolation.IMPOSSIBLE and mode != "direct"


def check_isolable(tool: Tool) -> None:
    if tool.isolation is Isolation.IMPOSSIBLE:
        raise ToolError(
            f'`sandbox` is "sandboxed", and a sandbox cannot hold {tool.name}, which is a Python '
            'function or belongs to an MCP server: set `sandbox` to "auto", or remove the tool'
        )
