"""Loads the tools, hooks and MCP servers that a configuration names, and builds its workspace."""

import ast
import asyncio
import os
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from hotseat.agents.toolset import BUILT_IN, ToolLike
from hotseat.app.config import SUB_AGENT, AgentConfig, Config, TeamConfig
from hotseat.app.file_versions import FileVersions
from hotseat.app.project_file import FILENAME
from hotseat.app.referenced_files import McpFiles, imported_by, is_script
from hotseat.core.checksum import checksum
from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.core.messages import Json
from hotseat.core.settings import suggest
from hotseat.core.text import read_file
from hotseat.prompt.skills import skill_files
from hotseat.tools.mcp.server import McpServer
from hotseat.tools.mcp.source import tool_prefix
from hotseat.tools.sandbox.custom import Confine
from hotseat.tools.sandbox.secrets import holds_token
from hotseat.tools.schemas import check_schema
from hotseat.tools.tool import Tool
from hotseat.tools.workspace import Workspace
from hotseat.wire.json import loads

_added_folders: set[str] = set()  # the folders that loaded files have added to `sys.path`
_HOOKS = ("gate", "facts", "validator")


class ToolLoader:
    """Resolves a configuration's entries to tools, hooks, modes, schemas and paths.

    Every Python file is loaded up front, since the workspace must protect all of them from agents.
    """

    def __init__(
        self,
        config: Config,
        file: Path,
        store_files: Iterable[Path],
        mcp: "McpServers | None" = None,
    ) -> None:
        self._config = config
        self._folder = file.parent
        self._root = self._path(config.workspace)
        self.mcp = mcp or McpServers(self._folder, config.mcp)
        self.servers = self.mcp.load()
        self._modules = _ModuleLoader()
        self._tools: dict[str, list[ToolLike]] = {}
        for name, agent in config.agents.items():
            for entry in agent.tools or ():
                try:
                    self._tools[entry] = [] if entry.startswith(SUB_AGENT) else self._resolve(entry)
                except InputError as error:
                    raise InputError(f"agents.{name}.tools: {error}") from error

        self.modes: dict[str, Any] = {
            team.mode: self._modules.attribute(self._path(own[0]), own[1])
            for team in config.teams.values()
            if (own := team.custom_mode)
        }

        self.hooks: dict[str, dict[str, Any]] = {
            name: {k: self._function(f"agents.{name}.{k}", getattr(agent, k)) for k in _HOOKS}
            for name, agent in config.agents.items()
        }
        self.team_validators = {
            name: self._function(f"teams.{name}.validator", team.validator)
            for name, team in config.teams.items()
        }
        confine = self._function("sandbox.confine", config.sandbox.confine)

        self.workspace = self._build_workspace(config, file, store_files, confine)

    def sources(self) -> Iterator[Path]:
        """Yield the files that agents and teams are built from, except the configuration."""
        yield from self._modules.files()
        yield from self.mcp.sources()
        for agent in self._config.agents.values():
            yield from map(self._path, agent.prompt_files)
            for folder in map(self._path, agent.skills):
                with suppress(InputError):  # building the agent reports it
                    yield from skill_files(folder)
        yield from map(self._path, _schema_files(self._config))

    def tools(self, entries: Iterable[str] | None) -> list[ToolLike]:
        """Return the tools for an agent's `tools` list. With no list, that is every MCP server."""
        if entries is None:
            return list(self.servers.values())
        return [tool for entry in entries for tool in self._tools[entry]]

    def patterns(self, entries: Iterable[str]) -> list[str]:
        """Turn `approve` or `allow` entries, which may be written as in `tools`, into patterns."""
        return [pattern for entry in entries for pattern in self._patterns(entry)]

    def _patterns(self, entry: str) -> list[str]:
        if entry.lower().startswith("mcp:"):
            server, _, pattern = entry[4:].partition(":")
            return [tool_prefix(one.name) + (pattern or "*") for one in self._servers(server)]
        named = [one.name for one in self._tools.get(entry, ()) if isinstance(one, Tool)]
        return named or [entry.rpartition(":")[2]]

    def paths(self, agent: AgentConfig) -> dict[str, Any]:
        """Return an agent's path settings, resolved against the configuration's folder."""
        return {
            "prompt_files": [*map(self._path, agent.prompt_files)],
            "skills": [*map(self._path, agent.skills)],
            "knowledge": self.knowledge(agent),
            "memory": agent.memory and self._path(agent.memory),
        }

    def knowledge(self, table: AgentConfig | TeamConfig) -> list[Path]:
        """Return a table's `knowledge`, resolved against the configuration's folder."""
        return [*map(self._path, table.knowledge)]

    def in_workspace(self, path: str) -> str:
        """Convert a path from the configuration's folder to one from the workspace's root.

        A path that would lie outside the workspace is taken to start from its root already.
        """
        absolute, root = Path(os.path.realpath(self._path(path))), self.workspace.root
        beside = self._folder.resolve() / expanded(path)
        return os.path.relpath(beside, root) if absolute.is_relative_to(root) else path

    def schema(self, schema: str | Json | None) -> Json | None:
        """Return a schema that is given inline, or read it from its file."""
        return read_schema(self._path(schema)) if isinstance(schema, str) else schema

    def _build_workspace(
        self, config: Config, file: Path, store: Iterable[Path], confine: Confine | None
    ) -> Workspace:
        """Build the workspace, protecting the files that Hotseat runs and hiding secrets."""
        mcp = [self.mcp.file] if self.mcp.file else []
        scripts = [path for server in self.servers.values() for path in server._definition.files()]
        scripts += self.mcp.modules
        # Any word may be a script. Path's own test would raise on a long one.
        scripts += filter(os.path.isfile, (self._folder / word for word in config.server.notify))
        store = [*store]
        protected = [file, self._root / FILENAME, *mcp, *scripts, *imported_by(scripts), *store]
        protected += [*self._modules.paths, *map(self._path, self._trusted_files(config))]

        secrets = [*store, *self.mcp.env_files]
        secrets += (path for path in (file, *mcp) if holds_token(str(path)))
        if config.cluster and config.cluster.tls_key:
            secrets.append(self._path(config.cluster.tls_key))

        table = config.sandbox
        keys = (
            getattr(one, "api_key_env", None) for one in (*config.models.values(), config.cluster)
        )
        changes: dict[str, Any] = {
            "read": [*map(self._path, table.read)],
            "write": [*map(self._path, table.write)],
            "hide": [*secrets, *map(self._sandbox_path, table.hide)],
            "show": [*map(self._sandbox_path, table.show)],
            "env": dict.fromkeys(filter(None, keys), "") | table.env,  # hides the keys
            "confine": confine,
        }
        return Workspace(self._root, protected=protected, **dict(table) | changes)

    def _sandbox_path(self, path: Path) -> Path:
        """Resolve a `hide` or `show` path against the configuration's folder.

        A path that would lie outside the workspace is left to start from its root. No link is
        followed, since an agent may have made it.
        """
        absolute = Path(os.path.normpath(self._path(path)))
        return absolute if absolute.is_relative_to(os.path.normpath(self._root)) else path

    def _trusted_files(self, config: Config) -> Iterator[str | Path]:
        """Yield the files, other than tools, that a key makes Hotseat run or trust."""
        for agent in config.agents.values():
            yield from (*agent.prompt_files, *agent.skills)
        yield from _schema_files(config)
        models, notify = config.local_models.values(), config.server.notify
        programs = [*(model.binary for model in models), *notify[:1]]
        yield from (program for program in programs if program and "/" in program)
        for model in models:
            parts = *(source for source, _ in model.sources), model.template
            yield from (part for part in parts if part and self._path(part).exists())
        if cluster := config.cluster:
            yield from filter(None, (cluster.tls_ca, cluster.tls_cert, cluster.tls_key))

    def _function(self, key: str, entry: str | None) -> Any:
        """Load the function of a FILE.py:FUNCTION entry. `key` names the entry in errors."""
        if entry is None:
            return None
        source, _, name = entry.rpartition(":")
        try:
            if not (source.lower().endswith(".py") and name):
                raise InputError(f"write FILE.py:FUNCTION, not `{entry}`")
            return self._modules.attribute(self._path(source), name)
        except InputError as error:
            raise InputError(f"{key}: {error}") from error

    def _resolve(self, entry: str) -> list[Any]:
        """Return the tools that one entry of a `tools` list stands for."""
        source, _, name = entry.rpartition(":")
        if entry.lower() in BUILT_IN:
            return [entry.lower()]
        if entry.lower().startswith("mcp:"):
            server, _, pattern = entry[4:].partition(":")
            return [one.only(pattern) if pattern else one for one in self._servers(server)]
        if source.lower().endswith(".py") and name:
            return [self._modules.attribute(self._path(source), name)]
        forms = ["files", "shell", "FILE.py:FUNCTION", "mcp:SERVER", "agent:NAME"]
        raise InputError(f"`{entry}` is not a tool: write one of {', '.join(forms)}")

    def _servers(self, name: str) -> list[McpServer]:
        if not self.servers:
            raise InputError(f"there is no `mcp:{name}`: set `mcp` to a file that enables a server")
        if name != "*" and name not in self.servers:
            raise InputError(f"no enabled MCP server `{name}`: {suggest(name, self.servers)}")
        return [server for server in self.servers.values() if name in ("*", server.name)]

    def _path(self, path: str | Path) -> Path:
        return self._folder / expanded(path)


