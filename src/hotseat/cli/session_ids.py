"""Finds the session that a command means by `--continue`, or by the beginning of an id.

A beginning may also be meant as a name of its own: `job1` beside `job10`. Where that mistake would
send a prompt to another conversation or delete one, only a long beginning of a generated id counts.
"""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from hotseat.app.project import CliOptions, Project
from hotseat.cli.ui.terminal import note, warn
from hotseat.core.errors import InputError, NotFoundError
from hotseat.sessions.session import is_generated_id
from hotseat.sessions.snapshot import Snapshot

_CERTAIN = 6  # characters of a generated id, which no chosen name shares by chance
_DOUBTFUL = 4
_LISTED = 10


def full_id(config: Path | None, given: str) -> str:
    """The id of the one session that begins with `given`, or else `given` itself."""
    if not (candidates := _candidates(config, given)):
        return given
    note(f"Session {_described(found := _only(given, candidates))}")
    return found.session_id


def id_to_delete(config: Path | None, given: str) -> str:
    """Like `full_id`, but ask first about a beginning that may be a name of its own."""
    if not (candidates := _candidates(config, given)):
        return given
    found = _only(given, candidates)
    if len(given) >= _CERTAIN and is_generated_id(found.session_id):
        return found.session_id
    if not (sys.stdin and sys.stdin.isatty()):
        raise NotFoundError(
            f"there is no session `{given}`, and nothing was deleted. To delete "
            f"{_described(found)}, give its whole id"
        )
    if not _confirm(f"Delete {_described(found)}?"):
        raise InputError("nothing was deleted")
    return found.session_id


def session_to_run(config: Path | None, given: str | None, *, latest: bool = False) -> str | None:
    """The session that `--session` or `--continue` names, which may be new. None without either."""
    if latest and given is not None:
        raise InputError("give either --continue or --session, not both")
    if latest:
        found = asyncio.run(_latest(config))
    elif given is None or not (candidates := _candidates(config, given)):
        return given
    else:
        generated = [one for one in candidates if is_generated_id(one.session_id)]
        if not generated or len(given) < _DOUBTFUL:
            warn(f"`{given}` is a new session, and not {_described(candidates[0])}")
            return given
        found = _only(given, candidates)
        if len(given) < _CERTAIN:
            raise InputError(
                f"`{given}` may be a new name, or the beginning of {_described(found)}: give at "
                f"least {_CERTAIN} characters of that id, or choose another name"
            )
    note(f"Continuing {_described(found)}")
    return found.session_id


async def _latest(config: Path | None) -> Snapshot:
    async with Project(CliOptions(config)) as project:
        if found := await project.own.latest_run_with(project.local.origin.file):
            return found
    raise NotFoundError(
        "there is no session to continue here: leave out --continue to begin one, or give "
        "--session an id from `hotseat sessions list --all`"
    )


def _candidates(config: Path | None, given: str) -> list[Snapshot]:
    async def find() -> list[Snapshot]:
        async with Project(CliOptions(config)) as project:
            return await project.own.abbreviated(given, _LISTED + 1)

    return asyncio.run(find())


def _only(given: str, candidates: Sequence[Snapshot]) -> Snapshot:
    if len(candidates) == 1:
        return candidates[0]
    lines = [*map(_described, candidates[:_LISTED]), *(["..."] if candidates[_LISTED:] else [])]
    raise InputError(
        "\n  ".join([f"several sessions begin with `{given}`: give more of one", *lines])
    )


def _described(snapshot: Snapshot) -> str:
    return f'{snapshot.session_id} "{snapshot.title}"' if snapshot.title else snapshot.session_id


def _confirm(question: str) -> bool:
    try:
        return click.confirm(question, err=True)
    except click.Abort:  # Ctrl-C or Ctrl-D
        note("")
        return False
