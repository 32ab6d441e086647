"""Reads an mcp.json, as Claude, Cursor or VS Code wrote it."""

import json
import logging
import re
from pathlib import Path
from typing import Any

import json5

from hotseat.core.errors import InputError
from hotseat.core.settings import suggest, validated
from hotseat.core.text import read_file
from hotseat.tools.mcp.definition import Definition, ServerSettings
from hotseat.tools.mcp.variables import Variables

log = logging.getLogger(__name__)

_ROOTS = ("mcpServers", "servers")
_EDITOR_FOLDERS = (".vscode", ".cursor")
_FIELDS = {name.replace("_", ""): name for name in ServerSettings.model_fields} | {
    "type": "transport",
    "transporttype": "transport",
    "serverurl": "url",
}
# Other clients' keys that nobody is worse off without. The rest are ignored with a warning.
_HARMLESS = {"alwaysallow", "autoapprove", "comment", "description", "dev", "gallery", "name"}
_HARMLESS |= {"source", "version"}


def read(path: Path, workspace: Path | None) -> list[Definition]:
    """The enabled servers, in the file's order."""
    text = read_file(path)
    document = _parse(text, path)
    folder = workspace or path.parents[1 if path.parent.name in _EDITOR_FOLDERS else 0]
    variables = Variables(folder, _input_defaults(document, path))
    definitions = []
    for name, entry in _entries(document, path).items():
        where = f"{path}{_line_of(name, text)}: server `{name}`"
        settings = _settings(entry, where)
        if settings.enabled and not settings.disabled:
            definitions.append(Definition(name, settings, folder, variables))
    return definitions


def _parse(text: str, path: Path) -> dict[str, Any]:
    def unique(pairs: Any) -> dict[str, Any]:
        table: dict[str, Any] = {}
        for key, value in pairs:
            if key in table and not key.startswith("//"):
                raise InputError(f"{path}{_line_of(key, text)}: `{key}` is set twice")
            table[key] = value
        return table

    try:
        try:  # json5 is some hundred times slower
            document = json.loads(text, object_pairs_hook=unique)
        except json.JSONDecodeError:
            document = json5.loads(text, object_pairs_hook=unique)
    except ValueError as error:
        cause = re.sub(r"^<string>:(\d+) ", r"line \1: ", str(error)) if text else "it is empty"
        raise InputError(f"{path} is not valid JSON: {cause}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a list of servers") from None
    if not isinstance(document, dict):
        raise InputError(f'{path} should hold an object, as in {{"mcpServers": {{...}}}}')
    return document


def _entries(document: dict[str, Any], path: Path) -> dict[str, Any]:
    roots = [root for root in _ROOTS if root in document]
    if document and not roots:
        raise InputError(f"{path} has no `mcpServers` or `servers`: put the servers under either")
    entries: dict[str, Any] = {}
    for root in roots:
        if not isinstance(table := document[root], dict):
            raise InputError(f'{path}: `{root}` should be an object, as in {{"NAME": {{...}}}}')
        for name, entry in table.items():
            if not name.startswith("//") and entries.setdefault(name, entry) != entry:
                raise InputError(f"{path}: `mcpServers` and `servers` differ on `{name}`: keep one")
    return entries


def _settings(entry: object, where: str) -> ServerSettings:
    if not isinstance(entry, dict):
        raise InputError(f"{where} should be an object with a `command` or a `url`")
    values: dict[str, object] = {}
    for key, value in entry.items():
        folded = re.sub(r"[-_$]", "", key.lower())
        if value in (None, [], {}) or folded in _HARMLESS or key.startswith("//"):
            continue
        if folded not in _FIELDS:
            log.warning("%s: %r is ignored: %s", where, key, suggest(folded, _FIELDS))
        elif (name := _FIELDS[folded]) in values and values[name] != value:
            raise InputError(f"{where}: `{key}` is set twice")
        else:
            values[name] = value
    foreign = ("args", "env", "envfile", "cwd") if "url" in values else ("headers",)
    if unused := [key for key in foreign if key in values]:
        log.warning("%s: its transport has no use for %s", where, ", ".join(unused))
    try:
        return validated(ServerSettings, values)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _input_defaults(document: dict[str, Any], path: Path) -> dict[str, str]:
    inputs = document.get("inputs") or []
    if not (isinstance(inputs, list) and all(isinstance(i, dict) and "id" in i for i in inputs)):
        raise InputError(f"{path}: `inputs` should be a list of objects, each with an `id`")
    return {str(i["id"]): str(i["default"]) for i in inputs if i.get("default") is not None}


def _line_of(key: str, text: str) -> str:
    """Parsers keep no positions, so a line is given only if there is no doubt about it."""
    pattern = re.compile(rf'"{re.escape(key)}"\s*:')
    lines = [number for number, line in enumerate(text.split("\n"), 1) if pattern.search(line)]
    return f", line {lines[0]}" if len(lines) == 1 else ""
