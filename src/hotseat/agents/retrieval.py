"""The passages and notes that a model is supplied with a prompt, without its asking.

They are logged, and so a resume shows the same ones even if the files have changed.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from hotseat.agents.context import RunContext
from hotseat.agents.spec import AgentSpec
from hotseat.core.errors import ToolError
from hotseat.core.messages import Message
from hotseat.core.model import Request
from hotseat.knowledge.index import fused
from hotseat.knowledge.library import Query
from hotseat.knowledge.tools import SearchTool, fitting, search_all
from hotseat.prompt.layout import prompt_in
from hotseat.prompt.passages import Passage
from hotseat.sessions.entries import CompactionPlan, PassagesFound
from hotseat.sessions.history import History
from hotseat.sessions.window import Insertions, visible_messages
from hotseat.tools.result_limits import ResultBudget, ResultLimit

_SHARE = 1 / 8  # of the window, as for a tool's result
_TOOLS_SHARE = 1 / 4  # the most that their descriptions take


async def supply_passages(agent: AgentSpec, run_context: RunContext) -> None:
    """Log the passages for an agent's prompt, before the first request that has it.

    Those that the window already holds are left out. A compaction may drop them from there, so
    after one the search is made again.
    """
    conversation, constraints = run_context.conversation, run_context.constraints
    tools = [tool for tool in agent.toolset.tools if isinstance(tool, SearchTool)]
    user_input = conversation.last_input
    if not (user_input and (tools or constraints.passages)) or conversation.turn_state.last:
        return
    turn = reversed(conversation.turn.values())
    latest = next((e for e in turn if isinstance(e, PassagesFound | CompactionPlan)), None)
    if user_input.follows or isinstance(latest, PassagesFound):
        return
    prompt = constraints.prompt or prompt_in(user_input.message)
    found = await search_unasked(tools, prompt, run_context)
    found = await fit_to_window(found, prompt, user_input.message, agent, run_context)
    new = not_in_window([*constraints.passages, *found], conversation.history)
    await run_context.commit(PassagesFound((*new,)))


async def search_unasked(
    tools: Iterable[SearchTool], prompt: str, run_context: RunContext
) -> list[Passage]:
    """The best passages for a prompt, from each tool's libraries in turn."""
    if not prompt or (run_context.dry_run and run_context.dry_run.local_only):
        return []  # reading ahead does not know the prompt yet
    rankings = []
    for tool in tools:
        query = Query(prompt, tool.supplies, True, run_context.warn_once, run_context.emit)
        try:
            rankings.append(await search_all(tool.libraries(), query))
        except ToolError as error:
            run_context.warn_once(f"the prompt goes without passages from {tool.name}: {error}")
    return fused(rankings)


def not_in_window(passages: Sequence[Passage], history: History) -> list[Passage]:
    """The passages whose text is in no message that a model is shown, and each text only once."""
    if not passages:
        return []
    messages = visible_messages(history, history.compacted, Insertions({}))
    shown = [message.content for message in messages if message.role != "assistant"]
    by_text = {passage.text: passage for passage in reversed(passages)}
    new = (passage for passage in dict.fromkeys(passages) if by_text[passage.text] == passage)
    return [passage for passage in new if not any(passage.text in text for text in shown)]


async def fit_to_window(
    passages: Sequence[Passage],
    prompt: str,
    message: Message,
    agent: AgentSpec,
    run_context: RunContext,
) -> list[Passage]:
    """The passages that fit an agent's share for them, and leave room for the `message`."""
    if not passages:
        return []
    constraints, count = run_context.constraints, partial(_count, agent)
    taken = await count("\n".join([constraints.system_prompt, agent.instructions, message.content]))
    limit = agent.context_budget(constraints.max_context)
    room = limit.window * (1 - _TOOLS_SHARE) - limit.wanted - taken
    overhead = await count("")

    async def added(text: str) -> int:
        return await count(text) - overhead

    limits = [ResultLimit(int(min(limit.window * _SHARE, room)), in_tokens=True)]
    if agent.settings.max_result:
        limits.append(ResultLimit.parse(agent.settings.max_result))
    for one in limits:
        passages = await fitting(passages, prompt, ResultBudget(one, added))
    if not passages:
        run_context.warn_once(
            f"{agent.name}'s window of {limit.window:,} tokens has no room for the passages that "
            "match the prompt: raise `context`"
        )
    return [*passages]


async def _count(agent: AgentSpec, text: str) -> int:
    return await agent.router.count(Request((Message("user", f"{text}."),)))
