"""A model's name, through the official clients."""

import asyncio
import os
import re
import sys
from pathlib import Path

import anthropic
import openai
import pytest

from hotseat import Message, ToolCall
from hotseat.testing import ScriptedModel
from tests.support import remote
from tests.support.clients import (
    HI,
    MODEL,
    PARAMETERS,
    PIXEL,
    body,
    custom,
    function,
    gateway,
)

pytestmark = pytest.mark.slow

CALLS = (
    ToolCall("lookup", {"name": "Åda\u2028"}, "one"),
    ToolCall("lookup", {"name": "Bo"}, "two"),
)
FULL = Message("assistant", "Let me look.", "Two people.", calls=CALLS)
FORMAT = {"type": "json_schema", "json_schema": {"name": "person", "schema": PARAMETERS}}


async def test_openai_gets_text_reasoning_and_calls_and_can_send_them_back(tmp_path, streamed):
    with ScriptedModel(FULL, "Done") as model:
        async with gateway(tmp_path, model) as clients:
            first = await clients.chat(streamed, tools=[function("lookup")])
            said = first.choices[0].message.model_dump()
            results = [{"role": "tool", "tool_call_id": c.id, "content": "5"} for c in CALLS]
            second = await clients.chat(streamed, messages=[*HI, said, *results])
    assert model.requests[1].messages[1] == FULL
    assert [one.choices[0].finish_reason for one in (first, second)] == ["tool_calls", "stop"]
    assert (second.choices[0].message.content, second.model) == ("Done", "m")
    assert (second.usage.prompt_tokens, second.usage.completion_tokens) == (6, 1)


async def test_anthropic_gets_text_reasoning_and_calls_and_can_send_them_back(tmp_path, streamed):
    with ScriptedModel(FULL, "Done") as model:
        async with gateway(tmp_path, model) as clients:
            options = {"tools": [custom("lookup")], "thinking": {"type": "adaptive"}}
            first = await clients.message(streamed, **options)
            results = [
                {"type": "tool_result", "tool_use_id": c.id, "content": "5", "is_error": failed}
                for c, failed in zip(CALLS, (False, True), strict=True)
            ]
            turns = [
                {"role": "assistant", "content": first.content},
                {"role": "user", "content": results},
            ]
            second = await clients.message(streamed, messages=[*HI, *turns])
    assert [block.type for block in first.content] == ["thinking", "text", "tool_use", "tool_use"]
    _, echo, *answers = model.requests[1].messages
    assert (echo, [answer.ok for answer in answers]) == (FULL, [True, False])
    assert (first.stop_reason, second.stop_reason) == ("tool_use", "end_turn")
    assert (second.usage.input_tokens, second.usage.output_tokens) == (6, 1)


async def test_anthropic_shows_no_thinking_unless_asked(tmp_path, streamed):
    async with gateway(tmp_path, ScriptedModel(Message("assistant", "Yes", "Hm"))) as clients:
        assert [block.text for block in (await clients.message(streamed)).content] == ["Yes"]


async def test_a_named_choice_requires_that_tool_and_one_call_means_one(tmp_path):
    with ScriptedModel(CALLS, CALLS) as model:
        async with gateway(tmp_path, model) as clients:
            chat = await clients.chat(
                False,
                tools=[function("other"), function("lookup")],
                tool_choice={"type": "function", "function": {"name": "lookup"}},
                parallel_tool_calls=False,
            )
            message = await clients.message(
                False,
                tools=[custom("other"), custom("lookup")],
                tool_choice={"type": "tool", "name": "lookup", "disable_parallel_tool_use": True},
            )
    assert len(chat.choices[0].message.tool_calls) == len(message.content) == 1
    for request in model.requests:
        assert ([t.name for t in request.tools], request.tool_choice) == (["lookup"], "required")


async def test_prose_in_place_of_a_structured_answer_is_asked_for_again(tmp_path, streamed):
    with ScriptedModel("It is Ada.", '{"name": "Ada"}') as model:
        async with gateway(tmp_path, model) as clients:
            reply = await clients.chat(streamed, tools=[function("lookup")], response_format=FORMAT)
    assert reply.choices[0].message.content == '{"name": "Ada"}'
    assert [request.tool_choice for request in model.requests] == ["auto", "none"]
    assert reply.usage.completion_tokens == 5


async def test_an_answer_that_does_not_fit_is_an_error(tmp_path, streamed):
    async with gateway(tmp_path, ScriptedModel(*['{"name": 5}'] * 2)) as clients:
        with pytest.raises(openai.APIError, match="does not fit"):
            await clients.chat(streamed, response_format=FORMAT)
        with pytest.raises(anthropic.APIError, match="does not fit"):
            format = {"type": "json_schema", "schema": PARAMETERS}
            await clients.message(streamed, output_config={"format": format})


def on(provider):
    return (
        f'[models.m]\nprovider = "openai"\nname = "x"\ncontext = 9000\nbase_url = "{provider.url}"'
    )


