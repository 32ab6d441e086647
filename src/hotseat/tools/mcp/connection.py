"""One connection to a server, from handshake to shutdown. All of it runs on the background loop.

The library's contexts must be left by the task that entered them, and `Task.cancel()` breaks
through the shields around their clean-up. So one task owns them, and an event stops it.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from hotseat.core.errors import ToolError
from hotseat.core.home import Home
from hotseat.core.messages import Json, Message
from hotseat.core.settings import first_fault
from hotseat.tools.mcp import content, lists, transports
from hotseat.tools.mcp.askers import Askers
from hotseat.tools.mcp.calls import ServerCall
from hotseat.tools.mcp.content import excerpt
from hotseat.tools.mcp.definition import ServerDefinition, Transport
from hotseat.tools.mcp.input_requests import InputRequests
from hotseat.tools.mcp.offers import McpPrompt, McpResource
from hotseat.tools.mcp.roots import roots_of
from hotseat.tools.mcp.source import tool_prefix
from hotseat.tools.mcp.transports import BadStatus, Program, Unreachable

T = TypeVar("T")
Converter = Callable[[types.ReadResourceResult, Collection[str]], T]  # is given the credentials

_MAX_INSTRUCTIONS = 100_000  # characters
_LIST_CHANGES = ("notifications/tools/list_changed", "notifications/resources/list_changed")
_SHUTDOWN_SECONDS = 3


class Undelivered(ToolError):
    """The failure of a request that had no effect, and may be made again on a new connection."""


@dataclass(frozen=True)
class Listing:
    """What a server offers an agent. If its tools `can_change`, it says when they do."""

    tools: list[types.Tool]
    has_resources: bool
    instructions: str
    can_change: bool


class Connection:
    """A connection to an MCP server, which starts to connect as soon as it is made.

    Once it is not `usable`, it never will be again. `task` owns the library's contexts.
    `on_change` is called when the server says that its tools or resources have changed.
    """

    def __init__(
        self, definition: ServerDefinition, askers: Askers, on_change: Callable[[], None]
    ) -> None:
        self.usable = True
        self.askers = askers
        self._on_change = on_change
        self._title = f"MCP server `{definition.name}`"
        self._settings = definition.settings
        self._target = definition.target()
        self._credentials = self._target.credentials
        roots = roots_of(definition, self._target)
        self._inputs = InputRequests(self._title, askers, roots, self._credentials)
        self._has_resources = False
        self._program: Program | None = None
        if self._target.command:
            log = Home.find().folder("logs") / f"{tool_prefix(definition.name)}stderr.log"
            self._program = Program(self._target, log)
        self._client: Client | None = None
        self._failure: BaseException | None = None
        self._requests = 0
        self._start_finished = asyncio.Event()
        self._stopping = asyncio.Event()
        self._cancel_scope = anyio.move_on_after(self._settings.start_timeout)
        _silence_library()
        self.task = asyncio.create_task(self._run())

    def stop(self) -> None:
        """Shut down, failing the requests under way. `task` ends once the processes have gone."""
        self.usable = False
        self._stopping.set()
        if not self._client:
            self._cancel_scope.cancel()

    def retire(self) -> None:
        """Take no more requests, and stop when those under way have their answers."""
        self.usable = False
        if not self._requests:
            self.stop()

    async def listing(self) -> Listing:
        """List the server's tools, and see whether it has resources."""

        async def fetch(client: Client) -> Listing:
            tools = await lists.tools(client)
            self._has_resources = self._has_resources or await lists.has_resources(client)
            instructions = excerpt(client.instructions, _MAX_INSTRUCTIONS, self._credentials)
            return Listing(tools, self._has_resources, instructions, lists.can_change(client))

        return await self._list("tools", fetch)

    async def resources(self) -> list[McpResource]:
        return await self._list("resources", partial(lists.resources, hidden=self._credentials))

    async def prompts(self) -> list[McpPrompt]:
        return await self._list("prompts", partial(lists.prompts, hidden=self._credentials))

    async def call_tool(self, call: ServerCall, arguments: Json) -> str:
        """Call a tool. A cancel is passed on to the server, and leaves the connection as it was."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            if math.isfinite(progress) and math.isfinite(total or 0):
                call.caller.on_progress(progress, total, content.label(message, self._credentials))

        async def send(client: Client, **inputs: Any) -> Any:
            request = partial(client.session.call_tool, call.tool, dict(arguments), None, report)
            try:
                return await request(**inputs)
            except MCPError as error:
                if error.code != types.HEADER_MISMATCH:
                    raise
            await lists.tools(client)  # for the arguments that the server wants as headers too
            return await request(**inputs)

        return content.tool_result(await self._call(call, send), self._credentials)

    async def read_resource(self, call: ServerCall, uri: str, convert: Converter[T]) -> T:
        result = await self._call(call, lambda to, **more: to.session.read_resource(uri, **more))
        return await asyncio.to_thread(convert, result, self._credentials)

    async def get_prompt(self, call: ServerCall, arguments: dict[str, str]) -> list[Message]:
        result = await self._call(
            call, lambda to, **more: to.session.get_prompt(call.tool, arguments, **more)
        )
        return content.prompt_messages(result, self._credentials)

    async def _list(self, what: str, fetch: Callable[[Client], Awaitable[T]]) -> T:
        """Fetch a list, within `start_timeout`."""
        client = await self._ready()
        seconds = self._settings.start_timeout
        try:
            with self._request():
                async with asyncio.timeout(seconds):
                    return await fetch(client)
        except TimeoutError:
            self.retire()
            raise ToolError(f"{self._title} did not list its {what} in {seconds:g} s") from None
        except Exception as error:
            cause = _root_cause(error)
            message = f"{self._title} could not list its {what}: {await self._explain(cause)}"
            if _was_rejected(cause) and not _was_undelivered(cause):
                raise ToolError(message) from None
            self.retire()
            raise Undelivered(message) from None

    async def _call(self, call: ServerCall, send: Callable[..., Awaitable[Any]]) -> Any:
        """Make a request that the server may ask questions about, and return its result."""
        try:
            with self.askers.under_way(call):
                client = await self._ready()
                with self._request():
                    return await self._inputs.run_rounds(client, call, send)
        except ToolError:
            raise
        except Exception as error:
            cause = _root_cause(error)
            why = await self._explain(cause)
            if _was_undelivered(cause):
                self.retire()
                raise Undelivered(f"{self._title} did not take the call: {why}") from None
            if _was_rejected(cause):
                raise ToolError(f"{self._title} answered with an error: {why}") from None
            raise ToolError(
                f"{self._title} gave no result, so the outcome is unknown: check whether the call "
                f"took effect before repeating it. The cause: {why}"
            ) from None

    async def _ready(self) -> Client:
        """Wait for the handshake and return the client, or raise the reason that there is none."""
        await self._start_finished.wait()
        if not self._client:
            why = await self._explain(self._failure or ToolError("it was closed"))
            raise ToolError(f"{self._title} did not start: {why}")
        if not self.usable:
            why = await self._explain(self._failure or ToolError("it closed the connection"))
            raise Undelivered(f"{self._title} has stopped: {why}")
        return self._client

    async def _explain(self, cause: BaseException) -> str:
        """Describe a failure without secrets, adding the server's stderr if it has stopped."""
        if not self._stopping.is_set():
            return self._target.redact(_describe_failure(cause))
        await asyncio.wait([self.task])  # for the last of its stderr
        why = self._target.redact(_describe_failure(self._failure or cause))
        return why + (self._program.stderr_tail() if self._program else "")

    @contextmanager
    def _request(self) -> Iterator[None]:
        """Count a request as under way. A retired connection stops after its last one."""
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            if not self.usable:
                self.retire()

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self.stop()

    async def _run(self) -> None:
        """Connect, and stay connected until `stop` or a failure."""
        try:
            with self._cancel_scope:
                await self._serve_first_dialect()
            if not self._client and not self._stopping.is_set():
                seconds = self._settings.start_timeout
                raise ToolError(f"it gave no answer in {seconds:g} s (see `start_timeout`)")
        except Exception as error:
            self._failure = self._failure or _root_cause(error)
        finally:
            self.stop()
            self._start_finished.set()

    async def _serve_first_dialect(self) -> None:
        """Serve with the first transport and handshake that the server accepts.

        The `initialize` handshake goes first, because older servers exit on the newer one's probe.
        """
        given = self._settings.transport
        transport = given or ("stdio" if self._program else "http")
        dialects: list[tuple[Transport, str]] = [(transport, "legacy"), (transport, "auto")]
        if not given and not self._program:
            dialects.append(("sse", "legacy"))
        refusals = []
        for transport, mode in dialects:
            try:
                return await self._serve(transport, mode)
            except Exception as error:
                if self._client or not _should_try_next_dialect(_root_cause(error)):
                    raise
                refusals.append(error)
        raise refusals[0]

    async def _serve(self, transport: Transport, mode: str) -> None:
        """Make the handshake, and keep the client open until `stop`."""
        client = Client(
            self._relayed(self._streams(transport)),
            mode=mode,
            client_info=types.Implementation(name="hotseat", version=version("hotseat")),
            cache=None,
            elicitation_callback=self._inputs.on_elicitation,
            list_roots_callback=self._inputs.list_roots if self._inputs.roots else None,
            validate_tool_results=False,  # the call has had its effect, and the model can read it
        )
        async with client, anyio.create_task_group() as tasks:
            await tasks.start(lists.listen, client)
            self._cancel_scope.deadline = math.inf
            self._client = client
            self._start_finished.set()
            await self._stopping.wait()
            self._cancel_scope.deadline = anyio.current_time() + _SHUTDOWN_SECONDS
            tasks.cancel_scope.cancel()

    def _note(self, incoming: object, stream: Any) -> None:
        """Note a change or a question, before any result that follows it is delivered."""
        match incoming:
            case SessionMessage(message=types.JSONRPCNotification(method=m)) if m in _LIST_CHANGES:
                self._on_change()
            case SessionMessage(message=types.JSONRPCRequest(method="elicitation/create", id=id)):
                self.askers.note_question(id, getattr(stream, "last_context", None))

    def _streams(self, transport: Transport) -> AbstractAsyncContextManager[Any]:
        if self._program:
            return self._program.streams()
        if transport == "sse":
            return transports.sse_streams(self._target, self._fail)
        return transports.streamable_streams(self._target)

    @asynccontextmanager
    async def _relayed(self, streams: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
        """Relay the incoming stream, so that its end is noticed as it happens.

        The library reports a closed stream only by failing the next request, which then looks like
        one that was delivered.
        """
        sink, relayed = anyio.create_memory_object_stream[Any]()

        async def relay(incoming: Any) -> None:
            with sink, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in incoming:
                    lists.wrap_malformed_schemas(message)
                    self._note(message, incoming)
                    await sink.send(message)
                if self._client:  # before that, the handshake fails by itself
                    self.stop()

        with sink, relayed:
            async with streams as (incoming, outgoing), anyio.create_task_group() as tasks:
                tasks.start_soon(relay, incoming)
                yield relayed, outgoing
                tasks.cancel_scope.cancel()


def _root_cause(error: BaseException) -> BaseException:
    """The error that task groups and the library have wrapped."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and isinstance(error.__cause__, httpx2.HTTPError):
        return error.__cause__
    if isinstance(error, httpx2.HTTPStatusError):
        return BadStatus(error.response.status_code)
    return error


def _was_undelivered(error: BaseException) -> bool:
    """Whether no tool saw the request, and a new connection may help.

    A server that has forgotten our session should answer 404, and many answer 400.
    """
    return isinstance(error, Unreachable) or _status(error) in (400, 404)


def _was_rejected(error: BaseException) -> bool:
    """Whether the server itself turned the request down, so that its outcome is known."""
    if isinstance(error, MCPError):
        return not isinstance(error, ConnectionClosedError)
    return 400 <= _status(error) < 500


def _should_try_next_dialect(error: BaseException) -> bool:
    """Whether a failed handshake may succeed with another transport or protocol version."""
    return _was_rejected(error) and _status(error) not in (401, 403, 429)


def _status(error: BaseException) -> int:
    return error.status if isinstance(error, BadStatus) else 0


def _describe_failure(error: BaseException) -> str:
    """Describe an error. The text may still hold a secret."""
    if isinstance(error, ConnectionClosedError):
        return "it closed the connection"
    if isinstance(error, ValidationError):
        return f"its reply is not valid MCP ({first_fault(error)})"
    return str(error) or type(error).__name__


def _silence_library() -> None:
    """Drop what `mcp` logs on the background thread.

    That is tracebacks and servers' raw output, for errors that are raised anyway. A program's own
    use of the library keeps its log.
    """
    for name in list(logging.root.manager.loggerDict):
        if name == "client" or name.startswith("mcp."):
            logging.getLogger(name).addFilter(_from_another_thread)


def _from_another_thread(record: logging.LogRecord) -> bool:
    return record.threadName != "hotseat"
