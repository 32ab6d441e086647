"""The Responses API. `Clients.respond` checks each event against the `openai` package's types."""

import asyncio
import base64
import json
import re

import openai
import pytest
from pydantic import BaseModel

from hotseat import ContextOverflowError, Image, Message, ProviderError, ToolCall
from hotseat.server.gateway.relay import InProgress, Relay
from hotseat.testing import ScriptedModel
from hotseat.wire.openai.responses.request import ResponsesBody
from hotseat.wire.openai.responses.writer import ResponseWriter
from hotseat.wire.served.response import GatewayReply
from tests.support import remote
from tests.support.clients import (
    HI,
    MODEL,
    PARAMETERS,
    PIXEL,
    gateway,
    response_events,
    streamed_response,
)
from tests.support.running import Breaking

pytestmark = pytest.mark.slow

LOOKUP = {"type": "function", "name": "lookup", "parameters": PARAMETERS, "strict": False}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin"'}
PATCH = {"type": "custom", "name": "patch", "description": "Edits.", "format": GRAMMAR}
PEOPLE = {"type": "namespace", "name": "people", "description": "Who is who.", "tools": [LOOKUP]}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": PARAMETERS}
TEAM = f"""{MODEL}
[agents.clerk]
tools = ["read_file"]
[agents.writer]
[agents.critic]
[teams.pair]
mode = "round_robin"
agents = ["writer", "critic"]
rounds = 1
"""


def echo(response):
    return [item.to_dict() for item in response.output]


def result(call, output, type="function_call_output"):
    return {"type": type, "call_id": call.call_id, "output": output}


async def test_text_settings_and_usage(tmp_path, streamed):
    with ScriptedModel("Bonjour à\u2028tous") as model:
        async with gateway(tmp_path, model) as clients:
            response = await clients.respond(
                streamed,
                instructions="Speak French.",
                max_output_tokens=50,
                temperature=0.5,
                reasoning={"effort": "low"},
                metadata={"ticket": "7"},
            )
    [request] = model.requests
    assert request.messages == (Message("system", "Speak French."), Message("user", "Hi"))
    settings = {"max_tokens": 50, "temperature": 0.5, "reasoning_effort": "low"}
    assert request.sampling.model_dump(exclude_none=True) == settings
    assert (response.status, response.output_text) == ("completed", "Bonjour à\u2028tous")
    assert (response.usage.input_tokens, response.usage.total_tokens) == (3, 6)
    assert (response.metadata, response.hotseat["evaluated_tokens"]) == ({"ticket": "7"}, 3)


async def test_each_kind_of_call_comes_back_to_the_model_as_it_was_made(tmp_path, streamed):
    calls = (
        ToolCall("lookup", {"name": "Ada"}),
        ToolCall("people__lookup", {"name": "Bo"}),
        ToolCall("patch", {"input": '*** Begin\n+"x"'}),
    )
    reply, tools = Message("assistant", "Wait.", "Hm.", calls=calls), [LOOKUP, PEOPLE, PATCH]
    with ScriptedModel(reply, "Done") as model:
        async with gateway(tmp_path, model) as clients:
            first = await clients.respond(streamed, tools=tools, store=False)
            _, _, plain, inner, custom = first.output
            results = [result(plain, "1"), result(inner, [{"type": "input_text", "text": "2"}])]
            results.append(result(custom, "3", "custom_tool_call_output"))
            await clients.respond(streamed, tools=tools, input=[*HI, *echo(first), *results])
    assert (plain.name, plain.namespace, plain.arguments) == ("lookup", None, '{"name": "Ada"}')
    assert (inner.name, inner.namespace) == ("lookup", "people")
    assert (custom.type, custom.input) == ("custom_tool_call", '*** Begin\n+"x"')
    answers = [Message("tool", str(at), call_id=c.id) for at, c in enumerate(calls, 1)]
    assert model.requests[1].messages == (Message("user", "Hi"), reply, *answers)
    _, people, patch = model.requests[0].tools
    assert (people.description, GRAMMAR["definition"] in patch.description) == ("Who is who.", True)
    assert "`patch` is shown to the model, and not enforced" in first.hotseat["warnings"][0]


async def test_tools_that_the_clients_search_finds_can_be_called(tmp_path, streamed):
    steps = ToolCall("tool_search", {"name": "phone"}), ToolCall("people__lookup", {"name": "A"})
    with ScriptedModel(*steps) as model:
        async with gateway(tmp_path, model) as clients:
            first = await clients.respond(streamed, tools=[SEARCH])
            [search] = first.output
            found = {"type": "tool_search_output", "call_id": search.call_id, "tools": [PEOPLE]}
            second = await clients.respond(
                streamed, tools=[SEARCH], input=[found], previous_response_id=first.id
            )
    assert (search.type, search.arguments) == ("tool_search_call", {"name": "phone"})
    assert [tool.name for tool in model.requests[1].tools] == ["tool_search", "people__lookup"]
    assert (second.output[0].namespace, second.output[0].name) == ("people", "lookup")


