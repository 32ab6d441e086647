"""The tools that a model is offered in one run.

Tools that would take too much of the context are left out of the prompt, and are available on
demand: `search_tools` finds them, and `call_tool` calls them. What a search finds arrives as a tool
result, so the list at the top of the prompt never changes.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import log
from typing import Self

from hotseat.core.memo import cache_by_identity
from hotseat.core.messages import Json, Message, ToolCall
from hotseat.core.model import Model, Request, ToolChoice, ToolSpec
from hotseat.sessions.entries import CompactionPlan
from hotseat.sessions.session import Session
from hotseat.tools.result_limits import MIN_LIMIT, CountTokens, ResultBudget, ResultLimit
from hotseat.tools.results import LOAD_MESSAGE, READERS
from hotseat.tools.tool import InternalTool, Tool, ToolContext
from hotseat.wire.coercion import coerced
from hotseat.wire.grammar import simplified_parameters
from hotseat.wire.json import dumps, read_call
from hotseat.wire.json_tools import FAILED

SEARCH_TOOLS = "search_tools"
CALL_TOOL = ToolSpec(
    "call_tool",
    f"Call a tool that {SEARCH_TOOLS} found.",
    {
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name", "arguments"],
    },
)
# For a prompt with no tools on demand, and a server whose tools can change.
_CALL_NEW_TOOL = replace(CALL_TOOL, description="Call a tool that is new.", cue=CALL_TOOL.name)
_MAX_FOUND = 3
# Shares of the context: for all descriptions, for one result, and for the results of one reply.
_DESCRIPTIONS_SHARE, _RESULT_SHARE, _REPLY_RESULTS_SHARE = 1 / 4, 1 / 8, 1 / 4


async def _report_inability(arguments: Json, _: ToolContext) -> str:
    return str(arguments["reason"])


REPORT_INABILITY = InternalTool(
    "report_inability",
    "Give up, only if the task cannot be done.",
    {"properties": {"reason": {"type": "string"}}, "required": ["reason"]},
    _report_inability,
    idempotent=True,
)
RESERVED = (REPORT_INABILITY.name, LOAD_MESSAGE.name, *READERS, SEARCH_TOOLS, CALL_TOOL.name)
# A failure, or a note on what was left out, is what makes each of these worth describing.
_CUES = {
    REPORT_INABILITY.name: FAILED,
    LOAD_MESSAGE.name: LOAD_MESSAGE.name,
    **dict.fromkeys(READERS, "load_tool_result"),
}


@dataclass(frozen=True)
class Toolbox:
    """One agent's tools for one run, including the reserved tools that Hotseat adds.

    `tools` has every tool that can be called. `offered` is the sorted list in the prompt, and
    `tokens` is what that list adds to it. `on_demand` names the tools that only a search finds.
    `context` is the size of the context window. `announced` names the tools that have come,
    changed or gone since the list was made. Those that remain are called through `call_tool`.
    """

    tools: dict[str, Tool] = field(default_factory=dict)
    offered: tuple[ToolSpec, ...] = ()
    on_demand: tuple[str, ...] = ()
    tokens: int = 0
    context: int = 0
    count: CountTokens | None = None
    max_result: ResultLimit | None = None
    announced: set[str] = field(default_factory=set)

    @classmethod
    async def create(
        cls,
        model: Model,
        own_tools: Collection[Tool],
        mcp_tools: Collection[Tool],
        max_result: ResultLimit | None,
        max_context: int | None,
        *,
        can_change: bool = False,
    ) -> Self:
        """Choose which tools go into the prompt, and measure them with the model's tokenizer.

        If their descriptions take too much of the context, MCP tools go on demand first, and then
        the agent's own too. If they `can_change`, `call_tool` is there from the start.
        """

        async def prompt_tokens(text: str, tools: tuple[ToolSpec, ...] = ()) -> int:
            return await model.count(Request((Message("user", text),), tools=tools))

        async def count(text: str) -> int:
            return await prompt_tokens(text) - overhead

        overhead = await prompt_tokens(".")  # a local model knows its context only after this
        window = min(model.context, max_context or model.context)
        basic = [REPORT_INABILITY, LOAD_MESSAGE, *READERS.values()]
        options = []
        for hidden in ((), mcp_tools, (*mcp_tools, *own_tools)):
            by_name = sorted(hidden, key=lambda tool: tool.name)
            tools = [*basic, *own_tools, *mcp_tools]
            if hidden:
                tools.append(_search_tool(by_name))
            caller = CALL_TOOL if hidden else _CALL_NEW_TOOL if can_change else None
            offered = _specs((tool for tool in tools if tool not in hidden), caller)
            options.append(
                cls(
                    {tool.name: tool for tool in tools},
                    offered,
                    tuple(tool.name for tool in by_name),
                    await prompt_tokens(".", offered) - overhead,
                    window,
                    count,
                    max_result,
                )
            )
            if options[-1].tokens <= window * _DESCRIPTIONS_SHARE:
                return options[-1]
        # In a very small window, searching may save too little to be worth the extra steps.
        return options[-1] if options[-1].tokens < options[0].tokens / 2 else options[0]

    def without(self, names: Collection[str]) -> Self:
        """A copy with the same prompt, in which these tools can be neither called nor found."""
        tools = {name: tool for name, tool in self.tools.items() if name not in names}
        if self.on_demand:
            tools[SEARCH_TOOLS] = _search_tool([tools[n] for n in self.on_demand if n in tools])
        offered = (replace(spec, useful=spec.name not in names) for spec in self.offered)
        return replace(self, tools=tools, offered=tuple(offered))

    def replace_tools(self, before: Sequence[Tool], now: Sequence[Tool]) -> None:
        """Put a server's new list of tools in place of its old one. The prompt does not change."""
        old = {tool.name: describe_tool(tool) for tool in before if self.tools.pop(tool.name, None)}
        new = {tool.name: tool for tool in now if tool.name not in self.tools}
        self.tools.update(new)
        self.announced.update(old.keys() - new.keys())
        self.announced.update(name for name in new if describe_tool(new[name]) != old.get(name))
        if self.on_demand:
            hidden = sorted({*self.on_demand, *self.announced} & self.tools.keys())
            self.tools[SEARCH_TOOLS] = _search_tool([self.tools[name] for name in hidden])

    def unwrap(self, call: ToolCall) -> ToolCall:
        """The call inside a `call_tool` call, or else the call itself."""
        return self.unwrap_with_slips(call)[0]

    def unwrap_with_slips(self, call: ToolCall) -> tuple[ToolCall, list[str]]:
        """The unwrapped call, and the slips that were repaired in it.

        The model's request has no schema for a tool that is on demand, so its types are put right
        only here.
        """
        call = unwrap_call(call) if self.on_demand or self.announced else call
        is_hidden = call.name in self.on_demand or call.name in self.announced
        if not (is_hidden and (tool := self.tools.get(call.name))):
            return call, []
        arguments, changes = coerced(call.arguments, tool.parameters)
        return replace(call, arguments=arguments), [f"{call.name}: {one}" for one in changes]

    def offer(self, session: Session, choice: ToolChoice) -> tuple[ToolSpec, ...]:
        """The tool specs for the next request, with those that are of no use yet marked as such.

        A small model calls whatever it is allowed to, so the result readers are ruled out until
        something has been shortened, and `load_message` until the history has been compacted.
        """
        history = session._conversation.history
        compacted = history.compacted != CompactionPlan()
        useful = dict.fromkeys(READERS, history.has_shortened or compacted)
        useful |= {LOAD_MESSAGE.name: compacted, REPORT_INABILITY.name: choice != "required"}
        useful |= dict.fromkeys(self.announced, False)
        useful[CALL_TOOL.name] = bool(self.on_demand or self.announced)
        return tuple(
            spec if useful.get(spec.name, True) else _not_useful(spec) for spec in self.offered
        )

    def result_budget(self, calls: int, tool: Tool | None = None) -> ResultBudget:
        """The budget for one result, when a reply has made this many `calls`."""
        if tool and tool.max_result is not None:
            return ResultBudget(ResultLimit.parse(tool.max_result), self.count)
        share = int(self.context * min(_RESULT_SHARE, _REPLY_RESULTS_SHARE / calls))
        return ResultBudget(
            self.max_result or ResultLimit(max(share, MIN_LIMIT), in_tokens=True), self.count
        )


