"""The agent API: Hotseat's own routes, under /api."""

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer

from hotseat.server.api import (
    agents,
    changes,
    decisions,
    history,
    monitoring,
    runs,
    sessions,
    tenant,
    transcripts,
)
from hotseat.server.errors import HttpError

router = APIRouter(
    prefix="/api",
    generate_unique_id_function=lambda route: route.name,
    dependencies=[Depends(HTTPBearer(auto_error=False))],  # for OpenAPI only: `Guard` checks keys
    responses={"4XX": {"model": HttpError}, 503: {"model": HttpError}},
)
for part in (agents, tenant, runs, decisions, sessions, changes, history, transcripts, monitoring):
    router.include_router(part.router)
