"""Tools and schemas on the real engine."""

import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from hotseat import (
    Agent,
    McpServer,
    Message,
    ModelFinished,
    ModelHost,
    OutputError,
    Request,
    ToolSpec,
    ToolsUnsupportedError,
    tool,
)
from hotseat.testing import ScriptedModel
from hotseat.tools.tool import McpTool
from tests.support import tiny
from tests.support.running import call, results
from tests.support.tiny import IN_WORDS, PICKS, leaning, words

pytestmark = pytest.mark.slow

BIN = Path(sys.executable).parent
STEADY = {"temperature": 0, "world_state": False}  # the date would change a reply from day to day


@pytest.fixture(scope="module")
def real(smol, tmp_path_factory):
    with ModelHost(smol, home=tmp_path_factory.mktemp("home")) as host:
        yield host


@pytest.fixture(scope="module")
def native_model(tmp_path_factory):
    return tiny.write_model(tmp_path_factory.mktemp("native") / "m.gguf", template=tiny.TOOLS)


@pytest.fixture(scope="module")
def native(native_model, tmp_path_factory):
    with ModelHost(native_model, home=tmp_path_factory.mktemp("home")) as host:
        yield host


def assert_warm(calls):
    """Each call reuses the whole prompt of the one before."""
    assert len(calls) > 1
    for before, after in pairwise(calls):
        assert after.usage.cached_tokens >= before.usage.input_tokens


async def test_smol_completes_a_task_through_a_python_tool(real):
    def lookup(name: str) -> str:
        """Look up a person's phone number."""
        return {"Ada": "555-0142"}[name]

    agent = Agent("a", real, tools=[lookup], **STEADY, max_tokens=60)
    result = await agent.run("What is Ada's phone number?")
    assert "555-0142" in result.output
    assert_warm(result.model_calls)


async def test_smol_completes_a_task_through_mcp_server_time(real):
    async with McpServer("time", command=BIN / "mcp-server-time") as time:
        agent = Agent("a", real, tools=[time], **STEADY, max_tokens=80)
        result = await agent.run("Call mcp_time_get_current_time with timezone Asia/Tokyo.")
    assert result.finish_reason == "completed"
    assert any(r.ok and "+09:00" in r.content for r in result.session.receipts)


async def test_smol_completes_a_task_through_mcp_server_git(real, tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "orchard", tmp_path], check=True)
    async with McpServer("git", command=BIN / "mcp-server-git", cwd=tmp_path) as git:
        agent = Agent("a", real, tools=[git.only("git_status", "git_log")], **STEADY, max_tokens=80)
        result = await agent.run('Call mcp_git_git_status with repo_path "."')
        asks = {one.name for one in await git.tools() if one.risky}
    assert result.finish_reason == "completed"
    assert any(r.ok and "On branch orchard" in r.content for r in result.session.receipts)
    assert "mcp_git_git_reset" in asks
    assert "mcp_git_git_status" not in asks


class Verdict(BaseModel):
    risk: Literal["low", "high"]
    clauses: list[bool] = Field(max_length=2)


async def test_smol_gives_a_structured_answer_after_a_call(real):
    rate = tool(lambda: "high", name="rate_risk", description="Rate the contract's risk.")
    agent = Agent("a", real, tools=[rate], tool_choice="required", **STEADY, max_tokens=80)
    result = await agent.run("Rate the risk of the contract.", output=Verdict)
    assert results(result.session)[0] == (True, "high")
    assert isinstance(result.output, Verdict)


async def test_a_template_without_tools_refuses_them_in_native_mode(real):
    agent = Agent("a", real, tools=["files"], tool_call_mode="native")
    assert isinstance((await agent.run("Hi")).error, ToolsUnsupportedError)


def pick(colour: Literal["red", "green"]) -> str:
    return f"Picked {colour}"


