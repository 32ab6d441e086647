"""A server's questions, against a server on the real library."""

import asyncio
import sys
from pathlib import Path

import psutil
import pytest

from hotseat import (
    Agent,
    McpServer,
    Session,
    Store,
    ToolError,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    tenant,
)
from hotseat.testing import ScriptedModel
from tests.support import mcp_asking
from tests.support.running import call, results

pytestmark = pytest.mark.slow

WAYS = ["/mcp", "/sse", "/new"]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
async def store(tmp_path):
    async with Store(tmp_path / "store.db") as store:
        yield store


@pytest.fixture(scope="module")
def stdio():
    with McpServer("desk", command=sys.executable, args=[mcp_asking.__file__]) as server:
        yield server


def clerk(server, tool=None, **arguments):
    """An agent that makes one call, if it is given one, and then answers."""
    arguments = {key: str(v) if isinstance(v, Path) else v for key, v in arguments.items()}
    first = [call(f"mcp_desk_{tool}", **arguments)] if tool else []
    return Agent("clerk", ScriptedModel(*first, "Over"), tools=[server])


async def decided(agent, paused, decide):
    [pending] = paused.pending
    return await agent.run([decide(pending)], session=paused.session)


def outcome(result):
    assert result.output == "Over"
    return results(result.session)[-1]


@pytest.mark.parametrize("way", WAYS)
async def test_a_form_pauses_the_run_and_only_an_answer_that_fits_is_sent(desk, way, log):
    async with McpServer("desk", url=desk + way) as server:
        paused = await (agent := clerk(server, "book", city="Oslo", log=log)).run("Go")
        [pending] = paused.pending
        assert pending.question.startswith("Which <b>table</b> in Oslo?")
        assert ("only while" in pending.question) == (way != "/new")
        assert pending.form["properties"]["name"]["description"] == "Who it is [2J for"
        for wrong, why in [
            ({}, "`name` needs a value"),
            ({"name": "Ada", "seats": 9}, "greater than the maximum of 8"),
            ({"name": "Ada", "room": "roof"}, "not one of"),
            ({"name": "Ada", "seat": 1}, "no field `seat`"),
            ("Ada", "must be a JSON object"),
        ]:
            refused = await agent.run([pending.answer(wrong)], session=paused.session)
            assert why in str(refused.error)
            assert refused.pending == paused.pending
        done = await decided(agent, paused, lambda c: c.answer('{"name": "Ada", "seats": "3"}'))
    assert outcome(done) == (True, "Oslo: Ada, 3, hall")
    assert log.read_text() == "booked\n"


@pytest.mark.parametrize("way", WAYS)
async def test_a_denial_declines_and_the_model_gets_the_servers_result(desk, way, log):
    async with McpServer("desk", url=desk + way) as server:
        paused = await (agent := clerk(server, "book", city="Oslo", log=log)).run("Go")
        done = await decided(agent, paused, lambda c: c.deny("not today"))
    assert outcome(done) == (True, "A person declined the server's question: not today\ndecline")
    assert not log.exists()


@pytest.mark.parametrize("way", WAYS)
async def test_a_url_is_shown_as_a_browser_reads_it_and_other_schemes_are_refused(desk, way):
    async with McpServer("desk", url=desk + way) as server:
        paused = await (agent := clerk(server, "log_in", url="https://bücher.test/a?b")).run("Go")
        assert paused.pending[0].url == "https://xn--bcher-kva.test/a?b"
        assert "answer `yes`" in str((await decided(agent, paused, lambda c: c.answer("no"))).error)
        assert outcome(await decided(agent, paused, lambda c: c.answer("yes"))) == (True, "accept")
        for url in ("javascript:alert(1)", "https://bank.test@other.test/"):
            ok, text = outcome(await clerk(server, "log_in", url=url).run("Go"))
            assert not ok
            assert "question was refused, since its URL" in text


async def test_a_sub_agents_question_reaches_the_person_and_its_call_goes_on(stdio, log):
    worker = clerk(stdio, "deposit", city="Oslo", log=log)
    boss = Agent("boss", ScriptedModel(call("clerk", task="Pay"), "Over"), tools=[worker])
    paused = await boss.run("Go")
    assert paused.pending[0].agent == "clerk"
    assert outcome(await decided(boss, paused, lambda c: c.answer("yes"))) == (True, "Over")
    assert worker.model.requests[-1].messages[-1].content == "Oslo: True"
    assert log.read_text() == "paid\n"


