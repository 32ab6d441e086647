"""Has the user at the terminal fill in the form of an MCP server's question."""

import json
from collections.abc import Callable
from typing import Any

from hotseat.cli.ui.terminal import escape_invisible, note
from hotseat.core.errors import InputError
from hotseat.core.messages import Json
from hotseat.sessions.approvals import PendingCall
from hotseat.sessions.entries import Decision
from hotseat.sessions.forms import checked_field, choices

_KINDS = {"boolean": "yes or no", "integer": "a whole number", "number": "a number"}


def describe_field(form: Json, name: str) -> str:
    """One line that says what a field is for, and what it takes."""
    field = form["properties"][name]
    takes = [field.get("format") or _KINDS.get(field["type"], "")]
    if labels := choices(field).values():
        takes.append(f"{'any' if field['type'] == 'array' else 'one'} of {', '.join(labels)}")
    if "default" in field:
        takes.append(f"by default {json.dumps(field['default'], ensure_ascii=False)}")
    elif name not in form["required"]:
        takes.append("optional")
    about = field.get("description", field["title"])
    notes = "; ".join(filter(None, takes))
    return escape_invisible(f"{name}: {about}{f' ({notes})' if notes else ''}")


def fill_in(call: PendingCall, read: Callable[[str], str]) -> Decision:
    """Ask whether to answer, then for each field, and then whether to send the answers."""
    form = call.form or {}
    if not form["properties"]:
        question = "Have you done so?" if call.url else "Go on?"
        return _confirm(call, read, question) or call.answer({})
    if declined := _confirm(call, read, "Answer it?"):
        return declined
    while True:
        values = {name: _read_field(form, name, read) for name in form["properties"]}
        while True:
            match read("Send it? [y]es, [e]nter it again, or [n]o: ").lower():
                case "y" | "yes":
                    return call.answer(values)
                case "n" | "no":
                    return call.deny()
                case "e":
                    break


def _confirm(call: PendingCall, read: Callable[[str], str], question: str) -> Decision | None:
    """The decision to decline, or None to go on."""
    while True:
        word, _, reason = read(f"{question} [y]es, [n]o, or `n` and a reason: ").partition(" ")
        match word.lower().rstrip(",:"), reason:
            case "y" | "yes", "":
                return None
            case "n" | "no", _:
                return call.deny(reason.strip())


def _read_field(form: Json, name: str, read: Callable[[str], str]) -> Any:
    while True:
        try:
            return checked_field(form, name, read(f"{name}: ") or None)
        except InputError as error:
            note(str(error), "yellow")
