"""A worker: a process that hosts models, and runs the turns and calls that are queued for them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from temporalio import activity, worker
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from hotseat.agents.context import RunContext
from hotseat.agents.result import Outcome
from hotseat.agents.run import Run
from hotseat.agents.runnable import Runnable
from hotseat.app.app import App
from hotseat.app.config import Config
from hotseat.app.origin import Origin
from hotseat.app.shutdown import Shutdown
from hotseat.cluster.client import ClusterClient
from hotseat.cluster.message_queue import Outbox
from hotseat.cluster.model import ClusterModel, serve_call
from hotseat.cluster.runs import configured_context
from hotseat.cluster.workflow import (
    HEARTBEAT_TIMEOUT,
    Dispatch,
    WorkItem,
    WorkKind,
    model_queue,
    worker_queue,
)
from hotseat.cluster.writer import AdoptingWriter
from hotseat.core.errors import HotseatError, InputError, NotFoundError, SessionBusyError
from hotseat.core.events import (
    Event,
    FinishReason,
    ModelFinished,
    ModelRetried,
    ModelStarted,
    RoundFinished,
    RoundStarted,
    RunFinished,
    RunStarted,
    ToolFinished,
    Usage,
    is_last,
)
from hotseat.core.messages import Message
from hotseat.core.model import Model
from hotseat.core.tasks import first_of
from hotseat.core.tenant import tenant
from hotseat.host.host import ModelHost
from hotseat.sessions.history import UNKNOWN_OUTCOME
from hotseat.sessions.home_files import erase_home_files
from hotseat.sessions.session import Session
from hotseat.sessions.store.store import Store
from hotseat.wire.events import read_event

_START_OF = {ModelFinished: ModelStarted, RoundFinished: RoundStarted, RunFinished: RunStarted}
log = logging.getLogger(__name__)

# Seconds between attempts to adopt a turn. Its submitter releases the lease just after queuing it.
_ADOPT_DELAYS = (0.02, 0.05, 0.1, 0.3, 0.5, 1)
_HEARTBEAT_INTERVAL = HEARTBEAT_TIMEOUT / 4
_GRACE_SECONDS = 3
_SWEEP_EVERY = 120  # seconds


@dataclass(frozen=True)
class Hosted:
    """A hosted model, and how many turns or calls for it are taken at once from each queue."""

    model: Model
    slots: int


class Worker:
    """Polls Temporal for the work of its hosted models. Calling `stop` begins a drain."""

    def __init__(
        self, config: Config, file: Path, store: Store, hosted: Mapping[str, Hosted], name: str
    ) -> None:
        assert config.cluster
        self.stop = Shutdown()
        self._config, self._file, self._hosted, self._name = config, file, hosted, name
        self._cluster = ClusterClient(config.cluster, file.parent, store)
        self._turns = TurnExecutor(self._cluster, name, self._runnable)
        self._apps: dict[str | None, App] = {}  # by the model that all agents are put on
        self._abandon = asyncio.Event()
        self._app(None)  # so that an error in the configuration is raised now

    async def work(self, on_ready: Callable[[], object] = lambda: None) -> None:
        """Take work until stopped, and then drain."""
        await first_of(self._cluster.temporal.client(), self.stop.requested.wait())
        if self.stop.requested.is_set():
            return
        client = await self._cluster.temporal.client()
        turns, calls = self._pollers(client, "turn"), self._pollers(client, "call")
        dispatcher = worker.Worker(
            client,
            task_queue=self._cluster.settings.queue,
            workflows=[Dispatch],
            identity=self._name,
            max_cached_workflows=0,
            workflow_task_poller_behavior=worker.PollerBehaviorSimpleMaximum(2),
        )
        polling = [asyncio.create_task(poller.run()) for poller in (dispatcher, *turns, *calls)]
        sweeper = asyncio.create_task(self._sweep_forever())
        try:
            on_ready()
            await first_of(
                self.stop.requested.wait(), asyncio.wait(polling, return_when="FIRST_COMPLETED")
            )
            await self._drain(turns, calls)
            # If Temporal is down, do not wait long to shut down or to report the last results.
            await first_of(_shut_down([dispatcher, *turns, *calls]), seconds=_GRACE_SECONDS)
        finally:
            for task in (sweeper, *polling):
                task.cancel()
            await asyncio.wait([sweeper, *polling], timeout=_GRACE_SECONDS)
            await self._cluster.messages.close()
            for app in self._apps.values():
                await app.close()
        for task in polling:
            if task.done() and not task.cancelled() and (error := task.exception()):
                raise HotseatError(f"Temporal does not let this worker work: {error}") from error

    async def _drain(self, turns: Sequence[worker.Worker], calls: Sequence[worker.Worker]) -> None:
        """Let running turns finish for `drain_seconds`, and hand the rest to other workers.

        Calls are still taken for as long as this worker's own turns may need them.
        """

        async def finish() -> None:
            await _shut_down(turns)
            await self._turns.wait_until_idle()
            await _shut_down(calls)

        await self.stop.allow(self._cluster.settings.drain_seconds, finish())
        self._turns.hand_off_all()
        # A turn that is not handed off in this time is freed when its lease expires.
        await first_of(self._turns.wait_until_idle(), seconds=_GRACE_SECONDS)
        self._abandon.set()

    def _pollers(self, client: Client, kind: WorkKind) -> list[worker.Worker]:
        """Make two pollers for each model: for the shared queue, and for this worker's own."""
        return [
            worker.Worker(
                client,
                task_queue=worker_queue(
                    model_queue(self._cluster.settings.queue, kind, name), worker_name
                ),
                activities=[
                    self._activity("turn", name, self._handle_turn),
                    self._activity("call", name, self._handle_call),
                    self._activity("forget", name, self._handle_forget),
                ],
                identity=self._name,
                max_concurrent_activities=hosted.slots,
                # Each poll that a lost machine has left open swallows an attempt.
                activity_task_poller_behavior=worker.PollerBehaviorSimpleMaximum(1),
                max_heartbeat_throttle_interval=_HEARTBEAT_INTERVAL,
                graceful_shutdown_timeout=timedelta(days=1),  # `_abandon` ends them
            )
            for name, hosted in self._hosted.items()
            for worker_name in (None, self._name)
        ]

    def _activity(
        self,
        kind: WorkKind,
        model: str,
        handler: Callable[[WorkItem, str], Coroutine[None, None, str | None]],
    ) -> Callable[[WorkItem], Awaitable[str | None]]:
        """Wrap a handler as a Temporal activity that sends heartbeats while it runs."""

        @activity.defn(name=kind)
        async def run_activity(item: WorkItem) -> str | None:
            with tenant(item.tenant):
                work = asyncio.create_task(handler(item, model))
            try:
                while not work.done() and not self._abandon.is_set():
                    await first_of(
                        asyncio.wait([work]),
                        self._abandon.wait(),
                        seconds=_HEARTBEAT_INTERVAL.total_seconds(),
                    )
                    activity.heartbeat()
                if not work.done():
                    raise _retry_later("the worker is stopping")
                return work.result()
            finally:
                work.cancel()
                await asyncio.wait([work])

        return run_activity

    async def _handle_turn(self, item: WorkItem, model: str) -> str | None:
        """Run a turn, or return the name of the worker that it is pinned to."""
        if item.patience is None and not item.seat:  # an earlier attempt may have pinned it
            worker_name = (await self._cluster.affinity.workers(item.session_id)).get(
                (model, ""), self._name
            )
            if worker_name != self._name:
                return worker_name
        if not await self._turns.execute(item, model):
            raise _retry_later("the turn is not over")
        return None

    async def _handle_call(self, item: WorkItem, model: str) -> None:
        await serve_call(self._cluster, item, self._hosted[model].model, self._name)

    async def _handle_forget(self, item: WorkItem, model: str) -> None:
        """Erase a deleted session's files and KV from this machine."""
        await asyncio.to_thread(erase_home_files, item.session_id)
        if isinstance(host := self._hosted[model].model, ModelHost):
            await host.forget_session(item.session_id)

    async def _sweep_forever(self) -> None:
        """Periodically delete old channels, and queue unattended turns again.

        The store is the record of what has to be done, and Temporal may have lost some of it.
        """
        while True:
            with suppress(HotseatError):
                await self._cluster.messages.sweep()
                for turn in await self._cluster.unattended():
                    origin = Origin.from_json(turn.origin)
                    model = origin.model or self._config.first_model(origin.agent)
                    pinned = self._config.is_pinned(origin.agent)
                    with tenant(turn.tenant):
                        await self._cluster.queue_turn(
                            turn.id, turn.session_id, model, pinned=pinned
                        )
            await asyncio.sleep(_SWEEP_EVERY)

    async def _runnable(self, origin: Origin) -> Runnable:
        app = self._app(origin.model)
        await asyncio.to_thread(app._refresh)
        return app[origin.agent] if origin.agent else app._default_agent

    def _app(self, model: str | None) -> App:
        if model not in self._apps:
            config = self._config if model is None else self._config.with_model(model)
            models = {
                name: self._model(config, name)
                for name in (config.default_model, *config.model_names)
                if name in self._hosted or not config.embeds(name)  # or the app loads it, here
            }
            self._apps[model] = App(config, self._file, models=models)
        return self._apps[model]

    def _model(self, config: Config, name: str) -> Model:
        local = self._hosted[name].model if name in self._hosted else None
        if local and config.embeds(name):
            return local
        return ClusterModel(
            self._cluster, name, configured_context(config, name), local, self._name
        )


