"""The schema of hotseat.toml, with a class for each kind of table. `Config` is the whole file."""

import re
import shlex
import tomllib
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    PlainValidator,
    PrivateAttr,
    StringConstraints,
    model_validator,
)

from hotseat.agents.settings import AgentSettings
from hotseat.agents.toolset import BUILT_IN
from hotseat.app.project_file import FILENAME
from hotseat.core.errors import InputError
from hotseat.core.home import Home, expanded
from hotseat.core.install import pip_install
from hotseat.core.messages import Json
from hotseat.core.settings import ONE_OR_MANY, Settings, Variable, suggest, validated
from hotseat.core.text import read_file
from hotseat.host.settings import HostSettings
from hotseat.providers.settings import RemoteSettings, settings_of
from hotseat.sessions.store.address import locate
from hotseat.teams.settings import TeamSettings
from hotseat.tools.workspace import SandboxSettings
from hotseat.weights.library import Library
from hotseat.weights.sources import DEFAULT_SOURCE, no_such_model, parse_source

_FILE_KEYS = ("source", "projector", "draft", "template")
_Name = Annotated[str, StringConstraints(pattern=r"^\PC+$", max_length=200)]
_SHELL_WORDS = BeforeValidator(
    lambda value: shlex.split(value) if isinstance(value, str) else value
)
_MODE_KEYS = {"moderator", "judge", "reviewer", "layers", "threshold", "tasks", "protected"}
_MODE_KEYS |= {"patience"}

Names = Annotated[tuple[str, ...], ONE_OR_MANY]
SUB_AGENT = "agent:"


class ClusterConfig(Settings):
    """The [cluster] table."""

    temporal: str = Field(min_length=1)
    namespace: str = "default"
    api_key_env: Variable | None = None
    tls: bool | None = None  # on if there is a key or any of the files
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    queue: str = Field(default="hotseat", pattern=r"^[\w.-]+$", max_length=64)
    patience: float = Field(default=10, gt=0)
    pin: bool | None = None  # on for the agents and teams that keep files
    drain_seconds: float = Field(default=30, ge=0)

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("`tls_cert` and `tls_key` go together")
        if self.tls is False and (self.tls_ca or self.tls_cert):
            raise ValueError("`tls` is false, but its files are named")
        return self


class ModelConfig(HostSettings):
    """A [models] entry for a local model."""

    source: str  # required: leaving it out is a mistake, and no reason to download the default

    def resolve_paths(self, folder: Path) -> HostSettings:
        """Return these settings with relative paths resolved against `folder`."""

        def locate(source: str | Path | None) -> str | Path | None:
            parsed = source and parse_source(source, folder)
            return parsed if isinstance(parsed, Path) else source

        binary = self.binary
        if binary and Path(binary).name != binary:  # a bare name is looked for on the PATH
            binary = str(folder / expanded(binary))
        paths = {key: locate(getattr(self, key)) for key in _FILE_KEYS}
        adapters = {name: locate(source) for name, source in self.adapters.items()}
        return validated(
            HostSettings, dict(self) | paths | {"adapters": adapters, "binary": binary}
        )


def _model_entry(table: object) -> ModelConfig | RemoteSettings:
    """Validate a [models] entry as a local or a remote model, according to its keys.

    A plain union would report the errors of every kind of entry.
    """
    if isinstance(table, ModelConfig | RemoteSettings):
        return table
    keys = {key.lower(): value for key, value in table.items()} if isinstance(table, dict) else {}
    if keys.keys() & {"provider", "base_url"}:
        return settings_of(str(keys.get("provider"))).model_validate(table)
    return ModelConfig.model_validate(table)


ModelEntry = Annotated[ModelConfig | RemoteSettings, PlainValidator(_model_entry)]


class ServerConfig(Settings):
    """The [server] table."""

    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8377, ge=0, lt=2**16)
    allowed_hosts: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    aliases: dict[str, str] = Field(default_factory=dict)  # from a name or glob to a served name
    tenants: dict[_Name, Annotated[tuple[Variable, ...], ONE_OR_MANY]] = Field(default_factory=dict)
    notify: Annotated[tuple[str, ...], _SHELL_WORDS] = ()
    trace_content: bool = False
    max_body: ByteSize = Field(default=ByteSize(32 << 20), ge=1)
    max_runs: int = Field(default=1024, ge=1)
    drain_seconds: float = Field(default=30, ge=0)


