"""Gates, approvals, questions, the sandbox's modes, and all of those inside other agents."""

import asyncio

import pytest

from hotseat import (
    Agent,
    Decision,
    GateVerdict,
    InputError,
    RoundRobin,
    StoppedError,
    Team,
    ToolContext,
    tool,
)
from hotseat.testing import ScriptedModel
from tests.support.running import call, collect, of_type, outcome_of, results


@pytest.fixture
def lines():
    return []


@pytest.fixture
def tools(lines):
    def append(line: str):
        lines.append(line)

    return [append, tool(append, name="gated", risky=True)]


async def test_approving_one_call_and_denying_another_runs_each_of_the_rest_once(tools, lines):
    made = [call("append", line="1"), call("gated", line="2"), call("gated", line="3")]
    agent = Agent("a", ScriptedModel([*made, call("append", line="4")], "Over"), tools=tools)
    events = await collect(run := agent.stream("Go"))
    asked = of_type(events, "approval_requested")
    assert [(e.call_id, e.name, e.arguments) for e in asked] == [
        (c.id, c.name, c.arguments) for c in made[1:]
    ]
    assert (events[-1].finish_reason, lines) == ("paused", ["1"])
    with pytest.raises(StoppedError, match="paused at gated"):
        _ = run.result.output

    second, third = run.result.pending
    partly = await agent.run(third.deny("Not that"), session=run.result.session)
    assert (partly.pending, lines) == ((second,), ["1"])
    result = await agent.run(second.approve(), session=partly.session)
    assert (result.output, lines, result.pending) == ("Over", ["1", "2", "4"], ())
    assert results(result.session)[2] == (False, "A person denied this call: Not that")


async def test_always_lasts_for_the_session_and_no_longer(tools, lines):
    model = ScriptedModel(*[call("gated", line="x"), "Over"] * 2, call("gated", line="y"))
    agent = Agent("a", model, tools=tools)
    paused = await agent.run("Go")
    await agent.run(paused.pending[0].approve(always=True), session=paused.session)
    assert (await agent.run("Again", session=paused.session)).output == "Over"
    assert (await agent.run("Elsewhere")).finish_reason == "paused"
    assert lines == ["x", "x"]


async def test_a_new_prompt_leaves_a_pending_call_unrun(tools, lines):
    agent = Agent("a", ScriptedModel(call("gated", line="x"), "Fine"), tools=tools)
    paused = await agent.run("Go")
    result = await agent.run("Never mind", session=paused.session)
    assert results(result.session) == [(False, "This call was not run.")]
    late = await agent.run(paused.pending[0].approve(), session=paused.session)
    assert (late.finish_reason, lines) == ("rejected", [])


@pytest.mark.parametrize(
    "wrong",
    [
        lambda id: Decision("other", "approve"),
        lambda id: Decision(id, "approve", name="append"),
        lambda id: Decision(id, "approve", arguments={"line": "else"}),
        lambda id: Decision(id, "answer", "yes"),
        lambda id: Decision(id, "respond", float("nan")),
        lambda id: [Decision(id, "approve"), Decision(id, "deny")],
    ],
)
async def test_a_decision_must_match_the_recorded_call(tools, lines, wrong):
    agent = Agent("a", ScriptedModel(made := call("gated", line="x")), tools=tools)
    session = (await agent.run("Go")).session
    result = await agent.run(wrong(made.id), session=session)
    assert isinstance(result.error, InputError)
    assert (len(session.pending), lines) == (1, [])


@pytest.mark.parametrize(
    ("made", "options", "asks"),
    [
        (call("append", line=""), {}, False),
        (call("append", line=""), {"approve": ["app*"]}, True),
        (call("gated", line=""), {"allow": ["g*"]}, False),
        (call("append", line=""), {"approve": ["*"], "allow": ["append"]}, False),
        (call("gated", line=""), {"gate": lambda call, context: GateVerdict.allow()}, False),
        (call("gated", line=""), {"gate": lambda call, context: None}, True),
        (call("append", line=""), {"gate": lambda *_: GateVerdict.ask(), "allow": "append"}, True),
        (call("gated", line=1), {}, False),
        (call("search_tool_results", query="x"), {"approve": "*"}, False),
        (call("write_file", path="a", content=""), {"approve": "files"}, True),
        (call("shell", command="true"), {}, False),
        (call("shell", command="true"), {"sandbox": "direct"}, True),
        (call("shell", command="true"), {"sandbox": "direct", "allow": "shell"}, False),
    ],
)
async def test_who_is_asked_about(tools, tmp_path, made, options, asks):
    model = ScriptedModel(made, "Over")
    result = await Agent(
        "a", model, tools=[*tools, "shell", "files"], workspace=tmp_path, **options
    ).run("Go")
    assert result.finish_reason == ("paused" if asks else "completed")


