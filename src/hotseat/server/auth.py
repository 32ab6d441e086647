"""API keys, and the middleware that checks every request's host, origin, key and body."""

import asyncio
import hashlib
import ipaddress
import re
import secrets
import socket
from collections.abc import Callable, Collection, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response
from filelock import FileLock
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hotseat.app.config import ServerConfig
from hotseat.core.errors import InputError
from hotseat.core.home import Home, replacing
from hotseat.core.tenant import tenant
from hotseat.core.text import read_file
from hotseat.wire.json import loads, with_whole_characters

KEY_VARIABLE = "HOTSEAT_API_KEY"
# A body this small is checked on the event loop, so that it never waits for a busy thread.
_SMALL_BODY = 64 << 10
# Values are limited because a JSON parser holds the GIL throughout, for a time that grows with
# their number.
_MIN_VALUE_LIMIT = 1 << 17
_BYTES_PER_VALUE = 256
_SCAN_BYTES = 256 << 10


class Keys:
    """The server's API keys, and the tenant that each belongs to.

    `main` is the key of the default tenant, "", which commands also act as. `file` is where it was
    read from, if it did not come from the environment.
    """

    def __init__(self, main: str, file: Path | None = None) -> None:
        self.main = main
        self.file = file
        # Keyed by digest, so that the time of a look-up reveals nothing about a key.
        self._tenants: dict[bytes, str] = {}
        self.add(main, "", str(file or KEY_VARIABLE))

    @classmethod
    def take(cls, environment: MutableMapping[str, str], config: ServerConfig, home: Home) -> Self:
        """Load the keys, and remove them from the environment.

        A tool that inherited a key could approve its own calls. Without `HOTSEAT_API_KEY`, the main
        key is read from a file in the home folder, which is created the first time.
        """
        if main := environment.get(KEY_VARIABLE, "").strip():
            keys = cls(main)
        else:
            keys = cls(_load_or_create_key(file := home.folder("server") / "key"), file)
        named = [(owner, name) for owner, names in config.tenants.items() for name in names]
        for owner, variable in named:
            if not (key := environment.get(variable, "").strip()):
                raise InputError(
                    f"server.tenants.{owner} must name an environment variable that holds its key"
                )
            keys.add(key, owner, variable)
        for variable in (KEY_VARIABLE, *(variable for _, variable in named)):
            environment.pop(variable, None)
        return keys

    def add(self, key: str, tenant: str, source: str) -> None:
        """Register a tenant's key. `source` says where it came from, for error messages."""
        if not re.fullmatch("[!-~]+", key):
            raise InputError(f"the key in {source} must be printable ASCII, without spaces")
        if self._tenants.setdefault(_digest(key), tenant) != tenant:
            raise InputError(f"the key in {source} is also another tenant's: give each its own")

    def tenant_of(self, key: str) -> str | None:
        return self._tenants.get(_digest(key))


def new_key() -> str:
    return f"hs-{secrets.token_urlsafe(32)}"


