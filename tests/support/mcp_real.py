"""A server on the real library: `mcp_real.py` for stdio, or `mcp_real.py FD` for HTTP and SSE."""

import asyncio
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("real")


@server.tool()
def repeat(text: str, times: int = 1) -> str:
    return text * times


@server.tool()
def die(note: str) -> str:
    with Path(note).open("a") as file:
        file.write("called\n")
    os._exit(1)


@server.tool()
async def hold(note: str) -> str:
    """Waits until its note is deleted."""
    path = Path(note)
    path.write_text("held")
    try:
        while path.exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        path.write_text("cancelled")
        raise
    return "released"


def serve_http(descriptor):
    streamable, sse = server.streamable_http_app(), server.sse_app()

    async def app(scope, receive, send):
        is_sse = scope.get("path", "").startswith(("/sse", "/messages"))
        await (sse if is_sse else streamable)(scope, receive, send)

    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run(
        [socket.socket(fileno=descriptor)]
    )


if __name__ == "__main__":
    serve_http(int(sys.argv[1])) if sys.argv[1:] else server.run()
