"""What every remote model does alike."""

import asyncio
import json
import logging
import socket
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from email.utils import formatdate

import pytest

from hotseat import Agent, FinishReason, Message, Request, Sampling, ToolSpec, Usage
from hotseat.core.errors import (
    ContextOverflowError,
    InputError,
    ProviderError,
    ToolsUnsupportedError,
    UnsuitableModelError,
)
from tests.support.remote import CUT, STALL, Plain, openai_reply, refusing, serving
from tests.support.running import collect, of_type, results

HELLO = Request((Message("user", "Hello"),))


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def error(message, **fields):
    return {"type": "error", "error": {"message": message, **fields}}


async def failure(model, kind=ProviderError):
    with pytest.raises(kind) as raised:
        await collect(model.stream(HELLO))
    assert type(raised.value) is kind
    return raised.value


async def test_a_reply_streams_and_reports_the_providers_cache(model, server, reply):
    server.play(reply("Hi ", "there", reasoning="Hmm", cached=60), reply("Hi", finish="length"))
    *deltas, end = await collect(model.stream(HELLO))
    assert [(d.type, d.text) for d in deltas] == [
        ("reasoning_delta", "Hmm"),
        ("text_delta", "Hi "),
        ("text_delta", "there"),
    ]
    assert (end.message.content, end.message.reasoning) == ("Hi there", "Hmm")
    assert (end.usage, end.cache.source) == (Usage(100, 60, 7, 40), "provider")
    *_, end = await collect(model.stream(HELLO))
    assert (end.finish_reason, end.cache.source) == (FinishReason.LENGTH, "none")


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("text", ['漢字 😀 "\0', "half \ud83d"])
async def test_any_text_arrives_as_it_was(model, server, reply, text):
    server.play(reply("Hi"))
    await collect(model.stream(Request((Message("user", text),))))
    assert json.dumps(text) in json.dumps(server.bodies[0])


async def test_an_agent_calls_tools_and_its_reasoning_goes_back(model, server, reply):
    calls = [("c1", "add", {"a": 1, "b": 2}), ("c2", "add", {"a": 30, "b": 4})]
    server.play(reply(reasoning="Sums", calls=calls), reply("37"))
    result = await Agent("a", model, tools=[add]).run("Go")
    assert (result.output, results(result.session)) == ("37", [(True, "3"), (True, "34")])
    assert "Sums" in json.dumps(server.bodies[1])


async def test_a_tool_name_that_providers_refuse_has_a_stand_in(model, server, reply):
    request = Request(HELLO.messages, tools=(ToolSpec("files.read", "Read.", {}),))
    server.play(reply("Hi"))
    await collect(model.stream(request))
    [tool] = server.bodies[0]["tools"]
    name = tool.get("function", tool)["name"]
    assert "." not in name
    server.play(reply(calls=[("c", name, {})]))
    *deltas, end = await collect(model.stream(request))
    assert {one.name for one in (*deltas, *end.message.calls)} == {"files.read"}


def test_one_model_serves_many_threads_and_loops(model, server, reply):
    server.play(*[reply("Hi")] * 4)
    with ThreadPoolExecutor(2) as pool:
        replies = pool.map(lambda _: asyncio.run(collect(model.stream(HELLO))), range(4))
        assert [events[-1].message.content for events in replies] == ["Hi"] * 4


