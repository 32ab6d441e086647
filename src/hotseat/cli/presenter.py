"""Takes a turn to its end in a terminal, however often it pauses for the person there."""

import asyncio
import json
import shlex
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from hotseat.agents.result import Result
from hotseat.agents.runnable import Runnable
from hotseat.app.runs import Choices, Runs, Task
from hotseat.cli import asking
from hotseat.cli.bars import Bar
from hotseat.cli.terminal import note, prints_aside, report_error, write
from hotseat.cli.usage import show_usage
from hotseat.cli.views import Answers
from hotseat.core import background
from hotseat.core.errors import DownloadError, EngineError
from hotseat.core.events import Event, FinishReason, ModelFinished
from hotseat.host.host import ModelHost
from hotseat.host.loading import LoadedModel
from hotseat.sessions.entries import Decision
from hotseat.sessions.pending import Pending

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
    FinishReason.ABORTED: 130,
}
_STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_NOTHING_TO_RESUME = (
    FinishReason.COMPLETED,
    FinishReason.LENGTH,
    FinishReason.UNABLE,
    FinishReason.REJECTED,
)


class Presenter:
    """All runs share one event loop, since an async tool may keep a connection between them."""

    def __init__(self, choices: Choices, *, stats: bool, as_json: bool = False) -> None:
        self._bar = Bar()
        self._loop = asyncio.Runner()
        self._runs = Runs(choices, self._bar.show_load)
        self._stats = stats
        self._as_json = as_json
        self._told: set[str | None] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            background.block_on(self._runs.close())
        finally:
            self._loop.close()

    def prepare(self, task: Task) -> Runnable:
        """Find the agent or team, and load its models."""
        with prints_aside():
            runnable = self._loop.run(self._runs.choose(task))
        for agent in runnable._agents():
            if isinstance(host := agent.model, ModelHost) and not host.loaded:
                survivable = (EngineError, DownloadError) if agent.fallbacks else ()
                with suppress(*survivable):  # the run will meet it again, and say so as it switches
                    with self._bar:
                        loaded = background.block_on(host.open())
                    note(_describe(loaded))
        return runnable

    def answer(self, task: Task) -> Result:
        structured = self.prepare(task)._structured or self._loop.run(self._has_schema(task))
        view = Answers(self._bar, structured=structured, told=self._told)
        results: list[Result] = []
        with self._bar:
            while True:
                result = self._loop.run(
                    self._follow(task, _print_json if self._as_json else view.show)
                )
                results.append(result)
                asks = result.finish_reason is FinishReason.PAUSED and not self._as_json
                if not (asks and (decisions := self._ask(result))):
                    break
                task = Task(task.session_id, decisions=decisions)
        self._report(result, [call for result in results for call in result.model_calls])
        return result

    def _ask(self, paused: Result) -> list[Decision]:
        try:
            return asking.decide(paused.pending)
        except KeyboardInterrupt:
            note(
                f"\nTo go on: {command('resume', paused.session.id, self._runs.choices)}", "yellow"
            )
            raise

    async def _has_schema(self, task: Task) -> bool:
        if task.prompt is not None:
            return task.schema is not None
        session = await self._runs.read(await self._runs.find(task.snapshot_id or task.session_id))
        return bool((asked := session.log.asked) and asked.schema is not None)

    async def _follow(self, task: Task, show: Callable[[Event], None]) -> Result:
        run, loop = await self._runs.start(task), asyncio.get_running_loop()
        stop = lambda *_: loop.call_soon_threadsafe(run.abort)  # noqa: E731
        heeded = [number for number in _STOPS if signal.getsignal(number) is not signal.SIG_IGN]
        previous = {number: signal.signal(number, stop) for number in heeded}
        try:
            with prints_aside():
                async with run:
                    async for event in run:
                        show(event)
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
        return run.result

    def _report(self, result: Result, calls: Sequence[ModelFinished]) -> None:
        reason = result.finish_reason
        if reason is FinishReason.ABORTED:
            note("Interrupted.", "yellow")
        elif any(call.usage.input_tokens for call in calls) and (self._stats or not self._as_json):
            show_usage(calls, in_full=self._stats)
        if result.error:
            report_error(result.error)
        if reason is FinishReason.PAUSED:
            show_pending(result.pending, result.session.id, self._runs.choices)
        elif result.snapshot_id and reason not in _NOTHING_TO_RESUME:
            note(f"To go on: {command('resume', result.session.id, self._runs.choices)}", "yellow")


def command(verb: str, session_id: str, choices: Choices, *more: str) -> str:
    """A `hotseat sessions` command to paste."""
    dashes = ["--"] if session_id.startswith("-") else []
    return shlex.join(["hotseat", "sessions", verb, *_config(choices), *dashes, session_id, *more])


def continuation(verb: str, session_id: str, choices: Choices) -> str:
    return shlex.join(["hotseat", verb, *_config(choices), f"--session={session_id}"])


def _config(choices: Choices) -> list[str]:
    return ["--config", str(choices.config)] if choices.config else []


def show_pending(pending: Sequence[Pending], session_id: str, choices: Choices) -> None:
    for call in pending:
        asking.show(call)
    if any(call.question is None for call in pending):
        note(f"To allow it: {command('approve', session_id, choices)}, or else `deny`", "yellow")
    if any(call.question is not None for call in pending):
        note(f"To answer: {command('answer', session_id, choices, 'TEXT')}", "yellow")
    note(f"{'Then' if pending else 'To go on'}: {command('resume', session_id, choices)}", "yellow")


def _describe(model: LoadedModel) -> str:
    return (
        f"{Path(model.source).name} on {model.device}: "
        f"{model.offloaded_layers} of {model.layers} layers offloaded, "
        f"{model.slots} {'slot' if model.slots == 1 else 'slots'} of {model.context:,} tokens"
    )


def _print_json(event: Event) -> None:
    write(json.dumps(event.to_dict()) + "\n")
