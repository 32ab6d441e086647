"""Libraries of files, and searches of them by agents with scripted models."""

from hotseat import Agent
from hotseat.testing import ScriptedModel
from tests.support.running import call, of_type, outcome_of


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


async def search(query, knowledge="papers", **options):
    """The result of `search_knowledge`."""
    ok, text = await outcome_of(
        call("search_knowledge", query=query), knowledge=knowledge, **options
    )
    assert ok, text
    return text


async def ask(prompt, knowledge="papers", **options):
    """The message in which a prompt reaches the model, and the events of its run."""
    events, model = [], ScriptedModel("Over")
    agent = Agent("a", model, knowledge=knowledge, world_state=False, **options)
    assert (await agent.run(prompt, on_event=events.append)).output == "Over"
    return model.requests[0].messages[-1].content, events


def warnings_in(events):
    return " ".join(event.text for event in of_type(events, "run_warned"))


def stored_in(home):
    """All the bytes of every index."""
    return b"".join(file.read_bytes() for file in home.glob("index/**/*") if file.is_file())
