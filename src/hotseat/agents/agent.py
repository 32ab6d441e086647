"""An agent: a name, a model, its tools, and how to answer."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hotseat.agents.equipment import Equipment, ToolLike
from hotseat.agents.loop import advance
from hotseat.agents.result import Outcome
from hotseat.agents.runnable import Runnable
from hotseat.agents.scope import Scope
from hotseat.agents.settings import AgentSettings
from hotseat.core.errors import InputError
from hotseat.core.model import Model, Sampling
from hotseat.core.settings import suggest
from hotseat.prompt.layout import first_sentence, with_schema
from hotseat.prompt.skills import catalogue, find_skills
from hotseat.prompt.templates import render_stack
from hotseat.resilience.failover import Failover
from hotseat.tools.approval import Gate
from hotseat.tools.memory import memory_tools
from hotseat.tools.skills import skill_tool
from hotseat.tools.workspace import Workspace
from hotseat.wire.json_tools import JsonTools


class Agent(Runnable):
    """Answers prompts with a model. Further keywords are the keys of `[agents]` in hotseat.toml.

    `tools` may hold functions, `McpServer`s, agents, teams, `"files"` and `"shell"`; the last two
    work in `workspace`. `gate` is consulted before every call. With `output`, a type or a JSON
    schema, every answer is a value of that shape. `fallbacks` are the models that answer, in
    order, when `model` cannot.
    """

    def __init__(
        self,
        name: str,
        model: Model,
        *,
        fallbacks: Iterable[Model] = (),
        instructions: str = "",
        tools: Iterable[ToolLike] = (),
        output: Any = None,
        gate: Gate | None = None,
        workspace: Workspace | str | Path = ".",
        max_tokens: int | None = None,
        temperature: float | None = None,
        **settings: Any,
    ) -> None:
        named = {"instructions": instructions, "max_tokens": max_tokens, "temperature": temperature}
        if "schema" in settings:
            raise InputError("in Python, an agent's schema is given as `output`")
        self.settings = AgentSettings.parse(named | settings)
        description = self.settings.description or first_sentence(instructions)
        super().__init__(name, description, self.settings.display_name, output)
        if isinstance(fallbacks, str) or not isinstance(fallbacks, Iterable):
            raise InputError("`fallbacks` must be a list of models")
        self.model, self.fallbacks = model, tuple(fallbacks)
        models = (model, *self.fallbacks)
        for one in models:
            if not isinstance(one, Model):
                raise InputError(f'{one!r} is not a model: pass one such as ModelHost("smol")')
        if isinstance(tools, str) or not isinstance(tools, Iterable):
            raise InputError(f"`tools` must be a list, such as [{tools!r}]")
        self.sampling = Sampling.parse(self.settings.model_dump(include=set(Sampling.model_fields)))
        self.skills = find_skills(folder.expanduser() for folder in self.settings.skills)
        role = self._role(instructions)
        self.has_role = bool(role)
        text = "\n\n".join(filter(None, (role, *self._skills_at_the_start())))
        self.instructions = with_schema(text, self.shape.schema if self.shape else None)
        notes = (
            memory_tools(folder.expanduser().absolute()) if (folder := self.settings.memory) else []
        )
        tools = [*tools, *notes, *([skill_tool(self.skills)] if self.skills else [])]
        self.equipment = Equipment(name, tools, self.settings, workspace, gate)
        mode = self.settings.tool_call_mode
        self.caller = Failover(
            [one if mode == "native" else JsonTools(one, mode == "auto") for one in models],
            self.settings,
        )
        for agent in self._agents() if self.settings.sandbox == "sandboxed" else ():
            if agent.equipment.equipped and agent.settings.sandbox != "sandboxed":
                raise InputError(f"{name} is sandboxed, so its sub-agent {agent.name} must be too")

    def _role(self, instructions: str) -> str:
        files = (file.expanduser() for file in self.settings.prompt_files)
        rendered = render_stack(files, agent=self.name, description=self.settings.description)
        return "\n\n".join(filter(None, (*rendered, instructions)))

    def _skills_at_the_start(self) -> Iterator[str]:
        active = self.settings.active_skills
        for name in active:
            if name not in self.skills:
                raise InputError(f"no skill `{name}` to activate: {suggest(name, self.skills)}")
            yield self.skills[name].attached
        yield catalogue({name: skill for name, skill in self.skills.items() if name not in active})

    @property
    def _structured(self) -> bool:
        return self.shape is not None

    def _below(self) -> Sequence[Runnable]:
        return self.equipment.sub_agents

    def _agents(self) -> list["Agent"]:
        return [self, *super()._agents()]

    async def _work(self, scope: Scope) -> Outcome:
        return await advance(self, scope, None, scope.callers)
