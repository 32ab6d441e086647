"""Which of a run's steps get checkpoints, and how a step is put between two."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from hotseat.agents.context import RunContext
from hotseat.agents.toolset import Toolset
from hotseat.checkpoints.changes import listed
from hotseat.checkpoints.checkpoints import new_step
from hotseat.checkpoints.exclusions import NO_ROOM, OPEN_DATABASE, TOO_LARGE
from hotseat.checkpoints.recorder import StepRecorder
from hotseat.core.errors import ToolError
from hotseat.core.messages import ToolCall
from hotseat.sessions.checkpoint_files import checkpoint_folder
from hotseat.sessions.entries import StepAuthor
from hotseat.tools.tool import FileTool, InternalTool, Tool
from hotseat.tools.workspace import Workspace, in_thread


def has_checkpoints(toolset: Toolset, run_context: RunContext) -> bool:
    """Whether an agent's work gets checkpoints.

    By default it does if its team needs a diff, or if it has tools that write to the workspace and
    that is not an evaluation's copy.
    """
    if toolset.settings.checkpoints is not None:
        return toolset.settings.checkpoints
    writers = (tool for tool in toolset.tools if isinstance(tool, FileTool) or tool.sandbox)
    return run_context.constraints.needs_diff or (
        any(not tool.read_only for tool in writers) and not toolset.workspace._policy.original
    )


def needs_checkpoint(tool: Tool, toolset: Toolset, run_context: RunContext) -> bool:
    """Whether a call of this tool gets checkpoints. A sub-agent's own calls get theirs."""
    if tool.read_only or isinstance(tool, InternalTool):
        return False
    if not has_checkpoints(toolset, run_context):
        return False
    root, home = toolset.workspace.root, toolset.workspace._policy.user_home
    if isinstance(tool, FileTool) or toolset.settings.checkpoints or not home.is_relative_to(root):
        return True
    run_context.warn_once(
        f"{root} holds your home folder, which is too much to copy, so only what file tools change "
        "can be undone: work in a project's folder, or set `checkpoints` to true"
    )
    return False


def scope_of(tool: Tool, call: ToolCall, root: Path) -> list[str] | None:
    """The paths that a call can change, or None if that may be any."""
    if not (isinstance(tool, FileTool) and isinstance(path := call.arguments.get("path"), str)):
        return None
    with suppress(ValueError):  # the tool refuses any other path
        if parts := Path(os.path.realpath(root / path)).relative_to(root).parts:
            return ["/".join(parts)]
    return []


@asynccontextmanager
async def checkpointed(
    run_context: RunContext, workspace: Workspace, by: StepAuthor, scope: list[str] | None = None
) -> AsyncIterator[None]:
    """Take a checkpoint before the block and after it, however it ends.

    Without the first, this raises `ToolError`. The block must commit before it writes, so that the
    step's entry in the log survives a crash.
    """
    root, recorders = workspace.root, run_context.tree.recorders
    if root not in recorders:
        folder = checkpoint_folder(run_context.session._writer.session_id, str(root))
        recorders[root] = StepRecorder(folder, workspace._policy)
    recorder, step = recorders[root], new_step(root, by)
    try:
        try:
            found = await in_thread(partial(recorder.begin, step.id, scope))
        except OSError as error:
            raise ToolError(
                f"no checkpoint of {root} could be taken, since {error}. To work with no undo, "
                "set `checkpoints` to false"
            ) from error
        for reason in (TOO_LARGE, NO_ROOM, OPEN_DATABASE):
            if unkept := [one.path for one in found if one.after and one.after.omitted == reason]:
                run_context.warn_once(f"an undo cannot bring back {listed(unkept)} ({reason})")
        run_context.append(step)
        yield
    finally:
        try:
            await in_thread(lambda _: recorder.end(step.id))
        except OSError as error:
            run_context.warn_once(f"the changes in {root} could not be recorded yet: {error}")