@pytest.mark.parametrize(
    ("status", "body", "kind", "transient"),
    [
        *((status, error("No"), ProviderError, True) for status in (408, 409, 429, 500, 529)),
        *((status, error("No"), ProviderError, False) for status in (401, 403, 404)),
        (502, "<html>Bad gateway</html>", ProviderError, True),
        (429, error("Pay up", code="insufficient_quota"), ProviderError, False),
        (400, error("Your credit balance is too low"), ProviderError, False),
        (400, error("temperature is out of range"), InputError, None),
        (400, error("Too much", code="context_length_exceeded"), ContextOverflowError, None),
        (400, error("library/m does not support tools"), ToolsUnsupportedError, None),
        (500, error("image input is not supported"), UnsuitableModelError, None),
    ],
)
async def test_a_refusal_says_whether_to_try_again(model, server, status, body, kind, transient):
    server.play(Plain(status, body))
    assert getattr(await failure(model, kind), "transient", None) is transient
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    "said",
    [
        "prompt is too long: 9000 tokens > 4096 maximum",
        "This model's maximum context length is 4096 tokens, but yours resulted in 9000 tokens",
        "This model's maximum context length is 4096 tokens. However, you requested 8192 output "
        "tokens and your prompt contains at least 9000 input tokens, for a total of at least 17192",
        "This model's maximum context length is 4096 tokens. However, you requested 9100 tokens "
        "(9000 in the messages, 100 in the completion).",
        "Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)",
        "Trying to keep the first 9000 tokens when context the overflows. However, the model is "
        "loaded with context length of only 4096 tokens",
        "The input token count (9000) exceeds the maximum number of tokens allowed (4096).",
    ],
)
async def test_an_overflow_has_the_providers_numbers(model, server, said):
    server.play(Plain(400, error(said)))
    overflow = await failure(model, ContextOverflowError)
    assert (overflow.tokens, overflow.context) == (9000, 4096)


async def test_an_error_in_a_list_is_read(connect, server):
    server.play(Plain(400, [error("Bad schema")]))
    assert str(await failure(connect("openai"), InputError)).endswith("400: Bad schema")


async def test_a_value_that_is_out_of_range_is_an_error_and_is_not_left_out(model, server):
    server.play(Plain(400, error("Invalid value: temperature must be at most 1")))
    with pytest.raises(InputError, match="at most 1"):
        await collect(model.stream(Request(HELLO.messages, Sampling(temperature=1.5))))


@pytest.mark.parametrize(
    ("sampling", "setting"),
    [(Sampling(thinking=False), "thinking"), (Sampling(reasoning_budget=9), "reasoning_budget")],
)
async def test_a_setting_that_the_server_takes_and_ignores_is_reported(
    connect, server, sampling, setting
):
    server.routes["/v1/models"] = Plain(200, {"data": [{"owned_by": "vllm"}]})
    server.play(openai_reply("Hi", reasoning="hmm " * 20))
    events = await collect(connect("openai").stream(Request(HELLO.messages, sampling)))
    [warning] = of_type(events, "run_warned")
    assert f"`{setting}`" in warning.text


async def test_a_field_that_only_the_errors_param_names_is_found(connect, server):
    refusal = error("Invalid value: 'max'.", param="reasoning_effort")
    server.play(Plain(400, refusal), openai_reply("Hi"))
    request = Request(HELLO.messages, Sampling(reasoning_effort="max"))
    await collect(connect("openai").stream(request))
    assert [body["reasoning_effort"] for body in server.bodies] == ["max", "xhigh"]


async def test_a_required_call_that_is_not_made_is_reported(model, server, reply):
    server.play(reply("No"))
    events = await collect(Agent("a", model, tools=[add], tool_choice="required").stream("Go"))
    assert "`tool_choice`" in of_type(events, "run_warned")[0].text


async def test_a_prompt_that_was_cut_is_an_error_and_teaches_nothing(model, server, reply):
    request = Request((Message("user", "word " * 5000),))
    before = await model.count(request)
    server.play(reply("Hi", read=2266))
    with pytest.raises(ProviderError, match=r"counted 2,266.*OLLAMA_CONTEXT_LENGTH"):
        await collect(model.stream(request))
    assert await model.count(request) == before