class TaskConfig(Settings):
    """One of a team's `tasks`."""

    id: Annotated[str, BeforeValidator(lambda id: str(id) if type(id) is int else id)]
    title: str = ""
    description: str = ""
    check: str | None = None


class TeamConfig(TeamSettings):
    """A [teams] entry."""

    agents: Names = ()
    mode: str = "parallel"
    embedding_model: str | None = None
    answer_schema: str | Json | None = Field(default=None, alias="schema")
    validator: str | None = None
    moderator: str | None = None
    judge: str | None = None
    reviewer: str | None = None
    layers: tuple[Names, ...] = ()
    threshold: float | None = None
    tasks: tuple[TaskConfig, ...] = ()
    protected: Names = ()
    patience: int | None = None

    @property
    def members(self) -> list[str]:
        """The names in `agents`, followed by any others that the mode's keys name."""
        layers = (name for layer in self.layers for name in layer)
        named = filter(None, (*layers, self.moderator, self.judge, self.reviewer))
        return [*self.agents, *(name for name in dict.fromkeys(named) if name not in self.agents)]

    @property
    def custom_mode(self) -> tuple[str, str] | None:
        """The file and the name of the mode, if the user wrote it."""
        file, _, name = self.mode.rpartition(":")
        return (file, name) if file.lower().endswith(".py") else None

    @property
    def mode_options(self) -> Json:
        """The keys that were set and that belong to the mode."""
        return {key: getattr(self, key) for key in self.model_fields_set & _MODE_KEYS}


class AgentConfig(AgentSettings):
    """An [agents] entry."""

    model: str | None = None
    embedding_model: str | None = None
    fallbacks: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    tools: Annotated[tuple[str, ...] | None, ONE_OR_MANY] = None
    answer_schema: str | Json | None = Field(default=None, alias="schema")
    gate: str | None = None
    facts: str | None = None
    validator: str | None = None


class SandboxConfig(SandboxSettings):
    """The [sandbox] table."""

    confine: str | None = None


