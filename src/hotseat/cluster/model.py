"""A model whose calls are routed to the worker that holds the conversation's KV.

A remote call has a channel of its own. The request is its first message, and the reply's events
follow.
"""

import asyncio
import secrets
from collections import OrderedDict
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import cast

from pydantic import TypeAdapter
from temporalio.client import WorkflowHandle
from temporalio.exceptions import TemporalError

from hotseat.agents.context import RunContext, describe
from hotseat.cluster.client import ClusterClient
from hotseat.cluster.message_queue import Outbox
from hotseat.cluster.workflow import Dispatch, WorkItem
from hotseat.core import errors
from hotseat.core.checksum import checksum
from hotseat.core.errors import ContextOverflowError, EngineError, HotseatError
from hotseat.core.events import ModelEvent, ModelFinished, ModelRetried
from hotseat.core.messages import Json
from hotseat.core.model import Model, ModelInfo, Request
from hotseat.providers.estimate import FIRST_WEIGHTS, estimate, fitted
from hotseat.wire.events import read_event

_REQUEST = TypeAdapter(Request)
_UNKNOWN_CONTEXT = 8192
_MAX_CONVERSATIONS = 10_000  # whose workers are remembered in memory


class ClusterModel:
    """A `Model` that sends each call to this process or to another worker.

    If this process hosts the model, `local` is that model and `worker` is this worker's name.

    A conversation goes back to the worker that has its KV. A new one stays here if it can, unless
    it is one of several that a team runs at once: those go to whichever workers are free.
    """

    def __init__(
        self,
        cluster: ClusterClient,
        name: str,
        context: int | None,
        local: Model | None = None,
        worker: str = "",
    ) -> None:
        self.name = ModelInfo.of(local).name if local else name
        self._cluster = cluster
        self._key = name
        self._context = context or _UNKNOWN_CONTEXT
        self._local = local
        self._worker = worker
        self._weights = FIRST_WEIGHTS
        self._workers: OrderedDict[tuple[str, ...], str] = OrderedDict()
        self._engine_status = (
            ModelInfo.of(local).engine_health if local else None
        )  # to share that model's breakers

    @property
    def context(self) -> int:
        return self._local.context if self._local else self._context

    @property
    def _is_tiny(self) -> bool | None:
        return ModelInfo.of(self._local).is_tiny if self._local else False

    @property
    def counts_exactly(self) -> bool:
        return self._local is not None and ModelInfo.of(self._local).counts_exactly

    async def count(self, request: Request) -> int:
        return await self._local.count(request) if self._local else estimate(request, self._weights)

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        session_id, part = _conversation_key(request)
        worker = (
            await self._worker_for(request.tenant, session_id, part)
            if part or not self._local
            else None
        )
        if self._local and (worker == self._worker or not (worker or _is_concurrent())):
            call, events = None, self._local.stream(request)
        else:
            call = RemoteCall(self._cluster, self._key, request, worker)
            events = call.stream()
        async with aclosing(events):
            async for event in events:
                if call and call.worker and call.worker != worker:
                    worker, self._context = call.worker, call.context or self._context
                    await self._remember_worker(request.tenant, session_id, part, worker)
                if isinstance(event, ModelFinished) and not self._local:
                    self._weights = fitted(self._weights, request, event.usage.input_tokens)
                yield event

    async def _worker_for(self, tenant: str, session_id: str, part: str) -> str | None:
        if known := self._workers.get((tenant, session_id, part)):
            return known
        return (await self._cluster.affinity.workers(session_id)).get((self._key, part))

    async def _remember_worker(self, tenant: str, session_id: str, part: str, worker: str) -> None:
        """Record a conversation's worker.

        One with no stored session, such as a gateway client's, is remembered only in memory.
        """
        self._workers[tenant, session_id, part] = worker
        if len(self._workers) > _MAX_CONVERSATIONS:
            self._workers.popitem(last=False)
        await self._cluster.affinity.record(session_id, self._key, part, worker)


def _conversation_key(request: Request) -> tuple[str, str]:
    """Return the session id and the part that identify a request's conversation.

    All of a member's fresh steps count as one conversation. A request with no session is identified
    by its first user message.
    """
    if not request.session:
        prompts = (message.content for message in request.messages if message.role == "user")
        return checksum(next(prompts, "").encode(errors="replace")), ""
    session_id, *path = request.session.split("/")
    return session_id, "/".join(name for name in path if not name.startswith("#"))


