"""The routes that list, search, read, rename, fork, abort and delete stored sessions.

A snapshot's id in place of a session's `id` names an earlier state of the session.
"""

import asyncio
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import with_config

from hotseat.core.errors import NotFoundError
from hotseat.server.api.schemas import STRICT, AbortResult
from hotseat.server.errors import AsciiJson
from hotseat.server.service import ServiceDep
from hotseat.sessions.entries import Artifact
from hotseat.sessions.export import Described, Listed, Summary, as_dict, listed, summary

router = APIRouter(prefix="/sessions", tags=["sessions"])


@with_config(STRICT)
@dataclass(frozen=True)
class ForkBody:
    """The `session_id` for the copy. If it is left out, one is generated."""

    session_id: str | None = None


@with_config(STRICT)
@dataclass(frozen=True)
class RenameBody:
    """A session's new `title`."""

    title: str


@router.get("")
async def list_sessions(
    service: ServiceDep, limit: Annotated[int, Query(ge=1, lt=2**31)] = 50, search: str = ""
) -> list[Listed]:
    """List the newest snapshot of each session of this project, the most recently written first.

    With `search`, list those that have all of its words in their titles, prompts and replies.
    """
    if search.strip():
        return [*map(listed, await service.sessions.search(search, limit))]
    return [*map(listed, await service.sessions.newest(limit))]


@router.get("/{id}", response_model=Described)
async def read_session(id: str, service: ServiceDep, whole: bool = False) -> Response:
    """Read a session, or its state at a snapshot.

    `whole` adds full results, and the histories of its members and sub-agents.
    """
    session = await service.sessions.read(snapshot := await service.sessions.find(id))
    snapshots = await service.store.snapshots(session.id)
    return await asyncio.to_thread(
        lambda: AsciiJson(as_dict(session, snapshot, snapshots, whole=whole))
    )


@router.patch("/{id}")
async def rename_session(id: str, service: ServiceDep, body: RenameBody) -> Summary:
    """Change a session's title."""
    await service.store.rename((await service.sessions.whole_session(id)).id, body.title)
    return summary(await service.sessions.find(id))


@router.get("/{id}/artifacts")
async def list_artifacts(id: str, service: ServiceDep) -> list[Artifact]:
    """List a session's artifacts."""
    return (await service.sessions.session_at(id)).artifacts


@router.get("/{id}/artifacts/{name:path}")
async def read_artifact(id: str, name: str, service: ServiceDep) -> Artifact:
    """Read one of a session's artifacts by name."""
    for artifact in await list_artifacts(id, service):
        if artifact.name == name:
            return artifact
    raise NotFoundError(f"session {id} has no artifact `{name}`")


@router.post("/{id}/fork", status_code=201)
async def fork_session(id: str, service: ServiceDep, body: ForkBody | None = None) -> Summary:
    """Copy a session, or its state at a snapshot."""
    original = await service.sessions.find(id)
    copy = await service.store.fork(original.id, body.session_id if body else None)
    return summary(await service.sessions.find(copy.id))


@router.post("/{id}/abort")
async def abort_session(id: str, service: ServiceDep) -> AbortResult:
    """Abort a session's current turn, whichever process runs it."""
    return AbortResult(await service.runs.abort((await service.sessions.find(id)).id))


@router.delete("/{id}", status_code=204, response_class=Response)
async def delete_session(id: str, service: ServiceDep) -> None:
    """Delete a session with its artifacts, receipts and checkpoints, and the KV only it used."""
    await service.sessions.find(id)
    await service.runs.delete(id)