class Config(Settings):
    """The contents of hotseat.toml."""

    model: str | None = None
    embedding_model: str | None = None
    mcp: str | None = None
    store: str | None = None
    workspace: str = "."
    sandbox: SandboxConfig = SandboxConfig()
    server: ServerConfig = ServerConfig()
    cluster: ClusterConfig | None = None
    models: dict[str, ModelEntry] = Field(default_factory=dict)
    agents: dict[str, AgentConfig] = Field(default_factory=dict)
    teams: dict[str, TeamConfig] = Field(default_factory=dict)
    # Whether each local entry is an embedding model, by its file when this was read.
    _embeds: dict[str, bool | None] = PrivateAttr(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Parse and validate a file, or raise an `InputError` that says what is wrong."""
        text = read_file(path)
        try:
            config = validated(cls, tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            at = re.search(r"at line (\d+)", str(error))
            line = ": " + text.split("\n")[int(at[1]) - 1].strip()[:200] if at else ""
            raise InputError(f"{path} is not valid TOML: {error}{line}") from error
        except (RecursionError, InputError) as error:
            raise InputError(f"{path}: {error}") from error
        library, entries = Library(Home.find()), config.local_models.items()
        config._embeds = {name: library.embeds(one.source, path.parent) for name, one in entries}
        return config

    @classmethod
    def find(cls, path: Path | None, model: str | None = None) -> tuple[Self, Path]:
        """Read the file at `path`, or else the working folder's, and return it with its path.

        The working folder's file need not exist. If `model` is given, every agent is put on it.
        """
        file = path or Path(FILENAME)
        config = cls.read(file) if path or file.is_file() else cls()
        # Checked here, or the store would first ask for the smaller `postgres` extra.
        if config.cluster and not find_spec("temporalio"):
            raise InputError(f"a [cluster] needs the extra: {pip_install('hotseat[cluster]')}")
        return config if model is None else config.with_model(config.resolve_model(model)), file

    def resolve_model(self, model: str) -> str:
        """Resolve --model, whose path starts from the working folder and not the file's."""
        if not model:
            raise InputError("--model needs a name")
        return model if model in self.models else str(self.host_settings(model, Path.cwd()).source)

    def store_location(self, folder: Path) -> Path | str | None:
        """Return the store's file or URL, or None for the default store."""
        return None if self.store is None else locate(self.store, folder)

    @property
    def default_model(self) -> str:
        """The value of `model`, or else the first chat model in [models], or the default source."""
        chat = (name for name in self.models if not self.embeds(name))
        return self.model or next(chat, DEFAULT_SOURCE)

    def embeds(self, name: str) -> bool:
        """Whether a model embeds, by its file or, until that is here, by the use made of it."""
        known = self._embeds.get(name)
        return name in self.embedding_model_names if known is None else known

    @property
    def embedding_model_names(self) -> list[str]:
        """The values of every `embedding_model` key."""
        tables: list[Config | AgentConfig | TeamConfig] = [
            self,
            *self.agents.values(),
            *self.teams.values(),
        ]
        return [table.embedding_model for table in tables if table.embedding_model]

    @property
    def local_models(self) -> dict[str, ModelConfig]:
        return {name: one for name, one in self.models.items() if isinstance(one, ModelConfig)}

    def host_settings(self, name: str, folder: Path) -> HostSettings:
        """Return the settings of a [models] entry or a source, with paths from `folder`."""
        model = self.models.get(name) or validated(ModelConfig, {"source": name})
        if isinstance(model, RemoteSettings):
            raise InputError(f"`{name}` is a remote model: name a local one with --model")
        settings = model.resolve_paths(folder)
        source = settings.source
        if isinstance(source, Path) and name not in self.models and not source.exists():
            raise no_such_model(name, self.models)
        return settings

    def with_model(self, name: str) -> Self:
        """Return a copy with every agent on one model.

        A source with no entry of its own gets the default model's settings.
        """
        models = dict(self.models)
        if name not in models and (default := self.local_models.get(self.default_model)):
            models[name] = default.on_source(name)
        agents = {
            n: agent.model_copy(update={"model": None, "fallbacks": ()})
            for n, agent in self.agents.items()
        }
        return self.model_copy(update={"model": name, "models": models, "agents": agents})

    @property
    def model_names(self) -> list[str]:
        """The names of the [models] entries, and the sources that are used in place of one."""
        agents = self.agents.values()
        named = (name for a in agents for name in (a.model or self.default_model, *a.fallbacks))
        # A file with only embedding models has no use for the built-in default.
        is_wanted = not agents and (self.default_model in self.models or not self.models)
        default = [self.default_model] if self.model or is_wanted else []
        return [*dict.fromkeys([*default, *self.models, *named, *self.embedding_model_names])]

    def first_model(self, name: str | None) -> str:
        """Return the model of an agent, or of a team's first member."""
        while name in self.teams:
            name = self.teams[name].members[0]
        return (name in self.agents and self.agents[name].model) or self.default_model

    def is_pinned(self, name: str | None) -> bool:
        """Whether a cluster keeps each session of an agent or team on its first worker."""
        if self.cluster and self.cluster.pin is not None:
            return self.cluster.pin
        return name is not None and self._uses_files(name, set())

    def _uses_files(self, name: str, seen: set[str]) -> bool:
        """Whether an agent or team, or any inside it, has file tools, a shell, notes or checks."""
        seen.add(name)
        if team := self.teams.get(name):
            own, parts = any(task.check for task in team.tasks), team.members
        else:
            agent = self.agents.get(name, AgentConfig())
            tools = agent.tools or ()
            own = bool(agent.memory) or any(tool.lower() in BUILT_IN for tool in tools)
            parts = [tool.removeprefix(SUB_AGENT) for tool in tools if tool.startswith(SUB_AGENT)]
        return own or any(self._uses_files(part, seen) for part in parts if part not in seen)

    @model_validator(mode="after")
    def _check_store(self) -> Self:
        if self.cluster and not isinstance(self.store_location(Path()), str):
            raise ValueError(
                "a cluster needs a PostgreSQL `store`, such as postgresql://db/hotseat: workers on "
                "several machines cannot share a SQLite file"
            )
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        served = [*self.model_names, *self.agents, *self.teams]
        for alias, name in self.server.aliases.items():
            if name not in served:
                raise ValueError(f"server.aliases.{alias}: no `{name}`: {suggest(name, served)}")
        for name, team in self.teams.items():
            if name in self.agents:
                raise ValueError(f"`{name}` is the name of both an agent and a team")
            for member in team.members:
                if member not in self.agents and member not in self.teams:
                    hint = suggest(member, [*self.agents, *self.teams])
                    raise ValueError(f"teams.{name}: no agent `{member}`: {hint}")
        return self
