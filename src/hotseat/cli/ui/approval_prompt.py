"""Asks the user at the terminal to approve, deny or answer pending tool calls."""

import json
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TextIO
from urllib.parse import urlsplit

from hotseat.cli.ui.forms import describe_field, fill_in
from hotseat.cli.ui.terminal import err, escape_invisible, note
from hotseat.sessions.approvals import PendingCall
from hotseat.sessions.entries import Decision

_CHOICES = "[y]es, [a]lways in this session, [n]o, or `n` and a reason: "


def show(call: PendingCall) -> None:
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
    for name, value in call.arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines = "\n    | ".join(map(escape_invisible, text.split("\n")))
        note(f"  {escape_invisible(name)}: {lines}", "none")


def decide(pending: Sequence[PendingCall]) -> list[Decision]:
    """Ask for a decision about each call.

    With no terminal it returns none, and after Ctrl-D it returns those made so far.
    """
    decisions = []
    always: set[tuple[str, str]] = set()
    with suppress(OSError, EOFError), _keyboard() as keyboard:
        for call in pending:
            covered = (call.agent, call.name) in always and call.question is None
            decisions.append(decision := call.approve() if covered else _ask(call, keyboard))
            if decision.kind == "always":
                always.add((call.agent, call.name))
    return decisions


def _keyboard() -> AbstractContextManager[TextIO]:
    """The stream to read answers from: stdin, or the terminal itself if stdin is piped."""
    if not err.file.isatty():
        raise EOFError
    return nullcontext(sys.stdin) if sys.stdin and sys.stdin.isatty() else Path("/dev/tty").open()


def _ask(call: PendingCall, keyboard: TextIO) -> Decision:
    if sys.platform != "win32":  # discard anything typed before the call was shown
        import termios

        termios.tcflush(keyboard, termios.TCIFLUSH)
    show(call)
    if call.form:
        return fill_in(call, partial(_input, keyboard=keyboard))
    if call.question is not None:
        return call.answer(_input("Answer: ", keyboard))
    while True:
        word, _, reason = _input(f"Allow it? {_CHOICES}", keyboard).partition(" ")
        match word.lower().rstrip(",:"), reason:
            case "y" | "yes", "":
                return call.approve()
            case "a" | "always", "":
                return call.approve(always=True)
            case "n" | "no", _:
                return call.deny(reason.strip())


def _input(prompt: str, keyboard: TextIO) -> str:
    note(prompt, "bold", end="")
    if not (line := keyboard.readline()):
        note("")
        raise EOFError
    return line.strip()
