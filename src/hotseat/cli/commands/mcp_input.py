"""The resources and prompts of an agent's MCP servers, as input for `chat` and `run`."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from hotseat.agents.runnable import Runnable
from hotseat.app.project import CliOptions, Project
from hotseat.app.runs import RunRequest
from hotseat.cli.ui.terminal import note, report_error
from hotseat.core.errors import InputError, ToolError
from hotseat.core.settings import suggest
from hotseat.core.text import abridged
from hotseat.prompt.attachments import Attachment
from hotseat.tools.mcp.server import McpServer
from hotseat.tools.mcp.source import ToolSelection

_SHOWN = 2000  # characters, of each message of a prompt


async def with_resources(
    options: CliOptions, request: RunRequest, resources: Sequence[tuple[str, str]]
) -> RunRequest:
    """A request with resources attached, each named by its server and its URI."""
    attachments = [*request.attachments]
    async with Project(options) as project:
        runnable = await project.choose(request)
        for server, uri in resources:
            attachments += await _server(runnable, server).read_resource(uri)
    return replace(request, attachments=attachments)


async def read_resource(runnable: Runnable, line: str) -> list[Attachment]:
    """Carry out `/resource SERVER URI`."""
    match _words(line):
        case [_, server, uri]:
            if not (parts := await _server(runnable, server).read_resource(uri)):
                raise InputError(f"{uri} is empty")
            return parts
    raise InputError("write /resource SERVER URI; /resources lists them")


async def with_prompt(runnable: Runnable, line: str, request: RunRequest) -> RunRequest:
    """Carry out `/prompt SERVER NAME [KEY=VALUE]...`: show the prompt, and put it in a request."""
    match _words(line):
        case [_, server, name, *pairs] if all("=" in pair for pair in pairs):
            arguments = dict(pair.split("=", 1) for pair in pairs)
        case _:
            raise InputError('write /prompt SERVER NAME KEY="VALUE"; /prompts lists them')
    if not (messages := await _server(runnable, server).get_prompt(name, **arguments)):
        raise InputError(f"the prompt `{name}` is empty")
    for message in messages:
        note(f"{message.role}: {abridged(message.content, _SHOWN)}".replace("\n", "\n    | "))
    if any(message.role != "user" for message in messages):
        if request.attachments:
            raise InputError("a prompt with replies in it cannot take files: send those first")
        return replace(request, messages=messages)
    images = [Attachment(name, image=image) for one in messages for image in one.images]
    text = "\n\n".join(message.content for message in messages)
    return replace(request, prompt=text, attachments=[*request.attachments, *images])


async def show_offers(runnable: Runnable, command: str) -> None:
    """Carry out `/resources` or `/prompts`. Each is listed as the command that uses it."""
    lines = []
    for name, server in _servers(runnable).items():
        try:
            if command == "/resources":
                for one in await server.resources():
                    about = one.description or one.name
                    lines.append(f"/resource {shlex.join([name, one.uri])}  # {about}")
            else:
                for prompt in await server.prompts():
                    words = filter(None, (shlex.join([name, prompt.name]), prompt.usage))
                    lines.append(f"/prompt {' '.join(words)}  # {prompt.description}")
        except (ToolError, InputError) as error:
            report_error(error)
    note("\n".join(lines) or f"The MCP servers of {runnable.name} have no {command[1:]}.", "none")


def _servers(runnable: Runnable) -> dict[str, McpServer]:
    sources = [source for agent in runnable._agents() for source in agent.toolset.sources]
    whole = (one.source if isinstance(one, ToolSelection) else one for one in sources)
    return {one.name: one for one in whole if isinstance(one, McpServer)}


def _server(runnable: Runnable, name: str) -> McpServer:
    if name not in (servers := _servers(runnable)):
        hint = suggest(name, servers) if servers else "set `mcp` in hotseat.toml"
        raise InputError(f"{runnable.name} has no MCP server `{name}`: {hint}")
    return servers[name]


def _words(line: str) -> list[str]:
    """A line's words. Quotes keep spaces, and a backslash is an ordinary character."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise InputError('a quote is not closed: write KEY="it\'s so"') from None
