"""The diff that a pending call of `edit_file` or `write_file` asks for."""

import difflib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hotseat.sessions.approvals import PendingCall

_MAX_BYTES = 256 << 10
_PARAMETERS = {"edit_file": {"path", "old_text", "new_text"}, "write_file": {"path", "content"}}


def preview_edit(call: PendingCall, workspace: Path | None) -> list[str] | None:
    """The lines of a diff, or None if the call is no edit, or its arguments say it better.

    An edit is shown in its file if `old_text` is there exactly once, and otherwise on its own.
    """
    given = call.arguments
    if given.keys() != _PARAMETERS.get(call.name) or {*map(type, given.values())} != {str}:
        return None
    present = _present_text(workspace, given["path"]) if workspace else None
    if call.name == "write_file":
        return None if present is None else [*_diff(present, given["content"])] or None
    old, new = given["old_text"], given["new_text"]
    if present and old and present.count(old) == 1:
        return [*_diff(present, present.replace(old, new))] or None
    whole = old.count("\n") + new.count("\n") + 1
    return [*_diff(f"{old}\n", f"{new}\n", whole)][1:] or None  # its line numbers are not known


def _present_text(workspace: Path, path: str) -> str | None:
    """A workspace's file, which is empty if it is new. None if it is not to be shown."""
    from hotseat.tools.sandbox.secrets import has_secret_name

    with suppress(OSError, ValueError, RuntimeError):
        file = (workspace / path).resolve()
        if file.is_relative_to(workspace) and not has_secret_name(str(file)):
            if not file.exists():
                return ""
            if file.is_file() and file.stat().st_size <= _MAX_BYTES:
                return file.read_text("utf-8-sig")
    return None


def _diff(old: str, new: str, context: int = 3) -> Iterator[str]:
    lines = difflib.unified_diff(_lines(old), _lines(new), n=context)
    for line in [*lines][2:]:
        yield line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


def _lines(text: str) -> list[str]:
    *ended, last = text.split("\n")
    return [f"{line}\n" for line in ended] + ([last] if last else [])
