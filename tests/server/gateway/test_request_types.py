"""All that the `openai` and `anthropic` packages can send is read, or is refused by name."""

import base64
import json
from typing import get_args, get_type_hints

import openai
import pytest
from anthropic.types import ContentBlockParam, tool_result_block_param
from anthropic.types.beta import BetaContentBlockParam
from openai.types import chat, responses
from pydantic import ValidationError

from hotseat import Image, Message, ToolCall
from hotseat.testing import ScriptedModel
from hotseat.wire.anthropic.server import MessagesBody
from hotseat.wire.openai.responses.request import ResponsesBody
from hotseat.wire.openai.server import ChatBody
from tests.support.clients import HI, MODEL, PATHS, PIXEL, body, custom, function, gateway
from tests.support.documents import saved
from tests.support.pdf import write_pdf


def type_names(union):
    """The values of `type` in a union of the packages' typed dicts."""
    names = set()
    for kind in get_args(union):
        if "type" in getattr(kind, "__required_keys__", set()) | getattr(
            kind, "__optional_keys__", set()
        ):
            hint = get_type_hints(kind)["type"]
            while get_args(hint) and not isinstance(hint := get_args(hint)[0], str):
                pass
            names.add(hint)
    return names


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def in_message(part):
    return body(messages=user(part))


def in_result(part):
    return in_message({"type": "tool_result", "tool_use_id": "c", "content": [part]})


@pytest.mark.parametrize(
    ("kind", "union", "place", "read"),
    [
        (MessagesBody, ContentBlockParam, in_message, {"search_result", "server_tool_use"}),
        (MessagesBody, BetaContentBlockParam, in_message, {"mcp_tool_use", "compaction"}),
        (
            MessagesBody,
            tool_result_block_param.Content,
            in_result,
            {"search_result", "browser_state"},
        ),
        (ChatBody, chat.ChatCompletionContentPartParam, in_message, {"file"}),
        (ResponsesBody, responses.ResponseInputItemParam, lambda p: body(input=[p]), {"reasoning"}),
        (ResponsesBody, responses.ToolParam, lambda p: body(tools=[p]), {"custom", "namespace"}),
    ],
)
def test_each_type_is_known_or_refused_by_name(kind, union, place, read):
    known = set()
    for name in type_names(union):
        try:
            kind.model_validate(place({"type": name}))
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] != "missing":
                assert f"`{name}` is not supported" in first["msg"]
                continue
        known.add(name)
    assert known >= read


def text(words):
    return {"type": "text", "text": words}


def test_search_results_documents_and_another_servers_tools_are_read_as_text(tmp_path):
    write_pdf(tmp_path / "a.pdf", ["Pay in May."])
    pdf = base64.b64encode((tmp_path / "a.pdf").read_bytes()).decode()
    pixel = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
    }
    found = {
        "type": "search_result",
        "source": "wiki/7",
        "title": "Fees",
        "content": [text("None.")],
    }
    hit = {"type": "web_search_result", "title": "Rates", "encrypted_content": "AAAA"}
    messages = [
        *user(
            found,
            {"type": "document", "source": {"type": "content", "content": [text("B"), pixel]}},
        ),
        {"role": "assistant", "content": [{"type": "web_search_tool_result", "content": [hit]}]},
        *user({"type": "document", "source": {"type": "base64", "data": pdf}}),
    ]
    tools = [custom("find") | {"input_examples": [{"name": "Ada"}]}]
    request = MessagesBody.model_validate(body(messages=messages, tools=tools)).read().request
    first, reply, last = request.messages
    said = "Fees\n\nwiki/7\n\nNone.\n\nAttachment the document:\n```\nB\n```"
    assert first == Message("user", said, images=(Image("image/png", PIXEL),))
    assert ("Rates" in reply.content, "AAAA" in reply.content) == (True, False)
    assert "Pay in May." in last.content
    assert request.tools[0].description == 'Example: {"name": "Ada"}'
    sent = user({"type": "file", "file": {"file_data": f"data:application/pdf;base64,{pdf}"}})
    assert ChatBody.model_validate(body(messages=sent)).read().request.messages == (last,)


@pytest.mark.parametrize(
    ("media_type", "content", "shown"),
    [
        ("application/octet-stream", saved("budget.xlsx"), "| 1 | Rent | $1,234.50"),
        ("text/html", b"<p>Pay <b>now</b>", "Pay now"),
        ("message/rfc822", b"Content-Transfer-Encoding: base64\n\nSGVsbG8=", "Hello"),
    ],
    ids=["sheet", "page", "e-mail"],
)
def test_a_document_with_no_name_is_read_by_its_content_or_its_type(media_type, content, shown):
    data = base64.b64encode(content).decode()
    source = {"type": "base64", "media_type": media_type, "data": data}
    file = {"file_data": f"data:{media_type};base64,{data}"}
    for kind, part in [
        (MessagesBody, {"type": "document", "source": source}),
        (ChatBody, {"type": "file", "file": file}),
    ]:
        (message,) = kind.model_validate(body(messages=user(part))).read().request.messages
        assert shown in message.content


