"""The routes that show and undo what a session has done to files."""

from collections.abc import Awaitable
from dataclasses import asdict, dataclass, field
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import with_config

from hotseat.checkpoints.checkpoints import Checkpoints, Restored
from hotseat.checkpoints.diff import ChangedFile
from hotseat.checkpoints.restore import OnConflict
from hotseat.checkpoints.selection import turn_count
from hotseat.core.errors import ConflictError
from hotseat.server.api.schemas import STRICT
from hotseat.server.errors import AsciiJson, HttpError
from hotseat.server.service import ServiceDep

router = APIRouter(prefix="/sessions", tags=["sessions"])

Turn = Annotated[int | None, Query(ge=1)]
_PATCH = "text/x-diff"


@dataclass(frozen=True)
class DiffResult:
    """The changed `files`, and a `patch` of those that are text. The session has had `turns`."""

    files: tuple[ChangedFile, ...]
    patch: str
    turns: int


@dataclass(frozen=True)
class ConflictResult(HttpError):
    """Why nothing was changed. If the cause is `conflicts`, they give the reason for each path."""

    conflicts: dict[str, str] = field(default_factory=dict)


@with_config(STRICT)
@dataclass(frozen=True)
class RedoBody:
    """What to do about a file that somebody else has edited. With `stop`, that is a 409."""

    on_conflict: OnConflict = "stop"


@with_config(STRICT)
@dataclass(frozen=True)
class UndoBody(RedoBody):
    """The turn to whose end the files go back, or the checkpoint. By default it is the start."""

    to_turn: int | None = None
    to_checkpoint: int | None = None


@router.get("/{id}/diff", response_model=DiffResult)
async def read_diff(id: str, service: ServiceDep, turn: Turn = None) -> Response:
    """Read what a session, or one turn of it, has changed. The first turn is 1."""
    session = await service.sessions.session_at(id)
    diff = await Checkpoints(session).diff(turn, binary=False)
    return AsciiJson(asdict(DiffResult(diff.files, diff.text, turn_count(session._log))))


@router.get("/{id}/patch", response_class=Response, responses={200: {"content": {_PATCH: {}}}})
async def read_patch(id: str, service: ServiceDep, turn: Turn = None) -> Response:
    """Read the same changes as the exact bytes for `git apply`, binary files included."""
    diff = await Checkpoints(await service.sessions.session_at(id)).diff(turn)
    return Response(diff.patch, headers={"Content-Type": _PATCH})


@router.post("/{id}/undo", response_model=Restored, responses={409: {"model": ConflictResult}})
async def undo_changes(id: str, service: ServiceDep, body: UndoBody | None = None) -> Response:
    """Put the files back as they were before the session changed them."""
    checkpoints = Checkpoints(await service.sessions.whole_session(id))
    return await _respond(checkpoints.undo(**asdict(body or UndoBody())))


@router.post("/{id}/redo", response_model=Restored, responses={409: {"model": ConflictResult}})
async def redo_changes(id: str, service: ServiceDep, body: RedoBody | None = None) -> Response:
    """Take back the last undo."""
    checkpoints = Checkpoints(await service.sessions.whole_session(id))
    return await _respond(checkpoints.redo(**asdict(body or RedoBody())))


async def _respond(restore: Awaitable[Restored]) -> Response:
    try:
        return AsciiJson(asdict(await restore))
    except ConflictError as error:
        return AsciiJson(asdict(ConflictResult(str(error), error.conflicts)), 409)
