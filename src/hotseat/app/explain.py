"""What a turn would send, found by assembling it in a copy of its session and sending nothing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hotseat.agents.run import collect, course_of
from hotseat.agents.runnable import Runnable
from hotseat.agents.scope import Preview
from hotseat.app.runs import Task
from hotseat.core.messages import Message
from hotseat.sessions.session import Session
from hotseat.sessions.state import SessionState


@dataclass(frozen=True)
class Break:
    """Where a second prompt stops reusing the cache of a first: in `part`, at about that token."""

    part: str
    token: int


async def previews(runnable: Runnable, task: Task, state: SessionState | None) -> list[Preview]:
    """For an agent, its first request. For a team, those of the members who would speak first."""
    session = Session(task.session_id, state=state)
    run = task.stream(runnable, session)
    found: list[Preview] = []
    course_of(run).scope.previews = found
    result = await collect(run)
    if result.error and not found:
        raise result.error
    order = [agent.name for agent in runnable._agents()]
    return sorted(found, key=lambda preview: order.index(preview.request.agent))


async def first_break(one: Preview, other: Preview) -> Break | None:
    if one.manifest.destination != other.manifest.destination:
        return Break("the model", 0)
    if [replace(t, useful=True) for t in one.request.tools] != [
        replace(t, useful=True) for t in other.request.tools
    ]:
        return Break("the tools", 0)
    if not (common := _common(one.request.messages, other.request.messages)):
        return None
    messages, role = common
    tokens = (
        await other.model.count(replace(other.request, messages=messages))
        if any(m.content for m in messages)
        else 0
    )
    return Break(f"message {len(messages)} ({role})", tokens)


def _common(
    one: Sequence[Message], other: Sequence[Message]
) -> tuple[tuple[Message, ...], str] | None:
    """The start that they share, unless the second only extends the first."""
    for at, first in enumerate(one):
        second = other[at] if at < len(other) else Message(first.role, "")
        if (first.role, first.content, first.calls) != (second.role, second.content, second.calls):
            texts = [first.content, second.content if first.role == second.role else ""]
            same = os.path.commonprefix(texts)  # noqa: RUF071
            return (*one[:at], Message("user", same)), first.role
    return None
