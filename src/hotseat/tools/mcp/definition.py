"""How to reach one server: as it was written down, and as it is at the moment of starting."""

import io
import json
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from dotenv import dotenv_values
from dotenv.parser import parse_stream
from pydantic import BeforeValidator, PositiveFloat, field_validator, model_validator

from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.core.settings import Settings
from hotseat.core.text import read_file
from hotseat.tools.mcp.variables import Variables

Transport = Literal["stdio", "http", "sse"]

_SHORTEST_SECRET = 6  # hiding every "1" and "true" would garble the message


def _text(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return json.dumps(value) if isinstance(value, int | float) else value


def _table(value: object) -> object:
    if not isinstance(value, Mapping):
        raise ValueError('should map names to values, as in {"NAME": "value"}')
    return {name: text for name, text in value.items() if text is not None}


_Text = Annotated[str, BeforeValidator(_text)]
_Table = Annotated[dict[str, _Text], BeforeValidator(_table)]


class ServerSettings(Settings):
    command: _Text = ""
    args: tuple[_Text, ...] = ()
    env: _Table = {}  # noqa: RUF012
    envfile: _Text = ""
    cwd: _Text = ""
    url: str = ""
    headers: _Table = {}  # noqa: RUF012
    transport: Transport | None = None
    enabled: bool = True
    disabled: bool = False
    required: bool = True
    timeout: PositiveFloat | None = None
    start_timeout: PositiveFloat = 60

    @field_validator("transport", mode="before")
    @classmethod
    def _respell(cls, value: object) -> object:
        return re.sub(r"^streamable[-_]?", "", value.lower()) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if self.disabled or not self.enabled:
            return self
        if bool(self.command.strip()) == bool(self.url):
            raise ValueError("give either a `command` or a `url`")
        if self.transport and (self.transport == "stdio") == bool(self.url):
            needed = "command" if self.url else "url"
            raise ValueError(f"a server of type `{self.transport}` needs a `{needed}`")
        return self


@dataclass(frozen=True, repr=False)
class Target:
    """A program to run or a URL to open, with nothing left to fill in."""

    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)

    def redact(self, text: str) -> str:
        """Make words that came from the server or a library fit to be shown."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)
        return "".join(letter for letter in text if letter.isprintable() or letter == "\n").strip()


@dataclass(frozen=True, repr=False)
class Definition:
    """Relative paths start from `folder`. Only a server from a file has `variables`."""

    name: str
    settings: ServerSettings
    folder: Path
    variables: Variables | None = None

    def target(self) -> Target:
        """Read the environment and the `envFile` as they are now."""
        try:
            return self._remote() if self.settings.url else self._local()
        except InputError as error:
            raise InputError(f"MCP server `{self.name}`: {error}") from None

    def files(self) -> tuple[Path, ...]:
        """The existing files that a start would run or read, as far as variables are set."""

        def filled(text: str) -> str:
            with suppress(InputError):
                return self._expand(text, set())
            return ""

        settings = self.settings
        program, *args = self._command(filled(settings.command), list(map(filled, settings.args)))
        cwd = self._path(filled(settings.cwd))
        paths = [Path(program)] if Path(program).is_absolute() else []
        paths += [cwd / part for arg in args for part in (arg, arg.partition("=")[2])]
        paths.append(self._path(filled(settings.envfile)))
        return tuple(dict.fromkeys(filter(os.path.isfile, paths)))

    def _local(self) -> Target:
        settings, secrets = self.settings, set[str]()
        program, envfile, cwd, *args = (
            self._expand(text, secrets)
            for text in (settings.command, settings.envfile, settings.cwd, *settings.args)
        )
        env = _read_env(self._path(envfile)) if envfile else {}
        env |= {name: self._expand(text, secrets) for name, text in settings.env.items()}
        if not (folder := self._path(cwd)).is_dir():
            raise InputError(f"its working folder {folder} does not exist: check `cwd`")
        return Target(self._command(program, args), env, folder, secrets={*secrets, *env.values()})

    def _remote(self) -> Target:
        settings, secrets = self.settings, set[str]()
        url = self._expand(settings.url, secrets).strip()
        headers = {
            name: self._expand(text, secrets).strip() for name, text in settings.headers.items()
        }
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise InputError(f"the header `{name}` should be one line of ASCII")
            secrets |= {value, value.rpartition(" ")[2]}
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                pieces = [parts.username or "", parts.password or "", *parts.path.split("/")]
                pieces += [pair.split("=", 1)[-1] for pair in parts.query.split("&")]
                secrets |= {url, *pieces, *map(unquote, pieces)}
                return Target(url=url, headers=headers, secrets=secrets)
        raise InputError("`url` should look like https://HOST/PATH or http://HOST:PORT/PATH")

    def _command(self, program: str, args: list[str]) -> list[str]:
        if not args and " " in program.strip() and not os.path.exists(self._path(program)):  # noqa: PTH110
            with suppress(ValueError):  # Cursor takes a whole command line here
                program, *args = shlex.split(program, posix=os.name == "posix")
        is_path = "/" in program or os.sep in program
        return [str(self._path(program)) if is_path else program, *args]

    def _expand(self, text: str, secrets: set[str]) -> str:
        return self.variables.expand(text, secrets) if self.variables else text

    def _path(self, text: str) -> Path:
        return self.folder / expanded(text)


def _read_env(path: Path) -> dict[str, str]:
    text = read_file(path)
    for entry in parse_stream(io.StringIO(text)):
        if entry.error:
            raise InputError(f"{path}, line {entry.original.line}: write NAME=value")
    values = dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in values.items() if value is not None}
