"""How sessions.db and state.json were written: `python -m tests.sessions.release_1.write FOLDER`.

Those here stay as the first release wrote them. For a later format, write a new pair beside them.
"""

import asyncio
import json
import multiprocessing
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from hotseat import Artifact, Attachment, Message, Session, SessionRunner, ToolCall, tenant
from hotseat.testing import ScriptedModel
from tests.sessions.release_1.cast import app_on, lay_out, saying
from tests.support import remote
from tests.support.command import hotseat

# After so many replies a team is cut, with so many answers stored.
CUTS = {
    "parallel": (1, 1),
    "round_robin": (3, 3),
    "shared": (3, 3),
    "moderated": (3, 1),
    "hierarchical": (2, 2),
    "debate": (3, 3),
    "ensemble": (2, 2),
    "task_pool": (1, 1),
    "ralph": (1, 1),
    "in_parts": (1, 1),
}


async def ask(name, id, prompt, model, **where):
    async with app_on(model) as app:
        return await app[name].run(prompt, session=Session(id, store=app.store, **where))


async def tally(turn):
    text = turn.input.content
    turn.session.update_custom(lambda old: {"seen": [*(old or {}).get("seen", []), text]})
    turn.session.add_artifact(Artifact("latest", text, {"turn": turn.index}))
    turn.session.add_artifact(Artifact(f"note {turn.index}", "Grüße, 漢字"))
    turn.set_messages([Message("system", "Count."), *turn.session.messages[-3:]])
    return f"{turn.index + 1} so far"


async def write_whole_turns(target):
    first = await ask("a", "chat", "One", ScriptedModel("1"))
    second = await ask("a", "chat", "Two", ScriptedModel("2"))
    await ask("a", "chat", "Three", ScriptedModel("3"), snapshot_id=first.snapshot_id)
    await ask("a", "failed", "One", ScriptedModel(OSError("down")))
    await ask("round_robin", "team", "Go", saying("before"))
    await ask("round_robin", "retried", "Go", ScriptedModel(*[OSError("down")] * 4))
    await ask("round_robin", "retried", None, saying("before"))
    paid = await ask("clerk", "paid", "Go", ScriptedModel(ToolCall("pay", {"amount": 1}, "c1")))
    await ask("clerk", "paid", paid.pending[0].approve(always=True), ScriptedModel("", "Done"))
    await ask("a", "cleared", "One", ScriptedModel("1"))
    await ask("clerk", "question", "Go", ScriptedModel(ToolCall("pose", {}, "c1")))
    calls = ToolCall("clerk", {"task": "Pay 9"}, "c1"), ToolCall("pay", {"amount": 9}, "c2")
    nested = await ask("boss", "nested", "Go", ScriptedModel(*calls))
    (target / "state.json").write_text(json.dumps(nested.session.state.to_dict(), indent=1) + "\n")
    for page in "wxyz":
        script = ["The gist"] * (page == "z") + [f"Read {page}"]
        await ask("reader", "long", f"{page} " * 70, ScriptedModel(*script, context=280))
    with tenant("acme"):
        await ask("a", "chat", "Secret", ScriptedModel("Kept"))
    async with app_on(ScriptedModel()) as app:
        await Session("cleared", store=app.store).clear()
        await app.store.fork(second.snapshot_id, "fork")
        await SessionRunner(tally, store=app.store, session_id="tally").run(["x", "y"])


async def begin(name, id, model, **options):
    app = app_on(model)
    await app[name].stream("Go", session=Session(id, store=app.store), **options).detach()
    return Session(id, store=app.store)


async def die_midway():
    for name, (replies, answers) in CUTS.items():
        long = {"attachments": [Attachment("list", "x\n" * 250)], "in_parts": True}
        model = saying("before", replies)
        stored = await begin(name, f"cut {name}", model, **long if name == "in_parts" else {})
        while len(model.requests) <= replies or len((await stored.load()).answers) < answers:
            await asyncio.sleep(0.01)
    app = app_on(ScriptedModel(ToolCall("hang", {}, "c1")))
    async for event in app["clerk"].stream("Go", session=Session("cut call", store=app.store)):
        if event.type == "tool_started":
            os._exit(0)


def write_and_die(target):
    asyncio.run(write_whole_turns(target))
    asyncio.run(die_midway())


def publish(folder, target):
    """Without what names this machine or its processes, and in small pages."""
    with closing(sqlite3.connect(folder / "sessions.db", isolation_level=None)) as database:
        anywhere = "origin = replace(origin, ?, '/project')"
        database.execute(f"UPDATE hotseat_snapshots SET worker = NULL, {anywhere}", [str(folder)])
        database.execute("PRAGMA page_size = 1024")
        database.execute("VACUUM INTO ?", [str(target / "sessions.db")])


def main(target):
    if (target / "sessions.db").exists():
        sys.exit(f"{target} has a database already")
    with tempfile.TemporaryDirectory() as scratch, remote.serving() as provider:
        lay_out(folder := Path(scratch).resolve(), provider)
        os.chdir(folder)
        provider.play(remote.openai_reply(calls=[("c1", "pay", {"amount": 5})]))
        assert hotseat("run", "Pay 5", "-a", "clerk", "--session", "paused").returncode == 3
        writer = multiprocessing.get_context("spawn").Process(target=write_and_die, args=[target])
        writer.start()
        writer.join()
        assert writer.exitcode == 0
        publish(folder, target)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
