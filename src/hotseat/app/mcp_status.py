"""The state of each MCP server of a configuration, with its tools and their cost in tokens."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from hotseat.app.config import Config
from hotseat.core.errors import HotseatError, InputError
from hotseat.core.home import expanded
from hotseat.core.messages import Message
from hotseat.core.model import Request, ToolSpec
from hotseat.tools.mcp.config import McpFile
from hotseat.tools.mcp.definition import ServerDefinition
from hotseat.tools.mcp.server import McpServer
from hotseat.tools.tool import Tool
from hotseat.tools.toolbox import REPORT_INABILITY, tool_spec

CountRequest = Callable[[Request], Awaitable[int]]


@dataclass(frozen=True)
class ServerStatus:
    """A server's state, with the `error` if it has one. `tools` maps each name to its tokens."""

    name: str
    state: Literal["ready", "needs login", "failed", "disabled"]
    error: str = ""
    tools: dict[str, int] = field(default_factory=dict)


def mcp_file(config: Config, file: Path) -> McpFile:
    """Read the mcp.json that the configuration at `file` names."""
    if not config.mcp:
        raise InputError(
            f'there are no MCP servers here: set `mcp = "mcp.json"` in {file}, or name another '
            "configuration with --config"
        )
    folder = file.absolute().parent
    return McpFile(folder / expanded(config.mcp), folder.resolve())


async def server_statuses(file: McpFile, count: CountRequest) -> list[ServerStatus]:
    """Start all of a file's enabled servers at once, list their tools, and stop them."""
    statuses = {name: ServerStatus(name, "disabled") for name in file.entries}
    definitions = file.definitions()
    lists = await asyncio.gather(*map(_tools, definitions))
    for definition, listed in zip(definitions, lists, strict=True):
        name = definition.name
        if isinstance(listed, list):
            statuses[name] = ServerStatus(name, "ready", tools=await _costs(listed, count))
        elif definition.login_command in str(listed):
            statuses[name] = ServerStatus(name, "needs login", str(listed))
        else:
            statuses[name] = ServerStatus(name, "failed", str(listed))
    return list(statuses.values())


async def _tools(definition: ServerDefinition) -> list[Tool] | HotseatError:
    """A server's tools, or its error, which an optional server would keep to itself."""
    required = definition.settings.model_copy(update={"required": True})
    async with McpServer._from_definition(replace(definition, settings=required)) as one:
        try:
            return await one.tools()
        except HotseatError as error:
            return error


async def _costs(tools: list[Tool], count: CountRequest) -> dict[str, int]:
    """What each tool adds to a prompt that has a tool already, and so the text about calls."""

    async def prompt_tokens(*more: ToolSpec) -> int:
        return await count(
            Request((Message("user", "."),), tools=(tool_spec(REPORT_INABILITY), *more))
        )

    without = await prompt_tokens()
    return {tool.name: await prompt_tokens(tool_spec(tool)) - without for tool in tools}
