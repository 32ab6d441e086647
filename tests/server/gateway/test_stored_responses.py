"""`previous_response_id`, and what is kept for it, in both databases."""

import asyncio
from pathlib import Path

import openai
import pytest
import sqlalchemy as sa

from hotseat import Store, ToolCall
from hotseat.sessions.store import tables
from hotseat.sessions.store.responses import StoredResponses
from hotseat.testing import ScriptedModel
from tests.support.clients import MODEL, gateway
from tests.support.postgres import connected

pytestmark = pytest.mark.slow

TENANTS = '[server.tenants]\nother = "OTHER_KEY"'
TEAM = (
    '[agents.a]\n[agents.b]\n[teams.pair]\nmode = "round_robin"\nagents = ["a", "b"]\nrounds = 1\n'
    '[agents.reader]\ntools = ["files"]\n'
)


@pytest.fixture
def serve(tmp_path, location):
    def serve(model):
        config = f'store = "{location}"\n{MODEL}{TEAM}{TENANTS}'
        return gateway(tmp_path, model, config, environment={"OTHER_KEY": "another-key"})

    return serve


def said(request):
    return [message.content for message in request.messages]


def records(location, table):
    with connected(location) as database:
        return list(database.scalars(sa.select(table.c.record)))


async def test_a_conversation_goes_on_and_branches_after_a_restart(serve):
    with ScriptedModel("One \0", "Two", "Three", "Other") as model:
        async with serve(model) as clients:
            first = await clients.respond(True, input="1", instructions="Count.")
            second = await clients.respond(False, input="2", previous_response_id=first.id)
        async with serve(model) as clients:
            fetched = await clients.openai.responses.retrieve(first.id)
            after = {"input": "3", "previous_response_id": second.id}
            counted = await clients.openai.responses.input_tokens.count(model="m", **after)
            third = await clients.respond(True, **after)
            await clients.respond(
                True, input="b", previous_response_id=first.id, instructions="New"
            )
    assert fetched.to_dict() == first.to_dict()
    assert said(model.requests[2]) == ["1", "One \0", "2", "Two", "3"]
    assert said(model.requests[3]) == ["New", "1", "One \0", "b"]
    assert (third.previous_response_id, counted.input_tokens) == (
        second.id,
        third.usage.input_tokens,
    )


async def test_another_tenant_cannot_reach_a_response(serve, location):
    async with serve(ScriptedModel("Same", "Same")) as clients:
        mine = await clients.respond(False)
        other = clients.openai.with_options(api_key="another-key").responses
        for attempt in (
            other.retrieve(mine.id),
            other.delete(mine.id),
            other.create(model="m", input="Hi", previous_response_id=mine.id),
            other.create(model="m", input=[{"id": mine.output[0].id}]),
            other.create(model="m", input="Hi", previous_response_id="resp_\0"),
        ):
            with pytest.raises(openai.NotFoundError, match="no stored"):
                await attempt
        await other.delete((await other.create(model="m", input="Hi")).id)
        assert (await clients.openai.responses.retrieve(mine.id)).output_text == "Same"
    assert len(records(location, tables.items)) == 2


async def test_with_store_false_nothing_is_kept(serve, location):
    with ScriptedModel("One", "Two") as model:
        async with serve(model) as clients:
            first = await clients.respond(False)
            second = await clients.respond(True, store=False, previous_response_id=first.id)
            with pytest.raises(openai.NotFoundError, match="`store` false"):
                await clients.respond(True, previous_response_id=second.id)
    assert said(model.requests[1]) == ["Hi", "One", "Hi"]
    assert (len(records(location, tables.responses)), len(records(location, tables.items))) == (
        1,
        2,
    )


async def test_deleting_leaves_only_what_other_responses_need(serve, location):
    def kept():
        return " ".join(records(location, tables.items) + records(location, tables.responses))

    with ScriptedModel("Pumpkin", "Quince", "Radish") as model:
        async with serve(model) as clients:
            responses = clients.openai.responses
            first = await clients.respond(False)
            second = await clients.respond(False, previous_response_id=first.id)
            await responses.delete(first.id)
            with pytest.raises(openai.NotFoundError):
                await responses.retrieve(first.id)
            third = await clients.respond(False, previous_response_id=second.id)
            await responses.delete(third.id)
            assert ("Quince" in kept(), "Radish" in kept()) == (True, False)
            await responses.delete(second.id)
            files = [] if "://" in location else Path(location).parent.glob("store.db*")
            assert not [file for file in files if b"Pumpkin" in file.read_bytes()]
    assert (said(model.requests[2])[1::2], kept()) == (["Pumpkin", "Quince"], "")


