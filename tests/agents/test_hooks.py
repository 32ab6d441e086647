"""What a program can hear of a run, tell it, and learn of it beforehand."""

import threading
import time

import pytest

from hotseat import Agent, InputError, Parallel, RoundRobin, Session, Team, ToolContext, tool
from hotseat.testing import ScriptedModel
from tests.support.prompts import extends, fetch, text_of
from tests.support.running import call, collect, never, results


async def test_a_listener_hears_what_a_stream_yields_and_cannot_fail_the_run(caplog):
    def listener(event):
        heard.append(event)
        raise ValueError("deaf")

    heard, team = [], Team("t", [Agent("a", ScriptedModel("A", "B"))])
    assert await collect(run := team.stream("Go", on_event=listener)) == heard
    assert (run.result.finish_reason, "deaf" in caplog.text) == ("completed", True)
    team.run_sync("Go", on_event=(blocking := []).append)
    assert [event.type for event in blocking] == [event.type for event in heard]
    with pytest.raises(InputError, match="a plain function"):
        team.stream("Go", on_event=collect)


async def test_own_facts_are_told_once_and_again_as_they_change_or_go():
    async def facts(session):
        return session.custom or {}

    model, session = ScriptedModel(*"abcd"), Session()
    agent = Agent("a", model, facts=facts)
    for user in ("It is Ada.", "It is Ada.", "It is Bob.", ""):
        await session.edit(custom={"user": user})
        await agent.run("Go", session=session)
    assert all(map(extends, model.requests, model.requests[1:]))
    told = ["It is Ada.", "It is Bob.", "of `user` no longer holds", "Today is"]
    assert [*map(text_of(model.requests[-1]).count, told)] == [1, 1, 1, 0]


async def test_own_facts_stand_beside_the_built_in_ones_and_return_after_a_compaction():
    model = ScriptedModel(*["word " * 150] * 12, context=100_000)
    agent = Agent(
        "a",
        model,
        facts=lambda _: {"date": "It is Ada."},
        world_state=True,
        max_context=600,
        compaction="sliding_window",
    )
    session, seen = Session(), []
    for _ in range(12):
        result = await agent.run("Go", session=session, on_event=seen.append)
        assert result.usage.input_tokens < 600
        assert [*map(text_of(model.requests[-1]).count, ["It is Ada.", "Today is"])] == [1, 1]
    assert "history_compacted" in [event.type for event in seen]


async def test_facts_of_the_wrong_shape_fail_the_run():
    result = await Agent("a", ScriptedModel(), facts=lambda _: {"n": 1}).run("Go")
    assert "sentences by name" in str(result.error)
    with pytest.raises(InputError, match="`facts` must be a function"):
        Agent("a", ScriptedModel(), facts={"user": "It is Ada."})


@pytest.mark.parametrize("context", [300, 8192])
async def test_an_agents_own_window_binds_its_fallbacks_too(context):
    first, second = ScriptedModel(context=context), ScriptedModel()
    result = await Agent("a", first, fallbacks=[second], max_context=400).run("word " * 500)
    assert (result.finish_reason, second.requests) == ("rejected", [])


@pytest.mark.parametrize("own", [{"facts": lambda _: {}}, {"max_context": 400}])
def test_members_of_one_transcript_must_be_told_alike(own):
    members = [Agent("a", ScriptedModel(), **own), Agent("b", ScriptedModel())]
    with pytest.raises(InputError, match="the same `facts`"):
        Team("t", members, mode=RoundRobin(), transcript="shared")


async def test_an_async_tool_knows_in_its_clean_up_that_it_was_cancelled():
    async def wait(context: ToolContext):
        try:
            seen.append(context.cancelled)
            await never()
        finally:
            seen.append(context.cancelled)

    seen = []
    await Agent("a", ScriptedModel(call("wait"), "Over"), tools=[wait], tool_timeout=0.01).run("Go")
    assert seen == [False, True]


@pytest.mark.parametrize("whose", ["agent", "team"])
async def test_a_result_is_cut_to_suit_the_smaller_window(whose):
    model, small = ScriptedModel(call("flood"), "Over", context=100_000), {"max_context": 2000}
    flood = tool(lambda: "word " * 5000, name="flood")
    agent = Agent("a", model, tools=[flood], compaction="none", **small if whose == "agent" else {})
    result = await Team("t", [agent], **small if whose == "team" else {}).run("Go")
    assert result.answers[0].text == "Over"


async def test_an_explanation_is_what_is_then_sent_and_changes_nothing(store):
    risky = tool(lambda: "ran", name="risky", risky=True)
    model = ScriptedModel(call("risky"), "Over")
    agent, session = Agent("a", model, tools=[risky]), Session("s", store=store)
    [pending] = (await agent.run("Go", session=session)).pending
    await session.decide(pending.approve())
    before = await store.snapshots("s")
    [preview] = await agent.explain("Stop", session=Session("s", store=store))
    with pytest.raises(InputError, match="a string"):
        await agent.explain(None, session=session)
    assert (await store.snapshots("s"), len(model.requests)) == (before, 1)
    result = await agent.run("Stop", session=session)
    assert (preview.request, preview.model) == (model.requests[1], model)
    assert preview.manifest.tokens == result.usage.input_tokens


async def test_a_teams_explanation_has_those_who_speak_first():
    team = Team("t", [Agent(name, ScriptedModel()) for name in "abc"], mode=Parallel())
    assert [preview.request.agent for preview in await team.explain("Go")] == ["a", "b", "c"]
    assert [preview.request.agent for preview in await team.explain("Go", to="b")] == ["b"]


@pytest.mark.parametrize("cause", ["timeout", "abort"])
async def test_a_sync_tool_can_tell_that_it_should_stop(cause):
    begun, stopped = threading.Event(), threading.Event()

    def wait(context: ToolContext):
        begun.set()
        while not context.cancelled:
            time.sleep(0.01)
        stopped.set()

    made = tool(wait, timeout=0.1 if cause == "timeout" else 100)
    run = Agent("a", ScriptedModel(call("wait"), "Over"), tools=[made]).stream("Go")
    async for event in run:
        if event.type == "tool_started" and cause == "abort":
            assert begun.wait(30)
            run.abort()
    assert stopped.wait(30)


async def test_a_call_that_fails_by_itself_was_not_cancelled():
    def fail(context: ToolContext):
        contexts.append(context)
        raise ValueError("no")

    contexts = []
    result = await Agent("a", ScriptedModel(call("fail"), "Over"), tools=[fail]).run("Go")
    assert (len(results(result.session)), contexts[0].cancelled) == (1, False)


def test_an_agent_can_be_read_but_not_changed():
    agent = Agent("a", ScriptedModel(), tools=[fetch, "shell"], max_steps=3, logit_bias={1: 2})
    assert [one.name for one in agent.tools] == ["fetch", "shell"]
    agent.settings["logit_bias"].clear()
    assert [agent.settings[key] for key in ("max_steps", "max_repeats")] == [3, 4]
    assert agent.settings["logit_bias"] == {1: 2}
    with pytest.raises(AttributeError):
        agent.name = "z"
