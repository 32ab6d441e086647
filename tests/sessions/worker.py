"""Programs that the tests of crashes run, and kill: `worker.py PROGRAM STORE FOLDER`."""

import asyncio
import itertools
import json
import random
import sys
from pathlib import Path

from hotseat import Agent, RoundRobin, Session, Store, Team, ToolCall, tool
from hotseat.testing import ScriptedModel
from tests.support import killing

PROGRAM, LOCATION, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])


def following(script):
    """A model that goes by the history alone, as a real one does, so any process can stand in."""

    def step(request):
        return script[sum(message.role == "assistant" for message in request.messages)]

    return ScriptedModel(*[step] * 99)


def team_for(id, seed):
    def append(line: str):
        with (FOLDER / id).open("a") as file:
            file.write(f"{line}\n")
        return line

    def calls(*names):
        return [ToolCall(name, {"line": f"{name} {next(numbers)}"}) for name in names]

    numbers, order = itertools.count(), random.Random(seed)
    tools = [
        append,
        tool(append, name="gated", risky=True),
        tool(append, name="read", read_only=True),
    ]
    worker = Agent(
        "worker", following([calls(*order.sample(["append", "gated"], 2)), "Written"]), tools=tools
    )
    script = [
        calls(*order.sample(["append", "read"], 2)),
        ToolCall("worker", {"task": "Write"}),
        "Led",
    ]
    lead = Agent("lead", following(script), tools=[*tools, worker])
    return Team("team", [lead, Agent("judge", following(["Judged"]))], mode=RoundRobin())


async def finish(id, seed):
    """Does what a person would: asks if nothing is stored, and otherwise resumes and approves."""
    async with Store(LOCATION) as store:
        team, session = team_for(id, seed), await Session(id, store=store).load()
        result = await team.run(None if session.messages else "Go", session=session)
        while result.pending:
            result = await team.run([call.approve() for call in result.pending], session=session)
        worker = session.child("lead").child(session.child("lead").receipts[-1].call_id)
        report = {
            "output": result.output,
            "messages": [message.content for message in session.messages],
            "receipts": [
                (r.ok, r.content) for s in (session.child("lead"), worker) for r in s.receipts
            ],
        }
    (FOLDER / f"{id}.json").write_text(json.dumps(report))


def kill_everywhere():
    killing.kill_everywhere(lambda point: finish(str(point), seed=point))


async def linger():
    """Its tool says that it has begun, and returns once a file appears."""

    async def slow():
        print("begun", flush=True)
        while not (FOLDER / "go").exists():
            await asyncio.sleep(0.01)

    def effect():
        (FOLDER / "effect").touch()

    async with Store(LOCATION, lease_seconds=float(sys.argv[4])) as store:
        agent = Agent(
            "a", ScriptedModel([ToolCall("slow"), ToolCall("effect")], "Mine"), tools=[slow, effect]
        )
        result = await agent.run("Go", session=Session("s", store=store))
    print(result.finish_reason, result.error)


async def fill_the_disk():
    effects, ballast = [], FOLDER / "ballast"
    ballast.write_bytes(bytes(1 << 20))
    big = tool(lambda n: effects.append(n) or str(n) * 150_000, name="big")
    script = [*(ToolCall("big", {"n": n}) for n in range(6)), "Over"]
    agent = Agent("a", following(script), tools=[big])
    async with Store(LOCATION) as store:
        session = Session("s", store=store)
        failed = await agent.run("Go", session=session)
        ballast.unlink()
        resumed = await agent.run(session=session)
    print(json.dumps([failed.finish_reason, str(failed.error), resumed.output, effects]))


if __name__ == "__main__":
    if asyncio.iscoroutine(outcome := globals()[PROGRAM]()):
        asyncio.run(outcome)
