"""Team tasks, and the actions with which a mode inspects the workspace.

The actions run check commands, hash protected files and make diffs. A dry run runs no check and
records no baseline.
"""

import asyncio
import hashlib
import logging
import os
from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path

from hotseat.agents.context import RunContext
from hotseat.core.errors import InputError, ToolError
from hotseat.core.text import abridged, one_line
from hotseat.sessions.entries import Artifact
from hotseat.teams import baseline
from hotseat.teams.mode import Members, Observe
from hotseat.tools.builtin.files import FILES
from hotseat.tools.builtin.shell import SHELL, in_shell
from hotseat.tools.sandbox.process import CommandResult
from hotseat.tools.workspace import Workspace, in_thread

log = logging.getLogger(__name__)

_DIFF_ARTIFACT = "changes.diff"

_MAX_OUTPUT = 2000  # characters of a failing check's output
_CANNOT_RUN = (126, 127)  # a shell's exit codes for a command that is missing or not a program
_CACHES = ("__pycache__", ".pytest_cache")
_NO_DIFF = "(Files may have changed, but the diff cannot be made: {})"


@dataclass(frozen=True)
class TeamTask:
    """A task for a team.

    If it has a `check`, a shell command, it is done when that exits with 0 in the sandbox, whatever
    an agent says.
    """

    id: str
    title: str = ""
    description: str = ""
    _: KW_ONLY
    check: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.id, str) and self.id.strip() and self.id.isprintable()):
            raise InputError(f"{self.id!r} cannot be a task's id: give a printable text")
        if self.check is not None and not self.check.strip():
            raise InputError(f"the check of task {self.id} is blank, and so could never fail")
        object.__setattr__(self, "title", one_line(self.title) or self.id)

    def __str__(self) -> str:
        lines = [self.id if self.title == self.id else f"{self.id}: {self.title}"]
        lines += self.description.strip().splitlines()
        if self.check:
            lines.append(f"It is done when this command passes: {self.check}")
        return "\n  ".join(lines)


def validate_tasks(tasks: Sequence[TeamTask]) -> None:
    """Raise `InputError` unless these are one or more tasks with distinct ids."""
    if (
        not tasks
        or not isinstance(tasks, Sequence)
        or not all(isinstance(t, TeamTask) for t in tasks)
    ):
        raise InputError("`tasks` must be a list of at least one TeamTask")
    [(commonest, count)] = Counter(task.id for task in tasks).most_common(1)
    if count > 1:
        raise InputError(f"more than one task has the id {commonest}")


def run_check(task: TeamTask, digest: str | None = None, *, first: bool = False) -> Observe:
    """Run a task's check. The mode is sent None if it passes, and otherwise its output.

    It is an error if the protected files no longer match `digest`, or if the `first` check cannot
    be run at all.
    """

    async def read(run_context: RunContext, members: Members) -> str | None:
        if run_context.dry_run:
            return "(The check would be run first.)"
        result = await _execute(task.check or "", run_context, members)
        if digest and digest != await _digest_protected(run_context, members):
            protected = ", ".join(run_context.constraints.protected)
            raise ToolError(
                f"something has changed {protected}, so no check can be "
                "trusted: restore what is protected and resume, or start a new run"
            )
        cause = result.limit or f"exit code {result.exit_code}"
        output = f"{cause}\n{result._output_and_hints}".strip()
        if first and result.exit_code in _CANNOT_RUN:
            raise ToolError(
                f"the check of task {task.id} cannot be run: {abridged(output, _MAX_OUTPUT)}"
            )
        return abridged(output, _MAX_OUTPUT) if result.exit_code or result.limit else None

    return Observe(f"check {task.id}", read)


def protected_digest() -> Observe:
    """Hash the protected files, since the sandbox cannot stop an MCP server from writing them."""

    async def read(run_context: RunContext, members: Members) -> str:
        root = workspace_for_checks(members).root
        for path in run_context.constraints.protected:
            if not (root / path).exists():
                log.warning(
                    "%s is protected, but there is no such file or folder in %s", path, root
                )
        return await _digest_protected(run_context, members)

    return Observe("seal", read)


