"""Failover between real HTTP servers."""

import pytest

import hotseat
from hotseat import Agent, AnthropicModel, OpenAIModel
from tests.support.remote import CUT, STALL, Plain, anthropic_reply, openai_reply, refusing, serving
from tests.support.running import collect, of_type, results

PARTIAL = openai_reply("Half", " an")[:3]
FAULTS = {
    "429": Plain(429, {"error": {"message": "slow down"}}, {"retry-after": "0"}),
    "500": Plain(500, "oops"),
    "stall": [*PARTIAL, STALL],
    "cut": [*PARTIAL, CUT],
    "refused": None,
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_failing_server_is_retried_then_left_and_the_next_call_skips_it(fault):
    with serving() as bad, serving() as good, refusing() as nowhere:
        bad.play(*[FAULTS[fault]] * 4)
        good.play(openai_reply("Whole"), openai_reply("Next"))
        url = bad.url if FAULTS[fault] else nowhere
        first = OpenAIModel("first", base_url=url, context=4096, stall_timeout=0.1)
        second = OpenAIModel("second", base_url=good.url, context=4096)
        agent = Agent("a", first, fallbacks=[second], retry_delay=0, temperature=0.5)
        events = await collect(run := agent.stream("Go"))
        assert (await Agent("b", first, fallbacks=[second]).run("Go")).output == "Next"
    setbacks = [*of_type(events, "model_retried"), *of_type(events, "model_switched")]
    assert [event.manifest.destination for event in setbacks] == [first.name] * 3 + [second.name]
    assert {event.discard for event in setbacks} == {fault in ("stall", "cut")}
    assert [message.content for message in run.result.session.messages] == ["Go", "Whole"]
    assert len(bad.bodies) == (4 if FAULTS[fault] else 0)
    assert good.bodies[0]["temperature"] == 0.5


async def test_a_tool_exchange_goes_from_anthropics_format_to_openais_and_runs_its_tool_once():
    ran = []

    def add(a: int, b: int):
        ran.append((a, b))
        return a + b

    with serving() as claude, serving() as other:
        claude.play(
            anthropic_reply(reasoning="PRIVATE", calls=[("toolu_1", "add", {"a": 1, "b": 2})]),
            Plain(529),
        )
        other.play(openai_reply("Three"))
        first = AnthropicModel("first", base_url=claude.url, context=20_000)
        second = OpenAIModel("second", base_url=other.url, context=20_000)
        result = await Agent("a", first, fallbacks=[second], tools=[add], max_retries=0).run("Sum?")
    assert (result.output, ran) == ("Three", [(1, 2)])
    assert "sealed" in str(claude.bodies[1])
    *_, made, answered = other.bodies[0]["messages"]
    assert (made["tool_calls"][0]["id"], answered["content"]) == (answered["tool_call_id"], "3")
    assert not any(secret in str(other.bodies) for secret in ("sealed", "PRIVATE"))


async def test_a_configuration_names_fallbacks_and_keeps_keys_from_the_shell(tmp_path, monkeypatch):
    monkeypatch.setenv("BOX_KEY", "a-very-secret-key")
    with serving() as good, refusing() as nowhere:
        good.play(openai_reply(calls=[("c", "shell", {"command": "env"})]), openai_reply("Over"))
        entries = "".join(
            f'[models.{name}]\nprovider = "openai"\nname = "{name}"\nbase_url = "{url}"\n'
            'context = 99999\napi_key_env = "BOX_KEY"\n'
            for name, url in (("down", nowhere), ("up", good.url))
        )
        agent = (
            'fallbacks = ["up"]\nmax_retries = 0\ntools = "shell"\nsandbox = "direct"\nallow = "*"'
        )
        (file := tmp_path / "hotseat.toml").write_text(f"{entries}[agents.a]\n{agent}")
        async with hotseat.load(file) as app:
            result = await app["a"].run("Go")
    assert result.output == "Over"
    assert "BOX_KEY=\n" in results(result.session)[0][1]
