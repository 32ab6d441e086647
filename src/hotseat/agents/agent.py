"""`Agent`: a model with instructions and tools."""

import copy
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, overload

from typing_extensions import TypeForm

from hotseat.agents.context import RunContext, describe
from hotseat.agents.loop import run_loop
from hotseat.agents.output import OutputSchema, checked_validator
from hotseat.agents.overrides import AgentChange
from hotseat.agents.result import Outcome, OutputT
from hotseat.agents.runnable import Runnable
from hotseat.agents.settings import AgentSettings
from hotseat.agents.spec import AgentSpec, router_for
from hotseat.agents.toolset import ToolLike, Toolset
from hotseat.agents.typed import DepsT, TypedRunnable
from hotseat.agents.validators import Validator
from hotseat.agents.world_state import Facts
from hotseat.core.embedding import EmbeddingModel
from hotseat.core.errors import InputError, ToolError
from hotseat.core.events import FinishReason
from hotseat.core.home import expanded
from hotseat.core.messages import Json, Message
from hotseat.core.model import Model
from hotseat.core.settings import suggest, validated
from hotseat.knowledge.library import DocumentLibrary, checked_embedding_model
from hotseat.knowledge.notes import memory_tools
from hotseat.knowledge.sources import LibraryPath
from hotseat.knowledge.tools import knowledge_tool
from hotseat.prompt.layout import calls_already_made, first_sentence, with_quotations, with_schema
from hotseat.prompt.skills import Skill, find_skills, list_skills
from hotseat.prompt.templates import render_templates
from hotseat.resilience.context_budget import check_size
from hotseat.sessions.entries import UserInput
from hotseat.tools.approval import Gate
from hotseat.tools.builtin.skills import skill_tool
from hotseat.tools.mcp.source import ToolSource
from hotseat.tools.tool import InternalTool, Question, Tool, ToolContext
from hotseat.tools.workspace import Workspace


