"""The life of a server: listening, and draining."""

import asyncio
import socket
from contextlib import AbstractContextManager, nullcontext
from typing import Self

import uvicorn

from hotseat.app.local import LocalRuns
from hotseat.core.errors import InputError
from hotseat.server.application import application
from hotseat.server.keys import Keys
from hotseat.server.service import Service

_BACKLOG = 2048
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {error}; choose another --host or --port"
        ) from error
    # Connections inherit it. asyncio sets it only on sockets that it has made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server:
    """Serves inside an `async with` block, and drains on leaving it. `host` is its name."""

    def __init__(self, local: LocalRuns, keys: Keys, listener: socket.socket, host: str) -> None:
        address, port = listener.getsockname()[:2]
        address = _LOOPBACK.get(address, address)
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        self.stopping = asyncio.Event()
        settings = local.config.server.model_copy(update={"host": host})
        config = local.config.model_copy(update={"server": settings})
        self.service = Service(config, local.app, local.store, local)
        self._listener = listener
        self._http = _Uvicorn(
            uvicorn.Config(
                application(self.service, keys),
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                backlog=_BACKLOG,
                timeout_graceful_shutdown=1,
            )
        )

    def stop(self) -> None:
        self.stopping.set()

    async def __aenter__(self) -> Self:
        self._serving = asyncio.create_task(self._http.serve([self._listener]))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._http.should_exit = True
        await self._serving


class _Uvicorn(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """They are for whoever owns the process."""
        return nullcontext()