def _is_concurrent() -> bool:
    return RunContext.current().constraints.concurrent


class RemoteCall:
    """The caller's side of a model call that a worker answers.

    Once a worker has taken the call, `worker` is its name and `context` its context window.
    """

    def __init__(
        self, cluster: ClusterClient, model: str, request: Request, worker: str | None
    ) -> None:
        self.worker: str | None = None
        self.context = 0
        self._cluster = cluster
        self._model = model
        self._request = request
        session_id = request.session.partition("/")[0]
        self._item = cluster.work_item("call", secrets.token_hex(8), session_id, model, worker)

    async def stream(self) -> AsyncGenerator[ModelEvent, None]:
        cluster, item = self._cluster, self._item
        payload = {"request": _REQUEST.dump_python(self._request, mode="json")}
        if warning := await cluster.temporal.no_worker_warning("call", self._model):
            yield ModelRetried(self._model, warning, 0, 0)
        await cluster.messages.write(item.id, 0, "", [payload], item.session_id)
        workflow, finished = await cluster.temporal.send(item), False
        watcher = asyncio.create_task(self._watch_workflow(workflow))
        try:
            async with aclosing(cluster.messages.follow(item.id)) as messages:
                while not finished:
                    if event := self._decode(await anext(messages)):
                        finished = isinstance(event, ModelFinished)
                        yield event
        finally:
            watcher.cancel()
            await asyncio.shield(self._clean_up(watcher, None if finished else workflow))

    async def _watch_workflow(self, workflow: WorkflowHandle[Dispatch, None]) -> None:
        """End the channel with a retryable error if Temporal loses the call."""
        if await self._cluster.temporal.is_lost(workflow):
            async with Outbox(
                self._cluster.messages, self._item.id, self._item.session_id
            ) as outbox:
                outbox.put(_encode_error(EngineError("Temporal has lost the call", transient=True)))

    def _decode(self, message: Json) -> ModelEvent | None:
        """Turn a message into an event, if it stands for one, or raise the error that it holds."""
        match message:
            case {"worker": str(worker), "context": int(context)}:
                lost, self.worker, self.context = self.worker, worker, context
                if lost:
                    return ModelRetried(self._model, f"worker {lost} was lost", 1, 0, discard=True)
            case {"error": str()}:
                raise _decode_error(message)
            case {"type": str()}:
                return cast(ModelEvent, read_event(message))
        return None

    async def _clean_up(
        self, watcher: asyncio.Task[None], unfinished: WorkflowHandle[Dispatch, None] | None
    ) -> None:
        """Cancel an unfinished call and delete its channel. What this misses is swept up later."""
        with suppress(TemporalError, HotseatError, TimeoutError):
            async with asyncio.timeout(2):
                await asyncio.gather(watcher, return_exceptions=True)
                if unfinished:
                    await unfinished.cancel()
                await self._cluster.messages.delete(self._item.id)


async def serve_call(cluster: ClusterClient, item: WorkItem, model: Model, worker: str) -> None:
    """Answer a `RemoteCall` on a worker: read the request, and write the reply's events."""
    async with Outbox(cluster.messages, item.id, item.session_id) as outbox:
        try:
            if not (outbox.earlier and (payload := outbox.earlier[0].get("request"))):
                raise HotseatError("the request waited for a worker for too long, and is gone")
            request = _REQUEST.validate_python(payload)
            outbox.put({"worker": worker, "context": model.context})
            async with aclosing(model.stream(request)) as events:
                async for event in events:
                    outbox.put(event.to_dict())
        except Exception as error:
            outbox.put(_encode_error(error))


def _encode_error(error: Exception) -> Json:
    numbers = {key: value for key, value in vars(error).items() if isinstance(value, int | float)}
    return {"error": describe(error), "kind": type(error).__name__, **numbers}


def _decode_error(message: Json) -> HotseatError:
    """Rebuild a worker's error.

    Its class decides whether the call is retried, sent in another form, or made smaller.
    """
    kind = getattr(errors, message["kind"], HotseatError)
    if kind is ContextOverflowError:
        overflow = ContextOverflowError(message["tokens"], message["context"])
        overflow.args = (message["error"],)
        return overflow
    error: HotseatError = kind(message["error"])
    vars(error).update({key: message[key] for key in vars(error) if key in message})
    return error
