"""Retries, breakers and fallbacks, as an agent's caller sees them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from hotseat import (
    Agent,
    Message,
    ModelFinished,
    PromptProgress,
    Request,
    TextDelta,
    reset_breakers,
    tenant,
)
from hotseat.core.errors import (
    ContextOverflowError,
    EngineError,
    InputError,
    ProviderError,
    ToolsUnsupportedError,
    UnsuitableModelError,
)
from hotseat.core.events import ModelRetried, ModelSwitched
from hotseat.resilience.breaker import ModelBreakers
from hotseat.resilience.failover import Failover
from hotseat.resilience.settings import ResilienceSettings
from hotseat.testing import ScriptedModel
from tests.support.running import call, collect, never, of_type
from tests.support.talking import eventually

BUSY = ProviderError("status 503", transient=True)
DENIED = ProviderError("status 401")
HELLO = Request((Message("user", "Hello"),))


def named(name, *steps, kind=ScriptedModel, **options):
    model = kind(*steps, **options)
    model.name = name
    return model


def agent(model, *fallbacks, name="a", **settings):
    return Agent(name, model, fallbacks=fallbacks, **{"retry_delay": 0} | settings)


def limited(seconds):
    return ProviderError("status 429", transient=True, retry_after=seconds)


def ping() -> str:
    """Answer with pong."""
    return "pong"


class Cut(ScriptedModel):
    """Reads a prompt and begins a reply before each step."""

    async def stream(self, request):
        yield PromptProgress(30, 10, 30)
        yield TextDelta("Half")
        async for event in super().stream(request):
            yield event


class Unreachable(ScriptedModel):
    async def count(self, request):
        raise DENIED


async def first_setback(*models, **settings):
    async with agent(*models, **settings).stream("Go") as run:
        async for event in run:
            if isinstance(event, ModelRetried | ModelSwitched):
                return event
    return None


@pytest.mark.parametrize("fault", [BUSY, EngineError("it died", transient=True)])
async def test_a_lone_model_gets_three_retries_though_its_breaker_opens_on_the_way(fault):
    with named("main", fault, fault, fault, "Yes") as model:
        events = await collect(agent(model, retry_delay=0.004).stream("Go"))
    retries = of_type(events, "model_retried")
    assert [(e.model, e.cause, e.retry, e.discard) for e in retries] == [
        ("main", str(fault), number, False) for number in (1, 2, 3)
    ]
    assert all(0.001 * 2**e.retry <= e.delay <= 0.002 * 2**e.retry for e in retries)
    assert events[-1].output == "Yes"


@pytest.mark.parametrize("threshold", [1, 5])
async def test_a_breaker_opens_at_an_agents_threshold(threshold):
    main, spare = ScriptedModel(*[DENIED] * 8), ScriptedModel(*["Spare"] * 8)
    for _ in range(8):
        assert (await agent(main, spare, breaker_threshold=threshold).run("Go")).output == "Spare"
    assert len(main.requests) == threshold


async def test_an_open_breaker_waits_its_cooldown_before_each_probe():
    main, now, tried_at = ScriptedModel(*[DENIED] * 9), 0, []
    settings = ResilienceSettings(breaker_threshold=1, breaker_cooldown=5)
    model = Failover([main, ScriptedModel(*["Spare"] * 12)], settings, ModelBreakers(lambda: now))
    for now in range(12):
        await collect(model.stream(HELLO))
        tried_at += [now] * (len(main.requests) - len(tried_at))
    assert tried_at == [0, 5, 10]


async def test_a_lone_model_with_an_open_breaker_gets_one_attempt_a_call_until_it_answers():
    with ScriptedModel(*[BUSY] * 5, "Back", BUSY, "Again") as model:
        assert (await agent(model).run("Go")).error is BUSY
        assert len(model.requests) == 4
        assert (await agent(model).run("Go")).error is BUSY
        assert len(model.requests) == 5
        assert (await agent(model).run("Go")).output == "Back"
        assert (await agent(model).run("Go")).output == "Again"


@pytest.mark.parametrize("fault", [DENIED, EngineError("the engine failed to start")])
async def test_a_lasting_fault_goes_to_the_fallback_at_once_with_the_same_request(fault):
    with named("main", fault) as main, named("spare", "Yes") as spare:
        events = await collect(agent(main, spare, temperature=0.3).stream("Go"))
    [switch] = of_type(events, "model_switched")
    assert (switch.model, switch.to, switch.cause) == ("main", "spare", str(fault))
    assert spare.requests == main.requests
    assert events[-1].output == "Yes"


@pytest.mark.parametrize("fault", [InputError("bad"), ValueError("a bug")])
async def test_a_bad_request_or_a_bug_is_not_retried_passed_on_or_counted(fault):
    with ScriptedModel(*[fault] * 4, "Yes") as main, ScriptedModel() as spare:
        for _ in range(4):
            assert (await agent(main, spare).run("Go")).error is fault
        assert (await agent(main, spare).run("Go")).output == "Yes"


@pytest.mark.parametrize("misfit", [ContextOverflowError(9, 8), UnsuitableModelError("no images")])
async def test_a_request_that_does_not_suit_a_model_moves_on_and_counts_against_nobody(misfit):
    with ScriptedModel(*[misfit] * 4, "main") as main, ScriptedModel(*["spare"] * 4) as spare:
        outputs = [(await agent(main, spare).run("Go")).output for _ in range(5)]
    assert outputs == [*["spare"] * 4, "main"]


async def test_retry_after_is_waited_for_unless_a_fallback_is_quicker():
    assert 5 <= (await first_setback(ScriptedModel(limited(5)), ScriptedModel())).delay < 6
    assert 40 <= (await first_setback(ScriptedModel(limited(40)))).delay < 41
    assert await first_setback(ScriptedModel(limited(3600))) is None
    with ScriptedModel(limited(40)) as main, ScriptedModel("one", "two") as spare:
        assert [(await agent(main, spare).run("Go")).output for _ in range(2)] == ["one", "two"]


async def test_a_broken_reply_is_discarded_and_the_answer_is_stored_once_with_its_whole_cost():
    runs = []

    def pay() -> str:
        """Pay the bill."""
        runs.append("paid")
        return "paid"

    with Cut(call("pay"), BUSY, DENIED) as main, ScriptedModel("All paid") as spare:
        events = await collect(run := agent(main, spare, tools=[pay]).stream("Go"))
    setbacks = [e for e in events if isinstance(e, ModelRetried | ModelSwitched)]
    assert [(e.type, e.discard) for e in setbacks] == [
        ("model_retried", True),
        ("model_switched", True),
    ]
    assert [m.content for m in run.result.session.messages] == ["Go", "", "paid", "All paid"]
    assert runs == ["paid"]
    assert len(of_type(events, "model_started")) == len(run.result.model_calls) == 2
    usage = run.result.model_calls[-1].usage
    assert usage.evaluated_tokens == usage.input_tokens + 2 * 20


async def test_a_call_that_fails_for_good_still_reports_what_it_read():
    assert (await agent(Cut(*[BUSY] * 4)).run("Go")).usage.evaluated_tokens == 4 * 20


async def test_after_failures_in_mid_stream_another_agent_in_another_thread_skips_the_model():
    with named("main", *[BUSY] * 4, kind=Cut) as main, named("spare", "one", "two") as spare:
        await agent(main, spare).run("Go")
        other = agent(main, spare, name="b", tool_call_mode="native")
        with ThreadPoolExecutor() as pool:
            events = pool.submit(lambda: asyncio.run(collect(other.stream("Go")))).result()
    [skip] = of_type(events, "model_switched")
    assert (skip.model, skip.to, skip.discard) == ("main", "spare", False)
    assert skip.cause == "its circuit breaker is open: status 503"


@pytest.mark.parametrize("scope", ["tenant", "agent"])
async def test_a_scoped_breaker_opens_only_for_its_key(scope):
    async def answer(who):
        with tenant(who if scope == "tenant" else "same"):
            name = who if scope == "agent" else "same"
            return (await agent(main, spare, name=name, breaker_scope=scope).run("Go")).output

    with ScriptedModel(*[BUSY] * 4, "main") as main, ScriptedModel("spare", "spare") as spare:
        assert [await answer(who) for who in ("x", "y", "x")] == ["spare", "main", "spare"]


async def test_one_probe_a_minute_closes_the_breaker_and_a_cancelled_one_does_not_wedge_it():
    async def answer():
        return (await collect(model.stream(HELLO)))[-1].message.content

    now = 0
    main = ScriptedModel(*[BUSY] * 5, never, "main", "main")
    spare = ScriptedModel(*["spare"] * 5)
    model = Failover([main, spare], ResilienceSettings(retry_delay=0), ModelBreakers(lambda: now))
    await answer()
    now = 59
    assert (await answer(), len(main.requests)) == ("spare", 4)
    now = 60
    await model.count(HELLO)
    assert (await answer(), len(main.requests)) == ("spare", 5)
    now = 120
    probe = asyncio.create_task(answer())
    await eventually(lambda: len(main.requests) == 6)
    assert await answer() == "spare"
    probe.cancel()
    await asyncio.wait([probe])
    now = 180
    assert [await answer(), await answer()] == ["main", "main"]


async def test_a_skipped_model_is_tried_when_the_fallback_fails_too():
    with ScriptedModel(*[BUSY] * 4, "main") as main, ScriptedModel("spare", DENIED) as spare:
        assert [(await agent(main, spare).run("Go")).output for _ in range(2)] == ["spare", "main"]


async def test_when_all_fail_the_error_says_why_for_each():
    models = named("a", DENIED), named("b", InputError("no such file")), ScriptedModel(*[BUSY] * 4)
    result = await agent(*models).run("Go")
    assert result.finish_reason == "failed"
    assert str(result.error).splitlines()[1:] == [
        "- a: status 401",
        "- b: no such file",
        "- ScriptedModel: status 503",
    ]


async def test_a_prompt_that_fits_nowhere_is_an_overflow_of_the_largest_window():
    models = [named(f"m{size}", ContextOverflowError(99, size)) for size in (8, 32, 16)]
    result = await agent(*models).run("Go")
    assert (result.finish_reason, result.error.context) == ("rejected", 32)
    assert all(f"- {model.name}: the prompt is 99" in str(result.error) for model in models)


async def test_tools_are_counted_and_sized_by_the_fallback_while_the_primary_is_down():
    main, spare = Unreachable(DENIED, context=0), ScriptedModel("Yes", context=5000)
    events = await collect(agent(main, spare, tools=[ping]).stream("Go"))
    assert of_type(events, "tools_offered")[0].context == 5000
    assert events[-1].output == "Yes"


async def test_each_model_calls_tools_in_its_own_way():
    refusal = ToolsUnsupportedError("no format for tools")
    with ScriptedModel(refusal, DENIED) as main, ScriptedModel("Yes") as spare:
        assert (await agent(main, spare, tools=[ping]).run("Go")).output == "Yes"
    assert not main.requests[-1].tools
    assert spare.requests[-1].tools


async def test_a_model_need_not_be_hashable_or_weakly_referable():
    @dataclass(slots=True)
    class Plain:
        context: int = 100

        async def count(self, request):
            return 1

        async def stream(self, request):
            yield ModelFinished(Message("assistant", "Yes"))

    assert (await agent(Plain()).run("Go")).output == "Yes"


@pytest.mark.parametrize("fallbacks", ["remote", ["remote"], ScriptedModel()])
def test_fallbacks_must_be_a_list_of_models(fallbacks):
    with pytest.raises(InputError, match="model"):
        Agent("a", ScriptedModel(), fallbacks=fallbacks)


async def test_models_of_one_name_are_told_apart_and_each_has_its_own_manifest():
    models = [named("m", DENIED, context=1000), named("m", DENIED, context=2000)]
    events = await collect(agent(*models, named("m", "Yes", context=3000)).stream("Go"))
    assert [
        (e.model, e.to, e.manifest.destination, e.manifest.context)
        for e in of_type(events, "model_switched")
    ] == [("m", "m #2", "m #2", 2000), ("m #2", "m #3", "m #3", 3000)]


async def test_a_model_whose_breakers_are_reset_is_asked_again_at_once():
    with ScriptedModel(*[BUSY] * 4, "Main") as main, ScriptedModel("Spare", "Spare") as spare:
        both = agent(main, spare, breaker_scope="agent")
        assert [(await both.run("Go")).output for _ in range(2)] == ["Spare", "Spare"]
        reset_breakers(main)
        assert (await both.run("Go")).output == "Main"