class Agent(TypedRunnable[OutputT, DepsT]):
    """Answers prompts with a model. Further keywords are the keys of `[agents]` in hotseat.toml.

    `tools` may hold functions, `McpServer`s, agents, teams, `"files"` and `"shell"`; the last two
    work in `workspace`. `gate` is consulted before every call, and `facts` before every request.
    With `output`, a type or a JSON schema, every answer is a value of that shape. `validator` is
    given each answer, and raises `OutputError` to send it back. `fallbacks` are the models that
    answer, in order, when `model` cannot. With an `embedding_model`, `knowledge` and notes are
    searched by meaning as well as by words.

    In an annotation, `Agent[Output, Deps]` has the types of its output and of a run's `deps`.
    """

    @overload
    def __init__(
        self: "Agent[str, DepsT]",
        name: str,
        model: Model,
        *,
        fallbacks: Iterable[Model] = (),
        embedding_model: EmbeddingModel | None = None,
        instructions: str = "",
        tools: Iterable[ToolLike | Runnable] = (),
        output: None = None,
        validator: Validator[str, DepsT] | None = None,
        gate: Gate[DepsT] | None = None,
        facts: Facts[DepsT] | None = None,
        workspace: Workspace | str | Path = ".",
        max_tokens: int | None = None,
        temperature: float | None = None,
        **settings: Any,
    ) -> None: ...
    @overload
    def __init__(
        self,
        name: str,
        model: Model,
        *,
        fallbacks: Iterable[Model] = (),
        embedding_model: EmbeddingModel | None = None,
        instructions: str = "",
        tools: Iterable[ToolLike | Runnable] = (),
        output: TypeForm[OutputT],
        validator: Validator[OutputT, DepsT] | None = None,
        gate: Gate[DepsT] | None = None,
        facts: Facts[DepsT] | None = None,
        workspace: Workspace | str | Path = ".",
        max_tokens: int | None = None,
        temperature: float | None = None,
        **settings: Any,
    ) -> None: ...
    @overload
    def __init__(
        self: "Agent[Any, DepsT]",
        name: str,
        model: Model,
        *,
        fallbacks: Iterable[Model] = (),
        embedding_model: EmbeddingModel | None = None,
        instructions: str = "",
        tools: Iterable[ToolLike | Runnable] = (),
        output: Json | None,
        validator: Validator[Any, DepsT] | None = None,
        gate: Gate[DepsT] | None = None,
        facts: Facts[DepsT] | None = None,
        workspace: Workspace | str | Path = ".",
        max_tokens: int | None = None,
        temperature: float | None = None,
        **settings: Any,
    ) -> None: ...
    def __init__(
        self,
        name: str,
        model: Model,
        *,
        fallbacks: Iterable[Model] = (),
        embedding_model: EmbeddingModel | None = None,
        instructions: str = "",
        tools: Iterable[ToolLike | Runnable] = (),
        output: Any = None,
        validator: Validator | None = None,
        gate: Gate | None = None,
        facts: Facts | None = None,
        workspace: Workspace | str | Path = ".",
        max_tokens: int | None = None,
        temperature: float | None = None,
        **settings: Any,
    ) -> None:
        named = {"instructions": instructions, "max_tokens": max_tokens, "temperature": temperature}
        if "schema" in settings:
            raise InputError("in Python, an agent's schema is given as `output`")
        own = validated(AgentSettings, named | settings)
        description = own.description or first_sentence(instructions)
        text_validator = None
        if output is None and validator is not None:
            text_validator, validator = checked_validator(validator), None
        super().__init__(name, description, own.display_name, OutputSchema.of(output, validator))
        if isinstance(fallbacks, str) or not isinstance(fallbacks, Iterable):
            raise InputError("`fallbacks` must be a list of models")
        if isinstance(tools, str) or not isinstance(tools, Iterable):
            raise InputError(f"`tools` must be a list, such as [{tools!r}]")
        for key, function in {"gate": gate, "facts": facts}.items():
            if not (function is None or callable(function)):
                raise InputError(f"`{key}` must be a function, not {type(function).__name__}")
        models = (model, *fallbacks)
        skills = _usable_skills(own)
        router = router_for(models, own)
        role = _role(name, own)
        text = "\n\n".join(filter(None, (role, *_initial_skills(skills, own.active_skills))))
        if own.quotations and not self._output_schema:
            text = with_quotations(text)
        workspace = workspace if isinstance(workspace, Workspace) else Workspace(workspace)
        embedding_model = checked_embedding_model(embedding_model)
        searches = _search_tools(own, workspace, embedding_model)
        tools = [*tools, *searches, *([skill_tool(skills)] if skills else [])]
        self._sub_agents = [one for one in tools if isinstance(one, Runnable)]
        own_tools = [_as_tool(one) if isinstance(one, Runnable) else one for one in tools]
        self._spec = AgentSpec(
            name=name,
            model=model,
            fallbacks=models[1:],
            router=router,
            embedding_model=embedding_model,
            settings=own,
            instructions=with_schema(
                text, self._output_schema.schema if self._output_schema else None
            ),
            has_role=bool(role),
            skills=skills,
            facts=facts,
            output_schema=self._output_schema,
            text_validator=text_validator,
            toolset=Toolset(name, own_tools, own, workspace, gate),
        )
        if own.sandbox == "sandboxed":
            self._confine(self)

    @property
    def model(self) -> Model:
        return self._spec.model

    @property
    def fallbacks(self) -> tuple[Model, ...]:
        return self._spec.fallbacks

    @property
    def instructions(self) -> str:
        """The instructions as the model gets them, with prompt files, skills and the schema."""
        return self._spec.instructions

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The agent's tools, excluding MCP tools, which its `mcp_servers` list."""
        return tuple(self._spec.toolset.tools)

    @property
    def mcp_servers(self) -> tuple[ToolSource, ...]:
        """The MCP servers among its `tools`, each with a `name` and `await tools()`."""
        return tuple(self._spec.toolset.sources)

    @property
    def settings(self) -> dict[str, Any]:
        """A copy of the agent's further keywords, with the defaults filled in."""
        return dict(self._spec.settings.model_copy(deep=True))

    @property
    def _structured(self) -> bool:
        return self._output_schema is not None

    @property
    def _quotes(self) -> bool:
        return self._spec.settings.quotations or super()._quotes

    def _children(self) -> Sequence[Runnable]:
        return self._sub_agents

    def _agents(self) -> list[AgentSpec]:
        return [self._spec, *super()._agents()]

    def _with_agents(self, change: AgentChange) -> Self:
        changed = copy.copy(self)
        changed._sub_agents = [one._with_agents(change) for one in self._sub_agents]
        spec = change(self._spec)
        toolset = spec.toolset.with_tools(map(_as_tool, changed._sub_agents))
        changed._spec = replace(spec, toolset=toolset)
        return changed

    async def _check_size(self, prompt: Message, margin: int = 1) -> None:
        await check_size([self.model, *self.fallbacks], prompt, margin)

    async def _work(self, run_context: RunContext) -> Outcome:
        return await run_loop(self._spec, run_context, None, run_context.callers)


