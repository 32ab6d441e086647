import asyncio

import pytest

from hotseat import (
    Agent,
    ContextOverflowError,
    InputError,
    ProviderError,
    Sampling,
    SessionRunner,
    Team,
)
from hotseat.agents.overrides import Overrides
from hotseat.testing import ScriptedModel
from tests.support.running import call


def temperature(request):
    return str(request.sampling.temperature)


def test_every_sampling_setting_is_an_option_of_a_run():
    assert Overrides.__annotations__.keys() == {"model", *Sampling.model_fields}


async def test_runs_at_once_each_have_their_own_model_and_settings():
    together = asyncio.Barrier(12)

    def model(name):
        async def reply(request):
            await together.wait()
            return f"{name} {temperature(request)} {request.sampling.max_tokens}"

        return ScriptedModel(*[reply] * 6)

    agent, other = Agent("a", model("own"), temperature=0.5, max_tokens=9), model("other")
    options = [{}, {"temperature": 0}, {"model": other}, {"model": other, "temperature": 1}] * 3
    results = await asyncio.gather(*(agent.run("Go", **one) for one in options))
    wanted = ["own 0.5 9", "own 0.0 9", "other 0.5 9", "other 1.0 9"] * 3
    assert [result.output for result in results] == wanted
    assert agent.settings["temperature"] == 0.5


async def test_the_next_turn_has_the_agents_own_and_so_does_none():
    agent = Agent("a", ScriptedModel(temperature, temperature), temperature=0.5)
    first = await agent.run("Go", model=ScriptedModel(temperature), temperature=2)
    second = await agent.run("Go", session=first.session)
    third = await agent.run("Go", model=None, temperature=None)
    assert [first.output, second.output, third.output] == ["2.0", "0.5", "0.5"]


async def test_they_reach_members_and_sub_agents():
    with ScriptedModel() as own, ScriptedModel(call("inner", task="Go"), "In", "Out") as other:
        team = Team("t", [Agent("outer", own, tools=[Agent("inner", own, adapter="legal")])])
        await team.run("Go", model=other, stop="END", adapter="")
    assert [(one.agent, one.sampling.stop, one.sampling.adapter) for one in other.requests] == [
        (name, ("END",), "") for name in ("outer", "inner", "outer")
    ]


async def test_another_model_has_no_fallbacks_but_other_settings_keep_them():
    down = ProviderError("it is down")
    agent = Agent("a", ScriptedModel(down), fallbacks=[remote := ScriptedModel(temperature)])
    assert (await agent.run("Go", model=ScriptedModel(down))).error is down
    assert remote.requests == []
    assert (await agent.run("Go", temperature=1)).output == "1.0"


async def test_a_prompt_is_measured_against_the_runs_model():
    small, large = ScriptedModel(context=512), ScriptedModel("Read", context=1_000_000)
    prompt = "word " * 100_000
    assert (await Agent("a", small).run(prompt, model=large)).output == "Read"
    assert isinstance(
        (await Agent("a", large).run(prompt, model=small)).error, ContextOverflowError
    )


async def test_a_turns_settings_reach_the_agents_that_its_handler_runs():
    agent, other = Agent("a", ScriptedModel(temperature)), ScriptedModel(temperature, temperature)

    async def handler(turn):
        return (await turn.run(agent, "Go")).text + (await turn.run(agent, temperature=2)).text

    async with SessionRunner(handler).turn("Go", model=other, temperature=1) as run:
        [event async for event in run]
    assert (run.result.output, len(other.requests)) == ("1.02.0", 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temprature": 1}, "did you mean `temperature`"),
        ({"sesion": None}, "did you mean `session`"),
        ({"max_steps": 1}, "a run has no option `max_steps`"),
        ({"temperature": -1}, "temperature: .*greater than or equal to 0"),
        ({"model": "smol"}, "'smol' is not a model"),
    ],
)
def test_a_bad_option_is_refused_by_the_call(options, message):
    with pytest.raises(InputError, match=message):
        Agent("a", ScriptedModel()).stream("Go", **options)
