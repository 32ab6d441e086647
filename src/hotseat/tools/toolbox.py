"""The tools of one agent for one run: what the model is offered, and what its calls mean."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Self

from hotseat.core.messages import Json, Message, ToolCall
from hotseat.core.model import Model, Request, ToolSpec
from hotseat.tools.context import ToolContext
from hotseat.tools.discovery import CALL_TOOL, SEARCH_TOOLS, search_tool, unwrapped
from hotseat.tools.results import SMALLEST, Bound, Count, result_tools
from hotseat.tools.tool import Isolation, Tool

# Parts of the window: for all descriptions, for one result, and for the results of one reply.
_DESCRIPTIONS, _RESULT, _RESULTS = 1 / 4, 1 / 8, 1 / 4


async def _give_up(arguments: Json, _: ToolContext) -> str:
    return str(arguments["reason"])


REPORT_INABILITY = Tool(
    "report_inability",
    "Give up, only if the task cannot be done.",
    {"properties": {"reason": {"type": "string"}}, "required": ["reason"]},
    _give_up,
    idempotent=True,
    isolation=Isolation.NEEDLESS,
)
ALWAYS_THERE = (REPORT_INABILITY.name, "load_tool_result", "search_tool_results")
RESERVED = (*ALWAYS_THERE, SEARCH_TOOLS, CALL_TOOL.name)


async def _at_most(text: str) -> int:
    return len(text.encode())


@dataclass(frozen=True)
class Toolbox:
    """`offered` is sorted, and `tokens` is what it adds to a prompt."""

    tools: dict[str, Tool] = field(default_factory=dict)
    offered: tuple[ToolSpec, ...] = ()
    on_demand: tuple[str, ...] = ()
    tokens: int = 0
    context: int = 0
    count: Count = _at_most
    max_result: Bound | None = None

    @classmethod
    async def fill(
        cls, model: Model, own: Collection[Tool], served: Collection[Tool], max_result: Bound | None
    ) -> Self:
        """If the descriptions would crowd the window, `served` tools leave it first, then all."""

        async def prompt_tokens(text: str, tools: tuple[ToolSpec, ...] = ()) -> int:
            return await model.count(Request((Message("user", text),), tools=tools))

        async def count(text: str) -> int:
            return await prompt_tokens(text) - bare

        bare = await prompt_tokens(".")  # a local model knows its context only after this
        page = max_result or _share(model.context, _RESULT)
        basic = [REPORT_INABILITY, *result_tools(page, count)]
        options = []
        for hidden in ((), served, (*served, *own)):
            by_name = sorted(hidden, key=lambda tool: tool.name)
            tools = [*basic, *own, *served, *([search_tool(by_name)] if hidden else [])]
            offered = _specs((tool for tool in tools if tool not in hidden), bool(hidden))
            options.append(
                cls(
                    {tool.name: tool for tool in tools},
                    offered,
                    tuple(tool.name for tool in by_name),
                    await prompt_tokens(".", offered) - bare,
                    model.context,
                    count,
                    max_result,
                )
            )
            if options[-1].tokens <= model.context * _DESCRIPTIONS:
                return options[-1]
        # In a very small window, searching may save too little to be worth the extra steps.
        return options[-1] if options[-1].tokens < options[0].tokens / 2 else options[0]

    def meant(self, call: ToolCall) -> ToolCall:
        return unwrapped(call) if self.on_demand else call

    def bound(self, tool: Tool | None, calls: int) -> Bound:
        """For the result of one of a reply's `calls`."""
        if tool and tool.max_result is not None:
            return Bound.parse(tool.max_result)
        return self.max_result or _share(self.context, min(_RESULT, _RESULTS / calls))


def _share(context: int, part: float) -> Bound:
    return Bound(max(int(context * part), SMALLEST), in_tokens=True)


def _specs(tools: Iterable[Tool], with_call_tool: bool) -> tuple[ToolSpec, ...]:
    specs = [ToolSpec(tool.name, tool.description, tool.parameters) for tool in tools]
    return tuple(sorted(specs + [CALL_TOOL] * with_call_tool, key=lambda spec: spec.name))