def tool_spec(tool: Tool) -> ToolSpec:
    """A tool as a request describes it."""
    description = tool.description.encode(errors="replace").decode()
    return ToolSpec(tool.name, description, tool.parameters, cue=_CUES.get(tool.name, ""))


def _specs(tools: Iterable[Tool], caller: ToolSpec | None) -> tuple[ToolSpec, ...]:
    specs = [*map(tool_spec, tools)]
    if caller:
        specs.append(caller)
    return tuple(sorted(specs, key=lambda spec: spec.name))


@cache_by_identity
def _not_useful(spec: ToolSpec) -> ToolSpec:
    return replace(spec, useful=False)


def unwrap_call(call: ToolCall) -> ToolCall:
    """The call inside a `call_tool` call, which is what gates, people and events must see."""
    if call.name != CALL_TOOL.name or call.fault:
        return call
    if not isinstance(name := call.arguments.get("name"), str):
        return replace(call, fault="it needs the `name` of a tool")
    return read_call(name, dumps(call.arguments.get("arguments")), call.id)


def _search_tool(tools: Sequence[Tool]) -> Tool:
    """Make the `search_tools` tool, which searches these tools."""

    async def search(arguments: Json, _: ToolContext) -> str:
        if found := _best_matches(tools, arguments["query"]):
            return "\n".join(map(describe_tool, found))
        return f"Nothing matches. The tools are: {', '.join(tool.name for tool in tools)}"

    return InternalTool(
        SEARCH_TOOLS,
        f"Find one of {len(tools)} more tools, by its name or by words for what it does.",
        {"properties": {"query": {"type": "string"}}, "required": ["query"]},
        search,
        read_only=True,
    )


def _best_matches(tools: Sequence[Tool], query: str) -> list[Tool]:
    """The tools that best match a query. A rarer word scores more, and double in a name."""
    if named := [tool for tool in tools if tool.name == query.strip()]:
        return named
    words = {tool: (_words(tool.name), _words(tool.description)) for tool in tools}
    scores = dict.fromkeys(tools, 0.0)
    for word in _words(query):
        hits = {
            tool: (2 if word in name else 0) + (1 if word in text else 0)
            for tool, (name, text) in words.items()
        }
        rarity = log(1 + len(tools) / (1 + sum(map(bool, hits.values()))))
        scores = {tool: score + hits[tool] * rarity for tool, score in scores.items()}
    return sorted((tool for tool in tools if scores[tool]), key=lambda t: -scores[t])[:_MAX_FOUND]


def _words(text: str) -> set[str]:
    """The words of a text or a camelCase name, in lower case and without a plural s."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]+", spaced)}


def describe_tool(tool: Tool) -> str:
    parameters = simplified_parameters(tool.parameters)
    return dumps({"name": tool.name, "description": tool.description, "parameters": parameters})
