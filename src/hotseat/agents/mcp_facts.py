"""What an agent is told of its MCP servers: their instructions, and changes to their tools.

Both are facts, which are appended to the conversation. So the list of tools at the top of the
prompt stays as it is, and the prompt stays warm.
"""

from collections.abc import Callable, Iterable, Mapping
from weakref import WeakKeyDictionary

from hotseat.agents.toolset import McpTools, Toolset
from hotseat.core.errors import HotseatError
from hotseat.core.text import fenced
from hotseat.sessions.log import SessionLog
from hotseat.sessions.session import Session
from hotseat.tools.tool import McpTool, ServerListing, Tool
from hotseat.tools.toolbox import CALL_TOOL, Toolbox, describe_tool

_TOOL = "the tool "  # how the key of a fact about a tool begins
_first_listed: WeakKeyDictionary[SessionLog, McpTools] = WeakKeyDictionary()


def first_listed(session: Session) -> McpTools:
    """The tools that a session's prompts list, for as long as this process has the session."""
    return _first_listed.setdefault(session._log, {})


class McpFacts:
    """The facts about one run's servers. It keeps the run's `toolbox` up to date with them."""

    def __init__(
        self, toolset: Toolset, listed: McpTools, toolbox: Toolbox, warn: Callable[[str], None]
    ) -> None:
        self._listed = {source: listed[source] for source in toolset.sources}
        self._toolbox = toolbox
        self._warn = warn
        self._room = max(toolbox.context // 2, 1000)  # characters: about an eighth of the window

    async def facts(self, told: Mapping[str, str]) -> dict[str, str]:
        """The facts that hold now. A server that has said so has its tools listed again."""
        await self._refresh()
        listings = _listings(tool for tools in self._listed.values() for tool in tools)
        instructed = {one.server: one.instructions for one in listings if one.instructions}
        facts = {
            f"the MCP server `{server}`": self._instructions(server, text, len(instructed))
            for server, text in instructed.items()
        }
        if any(one.can_change for one in listings):  # so that the prompt has `call_tool`
            earlier = (key.removeprefix(_TOOL) for key in told if key.startswith(_TOOL))
            self._toolbox.announced.update(earlier)
        room = self._room
        for name in sorted(self._toolbox.announced):
            if not (tool := self._toolbox.tools.get(name)):
                facts[_TOOL + name] = f"The tool {name} is gone."
                continue
            fact = f"The tool {name} is new or has changed: call it through {CALL_TOOL.name}."
            if len(description := describe_tool(tool)) <= room:
                fact, room = f"{fact}\n{fenced(description)}", room - len(description)
            facts[_TOOL + name] = fact
        return facts

    async def _refresh(self) -> None:
        for source, before in self._listed.items():
            if any(one.can_change and one.is_stale() for one in _listings(before)):
                try:
                    now = await source.tools()
                except HotseatError as error:
                    self._warn(f"the tools of `{source.name}` have changed, but: {error}")
                else:
                    self._toolbox.replace_tools(before, now)
                    self._listed[source] = now

    def _instructions(self, server: str, text: str, servers: int) -> str:
        if len(text) > (room := self._room // servers):
            self._warn(
                f"the instructions of MCP server `{server}` have {len(text):,} characters, and the "
                f"model is shown only the first {room:,}: raise `context`, or use fewer servers"
            )
            text = f"{text[:room]}\n[The rest is left out.]"
        return f"The MCP server `{server}` says this about the use of its tools:\n{fenced(text)}"


def _listings(tools: Iterable[Tool]) -> list[ServerListing]:
    return [*dict.fromkeys(tool.listing for tool in tools if isinstance(tool, McpTool))]
