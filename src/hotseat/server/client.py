"""The client with which a command runs turns in a server on this machine."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import asdict
from typing import Any
from urllib.parse import quote

import httpx2

from hotseat.app.runs import ABORT_SECONDS, RunRequest, WarmRequest
from hotseat.core.errors import (
    BusyError,
    HotseatError,
    InputError,
    NotFoundError,
    SessionBusyError,
)
from hotseat.core.events import Event, RunStarted, is_last
from hotseat.server.discovery import ServerAddress
from hotseat.sessions.snapshot import SnapshotStatus
from hotseat.sessions.store.store import Store
from hotseat.wire.events import read_event

_ERRORS: dict[int, type[HotseatError]] = {
    400: InputError,
    404: NotFoundError,
    409: SessionBusyError,
    413: InputError,
    429: BusyError,
}
_READ_TIMEOUT = 60  # seconds; the server pings a quiet stream more often than this


class RemoteRuns:
    """An implementation of `Runs` that calls a local server's agent API.

    Decisions and aborts go through the `store` that both processes share, so they need no server.
    """

    outlives_this_process = True

    def __init__(self, address: ServerAddress, store: Store) -> None:
        self.url = address.url
        self._key = address.key
        self._store = store

    async def start(self, run_request: RunRequest) -> RunStarted:
        async with self._request(
            "POST", "runs", content=json.dumps(asdict(run_request))
        ) as response:
            run_id = json.loads(await response.aread())["run_id"]
        async with aclosing(self.follow(run_id)) as events:
            started = await anext(events)
        assert isinstance(started, RunStarted)
        return started

    def follow(self, run_id: str, after: int = -1) -> AsyncGenerator[Event, None]:
        return self._events("GET", f"runs/{run_id}/events?after={after}")

    async def run_of(self, session_id: str) -> str | None:
        """The id of the run that the server has under way in a session."""
        async with self._request("GET", "runs") as response:
            live = json.loads(await response.aread())
        return next((run["run_id"] for run in live if run["session_id"] == session_id), None)

    def warm(self, request: WarmRequest) -> AsyncGenerator[Event, None]:
        return self._events("POST", "warm", content=json.dumps(asdict(request)))

    async def _events(self, method: str, path: str, **options: Any) -> AsyncGenerator[Event, None]:
        event = None
        async with self._request(method, path, **options) as response:
            async for message in httpx2.EventSource(response, max_event_size=None):
                if message.data and (event := read_event(json.loads(message.data))):
                    yield event
        if event and not is_last(event):
            raise self._connection_lost("its events broke off")

    async def abort(self, snapshot_id: str) -> SnapshotStatus | None:
        return await self._store.abort(snapshot_id, wait=ABORT_SECONDS)

    async def delete(self, session_id: str) -> None:
        segment = quote(session_id, safe="", errors="replace").replace(".", "%2E")
        async with self._request("DELETE", f"sessions/{segment}"):
            pass

    async def close(self) -> None:
        """Do nothing, since each request closes its own connection."""

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[httpx2.Response]:
        headers = {"x-api-key": self._key, "content-type": "application/json"}
        try:
            # There is no TLS, and loading certificates would take longer than the request.
            async with (
                httpx2.AsyncClient(timeout=_READ_TIMEOUT, trust_env=False, verify=False) as http,
                http.stream(
                    method, f"{self.url}/api/{path}", headers=headers, **options
                ) as response,
            ):
                if response.is_error:
                    raise await self._error(response)
                yield response
        except httpx2.HTTPError as error:
            raise self._connection_lost(str(error) or type(error).__name__) from error

    async def _error(self, response: httpx2.Response) -> HotseatError:
        message = f"the server at {self.url} answered {response.status_code}: see its log"
        with suppress(ValueError, LookupError):
            message = json.loads(await response.aread())["error"]
        return _ERRORS.get(response.status_code, HotseatError)(message)

    def _connection_lost(self, cause: str) -> HotseatError:
        return HotseatError(
            f"lost the server at {self.url} ({cause}): `hotseat sessions` shows what can be resumed"
        )