def _as_tool(worker: Runnable) -> Tool:
    """Make an agent or a team into a tool.

    Each call has a child session, so a call that is made again carries on where it was.
    """

    async def run(arguments: Json, context: ToolContext) -> str:
        caller = RunContext.current()
        session = caller.session.child(context.call_id)
        task = (
            ()
            if session._conversation.last_input
            else UserInput(Message("user", arguments["task"]))
        )
        run_context = caller.child(
            worker.name,
            session,
            constraints=caller.constraints.for_sub_agent(),
            call_id=context.call_id,
        )
        result = await run_context.execute(task, worker._work)
        if result.finish_reason is FinishReason.PAUSED:
            raise Question(None)
        if result.error:
            failure = f"{worker.name} did not finish: {describe(result.error)}"
        elif result.finish_reason is not FinishReason.COMPLETED:
            failure = f"{worker.name} stopped short ({result.finish_reason}): {result.text}"
        else:
            return result.text
        if calls := session._calls_made():
            failure += f"\n\n{calls_already_made(worker.name, calls)}"
        raise ToolError(failure)

    task = {"type": "string", "minLength": 1, "description": "All that it needs to know."}
    return InternalTool(  # the worker's calls follow its own rules
        re.sub(r"[^A-Za-z0-9_-]", "_", worker.name)[:64],
        f"Give a task to {worker.name}. {worker.description}".strip(),
        {"properties": {"task": task}, "required": ["task"]},
        run,
        read_only=all(agent.toolset.reads_only for agent in worker._agents()),
        idempotent=True,
        timeout=math.inf,
    )


def _search_tools(
    settings: AgentSettings, workspace: Workspace, embedding_model: EmbeddingModel | None
) -> Iterator[Tool]:
    """The tools for an agent's `memory` and its `knowledge`."""
    if settings.memory:
        yield from memory_tools(expanded(settings.memory).absolute(), workspace, embedding_model)
    if sources := [*map(LibraryPath.parse, settings.knowledge)]:
        yield knowledge_tool([DocumentLibrary(sources, [workspace], embedding_model)])


def _role(name: str, settings: AgentSettings) -> str:
    files = (expanded(file) for file in settings.prompt_files)
    rendered = render_templates(files, agent=name, description=settings.description)
    return "\n\n".join(filter(None, (*rendered, settings.instructions)))


def _usable_skills(settings: AgentSettings) -> dict[str, Skill]:
    """The skills that the model may activate, and those that the user has."""
    found = find_skills(map(expanded, settings.skills))
    return {
        name: skill
        for name, skill in found.items()
        if skill.offered or name in settings.active_skills
    }


def _initial_skills(skills: dict[str, Skill], active: Sequence[str]) -> Iterator[str]:
    """The bodies of the skills that are active from the start, and then the list of the rest."""
    for name in active:
        if name not in skills:
            raise InputError(f"no skill `{name}` to activate: {suggest(name, skills)}")
        yield skills[name].instructions
    yield list_skills({name: skill for name, skill in skills.items() if name not in active})
