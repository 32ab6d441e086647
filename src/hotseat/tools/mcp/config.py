"""A reader for mcp.json files, as other clients and their plugins write them."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hotseat.core.errors import InputError
from hotseat.core.settings import suggest, validated
from hotseat.core.text import read_file
from hotseat.tools.mcp import syntax
from hotseat.tools.mcp.definition import OAuthSettings, ServerDefinition, ServerSettings
from hotseat.tools.mcp.variables import Variables

log = logging.getLogger(__name__)

_ROOTS = ("mcpservers", "servers", "contextservers", "mcp")
_COMMENT = ("//", "_", "$")
_CLIENT_FOLDERS = (".vscode", ".cursor", ".claude-plugin")
_FIELDS = {name.replace("_", ""): name for name in ServerSettings.model_fields} | {
    "type": "transport",
    "transporttype": "transport",
    "serverurl": "url",
    "httpurl": "url",
    "httpheaders": "headers",
    "environment": "env",
    "startuptimeoutsec": "start_timeout",
    "tooltimeoutsec": "timeout",
    **dict.fromkeys(["allowedtools", "enabledtools", "tools"], "include_tools"),
    **dict.fromkeys(["blockedtools", "disabledtools"], "exclude_tools"),
}
_OAUTH_FIELDS = {name.replace("_", ""): name for name in OAuthSettings.model_fields} | {
    "scope": "scopes",
    "oauthresource": "resource",
    "enabled": "enabled",
}
# Other clients' keys that are safe to ignore silently. Any other is ignored with a warning.
_HARMLESS = {"alwaysallow", "autoapprove", "comment", "description", "dev", "gallery", "name"}
_HARMLESS |= {"source", "version", "title", "displayname", "icon", "icons", "note", "notes", "meta"}


def read(path: Path, workspace: Path | None) -> list[ServerDefinition]:
    """Read the enabled servers of a file, in the file's order."""
    return McpFile(path, workspace).definitions()


class McpFile:
    """A parsed mcp.json: the `variables`, and each server's entry by name, disabled or not.

    The `entries` have our names for the keys of other clients, and are not yet validated.
    """

    def __init__(self, path: Path, workspace: Path | None) -> None:
        self._path, self._text = path, read_file(path)
        if not isinstance(document := syntax.parse(self._text, path), dict):
            raise InputError(f'{path} should hold an object, as in {{"mcpServers": {{...}}}}')
        own_folder = path.parents[1 if path.parent.name in _CLIENT_FOLDERS else 0]
        inputs = _input_defaults(document, path)
        self.variables = Variables(workspace or own_folder, own_folder, inputs)
        self._warnings: list[str] = []
        self.entries = {
            name: self._respelled(entry, self._where(name))
            for name, entry in self._raw_entries(document).items()
        }

    def definitions(self) -> list[ServerDefinition]:
        """Validate the entries, warn of whatever is ignored, and return the enabled servers."""
        for warning in self._warnings:
            log.warning("%s", warning)
        definitions = []
        for name, entry in self.entries.items():
            settings = _settings(entry, self._where(name))
            if settings and settings.enabled and not settings.disabled:
                folder = self.variables.folder
                definitions.append(ServerDefinition(name, settings, folder, self.variables))
        return definitions

    def _where(self, name: str) -> str:
        return f"{self._path}{syntax.line_of(name, self._text)}: server `{name}`"

    def _raw_entries(self, document: dict[str, Any]) -> dict[str, Any]:
        """The entries under a key such as `mcpServers`, or else those at the top level."""
        tables = dict(_tables(document, self._path))
        outside = {name: entry for name, entry in document.items() if _is_server(entry)}
        if not tables:
            if document.keys() - {"$schema", "inputs"} and not outside:
                raise InputError(f"{self._path} has no servers: put them under `mcpServers`")
            objects = (name for name, entry in document.items() if isinstance(entry, dict))
            return {name: document[name] for name in objects if not name.startswith(_COMMENT)}
        for name, entry in outside.items():
            if entry.get("type") != "command":  # as Claude's `statusLine` has
                root = next(iter(tables))
                self._warnings.append(f"{self._where(name)} is ignored: move it into `{root}`")
        entries: dict[str, Any] = {}
        for table in tables.values():
            for name, entry in table.items():
                is_comment = name.startswith("//") or _is_comment(name, entry)
                if not is_comment and entries.setdefault(name, entry) != entry:
                    roots = "` and `".join(tables)
                    raise InputError(f"{self._path}: `{roots}` differ on `{name}`: keep one")
        return entries

    def _respelled(self, entry: object, where: str) -> dict[str, Any]:
        """One server's entry, with our names and forms in place of other clients'."""
        if not isinstance(entry, dict):
            raise InputError(f"{where} should be an object with a `command` or a `url`")
        values: dict[str, Any] = {}
        by_variable: dict[str, Any] = {}
        oauth: dict[str, Any] = {}
        for key, value in entry.items():
            name = _FIELDS.get(folded := _folded(key))
            unset = value in (None, {}) or (value == [] and name not in ("include_tools", "roots"))
            if unset or folded in _HARMLESS or key.startswith("//"):
                continue
            if folded in ("bearertokenenvvar", "envhttpheaders", "envvars"):
                by_variable[folded] = value
            elif folded in ("oauth", "auth"):  # which may also be `false`, or just "oauth"
                oauth |= value if isinstance(value, dict) else {"enabled": value is not False}
            elif folded in ("scopes", "oauthresource"):
                oauth[key] = value
            elif name is None:
                self._warnings.append(f"{where}: {key!r} is ignored: {suggest(folded, _FIELDS)}")
            elif name in values and values[name] != value:
                raise InputError(f"{where}: `{key}` is set twice")
            else:
                values[name] = value
        if isinstance(values.get("command"), list) and "args" not in values:
            values["command"], *values["args"] = values["command"]
        for key, value in by_variable.items():
            name, table = _from_environment(key, value, where)
            if isinstance(values.setdefault(name, {}), dict):
                values[name] = table | values[name]
        return values | {"oauth": self._respelled_oauth(oauth, where)}

    def _respelled_oauth(self, given: dict[str, Any], where: str) -> dict[str, Any] | None:
        values = {}
        for key, value in given.items():
            if not (name := _OAUTH_FIELDS.get(folded := _folded(key))):
                hint = suggest(folded, _OAUTH_FIELDS)
                self._warnings.append(f"{where}: {key!r} in `oauth` is ignored: {hint}")
            elif value is not None:
                values[name] = value
        return values if values.pop("enabled", True) else None


