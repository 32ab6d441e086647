"""The definition of an MCP server, and its resolution to a command or a URL at each start."""

import io
import json
import os
import re
import shlex
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import SplitResult, unquote, urlsplit

from dotenv.parser import Binding, parse_stream
from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from hotseat.core.errors import InputError
from hotseat.core.home import expanded
from hotseat.core.settings import ONE_OR_MANY, Settings
from hotseat.core.text import read_file
from hotseat.tools.mcp.credentials import credentials_in, masked
from hotseat.tools.mcp.syntax import has_stray_backslash
from hotseat.tools.mcp.variables import Variables

_QUOTED = r"""(?s)[^=]*=[^\S\n]*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
Transport = Literal["stdio", "http", "sse"]

_VARIABLE = r"\$\{[^{}]*\}"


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


def _words(value: object) -> object:
    return value.split() if isinstance(value, str) else value


class OAuthSettings(Settings):
    """The `oauth` settings of a remote server. Most servers need none."""

    client_id: _Text = ""
    client_secret: _Text = Field(default="", repr=False)
    callback_port: int = Field(default=0, ge=0, le=65535)
    redirect_uri: str = ""
    scopes: Annotated[tuple[str, ...], BeforeValidator(_words)] = ()
    issuer: str = ""
    resource: str = ""


class ServerSettings(Settings):
    """The settings of one MCP server, as they were written, with variables not yet filled in."""

    command: _Text = ""
    args: tuple[_Text, ...] = ()
    env: _Table = {}  # noqa: RUF012
    envfile: _Text = ""
    cwd: _Text = ""
    url: str = ""
    headers: _Table = {}  # noqa: RUF012
    oauth: OAuthSettings | None = OAuthSettings()
    transport: Transport | None = None
    enabled: bool = True
    disabled: bool = False
    required: bool = True
    timeout: PositiveFloat | None = None
    start_timeout: PositiveFloat = 60
    include_tools: Annotated[tuple[str, ...], ONE_OR_MANY] = ("*",)
    exclude_tools: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    roots: Annotated[tuple[_Text, ...] | None, ONE_OR_MANY] = None

    def offers(self, tool: str) -> bool:
        """Whether a tool passes the `include_tools` and `exclude_tools` filters."""
        included = any(fnmatchcase(tool, pattern) for pattern in self.include_tools)
        return included and not any(fnmatchcase(tool, pattern) for pattern in self.exclude_tools)

    @field_validator("transport", mode="before")
    @classmethod
    def _normalize_transport(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        name = re.sub(r"^streamable[-_]?", "", value.lower())
        return {"local": "stdio", "remote": None}.get(name, name)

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
    """A program to run or a URL to open, with nothing left to fill in.

    `secrets` are all values that may be private, and are kept out of errors and logs. Of those, the
    `credentials` are kept out of tools' results too. A login adds its tokens to both. `oauth` is
    None for a server that uses no login.
    """

    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)
    credentials: set[str] = field(default_factory=set)
    oauth: OAuthSettings | None = None
    login_command: str = ""

    def redact(self, text: str) -> str:
        """Remove secrets and control characters from the text of a server or a library."""
        text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", masked(text, self.secrets))
        return "".join(letter for letter in text if letter.isprintable() or letter == "\n").strip()


@dataclass(frozen=True, repr=False)
class ServerDefinition:
    """An MCP server's name and settings, with what is needed to resolve them.

    Relative paths start from `folder`. Only a server from a file has `variables`.
    """

    name: str
    settings: ServerSettings
    folder: Path
    variables: Variables | None = None

    @property
    def login_command(self) -> str:
        """The command that logs in. It knows a server that is defined in Python only by its URL."""
        name = shlex.quote(self.name) if self.variables else "SERVER_URL"
        return f"hotseat mcp login {name}"

    def target(self) -> Target:
        """Resolve the settings, with the environment and the `envFile` as they are now."""
        try:
            return self._remote() if self.settings.url else self._local()
        except InputError as error:
            raise InputError(f"MCP server `{self.name}`: {error}") from None

    def files(self) -> tuple[Path, ...]:
        """The existing files that a start would run or read, as far as variables are set."""

        def filled(text: str) -> str:
            with suppress(InputError):
                return self._expand(text, {})
            return ""

        cwd = self._path(filled(self.settings.cwd))
        paths = []
        with suppress(InputError):
            program, *args = self._command(filled)
            if Path(program).is_absolute():
                paths.append(Path(program))
            paths += [cwd / part for arg in args for part in (arg, arg.partition("=")[2])]
        paths.append(self._path(filled(self.settings.envfile)))
        return tuple(dict.fromkeys(filter(os.path.isfile, paths)))

    def _local(self) -> Target:
        settings, found = self.settings, dict[str, str]()
        fill = partial(self._expand, found=found)
        command, env = self._command(fill), {}
        if self.variables and (file := fill(settings.envfile)):
            env = _read_env_file(self._path(file), self.variables, found)
        env |= {name: fill(text) for name, text in settings.env.items()}
        if not (folder := self._path(fill(settings.cwd))).is_dir():
            raise InputError(f"its working folder {folder} does not exist: check `cwd`")
        options = [(a if re.fullmatch(r"-[\w-]+", a) else "", b) for a, b in pairwise(command)]
        credentials = credentials_in([*found.items(), *env.items(), *options])
        secrets = {*found.values(), *env.values(), *credentials}
        return Target(command, env, folder, secrets=secrets, credentials=credentials)

    def _remote(self) -> Target:
        settings, found = self.settings, dict[str, str]()
        url = self._expand(settings.url, found).strip()
        filled = {
            name: self._expand(text, found).strip() for name, text in settings.headers.items()
        }
        # As `Bearer ${TOKEN:-}` gives, for a token that is optional.
        headers = {name: value for name, value in filled.items() if value not in ("", "Bearer")}
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise InputError(f"the header `{name}` should be one line of ASCII")
        parts = _split_url(url)
        has_own_token = "authorization" in map(str.lower, headers) or "@" in parts.netloc
        oauth = None if has_own_token else self._oauth(found)
        client_secret = ("secret", oauth.client_secret if oauth else "")
        credentials = credentials_in([*found.items(), *headers.items(), ("", url), client_secret])
        pieces = [parts.username or "", parts.password or "", *parts.path.split("/")]
        pieces += [pair.split("=", 1)[-1] for pair in parts.query.split("&")]
        secrets = {url, *found.values(), *credentials, *pieces, *map(unquote, pieces)}
        secrets |= {
            part for value in headers.values() for part in (value, value.rpartition(" ")[2])
        }
        return Target(
            url=url,
            headers=headers,
            secrets={secret for secret in secrets if secret not in self.login_command},
            credentials=credentials,
            oauth=oauth,
            login_command=self.login_command,
        )

    def _oauth(self, found: dict[str, str]) -> OAuthSettings | None:
        if not (oauth := self.settings.oauth):
            return None
        filled = {key: self._expand(text, found) for key, text in oauth if isinstance(text, str)}
        return oauth.model_copy(update=filled)

    def _command(self, fill: Callable[[str], str]) -> list[str]:
        """The program and its arguments. Without `args`, Cursor takes a whole command line."""
        line = self.settings.command
        program, *args = map(fill, (line, *self.settings.args))
        if not args and " " in program.strip() and not os.path.exists(self._path(program)):  # noqa: PTH110
            # Variables are filled in after the split, unless one of them holds the whole line.
            whole = re.fullmatch(_VARIABLE, line.strip())
            program, *args = _split(program) if whole else map(fill, _split(line))
        is_path = "/" in program or os.sep in program
        return [str(self._path(program)) if is_path else program, *args]

    def _expand(self, text: str, found: dict[str, str]) -> str:
        return self.variables.expand(text, found) if self.variables else text

    def _path(self, text: str) -> Path:
        return self.folder / expanded(text)


def _split_url(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise InputError("`url` should look like https://HOST/PATH or http://HOST:PORT/PATH")


def _split(line: str) -> list[str]:
    """The words of a command line, as a shell would split it. A variable is never split."""
    joined = re.sub(_VARIABLE, lambda variable: variable[0].replace(" ", "\0"), line)
    try:
        words = shlex.split(joined, posix=os.name == "posix")
    except ValueError:
        return [line]
    if len(re.findall(r"\\\w", line)) > len(re.findall(r"\\\w", " ".join(words))):
        raise InputError("splitting `command` would drop a backslash: put its arguments in `args`")
    return [word.replace("\0", " ") for word in words]


def _read_env_file(path: Path, variables: Variables, found: dict[str, str]) -> dict[str, str]:
    """Read an env file. The variables that were filled into its values are added to `found`."""
    values: dict[str, str] = {}
    variables = replace(variables, environment=ChainMap(values, os.environ))
    for entry in parse_stream(io.StringIO(read_file(path))):
        try:
            values |= _read_assignment(entry, values, variables, found)
        except InputError as error:
            text, line = entry.original  # which begins with the blank lines before the entry
            line += text.removesuffix(text.lstrip()).count("\n")
            raise InputError(f"{path}, line {line}: {error}") from None
    return values


def _read_assignment(
    entry: Binding, earlier: dict[str, str], variables: Variables, found: dict[str, str]
) -> dict[str, str]:
    """The variable that one entry of an env file sets, if it sets one."""
    name, value = entry.key, entry.value
    if not entry.error and value is None and (name is None or name in earlier):
        return {}  # a comment, or `export NAME`
    if name is None or value is None or not re.fullmatch(r"[\w.-]+", name):
        raise InputError("write NAME=value, and close any quote that the value opens")
    quoted = re.match(_QUOTED, entry.original.string)
    literal = quoted[1] if quoted else ""
    extends_itself = f"${{{name}}}" in value
    if literal.startswith("'"):
        value = literal[1:-1].replace(r"\'", "'")  # python-dotenv would also halve each `\\`
    elif literal and value != literal[1:-1] and has_stray_backslash(literal):
        raise InputError(
            f"a backslash in {name} would be read as an escape: put the value in single quotes"
        )
    else:
        try:
            value = variables.expand(value, found)
        except InputError:  # whose message could quote a part of a password
            raise InputError(
                f"a ${{...}} in {name} has no value: set that variable, or put the value in single "
                "quotes to keep it as typed"
            ) from None
    if earlier.get(name, value) != value and not extends_itself:
        raise InputError(f"`{name}` is set twice: keep one")
    return {name: value}
