from dataclasses import replace

import pytest

from hotseat import Agent, Attachment, Message, Request, Team, ToolCall, ToolsUnsupportedError, tool
from hotseat.testing import ScriptedModel
from hotseat.wire.json_replies import respaced, spacing_of
from hotseat.wire.json_tools import without_tools
from tests.support.replies import APPEND, calls_of, joined, repaired, slips, written
from tests.support.running import collect, results

ONE = '{"name": "append", "arguments": {"line": "x"}}'


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def in_json(model, *tools, **options):
    return Agent("a", model, tools=tools or [add], tool_call_mode="json", **options)


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        (f"<tool_call>[\n{ONE},\n{ONE}\n]</tool_call>", ""),
        (f"<tool_call>\n{ONE}\n</tool_call>\n" * 2, ""),
        (f"[{ONE},{ONE}]", ""),
        (f"Let me see.\n\n<tool_call>[{ONE}, {ONE}]</tool_call>", "Let me see.\n\n"),
    ],
)
@pytest.mark.parametrize("size", [1, 4, 500])
def test_a_reply_may_make_several_calls_and_goes_back_as_it_was_written(raw, said, size):
    events = repaired(raw, size, prompted=True)
    assert calls_of(events) == [("append", {"line": "x"})] * 2
    assert (joined(events), events[-1].message.content, slips(events)) == (said, said, [])
    history = Message("user", "Go"), events[-1].message
    assert without_tools(Request(history, tools=(APPEND,))).messages[-1].content == raw


def test_a_call_is_announced_before_its_arguments_come():
    events = repaired(written("append", line="x"), prompted=True)
    pieces = [(event.name, event.arguments) for event in events[:-1]]
    assert pieces == [("append", ""), ("append", '{"line": "x"}')]


@pytest.mark.parametrize("size", [1, 500])
@pytest.mark.parametrize("choice", ["auto", "none"])
def test_an_empty_list_of_calls_is_no_part_of_the_answer(size, choice):
    raw = "<tool_call>[]</tool_call>\nParis"
    events = repaired(raw, size, prompted=True, tool_choice=choice)
    assert (events[-1].message, joined(events)) == (
        Message("assistant", "Paris", verbatim=raw),
        "Paris",
    )


async def test_the_prompt_describes_tools_and_only_grows():
    spaced = '[{ "name": "add",\n  "arguments": {"a":1,"b":2} }]'
    with ScriptedModel(spaced, "Three", "Yes") as model:
        agent = in_json(model, tool_choice="required")
        events = await collect(run := agent.stream("Sum?"))
        await agent.run("Sure?", session=run.result.session)
    assert (results(run.result.session), joined(events)) == ([(True, "3")], "Three")
    first, second, third = model.requests
    assert not any(request.involves_tools for request in model.requests)
    assert '"name": "add", "description": "Add two numbers."' in first.messages[0].content
    assert second.messages[:-2] == first.messages
    assert second.messages[-2].content == spaced
    assert third.messages[:-2] == second.messages
    must_call = [(bool(request.schema), not request.grammar) for request in model.requests]
    assert must_call == [(True, True), (False, False), (True, True)]


async def test_a_built_in_tool_is_described_once_and_only_when_it_is_of_use():
    dump = tool(lambda: "word " * 5000, name="dump")
    with ScriptedModel(written("dump"), written("nothing"), written("dump"), "Over") as model:
        await in_json(model, dump).run("Go")
    prompts = ["".join(m.content for m in request.messages) for request in model.requests]
    assert [prompt.count('"name": "search_tool_results"') for prompt in prompts] == [0, 1, 1, 1]
    assert [prompt.count("report_inability") for prompt in prompts[:2]] == [0, 0]
    assert [prompt.count('"name": "report_inability"') for prompt in prompts[2:]] == [1, 1]
    assert all(map(str.startswith, prompts[1:], prompts))


@pytest.mark.parametrize("shown", [True, False])
def test_only_a_tiny_model_is_shown_examples(shown):
    request = without_tools(Request((Message("user", "Go"),), tools=(APPEND,)), is_tiny=shown)
    assert any(message.role == "assistant" for message in request.messages) == shown


@pytest.mark.parametrize("empty", ["<tool_call>[]</tool_call>", "[]\n"])
async def test_an_empty_list_and_no_answer_is_sent_back(empty):
    assert joined(repaired(empty, prompted=True)) == ""
    with ScriptedModel(empty, "Paris") as model:
        assert (await in_json(model).run("Capital?")).output == "Paris"


async def test_an_empty_list_can_be_a_structured_answer():
    with ScriptedModel("[]") as model:
        assert (await in_json(model).run("Which?", output=list[int])).output == []


def test_an_answer_after_an_empty_list_is_rebuilt_from_its_echo():
    reply = repaired('<tool_call>[]</tool_call>\nIt is "Paris".', prompted=True)[-1].message
    assert "Paris" not in (spacing := spacing_of(reply))
    assert respaced(Message("assistant", reply.content), spacing) == reply


def test_replies_that_were_stored_in_the_first_format_are_shown_in_this_one():
    made = ToolCall("append", {"line": "x"})
    history = (
        Message("user", "Go"),
        Message("assistant", "", calls=(made,), verbatim='{"tool":"append","arguments":{}}'),
        Message("tool", "Done.", call_id=made.id),
        Message("assistant", "Over", verbatim='\n{ "answer": "Over" }'),
    )
    old, new = (
        without_tools(Request(messages, tools=(APPEND,)))
        for messages in (history, tuple(replace(m, verbatim="") for m in history))
    )
    assert old == new
    assert [m.content for m in old.messages[-3::2]] == [written("append", line="x"), "Over"]


async def test_a_structured_answer_is_held_to_its_schema_if_it_does_not_fit_at_once():
    with ScriptedModel("[1]", "One and two", "[1, 2]") as model:
        outputs = [(await in_json(model).run("Go", output=list[int])).output for _ in range(2)]
    assert outputs == [[1], [1, 2]]
    assert [(r.schema or {}).get("type") for r in model.requests] == [None, None, "array"]


async def test_members_with_different_tools_still_share_the_start_of_their_prompts():
    model = ScriptedModel("ok", "ok")
    kits = {"a": [add], "b": ["files"]}
    members = [Agent(name, model, tools=kit, tool_call_mode="json") for name, kit in kits.items()]
    await Team("team", members).run("Go", attachments=[Attachment("doc", "Long")])
    one, other = (request.messages for request in model.requests)
    shared = one[-1].breakpoints[-1]
    assert one[:-1] == other[:-1]
    assert "Long" in one[-1].content[:shared] == other[-1].content[:shared]


async def test_by_default_json_is_used_only_when_the_model_refuses_tools():
    model = ScriptedModel(ToolsUnsupportedError("none here"), "ok")
    assert (await Agent("a", model, tools=[add]).run("Go")).output == "ok"
    assert [bool(request.tools) for request in model.requests] == [True, False]
