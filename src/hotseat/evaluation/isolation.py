"""Makes the copy of an agent or a team that runs a case, and changes nothing of the user's."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache

from hotseat.agents.runnable import Runnable
from hotseat.agents.spec import AgentSpec
from hotseat.core.home import expanded
from hotseat.core.messages import ToolCall
from hotseat.evaluation.cases import Case
from hotseat.evaluation.scratch import Scratch
from hotseat.knowledge.notes import memory_tools
from hotseat.teams.modes.ralph import Ralph
from hotseat.teams.modes.task_pool import TaskPool
from hotseat.teams.team import Team
from hotseat.tools.approval import ApprovalPolicy, GateVerdict
from hotseat.tools.tool import FileTool, InternalTool, Tool, ToolContext
from hotseat.tools.toolbox import RESERVED
from hotseat.tools.workspace import in_thread


@dataclass(frozen=True, kw_only=True)
class CaseApproval(ApprovalPolicy):
    """An agent's own rules, under which a call that could act for real must also be `approved`.

    A call that waits for approval ends the case. With `holds_calls` every call does, except those
    by which the model finds its tools and reads its own history.
    """

    approved: tuple[str, ...]
    holds_calls: bool

    async def verdict(self, tool: Tool, call: ToolCall, context: ToolContext) -> GateVerdict:
        if self.holds_calls:
            return GateVerdict.allow() if tool.name in RESERVED else GateVerdict.ask()
        verdict = await super().verdict(tool, call, context)
        if verdict.kind == "deny":
            return verdict
        if any(fnmatchcase(tool.name, pattern) for pattern in self.approved):
            return GateVerdict.allow()
        confined = isinstance(tool, InternalTool | FileTool) or (tool.sandbox and context.isolated)
        return verdict if confined or tool.read_only else GateVerdict.ask()


async def isolated(
    runnable: Runnable, case: Case, scratch: Scratch, allow: tuple[str, ...]
) -> Runnable:
    """The runnable with fresh copies of its workspaces and notes, and a case's rules for calls.

    The prompts are its own, but for the workspace's path.
    """
    checked = bool(case.check) or has_checks(runnable)
    copy_workspace, copy_folder = cache(scratch.workspace), cache(scratch.folder)

    def isolate(agent: AgentSpec) -> AgentSpec:
        original = agent.toolset
        workspace, rules, note_tools = original.workspace, original.approval, []
        if checked or any(isinstance(tool, FileTool) or tool.sandbox for tool in original.tools):
            workspace = copy_workspace(workspace)
        if memory := original.settings.memory:
            notes, root = expanded(memory).resolve(), original.workspace.root
            if workspace.root != root and notes.is_relative_to(root):
                copy = workspace.root / notes.relative_to(root)
            else:
                copy = copy_folder(notes)
            note_tools = memory_tools(copy, workspace, agent.embedding_model)
        toolset = original.with_tools(note_tools)
        toolset.workspace = workspace
        toolset.approval = CaseApproval(
            rules.approve,
            rules.allow,
            rules.gate,
            approved=allow,
            holds_calls=case.calls is not None,
        )
        return replace(agent, toolset=toolset)

    return await in_thread(lambda _: runnable._with_agents(isolate))


def has_checks(runnable: Runnable) -> bool:
    """Whether a team in it runs commands of its own, to check its tasks."""
    modes = (part.mode for part in runnable._with_descendants() if isinstance(part, Team))
    tasks = (task for mode in modes if isinstance(mode, Ralph | TaskPool) for task in mode.tasks)
    return any(task.check for task in tasks)
