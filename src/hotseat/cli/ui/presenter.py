"""Runs turns in the terminal: shows their events, asks for approvals, and reports the result."""

import asyncio
import json
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    aclosing,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import replace
from typing import Any, Self, TypeVar

from hotseat.agents.runnable import Runnable
from hotseat.app.decisions import ending_elsewhere
from hotseat.app.project import CliOptions, Project
from hotseat.app.runs import RunRequest, Runs, WarmRequest, stream_run
from hotseat.cli.destination import events_in_server, find_remote_runs
from hotseat.cli.signals import on_stop_signals
from hotseat.cli.ui import approval_prompt
from hotseat.cli.ui.hints import sessions_command, show_pending
from hotseat.cli.ui.progress import ProgressBar
from hotseat.cli.ui.render import EventRenderer
from hotseat.cli.ui.terminal import no_echo, note, redirect_prints, report_error, write
from hotseat.cli.ui.usage import CallUsage, describe_model, show_read_ahead, show_usage
from hotseat.cli.ui.window import WindowUsage
from hotseat.core import background
from hotseat.core.errors import ContextOverflowError, DownloadError, EngineError, HotseatError
from hotseat.core.events import (
    Event,
    FinishReason,
    ModelFinished,
    PromptProgress,
    RunFinished,
    RunWarned,
)
from hotseat.core.model import LoadProgress
from hotseat.host.host import ModelHost
from hotseat.sessions.approvals import PendingCall
from hotseat.sessions.entries import Decision
from hotseat.sessions.session import Session
from hotseat.teams.team import Team

T = TypeVar("T")

EXIT_CODES = {
    FinishReason.COMPLETED: 0,
    FinishReason.FAILED: 1,
    FinishReason.REJECTED: 2,
    FinishReason.PAUSED: 3,
    FinishReason.LENGTH: 4,
    FinishReason.STEP_LIMIT: 4,
    FinishReason.TOKEN_LIMIT: 4,
    FinishReason.TIME_LIMIT: 4,
    FinishReason.CONTEXT_LIMIT: 4,
    FinishReason.LOOP: 4,
    FinishReason.UNABLE: 4,
    FinishReason.GOAL_UNMET: 4,
    FinishReason.INCOMPLETE: 4,
    FinishReason.ABORTED: 130,
}
_NOTHING_TO_RESUME = (
    FinishReason.COMPLETED,
    FinishReason.LENGTH,
    FinishReason.UNABLE,
    FinishReason.GOAL_UNMET,
    FinishReason.REJECTED,
)


class LeftPending(KeyboardInterrupt):
    """Ctrl-C while the terminal asked about a call, or waited for a turn that runs elsewhere."""