def record_baseline() -> Observe:
    """Record the workspace's files. The mode is sent the baseline's name, or None in a dry run."""

    async def read(run_context: RunContext, members: Members) -> str | None:
        if run_context.dry_run:
            return None
        workspace, session_id = (
            workspace_for_checks(members),
            run_context.session._writer.session_id,
        )
        try:
            return await in_thread(partial(baseline.record, workspace._policy, session_id))
        except OSError as error:
            raise ToolError(f"cannot record the files in {workspace.root}: {error}") from error

    return Observe("tree", read)


def diff(since: str) -> Observe:
    """Make a current diff of all changes since a baseline, and save it as an artifact."""

    async def read(run_context: RunContext, members: Members) -> str:
        try:
            changed, text = await _compare(since, members)
        except OSError as error:
            changed, text = [], _NO_DIFF.format(error)
        if omitted := [f"{change}\n" for change in changed if change.omitted]:
            text += "".join(["Changed, and not shown:\n", *omitted])
        artifact = Artifact(_DIFF_ARTIFACT, text)
        if run_context.session._log.artifacts.get(_DIFF_ARTIFACT) != artifact:
            run_context.session.add_artifact(artifact)
        return text

    return Observe("diff", read, stored=False)


def changes(since: str, max_chars: int) -> Observe:
    """List the files changed since a baseline, with a patch abridged for a prompt."""

    async def read(run_context: RunContext, members: Members) -> str:
        try:
            changed, patch = await _compare(since, members)
        except OSError as error:
            return _NO_DIFF.format(error)
        return f"{_list_changes(changed, max_chars)}\n\n{abridged(patch, max_chars)}".strip()

    return Observe("changes", read)


async def _compare(since: str, members: Members) -> tuple[list[baseline.Change], str]:
    return await in_thread(partial(baseline.compare, workspace_for_checks(members)._policy, since))


def _list_changes(changed: Sequence[baseline.Change], max_chars: int) -> str:
    """List a file to a line in about `max_chars`, and count the rest by top folder."""
    lines = [*map(str, changed)]
    fitting = bisect([*accumulate(map(len, lines))], max_chars)
    rest = Counter(change.name.partition(os.sep)[0] for change in changed[fitting:])
    counts = "\n".join(f"and {count:,} more: {top!r}" for top, count in rest.most_common())
    return "\n".join([*lines[:fitting], abridged(counts, max_chars)]).strip()


async def _execute(command: str, run_context: RunContext, members: Members) -> CommandResult:
    """Run a check command in the workspace.

    A check runs code that the agents wrote, so it is sandboxed unless none of them is.
    """
    modes = {agent.settings.sandbox for member in members.values() for agent in member._agents()}
    workspace = workspace_for_checks(members)._with_protected(run_context.constraints.protected)
    return await workspace.execute(in_shell(command), isolated=modes != {"direct"})


def workspace_for_checks(members: Members) -> Workspace:
    """Return the workspace of the first agent with file or shell tools, or else the first one's."""
    toolsets = [agent.toolset for member in members.values() for agent in member._agents()]
    return next(
        (toolset for toolset in toolsets if {*toolset.tools} & {*FILES, SHELL}), toolsets[0]
    ).workspace._for_checks()


async def _digest_protected(run_context: RunContext, members: Members) -> str:
    root = workspace_for_checks(members).root
    return await asyncio.to_thread(_digest, root, run_context.constraints.protected)


def _digest(root: Path, protected: Sequence[str]) -> str:
    digest = hashlib.sha256()
    for path in sorted(file for name in protected for file in _files(root / name)):
        with path.open("rb") as file:
            digest.update(os.fsencode(os.path.relpath(path, root)))
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _files(path: Path) -> Iterator[Path]:
    for file in (path, *path.rglob("*")):
        if file.is_file() and not {*file.relative_to(path).parts} & {*_CACHES}:
            yield file
