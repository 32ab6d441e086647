import asyncio
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pytest

import hotseat
from hotseat import (
    Agent,
    Case,
    FinishReason,
    GateVerdict,
    InputError,
    Session,
    SessionRunner,
    Store,
    Team,
    ToolContext,
    TurnContext,
    ValidatorContext,
    Workspace,
    evaluate,
    tool,
)
from hotseat.testing import ScriptedModel
from tests.support.running import call


@dataclass
class User:
    name: str
    password: str = "hunter2"

    def __deepcopy__(self, memo):
        raise AssertionError("deps, such as a connection, may not be copied")


@tool(read_only=True)
def whoami(context: ToolContext[User]) -> str:
    return context.deps.name


def echo(request):
    return request.messages[-1].content


async def test_every_function_gets_the_same_object_in_teams_and_sub_agents():
    seen = {}

    def look(context: ToolContext[User]) -> None:
        seen["tool"] = context.deps

    def gate(call, context):
        seen["gate"] = context.deps

    async def facts(session, context):
        seen["facts"] = context.deps
        return {}

    def validator(answer, context: ValidatorContext[User]):
        seen["validator"] = context.deps

    hooks = {"gate": gate, "facts": facts, "validator": validator}
    inner = Agent("inner", ScriptedModel(call("look"), "Seen"), tools=[look], **hooks)
    outer = Agent("outer", ScriptedModel(call("inner", task="Look"), "Done"), tools=[inner])
    ada = User("Ada")
    assert "Done" in (await Team("t", [outer]).run("Go", deps=ada)).output
    assert [name for name, deps in seen.items() if deps is ada] == [*seen]
    assert len(seen) == 4


async def test_runs_at_once_each_have_their_own():
    together = asyncio.Barrier(20)

    async def reply(request):
        await together.wait()
        return echo(request) if request.messages[-1].role == "tool" else call("whoami")

    agent = Agent("a", ScriptedModel(*[reply] * 40), tools=[whoami])
    results = await asyncio.gather(*(agent.run("Who?", deps=User(f"u{n}")) for n in range(20)))
    assert [result.output for result in results] == [f"u{n}" for n in range(20)]


def test_run_sync_takes_deps_that_are_false():
    def count(context: ToolContext[list[int]]) -> int:
        return len(context.deps)

    agent = Agent("a", ScriptedModel(call("count"), echo), tools=[count])
    assert agent.run_sync("How many?", deps=[]).output == "0"


async def test_deps_are_not_stored_sent_or_emitted_and_a_resume_needs_them_again(tmp_path):
    model, events = ScriptedModel(call("whoami"), echo), []
    agent = Agent("a", model, tools=[whoami], approve=["whoami"])
    async with Store(tmp_path / "store.db") as store:
        session = Session("s", store=store)
        paused = await agent.run("Who?", session=session, deps=User("Ada"), on_event=events.append)
        approval = paused.pending[0].approve()

        forgot = await agent.run(approval, session=Session("s", store=store))
        assert forgot.finish_reason is FinishReason.REJECTED
        assert "pass `deps=` again" in str(forgot.error)
        latest = await store.latest("s")
        assert (latest.id, latest.status) == (paused.snapshot_id, "paused")

        done = await agent.run(approval, session=Session("s", store=store), deps=User("Bob"))
        assert done.output == "Bob"
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert b"Who?" in stored
    assert b"hunter2" not in stored
    assert "hunter2" not in repr((model.requests, events, done, done.session.state.to_dict()))
    assert "context" not in whoami.parameters.get("properties", {})


async def test_a_teams_resume_needs_them_too_and_a_new_prompt_does_not():
    def peek(context: ToolContext) -> str:
        return repr(context.deps)

    model = ScriptedModel(call("peek"), "Hello")
    team = Team("t", [Agent("a", model, tools=[peek], approve=["peek"])])
    paused = await team.run("Go", deps=User("Ada"))
    state = hotseat.SessionState.from_dict(json.loads(json.dumps(paused.session.state.to_dict())))
    forgot = await team.run(paused.pending[0].approve(), session=(session := Session(state=state)))
    assert "pass `deps=` again" in str(forgot.error)
    assert "Hello" in (await team.run("Never mind", session=session)).output


