"""Remembers the whitespace of replies, so that a client's history renders to the same tokens.

In the JSON tool-call format a model spaces its reply as it likes, and no protocol carries that to
the client and back. So the spacing is kept here, under a digest: no word of a reply is stored. It
is on disk because KV is, and without it every turn after the first such reply would be prefilled
again.
"""

import asyncio
import hashlib
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from hotseat.core.errors import InputError
from hotseat.core.home import Home
from hotseat.core.messages import Message
from hotseat.core.model import Request
from hotseat.wire.json import dumps
from hotseat.wire.json_replies import format_reply, respaced, spacing_of

log = logging.getLogger(__name__)

_MAX_ROWS = 100_000
_STORAGE_ERRORS = (sqlite3.Error, InputError)  # these cost only cache hits


async def save(request: Request, reply: Message) -> None:
    """Store the spacing of a reply to `request`, if it has any to keep."""
    if spacing := spacing_of(reply):
        try:
            await asyncio.to_thread(_store, _key(request, len(request.messages), reply), spacing)
        except _STORAGE_ERRORS as error:
            log.warning("a reply will be read again, since its spacing was not kept: %s", error)


async def restore(request: Request) -> Request:
    """The request with the original spacing put back into its assistant messages."""
    if not request.involves_tools or all(m.role != "assistant" for m in request.messages):
        return request
    try:
        return replace(request, messages=await asyncio.to_thread(_with_saved_spacing, request))
    except _STORAGE_ERRORS as error:
        log.warning("replies will be read again, since their spacing is lost: %s", error)
        return request


def _store(key: bytes, spacing: str) -> None:
    with _database() as database, database:
        row = database.execute("REPLACE INTO spacings VALUES (?, ?)", (key, spacing)).lastrowid
        database.execute("DELETE FROM spacings WHERE rowid <= ? - ?", (row, _MAX_ROWS))


def _with_saved_spacing(request: Request) -> tuple[Message, ...]:
    messages = list(request.messages)
    with _database() as database:
        for index, message in enumerate(messages):
            if message.role == "assistant":
                key = _key(request, index, message)
                found = database.execute("SELECT spacing FROM spacings WHERE key = ?", (key,))
                for (spacing,) in found:
                    messages[index] = respaced(message, spacing)
    return tuple(messages)


def _key(request: Request, index: int, reply: Message) -> bytes:
    address = dumps([request.tenant, request.session, index, format_reply(reply)])
    return hashlib.sha256(address.encode()).digest()


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(Home.find().folder("server") / "spacings.db")) as database:
        database.execute("CREATE TABLE IF NOT EXISTS spacings (key BLOB PRIMARY KEY, spacing TEXT)")
        yield database
