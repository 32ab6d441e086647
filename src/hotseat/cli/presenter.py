"""Takes a prompt to its end in a terminal, however often it pauses for the person there."""

import asyncio
import json
import signal
from collections.abc import Callable, Sequence
from typing import Self

from hotseat.agents.result import Result
from hotseat.agents.run import Run, Runnable
from hotseat.cli import asking
from hotseat.cli.bars import Bar
from hotseat.cli.terminal import note, prints_aside, report_error, write
from hotseat.cli.usage import show_usage
from hotseat.cli.views import Answers
from hotseat.core.events import Event, FinishReason, ModelFinished
from hotseat.core.messages import Json
from hotseat.prompt.attachments import Attachment
from hotseat.sessions.session import Session

EXIT_CODES = {
    FinishReason.COMPLETED: 0,
    FinishReason.FAILED: 1,
    FinishReason.REJECTED: 2,
    FinishReason.PAUSED: 3,
    FinishReason.LENGTH: 4,
    FinishReason.STEP_LIMIT: 4,
    FinishReason.TOKEN_LIMIT: 4,
    FinishReason.TIME_LIMIT: 4,
    FinishReason.LOOP: 4,
    FinishReason.UNABLE: 4,
    FinishReason.ABORTED: 130,
}


class Presenter:
    """All runs share one event loop, since an async tool may keep a connection between them."""

    def __init__(
        self, runnable: Runnable, *, stats: bool, as_json: bool = False, schema: Json | None = None
    ) -> None:
        self._runnable = runnable
        self._stats = stats
        self._as_json = as_json
        self._schema = schema
        self._loop = asyncio.Runner()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.close()

    def answer(self, prompt: str, attachments: Sequence[Attachment], session: Session) -> int:
        """Returns the exit code."""
        stream = self._runnable.stream
        with Bar() as bar:
            view = Answers(bar, structured=self._schema is not None or self._runnable._structured)
            show = _print_json if self._as_json else view.show
            run = stream(prompt, attachments=attachments, session=session, output=self._schema)
            results = [self._loop.run(_follow(run, show))]
            while results[-1].finish_reason is FinishReason.PAUSED and not self._as_json:
                if not (asking.can_ask() and (decisions := asking.decide(session.pending))):
                    break
                results.append(self._loop.run(_follow(stream(decisions, session=session), show)))
        self._report(results[-1], [call for result in results for call in result.model_calls])
        return EXIT_CODES[results[-1].finish_reason]

    def _report(self, result: Result, calls: Sequence[ModelFinished]) -> None:
        if result.finish_reason is FinishReason.ABORTED:
            note("Interrupted.", "yellow")
        elif any(call.usage.input_tokens for call in calls) and (self._stats or not self._as_json):
            show_usage(calls, in_full=self._stats)
        if result.finish_reason is FinishReason.PAUSED:
            for call in result.pending:
                asking.show(call)
            note(
                "Paused: run this in a terminal to be asked, or list the tool under `allow`.",
                "yellow",
            )
        if result.error:
            report_error(result.error)


async def _follow(run: Run, show: Callable[[Event], None]) -> Result:
    loop = asyncio.get_running_loop()
    previous = {
        number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(run.abort))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        with prints_aside():
            async with run:
                async for event in run:
                    show(event)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return run.result


def _print_json(event: Event) -> None:
    write(json.dumps(event.to_dict()) + "\n")
