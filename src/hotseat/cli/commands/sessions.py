"""`hotseat sessions`: lists, shows and changes stored sessions."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from hotseat.app.decisions import DecisionRequest
from hotseat.app.origin import SessionFinder
from hotseat.app.project import CliOptions, Project
from hotseat.app.runs import RunRequest, Runs
from hotseat.checkpoints.checkpoints import Checkpoints, Restored
from hotseat.checkpoints.restore import OnConflict
from hotseat.cli.destination import find_remote_runs
from hotseat.cli.session_ids import full_id, id_to_delete
from hotseat.cli.ui.changes import show_diff, show_restored
from hotseat.cli.ui.hints import sessions_command, show_pending
from hotseat.cli.ui.presenter import EXIT_CODES
from hotseat.cli.ui.session_list import show_sessions, updated_at
from hotseat.cli.ui.terminal import note, out, report_error, table, write
from hotseat.core.errors import ConflictError, NotFoundError
from hotseat.core.text import one_line
from hotseat.sessions.entries import Answer
from hotseat.sessions.export import as_dict, as_markdown, listed, standing
from hotseat.sessions.search import SessionMatch
from hotseat.sessions.session import Session
from hotseat.sessions.snapshot import Snapshot, SnapshotStatus

T = TypeVar("T")

_EXCERPT_LENGTH = 40  # characters
_UNFINISHED = (SnapshotStatus.PAUSED, SnapshotStatus.EXPIRED, SnapshotStatus.ABORTED)


def _with_project(config: Path | None, work: Callable[[Project], Awaitable[T]]) -> T:
    """Open the project, and run `work` with it on a new event loop."""

    async def opened() -> T:
        async with Project(CliOptions(config)) as project:
            return await work(project)

    return asyncio.run(opened())


def _runs(project: Project) -> Runs:
    return find_remote_runs(project) or project.local


def list_sessions(
    config: Path | None, search: str | None, limit: int, *, all_projects: bool, as_json: bool
) -> None:
    async def find(project: Project) -> tuple[Sequence[Snapshot | SessionMatch], bool]:
        finder = SessionFinder(project.store) if all_projects else project.own
        found: Sequence[Snapshot | SessionMatch]
        if search is None:
            found = await finder.newest(limit + 1)
        else:
            found = await finder.search(search, limit + 1)
        return found, bool(found or await project.store.sessions(limit=1))

    found, has_any = _with_project(config, find)
    if as_json:
        write("".join(json.dumps(listed(one)) + "\n" for one in found[:limit]))
    elif found:
        show_sessions(found[:limit])
    if len(found) > limit:
        note("There are more: raise --limit.")
    elif not has_any:
        note("There are no sessions yet.")
    elif not found and search is not None:
        others = "" if all_projects else " --all searches other projects too."
        note(f"No session has all of these words.{others}")
    elif not found:
        note("This project has no sessions yet: --all lists those of the others.")


def show_session(config: Path | None, id: str, *, wait: bool, as_json: bool) -> int:
    """Print a session. With `wait`, first wait for its turn, and return that turn's exit code."""
    id = full_id(config, id)

    async def show(project: Project) -> Snapshot:
        snapshot = await project.own.find(id)
        try:
            snapshot = await project.store.wait(snapshot.id) if wait else snapshot
        except NotFoundError:  # the turn found nothing to do, and so left no snapshot
            snapshot = await project.own.find(snapshot.session_id)
        session = await project.own.read(snapshot)
        snapshots = await project.store.snapshots(session.id)
        if as_json:
            write(json.dumps(as_dict(session, snapshot, snapshots, whole=False)) + "\n")
            return snapshot
        write(as_markdown(session, snapshot, whole=False) + "\n")
        if answers := session.answers:
            out.print(table((">round", "speaker", "about", "answer"), map(_cells, answers)), "")
        rows = ((s.id, s.parent_id or "", standing(s), updated_at(s)) for s in snapshots)
        out.print(table(("snapshot", "parent", "status", "updated"), rows))
        if snapshot.status in _UNFINISHED or session.pending:
            show_pending(session.pending, session.id, project.options)
        return snapshot

    ended = _with_project(config, show)
    if not wait:
        return 0
    if ended.finish_reason:
        return EXIT_CODES[ended.finish_reason]
    return 1 if ended.status is SnapshotStatus.EXPIRED else 0


def export_session(config: Path | None, id: str, *, as_json: bool) -> None:
    id = full_id(config, id)

    async def export(project: Project) -> str:
        session = await project.own.read(snapshot := await project.own.find(id))
        if not as_json:
            return as_markdown(session, snapshot, whole=True)
        snapshots = await project.store.snapshots(session.id)
        return json.dumps(as_dict(session, snapshot, snapshots, whole=True), indent=2) + "\n"

    write(_with_project(config, export))


