"""The `${...}` variables of an mcp.json, in the dialects of other clients and their plugins."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hotseat.core.errors import InputError

# Other shapes, such as a shell script's `${1}` and `${name%.txt}`, are not ours and stay.
_VARIABLE = re.compile(
    r"""(?: \$ | (?=\{env:) ) \{
        (?: (?P<kind> [A-Za-z]+ (?=:) | user_config (?=\.) ) . (?!-) (?P<key>[^{}:]+)
          | (?P<name>[A-Za-z_]\w*|/) )
        (?: :- (?P<default>(?:[^{}]|\{[^{}]*\})*) )?
    \}""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Variables:
    """The values for the variables of one mcp.json.

    `folder` is the project's, and `plugin` the file's own. `inputs` has the defaults of the
    `${input:...}` variables.
    """

    folder: Path
    plugin: Path
    inputs: Mapping[str, str]
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)

    def expand(self, text: str, found: dict[str, str]) -> str:
        """Fill in the variables, and add those that came from the environment to `found`."""

        def fill(variable: re.Match[str]) -> str:
            kind, name = variable["kind"], variable["key"] or variable["name"]
            default = variable["default"]
            if kind is None and (predefined := self._predefined(name)) is not None:
                return predefined
            if kind in ("input", "user_config"):
                default = self.inputs.get(name, default)
                name = "HOTSEAT_INPUT_" + re.sub(r"\W", "_", name).upper()
            elif kind not in (None, "env"):
                raise InputError(f"only an editor can fill in {variable[0]}: use ${{env:NAME}}")
            value = self.environment.get(name)
            if not value and (folder := self._plugin_variable(name)):
                return str(folder)
            if not value and default is not None:
                return self.expand(default, found)
            if value is None:
                raise InputError(f"{variable[0]} has no value: set the environment variable {name}")
            found[name] = value
            return value

        return _VARIABLE.sub(fill, text)

    def _predefined(self, name: str) -> str | None:
        return {
            "workspaceFolder": str(self.folder),
            "workspaceRoot": str(self.folder),
            "workspacePath": str(self.folder),
            "extensionPath": str(self.plugin),
            "workspaceFolderBasename": self.folder.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }.get(name)

    def _plugin_variable(self, name: str) -> Path | None:
        """The folder that other clients would put in this environment variable for a plugin."""
        if re.fullmatch(r"(CLAUDE_|CURSOR_|CODEX_)?PLUGIN_ROOT", name):
            return self.plugin
        return self.folder if name == "CLAUDE_PROJECT_DIR" else None