def _retry_later(why: str) -> ApplicationError:
    """Build an error that makes Temporal try the activity again."""
    return ApplicationError(why, category=ApplicationErrorCategory.BENIGN)


async def _shut_down(pollers: Iterable[worker.Worker]) -> None:
    await asyncio.gather(*(poller.shutdown() for poller in pollers))


class TurnExecutor:
    """Adopts pending turns and runs them, relaying their events to the message queue.

    `find` returns the agent or team that a turn's origin names.
    """

    def __init__(
        self,
        cluster: ClusterClient,
        worker_name: str,
        find: Callable[[Origin], Awaitable[Runnable]],
    ) -> None:
        self._cluster = cluster
        self._worker_name = worker_name
        self._find = find
        self._tasks: dict[str, asyncio.Task[bool]] = {}
        self._runs: dict[Run, AdoptingWriter] = {}
        self._stopping = False

    async def execute(self, item: WorkItem, model: str) -> bool:
        """Run a turn, and return whether it is over.

        The turn continues if this is cancelled: Temporal may have given up on a healthy worker, and
        only the lease says who owns the turn.
        """
        if item.id not in self._tasks:
            self._tasks[item.id] = task = asyncio.create_task(self._advance(item, model))
            task.add_done_callback(lambda _: self._tasks.pop(item.id))
        return await asyncio.shield(self._tasks[item.id])

    async def wait_until_idle(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks.values())

    def hand_off_all(self) -> None:
        """Stop every run, leaving its turn pending for another worker."""
        self._stopping = True
        for run, writer in self._runs.items():
            writer.hand_off()
            run.abort()

    async def _advance(self, item: WorkItem, model: str) -> bool:
        """Resume a turn, retrying while its lease is held. Return whether it is over."""
        try:
            for wait in _ADOPT_DELAYS:
                with suppress(SessionBusyError):
                    return not self._stopping and await self._resume(item, model)
                await asyncio.sleep(wait)
        except NotFoundError:  # it has been aborted, taken over or deleted
            return True
        except HotseatError as error:
            log.warning("session %s is put off: %s", item.session_id, error)
        return False

    async def _resume(self, item: WorkItem, model: str) -> bool:
        writer = AdoptingWriter(self._cluster.store, item.session_id, item.id)
        async with await self._create_run(item, Session._with_writer(writer)) as run:
            self._runs[run] = writer
            try:
                if self._stopping:
                    self.hand_off_all()
                await anext(run)  # its start event, which the submitter has sent
                if writer.snapshot_id != item.id:
                    raise run.result.error or HotseatError("its worker is stopping")
                return await self._relay(run, writer, item, model)
            except HotseatError:
                writer.hand_off()  # so that leaving the block does not end the turn
                raise
            finally:
                del self._runs[run]

    async def _create_run(self, item: WorkItem, session: Session) -> Run:
        """Create a turn's run, which fails if this worker's configuration lacks its agent."""
        origin = Origin.from_json(await self._cluster.store._origin(item.id) or "")
        try:
            runnable = await self._find(origin)
            return Run(runnable.name, session, (), runnable._start, id=item.id)
        except InputError as error:
            failure = HotseatError(f"worker {self._worker_name} cannot run this: {error}")

        async def fail(_: RunContext) -> Outcome:
            raise failure

        return Run(origin.agent or "", session, None, fail, id=item.id)

    async def _relay(self, run: Run, writer: AdoptingWriter, item: WorkItem, model: str) -> bool:
        """Send a run's events to its channel, and return whether the turn is over.

        The last event is sent only if the store agrees with it, so a turn that is handed off has
        none from this worker.
        """
        cluster = self._cluster
        await cluster.affinity.record(item.session_id, model, "", self._worker_name)
        async with Outbox(cluster.messages, item.id, item.session_id) as outbox:
            merger = EventMerger(filter(None, map(read_event, outbox.earlier)))
            for event in merger.close_unfinished():
                outbox.put(event.to_dict())
            async for event in run:
                # A call interrupted by a hand-off is reported by the worker that resumes the turn.
                interrupted = isinstance(event, ToolFinished) and event.content == UNKNOWN_OUTCOME
                if not (is_last(event) or (interrupted and not writer.ends_turn)):
                    outbox.put(merger.renumber(event).to_dict())
            assert isinstance(event, RunFinished)
            turn = await cluster.turn(item.id)
            if turn and turn.finish_reason is event.finish_reason:
                outbox.put(merger.renumber(event).to_dict())
        return not (turn and turn.status.live)