def resume_request(config: Path | None, id: str) -> RunRequest:
    """The request that resumes a session, or the snapshot that `id` names."""
    id = full_id(config, id)
    snapshot = _with_project(config, lambda project: project.usable.find(id))
    return RunRequest(snapshot.session_id, None if id == snapshot.session_id else snapshot.id)


def decide(config: Path | None, id: str, decision_request: DecisionRequest) -> None:
    """Record a decision about pending calls, and show the calls that are still pending."""
    id = full_id(config, id)

    async def record(project: Project) -> None:
        calls, remaining = decision_request.split(await project.own.session_at(id), id)
        await Session(id, store=project.store).decide(*map(decision_request.decide, calls))
        note(f"Recorded for {', '.join(f'{call.name} ({call.call_id})' for call in calls)}.")
        show_pending(remaining, id, project.options)

    _with_project(config, record)


def abort_session(config: Path | None, id: str) -> None:
    id = full_id(config, id)

    async def abort(project: Project) -> tuple[SnapshotStatus | None, Snapshot]:
        snapshot = await project.own.find(id)
        before = await _runs(project).abort(snapshot.id)
        return before, await project.store.snapshot(snapshot.id) or snapshot

    before, after = _with_project(config, abort)
    if not out.file.isatty():
        write(f"{before}\n")
    if after.status is SnapshotStatus.ABORTING:
        note("Its worker has not answered yet, and will stop when it does.", "yellow")
    else:
        note(f"It was {before}" + (", and is now aborted." if before is not after.status else "."))


def diff_session(config: Path | None, id: str, turn: int | None, *, names: bool) -> None:
    id = full_id(config, id)

    async def diff(project: Project) -> None:
        await show_diff(await project.own.session_at(id), turn, names=names)

    _with_project(config, diff)


def undo_session(
    config: Path | None,
    id: str,
    to_turn: int | None,
    to_checkpoint: int | None,
    on_conflict: OnConflict,
) -> int:
    def undo(checkpoints: Checkpoints) -> Awaitable[Restored]:
        return checkpoints.undo(to_turn, to_checkpoint=to_checkpoint, on_conflict=on_conflict)

    return _restore(config, id, undo, "redo")


def redo_session(config: Path | None, id: str, on_conflict: OnConflict) -> int:
    return _restore(config, id, lambda one: one.redo(on_conflict=on_conflict), None)


def _restore(
    config: Path | None,
    id: str,
    restore: Callable[[Checkpoints], Awaitable[Restored]],
    way_back: str | None,
) -> int:
    """Undo or redo, and return the exit code. `way_back` is the verb that reverses it."""
    id = full_id(config, id)

    async def work(project: Project) -> Restored:
        return await restore(Checkpoints(await project.own.whole_session(id)))

    try:
        restored = _with_project(config, work)
    except ConflictError as error:
        report_error(error)
        note("Add `--on-conflict keep` to leave those as they are, or `overwrite`.", "yellow")
        return 1
    show_restored(restored, way_back and sessions_command(way_back, id, CliOptions(config)))
    return 0


def rename_session(config: Path | None, id: str, title: str) -> None:
    id = full_id(config, id)

    async def rename(project: Project) -> None:
        await project.store.rename((await project.own.whole_session(id)).id, title)

    _with_project(config, rename)


def fork_session(config: Path | None, id: str, new_id: str | None) -> None:
    id = full_id(config, id)

    async def fork(project: Project) -> str:
        return (await project.store.fork((await project.own.find(id)).id, new_id)).id

    write(_with_project(config, fork) + "\n")


def delete_session(config: Path | None, id: str) -> None:
    id = id_to_delete(config, id)

    async def delete(project: Project) -> None:
        await project.own.find(id)
        await _runs(project).delete(id)

    _with_project(config, delete)
    note(f"Deleted {id}, with its receipts, its checkpoints and the KV that only it used.")


def _cells(answer: Answer) -> tuple[str | int, ...]:
    """An answer's table row.

    The `about` cell has its mode's metadata, such as its part or layer.
    """
    about = (
        name if value is True or isinstance(value, dict | list) else f"{name} {value}"
        for name, value in answer.metadata.items()
    )
    text = one_line(answer.text if answer.ok else f"failed: {answer.error}")
    excerpt = text if len(text) <= _EXCERPT_LENGTH else f"{text[:_EXCERPT_LENGTH]}..."
    return answer.round, answer.speaker, one_line(", ".join(about)), excerpt
