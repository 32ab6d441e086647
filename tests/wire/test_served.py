"""Requests in the shapes that opencode, Open WebUI and Claude Code send."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from hotseat import Image, InputError, Message, ToolCall, ToolSpec
from hotseat.wire.anthropic.server import MessagesBody
from hotseat.wire.json_replies import format_reply, respaced, spacing_of
from hotseat.wire.openai.client import chat_body
from hotseat.wire.openai.server import ChatBody
from tests.support.clients import HI, PIXEL, body, custom, function
from tests.support.replies import repaired

DRAFT_7 = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {"path": {"type": "string"}},
    "additionalProperties": False,
}
CACHED = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
PICTURE = Image("image/png", PIXEL)
READ = ToolCall("read", {"path": "a.png"}, "c1")


def chat(**fields):
    return ChatBody.model_validate(body(**fields)).read()


def messages(**fields):
    return MessagesBody.model_validate(body(**fields)).read()


def text(words, **more):
    return {"type": "text", "text": words, **more}


def sent(ask):
    return {key: value for key, value in chat_body(ask.request).items() if key != "messages"}


def test_opencode():
    call = {"name": "read", "arguments": '{"path":"a.png"}'}
    ask = chat(
        max_tokens=32000,
        top_p=1,
        stream=True,
        stream_options={"include_usage": True},
        promptCacheKey="ses_1",
        verbosity="low",
        tools=[function("read", DRAFT_7)],
        tool_choice="auto",
        messages=[
            {"role": "system", "content": "You write code."},
            {"role": "system", "content": "The folder is /p.", **CACHED},
            {"role": "user", "content": [text("Look."), text("Be brief.")]},
            {
                "role": "assistant",
                "content": None,
                "reasoning_content": "First read it.",
                "tool_calls": [{"id": "c1", "type": "function", "function": call}],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "A picture"},
        ],
    )
    assert ask.request.messages == (
        Message("system", "You write code.\n\nThe folder is /p."),
        Message("user", "Look.\n\nBe brief."),
        Message("assistant", "", "First read it.", calls=(READ,)),
        Message("tool", "A picture", call_id="c1"),
    )
    assert (ask.stream, ask.request.tools[0].parameters) == (True, DRAFT_7)


def test_open_webui():
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    ask = chat(
        max_tokens=None,
        max_completion_tokens=50,
        user={"name": "Ada", "id": "1", "role": "admin"},
        metadata={"task": "title_generation"},
        store=False,
        seed=-1,
        stop=["\n\n", ""],
        top_k=40,
        min_p=0.05,
        frequency_penalty=0,
        presence_penalty=1.5,
        logit_bias={"7": -100},
        reasoning_effort="none",
        num_ctx=2048,
        mirostat=0,
        n=1,
        messages=[{"role": "user", "content": [text("What is it?"), image]}],
    )
    assert ask.request.messages == (Message("user", "What is it?", images=(PICTURE,)),)
    assert sent(ask) == {
        "max_tokens": 50,
        "stop": ["\n\n"],
        "top_k": 40,
        "min_p": 0.05,
        "presence_penalty": 1.5,
        "logit_bias": {"7": -100},
        "chat_template_kwargs": {"enable_thinking": False},
    }


def test_claude_code():
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
    }
    reminder = "<system-reminder>Mind the list.</system-reminder>"
    ask = messages(
        max_tokens=32000,
        metadata={"user_id": '{"session_id": "1"}'},
        thinking={"type": "adaptive", "display": "omitted"},
        output_config={"effort": "high"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        tools=[custom("read", DRAFT_7) | {"eager_input_streaming": True} | CACHED],
        system=[
            text("x-anthropic-billing-header: cc_version=2.1.0.a1; cc_entrypoint=cli; cch=0b1c2;"),
            text("You write code.", **CACHED),
            text("Be brief.\n\n<total_tokens>900 tokens left</total_tokens>"),
        ],
        messages=[
            {"role": "user", "content": [text("Look.", **CACHED)]},
            {"role": "system", "content": [text("There are no skills.")]},
            {
                "role": "assistant",
                "content": [
                    {"type": "redacted_thinking", "data": "AAAA"},
                    {"type": "thinking", "thinking": "First read it.", "signature": "s"},
                    {"type": "tool_use", "id": "c1", "name": "read", "input": {"path": "a.png"}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c1", "content": [text("Read"), image]},
                    text(reminder),
                ],
            },
            {"role": "system", "content": "<total_tokens>800 tokens left</total_tokens>"},
        ],
    )
    assert ask.request.messages == (
        Message("system", "You write code.\n\nBe brief."),
        Message("user", "Look.\n\nThere are no skills."),
        Message("assistant", "", "First read it.", calls=(READ,)),
        Message("tool", f"Read\n\n{reminder}", call_id="c1"),
        Message("user", "These images are from the results above.", images=(PICTURE,)),
    )


def test_what_a_user_says_beside_a_result_stays_the_users():
    quoted = "x-anthropic-billing-header: what is this?"
    result = {"type": "tool_result", "tool_use_id": "c1"}
    ask = messages(messages=[{"role": "user", "content": [result, text(quoted)]}])
    assert ask.request.messages == (Message("tool", "", call_id="c1"), Message("user", quoted))


def picture(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.mark.parametrize(
    ("read", "fields", "words"),
    [
        (chat, {"n": 2}, "`n` is not supported"),
        (chat, {"logprobs": True}, "`logprobs` is not supported"),
        (chat, {"grammar": "root ::= 'a'"}, "`grammar` is not supported"),
        (chat, {"max_tokens": 0}, "max_tokens"),
        (chat, {"tools": [function("a"), function("a")]}, "more than one tool"),
        (chat, {"tools": [function("look")], "tool_choice": function("lok")}, "mean `look`"),
        (chat, {"tool_choice": "required"}, "no tools"),
        (chat, {"response_format": {"type": "json_schema"}}, "is missing"),
        (chat, {"messages": [{"role": "system", "content": "Hi"}]}, "not a system message"),
        (chat, {"messages": picture("data:image/png;base64,!")}, "in base64"),
        (chat, {"messages": picture("data:text/html;base64,AAAA")}, "one of image/png"),
        (messages, {"tools": [{"type": "web_search_20250305", "name": "s"}]}, "not supported"),
        (messages, {"mcp_servers": [{"name": "s"}]}, "`mcp_servers` is not supported"),
        (
            messages,
            {"messages": [*HI, {"role": "user", "content": [{"type": "thinking"}]}]},
            "cannot",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused(read, fields, words):
    with pytest.raises((InputError, ValidationError), match=words):
        read(**fields)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(
    st.lists(st.dictionaries(st.text(), VALUES, max_size=3), min_size=1, max_size=2),
    st.sampled_from([{}, {"indent": "\t"}, {"separators": (",", ":")}]),
    st.sampled_from(["{}", "<tool_call>{}</tool_call>", " <tool_call>\n{}\n</tool_call>"]),
)
def test_json_calls_are_rebuilt_from_their_echo_and_a_spacing_that_holds_none_of_them(
    arguments, style, tags
):
    calls = [{"name": "t", "arguments": one} for one in arguments]
    raw = tags.format(json.dumps(calls, ensure_ascii=False, **style))
    reply = repaired(raw, 50, prompted=True, tools=(ToolSpec("t", "", {}),))[-1].message
    spacing = spacing_of(reply)
    echo = respaced(Message("assistant", reply.content, calls=reply.calls), spacing)
    assert (echo.verbatim or format_reply(echo)) == raw
    assert set(spacing[1:]) <= set(". \t\n")


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"reasoning_effort": "high"}, {"reasoning_effort": "high"}),
        ({"chat_template_kwargs": {"reasoning_effort": "low"}}, {"reasoning_effort": "low"}),
        ({"reasoning_effort": "none"}, {"thinking": False}),
        ({"reasoning_budget_tokens": 64}, {"reasoning_budget": 64}),
        ({"thinking_token_budget": 0}, {"thinking": False}),
        ({"thinking_budget_tokens": -1}, {}),
    ],
)
def test_a_clients_effort_and_budget_are_passed_on(fields, settings):
    sampling = chat(**fields).request.sampling
    assert sampling.model_dump(exclude_none=True, exclude={"max_tokens"}) == settings


def test_an_unknown_effort_is_refused():
    with pytest.raises(ValidationError, match="reasoning_effort"):
        chat(reasoning_effort="extreme")


def test_a_client_can_have_the_reasoning_of_earlier_turns_left_out():
    reply = {"role": "assistant", "content": "A", "reasoning_content": "R"}
    history = [*HI, reply, *HI, reply]
    for options, kept in (({}, "RR"), ({"preserve_thinking": False}, "R")):
        request = chat(messages=history, chat_template_kwargs=options).request
        assert "".join(message.reasoning for message in request.messages) == kept
