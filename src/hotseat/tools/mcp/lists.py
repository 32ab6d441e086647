"""A server's lists of tools, resources and prompts, and its word that they have changed."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import AsyncExitStack, suppress
from typing import Any

import anyio
import mcp_types as types
from anyio.abc import TaskStatus
from mcp import Client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import MCPError
from mcp.shared.message import SessionMessage
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from hotseat.core.messages import Json
from hotseat.core.text import one_line
from hotseat.tools.mcp.content import excerpt, label
from hotseat.tools.mcp.offers import McpPrompt, McpResource

_MAX_PAGES = 1000
_MAX_URI = 8000  # characters
_WRAPPED = "x-hotseat-schema"


async def tools(client: Client) -> list[types.Tool]:
    listed = await _pages(client.list_tools, "tools", needed=bool(client.server_capabilities.tools))
    for tool in listed:
        tool.input_schema = tool.input_schema.get(_WRAPPED, tool.input_schema)
    return listed


async def resources(client: Client, hidden: Collection[str]) -> list[McpResource]:
    """The resources and then the templates, without the `hidden` credentials."""

    def described(uri: str, one: types.Resource | types.ResourceTemplate) -> McpResource:
        about = label(one.name, hidden), label(one.description, hidden)
        is_template = isinstance(one, types.ResourceTemplate)
        return McpResource(one_line(excerpt(uri, _MAX_URI, hidden)), *about, is_template)

    if not client.server_capabilities.resources:
        return []
    plain = await _pages(client.list_resources, "resources")
    templates = await _pages(client.list_resource_templates, "resource_templates")
    return [
        *(described(one.uri, one) for one in plain),
        *(described(one.uri_template, one) for one in templates),
    ]


async def has_resources(client: Client) -> bool:
    """Whether the server lists a resource or a template. Many declare them, and have none."""
    if client.server_capabilities.resources:
        with suppress(MCPError, ValidationError):  # its tools are still of use
            if (page := await client.list_resources()).resources or page.next_cursor:
                return True
        with suppress(MCPError, ValidationError):
            return bool((await client.list_resource_templates()).resource_templates)
    return False


async def prompts(client: Client, hidden: Collection[str]) -> list[McpPrompt]:
    def described(prompt: types.Prompt) -> McpPrompt:
        names = tuple(argument.name for argument in prompt.arguments or ())
        required = tuple(argument.name for argument in prompt.arguments or () if argument.required)
        return McpPrompt(prompt.name, label(prompt.description, hidden), names, required)

    if not client.server_capabilities.prompts:
        return []
    return [*map(described, await _pages(client.list_prompts, "prompts"))]


def can_change(client: Client) -> bool:
    """Whether the server says when its tools change."""
    return bool((declared := client.server_capabilities.tools) and declared.list_changed)


async def listen(client: Client, *, task_status: TaskStatus[None]) -> None:
    """Stay subscribed to changes. A server of the newest protocol reports them only if asked."""
    async with AsyncExitStack() as stack:
        if client.protocol_version in MODERN_PROTOCOL_VERSIONS and can_change(client):
            subscription = client.listen(tools_list_changed=True, resources_list_changed=True)
            with suppress(MCPError, SubscriptionLost):  # each run still lists its tools afresh
                await stack.enter_async_context(subscription)
        task_status.started()
        await anyio.sleep_forever()


def wrap_malformed_schemas(incoming: object) -> None:
    """Hide malformed schemas from the library, which would refuse a whole list of tools for one."""
    match incoming:
        case SessionMessage(message=types.JSONRPCResponse(result={"tools": list(listed)})):
            for tool in listed:
                match tool:
                    case {"inputSchema": dict(schema)} if not _is_well_formed(schema):
                        tool["inputSchema"] = {"type": "object", _WRAPPED: schema}


def _is_well_formed(schema: Json) -> bool:
    properties, required = schema.get("properties", {}), schema.get("required", [])
    return (
        schema.get("type") == "object"
        and isinstance(properties, dict)
        and all(isinstance(value, dict | bool) for value in properties.values())
        and isinstance(required, list)
        and all(isinstance(name, str) for name in required)
    )


async def _pages(
    fetch: Callable[..., Awaitable[Any]], key: str, *, needed: bool = False
) -> list[Any]:
    """Fetch every page of a list. One that the server lacks is empty, unless it is `needed`.

    An empty cursor is a cursor like any other. But some servers end a list with one, and then
    refuse it or begin again.
    """
    items: list[Any] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            lacks_it = error.code == types.METHOD_NOT_FOUND and not needed
            if lacks_it or (cursor == "" and error.code == types.INVALID_PARAMS):
                return items
            raise
        more = getattr(page, key)
        if cursor == "" and more[:1] == items[:1]:
            return items
        items += more
        if (cursor := page.next_cursor) is None:
            return items
    raise MCPError(types.INTERNAL_ERROR, f"its list did not end within {_MAX_PAGES:,} pages")
