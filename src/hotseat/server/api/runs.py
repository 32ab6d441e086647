"""The routes that start, follow and stop runs."""

import base64
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import with_config

from hotseat.app.runs import RunRequest, WarmRequest
from hotseat.core.errors import ClosedError, InputError
from hotseat.core.events import Event, RunWarned
from hotseat.core.messages import Json
from hotseat.prompt.attachments import Attachment, attachment_of
from hotseat.server.api.schemas import STRICT, AbortResult
from hotseat.server.reading import read_with_warnings
from hotseat.server.run_supervisor import LiveRun
from hotseat.server.service import ServiceDep

router = APIRouter(tags=["runs"])


@dataclass(frozen=True)
class Upload:
    """A document, text or image. `data` is in base64, and `name` is never used as a path."""

    name: str
    data: str

    def read(self) -> Attachment:
        try:
            data = base64.b64decode("".join(self.data.split()), validate=True)
        except ValueError:
            raise InputError(f"the `data` of {self.name} is not base64") from None
        return attachment_of(self.name, data)


@with_config(STRICT)
@dataclass(frozen=True)
class NewRun(RunRequest):
    """A request to run one turn.

    It has a `prompt` with any `files`, `messages` to continue, or `decisions` about pending calls.
    With none of those, the session's last turn is resumed. `agent` defaults to the last turn's
    agent, and then to the default agent. A session that does not exist is created, unless `create`
    is false. `resources` of MCP servers are refused, since no gate or approval would see them being
    read.
    """

    files: Sequence[Upload] = ()
    resources: Sequence[Any] = ()
    create: bool = True

    def to_run_request(self) -> RunRequest:
        """Decode the uploads, and drop the message fields that a client may not set.

        Breakpoints and provider state go directly to the cache and the provider.
        """
        if self.resources:
            raise InputError(
                "`resources` cannot be attached here, since that would read them with this "
                "server's rights, past the agent's gate and approvals: name the URI in the prompt "
                "for the agent to read, or send its content in `files`"
            )
        changes: dict[str, Any] = {
            "attachments": [*self.attachments, *map(Upload.read, self.files)],
            "messages": [replace(m, breakpoints=(), provider_state=None) for m in self.messages],
        }
        return RunRequest(
            **{field.name: getattr(self, field.name) for field in fields(RunRequest)} | changes
        )


@with_config(STRICT)
@dataclass(frozen=True)
class NewWarm(WarmRequest):
    """A request to read ahead what a later turn will need: an agent's prompt, a session's history
    and any `files`."""

    files: Sequence[Upload] = ()

    def to_warm_request(self) -> WarmRequest:
        attachments = [*self.attachments, *map(Upload.read, self.files)]
        return WarmRequest(
            self.session_id, self.snapshot_id, self.agent, attachments, self.take_over
        )


@dataclass(frozen=True)
class StartedRun(LiveRun):
    """A run that has just started, with any `warnings` from reading its files."""

    warnings: Sequence[str] = ()


async def _begun_warming(
    body: NewWarm, service: ServiceDep
) -> AsyncIterator[tuple[list[Event], AsyncIterator[Event]]]:
    """The first events and the rest, so that a refusal comes before the stream rules out a 400."""
    request, warnings = await read_with_warnings(body.to_warm_request)
    async with aclosing(service.runs.warm(request)) as events:
        first = await anext(events)
        warned = [RunWarned(text, run_id=first.run_id, agent=first.agent) for text in warnings]
        yield [first, *warned], events


async def _resume_after(
    after: int | None = None, last_event_id: Annotated[int | None, Header()] = None
) -> int | None:
    """The id of the last event that the client has. The header overrides the query parameter."""
    return after if last_event_id is None else last_event_id


async def _known_run_id(run_id: str, service: ServiceDep) -> str:
    """Check that the run's events are available, before the stream makes a 404 impossible."""
    async with aclosing(service.runs.follow(run_id)) as events:
        await anext(events)
    return run_id


