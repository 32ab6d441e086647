"""Builds a configuration's models, agents and teams."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hotseat.agents.agent import Agent
from hotseat.agents.settings import AgentSettings
from hotseat.app.config import AgentConfig, Config
from hotseat.app.models import Models
from hotseat.app.team_config import TeamConfig
from hotseat.app.team_modes import mode_of
from hotseat.app.toolshed import SUB_AGENT, Toolshed
from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.core.model import Model
from hotseat.core.progress import OnProgress, ignore_progress
from hotseat.core.settings import suggest
from hotseat.teams.settings import TeamSettings
from hotseat.teams.team import Team

if TYPE_CHECKING:
    from hotseat.sessions.store.store import Store


class Roster:
    """A configuration's agents and teams, by name. Its local models load on first use."""

    def __init__(
        self,
        config: Config,
        file: Path,
        *,
        models: Mapping[str, Model] | None = None,
        on_progress: OnProgress = ignore_progress,
        shed: Toolshed | None = None,
    ) -> None:
        self._config = config
        self._folder = file.absolute().parent
        self.models = Models(config, self._folder, models or {}, on_progress)
        self.shed = shed or Toolshed(config, file.absolute(), self._exposed_store_files())
        self._named: dict[str, Agent | Team] = {}
        for name in self:
            self._build(name)

    def __getitem__(self, name: str) -> Agent | Team:
        if name not in self._named:
            raise InputError(f"no agent or team `{name}`: {suggest(name, self._named)}")
        return self._named[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._config.agents, *self._config.teams])

    @cached_property
    def store(self) -> "Store":
        from hotseat.sessions.store.store import Store

        return Store(self._config.store_location(self._folder))

    @cached_property
    def default_agent(self) -> Agent:
        """An agent with no instructions, on the configuration's default model."""
        return self._agent("assistant", AgentConfig())

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.models.close)
            if "store" in vars(self):
                await self.store.close()  # first, so that its runs are aborted and do not fail
            await asyncio.gather(*(server.close() for server in self.shed.servers.values()))

    def _exposed_store_files(self) -> list[Path]:
        """An agent that could write to the store could approve its own calls."""
        file = self._config.store_location(self._folder)
        workspace = self._folder / expanded(self._config.workspace)
        inside = isinstance(file, Path) and file.resolve().is_relative_to(workspace.resolve())
        reaches = any(agent.tools for agent in self._config.agents.values())
        if not (inside and reaches):
            return []
        from hotseat.sessions.store.store import backend_of

        return backend_of(self.store).database.hold_files()

    def _build(self, name: str, users: tuple[str, ...] = ()) -> Agent | Team:
        """`users` are the agents and teams that are being built, and need this one."""
        agents, teams = self._config.agents, self._config.teams
        if name in users:
            raise InputError(f"{name} would be a part of itself: {' uses '.join([*users, name])}")
        if name not in agents and name not in teams:
            raise InputError(f"agents.{users[-1]}.tools: no agent `{name}`: {suggest(name, self)}")
        if name in agents and name not in self._named:
            self._named[name] = self._agent(name, agents[name], (*users, name))
        elif name not in self._named:
            self._named[name] = self._team(name, teams[name], (*users, name))
        return self._named[name]

    def _team(self, name: str, team: TeamConfig, users: tuple[str, ...]) -> Team:
        try:
            mode = mode_of(team, self.shed)
        except InputError as error:
            raise InputError(f"teams.{name}: {error}") from error
        return Team(
            name,
            [self._build(member, users) for member in team.members],
            mode=mode,
            output=self.shed.schema(team.answer_schema),
            **team.model_dump(include=set(TeamSettings.model_fields)),
        )

    def _agent(self, name: str, agent: AgentConfig, users: tuple[str, ...] = ()) -> Agent:
        entries = [entry for entry in agent.tools or () if entry.startswith(SUB_AGENT)]
        sub_agents = [self._build(entry.removeprefix(SUB_AGENT), users) for entry in entries]
        rules: dict[str, Any] = {
            key: self.shed.patterns(getattr(agent, key)) for key in ("approve", "allow")
        }
        hooks = self.shed.hooks[name] if users else {}  # the default agent has no table
        return Agent(
            name,
            self.models[agent.model or self._config.default_model],
            fallbacks=[self.models[name] for name in agent.fallbacks],
            tools=[*self.shed.tools(agent.tools), *sub_agents],
            output=self.shed.schema(agent.answer_schema),
            workspace=self.shed.workspace,
            **hooks,
            **agent.model_dump(include=set(AgentSettings.model_fields))
            | rules
            | self.shed.paths(agent),
        )