async def test_each_item_is_stored_once_even_if_it_is_sent_every_time(serve, location):
    async with serve(ScriptedModel(*["Yes"] * 12)) as clients:
        history, previous = [], None
        for turn in range(6):
            history.append({"role": "user", "content": f"Again {turn}"})
            history += (await clients.respond(False, input=history)).to_dict()["output"]
            chained = await clients.respond(
                False, input=f"On {turn}", previous_response_id=previous
            )
            previous = chained.id
    assert len(records(location, tables.items)) == 2 * 12
    assert max(map(len, records(location, tables.responses))) < 1500


async def test_an_expired_response_is_gone_and_the_next_one_removes_it(store, location):
    stored = StoredResponses(store._database)
    await stored.add("old", "{}", ["shared", "old"])
    with connected(location) as database:
        database.execute(tables.responses.update().values(expires=0))
    assert (await stored.get("old"), await stored.conversation("old")) == (None, [])
    await stored.add("new", "{}", ["shared", "new"])
    assert sorted(records(location, tables.items)) == ["new", "shared"]


async def test_servers_that_add_and_delete_at_once_lose_no_item(store, location):
    shared = [str(number) for number in range(600)]

    async def work(store, name):
        stored = StoredResponses(store._database)
        for _ in range(2):
            await stored.add(name, "{}", [*shared, name])
            assert await stored.conversation(name) == [*shared, name]
            assert await stored.delete(name)

    async with Store(location) as other:
        await asyncio.gather(work(store, "a"), work(other, "b"), work(other, "c"))
    assert records(location, tables.items) == []


async def test_a_teams_conversation_is_one_session(serve):
    with ScriptedModel("Draft", "Fine", "Shorter", "Good") as model:
        async with serve(model) as clients:
            first = await clients.respond(True, model="pair", instructions="Rhyme.")
            second = await clients.respond(
                True,
                model="pair",
                instructions="Rhyme.",
                input="Cut",
                previous_response_id=first.id,
            )
    assert (second.hotseat["session_id"], second.output_text) == (
        first.hotseat["session_id"],
        "Good",
    )
    opening, _, later, _ = map(said, model.requests)
    assert (later[: len(opening)], "Cut" in later[-1]) == (opening, True)


async def test_an_agents_answer_that_is_not_to_be_stored_leaves_no_session(serve, location):
    with ScriptedModel("One", "Two", "Three", "Four", "Five") as model:
        async with serve(model) as clients:
            first = await clients.respond(False, model="a")
            before = records(location, tables.entries)
            private = {"input": "Private", "store": False}
            replies = [
                await clients.respond(True, model="a", previous_response_id=first.id, **private),
                await clients.respond(False, model="pair", **private),
            ]
            with pytest.raises(openai.BadRequestError, match="context"):
                await clients.respond(False, model="a", input="Private " * 9000, store=False)
            assert records(location, tables.entries) == before
            later = await clients.respond(False, model="a", previous_response_id=first.id)
    assert [reply.output_text for reply in replies] == ["Two", "Four"]
    assert [{"session_id", "warnings"} & set(reply.hotseat) for reply in replies] == [set()] * 2
    assert said(model.requests[1])[-2:] == ["One", "Private"]
    assert later.hotseat["session_id"] == first.hotseat["session_id"]


async def test_a_client_is_told_of_the_session_that_stays_without_its_response(serve):
    with ScriptedModel("One", ToolCall("list_files", {}), "Two", "Three") as model:
        async with serve(model) as clients:
            plain = await clients.respond(False, store=False)
            unstored = await clients.respond(True, model="reader", store=False)
            kept = await clients.http.get(f"/api/sessions/{unstored.hotseat['session_id']}")
            stored = await clients.respond(False, model="a")
            deleted = (await clients.http.delete(f"/v1/responses/{stored.id}")).json()["hotseat"]
    assert "warnings" not in plain.hotseat | stored.hotseat
    assert ("kept as a session" in unstored.hotseat["warnings"][0], kept.status_code) == (True, 200)
    assert deleted == {
        "session_id": stored.hotseat["session_id"],
        "warnings": unstored.hotseat["warnings"],
    }


async def test_deleting_a_session_deletes_the_responses_that_it_gave(serve, location):
    with ScriptedModel("One", "Two", "Three") as model:
        async with serve(model) as clients:
            first = await clients.respond(False, model="a", input="Private")
            second = await clients.respond(False, model="a", previous_response_id=first.id)
            session_id = first.hotseat["session_id"]
            other = await clients.respond(False, metadata={"session_id": session_id})
            (await clients.http.delete(f"/api/sessions/{session_id}")).raise_for_status()
            found = [
                await clients.http.get(f"/v1/responses/{r.id}") for r in (first, second, other)
            ]
    assert [one.status_code for one in found] == [404, 404, 200]
    async with Store(location) as store:
        with store._database.reading() as connection:
            records = connection.scalars(sa.select(tables.items.c.record)).all()
    assert (len(records), "Private" in "".join(records)) == (2, False)
