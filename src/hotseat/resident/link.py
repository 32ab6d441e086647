"""The connection between a command and a resident, and the messages that cross it.

Messages are pickled. That is safe because both ends run the same code as the same user, and a
resident reads nothing from a peer that does not.
"""

import asyncio
import os
import pickle
import socket
import struct
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from hotseat.core.errors import EngineError
from hotseat.core.events import ModelEvent
from hotseat.engine import platform
from hotseat.resident.spec import ModelSpec

_LENGTH = struct.Struct("!Q")
_CREDENTIALS = struct.Struct("iII")  # a pid, a uid and a gid


@dataclass(frozen=True)
class Attach:
    """A command's first message: the model that it uses until it closes its end."""

    spec: ModelSpec
    keep_alive: float
    tenant: str  # whose `HostEvent`s it is sent


@dataclass(frozen=True)
class Call:
    """A call of one of `Backend`'s methods. If it `emits`, it is also given an `emit`."""

    id: int
    method: str
    arguments: tuple[object, ...]
    emits: bool


@dataclass(frozen=True)
class Cancel:
    """A request to cancel a call."""

    id: int


@dataclass(frozen=True)
class Emitted:
    """Some events of a call's reply."""

    id: int
    events: list[ModelEvent]


@dataclass(frozen=True)
class Returned:
    """The result of a call."""

    id: int
    result: Any


@dataclass(frozen=True)
class Raised:
    """The error that a call raised."""

    id: int
    error: Exception

    @classmethod
    def of(cls, id: int, error: Exception) -> Self:
        """The message for an error. One that pickle cannot copy is sent as an `EngineError`."""
        try:
            return cls(id, pickle.loads(pickle.dumps(error)))
        except Exception:
            return cls(id, EngineError(str(error) or repr(error)))


@dataclass(frozen=True)
class Logged:
    """A warning about the model."""

    logger: str
    level: int
    text: str


@dataclass(frozen=True)
class EngineReset:
    """The message that past failures no longer tell anything about the engine."""


@dataclass(frozen=True)
class Staying:
    """The last message to a command that has finished, if its model stays loaded."""


class Link:
    """One end of a connection. Sending never waits, so a slow reader holds up nobody."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._finished = False

    @classmethod
    async def open(cls, connection: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=connection))

    def send(self, message: object) -> None:
        """Queue a message. It is dropped if the connection has ended, which `receive` reports."""
        if not (self._finished or self._writer.is_closing()):
            body = pickle.dumps(message)
            self._writer.write(_LENGTH.pack(len(body)) + body)

    async def receive(self) -> object | None:
        """The next message, or None once the other end has finished or died."""
        try:
            (length,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
            message: object = pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, OSError):
            return None
        return message

    def finish(self) -> None:
        """Tell the other end that no more will be sent. Its messages can still be received."""
        self._finished = True
        with suppress(OSError):
            self._writer.write_eof()

    def close(self) -> None:
        self._writer.close()


def is_trusted(peer: socket.socket) -> bool:
    """Whether a peer is this user, outside any sandbox that this process is not in too.

    The socket's folder is closed to other users and hidden from sandboxes. Linux can also be asked.
    """
    if sys.platform != "linux":
        return True
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(credentials)
    ours = platform.namespace("user", os.getpid())
    return uid == os.geteuid() and platform.namespace("user", pid) == ours