def _schema_files(config: Config) -> list[str]:
    tables: list[AgentConfig | TeamConfig] = [*config.agents.values(), *config.teams.values()]
    return [one.answer_schema for one in tables if isinstance(one.answer_schema, str)]


def read_schema(path: Path) -> Json:
    """Read and validate a JSON schema file."""
    try:
        schema = loads(read_file(path))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(schema, dict):
        raise InputError(f"{path} is not a JSON schema: it must hold an object")
    try:
        check_schema(schema)
    except InputError as error:
        raise InputError(f"{path} is {error}") from None
    return schema


class McpServers:
    """The servers that an mcp.json has defined, kept across reloads of the file.

    `modules` and `env_files` are as in `McpFiles`.
    """

    def __init__(self, folder: Path, file: str | Path | None) -> None:
        self._folder = folder
        self.file = folder / expanded(file) if file else None
        self.modules: list[Path] = []
        self.env_files: list[Path] = []
        self._servers: dict[str, McpServer] = {}
        self._code: dict[str, list[Path]] = {}  # by server, as is `_versions`
        self._versions: dict[str, FileVersions] = {}

    def load(self) -> dict[str, McpServer]:
        """Read the file, and return its enabled servers by name.

        A server from an earlier load keeps running, unless its entry, its code or an env file has
        changed. One that is no longer enabled stops.
        """
        if not self.file:
            return {}
        enabled = {one.name: one for one in McpServer.from_file(self.file, workspace=self._folder)}
        used = McpFiles(self.file, self._folder)
        self.modules, self.env_files = used.modules, used.env_files
        for name, server in self._servers.items():
            now = enabled.get(name)
            if (
                not (now and server._definition == now._definition)
                or self._versions[name].changed()
            ):
                server._restart(like=now or server)
        self._servers = enabled | self._servers
        for name, server in enabled.items():
            scripts = [*filter(is_script, server._definition.files()), *self.modules]
            code = [path for path in (*scripts, *imported_by(scripts)) if not path.is_dir()]
            self._code[name] = [*code, *self.env_files]
            self._versions[name] = FileVersions(self._code[name].copy, time.time_ns())
        return {name: self._servers[name] for name in enabled}

    def sources(self) -> Iterator[Path]:
        """Yield the files whose edits call for another `load`."""
        if self.file:
            yield self.file
        for files in self._code.values():
            yield from files

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers.values()))


