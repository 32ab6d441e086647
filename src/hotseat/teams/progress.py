"""The actions with which a mode reads from the checkpoints what its team has changed.

A point in a run is the number of a checkpoint, which is the count of the steps before it.
"""

from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from hotseat.agents.context import RunContext
from hotseat.checkpoints.checkpoints import diff_of, summary_of
from hotseat.checkpoints.diff import ChangedFile, Diff
from hotseat.core.errors import HotseatError, InputError
from hotseat.core.messages import Json
from hotseat.core.text import abridged, fenced
from hotseat.sessions.entries import Artifact
from hotseat.teams.checks import any_has_checkpoints
from hotseat.teams.mode import Members, Observe
from hotseat.teams.report import RalphReport

_DIFF_ARTIFACT, _REPORT_ARTIFACT = "changes.diff", "report.md"
_MAX_LIST_CHARS = 1000  # of one iteration's files
_NO_DIFF = "(Files may have changed, but the diff cannot be made: {})"


def starting_point() -> Observe:
    """Note where the run begins. The mode is sent that point, or None in a dry run.

    A turn that the first release began has a text in its place, and no checkpoints.
    """

    async def read(run_context: RunContext, members: Members) -> int | None:
        return None if run_context.dry_run else len(run_context.session._log.checkpoints)

    return Observe("tree", read)


def iteration(start: int, previous: int) -> Observe:
    """Sum up the changes since the `previous` point, as the fields of an `Iteration`."""

    async def read(run_context: RunContext, members: Members) -> Json:
        session, steps = run_context.session, [*run_context.session._log.checkpoints]
        if not any_has_checkpoints(members, run_context):
            return {}
        try:
            changed, _ = await summary_of(session, steps[previous:])
            # A check may write a log or the like each time, which is no progress.
            _, files = await summary_of(session, [s for s in steps[start:] if s.by != "check"])
        except HotseatError:  # the final diff says why
            return {}
        changes = _list_files(changed, _MAX_LIST_CHARS)
        return {"changes": changes, "files": files, "checkpoint": len(steps)}

    return Observe("iteration", read)


def changes(start: int | None, max_chars: int) -> Observe:
    """List the files changed since the start, with a patch abridged for a prompt."""

    async def read(run_context: RunContext, members: Members) -> str:
        try:
            diff = await _diff(start, run_context, members)
        except HotseatError as error:
            return _NO_DIFF.format(error)
        _, first, rest = f"\n{diff.text}".partition("\ndiff --git")  # the list has the comments
        patch = abridged(first + rest, max_chars)
        return f"{_list_files(diff.files, max_chars)}\n{patch}".strip()

    return Observe("changes", read)


def save_report(report: RalphReport, start: int | None) -> Observe:
    """Save a report and the diff as artifacts. The mode is sent both as one text if it is final.

    The final one is made afresh on a resume, and the others are not made again.
    """

    async def read(run_context: RunContext, members: Members) -> str | None:
        session, best = run_context.session, report.restorable
        try:
            patch = (await _diff(start, run_context, members)).text
        except HotseatError as error:
            patch = _NO_DIFF.format(error)
        text = report.markdown(session._writer.session_id if session._writer.is_durable else None)
        about = {"best_iteration": best.number, "checkpoint": best.checkpoint} if best else {}
        for artifact in (Artifact(_REPORT_ARTIFACT, text, about), Artifact(_DIFF_ARTIFACT, patch)):
            if not run_context.dry_run and session._log.artifacts.get(artifact.name) != artifact:
                session.add_artifact(artifact)
        shown = fenced(patch.rstrip()) if patch else "No file was changed."
        return f"{text}\n\n### The diff\n\n{shown}" if report.final else None

    return Observe("report", read, stored=not report.final)


async def _diff(start: int | None, run_context: RunContext, members: Members) -> Diff:
    if start is None or not any_has_checkpoints(members, run_context):
        raise InputError("the run has no checkpoints")
    session = run_context.session
    return await diff_of(session, session._log.checkpoints[start:], binary=False)


def _list_files(files: Sequence[ChangedFile], max_chars: int) -> str:
    """List a file to a line in about `max_chars`, and count the rest by top folder."""
    lines = [*map(str, files)]
    fitting = bisect([*accumulate(map(len, lines))], max_chars)
    rest = Counter(file.path.partition("/")[0] for file in files[fitting:])
    counts = "\n".join(f"and {count:,} more: {top!r}" for top, count in rest.most_common())
    return "\n".join([*lines[:fitting], abridged(counts, max_chars)]).strip()
