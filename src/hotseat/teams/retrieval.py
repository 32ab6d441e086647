"""The search that a team makes for its prompt, once for all members so that they share a prefix."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from hotseat.agents.context import RunContext
from hotseat.agents.retrieval import fit_to_window, search_unasked
from hotseat.agents.spec import AgentSpec
from hotseat.core.errors import HotseatError
from hotseat.knowledge.library import DocumentLibrary
from hotseat.knowledge.tools import knowledge_tool
from hotseat.prompt.layout import prompt_in
from hotseat.sessions.entries import PassagesFound, StepStarted
from hotseat.teams.documents import EarlierDocuments


async def with_passages(
    run_context: RunContext, library: DocumentLibrary | None, agents: Iterable[AgentSpec]
) -> RunContext:
    """Log the passages for a team's prompt, and return the context that its members run in.

    They come from its `library`, and from the documents that it has read in parts.
    """
    conversation, outer = run_context.conversation, run_context.constraints
    if not (user_input := conversation.last_input):
        return run_context
    prompt = outer.prompt or prompt_in(user_input.message)
    begun = any(isinstance(e, PassagesFound | StepStarted) for e in conversation.turn.values())
    documents = EarlierDocuments(conversation.active)
    if not (begun or user_input.follows) and (library or documents):
        tools = [knowledge_tool([library])] if library else []
        found = await search_unasked(tools, prompt, run_context)
        for agent in _one_for_each_window(agents):
            with suppress(HotseatError):  # its own turn will say that its model is down
                found = await fit_to_window(found, prompt, user_input.message, agent, run_context)
        if documents and not user_input.documents:
            found += await asyncio.to_thread(documents.passages, prompt)
        await run_context.commit(PassagesFound((*found,)))
    logged = (entry for entry in conversation.turn.values() if isinstance(entry, PassagesFound))
    return run_context.with_constraints(
        replace(
            outer,
            prompt=prompt,
            libraries=(*outer.libraries, library) if library else outer.libraries,
            passages=(*outer.passages, *(one for entry in logged for one in entry.passages)),
        )
    )


def _one_for_each_window(agents: Iterable[AgentSpec]) -> Iterable[AgentSpec]:
    """Of the agents that have the same model and limits, the one with the longest instructions."""
    by_length = sorted(agents, key=lambda agent: len(agent.instructions))
    return {
        (id(a.model), a.settings.max_context, a.settings.max_tokens, a.settings.max_result): a
        for a in by_length
    }.values()
