import threading

import pytest
from pydantic import BaseModel, Field

from hotseat import (
    Agent,
    DraftDelta,
    FinishReason,
    InputError,
    Moderated,
    OutputError,
    RoundRobin,
    Session,
    SessionRunner,
    Team,
    TeamEnding,
    TeamMode,
    TeamStep,
    TextDelta,
    ToolCall,
    ValidatorContext,
    load,
)
from hotseat.testing import ScriptedModel


class Price(BaseModel):
    euros: int = Field(alias="EUR")


def polite(answer: str) -> None:
    if "please" not in answer:
        raise OutputError("it must say please")


async def affordable(price: Price) -> None:
    if price.euros > 10:
        raise OutputError(f"{price.euros} is over 10")


async def test_a_text_is_sent_back_with_the_reason_and_streams_as_a_draft_until_it_passes():
    events = []
    with ScriptedModel("Go", "Go please") as model:
        result = await Agent("a", model, validator=polite).run("Ask", on_event=events.append)
    assert result.output == "Go please"
    first, second = (request.messages for request in model.requests)
    assert second[: len(first)] == first
    assert "it must say please" in second[-1].content
    assert [e.text for e in events if isinstance(e, TextDelta)] == ["Go please"]
    assert "".join(e.text for e in events if isinstance(e, DraftDelta)) == "GoGo please"


async def test_the_schema_and_the_validator_share_the_retries():
    with ScriptedModel("cheap", '{"EUR": 50}', '{"EUR": 40}') as model:
        result = await Agent("a", model, output=Price, validator=affordable).run("Price?")
    assert (result.finish_reason, result.text) == (FinishReason.FAILED, "")
    with pytest.raises(OutputError, match=r"after 3 attempts.*40 is over 10"):
        _ = result.output


async def test_a_validator_may_settle_for_a_changed_answer_on_the_last_attempt():
    def marked(answer: str, context: ValidatorContext) -> str:
        if not context.last_attempt:
            raise OutputError("no source")
        return f"{answer} (unchecked by {context.agent})"

    with ScriptedModel("A", "B", "C") as model:
        agent = Agent("a", model, validator=marked)
        result = await agent.run("Go")
        resumed = await agent.run(session=result.session)
    assert result.output == result.text == resumed.output == "C (unchecked by a)"
    assert result.session.messages[-1].content == "C"


async def test_a_changed_value_reaches_a_team():
    model = ScriptedModel('{"EUR": 50}')
    agent = Agent("a", model, output=Price, validator=lambda price: Price(EUR=10))
    assert (await Team("t", [agent]).run("Price?")).output == {"a": Price(EUR=10)}


async def test_a_changed_value_has_the_outputs_type_even_if_it_was_returned_as_a_dict():
    agent = Agent("a", ScriptedModel('{"EUR": 50}'), output=Price, validator=lambda _: {"EUR": 10})
    assert (await agent.run("Price?")).output == Price(EUR=10)


@pytest.mark.parametrize(
    ("output", "reply"), [(None, "Go"), (Price, '{"EUR": 5}'), (int, "42"), (float, "4.2")]
)
async def test_a_validator_that_returns_false_does_not_pass_the_answer(output, reply):
    agent = Agent("a", ScriptedModel(reply), output=output, validator=lambda answer: False)
    with pytest.raises(TypeError, match="raise OutputError to send it back"):
        _ = (await agent.run("Go")).output


async def test_a_validator_that_breaks_fails_the_run_and_a_resume_checks_the_same_answer():
    faults = [ConnectionError("down")]

    def check(answer):
        assert threading.current_thread() is not threading.main_thread()
        if faults:
            raise faults.pop()

    with ScriptedModel("Go") as model:
        agent = Agent("a", model, validator=check)
        failed = await agent.run("Ask")
        assert isinstance(failed.error, ConnectionError)
        assert (await agent.run(session=failed.session)).output == "Go"


async def test_the_model_may_call_a_tool_to_mend_its_answer():
    def manners() -> str:
        return "Say please."

    with ScriptedModel("Go", ToolCall("manners", {}), "Go please") as model:
        result = await Agent("a", model, tools=[manners], validator=polite).run("Ask")
    assert (result.output, model.requests[1].tool_choice) == ("Go please", "auto")


async def test_a_moderators_choice_of_speaker_is_not_validated():
    seen = []
    chair = Agent("chair", ScriptedModel('{"next": "a"}', "Closed"), validator=seen.append)
    members = [chair, Agent("a", ScriptedModel("Yes")), Agent("b", ScriptedModel())]
    result = await Team("t", members, mode=Moderated("chair")).run("Talk", rounds=1)
    assert [answer.speaker for answer in result.answers][:1] == ["a"]
    assert '{"next": "a"}' not in seen and {"next": "a"} not in seen


@pytest.mark.parametrize("in_team", [False, True])
async def test_a_runs_own_output_has_a_validator(in_team):
    with ScriptedModel('{"EUR": 50}', '{"EUR": 5}', '{"EUR": 50}') as model:
        agent = Agent("a", model)
        runnable = Team("t", [agent], mode=RoundRobin(rounds=1)) if in_team else agent
        checked = await runnable.run("Price?", output=Price, validator=affordable)
        later = await runnable.run("Again?", output=Price, session=checked.session)
    assert (checked.output.euros, later.output.euros) == (5, 50)