@pytest.mark.parametrize(
    "fields", [{"refusal": "No."}, {"content": [{"type": "refusal", "refusal": "No."}]}]
)
def test_a_refusal_is_what_the_assistant_said(fields):
    read = ChatBody.model_validate(
        body(messages=[*HI, {"role": "assistant", **fields}, *HI])
    ).read()
    assert read.request.messages[1] == Message("assistant", "No.")


@pytest.mark.slow
async def test_text_that_was_cut_inside_a_character_is_accepted(tmp_path):
    cut = "😀 \\ud83d \ud83d"
    call = {"id": "c", "function": {"name": "f", "arguments": json.dumps({"name": cut})}}
    messages = [{"role": "user", "content": cut}]
    calling = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c"}]
    with ScriptedModel("A", "B", "C") as model:
        async with gateway(tmp_path, model) as clients:
            for path, fields in {
                PATHS["openai"]: body(messages=messages + calling),
                PATHS["anthropic"]: body(messages=messages),
                "/v1/responses": body(input=messages),
            }.items():
                assert (await clients.http.post(path, content=json.dumps(fields))).is_success
    mended = "😀 \\ud83d \ufffd"
    assert [request.messages[0].content for request in model.requests] == [mended] * 3
    assert model.requests[0].messages[1].calls[0].arguments == {"name": mended}


@pytest.mark.slow
async def test_allowed_tools_keep_the_prompt_unless_the_model_calls_another(tmp_path):
    read, write = ToolCall("read", {"name": "a"}), ToolCall("write", {"name": "a"})
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "read"}}]}
    fields = {
        "tools": [function("read"), function("write")],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed},
    }
    flat = [{"type": "function", "name": name} for name in ("read", "write")]
    with ScriptedModel(read, write, read, write, write) as model:
        async with gateway(tmp_path, model) as clients:
            chatted = await clients.chat(True, **fields)
            choice = {"type": "allowed_tools", "mode": "required", "tools": flat[:1]}
            responded = await clients.respond(True, tools=flat, tool_choice=choice)
            with pytest.raises(openai.UnprocessableEntityError, match="called `write`, which"):
                await clients.chat(False, **fields)
    assert (
        chatted.choices[0].message.tool_calls[0].function.name == responded.output[0].name == "read"
    )
    offered = [{tool.name: tool.useful for tool in request.tools} for request in model.requests[:3]]
    assert offered == [{"read": True, "write": False}] * 2 + [{"read": True}]


@pytest.mark.slow
async def test_a_chat_completion_calls_a_custom_tool(tmp_path):
    made = ToolCall("sql", {"input": "SELECT 1"})
    sql = {"type": "custom", "custom": {"name": "sql"}}
    with ScriptedModel(made, "One") as model:
        async with gateway(tmp_path, model) as clients:
            reply = (await clients.chat(False, tools=[sql], tool_choice=sql)).choices[0].message
            result = {"role": "tool", "tool_call_id": made.id, "content": "1"}
            await clients.chat(False, tools=[sql], messages=[*HI, reply, result])
    assert (reply.tool_calls[0].custom.input, model.requests[0].tool_choice) == (
        "SELECT 1",
        "required",
    )
    assert model.requests[1].messages[1].calls == (made,)


@pytest.mark.slow
async def test_a_request_to_warm_the_cache_runs_no_agent(tmp_path):
    async with gateway(tmp_path, ScriptedModel(), f"{MODEL}[agents.a]") as clients:
        answer = await clients.http.post(PATHS["anthropic"], json=body(model="a", max_tokens=0))
    assert (answer.status_code, "hotseat warm" in answer.text) == (400, True)


@pytest.mark.slow
async def test_a_client_is_warned_of_a_page_without_text(tmp_path):
    write_pdf(tmp_path / "a.pdf", ["Pay in May.", ""])
    data = base64.b64encode((tmp_path / "a.pdf").read_bytes()).decode()
    sent = user({"type": "input_file", "filename": "a.pdf", "file_data": data})
    async with gateway(tmp_path, ScriptedModel("A", "B", "C"), f"{MODEL}[agents.a]") as clients:
        replies = [await clients.respond(True, model=name, input=sent) for name in ("m", "a")]
        replies.append(await clients.respond(True))
    warned = ["a.pdf has no text on page 2"]
    assert [reply.hotseat.get("warnings") for reply in replies] == [warned, warned, None]
