"""The built-in `shell` tool."""

import math
import shutil

from hotseat.core.errors import ToolError
from hotseat.core.messages import Json
from hotseat.tools.context import ToolContext
from hotseat.tools.tool import Isolation, Tool


async def _run(arguments: Json, context: ToolContext) -> str:
    # Models write bash. PATH is not searched, since it may lead to a folder that they can write.
    shell = shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh"
    done = await context.execute([shell, "-c", arguments["command"]])
    if done.exit_code or done.limit:
        reason = f": {done.limit}" if done.limit else ""
        raise ToolError(f"exit code {done.exit_code}{reason}\n{done.output}".rstrip())
    return done.output or "(no output)"


SHELL = Tool(
    "shell",
    "Run a shell command in the workspace and return its output. Each call starts a new shell, "
    "and background jobs end with it.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
    _run,
    isolation=Isolation.WANTED,
    timeout=math.inf,  # the workspace's limit applies, and keeps the output so far
)