class Presenter:
    """Runs a command's turns and shows them, as a context manager that owns the project.

    All runs share one event loop, since an async tool may keep a connection between them.
    """

    def __init__(
        self, options: CliOptions, *, stats: bool, as_json: bool = False, markdown: bool = False
    ) -> None:
        self.window = WindowUsage()
        self._markdown = markdown
        self._bar = ProgressBar()
        self._loop = asyncio.Runner()
        self._options = options
        self.project = Project(options, self._show_load)
        self._is_waiting = False  # for a line from the user
        self._runs: Runs | None = None
        self._stats = stats
        self._as_json = as_json
        self._listed_agents: set[str | None] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._loop.run(self.project.close())
        finally:
            self._loop.close()

    def prepare(self, run_request: RunRequest) -> Runnable:
        """Find the agent or team, and load its models unless a server or cluster will run it."""
        with redirect_prints():
            runnable = self._loop.run(self.project.choose(run_request))
        if self._runs is not (local := self.project.local):  # a server may have come or gone
            self._runs = find_remote_runs(self.project) or local
        if self._runs is local:
            self._load_models(runnable)
        return runnable

    def _load_models(self, runnable: Runnable) -> None:
        for agent in runnable._agents():
            if isinstance(host := agent.model, ModelHost) and not host.loaded:
                survivable = (EngineError, DownloadError) if agent.fallbacks else ()
                # The run will get the same error, and report it as it switches to a fallback.
                with suppress(*survivable):
                    with self._bar:
                        loaded = background.block_on(host.open())
                    note(describe_model(loaded))

    def answer(self, run_request: RunRequest) -> RunFinished:
        """Run a turn to its end, asking the user and resuming each time that it pauses."""
        runnable, attached = (
            self.prepare(run_request),
            any(file.text for file in run_request.attachments),
        )
        structured = runnable._structured or self._loop.run(self._has_schema(run_request))
        renderer = EventRenderer(
            self._bar,
            structured=structured,
            markdown=self._markdown,
            listed_agents=self._listed_agents,
        )
        calls = CallUsage()

        def show(event: Event) -> None:
            calls.record(event)
            self.window.record(event)
            (_print_json if self._as_json else renderer.show)(event)

        with self._bar, closing(renderer):
            while True:
                try:
                    end = self._loop.run(self._follow(run_request, show))
                except asyncio.CancelledError:
                    raise KeyboardInterrupt from None
                try:
                    end, pending, resume = self._decide(end, runnable, show)
                except KeyboardInterrupt:
                    renderer.close()
                    command = sessions_command("resume", end.session_id, self._options)
                    note(f"\nTo go on: {command}", "yellow")
                    raise LeftPending from None
                if not resume:
                    break
                run_request = resume
        self._report(end, pending, calls.in_order())
        overflowed = end.error_type == ContextOverflowError.__name__
        # A team gives its own advice.
        if overflowed and attached and not isinstance(runnable, Team):
            note("A team, even of one agent, can read a long file with `run --in-parts`.", "yellow")
        return end

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run something on the turns' event loop, between two of them."""
        return self._loop.run(work)

    def with_session(self, id: str, work: Callable[[Session], Awaitable[None]]) -> None:
        """Do something with a session between its turns."""

        async def run() -> None:
            await work(await Session(id, store=self.project.store).load())

        self._loop.run(run())

    def warm(self, request: WarmRequest) -> RunFinished:
        """Read ahead with a progress bar. A session must exist, unless files are for it."""

        def show(event: Event) -> None:
            if isinstance(event, PromptProgress):
                self._bar.show("Reading ahead", event.processed, event.total, "tokens")
            elif isinstance(event, RunWarned):
                note(event.text, "yellow")

        if request.session_id is not None and not request.attachments:
            self._loop.run(self.project.usable.find(request.session_id))
        self.prepare(request.turn)
        with self._bar, redirect_prints():
            end = self._loop.run(self._warm(request, _print_json if self._as_json else show))
        if end.error:
            report_error(end.error)
        elif not self._as_json:
            show_read_ahead(end.usage)
        return end

    @contextmanager
    def warming(self, request: WarmRequest, show: Callable[[Event], None]) -> Iterator[None]:
        """Read ahead while the block waits for the user. The turn will report any error."""

        async def warm() -> None:
            with suppress(HotseatError):
                await self._warm(request, show)

        loop = self._loop.get_loop()
        task = loop.create_task(warm())
        thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
        with redirect_prints():
            self._is_waiting = True
            thread.start()
            try:
                yield
            finally:
                loop.call_soon_threadsafe(task.cancel)
                thread.join()
                self._is_waiting = False

    def _show_load(self, progress: LoadProgress) -> None:
        if not self._is_waiting:  # the bar would draw over what is being typed
            self._bar.show_load(progress)

    async def _warm(self, request: WarmRequest, show: Callable[[Event], None]) -> RunFinished:
        assert self._runs
        turn = self.project.addressed(request.turn)
        request = replace(request, agent=turn.agent, take_over=turn.take_over)
        async with aclosing(self._runs.warm(request)) as events:
            async for event in events:
                show(event)
        assert isinstance(event, RunFinished)
        return event

    def _decide(
        self, end: RunFinished, runnable: Runnable, show: Callable[[Event], None]
    ) -> tuple[RunFinished, list[PendingCall], RunRequest | None]:
        """Ask about a paused turn's calls until the user, or somebody elsewhere, has decided.

        Return how the turn stands, the calls that wait, and any request with which it goes on.
        """
        if not (pending := self.wait(self._pending(end))) or self._as_json:
            return end, pending, None
        turn = self.wait(self.project.usable.session_at(end.snapshot_id or end.session_id))
        while pending:
            decisions = self._ask(end, pending, runnable)
            if not self._has_moved_on(end):
                resume = RunRequest(end.session_id, decisions=decisions) if decisions else None
                return end, pending, resume
            note("Decided elsewhere.", "yellow")
            watched = self.wait(self._watch(turn, show))
            end = watched or self._wait_for_end(end, turn)
            shown, pending = pending, self.wait(self._pending(end))
            if watched and not pending:
                return end, [], None
            unchanged = {call.call_id for call in pending if call in shown}
            if decisions := [one for one in decisions if one.call_id in unchanged]:
                return end, pending, RunRequest(end.session_id, decisions=decisions)
        # A resume runs the decided calls or, if that has been done, returns the stored answer.
        goes_on = end.finish_reason in (FinishReason.PAUSED, FinishReason.COMPLETED)
        return end, [], RunRequest(end.session_id) if goes_on else None

    async def _watch(self, turn: Session, show: Callable[[Event], None]) -> RunFinished | None:
        """Show the run in which a server goes on with a turn, if any, and return its end."""
        event = None
        with self._keyboard():
            async with aclosing(events_in_server(self.project, turn)) as events:
                async for event in events:
                    show(event)
        return event if isinstance(event, RunFinished) else None

    def _wait_for_end(self, paused: RunFinished, turn: Session) -> RunFinished:
        with self._bar:
            self._bar.spin("Running elsewhere")
            return self.wait(ending_elsewhere(paused, turn, self.project.store))

    def _keyboard(self) -> AbstractContextManager[None]:
        return no_echo() if self._markdown else nullcontext()

    def _has_moved_on(self, paused: RunFinished) -> bool:
        newest = self.wait(self.project.store.latest(paused.session_id))
        return not newest or newest.id != paused.snapshot_id

    def _ask(
        self, paused: RunFinished, pending: Sequence[PendingCall], runnable: Runnable
    ) -> list[Decision]:
        workspaces = {agent.name: agent.toolset.workspace.root for agent in runnable._agents()}
        return approval_prompt.decide(pending, workspaces, lambda: self._has_moved_on(paused))

    async def _has_schema(self, run_request: RunRequest) -> bool:
        """Whether the turn's output has a schema: its own, or the stored one if it is resumed."""
        if run_request.prompt is not None:
            return run_request.schema is not None
        session = await self.project.usable.session_at(
            run_request.snapshot_id or run_request.session_id
        )
        asked = session._conversation.last_input
        return bool(asked and asked.schema is not None)

    async def _pending(self, end: RunFinished) -> list[PendingCall]:
        if end.finish_reason is not FinishReason.PAUSED:
            return []
        return (await self.project.usable.session_at(end.snapshot_id or end.session_id)).pending

    async def _follow(self, run_request: RunRequest, show: Callable[[Event], None]) -> RunFinished:
        """Show one run's events, and return its last. A stop signal aborts the run."""
        assert self._runs
        stop, run_request = asyncio.Event(), self.project.addressed(run_request)
        event, following = None, asyncio.current_task()
        assert following

        def on_signal() -> None:
            """Abort the run.

            A second signal, or one before the run has begun, also stops waiting, since the server
            or cluster may be down.
            """
            if stop.is_set() or not event:
                following.cancel()
                # Cancel again, to end its wait for the abort.
                following.get_loop().call_later(1, following.cancel)
            stop.set()

        with on_stop_signals(on_signal), redirect_prints(), self._keyboard():
            async with aclosing(stream_run(self._runs, run_request, stop)) as events:
                async for event in events:
                    show(event)
        assert isinstance(event, RunFinished)
        return event

    def _report(
        self, end: RunFinished, pending: Sequence[PendingCall], calls: Sequence[ModelFinished]
    ) -> None:
        """Print the turn's usage, any error, and how to continue."""
        reason = end.finish_reason
        if reason is FinishReason.ABORTED:
            note("Interrupted.", "yellow")
        elif any(call.usage.input_tokens for call in calls) and (self._stats or not self._as_json):
            show_usage(calls, in_full=self._stats)
        if end.error:
            report_error(end.error)
        if reason is FinishReason.INCOMPLETE:
            report_error("the output is incomplete, since a member has no answer")
        if reason is FinishReason.PAUSED:
            show_pending(pending, end.session_id, self._options)
        elif reason is FinishReason.INCOMPLETE:
            resume = sessions_command("resume", end.session_id, self._options)
            note(f"To retry the failed turns that nothing builds on: {resume}", "yellow")
        elif end.snapshot_id and reason not in _NOTHING_TO_RESUME:
            note(f"To go on: {sessions_command('resume', end.session_id, self._options)}", "yellow")


def _print_json(event: Event) -> None:
    write(json.dumps(event.to_dict()) + "\n")