async def test_a_remote_model_is_shown_images_and_its_cache_is_reported(tmp_path, streamed):
    url = f"data:image/png;base64,{PIXEL}"
    part = {"type": "image_url", "image_url": {"url": url}}
    block = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
    }
    with remote.serving() as provider:
        provider.play(*[remote.openai_reply("A dot", cached=80)] * 2)
        async with gateway(tmp_path, config=on(provider)) as clients:
            chat = await clients.chat(streamed, messages=[{"role": "user", "content": [part]}])
            message = await clients.message(
                streamed, messages=[{"role": "user", "content": [block]}]
            )
    assert [sent["messages"][0]["content"] for sent in provider.bodies] == [[part], [part]]
    assert (chat.usage.prompt_tokens, chat.usage.prompt_tokens_details.cached_tokens) == (100, 80)
    assert (message.usage.input_tokens, message.usage.cache_read_input_tokens) == (20, 80)


async def test_a_call_that_was_cut_off_is_left_out(tmp_path, streamed):
    cut = remote.openai_reply("So", calls=[("c", "lookup", {"name": "A"})], finish="length")
    with remote.serving() as provider:
        provider.play(cut, cut)
        async with gateway(tmp_path, config=on(provider)) as clients:
            [choice] = (await clients.chat(streamed, tools=[function("lookup")])).choices
            message = await clients.message(streamed, tools=[custom("lookup")])
    assert (choice.finish_reason, choice.message.tool_calls) == ("length", None)
    assert (message.stop_reason, [b.type for b in message.content]) == ("max_tokens", ["text"])


async def test_nothing_that_a_request_names_is_fetched(tmp_path):
    with remote.serving() as ours, ScriptedModel("Yes") as model:
        url = f"{ours.url}/thing"
        image = {"type": "image_url", "image_url": {"url": url}}
        file = {"type": "image_url", "image_url": {"url": (tmp_path / "hotseat.toml").as_uri()}}
        blocks = [
            {"type": kind, "source": {"type": "url", "url": url}} for kind in ("image", "document")
        ]
        format = {"type": "json_schema", "json_schema": {"schema": {"items": {"$ref": url}}}}
        async with gateway(tmp_path, model) as clients:
            for part in (image, file):
                with pytest.raises(openai.BadRequestError, match="no URL or path is read"):
                    await clients.chat(False, messages=[{"role": "user", "content": [part]}])
            for block in blocks:
                with pytest.raises(anthropic.BadRequestError, match="source"):
                    await clients.message(False, messages=[{"role": "user", "content": [block]}])
            with pytest.raises(openai.BadRequestError, match="will not be fetched"):
                await clients.chat(False, response_format=format)
            await clients.chat(False, tools=[function("lookup", {"$ref": url})])
    assert ours.seen == []


NAMES = f"""{MODEL}
[models.idle]
source = "smol"
context = 2048
[agents.helper]
[agents.small]
model = "idle"
[teams.pair]
agents = ["helper", "small"]
[server.aliases]
"claude-*" = "m"
"org/gpt" = "helper"
"""


async def test_the_listing_has_every_name_with_its_context_length(tmp_path):
    expected = {"m": 999, "idle": 2048, "helper": 999, "small": 2048, "pair": 999, "org/gpt": 999}
    async with gateway(tmp_path, ScriptedModel(context=999), NAMES) as clients:
        assert {m.id: m.context_length async for m in clients.openai.models.list()} == expected
        assert {m.id: m.max_input_tokens async for m in clients.anthropic.models.list()} == expected
        assert (await clients.openai.models.retrieve("org/gpt")).context_length == 999
        assert not clients.served.service.models.hosts["idle"].loaded


async def test_an_alias_answers_under_the_name_that_was_asked(tmp_path):
    async with gateway(tmp_path, ScriptedModel("Yes"), NAMES) as clients:
        assert (await clients.message(False, model="claude-anything")).model == "claude-anything"


async def test_a_source_that_the_configuration_does_not_name_is_not_loaded(tmp_path, path, dense):
    async with gateway(tmp_path, ScriptedModel()) as clients:
        response = await clients.http.post(path, json=body(model=str(dense)))
        assert (response.status_code, clients.served.service.models.hosts) == (404, {})
    assert "choose from m" in response.json()["error"]["message"]


async def test_the_example_in_the_docs_runs(tmp_path):
    page = (Path(__file__).parents[3] / "docs/reference/gateway.md").read_text("utf-8")
    program = "".join(re.findall("```python\n(.*?)```", page, re.DOTALL))
    config = f'{MODEL}[server.aliases]\nlocal = "m"'
    async with gateway(tmp_path, ScriptedModel("Yes", "Red", "Blue"), config) as clients:
        served = clients.served
        settings = {"OPENAI_BASE_URL": f"{served.url}/v1", "OPENAI_API_KEY": served.key}
        environment = os.environ | settings | {"no_proxy": "127.0.0.1"}
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-c", program, env=environment, stdout=asyncio.subprocess.PIPE
        )
        printed, _ = await child.communicate()
    assert printed.startswith(b"0 {'source': 'none'")