class _ModuleLoader:
    """Loads the Python files that a configuration names.

    Their folder is usually the workspace, where an agent may write. So it never goes on `sys.path`,
    and no cached bytecode is read: either would let the agent choose code for the next start to
    run.

    `paths` has every file that was run, and every one that would have been if it existed.
    """

    def __init__(self) -> None:
        self.paths: list[Path] = []
        self._loaded: dict[Path, ModuleType] = {}
        for name in _from_added_folders():  # so that they are imported afresh
            del sys.modules[name]

    def attribute(self, file: Path, name: str) -> object:
        """Load a file, and return its callable `name`."""
        module = self._load(file, f"hotseat_tools_{checksum(str(file))}", file.parent)
        self.paths += set(_from_added_folders().values()) - set(self.paths)
        if not hasattr(module, name):
            own = [
                key
                for key, value in vars(module).items()
                if callable(value) and not isinstance(value, type)
            ]
            raise InputError(f"{file} has no `{name}`: {suggest(name, own)}")
        if not callable(found := getattr(module, name)):
            raise InputError(f"`{name}` in {file} is not a function")
        return found

    def files(self) -> Iterator[Path]:
        """Yield the source files among `paths`, including those inside packages."""
        for path in self.paths:
            if (path / "__init__.py").is_file():
                yield from path.rglob("*.py")
            elif not path.is_dir():
                yield path

    def _load(self, file: Path, name: str, folder: Path) -> ModuleType:
        if file in self._loaded:
            return self._loaded[file]
        source, spec = read_file(file), spec_from_file_location(name, file)
        assert spec
        module = sys.modules[name] = self._loaded[file] = module_from_spec(spec)
        self.paths.append(file)
        search_path = set(sys.path)
        try:
            tree = ast.parse(source, file)
            for imported in _local_imports(tree, folder):
                self._load_sibling(imported, folder)
            exec(compile(tree, file, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            lines = [
                frame.lineno
                for frame in traceback.extract_tb(error.__traceback__)
                if frame.filename == str(file)
            ]
            where = f"{file}, line {lines[-1]}" if lines else file
            cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            if isinstance(error, ModuleNotFoundError):
                cause = f"{cause}: install it for Hotseat's own Python, {sys.executable}"
            raise InputError(f"cannot load {where}: {cause}") from error
        finally:
            _added_folders.update(set(sys.path) - search_path)
        return module

    def _load_sibling(self, name: str, folder: Path) -> None:
        """Load a module or package that lies beside the file which imports it."""
        self.paths += [folder / name, folder / f"{name}.py"]
        if file := next(filter(Path.is_file, _module_files(name, folder)), None):
            if file not in self._loaded:  # or else an earlier load's submodules would be used
                for submodule in [key for key in sys.modules if key.startswith(f"{name}.")]:
                    del sys.modules[submodule]
            sys.modules[name] = self._load(file, name, folder)


def _from_added_folders() -> dict[str, Path]:
    """Return the files of the modules imported from folders that tools put on `sys.path`.

    A package with compiled parts is left out, since it may not survive a second import.
    """
    found: dict[str, Path] = {}
    if not _added_folders:
        return found
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        top = name.partition(".")[0]
        roots = (Path(folder, top).absolute() for folder in _added_folders)
        if top != "hotseat" and any(
            file.with_suffix("").is_relative_to(root) for root in roots if file.name
        ):
            found[name] = file
    compiled = {name.partition(".")[0] for name, file in found.items() if file.suffix != ".py"}
    return {name: file for name, file in found.items() if name.partition(".")[0] not in compiled}


def _local_imports(tree: ast.Module, folder: Path) -> Iterator[str]:
    """Yield the names that a file imports and that can come only from its own folder."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names = [node.module]
        for name in (dotted.partition(".")[0] for dotted in names):
            spec = None if name == "__main__" else find_spec(name)
            if not spec or Path(spec.origin or "") in _module_files(name, folder):
                yield name


def _module_files(name: str, folder: Path) -> tuple[Path, Path]:
    return folder / name / "__init__.py", folder / f"{name}.py"