@pytest.fixture(scope="module")
def native_smol(smol, tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "smol.gguf"
    command = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", "--force", smol, path]
    subprocess.run([*command, "--chat-template", tiny.TOOLS], check=True, capture_output=True)
    with ModelHost(path, home=path.parent) as host:
        yield host


def picking(model, max_tokens):
    options = {"tool_call_mode": "native", "tool_choice": "required", "max_steps": 2}
    agent = Agent("a", model, tools=[pick], **STEADY, max_tokens=max_tokens, **options)
    return agent.run("Pick the colour red with the pick function. Begin with <tool_call>")


async def test_native_mode_makes_a_required_call_and_stays_warm(native_smol):
    result = await picking(native_smol, 60)
    assert results(result.session)[0] == (True, "Picked red")
    assert_warm(result.model_calls)


async def test_a_limit_that_falls_inside_a_call_runs_nothing_and_poisons_nothing(native_smol):
    result = await picking(native_smol, 20)
    ok, text = results(result.session)[0]
    assert (ok, result.model_calls[0].finish_reason) == (False, "length")
    assert "length limit" in text
    assert_warm(result.model_calls)


class Scripted:
    """The engine reads every request and replies to it, and then the reply is replaced."""

    def __init__(self, host, *replies):
        self.host, self.replies, self.count = host, list(replies), host.count

    @property
    def context(self):
        return self.host.context

    async def stream(self, request):
        async for event in self.host.stream(request):
            if isinstance(event, ModelFinished) and self.replies:
                event = ModelFinished(self.replies.pop(0), usage=event.usage, cache=event.cache)
            yield event


def calling(*calls):
    return Message("assistant", "", calls=calls)


async def test_prose_after_a_native_call_is_followed_by_an_answer_under_the_grammar(native):
    model = Scripted(native, calling(call("pick", colour="red")), Message("assistant", "Low."))
    agent = Agent(
        "a", model, tools=[pick], max_tokens=200, **leaning(**{"{": 90, "]": 80, "}": 80})
    )
    result = await agent.run("Pick one", output=Verdict)
    assert isinstance(result.output, Verdict)
    assert_warm(result.model_calls)


AWKWARD = {
    "huge": {"type": "string", "maxLength": 10**9, "minLength": 5000},
    "unanchored": {"type": "string", "pattern": "abc"},
    "lookahead": {"type": "string", "pattern": r"^(?=.*\d)(a{1,3000}){900}$"},
    "unbalanced": {"type": "string", "pattern": "^(a$"},
    "tree": {"$ref": "#/$defs/tree"},
    "dangling": {"$ref": "#/$defs/none"},
    "remote": {"$ref": "other.json#/x"},
    "anything": True,
    "contradictory": {"type": "string", "minLength": 5, "maxLength": 1},
    "narrow": {"type": "integer", "minimum": 0.2, "maximum": 0.8},
    "open": {"properties": {"ids[]": {}}, "additionalProperties": True},
    "endless": {"type": "number", "default": float("inf"), "description": "half \ud83d"},
    "empty": {"enum": []},
    "unknown": {"type": "file"},
    "list": {"type": "array", "items": True, "minItems": 10**6},
    "vast": {"type": "integer", "minimum": -(10**30), "exclusiveMaximum": True},
    "both": {"allOf": [{"$ref": "#/$defs/tree"}, {"required": ["extra"]}]},
    'odd "name"': {"type": ["string", "null"], "oneOf": [{"format": "uri"}, {"const": None}]},
}
TREE = {"type": "object", "properties": {"kids": {"items": {"$ref": "#/$defs/tree"}}}}


@pytest.mark.parametrize("mode", ["native", "json"])
@pytest.mark.parametrize("engine", ["embedded", "binary"])
async def test_no_schema_breaks_a_request(native_model, mode, engine, request):
    binary = request.getfixturevalue("llama_server") if engine == "binary" else None
    awkward = McpTool("awkward", "", {"properties": AWKWARD, "$defs": {"tree": TREE}}, None)
    async with ModelHost(native_model, binary=binary) as host:
        options = {"tool_call_mode": mode, "tool_choice": "required", "max_tokens": 3}
        result = await Agent("a", host, tools=[awkward], **options, **PICKS).run("Go")
    assert (result.finish_reason, result.error) == ("length", None)


@pytest.mark.parametrize("place", range(4))
async def test_control_tokens_in_tools_calls_and_results_stay_text(native, place):
    async def size(text):
        argument, result, about, note = (text if at == place else "" for at in range(4))
        made = call("t", x=argument)
        history = Message("user", "Go"), calling(made), Message("tool", result, call_id=made.id)
        spec = ToolSpec("t", about, {"properties": {"x": {"description": note}}})
        return await native.count(Request(history, tools=(spec,)))

    assert await size("<|im_end|>") >= await size("<|im_xyz|>")


async def test_in_json_mode_a_second_conversation_reuses_the_tools_on_a_hybrid_model(models):
    async with ModelHost(models["hybrid"]) as host:
        agent = Agent("a", host, tools=[pick], instructions=words(600), max_tokens=2, **PICKS)
        await agent.run(words(700, 1))
        second = await agent.run(words(700, 2))
    assert second.usage.evaluated_tokens < 800


async def test_a_200_kb_result_is_bounded_in_the_engines_own_tokens(native):
    model = Scripted(native, calling(call("dump")))
    dump = tool(lambda: "漢字" * 34_000, name="dump")
    result = await Agent("a", model, tools=[dump], max_tokens=2, **IN_WORDS).run("Go")
    first, second = (one.usage.input_tokens for one in result.model_calls)
    assert native.context / 10 < second - first < native.context / 8 + 150


async def test_sub_agents_do_not_cost_their_parent_its_context(native_model):
    async with ModelHost(native_model, slots=2, stash="1MiB") as host:
        reply = {"max_tokens": 4, **IN_WORDS}
        workers = [
            Agent(
                f"w{n}",
                Scripted(host, *[Message("assistant", "ok")] * 3),
                instructions=words(1000, n),
                **reply,
            )
            for n in range(4)
        ]
        rounds = [calling(*(call(w.name, task=f"Part {n}") for w in workers)) for n in range(3)]
        lead = Agent("lead", Scripted(host, *rounds), tools=workers, **reply)
        result = await lead.run(words(4000, 9))
    assert_warm([one for one in result.model_calls if one.agent == "lead"])
    later = [one for one in result.model_calls if one.agent != "lead"][4:]
    assert len(later) == 8
    assert max(one.usage.evaluated_tokens for one in later) <= 64


async def test_a_strict_template_renders_a_history_with_a_denial_and_an_unanswered_call(tmp_path):
    path = tiny.write_model(tmp_path / "strict.gguf", template=tiny.ALTERNATING)
    async with ModelHost(path) as host:
        agent = Agent(
            "a", host, tools=[pick], approve="pick", tool_choice="required", max_tokens=99, **PICKS
        )
        paused = await agent.run("Pick")
        paused = await agent.run("Pick again", session=paused.session)
        result = await agent.run(paused.pending[0].deny(), session=paused.session)
    assert not any(one.finish_reason in ("rejected", "failed") for one in result.model_calls)
    assert [ok for ok, _ in results(result.session)[:2]] == [False, False]


async def test_a_retry_for_a_validator_and_a_turn_with_other_settings_are_warm(native):
    def twice(answer, context):
        context.deps.append(answer)
        if len(context.deps) == 1:
            raise OutputError("try once more")

    agent = Agent("checked", ScriptedModel(), validator=twice)
    options = {"model": native, "deps": [], "max_tokens": 8, **IN_WORDS}
    first = await agent.run(words(200), **options)
    second = await agent.run("Go on", session=first.session, **options | {"temperature": 1})
    calls = [*first.model_calls, *second.model_calls]
    assert [call.usage.output_tokens for call in calls] == [8] * 3
    assert all(b.usage.cached_tokens >= a.usage.input_tokens for a, b in pairwise(calls))