def _folded(key: str) -> str:
    return re.sub(r"[-_$]", "", key.lower())


def _is_comment(name: str, entry: object) -> bool:
    return name.startswith(_COMMENT) and not isinstance(entry, dict)


def _is_server(entry: object) -> bool:
    return isinstance(entry, dict) and any(
        _FIELDS.get(_folded(key)) in ("command", "url") and not isinstance(value, dict)
        for key, value in entry.items()
    )


def _tables(document: dict[str, Any], path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects that hold servers, each with its key. VS Code's settings nest one in `mcp`."""
    roots = {key: table for key, table in document.items() if _folded(key) in _ROOTS}
    if len(roots) > 1:  # beside `mcpServers`, Gemini CLI's `mcp` holds options
        roots.pop("mcp", None)
    for key, table in roots.items():
        if not isinstance(table, dict):
            raise InputError(f'{path}: `{key}` should be an object, as in {{"NAME": {{...}}}}')
        if not _is_server(table):  # or that is a server's name
            yield from (key == "mcp" and [*_tables(table, path)]) or [(key, table)]


def _from_environment(key: str, value: object, where: str) -> tuple[str, dict[str, str]]:
    """The `headers` or the `env` that stand for one of Codex's keys, which name variables."""
    match key, value:
        case "bearertokenenvvar", str():
            return "headers", {"Authorization": f"Bearer ${{{value}:-}}"}
        case "envhttpheaders", dict(names):
            return "headers", {header: f"${{{name}:-}}" for header, name in names.items()}
        case "envvars", list(names) if all(isinstance(name, str) for name in names):
            return "env", {name: f"${{{name}:-}}" for name in names}
    raise InputError(f"{where}: name its environment variables in `env` or `headers`, as ${{NAME}}")


def _settings(values: dict[str, Any], where: str) -> ServerSettings | None:
    """Validate one server's entry. There are no settings for one that is off or cannot be used."""
    if values.get("disabled") is True or values.get("enabled") is False:
        return None
    if values.get("url") == "" and not values.get("command"):
        log.warning("%s is left out until its `url` is filled in", where)
        return None
    if values.get("transport") in ("ws", "websocket"):
        log.warning("%s is left out, since Hotseat has no WebSocket transport", where)
        return None
    inapplicable = ("args", "env", "envfile", "cwd") if "url" in values else ("headers",)
    if unused := [key for key in inapplicable if key in values]:
        log.warning("%s: its transport has no use for %s", where, ", ".join(unused))
    try:
        return _in_seconds(validated(ServerSettings, values), where)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _in_seconds(settings: ServerSettings, where: str) -> ServerSettings:
    """Convert to seconds the timeouts that look like milliseconds, which some clients count in.

    A timeout of hours, given in seconds, is seldom a round thousand.
    """
    for name in ("timeout", "start_timeout"):
        if (given := getattr(settings, name) or 0) >= 5000 and given % 1000 == 0:
            log.warning("%s: `%s` is read as milliseconds: write %d", where, name, given / 1000)
            settings = settings.model_copy(update={name: given / 1000})
    return settings


def _input_defaults(document: dict[str, Any], path: Path) -> dict[str, str]:
    inputs = document.get("inputs") or []
    if not (isinstance(inputs, list) and all(isinstance(i, dict) and "id" in i for i in inputs)):
        raise InputError(f"{path}: `inputs` should be a list of objects, each with an `id`")
    return {str(i["id"]): str(i["default"]) for i in inputs if i.get("default") is not None}
