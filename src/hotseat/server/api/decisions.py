"""The routes that list, approve, deny and answer the tool calls that wait for a person."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request
from pydantic import with_config

from hotseat.app.decisions import DecisionRequest
from hotseat.app.runs import RunRequest
from hotseat.core.errors import HotseatError, InputError, NotFoundError
from hotseat.core.messages import Json
from hotseat.server.api.schemas import STRICT
from hotseat.server.run_supervisor import LiveRun
from hotseat.server.service import Service, ServiceDep
from hotseat.sessions.approvals import PendingCall
from hotseat.sessions.session import Session

router = APIRouter(tags=["decisions"])


@dataclass(frozen=True, kw_only=True)
class InboxItem(PendingCall):
    """A pending call and its session, with that session's `title`.

    It waits for an answer if it has a `question`, and for approval if not.
    """

    session_id: str
    title: str
    since: datetime


@with_config(STRICT)
@dataclass(frozen=True, kw_only=True)
class _DecisionBody:
    """The fields that all decisions share.

    `arguments` and `question` are what the person was shown. If the call's differ, the decision is
    stale.
    """

    call_id: str | None = None
    arguments: Json | None = None  # checked against the call's
    question: str | None = None
    resume: bool = True


@dataclass(frozen=True)
class ApproveBody(_DecisionBody):
    """An approval. With `always`, that agent's tool needs no more approvals in this session."""

    always: bool = False


@dataclass(frozen=True)
class DenyBody(_DecisionBody):
    """A denial. The `reason` is sent to the model."""

    reason: str = ""


@dataclass(frozen=True)
class AnswerBody(_DecisionBody):
    """An answer to a tool's question. The tool receives `value`, which must fit any `form`."""

    value: Any


@dataclass(frozen=True)
class DecisionResult:
    """The result of a decision, with the calls that are still `pending`.

    Once none is pending, the turn continues as a detached `run`, unless `resume` was false. A
    denial is recorded even if the turn cannot continue, and then `not_resumed` says why.
    """

    pending: list[PendingCall]
    run: LiveRun | None
    not_resumed: str | None = None


@router.get("/inbox")
async def list_waiting(service: ServiceDep) -> list[InboxItem]:
    """List the pending calls of all paused sessions, the longest waiting first."""
    waiting = []
    for snapshot in await service.sessions.paused():
        with suppress(NotFoundError):  # the session has just been deleted
            waiting += [
                InboxItem(
                    **vars(call),
                    session_id=snapshot.session_id,
                    title=snapshot.title,
                    since=snapshot.updated,
                )
                for call in (await service.sessions.read(snapshot)).pending
            ]
    return waiting


@router.post("/sessions/{id}/approve")
async def approve(
    id: str,
    service: ServiceDep,
    request: Request,
    body: Annotated[ApproveBody, Body(default_factory=ApproveBody)],
) -> DecisionResult:
    """Approve the call `call_id`, or all calls that wait for approval."""
    decision_request = DecisionRequest.approve(body.call_id, always=body.always)
    return await _decide(service, request, id, decision_request, body)


@router.post("/sessions/{id}/deny")
async def deny(
    id: str,
    service: ServiceDep,
    request: Request,
    body: Annotated[DenyBody, Body(default_factory=DenyBody)],
) -> DecisionResult:
    """Deny the call `call_id`, or all pending calls, so that they fail."""
    return await _decide(
        service, request, id, DecisionRequest.deny(body.call_id, body.reason), body
    )


@router.post("/sessions/{id}/answer")
async def answer(
    id: str, service: ServiceDep, request: Request, body: AnswerBody
) -> DecisionResult:
    """Answer the question of the call `call_id`, or of all calls that have one."""
    return await _decide(
        service, request, id, DecisionRequest.answer(body.call_id, body.value), body
    )


async def _decide(
    service: Service,
    request: Request,
    id: str,
    decision_request: DecisionRequest,
    body: _DecisionBody,
) -> DecisionResult:
    """Record a decision, and resume the turn if no call is left pending."""
    async with service.retries.idempotent(request, id), service.decision_lock:
        calls, remaining = decision_request.split(await service.sessions.session_at(id), id)
        if body.question is not None and any(call.question != body.question for call in calls):
            raise InputError("the decision is stale: the call no longer asks that question")
        decisions = [*map(decision_request.decide, calls)]
        if body.arguments is not None:
            decisions = [replace(one, arguments=body.arguments) for one in decisions]
        if remaining or not body.resume:
            await Session(id, store=service.store).decide(*decisions)
            return DecisionResult(remaining, None)
        try:
            started = await service.runs.start(RunRequest(id, decisions=decisions, detach=True))
        except HotseatError as error:
            if not isinstance(body, DenyBody):
                raise
            await Session(id, store=service.store).decide(*decisions)
            return DecisionResult([], None, str(error))
        return DecisionResult([], LiveRun.of(started, detached=True))
