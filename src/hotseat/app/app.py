"""Builds a configuration's models, agents and teams."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from hotseat.agents.agent import Agent
from hotseat.app.config import FILENAME, AgentConfig, Config
from hotseat.core import background
from hotseat.core.errors import InputError
from hotseat.core.model import Model, Sampling
from hotseat.core.progress import OnProgress, ignore_progress
from hotseat.core.settings import suggest
from hotseat.host.host import ModelHost
from hotseat.teams.mode import Mode
from hotseat.teams.parallel import Parallel
from hotseat.teams.round_robin import RoundRobin
from hotseat.teams.team import Team

_MODES: dict[str, Callable[[int], Mode]] = {"parallel": Parallel, "round_robin": RoundRobin}


def load(path: str | Path = FILENAME, *, models: Mapping[str, Model] | None = None) -> "App":
    """Read a configuration. `models` replaces those of the same names, as a test might."""
    return App(Config.read(Path(path)), Path(path).parent, models=models)


class App:
    """A configuration's agents and teams, by name. Its local models load on first use."""

    def __init__(
        self,
        config: Config,
        folder: Path,
        *,
        models: Mapping[str, Model] | None = None,
        on_progress: OnProgress = ignore_progress,
    ) -> None:
        self._config = config
        self._folder = folder.absolute()
        self._on_progress = on_progress
        self._replacements = dict(models or {})
        self._hosts: dict[str, ModelHost] = {}
        named = (agent.model for agent in config.agents.values() if agent.model)
        known = {config.default_model, *named, *config.models}
        for name in self._replacements.keys() - known:
            raise InputError(f"no model `{name}` to replace: {suggest(name, known)}")
        agents = {name: self._agent(name, agent) for name, agent in config.agents.items()}
        self._named: dict[str, Agent | Team] = dict(agents)
        for name, team in config.teams.items():
            self._named[name] = Team(
                name,
                [agents[member] for member in team.agents],
                mode=_MODES[team.mode](team.rounds),
                context=team.context,
                transcript=team.transcript,
            )

    def __getitem__(self, name: str) -> Agent | Team:
        if name not in self._named:
            raise InputError(f"no agent or team `{name}`: {suggest(name, self._named)}")
        return self._named[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    @property
    def default_agent(self) -> Agent:
        """An agent with no instructions, on the configuration's default model."""
        return self._agent("assistant", AgentConfig())

    async def close(self) -> None:
        """Close the local models, which saves their KV."""
        async with AsyncExitStack() as stack:
            for host in self._hosts.values():
                stack.push_async_callback(host.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        background.block_on(self.close())

    def _agent(self, name: str, agent: AgentConfig) -> Agent:
        return Agent(
            name,
            self._model(agent.model or self._config.default_model),
            instructions=agent.instructions,
            priority=agent.priority,
            **agent.model_dump(include=set(Sampling.model_fields)),
        )

    def _model(self, name: str) -> Model:
        if name in self._replacements:
            return self._replacements[name]
        if name not in self._hosts:
            settings = self._config.host_settings(name, self._folder)
            self._hosts[name] = ModelHost(**dict(settings), on_progress=self._on_progress)
        return self._hosts[name]
