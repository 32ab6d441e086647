"""`hotseat run`."""

import asyncio
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from hotseat.agents.result import Result
from hotseat.agents.run import Run
from hotseat.cli.bars import Bar
from hotseat.cli.opening import opened
from hotseat.cli.terminal import note, report_error
from hotseat.cli.views import Answers, show_usage
from hotseat.core.errors import InputError
from hotseat.core.events import Event, FinishReason
from hotseat.prompt.attachments import Attachment, read_text

EXIT_CODES = {
    FinishReason.COMPLETED: 0,
    FinishReason.FAILED: 1,
    FinishReason.REJECTED: 2,
    FinishReason.LENGTH: 4,
    FinishReason.ABORTED: 130,
}


def run_once(
    prompt: str,
    name: str | None,
    files: Sequence[Path],
    model: str | None,
    config: Path | None,
    *,
    stats: bool,
    json: bool,
) -> int:
    if files and os.path.isfile(prompt):  # noqa: PTH113  (Path raises on a long prompt)
        raise InputError(f"{prompt} is a file, not a prompt: give each file its own -f")
    attachments = [Attachment.read(file) for file in files]
    if piped := _piped_input():
        if prompt:
            attachments.append(Attachment("stdin", piped))
        else:
            prompt = piped
    if not prompt.strip() and not attachments:
        raise InputError('there is nothing to ask: try `hotseat run "PROMPT"`, or pipe one in')
    with opened(name, model, config) as runnable:
        run = runnable.stream(prompt, attachments=attachments)
        return EXIT_CODES[present(run, stats=stats, as_json=json).finish_reason]


def present(run: Run, *, stats: bool, as_json: bool = False) -> Result:
    """Show a run from start to end. Ctrl-C aborts it, which is an ending like any other."""
    with Bar() as bar:
        asyncio.run(_follow(run, _print_json if as_json else Answers(bar).show))
    result = run.result
    if result.finish_reason is FinishReason.ABORTED:
        note("Interrupted.", "yellow")
    elif result.usage.input_tokens and (stats or not as_json):
        show_usage(result.model_calls, in_full=stats)
    if result.error:
        report_error(result.error)
    return result


async def _follow(run: Run, show: Callable[[Event], None]) -> None:
    loop = asyncio.get_running_loop()
    previous = {
        number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(run.abort))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        async with run:
            async for event in run:
                show(event)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _print_json(event: Event) -> None:
    print(json.dumps(event.to_dict()), flush=True)


def _piped_input() -> str:
    if not sys.stdin or sys.stdin.isatty():
        return ""
    reminder = threading.Timer(3, note, ["Waiting for the end of piped input"])
    reminder.start()
    try:
        text = read_text(sys.stdin.buffer, "the piped input")
    finally:
        reminder.cancel()
    return text if text.strip() else ""
