"""`App`, which builds the models, agents and teams that a configuration describes."""

import inspect
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from hotseat.agents.agent import Agent
from hotseat.agents.settings import AgentSettings
from hotseat.app.config import SUB_AGENT, AgentConfig, Config, TeamConfig
from hotseat.app.file_versions import FileVersions
from hotseat.app.project_file import FILENAME
from hotseat.app.tool_loader import ToolLoader
from hotseat.core import background
from hotseat.core.embedding import EmbeddingModel, as_embedding_model
from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.core.model import Model, OnProgress, ignore_progress
from hotseat.core.settings import suggest
from hotseat.host.host import ModelHost
from hotseat.providers.settings import RemoteSettings
from hotseat.resident.client import command_host
from hotseat.teams.checks import TeamTask
from hotseat.teams.mode import TeamMode
from hotseat.teams.modes.debate import Debate
from hotseat.teams.modes.ensemble import Ensemble
from hotseat.teams.modes.hierarchical import Hierarchical
from hotseat.teams.modes.moderated import Moderated
from hotseat.teams.modes.parallel import Parallel
from hotseat.teams.modes.ralph import Ralph
from hotseat.teams.modes.round_robin import RoundRobin
from hotseat.teams.modes.task_pool import TaskPool
from hotseat.teams.settings import TeamSettings
from hotseat.teams.team import Team
from hotseat.tools.mcp.server import McpServer

if TYPE_CHECKING:
    from hotseat.sessions.store.store import Store

MODES: dict[str, Callable[..., TeamMode]] = {
    "parallel": Parallel,
    "round_robin": RoundRobin,
    "moderated": Moderated,
    "hierarchical": Hierarchical,
    "debate": Debate,
    "ralph": Ralph,
    "task_pool": TaskPool,
    "ensemble": Ensemble,
}
log = logging.getLogger(__name__)


def load(path: str | Path = FILENAME, *, models: Mapping[str, Model] | None = None) -> "App":
    """Read a configuration file. `models` replaces the models of the same names, as in a test."""
    return App(Config.read(Path(path)), Path(path), models=models)


