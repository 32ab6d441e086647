"""`hotseat mcp list`: shows each MCP server's state, and what its tools cost."""

import asyncio
import json
from dataclasses import asdict
from pathlib import Path

from hotseat.app.app import App
from hotseat.app.config import Config
from hotseat.app.mcp_status import ServerStatus, mcp_file, server_statuses
from hotseat.cli.ui.progress import ProgressBar
from hotseat.cli.ui.terminal import escape_invisible, note, redirect_prints, write
from hotseat.core.errors import HotseatError
from hotseat.core.model import Request
from hotseat.providers.estimate import estimate
from hotseat.resident.keep_alive import keep_alive


def list_servers(path: Path | None, model: str | None, *, estimated: bool, as_json: bool) -> int:
    config, file = Config.find(path, model)
    servers = mcp_file(config, file)
    names_a_model = config.model or config.models
    is_remote = config.default_model in config.models.keys() - config.local_models
    estimated = estimated or is_remote or not names_a_model

    async def examine() -> list[ServerStatus]:
        if estimated:
            return await server_statuses(servers, _estimate)
        bare = config.model_copy(update={"mcp": None, "agents": {}, "teams": {}})
        async with App(bare, file, on_progress=bar.show_load, keep_alive=keep_alive()) as app:
            try:
                return await server_statuses(servers, app._default_agent._spec.router.count)
            except HotseatError:
                bar.hide()
                note("The model cannot count the tokens. With --estimate, none is needed.")
                raise

    with ProgressBar() as bar, redirect_prints():
        statuses = asyncio.run(examine())
    for status in statuses:
        row = asdict(status) | {"tokens": sum(status.tools.values()), "estimated": estimated}
        write(json.dumps(row) + "\n" if as_json else _lines(status))
    if estimated and not as_json and any(status.tools for status in statuses):
        note("The tokens are estimates, which run high. A local --model counts them.")
    return 1 if any(status.error for status in statuses) else 0


async def _estimate(request: Request) -> int:
    return estimate(request)


def _lines(status: ServerStatus) -> str:
    heading = f"{escape_invisible(status.name)}: {status.state}"
    if status.state == "ready":
        tools = "1 tool" if len(status.tools) == 1 else f"{len(status.tools)} tools"
        heading += f", {tools}, {sum(status.tools.values()):,} tokens"
    lines = [f"{tokens:>7,}  {name}" for name, tokens in status.tools.items()]
    lines += [f"  {line}" for line in status.error.splitlines()]
    return "".join(f"{line}\n" for line in (heading, *lines))
