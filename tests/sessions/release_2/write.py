"""How sessions.db was written: `python -m tests.sessions.release_2.write FOLDER`.

The one here stays as release 0.2.0 wrote it. It has what the store of release 1 lacks.
"""

import asyncio
import os
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from hotseat import Checkpoints, ProviderError, Session, Store, TextDelta, ToolCall, tenant
from hotseat.testing import ScriptedModel
from tests.sessions.release_2.cast import QUOTED, ask, ask_at_the_desk, lay_out, served

NEVER = 32_503_680_000  # the year 3000, since a stored response expires


class BreakingOff(ScriptedModel):
    async def stream(self, request):
        yield TextDelta("Once upon")
        raise OSError("down")


def shell(command):
    return ToolCall("shell", {"command": command}, "c1")


async def write_sessions(store):
    lease, quoting = ["library/lease.txt"], f'It says "{QUOTED}".'
    await ask("a", "titled", "Where are the invoices?", ScriptedModel("In the cellar, 地下室"))
    renamed = await ask("a", "renamed", "One", ScriptedModel("1"))
    await store.rename("renamed", "Grüße an Ada")
    await store.fork(renamed.snapshot_id, "fork")
    with tenant("acme"):
        await ask("a", "titled", "Secret invoices", ScriptedModel("Kept"))

    await ask("backed", "fallback", "One", ScriptedModel(ProviderError("down")), ScriptedModel("1"))
    await ask("a", "broken", "A tale", BreakingOff())
    await ask("cite", "quoted", "The rent?", ScriptedModel("A lot.", quoting), attachments=lease)
    await ask("readers", "readers", "The rent?", ScriptedModel(quoting, quoting), attachments=lease)
    search = ToolCall("search_knowledge", {"query": "window"}, "c1")
    await ask("librarian", "passages", "Rent", ScriptedModel(search, "640 euros"))

    await ask("coder", "undone", "Tidy", ScriptedModel(shell("rm notes.txt"), "Done"))
    await Checkpoints(Session("undone", store=store)).undo()
    await ask("ralph", "ralph", "Make it", ScriptedModel(shell("echo new > made"), "Made"))

    await ask("clerk", "paused", "Pay", ScriptedModel(ToolCall("pay", {"amount": 5}, "c1")))
    await ask("clerk", "question", "Ask", ScriptedModel(ToolCall("pose", {}, "c1")))
    quote = ToolCall("mcp_desk_quote", {"city": "Oslo"}, "c1")
    await ask_at_the_desk(Session("form", store=store), "Quote", ScriptedModel(quote))


async def write_responses():
    async with served(ScriptedModel("Red", "Blue")) as server:
        body = {"model": "m", "input": "A colour?"}
        first = (await server.http.post("/v1/responses", json=body)).raise_for_status().json()
        body = {"model": "m", "input": "Another?", "previous_response_id": first["id"]}
        second = (await server.http.post("/v1/responses", json=body)).raise_for_status().json()
    return second["id"]


async def write():
    async with Store("sessions.db") as store:
        await write_sessions(store)
    return await write_responses()


def publish(folder, target):
    """Without what names this machine or its processes, and in small pages."""
    with closing(sqlite3.connect(folder / "sessions.db", isolation_level=None)) as database:
        here = [str(folder)]
        for table, column in ("sessions", "origin"), ("snapshots", "origin"), ("entries", "record"):
            anywhere = f"{column} = replace({column}, ?, '/project')"
            database.execute(f"UPDATE hotseat_{table} SET {anywhere}", here)
        hosts = [f'"{socket.gethostname()}"', '"elsewhere"']
        database.execute("UPDATE hotseat_entries SET record = replace(record, ?, ?)", hosts)
        database.execute("UPDATE hotseat_snapshots SET worker = NULL")
        database.execute("UPDATE hotseat_responses SET expires = ?", [NEVER])
        database.execute("PRAGMA page_size = 1024")
        database.execute("VACUUM INTO ?", [str(target / "sessions.db")])


def main(target):
    if (target / "sessions.db").exists():
        sys.exit(f"{target} has a database already")
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(folder := Path(scratch, "project").resolve())
        os.chdir(folder)
        os.environ["HOTSEAT_HOME"] = str(Path(scratch, "home"))
        (target / "response_id.txt").write_text(f"{asyncio.run(write())}\n")
        publish(folder, target)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