async def test_a_resume_cannot_leave_out_a_runs_validator():
    def look() -> None: ...

    model = ScriptedModel(ToolCall("look", {}), '{"EUR": 50}', '{"EUR": 5}')
    agent = Agent("a", model, tools=[look], approve=["look"])
    checked = {"output": Price, "validator": affordable}
    paused = await agent.run("Price?", **checked)
    session, approval = Session(state=paused.session.state), paused.pending[0].approve()
    for forgot in ({}, {"output": Price}):
        assert "`validator=` again" in str(
            (await agent.run(approval, session=session, **forgot)).error
        )
    assert (await agent.run(approval, session=session, **checked)).output.euros == 5


async def test_a_teams_validator_sends_the_last_word_back_and_no_other():
    with ScriptedModel("Dear") as first, ScriptedModel('{"EUR": 50}', '{"EUR": 5}') as last:
        members, mode = [Agent("a", first), Agent("b", last)], RoundRobin(rounds=1)
        team = Team("t", members, mode=mode, output=Price, validator=affordable)
        result = await team.run("Price?")
        resumed = await team.run(session=result.session)
    assert result.output == resumed.output == Price(EUR=5)
    assert "50 is over 10" in last.requests[1].messages[-1].content


@pytest.mark.parametrize("ending", [lambda answer: answer, lambda answer: answer.text])
async def test_a_teams_output_that_only_happens_to_fit_is_validated_too(ending):
    class Once(TeamMode):
        def play(self, members, rounds):
            [answer] = yield TeamStep(["a"])
            return TeamEnding(ending(answer))

    with ScriptedModel('{"EUR": 50}', '{"EUR": 40}', '{"EUR": 5}') as model:
        team = Team("t", [Agent("a", model)], mode=Once(), output=Price, validator=affordable)
        assert (await team.run("Price?")).output == Price(EUR=5)


async def test_asking_for_another_output_is_no_way_round_a_validator():
    with ScriptedModel('{"EUR": 50}', '{"EUR": 5}') as model:
        agent = Agent("a", model, output=Price, validator=affordable)
        for one in (agent, Team("t", [Agent("a", model)], output=Price, validator=affordable)):
            refused = await one.run("Price?", output=list[int])
            assert refused.finish_reason is FinishReason.REJECTED
            assert "another `output` than the one that its validator checks" in str(refused.error)
        assert (await agent.run("Price?", output=Price.model_json_schema())).text == '{"EUR": 5}'


async def test_a_validator_of_text_is_given_text_whatever_a_run_asks_for():
    def check(answer: str) -> str:
        polite(answer)
        return answer.upper()

    agent = Agent("a", ScriptedModel('["go"]', '["go please"]'), validator=check)
    assert (await agent.run("Ask", output=list[str])).output == ["GO PLEASE"]


async def test_a_member_that_gives_its_teams_output_is_not_held_to_its_own(caplog):
    agent = Agent("a", ScriptedModel("[50]"), output=Price, validator=affordable)
    assert (await Team("t", [agent], output=list[int]).run("Price?")).output == {"a": [50]}
    assert "so that is not called" in caplog.text


async def test_a_validator_that_could_not_be_called_is_refused():
    def typed(price, context: ValidatorContext[str]): ...
    async def handler(turn): ...

    agent = Agent("a", ScriptedModel())
    with pytest.raises(InputError, match="needs an `output`"):
        Team("t", [agent], validator=polite)
    with pytest.raises(InputError, match="needs an `output`"):
        await agent.run("Go", validator=polite)
    team = Team("t", [agent], output=Price, validator=typed)
    assert "validator of t needs `deps`" in str((await team.run("Go")).error)
    async with SessionRunner(handler).turn("Go", output=Price, validator=affordable) as run:
        [event async for event in run]
    assert "takes no `validator`" in str(run.result.error)


async def test_a_configuration_names_a_teams_validator(tmp_path):
    (tmp_path / "rules.py").write_text("def double(number): return 2 * number")
    (file := tmp_path / "hotseat.toml").write_text(
        'model = "smol"\n[agents.a]\n[teams.t]\nagents = ["a"]\nschema = {type = "integer"}\n'
        'validator = "rules.py:double"'
    )
    async with load(file, models={"smol": ScriptedModel("21")}) as app:
        assert (await app["t"].run("Go")).output == {"a": 42}


@pytest.mark.parametrize("validator", ["polite", lambda: None, lambda a, b, c: None])
def test_what_cannot_be_called_with_an_answer_is_refused(validator):
    with pytest.raises(InputError, match="`validator` must be a function"):
        Agent("a", ScriptedModel(), validator=validator)


async def test_a_validator_cannot_ask_a_person():
    agent = Agent("a", ScriptedModel("Go"), validator=lambda answer, context: context.ask("OK?"))
    assert "only a tool can ask" in str((await agent.run("Ask")).error)