async def test_reasoning_returns_from_whichever_field_a_client_keeps(tmp_path, streamed):
    reply = Message("assistant", "Yes", "First, é.")
    options = {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}
    with ScriptedModel(*[reply] * 6) as model:
        async with gateway(tmp_path, model) as clients:
            raw, _ = echo(await clients.respond(streamed))
            summed, answer = echo(await clients.respond(streamed, **options))
            for thought in (
                raw,
                summed | {"summary": []},
                summed | {"encrypted_content": "gAAAA-of-another-server"},
                {"type": "item_reference", "id": raw["id"]},
            ):
                await clients.respond(streamed, input=[*HI, thought, answer, *HI])
    assert raw["content"][0]["text"] == summed["summary"][0]["text"] == "First, é."
    assert [request.messages[1] for request in model.requests[2:]] == [reply] * 4


class Fact(BaseModel):
    true: bool


async def test_the_packages_helpers_parse_structured_output(tmp_path):
    with ScriptedModel('{"true": true}', '{"true": false}', '{"true": 1}') as model:
        async with gateway(tmp_path, model) as clients:
            fields = {"model": "m", "input": "Is it?", "text_format": Fact}
            whole = await clients.openai.responses.parse(**fields)
            async with clients.openai.responses.stream(**fields) as stream:
                streamed = await stream.get_final_response()
            with pytest.raises(openai.UnprocessableEntityError, match="does not fit the schema"):
                await clients.openai.responses.parse(**fields)
    assert (whole.output_parsed, streamed.output_parsed) == (Fact(true=True), Fact(true=False))
    assert model.requests[0].schema["required"] == ["true"]


async def test_images_and_files_reach_the_model_in_later_turns_too(tmp_path):
    notes = base64.b64encode(b"Pay in May.").decode()
    content = [
        {"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}", "detail": "auto"},
        {"type": "input_file", "filename": "a.txt", "file_data": f"data:text/plain;base64,{notes}"},
        {"type": "input_text", "text": "When?"},
    ]
    with ScriptedModel("May", "Yes") as model:
        async with gateway(tmp_path, model) as clients:
            first = await clients.respond(False, input=[{"role": "user", "content": content}])
            await clients.respond(False, previous_response_id=first.id)
    said = "Attachment a.txt:\n```\nPay in May.\n```\n\nWhen?"
    asked = Message("user", said, images=(Image("image/png", PIXEL),))
    assert [request.messages[0] for request in model.requests] == [asked, asked]


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
async def test_a_remote_model_calls_tools_and_gets_their_results(tmp_path, streamed, kind):
    reply = getattr(remote, f"{kind}_reply")
    calls = [("c1", "people__lookup", {"name": "Al"}), ("c2", "patch", {"input": "*** Begin"})]
    with remote.serving() as provider:
        provider.play(reply("One moment", calls=calls), reply("Al is ", "here", cached=80))
        model = f'provider = "{kind}"\nname = "x"\ncontext = 9000\nbase_url = "{provider.url}"'
        async with gateway(tmp_path, config=f"[models.m]\n{model}") as clients:
            first = await clients.respond(streamed, tools=[PEOPLE, PATCH])
            _, lookup, patch = first.output
            results = [result(lookup, "Room 4"), result(patch, "Done", "custom_tool_call_output")]
            second = await clients.respond(
                streamed, tools=[PEOPLE, PATCH], input=results, previous_response_id=first.id
            )
    assert (lookup.namespace, lookup.name, patch.input) == ("people", "lookup", "*** Begin")
    assert second.output_text == "Al is here"
    assert second.usage.input_tokens_details.cached_tokens == 80
    sent = json.dumps(provider.bodies[1]["messages"])
    assert re.search("Hi.*One moment.*people__lookup.*Begin.*Room 4.*Done", sent)
    assert [sent.count(json.dumps(call.call_id)) for call in (lookup, patch)] == [2, 2]