def _load_or_create_key(file: Path) -> str:
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            with replacing(file) as private:
                private.write_text(new_key() + "\n", "ascii")
    return read_file(file).strip()


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class Guard:
    """ASGI middleware that authenticates a request and checks its body before any route runs.

    A request that passes runs as its key's tenant, and so does everything that it starts or
    streams. Every body must be JSON within the limits. Only a GET or HEAD of a `public` path needs
    no key.
    """

    def __init__(
        self,
        app: ASGIApp,
        keys: Keys,
        config: ServerConfig,
        public: Collection[str],
        error_response: Callable[[Request, Exception], Response],
    ) -> None:
        self._app = app
        self._keys = keys
        self._max_body = config.max_body
        self._max_values = max(_MIN_VALUE_LIMIT, config.max_body // _BYTES_PER_VALUE)
        self._public = public
        self._error_response = error_response
        self._allowed_hosts = {name.lower() for name in config.allowed_hosts}
        own = ("localhost", "host.docker.internal", socket.gethostname(), config.host)
        self._host_names = self._allowed_hosts | {name.lower() for name in own}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._check_host_and_origin(request.headers)
            if request.method in ("GET", "HEAD") and scope["path"] in self._public:
                name, body = "", b""
            else:
                name, body = self._authenticate(request.headers), await self._read_body(request)
        except HTTPException as error:
            return await self._error_response(request, error)(scope, receive, send)
        except ClientDisconnect:
            return None
        # Every body is treated as JSON, since `curl -d` labels it as a form.
        MutableHeaders(scope=scope)["content-type"] = "application/json"
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        with tenant(name):
            return await self._app(scope, replay, send)

    def _check_host_and_origin(self, headers: Headers) -> None:
        """Refuse requests from other sites' pages.

        A page can point its own domain at this machine (DNS rebinding), and then only the `Host`
        header shows it.
        """
        host = headers.get("host", "")
        if (name := _hostname(f"//{host}")) not in self._host_names and not _is_ip_address(name):
            raise HTTPException(
                403, f"this server is not called `{name}`: add that to `server.allowed_hosts`"
            )
        origin = headers.get("origin")
        if origin is None or origin.lower().partition("://")[2] == host.lower():
            return
        if _hostname(origin) not in self._allowed_hosts:  # a proxy may have changed `Host`
            raise HTTPException(403, f"a page at {origin} may not call this server")

    def _authenticate(self, headers: Headers) -> str:
        """Return the tenant of the request's key, or raise 401."""
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        bearer = credentials.strip() if scheme.lower() == "bearer" else ""
        for key in (bearer, headers.get("x-api-key", "")):
            if (name := self._keys.tenant_of(key)) is not None:
                return name
        raise HTTPException(
            401, "the key is missing or wrong: send `Authorization: Bearer KEY` or `x-api-key: KEY`"
        )

    async def _read_body(self, request: Request) -> bytes:
        chunks, size = [], 0
        self._check_size(int(request.headers.get("content-length", 0)))
        async for chunk in request.stream():
            chunks.append(chunk)
            self._check_size(size := size + len(chunk))
        if size <= _SMALL_BODY:
            return self._check_json(chunks)
        return await asyncio.to_thread(self._check_json, chunks)

    def _check_json(self, chunks: list[bytes]) -> bytes:
        """Join the body, and check that it is valid JSON without too many values."""
        body = b"".join(chunks)
        if _count_values(body) > self._max_values:
            raise HTTPException(
                413,
                f"the body has over {self._max_values:,} JSON values: send less, or raise "
                f"`server.max_body`, which allows one for each {_BYTES_PER_VALUE} bytes",
            )
        try:
            loads(body or b"null")
        except ValueError as error:
            with suppress(ValueError):
                loads(body := with_whole_characters(body.decode(errors="surrogatepass")).encode())
                return body
            raise HTTPException(400, f"the body is not usable JSON: {error}") from None
        return body

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            limit = self._max_body.human_readable(separator=" ")
            raise HTTPException(
                413, f"the body is over the limit of {limit}: send less, or raise `server.max_body`"
            )


def _count_values(body: bytes) -> int:
    """Estimate the number of JSON values from the commas and opening brackets outside strings.

    The body is scanned in pieces, so that other threads can run.
    """
    count, in_string, escape = 0, False, b""
    for start in range(0, len(body), _SCAN_BYTES):
        piece = escape + body[start : start + _SCAN_BYTES]
        piece = piece.replace(rb"\\", b"").replace(rb"\"", b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.split(b'"')
        outside = b"".join(parts[1::2] if in_string else parts[::2])
        count += sum(map(outside.count, (b",", b"[", b"{")))
        if len(parts) % 2 == 0:
            in_string = not in_string
    return count


def _hostname(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def _is_ip_address(name: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return False