class App:
    """A configuration's agents and teams, by name. Its local models load on first use."""

    def __init__(
        self,
        config: Config,
        file: Path,
        *,
        models: Mapping[str, Model] | None = None,
        on_progress: OnProgress = ignore_progress,
        loader: ToolLoader | None = None,
        keep_alive: float = 0,
    ) -> None:
        self._config = config
        self._file = file.absolute()
        self._folder = self._file.parent
        self._models = Models(config, self._folder, models or {}, on_progress, keep_alive)
        loaded_at = time.time_ns()
        self._config_version: FileVersions | None = FileVersions(lambda: [self._file], loaded_at)
        self._refreshing = threading.Lock()
        loader = loader or ToolLoader(config, self._file, self._exposed_store_files)
        self._runnables = _Runnables(config, self._models, loader, loaded_at)

    def __getitem__(self, name: str) -> Agent | Team:
        if name not in (by_name := self._runnables.by_name):
            raise InputError(f"no agent or team `{name}`: {suggest(name, by_name)}")
        return by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._config.agents, *self._config.teams])

    @cached_property
    def store(self) -> "Store":
        """The configuration's store, for `Session(id, store=app.store)`."""
        from hotseat.sessions.store.store import Store

        return Store(self._config.store_location(self._folder))

    @property
    def _default_agent(self) -> Agent:
        """An agent with no instructions, on the configuration's default model."""
        return self._runnables.default_agent

    @property
    def models(self) -> dict[str, Model]:
        """The models, by the names that the configuration gives them. This loads none."""
        return {name: self._models[name] for name in self._config.model_names}

    @property
    def mcp_servers(self) -> dict[str, McpServer]:
        """The enabled MCP servers, by name."""
        return dict(self._runnables.loader.servers)

    def _refresh(self) -> None:
        """Rebuild the agents and teams if a file that they come from has changed. This blocks.

        Runs under way keep the old ones, and the models stay loaded. An error in a file is raised
        by every call until it is fixed.
        """
        with self._refreshing:
            if self._config_version and self._config_version.changed():
                log.warning("%s has changed: restart this process for that to apply", self._file)
                self._config_version = None
            if self._runnables.versions.changed():
                loaded_at, mcp = time.time_ns(), self._runnables.loader.mcp
                loader = ToolLoader(self._config, self._file, self._exposed_store_files, mcp)
                self._runnables = _Runnables(self._config, self._models, loader, loaded_at)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        background.block_on(self.close())

    async def close(self) -> None:
        """Close the store, the MCP servers and the local models, which saves their KV."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._models.close)
            if "store" in vars(self):
                await self.store.close()  # first, so that its runs are aborted and do not fail
            await self._runnables.loader.mcp.close()

    @cached_property
    def _exposed_store_files(self) -> list[Path]:
        """The store's files, if they are in the workspace and any agent has tools.

        They have to be protected, since an agent that could write to the store could approve its
        own calls.
        """
        file = self._config.store_location(self._folder)
        workspace = self._folder / expanded(self._config.workspace)
        inside = isinstance(file, Path) and file.resolve().is_relative_to(workspace.resolve())
        has_tools = any(agent.tools for agent in self._config.agents.values())
        if not (inside and has_tools):
            return []
        return self.store._database.hold_files()


class Models:
    """A configuration's models, each built on first use.

    A model is looked up by the name of its [models] entry, or by its source. `hosts` has the local
    models that have been built so far. With a `keep_alive`, those are in the resident process, and
    stay loaded for so many seconds after they are closed.
    """

    def __init__(
        self,
        config: Config,
        folder: Path,
        replacements: Mapping[str, Model],
        on_progress: OnProgress,
        keep_alive: float = 0,
    ) -> None:
        self._config = config
        self._folder = folder
        self._on_progress = on_progress
        self._keep_alive = keep_alive
        self._models = dict(replacements)
        self.hosts: dict[str, ModelHost] = {}
        known = {config.default_model, *config.model_names}
        for name in replacements.keys() - known:
            raise InputError(f"no model `{name}` to replace: {suggest(name, known)}")

    def __getitem__(self, name: str) -> Model:
        if name not in self._models:
            self._models[name] = self._build(name)
        return self._models[name]

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            for host in self.hosts.values():
                stack.push_async_callback(host.close)

    def _build(self, name: str) -> Model:
        if isinstance(remote := self._config.models.get(name), RemoteSettings):
            from hotseat.providers.factory import remote_model  # slow to import

            return remote_model(remote)
        settings = self._config.host_settings(name, self._folder)
        self.hosts[name] = command_host(settings, self._keep_alive, self._on_progress)
        return self.hosts[name]


class _Runnables:
    """The agents and teams built from one load of the files, which began at `loaded_at`."""

    def __init__(self, config: Config, models: Models, loader: ToolLoader, loaded_at: int) -> None:
        self._config = config
        self._models = models
        self.loader = loader
        self.by_name: dict[str, Agent | Team] = {}
        for name in (*config.agents, *config.teams):
            self._build(name)
        self.versions = FileVersions(loader.sources, loaded_at)

    @cached_property
    def default_agent(self) -> Agent:
        return self._build_agent("assistant", AgentConfig())

    def _build(self, name: str, parents: tuple[str, ...] = ()) -> Agent | Team:
        """Build an agent or team once. `parents` are those being built that contain it."""
        agents, teams = self._config.agents, self._config.teams
        if name in parents:
            raise InputError(f"{name} would be a part of itself: {' uses '.join([*parents, name])}")
        if name not in agents and name not in teams:
            hint = suggest(name, [*agents, *teams])
            raise InputError(f"agents.{parents[-1]}.tools: no agent `{name}`: {hint}")
        if name in agents and name not in self.by_name:
            self.by_name[name] = self._build_agent(name, agents[name], (*parents, name))
        elif name not in self.by_name:
            self.by_name[name] = self._build_team(name, teams[name], (*parents, name))
        return self.by_name[name]

    def _embedding_model(self, table: AgentConfig | TeamConfig) -> EmbeddingModel | None:
        name = table.embedding_model or self._config.embedding_model
        return as_embedding_model(self._models[name]) if name else None

    def _build_team(self, name: str, team: TeamConfig, parents: tuple[str, ...]) -> Team:
        try:
            mode = _build_mode(team, self.loader)
        except InputError as error:
            raise InputError(f"teams.{name}: {error}") from error
        return Team(
            name,
            [self._build(member, parents) for member in team.members],
            mode=mode,
            output=self.loader.schema(team.answer_schema),
            validator=self.loader.team_validators[name],
            embedding_model=self._embedding_model(team),
            **team.model_dump(include=set(TeamSettings.model_fields))
            | {"knowledge": self.loader.knowledge(team)},
        )

    def _build_agent(self, name: str, agent: AgentConfig, parents: tuple[str, ...] = ()) -> Agent:
        entries = [entry for entry in agent.tools or () if entry.startswith(SUB_AGENT)]
        sub_agents = [self._build(entry.removeprefix(SUB_AGENT), parents) for entry in entries]
        rules: dict[str, Any] = {
            key: self.loader.patterns(getattr(agent, key)) for key in ("approve", "allow")
        }
        hooks = self.loader.hooks[name] if parents else {}  # the default agent has no table
        return Agent(
            name,
            self._models[agent.model or self._config.default_model],
            fallbacks=[self._models[name] for name in agent.fallbacks],
            embedding_model=self._embedding_model(agent),
            tools=[*self.loader.tools(agent.tools), *sub_agents],
            output=self.loader.schema(agent.answer_schema),
            workspace=self.loader.workspace,
            **hooks,
            **agent.model_dump(include=set(AgentSettings.model_fields))
            | rules
            | self.loader.paths(agent),
        )


def _build_mode(team: TeamConfig, loader: ToolLoader) -> TeamMode:
    """Build a team's mode, built-in or custom, from the keys of its table."""
    name, options = team.mode.lower().replace("-", "_"), team.mode_options
    factory = loader.modes[team.mode] if team.custom_mode else MODES.get(name)
    if not (factory and callable(factory)):
        raise InputError(f"there is no mode `{team.mode}`: {suggest(name, MODES)}")
    parameters = inspect.signature(factory).parameters
    for key in sorted(options.keys() - parameters.keys()):
        raise InputError(f"the mode {team.mode} has no `{key}`")
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise InputError(f"the mode {team.mode} needs `{key}`")
    if team.tasks:
        options["tasks"] = [TeamTask(**dict(task)) for task in team.tasks]
    if team.protected:
        options["protected"] = [*map(loader.in_workspace, team.protected)]
    return factory(**options)
