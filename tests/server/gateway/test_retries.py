"""A client's retry takes up the run that its first attempt began."""

import asyncio
import re

import openai
import pytest

from hotseat import ProviderError
from hotseat.sessions.store.tables import snapshots
from hotseat.testing import ScriptedModel
from tests.support.clients import MODEL, PATHS, body, gateway
from tests.support.running import call, never
from tests.support.talking import eventually

pytestmark = pytest.mark.slow

CONFIG = f"""{MODEL}
[agents.clerk]
tools = ["tools.py:send"]
[agents.careful]
tools = ["tools.py:send"]
approve = ["send"]
"""
TOOLS = """
from pathlib import Path

def send():
    with Path(__file__).with_name("sent").open("a") as file:
        file.write("x")
"""
SEND = call("send")


@pytest.fixture(autouse=True)
def sent(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    return lambda: (tmp_path / "sent").read_text()


async def post(clients, name="clerk", **headers):
    return await clients.http.post(PATHS["openai"], json=body(model=name), headers=headers)


def text(response):
    return response.json()["choices"][0]["message"]["content"]


async def hang_up(clients, model, requests=2):
    first = asyncio.create_task(post(clients))
    await eventually(lambda: len(model.requests) == requests)
    first.cancel()
    await asyncio.wait([first])


@pytest.mark.parametrize("protocol", ["openai", "anthropic"])
async def test_an_official_clients_timeouts_run_a_tool_once(tmp_path, sent, protocol):
    def reply(request):
        has_sent = request.messages[-1].role == "tool"
        return SEND if not has_sent else never() if len(model.requests) == 2 else "Sent"

    model = ScriptedModel(*[reply] * 9)
    async with gateway(tmp_path, model, CONFIG) as clients:
        client = getattr(clients, protocol).with_options(max_retries=5, timeout=3)
        create = client.chat.completions.create if protocol == "openai" else client.messages.create
        assert "Sent" in (await create(**body(model="clerk"))).to_json()
        assert (sent(), len(await clients.served.service.store.sessions())) == ("x", 1)


async def test_a_retry_that_does_not_say_so_is_known_even_after_a_restart(tmp_path, sent):
    model = ScriptedModel(SEND, never, "Sent")
    async with gateway(tmp_path, model, CONFIG) as clients:
        await hang_up(clients, model)
    async with gateway(tmp_path, model, CONFIG) as clients:
        assert (text(await post(clients)), sent()) == ("Sent", "x")


async def test_a_retry_after_a_failure_goes_on_from_there(tmp_path, sent):
    async with gateway(tmp_path, ScriptedModel(SEND, ProviderError("down"), "Sent"), CONFIG) as it:
        assert (await post(it)).status_code == 502
        assert (text(await post(it)), sent()) == ("Sent", "x")


async def test_a_retry_after_a_pause_gets_the_answer_of_the_approved_run(tmp_path, sent):
    async with gateway(tmp_path, ScriptedModel(SEND, "Sent"), CONFIG) as clients:
        assert [(await post(clients, "careful")).status_code for _ in range(2)] == [422, 422]
        [card] = (await clients.http.get("/api/inbox")).json()
        (await clients.http.post(f"/api/sessions/{card['session_id']}/approve")).raise_for_status()
        assert (text(await post(clients, "careful")), sent()) == ("Sent", "x")


@pytest.mark.parametrize(
    ("first", "second", "times"),
    [
        ({}, {}, "xx"),
        ({}, {"x-stainless-retry-count": "1"}, "x"),
        ({"Idempotency-Key": "a"}, {"Idempotency-Key": "a"}, "x"),
        ({"Idempotency-Key": "a"}, {"Idempotency-Key": "b"}, "xx"),
    ],
)
@pytest.mark.parametrize("at_once", [False, True])
async def test_a_request_that_is_answered_is_repeated_only_by_one_that_says_so(
    tmp_path, sent, first, second, times, at_once
):
    go = asyncio.Event()

    async def reply(request):
        await go.wait()
        return "Sent" if request.messages[-1].role == "tool" else SEND

    async with gateway(tmp_path, model := ScriptedModel(*[reply] * 4), CONFIG) as clients:
        earlier = asyncio.create_task(post(clients, **first))
        await eventually(lambda: model.requests)
        if at_once:
            asyncio.get_running_loop().call_later(0.5, go.set)
        else:
            go.set()
            await earlier
        assert [text(await post(clients, **second)), text(await earlier)] == ["Sent", "Sent"]
    assert sent() == times


async def test_a_run_that_a_person_has_aborted_is_not_retried(tmp_path):
    async with gateway(tmp_path, model := ScriptedModel(never), CONFIG) as clients:
        client = clients.openai.with_options(max_retries=2)
        asking = asyncio.create_task(client.chat.completions.create(**body(model="clerk")))
        await eventually(lambda: model.requests)
        [run] = (await clients.http.get("/api/runs")).json()
        await clients.http.post(f"/api/runs/{run['run_id']}/abort")
        with pytest.raises(openai.APIStatusError, match="aborted"):
            await asking
    assert len(model.requests) == 1


async def test_another_tenants_request_is_no_retry(tmp_path, sent):
    model, config = ScriptedModel(SEND, never, SEND, "Sent"), f"{CONFIG}[server.tenants]\nb = 'B'"
    async with gateway(tmp_path, model, config, environment={"B": "b-key"}) as clients:
        await hang_up(clients, model)
        assert (text(await post(clients, Authorization="Bearer b-key")), sent()) == ("Sent", "xx")


async def test_a_request_that_was_abandoned_long_ago_does_not_hide_a_retry(tmp_path, sent):
    async with gateway(tmp_path, model := ScriptedModel(never, SEND, "Sent"), CONFIG) as clients:
        await hang_up(clients, model, requests=1)
        store = clients.served.service.store
        await store.wait((await store.sessions())[0].id)
        with store._database.writing() as connection:
            connection.execute(snapshots.update().values(updated=snapshots.c.updated - 3600))
        assert text(await post(clients)) == "Sent"
        assert text(await post(clients, **{"x-stainless-retry-count": "1"})) == "Sent"
        assert (sent(), len(await store.sessions())) == ("x", 2)


async def test_a_retry_gives_a_run_that_met_its_limit_no_more_steps(tmp_path, sent):
    config, key = (
        f"{CONFIG}[agents.brief]\ntools = 'tools.py:send'\nmax_steps = 1",
        {"Idempotency-Key": "a"},
    )
    async with gateway(tmp_path, ScriptedModel(SEND, SEND), config) as clients:
        codes = [(await post(clients, "brief", **key)).json()["error"]["code"] for _ in range(2)]
    assert (codes, sent()) == (["step_limit"] * 2, "x")


async def test_a_retry_names_the_members_who_are_missing_again(tmp_path):
    config = f"{CONFIG}[teams.pair]\nagents = ['clerk', 'careful']\nmode = 'round_robin'"
    async with gateway(tmp_path, ScriptedModel(ProviderError("down"), "Fine"), config) as clients:
        for _ in range(2):
            reply = await post(clients, "pair", **{"Idempotency-Key": "a"})
            assert reply.json()["hotseat"]["missing"] == ["clerk"]


async def test_another_projects_request_is_no_retry(tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "tools.py").write_text(TOOLS)
    for folder in (tmp_path, other):
        async with gateway(folder, ScriptedModel(folder.name), CONFIG) as clients:
            assert text(await post(clients, **{"Idempotency-Key": "a"})) == folder.name


async def follow(clients, previous, key=None, **fields):
    fields = {"model": "clerk", "input": "Again", "previous_response_id": previous.id} | fields
    return await clients.respond(
        False, extra_headers={"Idempotency-Key": key} if key else {}, **fields
    )


async def test_a_follow_up_is_the_sessions_next_turn_and_a_retry_resumes_it(tmp_path, sent):
    with ScriptedModel(SEND, "One", call("send"), ProviderError("down"), "Two", "Three") as model:
        async with gateway(tmp_path, model, CONFIG) as clients:
            first = await clients.respond(True, model="clerk")
            with pytest.raises(openai.InternalServerError):
                await follow(clients, first, "k")
        async with gateway(tmp_path, model, CONFIG) as clients:
            second, again = [await follow(clients, first, "k") for _ in range(2)]
            third = await follow(clients, second)
            with pytest.raises(openai.ConflictError, match="has gone on"):
                await follow(clients, first, "k")
            assert len(await clients.served.service.store.sessions()) == 1
    assert [one.output_text for one in (second, again, third)] == ["Two", "Two", "Three"]
    before, last = model.requests[1].messages, model.requests[-1].messages
    assert (last[: len(before)], sent()) == (before, "xx")


async def test_any_other_follow_up_has_a_session_of_its_own(tmp_path):
    def reply(request):
        return " ".join(m.content for m in request.messages if m.role == "user")

    async with gateway(tmp_path, ScriptedModel(*[reply] * 6), CONFIG) as clients:
        first = await clients.respond(False, model="clerk", input="Alpha")
        changed = await follow(clients, first, instructions="Be brief.")
        other = await follow(clients, first, model="careful")
        both = await asyncio.gather(*(follow(clients, first, input=word) for word in ("Bx", "Cx")))
        late = await follow(clients, first, input="Dx")
    sessions = [one.hotseat["session_id"] for one in (changed, other, late, *both)]
    assert (len(set(sessions)), first.hotseat["session_id"] in sessions[3:]) == (5, True)
    seen = [re.findall("Alpha|[BCD]x", one.output_text) for one in (*both, late)]
    assert seen == [["Alpha", "Bx"], ["Alpha", "Cx"], ["Alpha", "Dx"]]