async def restarted(url, store, decide, id="s"):
    """Decide with nothing left of the process that asked, but the store."""
    async with McpServer("desk", url=url) as server:
        session = await Session(id, store=store).load()
        return await clerk(server).run([*map(decide, session.pending)], session=session)


async def ask(url, store, tool, /, **arguments):
    async with McpServer("desk", url=url) as server:
        await clerk(server, tool, **arguments).run("Go", session=Session("s", store=store))


async def test_a_call_of_the_newest_protocol_outlives_a_restart(desk, store, log):
    await ask(f"{desk}/new", store, "book", city="Oslo", log=log)
    done = await restarted(f"{desk}/new", store, lambda c: c.answer({"name": "Ada"}))
    assert outcome(done) == (True, "Oslo: Ada, 2, hall")
    assert log.read_text() == "booked\n"


async def test_an_older_call_does_not_outlive_a_restart_and_is_not_repeated(desk, store, log):
    await ask(f"{desk}/mcp", store, "deposit", city="Oslo", log=log)
    ok, text = outcome(await restarted(f"{desk}/mcp", store, lambda c: c.answer("yes")))
    assert not ok
    assert "The answer was not sent, and the call was not repeated" in text
    assert log.read_text() == "paid\n"


@pytest.mark.parametrize("way", ["/mcp", "/new"])
async def test_a_read_only_call_asks_each_question_once_through_restarts(desk, way, store):
    await ask(desk + way, store, "quote", city="Oslo")
    paused = await restarted(desk + way, store, lambda c: c.answer({"name": "Ada"}))
    assert [pending.question for pending in paused.pending] == ["For Ada?"]
    assert outcome(await restarted(desk + way, store, lambda c: c.answer("y")))[1] == "Oslo: True"


async def test_a_call_that_was_refused_until_a_visit_is_made_again_after_it(desk, store, log):
    await ask(f"{desk}/mcp", store, "log_in", url="https://desk.test/", log=log)
    log.touch()
    assert outcome(await restarted(f"{desk}/mcp", store, lambda c: c.answer(True)))[1] == "accept"


async def test_a_fork_cannot_answer_the_call_that_its_original_holds(stdio, store, log):
    agent = clerk(stdio, "deposit", city="Oslo", log=log)
    paused = await agent.run("Go", session=Session("s", store=store))
    fork = await (await store.fork(paused.snapshot_id)).load()
    forked = await clerk(stdio).run([fork.pending[0].answer("no")], session=fork)
    assert "was not repeated" in outcome(forked)[1]
    assert outcome(await decided(agent, paused, lambda c: c.answer("yes")))[1] == "Oslo: True"
    assert log.read_text() == "paid\n"


async def test_an_answer_after_the_server_gave_up_says_so(stdio, log):
    paused = await (agent := clerk(stdio, "deposit", city="Oslo", log=log, patience=0.5)).run("Go")
    while "gave-up" not in log.read_text():
        await asyncio.sleep(0.01)
    await stdio.tools()  # which comes after its word of that
    done = await decided(agent, paused, lambda c: c.answer("yes"))
    assert outcome(done)[1] == "The server stopped waiting before the answer came.\nNobody answered"


async def as_tenant(name, work):
    with tenant(name):
        return await work


@pytest.mark.parametrize("way", ["/mcp", "/sse", "/new"])
async def test_each_tenant_gets_its_own_question_while_anothers_waits(desk, way, log):
    async with McpServer("desk", url=desk + way) as server:
        agents = {city: clerk(server, "book", city=city, log=log) for city in ("Oslo", "Rome")}
        paused = {city: await as_tenant(city, agents[city].run("Go")) for city in agents}
        for city in reversed(agents):
            assert city in paused[city].pending[0].question
            answering = decided(agents[city], paused[city], lambda c: c.answer({"name": "Ada"}))
            assert outcome(await as_tenant(city, answering))[1] == f"{city}: Ada, 2, hall"


async def together(server, log):
    """Two tenants' runs, whose calls both ask once both are under way."""
    agents = {c: clerk(server, "deposit", city=c, log=log, after=2) for c in ("Oslo", "Rome")}
    return await asyncio.gather(*(as_tenant(city, agents[city].run("Go")) for city in agents))