async def test_retry_after_is_read_in_each_of_its_forms(model, server):
    for headers, seconds in [
        ({"Retry-After": "7"}, 7),
        ({"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        ({"retry-after": formatdate(time.time() + 600, usegmt=True)}, pytest.approx(600, abs=60)),
        ({"retry-after": "nan"}, None),
    ]:
        server.play(Plain(429, error("Slow down"), headers))
        assert (await failure(model)).retry_after == seconds


@pytest.mark.parametrize("end", [[], [CUT], [error("Overloaded")], ["{not json"], ["[1]"]])
async def test_a_broken_stream_is_transient(model, server, reply, end):
    server.play([*reply("Hi", "there")[:3], *end])
    assert (await failure(model)).transient


async def test_a_filtered_reply_is_not_taken_for_an_answer(model, server, reply):
    server.play(reply("Well", finish="content_filter"))
    assert "content filter" in str(await failure(model, InputError))


@pytest.mark.parametrize(("sent", "limit"), [(1, "start_timeout"), (3, "stall_timeout")])
async def test_pings_are_not_progress(connect, api, server, reply, sent, limit):
    server.play([*reply("Hi", "there")[:sent], STALL])
    fault = await failure(connect(api, **{limit: 0.3}))
    assert fault.transient
    assert limit in str(fault)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_a_server_that_takes_no_connection_is_given_up_at_connect_timeout(connect, api):
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        socket.create_connection(listener.getsockname()),  # which fills its queue
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        fault = await failure(connect(api, base_url=url, connect_timeout=0.1, start_timeout=5))
    assert fault.transient
    assert "no answer within `connect_timeout`" in str(fault)


async def test_closing_a_stream_hangs_up(model, server, reply):
    server.play([*reply("Hi", "there")[:3], STALL])
    async with aclosing(model.stream(HELLO)) as events:
        await anext(events)
    assert await asyncio.to_thread(server.hung_up.wait, 10)


async def test_an_endpoint_that_is_down_fails_the_reply_but_not_the_count(connect, api):
    with refusing() as url:
        model = connect(api, base_url=url)
        assert await model.count(HELLO) > 0
        assert (await failure(model)).transient


async def test_neither_a_redirect_nor_a_proxy_variable_is_followed(model, server, monkeypatch):
    with serving() as other:
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        server.play(Plain(307, headers={"location": f"{other.url}/messages"}))
        assert not (await failure(model)).transient
        assert other.seen == []


async def test_only_a_named_variable_supplies_a_key(connect, api, server, reply, key, monkeypatch):
    for name in ("OPENAI", "ANTHROPIC", "DEEPSEEK"):
        monkeypatch.setenv(f"{name}_API_KEY", key)
    server.play(reply("Hi"), reply("Hi"))
    for variable in (None, "TEST_KEY"):
        server.seen.clear()
        await collect(connect(api, api_key_env=variable).stream(HELLO))
        assert {key in str(seen.headers) for seen in server.seen} == {bool(variable)}
    assert "UNSET_KEY is not set" in str(await failure(connect(api, api_key_env="UNSET_KEY")))
    assert "gsk_x" not in str(await failure(connect(api, api_key_env="gsk_x")))


async def test_a_key_that_a_server_echoes_goes_no_further(model, server, reply, key, caplog):
    caplog.set_level(logging.DEBUG, "hotseat")
    for echo in (Plain(401, error(f"Bad key {key}")), [error(key)], Plain(500, "x" * 390 + key)):
        server.play(echo)
        fault = await failure(model)
        assert fault.__context__ is None
        assert key[:8] not in "".join(traceback.format_exception(fault))
    pieces = ["It is ", key[:5], key[5:9], key[9:] + ", yes"]
    server.play(reply(*pieces, reasoning=key, calls=[("c", "add", {"a": key})]), reply("s", "o"))
    events = await collect(Agent("a", model, tools=[add]).stream("Go"))
    assert "".join(e.text for e in of_type(events, "text_delta")) == "It is [key], yesso"
    assert key not in "".join(e.arguments for e in of_type(events, "tool_delta"))
    assert key not in f"{[e.to_dict() for e in events]} {model!r} {vars(model)} {caplog.text}"


async def test_a_model_that_refuses_tools_gets_them_as_json_from_then_on(connect, server):
    server.play(
        Plain(400, error("registry.ollama.ai/library/m does not support tools")),
        openai_reply('<tool_call>[{"name": "add", "arguments": {"a": 1, "b": 2}}]</tool_call>'),
        openai_reply("3"),
    )
    assert (await Agent("a", connect("openai"), tools=[add]).run("Go")).output == "3"
    assert ["tools" in body for body in server.bodies] == [True, False, False]
    assert not any("grammar" in body for body in server.bodies)  # only llama-server takes one


async def test_a_web_page_in_place_of_a_stream_points_at_the_url(connect, server):
    server.play(Plain(200, "<html>Welcome</html>"))
    assert "check `base_url`" in str(await failure(connect("openai")))
