"""Declares the subcommands of `hotseat sessions`. Their work is in `commands/sessions.py`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hotseat.cli import flags
from hotseat.cli.startup import uses_a_model

if TYPE_CHECKING:
    from hotseat.checkpoints.restore import OnConflict

_id = click.argument("id", shell_complete=flags.complete_session)
_call = click.argument("call", required=False)
_on_conflict = click.option(
    "--on-conflict",
    type=click.Choice(["stop", "keep", "overwrite"], case_sensitive=False),
    default="stop",
    help="What to do about a file that you have edited since.",
)
_POINT = click.IntRange(min=0)


@click.group(invoke_without_command=True)
@click.pass_context
def sessions(context: click.Context) -> None:
    """Inspect and steer stored sessions.

    An ID may be cut short, as long as only one session's begins so.

    To go back to an earlier turn, give show, diff, resume, fork or export the ID of its snapshot.
    """
    if not context.invoked_subcommand:
        context.invoke(list_)


@sessions.command("list")
@click.option(
    "--search",
    type=flags.NAME,
    metavar="WORDS",
    help="Only those with all of these words in their titles, prompts and replies.",
)
@click.option("--limit", type=flags.COUNT, metavar="N", default=50, help="How many to list.")
@click.option("--all", "all_projects", is_flag=True, help="List other projects' sessions too.")
@flags.config
@flags.json
def list_(
    search: str | None, limit: int, all_projects: bool, config: Path | None, as_json: bool
) -> None:
    """List this project's sessions, the most recently written first."""
    from hotseat.cli.commands.sessions import list_sessions

    list_sessions(config, search, limit, all_projects=all_projects, as_json=as_json)


@sessions.command
@_id
@click.option("--wait", is_flag=True, help="First wait until it has ended, and exit as it did.")
@flags.config
@flags.json
def show(id: str, wait: bool, config: Path | None, as_json: bool) -> int:
    """Show a session's status, messages and snapshots."""
    from hotseat.cli.commands.sessions import show_session

    return show_session(config, id, wait=wait, as_json=as_json)


@sessions.command
@_id
@flags.model
@flags.config
@flags.detach
@flags.stats
@flags.json
@uses_a_model
def resume(
    id: str, model: str | None, config: Path | None, detach: bool, stats: bool, as_json: bool
) -> int:
    """Carry on with a turn that was paused, cut short or failed."""
    from hotseat.app.project import CliOptions
    from hotseat.cli.commands.run import run_turn
    from hotseat.cli.commands.sessions import resume_request

    run_request = resume_request(config, id)
    return run_turn(
        CliOptions(config, model=model), run_request, detach=detach, stats=stats, as_json=as_json
    )


@sessions.command
@_id
@_call
@click.option("--always", is_flag=True, help="Ask no more about that agent's tool in this session.")
@flags.config
def approve(id: str, call: str | None, always: bool, config: Path | None) -> None:
    """Record that one pending call may run, or all. `resume` then acts on it."""
    from hotseat.app.decisions import DecisionRequest
    from hotseat.cli.commands.sessions import decide

    decide(config, id, DecisionRequest.approve(call, always=always))


@sessions.command
@_id
@_call
@click.option(
    "--reason",
    type=flags.NAME,
    metavar="TEXT",
    default="",
    show_default=False,
    help="What the model is told.",
)
@flags.config
def deny(id: str, call: str | None, reason: str, config: Path | None) -> None:
    """Record that one pending call may not run, or that none may."""
    from hotseat.app.decisions import DecisionRequest
    from hotseat.cli.commands.sessions import decide

    decide(config, id, DecisionRequest.deny(call, reason))


@sessions.command
@_id
@click.argument("text")
@_call
@flags.config
def answer(id: str, text: str, call: str | None, config: Path | None) -> None:
    """Record the answer to one call's question, or to all."""
    from hotseat.app.decisions import DecisionRequest
    from hotseat.cli.commands.sessions import decide

    decide(config, id, DecisionRequest.answer(call, text))


@sessions.command
@_id
@flags.config
def abort(id: str, config: Path | None) -> None:
    """Stop a running turn, in whichever process. It prints the status that the turn had."""
    from hotseat.cli.commands.sessions import abort_session

    abort_session(config, id)


@sessions.command
@_id
@click.option("--turn", type=flags.COUNT, metavar="N", help="Only this turn. The first is 1.")
@click.option("--names", is_flag=True, help="List the files, in place of the patch.")
@flags.config
def diff(id: str, turn: int | None, names: bool, config: Path | None) -> None:
    """Show what a session has changed in the files, as a patch for `git apply`."""
    from hotseat.cli.commands.sessions import diff_session

    diff_session(config, id, turn, names=names)


@sessions.command
@_id
@click.option("--to-turn", type=_POINT, metavar="N", help="Go back only to the end of this turn.")
@click.option(
    "--to-checkpoint", type=_POINT, metavar="N", help="Go back to a checkpoint that a report names."
)
@_on_conflict
@flags.config
def undo(
    id: str,
    to_turn: int | None,
    to_checkpoint: int | None,
    on_conflict: "OnConflict",
    config: Path | None,
) -> int:
    """Put the files back as they were before the session changed them."""
    from hotseat.cli.commands.sessions import undo_session

    return undo_session(config, id, to_turn, to_checkpoint, on_conflict)


@sessions.command
@_id
@_on_conflict
@flags.config
def redo(id: str, on_conflict: "OnConflict", config: Path | None) -> int:
    """Take back the last undo."""
    from hotseat.cli.commands.sessions import redo_session

    return redo_session(config, id, on_conflict)


@sessions.command
@_id
@click.argument("title")
@flags.config
def rename(id: str, title: str, config: Path | None) -> None:
    """Change a session's title. Its id stays."""
    from hotseat.cli.commands.sessions import rename_session

    rename_session(config, id, title)


@sessions.command
@_id
@click.argument("new_id", required=False)
@flags.config
def fork(id: str, new_id: str | None, config: Path | None) -> None:
    """Copy a session, and print the copy's id."""
    from hotseat.cli.commands.sessions import fork_session

    fork_session(config, id, new_id)


@sessions.command
@_id
@flags.config
@click.option("--json", "as_json", is_flag=True, help="Print JSON, in place of Markdown.")
def export(id: str, config: Path | None, as_json: bool) -> None:
    """Print a whole session. That has full results, and its members' and sub-agents' histories."""
    from hotseat.cli.commands.sessions import export_session

    export_session(config, id, as_json=as_json)


@sessions.command
@_id
@flags.config
def delete(id: str, config: Path | None) -> None:
    """Delete a session, its receipts and checkpoints, and the KV that only it used."""
    from hotseat.cli.commands.sessions import delete_session

    delete_session(config, id)
