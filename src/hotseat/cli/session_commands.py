"""The commands and flags of `hotseat sessions`."""

from typing import Annotated

from cyclopts import App, Parameter

from hotseat.cli.flags import ConfigPath, Count, Detach, Json, ModelName, Stats

app = App("sessions", help="Inspect and steer stored sessions.")

Id = Annotated[str, Parameter(help="A session, or one of its snapshots.")]
Call = Annotated[str | None, Parameter(help="One pending call. Without it, all of them.")]


@app.command(name="list")
def list_(*, limit: Count = 50, config: ConfigPath = None, json: Json = False) -> None:
    """List sessions, the most recently written first."""
    from hotseat.cli.sessions import list_sessions

    list_sessions(config, limit, as_json=json)


@app.default
def _by_default() -> None:
    list_()


@app.command
def show(id: Id, /, *, wait: bool = False, config: ConfigPath = None, json: Json = False) -> None:
    """Show a session's status, messages and snapshots.

    Args:
        wait: First wait until it is no longer running.
    """
    from hotseat.cli.sessions import show_session

    show_session(config, id, wait=wait, as_json=json)


@app.command
def resume(
    id: Id,
    /,
    *,
    model: ModelName = None,
    config: ConfigPath = None,
    detach: Detach = False,
    stats: Stats = False,
    json: Json = False,
) -> int:
    """Carry on with a turn that was paused, interrupted, killed or stopped, or that failed."""
    from hotseat.app.project import Choices
    from hotseat.cli.run import run_task
    from hotseat.cli.sessions import task_to_resume

    task = task_to_resume(config, id)
    return run_task(Choices(config, model=model), task, detach=detach, stats=stats, json=json)


@app.command
def approve(
    id: Id, call: Call = None, /, *, always: bool = False, config: ConfigPath = None
) -> None:
    """Record that a pending call may run. `resume` then runs it.

    Args:
        always: Ask no more about that agent's tool in this session.
    """
    from hotseat.app.rulings import Ruling
    from hotseat.cli.sessions import decide

    decide(config, id, Ruling.approve(call, always=always))


@app.command
def deny(id: Id, call: Call = None, /, *, reason: str = "", config: ConfigPath = None) -> None:
    """Record that a pending call may not run.

    Args:
        reason: What the model is told.
    """
    from hotseat.app.rulings import Ruling
    from hotseat.cli.sessions import decide

    decide(config, id, Ruling.deny(call, reason))


@app.command
def answer(id: Id, text: str, call: Call = None, /, *, config: ConfigPath = None) -> None:
    """Record the answer to a tool's question."""
    from hotseat.app.rulings import Ruling
    from hotseat.cli.sessions import decide

    decide(config, id, Ruling.answer(call, text))


@app.command
def abort(id: Id, /, *, config: ConfigPath = None) -> None:
    """Stop a running turn, in whichever process, and print the status that it had."""
    from hotseat.cli.sessions import abort_session

    abort_session(config, id)


@app.command
def fork(id: Id, new_id: str | None = None, /, *, config: ConfigPath = None) -> None:
    """Copy a session, or its state at a snapshot, and print the copy's id."""
    from hotseat.cli.sessions import fork_session

    fork_session(config, id, new_id)


@app.command
def export(id: Id, /, *, config: ConfigPath = None, json: bool = False) -> None:
    """Print a whole session, with full results and its members' and sub-agents' histories.

    Args:
        json: Print JSON, in place of Markdown.
    """
    from hotseat.cli.sessions import export_session

    export_session(config, id, as_json=json)


@app.command
def delete(id: str, /, *, config: ConfigPath = None) -> None:
    """Delete a session, its receipts, and the KV on disk that only it used."""
    from hotseat.cli.sessions import delete_session

    delete_session(config, id)