async def test_questions_in_the_replies_to_two_calls_are_told_apart(desk, log):
    async with McpServer("desk", url=f"{desk}/mcp") as server:
        paused = await together(server, log)
    assert [one.pending[0].question[:8] for one in paused] == ["In Oslo?", "In Rome?"]


async def test_a_question_that_could_be_for_two_calls_reaches_nobody_and_then_they_are_apart(
    desk, log
):
    async with McpServer("desk", url=f"{desk}/sse") as server:
        first = await together(server, log)
        for city, result in zip(("Oslo", "Rome"), first, strict=True):
            assert all(city in pending.question for pending in result.pending)
        assert any("nobody was asked" in outcome(one)[1] for one in first if not one.pending)
        paused = await together(server, log.with_name("again"))
    assert [one.pending[0].question[:8] for one in paused] == ["In Oslo?", "In Rome?"]


@pytest.mark.parametrize("way", ["/mcp", "/sse"])
async def test_a_question_after_its_call_has_ended_does_not_reach_another_tenant(desk, way, log):
    async with McpServer("desk", url=desk + way) as server:
        await as_tenant("ada", clerk(server, "order", city="Oslo").run("Go"))
        other = await as_tenant("bob", clerk(server, "tidy").run("Go"))
        assert not other.pending
        assert "nobody was asked" in outcome(other)[1]
        for _ in range(2):  # his own question reaches him, at the latest when he calls again
            own = await as_tenant("bob", clerk(server, "book", city="Rome", log=log).run("Go"))
        assert "Rome" in own.pending[0].question


async def test_only_the_latest_sixteen_calls_are_held_and_none_is_repeated(desk, log):
    async with McpServer("desk", url=f"{desk}/mcp") as server:
        agents = [clerk(server, "deposit", city=str(n), log=log) for n in range(17)]
        paused = [await agent.run("Go") for agent in agents]
        oldest, second = [
            await decided(agents[n], paused[n], lambda c: c.answer("y")) for n in (0, 1)
        ]
    assert "The answer was not sent" in outcome(oldest)[1]
    assert outcome(second) == (True, "1: True")
    assert log.read_text() == "paid\n" * 17


async def test_progress_is_one_safe_line_between_the_calls_start_and_its_end(stdio):
    events = []
    await clerk(stdio, "count").run("Go", on_event=events.append)
    _, progress, _ = (e for e in events if isinstance(e, ToolStarted | ToolProgress | ToolFinished))
    assert (progress.progress, progress.total, progress.message) == (1, 2, "half [2J way")


async def test_a_program_is_started_again_only_while_another_conversations_question_waits(
    stdio, log
):
    async def process():
        return outcome(await clerk(stdio, "count").run("Go"))[1]

    def programs():
        children = psutil.Process().children(recursive=True)
        return {child.pid for child in children if child.cmdline()[-1:] == [mcp_asking.__file__]}

    first, before = await process(), programs()
    session = (await clerk(stdio, "book", city="Oslo", log=log).run("Go")).session
    again = await (agent := clerk(stdio, "book", city="Rome", log=log)).run("No", session=session)
    assert (programs(), await process()) == (before, first)
    other = await (second := clerk(stdio, "book", city="Bern", log=log)).run("Go")
    assert programs() > before
    for one, paused, city in [(second, other, "Bern"), (agent, again, "Rome")]:
        done = await decided(one, paused, lambda c: c.answer({"name": "Ada"}))
        assert outcome(done)[1] == f"{city}: Ada, 2, hall"


async def test_a_servers_credentials_are_not_stored_with_its_question(desk, log):
    key = "sk-0123456789abcdef"
    async with McpServer("desk", url=f"{desk}/new", headers={"X-Api-Key": key}) as server:
        paused = await clerk(server, "book", city=key, log=log).run("Go")
    [(_, pause)] = paused.session._log.paused.values()
    assert key not in repr((pause.question, pause.form, pause.state))


async def test_outside_a_run_a_question_is_refused(stdio, log):
    [book] = await stdio.only("book").tools()
    with pytest.raises(ToolError, match="only a call in a run can wait for a person"):
        await book.run({"city": "Oslo", "log": str(log)}, None)