class EventMerger:
    """Continues a turn's event stream after the `earlier` events, which other workers sent.

    The run's own start is not among those.
    """

    def __init__(self, earlier: Iterable[Event]) -> None:
        self._seq = 0
        self._usage = Usage()
        self._open: dict[tuple[str, type[Event]], Event] = {}
        for event in earlier:
            self._seq = event.seq
            if isinstance(event, ModelFinished):
                self._usage += event.usage
            if type(event) in _START_OF.values():
                self._open[event.run_id, type(event)] = event
            self._open.pop((event.run_id, _START_OF.get(type(event), RunFinished)), None)

    def close_unfinished(self) -> Iterator[Event]:
        """Yield an end for each start event that a lost worker left open, innermost first."""
        for start in reversed(self._open.values()):
            for end in _closing_events(start):
                yield self.renumber(
                    replace(
                        end,
                        run_id=start.run_id,
                        parent_run_id=start.parent_run_id,
                        agent=start.agent,
                    )
                )

    def renumber(self, event: Event) -> Event:
        """Give an event the next `seq`. The last one also gets the earlier workers' usage."""
        self._seq += 1
        if is_last(event):
            event = replace(event, usage=event.usage + self._usage)
        return replace(event, seq=self._seq)


def _closing_events(start: Event) -> Iterator[Event]:
    match start:
        case ModelStarted(manifest):
            model = manifest.destination if manifest else ""
            yield ModelRetried(model, "its worker was lost", 1, 0, discard=True)
            yield ModelFinished(Message("assistant", ""), FinishReason.ABORTED)
        case RoundStarted(round):
            yield RoundFinished(round)
        case RunStarted(session_id):
            yield RunFinished(FinishReason.ABORTED, "", session_id, Usage())
