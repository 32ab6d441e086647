"""Builds the commands that the user can paste to continue a session."""

import shlex
from collections.abc import Sequence

from hotseat.app.project import CliOptions
from hotseat.cli.ui import approval_prompt
from hotseat.cli.ui.terminal import note
from hotseat.sessions.approvals import PendingCall


def sessions_command(verb: str, session_id: str, options: CliOptions, *more: str) -> str:
    """A `hotseat sessions` command line. Flags go in `verb`, since none may follow `--`."""
    dashes = ["--"] if any(word.startswith("-") for word in (session_id, *more)) else []
    arguments = shlex.join([*_config_flag(options), *dashes, session_id, *more])
    return f"hotseat sessions {verb} {arguments}"


def continue_command(verb: str, session_id: str, options: CliOptions) -> str:
    """A `hotseat run` or `hotseat chat` command line that continues the session."""
    return shlex.join(["hotseat", verb, *_config_flag(options), f"--session={session_id}"])


def _config_flag(options: CliOptions) -> list[str]:
    return ["--config", str(options.config)] if options.config else []


def show_pending(pending: Sequence[PendingCall], session_id: str, options: CliOptions) -> None:
    """Print each pending call with the command that decides it, and then how to resume."""
    for call in pending:
        approval_prompt.show(call)
        # Each command names its call, so that pasting it later cannot decide a different one.
        if call.question is None:
            approve = sessions_command("approve", session_id, options, call.call_id)
            note(f"To allow it: {approve}, or else `deny`", "yellow")
        else:
            text = "TEXT" if not call.form else "JSON" if call.form["properties"] else "yes"
            answer = sessions_command("answer", session_id, options, text, call.call_id)
            note(f"To answer: {answer}{', or else `deny`' if call.form else ''}", "yellow")
    note(
        f"{'Then' if pending else 'To go on'}: {sessions_command('resume', session_id, options)}",
        "yellow",
    )
