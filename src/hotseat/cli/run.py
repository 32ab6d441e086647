"""`hotseat run`."""

import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from hotseat.app.toolshed import read_schema
from hotseat.cli.opening import opened
from hotseat.cli.presenter import Presenter
from hotseat.cli.terminal import note
from hotseat.core.errors import InputError
from hotseat.prompt.attachments import Attachment, read_text
from hotseat.sessions.session import Session


def run_once(
    prompt: str,
    name: str | None,
    files: Sequence[Path],
    model: str | None,
    config: Path | None,
    *,
    schema: Path | None,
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
    shape = read_schema(schema) if schema else None
    with (
        opened(name, model, config) as runnable,
        Presenter(runnable, stats=stats, as_json=json, schema=shape) as presenter,
    ):
        return presenter.answer(prompt, attachments, Session())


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
