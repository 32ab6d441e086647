"""Asks the person at the terminal about calls that wait."""

import json
import sys
from collections.abc import Sequence

from hotseat.cli.terminal import err, note, visible
from hotseat.sessions.log import Decision
from hotseat.sessions.pending import Pending

_CHOICES = "[y]es, [a]lways in this session, [n]o, or `n` and a reason: "


def can_ask() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty() and err.file.isatty()


def show(call: Pending) -> None:
    """Nothing is left out or hidden: a person must see just what would run."""
    if call.question is not None:
        note(f"{call.agent}'s {call.name} asks: {call.question}", "bold yellow")
        return
    note(f"{call.agent} wants to call {call.name}", "bold yellow")
    for name, value in call.arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines = "\n    | ".join(map(visible, text.split("\n")))
        note(f"  {visible(name)}: {lines}", "none")


def decide(pending: Sequence[Pending]) -> list[Decision]:
    """Ctrl-D leaves the rest undecided."""
    decisions = []
    always: set[str] = set()
    try:
        for call in pending:
            covered = call.name in always and call.question is None
            decisions.append(decision := call.approve() if covered else _ask(call))
            if decision.kind == "always":
                always.add(call.name)
    except EOFError:
        note("")
    return decisions


def _ask(call: Pending) -> Decision:
    _discard_typeahead()
    show(call)
    if call.question is not None:
        return call.answer(_input("Answer: "))
    while True:
        word, _, reason = _input(f"Allow it? {_CHOICES}").partition(" ")
        match word.lower().rstrip(",:"), reason:
            case "y" | "yes", "":
                return call.approve()
            case "a" | "always", "":
                return call.approve(always=True)
            case "n" | "no", _:
                return call.deny(reason.strip())


def _input(prompt: str) -> str:
    note(prompt, "bold", end="")
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()


def _discard_typeahead() -> None:
    """What was typed before a call was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