def test_an_approval_that_allow_cancels_is_pointed_out(tools, caplog):
    Agent("a", ScriptedModel(), tools=tools, approve="append", allow="a*")
    assert "`append` in `approve` has no effect" in caplog.text


async def denies(call, context):
    return GateVerdict.deny(f"{context.agent} may not write {call.arguments['line']}")


@pytest.mark.parametrize(
    ("gate", "told"),
    [
        (denies, "a may not write x"),
        (lambda call, context: 1 / 0, "the gate failed (ZeroDivisionError"),
        (lambda call, context: True, "neither a GateVerdict nor None"),
        (lambda call, context: GateVerdict("block"), "not 'block'"),
    ],
)
async def test_a_gate_that_denies_or_fails_keeps_the_call_from_running(tools, lines, gate, told):
    ok, text = await outcome_of(call("append", line="x"), tools=tools, gate=gate)
    assert (ok, lines) == (False, [])
    assert told in text


def book(city: str, context: ToolContext):
    try:
        return f"{city}, {context.ask('When?')}, {context.ask('How many?')}"
    except Exception:
        return "swallowed"


async def test_a_tool_pauses_to_ask_and_is_run_again_with_the_answers():
    agent = Agent("a", ScriptedModel(call("book", city="Oslo"), "Over"), tools=[book])
    events = await collect(run := agent.stream("Go"))
    assert [event.question for event in of_type(events, "tool_paused")] == ["When?"]
    result = await agent.run(session=run.result.session)
    for answer, question in [("May", "When?"), (2, "How many?")]:
        [waiting] = result.pending
        assert waiting.question == question
        result = await agent.run(waiting.answer(answer), session=result.session)
    assert results(result.session) == [(True, "Oslo, May, 2")]


async def test_a_paused_call_can_be_given_its_output():
    agent = Agent("a", ScriptedModel(call("book", city="Oslo"), "Over"), tools=[book])
    paused = await agent.run("Go")
    result = await agent.run(paused.pending[0].respond({"booked": True}), session=paused.session)
    assert results(result.session) == [(True, '{"booked": true}')]


async def test_a_sub_agent_works_in_a_run_and_a_history_of_its_own():
    inner = ScriptedModel("Found it")
    worker = Agent("the worker", inner, instructions="Find things. Be quick.")
    model = ScriptedModel(made := call("the_worker", task="Look"), "Over")
    events = await collect(run := Agent("lead", model, tools=[worker]).stream("Secret"))
    lead, child = of_type(events, "run_started")
    assert (child.parent_run_id, child.call_id, child.agent) == (lead.run_id, made.id, "the worker")
    assert [m.content for m in inner.requests[0].messages] == [worker.instructions, "Look"]
    assert inner.requests[0].next_speakers == (lead.session_id,)
    assert model.requests[0].tools[-1].description == "Give a task to the worker. Find things."
    assert results(run.result.session) == [(True, "Found it")]
    assert len(run.result.model_calls) == 3


async def test_a_sub_agent_that_fails_is_a_failed_result():
    worker = Agent("worker", ScriptedModel(OSError("down")))
    assert await outcome_of(call("worker", task="Look"), tools=[worker]) == (
        False,
        "worker did not finish: OSError: down",
    )


async def test_an_approval_deep_inside_a_team_resumes_only_that_worker(tools, lines):
    with (
        ScriptedModel(call("append", line="1"), call("gated", line="2"), "Written") as inner,
        ScriptedModel(call("worker", task="Write"), "Led") as leading,
        ScriptedModel("Watched") as watching,
    ):
        lead = Agent("lead", leading, tools=[Agent("worker", inner, tools=tools)])
        team = Team("team", [lead, Agent("watcher", watching)])
        paused = await team.run("Go")
        assert [(p.agent, p.name) for p in paused.pending] == [("worker", "gated")]
        result = await team.run(paused.pending[0].approve(), session=paused.session)
    assert [answer.text for answer in result.answers] == ["Led", "Watched"]
    assert lines == ["1", "2"]


