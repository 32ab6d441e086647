"""The steps of a run share a connection."""

import asyncio

import pytest

from hotseat import Agent, Message, ProviderError, Request
from tests.support.remote import SILENCE, STALL
from tests.support.running import collect

CALL = [("c", "look", {})]
HELLO = Request((Message("user", "Hello"),))


def look() -> str:
    """Look."""
    return "Seen"


@pytest.fixture(params=["openai", "anthropic"])
def api(request):
    return request.param


@pytest.fixture
def agent(model, server):
    server.keeps_alive = True
    return Agent("a", model, tools=[look], max_retries=0)


async def all_closed(server):
    return all([await asyncio.to_thread(closed.wait, 10) for closed in server.connections])


async def test_a_run_opens_one_connection_and_closes_it(agent, server, reply):
    for runs in (1, 2):
        server.play(reply(calls=CALL), reply(calls=CALL), reply("Done"))
        assert (await agent.run("Go")).output == "Done"
        assert len(server.connections) == runs and await all_closed(server)


async def test_a_kept_connection_that_closes_is_no_failure(agent, server, reply):
    server.play(reply(calls=CALL), SILENCE, reply("Done"))
    assert (await agent.run("Go")).output == "Done"
    assert len(server.connections) == 2 and server.bodies[1] == server.bodies[2]


async def test_a_new_connection_that_closes_is_one(agent, model, server, reply):
    server.play(SILENCE, reply(calls=CALL), SILENCE, SILENCE, reply("Never asked for"))
    with pytest.raises(ProviderError, match="the connection was lost"):
        await collect(model.stream(HELLO))
    assert "the connection was lost" in str((await agent.run("Go")).error)
    assert len(server.script) == 1


async def test_a_stream_that_stays_open_after_its_end_is_dropped(agent, server, reply):
    server.play([*reply(calls=CALL), STALL], reply("Done"))
    assert (await agent.run("Go")).output == "Done"
    assert len(server.connections) == 2 and await all_closed(server)


async def test_an_abort_closes_the_connection(agent, server, reply):
    server.play(reply(calls=CALL), [*reply("Well")[:3], STALL])
    async for event in (run := agent.stream("Go")):
        if event.type == "text_delta":
            run.abort()
    assert run.result.finish_reason == "aborted" and await all_closed(server)


async def test_a_request_outside_a_run_keeps_nothing_open(agent, model, server, reply):
    server.play(reply("Hi"))
    await collect(model.stream(HELLO))
    assert await all_closed(server)