async def test_an_agent_and_a_team_answer_with_their_work_as_reasoning(tmp_path, streamed):
    read = ToolCall("read_file", {"path": "hotseat.toml"})
    with ScriptedModel(read, "It is TOML.", "Draft", "Fine") as model:
        async with gateway(tmp_path, model, TEAM) as clients:
            agent = await clients.respond(streamed, model="clerk")
            team = await clients.respond(streamed, model="pair", previous_response_id=agent.id)
            with pytest.raises(openai.BadRequestError, match="calls only its own tools"):
                await clients.respond(streamed, model="clerk", tools=[LOOKUP])
    assert (agent.output_text, "Fine" in team.output_text) == ("It is TOML.", True)
    assert agent.output[0].content[0].text.startswith("clerk calls read_file")
    assert "writer: Draft" in team.output[0].content[0].text
    assert any("It is TOML." in message.content for message in model.requests[2].messages)


async def test_errors_are_those_of_chat_completions(tmp_path, streamed):
    async with gateway(tmp_path, ScriptedModel(ContextOverflowError(5030, 4096))) as clients:
        with pytest.raises(openai.BadRequestError, match="length is 4096") as overflow:
            await clients.respond(streamed)
        with pytest.raises(openai.NotFoundError, match="no model, agent or team `n`"):
            await clients.respond(streamed, model="n")
    assert overflow.value.code == "context_length_exceeded"


async def test_a_failure_in_a_stream_raises_and_nothing_is_stored(tmp_path):
    async with gateway(tmp_path, Breaking(*[("Half ", ProviderError("it broke"))] * 2)) as clients:
        fields = {"model": "m", "input": "Hi", "stream": True}
        *_, error, failed = response_events(
            (await clients.http.post("/v1/responses", json=fields)).text
        )
        with pytest.raises(openai.APIError, match="it broke"):
            [event async for event in await clients.openai.responses.create(**fields)]
        with pytest.raises(openai.NotFoundError):
            await clients.openai.responses.retrieve(failed.response.id)
    assert (error.type, failed.type) == ("error", "response.failed")
    assert "it broke" in failed.response.error.message


async def test_a_quiet_stream_gets_events_and_not_only_comments():
    sent, pinged = [], asyncio.Event()

    async def reply():
        yield InProgress()
        await pinged.wait()
        yield GatewayReply(Message("assistant", ""))

    async def send(message):
        sent.append(message.get("body", b"").decode())
        if "".join(sent).count("event: response.in_progress") == 3:
            pinged.set()

    writer = ResponseWriter(ResponsesBody(model="m"), [])
    await Relay(reply(), writer, stream=True, ping_interval=0.01)({}, asyncio.Future, send)
    assert streamed_response("".join(sent)).status == "completed"


def content(part):
    return {"input": [{"role": "user", "content": [part]}]}


REFUSED = [
    ({"background": True}, "`background` is not supported"),
    ({"conversation": "conv_1"}, "`conversation` is not supported"),
    ({"prompt": {"id": "pmpt_1"}}, "`prompt` is not supported"),
    ({"top_logprobs": 2}, "`top_logprobs` is not supported"),
    ({"include": ["message.output_text.logprobs"]}, "logprobs` is not supported"),
    ({"reasoning": {"mode": "pro"}}, "`mode` is not supported"),
    ({"tools": [{"type": "web_search"}]}, "`web_search` is not supported"),
    ({"tools": [{"type": "tool_search", "execution": "server"}]}, "`execution` is not supported"),
    ({"tool_choice": {"type": "file_search"}}, "`file_search` is not supported"),
    ({"tool_choice": "requird"}, "'required'"),
    ({"tools": [LOOKUP], "tool_choice": {"type": "function", "name": "lokup"}}, "mean `lookup`"),
    ({"text": {"format": {"type": "json_schema", "name": "a"}}}, "`schema` is missing"),
    ({"input": [{"type": "compaction", "encrypted_content": "x"}]}, "`compaction` is not supp"),
    ({"input": [{"id": "a"}, {"id": "a"}]}, "more than once"),
    ({"input": []}, "not a system message"),
    (content({"type": "input_audio"}), "`input_audio` is not supported"),
    (content({"type": "input_image", "file_id": "file_1"}), "base64 `data:` URL"),
    (content({"type": "input_file", "file_id": "file_1"}), "`file_id`"),
    (content({"type": "input_file", "filename": "a.pdf", "file_data": "!"}), "a.pdf must be in"),
]


async def test_what_is_not_supported_is_refused_by_name(tmp_path):
    async with gateway(tmp_path, ScriptedModel()) as clients:
        for fields, words in REFUSED:
            answer = await clients.http.post(
                "/v1/responses", json={"model": "m", "input": "Hi"} | fields
            )
            assert answer.status_code == 400
            assert words in answer.json()["error"]["message"]
        with pytest.raises(openai.NotFoundError, match="/cancel: it is not supported"):
            await clients.openai.responses.cancel("resp_1")
        with pytest.raises(openai.BadRequestError, match="compact` is not supported"):
            await clients.openai.responses.compact(model="m", input="Hi")
