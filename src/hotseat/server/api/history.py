"""The routes that show a session's past: its runs as events, and its turns."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response

from hotseat.agents.logged_events import logged_events
from hotseat.server.errors import AsciiJson
from hotseat.server.service import ServiceDep
from hotseat.sessions.export import Summary, summary
from hotseat.sessions.store.turn_prompts import turn_prompts

router = APIRouter(prefix="/sessions", tags=["sessions"])


class Turn(Summary):
    """A snapshot, with the beginning of its `prompt`. A resume, a decision or an edit has none."""

    prompt: str | None


@router.get("/{id}/events", response_model=list[dict[str, Any]])
async def read_events(id: str, service: ServiceDep, own: bool = False) -> Response:
    """Return the events of a session's runs as its log has them, each after its `prompt_given`.

    With `own`, return only those of the one snapshot, and none of its ancestors'.
    """
    at = await service.sessions.find(id)
    records, start = (await service.sessions.read(at))._log.records, 0
    snapshots = {one.id: one for one in await service.store.snapshots(at.session_id)}
    if own and (parent := snapshots.get(at.parent_id or "")):
        start = len((await service.sessions.read(parent))._log.records)
    agents = {one.id: one.agent for one in snapshots.values()}
    return await asyncio.to_thread(
        lambda: AsciiJson([event.to_dict() for event in logged_events(records, at, agents, start)])
    )


@router.get("/{id}/turns")
async def list_turns(id: str, service: ServiceDep) -> list[Turn]:
    """List a session's snapshots on every branch, oldest first, with their prompts."""
    session_id, database = (await service.sessions.find(id)).session_id, service.store._database
    snapshots = await service.store.snapshots(session_id)
    prompts = await database.run(turn_prompts, database, session_id)
    return [{**summary(one), "prompt": prompts.get(one.id)} for one in snapshots]
