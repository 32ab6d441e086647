"""The real engine dies, fails to load, or is never needed."""

from hotseat import Agent, EngineError, ModelHost, Session, Store, TextDelta
from hotseat.core.home import Home
from hotseat.resilience.breaker import BREAKERS
from hotseat.resilience.health import Report
from hotseat.resilience.settings import ResilienceSettings
from hotseat.testing import ScriptedModel
from tests.support.running import collect, of_type
from tests.support.talking import engines, eventually
from tests.support.tiny import IN_WORDS


def ping() -> str:
    """Answer with pong."""
    return "pong"


async def test_killing_the_engine_in_mid_answer_yields_one_whole_answer_stored_once(dense):
    async with ModelHost(dense) as host, Store() as store:
        agent = Agent("a", host, max_tokens=600, retry_delay=0, **IN_WORDS)
        events, victims = [], engines()
        async for event in agent.stream("Go", session=Session("s", store=store)):
            if isinstance(event, TextDelta) and victims:
                victims.pop().kill()
            events.append(event)
        [retry] = of_type(events, "model_retried")
        [finished] = of_type(events, "model_finished")
        kept = "".join(delta.text for delta in of_type(events[retry.seq :], "text_delta"))
        assert (retry.model, retry.discard, host.restarts) == ("dense.gguf", True, 1)
        assert finished.usage.output_tokens == len(kept.split()) == 600
        assert finished.usage.evaluated_tokens == 2 * finished.usage.input_tokens
        stored = await store.fork(events[-1].snapshot_id)
        assert [message.content for message in stored.messages] == ["Go", kept]


async def test_a_restart_closes_the_breaker_of_a_host_and_of_its_handles(dense):
    def states():
        report = Report.gather(Home.find())
        return [(e.state, e.restarts) for e in report.engines], [b.state for b in report.breakers]

    async with ModelHost(dense) as host:
        agent = Agent("a", host.register("a"), fallbacks=[ScriptedModel("spare")], max_tokens=1)
        BREAKERS.health(host).failed(
            "global", host.name, "it hangs", ResilienceSettings(), trip=True
        )
        assert (await agent.run("Go")).output == "spare"
        assert states() == ([("running", 0)], ["open"])
        engines()[0].kill()
        await eventually(lambda: states()[0] == [("restarting", 0)])
        await eventually(lambda: states() == ([("running", 1)], []))
        assert not of_type(await collect(agent.stream("Go")), "model_switched")
    assert states() == ([], [])


async def test_a_failed_load_is_not_retried_and_the_fallback_answers(dense, tmp_path):
    (broken := tmp_path / "broken.gguf").write_bytes(
        dense.read_bytes().replace(b"token_embd", b"token_lost")
    )
    host = ModelHost(broken)
    try:
        assert isinstance((await Agent("a", host).run("Go")).error, EngineError)
        events = await collect(Agent("a", host, fallbacks=[ScriptedModel("Yes")]).stream("Go"))
    finally:
        await host.close()
    assert not of_type(events, "model_retried")
    assert "failed to start" in of_type(events, "model_switched")[0].cause
    assert events[-1].output == "Yes"
    assert Report.gather(Home.find()).verdict == "idle"


async def test_a_fallback_that_is_not_needed_is_not_loaded_and_nothing_is_published(dense, home):
    spare = ModelHost(dense)
    result = await Agent("a", ScriptedModel("Yes"), fallbacks=[spare], tools=[ping]).run("Go")
    assert (result.output, spare.loaded) == ("Yes", None)
    assert not (home / "status").exists()
