"""Tools that are left out of the prompt: a search finds them, and one `call_tool` calls them all.

What is found arrives as a result, so the list at the top of the prompt never changes.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import log

from hotseat.core.messages import Json, ToolCall
from hotseat.core.model import ToolSpec
from hotseat.tools.context import ToolContext
from hotseat.tools.tool import InnerTool, Tool
from hotseat.wire.arguments import dumps, read_call
from hotseat.wire.schema import simplified_parameters

SEARCH_TOOLS = "search_tools"
CALL_TOOL = ToolSpec(
    "call_tool",
    f"Call a tool that {SEARCH_TOOLS} found.",
    {
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name", "arguments"],
    },
)
_FOUND = 3


def unwrapped(call: ToolCall) -> ToolCall:
    """The call that is meant, which is what gates, people and events must see."""
    if call.name != CALL_TOOL.name or call.fault:
        return call
    if not isinstance(name := call.arguments.get("name"), str):
        return replace(call, fault="it needs the `name` of a tool")
    return read_call(name, dumps(call.arguments.get("arguments")), call.id)


def search_tool(tools: Sequence[Tool]) -> Tool:
    async def search(arguments: Json, _: ToolContext) -> str:
        if found := _best(tools, arguments["query"]):
            return "\n".join(map(_described, found))
        return f"Nothing matches. The tools are: {', '.join(tool.name for tool in tools)}"

    return InnerTool(
        SEARCH_TOOLS,
        f"Find one of {len(tools)} more tools, by its name or by words for what it does.",
        {"properties": {"query": {"type": "string"}}, "required": ["query"]},
        search,
        read_only=True,
    )


def _best(tools: Sequence[Tool], query: str) -> list[Tool]:
    """A word counts for more the rarer it is, and double in a name."""
    if named := [tool for tool in tools if tool.name == query.strip()]:
        return named
    words = {tool: (_words(tool.name), _words(tool.description)) for tool in tools}
    scores = dict.fromkeys(tools, 0.0)
    for word in _words(query):
        hits = {tool: 2 * (word in name) + (word in text) for tool, (name, text) in words.items()}
        rarity = log(1 + len(tools) / (1 + sum(map(bool, hits.values()))))
        scores = {tool: score + hits[tool] * rarity for tool, score in scores.items()}
    return sorted((tool for tool in tools if scores[tool]), key=lambda t: -scores[t])[:_FOUND]


def _words(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]+", spaced)}


def _described(tool: Tool) -> str:
    parameters = simplified_parameters(tool.parameters)
    return dumps({"name": tool.name, "description": tool.description, "parameters": parameters})
