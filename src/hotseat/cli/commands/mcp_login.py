"""`hotseat mcp login` and `logout`: get and delete the OAuth tokens of an MCP server."""

import asyncio
import io
import logging
import os
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urljoin, urlsplit

import httpx2

from hotseat.app.config import Config
from hotseat.app.mcp_status import mcp_file
from hotseat.cli.ui.terminal import note, warn, write
from hotseat.core.errors import InputError
from hotseat.core.settings import suggest
from hotseat.tools.mcp.definition import ServerDefinition, ServerSettings
from hotseat.tools.mcp.oauth import Login, login_of


def log_in(name: str, config: Path | None, scopes: Sequence[str], *, browser: bool) -> None:
    login = _find_login(name, config)
    asyncio.run(login.create(partial(_visit, browser=browser), scopes))
    note("Logged in.")


def log_out(name: str, config: Path | None) -> None:
    login = _find_login(name, config)
    if not login.exists:
        note("There is no login to delete.")
    elif asyncio.run(login.delete()):
        note("Logged out. The tokens are revoked.")
    else:
        note("Logged out. No token was revoked: withdraw Hotseat's access at the service, if any.")


def _find_login(name: str, config: Path | None) -> Login:
    logging.getLogger("mcp").addHandler(logging.NullHandler())  # its failures are raised too
    if "://" in name:
        return login_of(ServerDefinition("", ServerSettings(url=name), Path.cwd()).target())
    servers = {one.name: one for one in mcp_file(*Config.find(config)).definitions()}
    if name not in servers:
        raise InputError(f"no enabled MCP server `{name}`: {suggest(name, servers)}")
    return login_of(servers[name].target())


async def _visit(start: str, *, browser: bool) -> None:
    """Send the user to the login page, and hand what they paste to the library's listener.

    `start` is the listener's URL that redirects to that page. No pasted host is ever contacted.
    """
    async with httpx2.AsyncClient(trust_env=False) as listener:
        page = (await listener.get(start)).headers["Location"]
        note("Log in at this address:")
        write(f"{page}\n")
        note(
            "If your browser is on another machine, it ends at a page that does not load. Paste "
            "that page's address here."
        )
        if browser and _has_browser():
            threading.Thread(target=webbrowser.open, args=[start], daemon=True).start()
        async for line in _typed_lines():
            with suppress(ValueError, httpx2.InvalidURL):
                pasted = urlsplit(line.strip("'\"<>") if "://" in line else f"//{line}")
                callback = urljoin(start, "/") + f"{pasted.path.lstrip('/')}?{pasted.query}"
                has_outcome = parse_qs(pasted.query).keys() & {"code", "error"}
                if has_outcome and (await listener.get(callback)).is_success:
                    return
            warn("that is not where this login ended: paste the whole address, with its `code=`")


def _has_browser() -> bool:
    """Whether a browser would open apart from this terminal, where the user may need to paste."""
    return sys.platform != "linux" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


async def _typed_lines() -> AsyncIterator[str]:
    """Yield the lines of stdin that are not blank, from a thread that does not delay the exit."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()

    def read() -> None:
        # Unbuffered, since Python aborts at exit if a thread holds the lock of stdin's buffer.
        with suppress(OSError, RuntimeError), io.FileIO(0, closefd=False) as stdin:
            for line in stdin:
                loop.call_soon_threadsafe(lines.put_nowait, line.decode(errors="replace"))

    threading.Thread(target=read, daemon=True).start()
    while True:
        if line := (await lines.get()).strip():
            yield line
