import asyncio

import pytest

from hotseat import (
    Agent,
    Attachment,
    BusyError,
    EngineError,
    InputError,
    McpServer,
    Message,
    Sampling,
    Session,
)
from hotseat.testing import ScriptedModel


async def never(request):
    await asyncio.Future()


def contents(request):
    return [message.content for message in request.messages]


async def test_a_run_streams_reasoning_apart_from_its_answer():
    with ScriptedModel(Message("assistant", "Yes indeed", reasoning="Hmm")) as model:
        run = Agent("a", model).stream("Well?")
        events = [event async for event in run]
    assert [(event.type, getattr(event, "text", "")) for event in events] == [
        ("run_started", ""),
        ("model_started", ""),
        ("reasoning_delta", "Hmm"),
        ("text_delta", "Yes"),
        ("text_delta", " indeed"),
        ("model_finished", ""),
        ("run_finished", ""),
    ]
    assert [event.seq for event in events] == list(range(7))
    assert {(event.run_id, event.agent) for event in events} == {(events[0].run_id, "a")}
    assert events[-1].output == run.result.output == "Yes indeed"
    assert events[-1].usage == events[-2].usage == run.result.usage
    assert run.result.session.messages[-1].reasoning == "Hmm"


async def test_the_request_carries_the_agents_settings_and_its_attachments_as_user_content(
    tmp_path,
):
    (tmp_path / "notes.txt").write_text("From a file")
    with ScriptedModel("ok") as model:
        agent = Agent("a", model, instructions="Be brief.", priority=2, max_tokens=5, top_k=3)
        await agent.run("Why?", attachments=[tmp_path / "notes.txt"], session=Session("s"))
    [request] = model.requests
    system, user = request.messages
    assert system == Message("system", "Be brief.")
    assert user.content.index("From a file") < user.content.index("Why?")
    assert request.sampling == Sampling(max_tokens=5, top_k=3)
    assert (request.agent, request.session, request.priority) == ("a", "s", 2)


async def test_a_session_carries_the_conversation_and_the_agent_does_not():
    with ScriptedModel("one", "two", "three") as model:
        agent = Agent("a", model)
        first = await agent.run("1")
        await agent.run("2", session=first.session)
        await agent.run("3")
    assert list(map(contents, model.requests)) == [["1"], ["1", "one", "2"], ["3"]]


@pytest.mark.parametrize(
    ("error", "reason", "text"),
    [
        (EngineError("it died"), "failed", "it died"),
        (KeyError("bug"), "failed", "KeyError: 'bug'"),
        (InputError("too odd"), "rejected", "too odd"),
    ],
)
async def test_a_failure_ends_every_start_and_cannot_pass_for_an_answer(error, reason, text):
    run = Agent("a", ScriptedModel(error)).stream("Hi")
    events = [event async for event in run]
    assert [e.type for e in events[1:]] == ["model_started", "model_finished", "run_finished"]
    assert (events[-1].finish_reason, events[-1].error) == (reason, text)
    with pytest.raises(type(error)):
        _ = run.result.output


async def test_a_prompt_that_failed_is_kept_and_one_that_cannot_fit_is_not():
    with ScriptedModel(EngineError("down"), "ok") as model:
        agent, session = Agent("a", model), Session()
        await agent.run("kept", session=session)
        await agent.run("dropped", attachments=[Attachment("huge", "x " * 9000)], session=session)
        await agent.run("again", session=session)
    assert contents(model.requests[-1])[::2] == ["kept", "again"]


@pytest.mark.parametrize("after", [0, 2])
async def test_an_abort_ends_with_exactly_one_run_finished(after):
    run = Agent("a", ScriptedModel(never)).stream("Hi")
    events = [await anext(run) for _ in range(after)]
    run.abort()
    events += [event async for event in run]
    assert [e.finish_reason for e in events if e.type == "run_finished"] == ["aborted"]
    assert events[-1].type == "run_finished"


async def test_a_cancel_stops_the_model_and_frees_the_session():
    model, session = ScriptedModel(never, "ok"), Session()
    agent = Agent("a", model)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent.run("slow", session=session), 0.01)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert (await agent.run("again", session=session)).output == "ok"


async def test_breaking_out_of_a_stream_stops_the_model():
    stopped = asyncio.Event()

    async def until_stopped(request):
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    async for event in Agent("a", ScriptedModel(until_stopped)).stream("Hi"):
        if event.type == "model_started":
            break
    await asyncio.wait_for(stopped.wait(), 10)


async def test_a_session_has_one_writer():
    agent, session = Agent("a", ScriptedModel(never)), Session()
    async with agent.stream("first", session=session) as first:
        await anext(first)
        second = await agent.run("second", session=session)
    assert isinstance(second.error, BusyError)
    assert [message.content for message in session.messages] == ["first"]


def test_run_sync_needs_no_loop():
    assert Agent("a", ScriptedModel("ok")).run_sync("Hi").output == "ok"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: Agent("a", m, temprature=1), "did you mean `temperature`"),
        (lambda m: Agent("a", m, max_tokens=0), "max_tokens"),
        (lambda m: Agent("a", "smol"), "not a model"),
        (lambda m: Agent("a", m).stream(3), "must be a string"),
        (lambda m: Agent("a", m).stream(), "give a prompt"),
        (lambda m: Agent(" ", m), "cannot be a name"),
        (lambda m: Agent("a", m).stream(" \n"), "empty"),
        (lambda m: Agent("a", m).stream("Hi", session="id"), "must be a Session"),
    ],
)
def test_a_mistake_in_a_call_raises_at_once(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(ScriptedModel())


@pytest.mark.parametrize("steps", [0, 2])
async def test_a_script_complains_of_missing_and_unused_steps(steps):
    with pytest.raises(AssertionError, match=f"{steps} steps, but 1"):  # noqa: SIM117
        with ScriptedModel(*["ok"] * steps) as model:
            await Agent("a", model).run("Hi")


def test_an_agent_lists_its_mcp_servers_apart_from_its_tools():
    server = McpServer("git", command="never-started")
    agent = Agent("a", ScriptedModel(), tools=[server, "read_file"])
    assert (agent.mcp_servers, [one.name for one in agent.tools]) == ((server,), ["read_file"])