async def test_a_round_robin_goes_on_after_a_pause_with_nothing_heard_twice(tools):
    first, second = ScriptedModel("a1", call("gated", line="x"), "a2"), ScriptedModel("b1", "b2")
    members = [Agent("a", first, tools=tools), Agent("b", second)]
    team = Team("team", members, mode=RoundRobin(rounds=2))
    paused = await team.run("Go")
    result = await team.run(paused.pending[0].deny(), session=paused.session)
    assert [answer.text for answer in result.answers] == ["a1", "b1", "a2", "b2"]
    assert "".join(m.content for m in first.requests[-1].messages).count("b1") == 1


def test_a_shared_transcript_needs_one_list_of_tools(tools):
    members = [Agent("a", ScriptedModel(), tools=tools), Agent("b", ScriptedModel())]
    with pytest.raises(InputError, match="need the same tools"):
        Team("team", members, mode=RoundRobin(), transcript="shared")


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


async def reach_out(context: ToolContext):
    return (await context.execute(["cat", "../outside"])).output


@pytest.mark.parametrize(
    ("mode", "own", "confined"),
    [
        ("direct", "auto", False),
        ("direct", "required", True),
        ("auto", "auto", True),
        ("auto", None, True),
        ("sandboxed", "auto", True),
    ],
)
async def test_the_mode_and_the_tools_own_requirement_decide_isolation(work, mode, own, confined):
    (work.parent / "outside").write_text("private")
    tools = [tool(reach_out, sandbox=own)]
    options = {"tools": tools, "workspace": work, "sandbox": mode, "allow": "*"}
    ok, text = await outcome_of(call("reach_out"), **options)
    assert ok
    assert ("private" not in text) == confined


async def test_sandboxed_mode_refuses_what_it_cannot_hold_and_runs_file_tools(tools, lines, work):
    options = {"tools": [*tools, "files"], "workspace": work, "sandbox": "sandboxed"}
    ok, text = await outcome_of(call("append", line="x"), **options)
    assert (ok, lines) == (False, [])
    assert 'set `sandbox` to "auto"' in text
    assert (await outcome_of(call("write_file", path="a", content="b"), **options))[0]
    assert (work / "a").read_text() == "b"


def test_a_sandboxed_agent_cannot_delegate_its_way_out(tools):
    worker = Agent("worker", ScriptedModel(), tools=tools)
    with pytest.raises(InputError, match="sub-agent worker must be too"):
        Agent("lead", ScriptedModel(), tools=[worker], sandbox="sandboxed")


async def test_without_bubblewrap_the_shell_is_refused_and_not_run_bare(work, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(work))
    made = call("shell", command="echo > ran")
    ok, text = await outcome_of(made, tools=["shell"], workspace=work, allow="shell")
    assert (ok, list(work.iterdir())) == (False, [])
    assert "bubblewrap" in text
    assert "some calls of a will fail" in caplog.text


async def test_always_covers_only_the_agent_that_was_asked_about(tools):
    worker = Agent("worker", ScriptedModel(call("gated", line="2")), tools=tools)
    model = ScriptedModel(call("gated", line="1"), call("worker", task="Go"))
    lead = Agent("lead", model, tools=[*tools, worker])
    paused = await lead.run("Go")
    again = await lead.run(paused.pending[0].approve(always=True), session=paused.session)
    assert [waiting.agent for waiting in again.pending] == ["worker"]


async def test_a_question_pauses_from_inside_a_task_group_and_denies_from_a_gate(tools):
    async def grouped(context: ToolContext):
        async def ask():
            context.ask("Sure?")

        async with asyncio.TaskGroup() as group:
            group.create_task(ask())

    paused = await Agent("a", ScriptedModel(call("grouped")), tools=[grouped]).run("Go")
    assert paused.pending[0].question == "Sure?"
    asks = {"tools": tools, "gate": lambda call, context: context.ask("Sure?")}
    assert "the gate failed" in (await outcome_of(call("append", line=""), **asks))[1]


@pytest.mark.parametrize("as_team", [False, True])
async def test_a_pause_outlasts_a_prompt_that_was_rejected(tools, lines, as_team):
    model = ScriptedModel(call("gated", line="x"), InputError("too long"), "Over")
    agent = Agent("a", model, tools=tools)
    runnable = Team("team", [agent]) if as_team else agent
    session = (await runnable.run("Go")).session
    assert (await runnable.run("Huge", session=session)).finish_reason == "rejected"
    [waiting] = (await runnable.run(session=session)).pending
    assert "Over" in (await runnable.run(waiting.approve(), session=session)).output
    assert lines == ["x"]