ResumeAfter = Annotated[int | None, Depends(_resume_after)]


@router.post("/runs", status_code=201)
async def start_run(body: NewRun, service: ServiceDep, request: Request) -> StartedRun:
    """Start a run, and respond once its input is stored.

    The run continues whether or not anybody follows it. A request that is sent again with the same
    `Idempotency-Key` header is refused.
    """
    run_request, warnings = await read_with_warnings(body.to_run_request)
    if not body.create:
        await service.sessions.find(run_request.session_id)
    async with service.retries.idempotent(request, run_request.session_id):
        run = LiveRun.of(await service.runs.start(run_request), detached=run_request.detach)
        return StartedRun(**vars(run), warnings=warnings)


@router.post("/warm", response_class=EventSourceResponse)
async def warm(
    begun: Annotated[tuple[list[Event], AsyncIterator[Event]], Depends(_begun_warming)],
) -> AsyncIterator[ServerSentEvent]:
    """Read ahead, and stream the progress up to a `run_finished` with the tokens that were read.

    It gives way to runs, and stores nothing in the session. Hanging up keeps what has been read.
    """
    first, rest = begun
    for event in first:
        yield _server_sent_event(event.seq, event.to_dict())
    with suppress(ClosedError):  # a server that is stopping does not wait for it
        async for event in rest:
            yield _server_sent_event(event.seq, event.to_dict())


@router.get("/runs")
async def list_runs(service: ServiceDep) -> list[LiveRun]:
    """List the runs in progress, oldest first."""
    return service.runs.live


@router.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def follow_run(
    run_id: Annotated[str, Depends(_known_run_id)], after: ResumeAfter, service: ServiceDep
) -> AsyncIterator[ServerSentEvent]:
    """Stream a run's events to its end: all, or those after `Last-Event-ID` or `after`."""
    cursor = _EventCursor(-1 if after is None else max(after, -1))
    async for event in service.runs.follow(run_id, cursor.position):
        for message in cursor.advance(event.seq, event.to_dict()):
            yield message


@router.get("/events", response_class=EventSourceResponse)
async def follow_all(after: ResumeAfter, service: ServiceDep) -> AsyncIterator[ServerSentEvent]:
    """Stream the events of all runs, from now on or from after `Last-Event-ID` or `after`.

    Each event also has the `root_run_id` of its outermost run.
    """
    all_events = service.runs.all_events
    if after is not None:
        await service.runs.erase_deleted(service.store)
    cursor = _EventCursor(all_events.last if after is None else min(after, all_events.last))
    yield ServerSentEvent(id=str(cursor.position))  # gives the client an id to reconnect with
    async for number, (root, event) in all_events.read(cursor.position):
        for message in cursor.advance(number, event.to_dict() | {"root_run_id": root.run_id}):
            yield message


@router.post("/runs/{run_id}/detach")
async def detach_run(run_id: str, service: ServiceDep) -> LiveRun:
    """Detach a run, so that a server that stops or crashes resumes it when it restarts."""
    return service.runs.detach(run_id)


@router.post("/runs/{run_id}/abort")
async def abort_run(run_id: str, service: ServiceDep) -> AbortResult:
    """Abort a run. Its events continue to a `run_finished` that reports the abort."""
    return AbortResult(await service.runs.abort(service.runs.find(run_id).snapshot_id))


@dataclass
class _EventCursor:
    """A reader's position in a stream of events, used to detect gaps."""

    position: int

    def advance(self, number: int, event: Json) -> list[ServerSentEvent]:
        """Return what to send for an event: the event, after `events_missed` if there is a gap."""
        missed, self.position = number > self.position + 1, number
        gap = [_server_sent_event(number - 1, {"type": "events_missed"})] if missed else []
        return [*gap, _server_sent_event(number, event)]


def _server_sent_event(id: int, event: Json) -> ServerSentEvent:
    return ServerSentEvent(id=str(id), raw_data=json.dumps(event))
