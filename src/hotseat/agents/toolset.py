"""`Toolset`: an agent's tools, with the workspace and the approval policy that they run under."""

import asyncio
import copy
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from hotseat.agents.settings import AgentSettings
from hotseat.core.errors import InputError, ToolError
from hotseat.core.model import Model
from hotseat.core.settings import suggest
from hotseat.knowledge.library import DocumentLibrary
from hotseat.knowledge.tools import SEARCH_KNOWLEDGE, SearchTool, knowledge_tool
from hotseat.tools.approval import ApprovalPolicy, Gate
from hotseat.tools.builtin.files import FILES
from hotseat.tools.builtin.shell import SHELL
from hotseat.tools.context_parameters import Function
from hotseat.tools.function import tool
from hotseat.tools.mcp.source import ToolSource, tool_prefix
from hotseat.tools.result_limits import ResultLimit
from hotseat.tools.tool import McpTool, Tool, check_isolable, is_isolated
from hotseat.tools.toolbox import RESERVED, Toolbox
from hotseat.tools.workspace import Workspace

ToolLike = str | Function | Tool | ToolSource
McpTools = dict[ToolSource, Sequence[Tool]]  # as each server listed them at the start of a run

BUILT_IN: dict[str, Sequence[Tool]] = {
    "files": FILES,
    **{one.name: [one] for one in (*FILES, SHELL)},
}


class Toolset:
    """The tools that an agent was given. MCP servers are `sources`, listed afresh for each run."""

    def __init__(
        self,
        owner: str,
        tools: Iterable[ToolLike],
        settings: AgentSettings,
        workspace: Workspace,
        gate: Gate | None,
    ) -> None:
        self.settings = settings
        self.workspace = workspace
        self.approval = ApprovalPolicy(_patterns(settings.approve), _patterns(settings.allow), gate)
        self.tools: list[Tool] = []
        self.sources: list[ToolSource] = []
        self._owner = owner
        for item in tools:
            self._add(item)
        if not self.sources:
            self._check(self.tools)

    @property
    def has_tools(self) -> bool:
        return bool(self.tools or self.sources)

    @property
    def reads_only(self) -> bool:
        return not self.sources and all(one.read_only for one in self.tools)

    def with_tools(self, tools: Iterable[Tool]) -> Self:
        """A copy in which these tools take the place of those of the same names."""
        changed, by_name = copy.copy(self), {one.name: one for one in tools}
        changed.tools = [by_name.get(one.name, one) for one in self.tools]
        return changed

    def with_libraries(self, libraries: Sequence[DocumentLibrary]) -> Self:
        """A copy whose `search_knowledge` searches a team's libraries, as well as its own."""
        if not libraries:
            return self
        changed = copy.copy(self)
        match next((one for one in self.tools if one.name == SEARCH_KNOWLEDGE), None):
            case SearchTool() as own:
                return self.with_tools([knowledge_tool([*libraries, *own.libraries()])])
            case None:
                changed.tools = [*self.tools, knowledge_tool(libraries)]
                return changed
        raise InputError(
            f"agent {self._owner} has a tool called `{SEARCH_KNOWLEDGE}`, as its team's "
            "`knowledge` does: rename it"
        )

    async def preflight(self, mcp_tools: McpTools, warn: Callable[[str], None]) -> None:
        """Start the MCP servers, note their tools in `mcp_tools`, and check the sandbox."""
        new = [source for source in self.sources if source not in mcp_tools]
        lists = await asyncio.gather(*(source.tools() for source in new), return_exceptions=True)
        for source, listed in zip(new, lists, strict=True):
            if isinstance(listed, BaseException):
                raise listed
            mcp_tools[source] = listed
        tools = [*self.tools, *self._mcp_tools(mcp_tools)]
        if self.sources:
            self._check(
                tools,
                [tool_prefix(source.name) for source in self.sources if not mcp_tools[source]],
            )
        if isolated := [one for one in tools if is_isolated(one, self.settings.sandbox)]:
            try:
                await self.workspace.check_sandbox()
                for one in isolated:
                    check_isolable(one)
            except ToolError as error:
                warn(f"some calls of {self._owner} will fail: {error}")

    async def toolbox(
        self,
        model: Model,
        mcp_tools: McpTools,
        advertised: Sequence["Toolset"],
        max_context: int | None,
        first_listed: McpTools,
    ) -> Toolbox:
        """Choose what one run's model is offered, teammates' `advertised` tools included.

        The agent's own tool takes the place of a teammate's of the same name. The prompt lists the
        tools of a server that can change them as they were `first_listed`, where they are noted.
        """
        toolsets = (*advertised, self)
        tools = {one.name: one for toolset in toolsets for one in toolset.tools}
        shown = {
            source: first_listed.setdefault(source, listed) if _can_change(listed) else listed
            for source, listed in mcp_tools.items()
        }
        remote = {one.name: one for toolset in toolsets for one in toolset._mcp_tools(shown)}
        if not remote and not tools:
            return Toolbox()
        bound = ResultLimit.parse(size) if (size := self.settings.max_result) else None
        can_change = _can_change(remote.values())
        box = await Toolbox.create(
            model, tools.values(), remote.values(), bound, max_context, can_change=can_change
        )
        if advertised:
            box = box.without({*tools, *remote} - {*self.names(shown)})
        for source in self.sources:
            if shown[source] is not mcp_tools[source]:
                box.replace_tools(shown[source], mcp_tools[source])
        return box

    def names(self, mcp_tools: McpTools) -> list[str]:
        return sorted(one.name for one in (*self.tools, *self._mcp_tools(mcp_tools)))

    def _mcp_tools(self, mcp_tools: McpTools) -> list[Tool]:
        return [one for source in self.sources for one in mcp_tools[source]]

    def _add(self, item: ToolLike) -> None:
        if isinstance(item, str):
            if item not in BUILT_IN:
                raise InputError(f"no built-in tool `{item}`: {suggest(item, BUILT_IN)}")
            self.tools += [one for one in BUILT_IN[item] if one not in self.tools]
        elif isinstance(item, Tool):
            self.tools.append(item)
        elif isinstance(item, ToolSource):
            self.sources.append(item)
        elif callable(item):
            self.tools.append(tool(item))
        else:
            raise InputError(f"{item!r} is not a tool: give a function, an McpServer or an Agent")

    def _check(self, tools: Sequence[Tool], absent: Sequence[str] = ()) -> None:
        names = [one.name for one in tools]
        try:
            for name, count in Counter([*names, *RESERVED]).items():
                if count > 1:
                    raise InputError(f"more than one tool is called `{name}`: rename or remove one")
            self.approval.check(names, absent)
        except InputError as error:
            raise InputError(f"agent {self._owner}: {error}") from None


def _can_change(tools: Iterable[Tool]) -> bool:
    return any(isinstance(one, McpTool) and one.listing.can_change for one in tools)


def _patterns(given: Iterable[str]) -> tuple[str, ...]:
    """Expand `files` in a list of approval patterns to the names of its tools."""
    groups = ([one.name for one in FILES] if name == "files" else [name] for name in given)
    return tuple(pattern for group in groups for pattern in group)
