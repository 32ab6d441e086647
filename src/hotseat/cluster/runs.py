"""The implementation of `Runs` that queues them for a cluster's workers."""

import asyncio
import logging
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from hotseat.agents.context import RunContext
from hotseat.agents.result import Outcome
from hotseat.agents.run import Run, collect
from hotseat.app.config import Config
from hotseat.app.local_runs import LocalRuns
from hotseat.app.runs import ABORT_SECONDS, RunRequest, WarmRequest
from hotseat.cluster.client import ClusterClient
from hotseat.cluster.model import ClusterModel
from hotseat.cluster.writer import HandoffWriter
from hotseat.core.errors import InputError, NotFoundError, StoppedError
from hotseat.core.events import (
    Event,
    FinishReason,
    ModelFinished,
    RunFinished,
    RunStarted,
    Usage,
    is_last,
)
from hotseat.providers.settings import RemoteSettings
from hotseat.sessions.session import Session
from hotseat.sessions.snapshot import Snapshot, SnapshotStatus
from hotseat.wire.events import read_event

log = logging.getLogger(__name__)

_SIZE_MARGIN = 4  # generous, since only a worker knows a prompt's token count and the window


class ClusterRuns:
    """Stores each turn's input, queues it for a worker, and follows its events.

    `local` supplies the configuration and the store, and runs nothing. A run's id is its
    snapshot's.
    """

    outlives_this_process = True

    def __init__(self, local: LocalRuns) -> None:
        assert local.config.cluster
        self._local = local
        self._store = local.store
        self._cluster = ClusterClient(local.config.cluster, local.origin.file.parent, local.store)
        config = local.config
        local.models = {  # for a gateway, which would otherwise load them here
            name: ClusterModel(self._cluster, name, configured_context(config, name))
            for name in (config.default_model, *config.model_names)
            if not (isinstance(config.models.get(name), RemoteSettings) or config.embeds(name))
        }

    async def start(self, request: RunRequest) -> RunStarted:
        await self._cluster.wait_for_store()
        writer = HandoffWriter(self._store, request.session_id, request.snapshot_id)
        session = Session._with_writer(writer)
        name = await self._local.prepare(request, session)
        runnable = self._local.runnable(name)
        turn_input, schema = await asyncio.to_thread(
            runnable._parse_input, request.input, **request.options
        )
        store_and_queue = Run(
            runnable.name,
            session,
            turn_input or (),
            partial(self._queue_turn, name, writer),
            output_schema=schema,
            check_size=partial(runnable._check_size, margin=_SIZE_MARGIN),
        )
        result = await collect(store_and_queue)
        if result.error or not result.snapshot_id:
            raise result.error or StoppedError("the run was aborted before it began")
        return _started_event(await self._turn(result.snapshot_id))

    async def follow(self, run_id: str, after: int = -1) -> AsyncGenerator[Event, None]:
        last: Event = _started_event(await self._turn(run_id))
        usage = Usage()
        if after < 0:
            yield last
        async with aclosing(self._cluster.messages.follow(run_id, is_turn=True)) as messages:
            async for message in messages:
                if not (event := read_event(message)):
                    continue
                last = event
                if isinstance(event, ModelFinished):
                    usage += event.usage
                if event.seq > after:
                    yield event
                if is_last(event):
                    return
        if last.seq + 1 > after:
            yield await self._finished_event(await self._turn(run_id), usage, last.seq + 1)

    def warm(self, request: WarmRequest) -> AsyncGenerator[Event, None]:
        raise InputError(
            "a cluster cannot read ahead on request, since a turn goes to whichever worker can "
            "take it when it is asked"
        )

    async def abort(self, snapshot_id: str) -> SnapshotStatus | None:
        await self._cluster.wait_for_store()
        return await self._store.abort(snapshot_id, wait=ABORT_SECONDS)

    async def delete(self, session_id: str) -> None:
        """Delete a session. Each worker that has some of its KV drops that, now or when next up."""
        workers = await self._cluster.affinity.workers(session_id)
        await self._local.delete(session_id)
        for model, worker in {(model, worker) for (model, _), worker in workers.items()}:
            item = self._cluster.work_item(
                "forget", secrets.token_hex(8), session_id, model, worker, pinned=True
            )
            await self._cluster.temporal.send(item)

    async def close(self) -> None:
        await self._cluster.messages.close()

    async def _queue_turn(
        self, name: str | None, writer: HandoffWriter, run_context: RunContext
    ) -> Outcome:
        """Queue a turn whose input has been stored. That ends the run here, but not the turn.

        If Temporal cannot be reached, the turn fails, and can be resumed.
        """
        session, model = run_context.session, self._local.config.first_model(name)
        assert session.snapshot_id
        if warning := await self._cluster.temporal.no_worker_warning("turn", model):
            log.warning("%s", warning)
        pinned = self._local.config.is_pinned(name)
        await self._cluster.queue_turn(session.snapshot_id, session.id, model, pinned=pinned)
        writer.hand_off()
        return Outcome(FinishReason.ABORTED)

    async def _turn(self, snapshot_id: str) -> Snapshot:
        if not (turn := await self._cluster.turn(snapshot_id)):
            raise NotFoundError(f"there is no run `{snapshot_id}`")
        return turn

    async def _finished_event(self, turn: Snapshot, usage: Usage, seq: int) -> RunFinished:
        """Build the last event of a turn if no worker sent one, as after an abort in the queue."""
        reason = turn.finish_reason or FinishReason.FAILED
        session = await Session(store=self._store, snapshot_id=turn.id).load()
        answered = turn.status is SnapshotStatus.COMPLETED and not turn.error
        output = "".join(
            m.content for m in session.messages[-1:] if answered and m.role == "assistant"
        )
        envelope: dict[str, Any] = {"seq": seq, "run_id": turn.id, "agent": turn.agent}
        if answered and (checked := session._conversation.turn_state.checked):
            output, envelope["quotations"] = checked.text, checked.quotations
        return RunFinished(reason, output, turn.session_id, usage, turn.error, turn.id, **envelope)


def configured_context(config: Config, model: str) -> int | None:
    """Return the context window that the configuration sets for a model, if it sets one."""
    return config.models[model].context if model in config.models else None


def _started_event(turn: Snapshot) -> RunStarted:
    return RunStarted(turn.session_id, snapshot_id=turn.id, run_id=turn.id, agent=turn.agent)
