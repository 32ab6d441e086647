"""Asks the user at the terminal to approve, deny or answer pending tool calls."""

import json
import select
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TextIO
from urllib.parse import urlsplit

from hotseat.cli.ui.changes import print_patch
from hotseat.cli.ui.edit_preview import preview_edit
from hotseat.cli.ui.forms import describe_field, fill_in
from hotseat.cli.ui.terminal import err, escape_invisible, note
from hotseat.sessions.approvals import PendingCall
from hotseat.sessions.entries import Decision

_CHOICES = "[y]es, [a]lways in this session, [n]o, or `n` and a reason: "
_POLL_SECONDS = 0.25


def show(call: PendingCall, workspace: Path | None = None) -> None:
    """Print a pending call in full. Nothing is hidden, since the user must see what would run."""
    if call.question is not None:
        question = call.question.replace("\n", "\n    | ")
        note(f"{call.agent}'s {call.name} ({call.call_id}) asks: {question}", "bold yellow")
        if call.url:
            note(f"  Open this page of {urlsplit(call.url).hostname}, if you trust it:", "none")
            note(f"  {call.url}", "none")
        for name in call.form["properties"] if call.form else ():
            note(f"  {describe_field(call.form or {}, name)}", "none")
        return
    note(f"{call.agent} wants to call {call.name} ({call.call_id})", "bold yellow")
    if patch := preview_edit(call, workspace):
        note(f"  path: {escape_invisible(call.arguments['path'])}", "none")
        print_patch(patch, err)
        return
    for name, value in call.arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines = "\n    | ".join(map(escape_invisible, text.split("\n")))
        note(f"  {escape_invisible(name)}: {lines}", "none")


def decide(
    pending: Sequence[PendingCall], workspaces: Mapping[str, Path], is_stale: Callable[[], bool]
) -> list[Decision]:
    """Ask for a decision about each call. `workspaces` has each agent's folder.

    With no terminal it returns none. After Ctrl-D, or once the question `is_stale`, it returns
    those made so far.
    """
    decisions = []
    always: set[tuple[str, str]] = set()
    with suppress(OSError, EOFError), _keyboard() as keyboard:
        read = partial(_input, keyboard=keyboard, is_stale=is_stale)
        for call in pending:
            covered = (call.agent, call.name) in always and call.question is None
            if not covered:
                _discard_typed(keyboard)  # before the call was shown
                show(call, workspaces.get(call.agent))
            decisions.append(decision := call.approve() if covered else _ask(call, read))
            if decision.kind == "always":
                always.add((call.agent, call.name))
    return decisions


def _keyboard() -> AbstractContextManager[TextIO]:
    """The stream to read answers from: stdin, or the terminal itself if stdin is piped."""
    if not err.file.isatty():
        raise EOFError
    return nullcontext(sys.stdin) if sys.stdin and sys.stdin.isatty() else Path("/dev/tty").open()


def _discard_typed(keyboard: TextIO) -> None:
    if sys.platform != "win32":
        import termios

        termios.tcflush(keyboard, termios.TCIFLUSH)


def _ask(call: PendingCall, read: Callable[[str], str]) -> Decision:
    if call.form:
        return fill_in(call, read)
    if call.question is not None:
        return call.answer(read("Answer: "))
    while True:
        word, _, reason = read(f"Allow it? {_CHOICES}").partition(" ")
        match word.lower().rstrip(",:"), reason:
            case "y" | "yes", "":
                return call.approve()
            case "a" | "always", "":
                return call.approve(always=True)
            case "n" | "no", _:
                return call.deny(reason.strip())


def _input(prompt: str, keyboard: TextIO, is_stale: Callable[[], bool]) -> str:
    note(prompt, "bold", end="")
    while not _has_input(keyboard):
        if is_stale():
            _discard_typed(keyboard)  # half an answer must not begin the next message
            note("")
            raise EOFError
    if not (line := keyboard.readline()):
        note("")
        raise EOFError
    return line.strip()


def _has_input(keyboard: TextIO) -> bool:
    """Wait briefly for a line or, on Windows, for its first key."""
    if sys.platform == "win32":
        import msvcrt
        import time

        time.sleep(_POLL_SECONDS)
        return msvcrt.kbhit()
    return bool(select.select([keyboard], [], [], _POLL_SECONDS)[0])
