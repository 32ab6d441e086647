"""Team tasks, and the actions with which a mode inspects the workspace.

The actions run check commands and hash protected files. A dry run runs no check.
"""

import asyncio
import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from hotseat.agents.checkpointing import checkpointed, has_checkpoints
from hotseat.agents.context import RunContext
from hotseat.core.errors import InputError, ToolError
from hotseat.core.text import abridged, one_line
from hotseat.teams.mode import Members, Observe
from hotseat.tools.builtin.files import FILES
from hotseat.tools.builtin.shell import SHELL, in_shell
from hotseat.tools.sandbox.process import CommandResult
from hotseat.tools.workspace import Workspace

log = logging.getLogger(__name__)

_MAX_OUTPUT = 2000  # characters of a failing check's output
_CACHES = ("__pycache__", ".pytest_cache")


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
        output = check_failure(result)
        if first and result._could_not_run:
            raise ToolError(f"the check of task {task.id} cannot be run: {output}")
        return output

    return Observe(f"check {task.id}", read)


def check_failure(result: CommandResult) -> str | None:
    """The cause and the abridged output of a check that has failed, or None if it has passed."""
    if not result._failed:
        return None
    return abridged(f"{result._cause}\n{result._output_and_hints}".strip(), _MAX_OUTPUT)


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


async def _execute(command: str, run_context: RunContext, members: Members) -> CommandResult:
    """Run a check command in the workspace.

    A check runs code that the agents wrote, so it is sandboxed unless none of them is, and it gets
    checkpoints as their calls do.
    """
    modes = {agent.settings.sandbox for member in members.values() for agent in member._agents()}
    workspace = workspace_for_checks(members)._with_protected(run_context.constraints.protected)
    async with AsyncExitStack() as stack:
        if any_has_checkpoints(members, run_context):
            await stack.enter_async_context(checkpointed(run_context, workspace, "check"))
            await run_context.session._writer.flush()
        return await workspace.execute(in_shell(command), isolated=modes != {"direct"})


def any_has_checkpoints(members: Members, run_context: RunContext) -> bool:
    """Whether the work of any agent in the team gets checkpoints."""
    agents = (agent for member in members.values() for agent in member._agents())
    return any(has_checkpoints(agent.toolset, run_context) for agent in agents)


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
