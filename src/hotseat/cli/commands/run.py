"""`hotseat run`: runs one turn, in the foreground or detached."""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hotseat.app.detach import start_detached
from hotseat.app.project import CliOptions, Project, read_files
from hotseat.app.runs import RunRequest
from hotseat.app.tool_loader import read_schema
from hotseat.cli.destination import find_remote_runs
from hotseat.cli.ui.hints import continue_command, sessions_command
from hotseat.cli.ui.presenter import EXIT_CODES, Presenter
from hotseat.cli.ui.terminal import note, write
from hotseat.core.errors import InputError
from hotseat.core.events import FinishReason
from hotseat.core.messages import Json
from hotseat.prompt.attachments import Attachment, read_stream
from hotseat.sessions.session import new_session_id


def build_run_request(
    options: CliOptions,
    prompt: str,
    files: Sequence[Path],
    session: str | None,
    schema: Path | None,
    default: str = "",
) -> RunRequest:
    """Build a turn's request from the command's arguments and any piped input."""
    if files and os.path.isfile(prompt):  # noqa: PTH113  (Path raises on a long prompt)
        raise InputError(f"{prompt} is a file, not a prompt: give each file its own -f")
    # "-" is accepted, though piped input is read without it.
    prompt = "" if prompt == "-" else prompt
    attachments = read_files([file for file in files if file != Path("-")], options)
    if piped := _piped_input():
        if prompt:
            attachments.append(Attachment("stdin", piped))
        else:
            prompt = piped
    prompt = prompt or default
    if not prompt.strip() and not attachments:
        raise InputError('there is nothing to ask: try `hotseat run "PROMPT"`, or pipe one in')
    output_schema = read_schema(schema) if schema else None
    session = new_session_id() if session is None else session
    return RunRequest(session, prompt=prompt, attachments=attachments, schema=output_schema)


def run_turn(
    options: CliOptions, run_request: RunRequest, *, detach: bool, stats: bool, as_json: bool
) -> int:
    """Run a turn, or start it detached, and return the exit code."""
    if detach:
        started = asyncio.run(_start_remotely(options, run_request)) or start_detached(
            options, run_request
        )
        write((json.dumps(started) if as_json else run_request.session_id) + "\n")
        show = sessions_command("show --wait", run_request.session_id, options)
        note(f"To see how it went: {show}")
        return 0
    with Presenter(options, stats=stats, as_json=as_json) as presenter:
        result = presenter.answer(run_request)
        if result.finish_reason in (FinishReason.COMPLETED, FinishReason.LENGTH) and not as_json:
            note(f"To continue: {continue_command('run', run_request.session_id, options)} PROMPT")
        return EXIT_CODES[result.finish_reason]


async def _start_remotely(options: CliOptions, run_request: RunRequest) -> Json | None:
    """Start the turn in a running server or cluster, if any, and return its `run_started` event."""
    async with Project(options) as project:
        run_request = await project.assign(replace(run_request, detach=True))
        return (
            (await runs.start(run_request)).to_dict()
            if (runs := find_remote_runs(project))
            else None
        )


def _piped_input() -> str:
    if not sys.stdin or sys.stdin.isatty():
        return ""
    reminder = threading.Timer(3, note, ["Waiting for the end of piped input"])
    reminder.start()
    try:
        text = read_stream(sys.stdin.buffer, "the piped input")
    finally:
        reminder.cancel()
    return text if text.strip() else ""