def typed_gate(call, context: "ToolContext[User]") -> GateVerdict | None: ...
def typed_facts(session, context: ToolContext[User] | None = None): ...
def typed_validator(answer, context: Annotated[ValidatorContext[User], "x"]): ...


@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({"tools": [whoami]}, "tool whoami"),
        ({"gate": typed_gate}, "gate"),
        ({"facts": typed_facts}, "`facts`"),
        ({"validator": typed_validator}, "validator"),
    ],
)
async def test_a_run_without_the_deps_that_a_function_needs_is_refused_at_once(keywords, named):
    with ScriptedModel() as model:
        outer = Agent("outer", model, tools=[Agent("inner", model, **keywords)])
        result = await outer.run("Go")
    assert isinstance(result.error, InputError)
    assert f"the {named} of inner needs `deps`" in str(result.error)
    assert result.session.messages == []


@pytest.mark.parametrize("hint", [ToolContext, ToolContext[User | None], ToolContext[Any]])
async def test_deps_are_none_where_the_annotation_allows_it(hint):
    def peek(context: hint) -> str:
        return repr(context.deps)

    agent = Agent("a", ScriptedModel(call("peek"), echo), tools=[peek])
    assert (await agent.run("Go")).output == "None"


@pytest.mark.parametrize(
    "facts",
    [
        lambda session: {"user": "It is Ada."},
        lambda session, name="Ada": {"user": f"It is {name}."},
        lambda *sessions: {"user": "It is Ada." * len(sessions)},
    ],
)
async def test_facts_of_only_the_session_are_given_no_context(facts):
    model = ScriptedModel("Hi")
    await Agent("a", model, facts=facts).run("Go", deps=User("Bob"))
    assert model.requests[0].messages[-1].content.count("It is Ada.") == 1


async def test_facts_may_be_annotated_with_a_name_that_only_mypy_knows():
    hint = "Unimported" if sys.version_info >= (3, 14) else "'Unimported'"
    exec(f"def facts(session: {hint}): return {{'user': 'It is Ada.'}}", names := {})
    result = await Agent("a", ScriptedModel(echo), facts=names["facts"]).run("Go")
    assert "It is Ada." in result.output


async def test_a_runners_deps_reach_its_handler_and_the_tools_of_the_agents_that_it_runs():
    agent = Agent("a", ScriptedModel(*[call("whoami"), echo] * 4), tools=[whoami])

    async def handler(turn: TurnContext[User]) -> str:
        aside = await turn.run(agent, "Who?", deps=User("Eve"))
        return f"{turn.deps.name} {(await turn.run(agent)).output} {aside.output}"

    runner = SessionRunner(handler, deps=User("Ada"))
    async with runner.turn("Who?", deps=User("Bob")) as run:
        [event async for event in run]
    assert run.result.output == "Bob Bob Eve"
    assert (await runner.run(["Who?"])).output == "Ada Ada Eve"


async def test_explain_and_evaluate_take_deps():
    def facts(session, context: ToolContext[User]):
        return {"user": f"It is {context.deps.name}."}

    agent = Agent("a", ScriptedModel(echo), facts=facts)
    [preview] = await agent.explain("Go", deps=User("Ada"))
    assert "It is Ada." in preview.request.messages[-1].content
    evaluation = await evaluate(agent, [Case(prompt="Go", contains="Ada")], deps=User("Ada"))
    assert [result.passed for result in evaluation.results] == [True]


def test_a_test_can_make_a_context(tmp_path):
    assert whoami(ToolContext(Workspace(tmp_path), deps=User("Ada"))) == "Ada"


async def test_a_configuration_names_a_validator_and_its_agents_take_deps(tmp_path):
    Path(tmp_path, "rules.py").write_text("def sign(text, context): return text + context.deps")
    Path(tmp_path, "hotseat.toml").write_text(
        'model = "smol"\n[agents.a]\nvalidator = "rules.py:sign"'
    )
    async with hotseat.load(tmp_path / "hotseat.toml", models={"smol": ScriptedModel("Hi")}) as app:
        assert (await app["a"].run("Go", deps="!")).output == "Hi!"
