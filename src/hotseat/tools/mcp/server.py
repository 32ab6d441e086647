"""`McpServer`, the public class for an MCP server.

Importing this module does not import `mcp`, which takes seconds.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from hotseat.core import background
from hotseat.core.errors import ClosedError, InputError, ToolError
from hotseat.core.home import expanded
from hotseat.core.messages import Json, Message
from hotseat.core.settings import suggest, validated
from hotseat.core.text import printable_line
from hotseat.prompt.attachments import Attachment
from hotseat.tools.mcp import config
from hotseat.tools.mcp.askers import Askers
from hotseat.tools.mcp.calls import Caller, Calls, ServerCall
from hotseat.tools.mcp.definition import ServerDefinition, ServerSettings
from hotseat.tools.mcp.offers import McpPrompt, McpResource
from hotseat.tools.mcp.source import ToolSelection, tool_names
from hotseat.tools.schemas import schema_faults
from hotseat.tools.tool import McpTool, Question, ServerListing, Tool, ToolContext

if TYPE_CHECKING:
    import mcp_types

    from hotseat.tools.mcp.connection import Connection

log = logging.getLogger(__name__)

T = TypeVar("T")
_Send = Callable[["Connection", ServerCall, Json], Awaitable[str]]

_FETCH_SECONDS = 60
_READ = "read_resource"


class McpServer:
    """The tools of one MCP server: a `command` to run, or a `url`. Put it among an agent's `tools`.

    `transport` is "stdio", "http" or "sse"; without it a URL is tried with both. If a server that
    is not `required` fails to start, runs go on without it. `timeout` bounds each call, in place of
    the agent's, and `start_timeout` both the start and the listing of tools, in seconds. `roots`
    are the folders that it is told it may work in.

    It starts on first use, and again if it has died. Any thread or event loop may use it.
    """

    def __init__(
        self,
        name: str,
        *,
        command: str | Path | None = None,
        args: Sequence[str | Path] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        transport: str | None = None,
        required: bool = True,
        timeout: float | None = None,
        start_timeout: float = 60,
        roots: Sequence[str | Path] | None = None,
    ) -> None:
        values = {"command": command, "args": args, "env": env, "cwd": cwd, "roots": roots}
        remote = {"url": url, "headers": headers, "transport": transport}
        policy = {"required": required, "timeout": timeout, "start_timeout": start_timeout}
        given = {key: v for key, v in {**values, **remote, **policy}.items() if v is not None}
        try:
            settings = validated(ServerSettings, given)
        except InputError as error:
            raise InputError(f"MCP server `{name}`: {error}") from None
        self._define(ServerDefinition(name, settings, Path.cwd()))

    @classmethod
    def from_file(cls, path: str | Path, *, workspace: str | Path | None = None) -> list[Self]:
        """The enabled servers of an mcp.json, none of them started.

        `workspace` is the project folder: by default the file's, or the one that holds its
        `.vscode` or `.cursor` folder.
        """
        folder = None if workspace is None else expanded(workspace).resolve()
        definitions = config.read(expanded(path).absolute(), folder)
        return [*map(cls._from_definition, definitions)]

    @classmethod
    def _from_definition(cls, definition: ServerDefinition) -> Self:
        return cls.__new__(cls)._define(definition)

    def _define(self, definition: ServerDefinition) -> Self:
        self._definition = definition
        self._connections: list[Connection] = []  # the last is current; others are shutting down
        self._closed = False
        self._warned = False
        self._reported: set[str] = set()
        self._calls = Calls()
        self._asking_tools: set[str] = set()  # as in `Askers`
        self._changes = 0  # to its lists, as the server has reported them
        return self

    @property
    def name(self) -> str:
        """The server's name, which is part of the names of its tools."""
        return self._definition.name

    async def tools(self) -> list[Tool]:
        """Start the server if need be, and list its tools, sorted by name.

        An optional server that fails has none.
        """
        return await background.start(self._tools())

    async def resources(self) -> list[McpResource]:
        """List the server's resources, and then its templates."""
        return await background.start(self._request(lambda server: server.resources()))

    async def read_resource(self, uri: str) -> list[Attachment]:
        """Read a resource, as attachments for a prompt. Most resources have one part."""

        async def read(server: "Connection", call: ServerCall) -> list[Attachment]:
            from hotseat.tools.mcp.content import attachments

            return await server.read_resource(call, uri, attachments)

        _check_encodable(uri)
        return await background.start(self._fetch(_READ, read))

    async def prompts(self) -> list[McpPrompt]:
        """List the server's prompts."""
        return await background.start(self._request(lambda server: server.prompts()))

    async def get_prompt(self, name: str, /, **arguments: str) -> list[Message]:
        """Fill in one of the server's prompts, and return its messages, which an agent can run."""
        prompts = {prompt.name: prompt for prompt in await self.prompts()}
        if not (prompt := prompts.get(name)):
            hint = suggest(name, prompts) if prompts else "it has none"
            raise InputError(f"MCP server `{self.name}` has no prompt `{name}`: {hint}")
        if not {*prompt.required} <= {*arguments} <= {*prompt.arguments}:
            raise InputError(f"the arguments of prompt `{name}` are: {prompt.usage or 'none'}")
        texts = {key: str(value) for key, value in arguments.items()}
        _check_encodable(texts)
        return await background.start(self._fetch(name, lambda to, c: to.get_prompt(c, texts)))

    def only(self, *patterns: str) -> ToolSelection:
        """Select some of the server's tools, by its own names for them or by globs."""
        return ToolSelection(self, patterns)

    async def close(self) -> None:
        """Stop the server and all that it started, permanently. Calls under way fail."""
        await asyncio.shield(background.start(self._close()))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        background.block_on(self._close())

    def __repr__(self) -> str:
        return f"McpServer({self.name!r})"

    def _restart(self, like: "McpServer") -> None:
        """Take the definition of `like`, from the next use. Calls under way are answered first."""
        background.block_on(self._redefine(like._definition))

    async def _call(
        self, tool: str, send: _Send, repeatable: bool, arguments: Json, context: ToolContext
    ) -> str:
        _check_encodable(arguments)
        request = partial(self._send, send, arguments)
        call = self._calls.run(tool, Caller.of(context), request, repeatable=repeatable)
        if isinstance(outcome := await background.start(call), Question):
            raise outcome
        return outcome

    # The rest runs on the background loop.

    async def _tools(self) -> list[Tool]:
        changes = self._changes
        try:
            listing = await self._request(lambda server: server.listing())
        except (ToolError, InputError) as error:
            self._refuse_if_closed()
            if self._definition.settings.required:
                raise
            if not self._warned:
                log.warning("going on without an optional server. %s", error)
            self._warned = True
            return []
        self._warned = False
        unique = {tool.name: tool for tool in reversed(listing.tools)}
        if len(unique) < len(listing.tools):
            log.warning("MCP server `%s` lists a name twice: the first tool is used", self.name)
        ours = self._resource_tools(unique) if listing.has_resources else {}
        unique |= {name: tool for name, (tool, _) in ours.items()}
        renamed = tool_names(self.name, unique)
        wanted = sorted(filter(self._definition.settings.offers, renamed), key=renamed.__getitem__)
        for warning in await asyncio.to_thread(self._warnings, unique, wanted):
            if warning not in self._reported:
                self._reported.add(warning)
                log.warning("MCP server `%s`: %s", self.name, warning)
        shared = ServerListing(
            self.name, listing.instructions, listing.can_change, lambda: self._changes != changes
        )
        senders = {name: send for name, (_, send) in ours.items()}
        return [
            self._wrap(renamed[name], unique[name], senders.get(name, _call_tool), shared)
            for name in wanted
            if not _needs_a_task(unique[name])
        ]

    def _resource_tools(self, taken: Collection[str]) -> dict[str, tuple["mcp_types.Tool", _Send]]:
        """The tools with which a model lists and reads resources, under names not `taken`."""
        from mcp_types import Tool as Listed
        from mcp_types import ToolAnnotations

        tools = {}
        for name, description, schema, send in _RESOURCE_TOOLS:
            while name in taken:
                name += "_"
            hints = ToolAnnotations(read_only_hint=True)
            listed = Listed(
                name=name, description=description, input_schema=schema, annotations=hints
            )
            tools[name] = listed, send
        return tools

    def _warnings(self, listed: Mapping[str, "mcp_types.Tool"], wanted: list[str]) -> list[str]:
        """Describe the filters that match no tool, and the tools that cannot be fully used."""
        settings, warnings = self._definition.settings, []
        for pattern in (*settings.include_tools, *settings.exclude_tools):
            if listed and not any(fnmatchcase(name, pattern) for name in listed):
                warnings.append(f"its filter names no tool `{pattern}`: {suggest(pattern, listed)}")
        for name in wanted:
            if _needs_a_task(listed[name]):
                warnings.append(f"`{name}` is left out: it needs MCP's tasks, which Hotseat lacks")
            elif faults := schema_faults(listed[name].input_schema):
                warnings.append(f"a part of the schema of `{name}` is not checked: {faults}")
        return [*map(printable_line, warnings)]

    def _wrap(self, name: str, tool: "mcp_types.Tool", send: _Send, listing: ServerListing) -> Tool:
        """Make a `Tool` from a listed tool. Its annotations decide whether it needs approval."""
        hints = tool.annotations
        read_only = bool(hints and hints.read_only_hint)
        idempotent = read_only or bool(hints and hints.idempotent_hint)
        return McpTool(
            name,
            tool.description or tool.title or "",
            tool.input_schema,
            partial(self._call, tool.name, send, idempotent),
            read_only=read_only,
            idempotent=idempotent,
            risky=not (read_only or (hints and hints.destructive_hint is False)),
            timeout=self._definition.settings.timeout,
            listing=listing,
        )

    async def _fetch(
        self, name: str, send: Callable[["Connection", ServerCall], Awaitable[T]]
    ) -> T:
        """Make a request for the user, which no run's time limit covers."""
        call, settings = ServerCall(name, Caller()), self._definition.settings
        seconds = settings.start_timeout + (settings.timeout or _FETCH_SECONDS)
        try:
            async with asyncio.timeout(seconds):
                return await self._request(lambda server: send(server, call))
        except TimeoutError:
            raise ToolError(f"MCP server `{self.name}` gave no answer in {seconds:g} s") from None
        except ToolError as error:
            raise ToolError("\n".join([*call.notes, str(error)])) from None

    async def _send(self, send: _Send, arguments: Json, call: ServerCall) -> str:
        """Send a call, on a connection of its own if its question could pass for another's."""

        async def request(shared: "Connection") -> str:
            if not shared.askers.is_crowded_for(call):
                return await send(shared, call, arguments)
            own = self._new_connection()
            self._connections = [own, *(c for c in self._connections if not c.task.done())]
            try:
                return await send(own, call, arguments)
            finally:
                own.stop()

        return await self._request(request)

    async def _request(self, request: Callable[["Connection"], Awaitable[T]]) -> T:
        """Make a request, and make it once more on a new connection if it was not delivered."""
        if not self._connections:
            await asyncio.to_thread(import_module, "hotseat.tools.mcp.connection")
        from hotseat.tools.mcp.connection import Undelivered

        try:
            return await request(self._connection())
        except Undelivered:
            return await request(self._connection())

    def _connection(self) -> "Connection":
        """The current connection, or a new one if that is no longer usable."""
        self._refuse_if_closed()
        if not (self._connections and self._connections[-1].usable):
            fresh = self._new_connection()
            if not self._connections:
                self._forget_at_exit = background.at_exit(self._close)
            self._connections = [*(c for c in self._connections if not c.task.done()), fresh]
        return self._connections[-1]

    def _new_connection(self) -> "Connection":
        from hotseat.tools.mcp.connection import Connection

        def count_change() -> None:
            self._changes += 1

        return Connection(self._definition, Askers(self._asking_tools), count_change)

    async def _redefine(self, definition: ServerDefinition) -> None:
        self._definition = definition
        for connection in self._connections:
            connection.retire()

    async def _close(self) -> None:
        self._closed = True
        self._calls.release_all()
        for connection in self._connections:
            connection.stop()
        if self._connections:
            await asyncio.wait([connection.task for connection in self._connections])
            self._forget_at_exit()

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise ClosedError(f"MCP server `{self.name}` is closed: make a new one") from None


def _needs_a_task(tool: "mcp_types.Tool") -> bool:
    """Whether the server refuses an ordinary call of a tool."""
    return bool(tool.execution and tool.execution.task_support == "required")


def _check_encodable(value: object) -> None:
    """Refuse what the library's writer would fail on, taking the connection down."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise ToolError("the arguments hold half of a surrogate pair: remove it") from None


async def _call_tool(server: "Connection", call: ServerCall, arguments: Json) -> str:
    return await server.call_tool(call, arguments)


async def _list_resources(server: "Connection", *_: object) -> str:
    return "\n".join(map(str, await server.resources())) or "There are none."


async def _read_resource(server: "Connection", call: ServerCall, arguments: Json) -> str:
    from hotseat.tools.mcp.content import resource_result

    return await server.read_resource(call, arguments["uri"], resource_result)


_URI = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}
_RESOURCE_TOOLS: list[tuple[str, str, Json, _Send]] = [
    ("list_resources", "List this server's resources.", {"type": "object"}, _list_resources),
    (_READ, "Read a resource by its URI. Fill in a template's {names}.", _URI, _read_resource),
]
