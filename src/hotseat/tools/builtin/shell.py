"""The built-in `shell` tool."""

import math
import shutil
import sys

from hotseat.core.errors import ToolError
from hotseat.core.messages import Json
from hotseat.tools.sandbox import refusals
from hotseat.tools.tool import Tool, ToolContext


def in_shell(command: str) -> list[str]:
    """The command line that runs a command in bash, which models write, or else in sh.

    PATH is not searched, as it may lead to a folder that a model can write to.
    """
    if sys.platform == "win32":
        raise ToolError(refusals.WINDOWS)
    return [shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh", "-c", command]


async def _run(arguments: Json, context: ToolContext) -> str:
    done = await context.execute(in_shell(arguments["command"]))
    output = done._output_and_hints
    if context.isolated and (denied := refusals.denials(output)):
        layout = await context.workspace._layout()
        if reasons := "\n".join(refusals.explain(denied, layout)):
            output = f"{output.rstrip()}\n{reasons}"
    if done._failed:
        reason = f": {done.limit}" if done.limit else ""
        raise ToolError(f"exit code {done.exit_code}{reason}\n{output}".rstrip())
    return output or "(no output)"


SHELL = Tool(
    "shell",
    "Run a shell command in the workspace and return its output. Each call starts a new shell, "
    "and background jobs end with it.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
    _run,
    sandbox="auto",
    timeout=math.inf,  # the workspace's limit applies, and keeps the output so far
)
