"""A project with a team in every mode, and runs of it that are to be opened again."""

import asyncio
import json
from dataclasses import dataclass

from hotseat import Message, ToolCall
from hotseat.core.errors import ProviderError
from hotseat.testing import ScriptedModel

CONFIG = """
model = "m"
workspace = "project"
server.drain_seconds = 0

[agents]
ann = {tools = ["tools.py:look"], sandbox = "direct"}
bob = {tools = ["tools.py:look"], sandbox = "direct"}
cy = {tools = ["tools.py:look"], sandbox = "direct"}
chair = {sandbox = "direct"}
down = {}
cite = {quotations = true}
boss = {tools = ["agent:cy", "agent:debate"]}
clerk = {tools = ["tools.py:pay"], approve = ["pay"]}
coder = {tools = ["shell"], allow = ["shell"], sandbox = "direct"}

[teams]
parallel = {agents = ["ann", "bob", "cy"]}
round_robin = {mode = "round_robin", agents = ["ann", "bob"], rounds = 2}
shared = {mode = "round_robin", agents = ["ann", "bob"], rounds = 2, transcript = "shared"}
moderated = {mode = "moderated", agents = ["ann", "bob"], moderator = "chair", rounds = 2}
hierarchical = {mode = "hierarchical", layers = [["ann", "bob"], ["cy"]]}
debate = {mode = "debate", agents = ["ann", "bob"], rounds = 2, threshold = 0.5}
ensemble = {mode = "ensemble", agents = ["ann", "bob"], judge = "cy"}
nested = {agents = ["debate", "cy"]}
failing = {agents = ["ann", "down"]}
stopping = {mode = "round_robin", agents = ["ann", "down"], on_failure = "stop"}
paying = {agents = ["clerk", "bob"]}
readers = {agents = ["ann", "bob"], quotations = true}
in_parts = {agents = ["chair"], max_context = 600}

[teams.task_pool]
mode = "task_pool"
agents = ["ann", "bob"]
rounds = 2
tasks = [{id = "x", title = "Easy", check = "true"}, {id = "y", check = "echo broken; false"}]

[teams.ralph]
mode = "ralph"
agents = ["coder"]
reviewer = "chair"
tasks = [{id = "made", title = "Make it", check = "test -f made"}, {id = "y"}]

[teams.done]
mode = "ralph"
agents = ["ann"]
tasks = [{id = "fine", check = "true"}]
"""
TOOLS = """
def look(at: str):
    return f"It is {at}."

def pay(amount: int):
    return "Paid."
"""
LEASE = "Clause 3\nFrom May the rent is 640 euros a month, in advance."
_DECISIONS = {"next": "bob", "notes": "Fine", "done": ["y"], "approved": True}
_CALLS = {
    "look": {"at": "noon"},
    "pay": {"amount": 5},
    "shell": {"command": "echo new > made"},
    "cy": {"task": "Look"},
    "debate": {"task": "Argue"},
}


@dataclass(frozen=True)
class Case:
    """Who is asked, with what file, and words that the run must show."""

    agent: str
    shows: tuple[str, ...]
    file: str = ""


CASES = [
    Case("ann", ("ann thinks", "It is noon.", "ann says")),
    Case("boss", ("cy says", "agreement")),
    Case("cite", ("An earlier draft", "lease.txt, line 2"), LEASE),
    Case("down", ("It is down",)),
    Case("parallel", ("The team's output",)),
    Case("round_robin", ("Round 2",)),
    Case("shared", ("Round 2",)),
    Case("moderated", ('"next": "bob"',)),
    Case("hierarchical", ("layer 2",)),
    Case("debate", ("agreement, of 50% needed", "The goal was met")),
    Case("ensemble", ("The goal was met",)),
    Case("task_pool", ("Tasks: 1 of 2 done", "broken", "The goal was not met")),
    Case("ralph", ("Tasks: 2 of 2 done", "+new", "The goal was met")),
    Case("done", ("Tasks: 1 of 1 done", "The report", "The goal was met")),
    Case("nested", ("agreement",)),
    Case("failing", ("A member's answer is missing",)),
    Case("stopping", ("It is down",)),
    Case("paying", ("Paid.",)),
    Case("readers", ("lease.txt, line 2",), LEASE),
]


def lay_out(folder):
    (folder / "tools.py").write_text(TOOLS)
    (folder / "project").mkdir()


def model():
    """Each agent thinks, calls each tool that it has, and answers. `ann` finishes last."""

    async def reply(request):
        name, last = request.agent, request.messages[-1]
        if name == "down":
            return ProviderError("it is down")
        if name == "ann":
            await asyncio.sleep(0.03)
        tools = [tool.name for tool in request.tools if tool.name in _CALLS]
        if tools and last.role == "user":
            calls = tuple(ToolCall(tool, _CALLS[tool]) for tool in tools)
            return Message("assistant", "Let me see.", f"{name} thinks", calls=calls)
        if asked := (request.schema or {}).get("properties"):
            return json.dumps({key: _DECISIONS[key] for key in asked})
        has_answered = any(m.role == "assistant" and not m.calls for m in request.messages)
        quotation = ' "the rent is 640 euros a month"' if has_answered else ""
        return f"{name} says that tea is best.{quotation}"

    return ScriptedModel(*[reply] * 500)
