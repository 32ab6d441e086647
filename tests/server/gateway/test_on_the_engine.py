"""What clients gain from the cache, and what needs a real engine to answer."""

import asyncio
import subprocess
import sys
from contextlib import aclosing
from dataclasses import replace

import anthropic
import openai
import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from hotseat import ModelHost, Sampling, TextDelta
from tests.support import tiny
from tests.support.clients import HI, MODEL, PATHS, PIXEL, body, custom, function, gateway
from tests.support.talking import ask, eventually
from tests.support.tiny import IN_WORDS, words

pytestmark = pytest.mark.slow

BRIEF = {"max_tokens": 8, **IN_WORDS}
LOOKUP = {"name": "lookup", "description": "Look up a person's phone number."}
COLOUR = {"properties": {"colour": {"enum": ["red", "green"]}}, "required": ["colour"]}
QUESTION = "What is Ada's phone number?"


def local(path, **settings):
    lines = [f'source = "{path}"', *(f"{key} = {value}" for key, value in settings.items())]
    return "\n".join(["[models.m]", *lines, ""])


def said(role, content):
    return {"role": role, "content": content}


def cached(reply):
    return reply.usage.prompt_tokens_details.cached_tokens


def held(reply):
    return reply.usage.total_tokens - 1  # the last token is drawn, and never read


@pytest.fixture(scope="module")
def real(smol, tmp_path_factory):
    with ModelHost(smol, home=tmp_path_factory.mktemp("home")) as host:
        yield host


async def test_six_requests_at_once_read_their_system_message_once(tmp_path, any_model):
    system = said("system", words(1500))
    async with gateway(tmp_path, config=local(any_model)) as clients:
        await clients.served.service.models["m"].open()
        asks = [[system, said("user", words(10, seed))] for seed in range(1, 7)]
        replies = await asyncio.gather(*(clients.chat(False, messages=m, **BRIEF) for m in asks))
    assert 1500 < sum(reply.hotseat["evaluated_tokens"] for reply in replies) < 1500 + 6 * 50
    assert sum(cached(reply) >= 1500 for reply in replies) == 5


async def test_a_conversation_is_warm_after_a_restart(tmp_path, dense):
    messages = [said("user", words(500))]
    async with gateway(tmp_path, config=local(dense)) as clients:
        first = await clients.chat(True, messages=messages, **BRIEF)
    messages += [said("assistant", first.choices[0].message.content), *HI]
    async with gateway(tmp_path, config=local(dense)) as clients:
        second = await clients.chat(False, messages=messages, **BRIEF)
    assert (cached(second), second.hotseat["cache"]["source"]) == (held(first), "disk")


async def test_a_client_that_rewrites_its_prefix_is_told_where(tmp_path, dense):
    async with gateway(tmp_path, config=local(dense)) as clients:
        for seed in (1, 2):
            messages = [said("system", words(100) + words(100, seed)), *HI]
            cache = (await clients.chat(False, messages=messages, **BRIEF)).hotseat["cache"]
    assert cache["miss_reason"] == "prefix_changed"
    assert 100 < cache["changed_at"] < 120


async def test_tenants_share_no_kv(tmp_path, dense):
    config = local(dense) + '[server.tenants]\nother = "OTHER_KEY"'
    fields = body(messages=[said("system", words(300)), *HI], **BRIEF)
    async with gateway(
        tmp_path, config=config, environment={"OTHER_KEY": "another-key"}
    ) as clients:
        other = clients.openai.with_options(api_key="another-key")
        replies = [
            await c.chat.completions.create(**fields) for c in (clients.openai, other, other)
        ]
    assert [cached(reply) > 0 for reply in replies] == [False, False, True]


async def test_claude_codes_bookkeeping_does_not_cost_the_cache(tmp_path, dense):
    def system(turn):
        billing = f"x-anthropic-billing-header: cc_version=2.1.0; cc_entrypoint=cli; cch={turn};"
        budget = f"\n<total_tokens>{9000 - turn} tokens left</total_tokens>" * turn
        return [{"type": "text", "text": text} for text in (billing, words(400) + budget)]

    messages = [*HI, said("system", "Some skills are available.")]
    later = [said("assistant", "Yes"), *HI, said("system", "The date has changed.")]
    async with gateway(tmp_path, config=local(dense)) as clients:
        counted = await clients.anthropic.messages.count_tokens(
            model="m", system=system(0), messages=messages
        )
        options = {"max_tokens": 1, "extra_body": {"top_k": 1}}
        first = await clients.message(True, system=system(1), messages=messages, **options)
        second = await clients.message(True, system=system(2), messages=messages + later, **options)
    assert second.usage.cache_read_input_tokens >= first.usage.input_tokens == counted.input_tokens


class Watched:
    """A host, and the last event that was taken from it. Each word is said so many `times`."""

    def __init__(self, host, times=1):
        self.times = times
        self.host, self.count, self.context, self.last = host, host.count, host.context, None

    async def stream(self, request):
        async with aclosing(self.host.stream(request)) as events:
            async for event in events:
                self.last = event
                yield TextDelta(event.text * self.times) if isinstance(event, TextDelta) else event


async def test_a_disconnect_frees_the_slot(tmp_path, dense, streamed):
    async with (
        ModelHost(dense, slots=1) as host,
        gateway(tmp_path, model := Watched(host)) as clients,
    ):
        asking = asyncio.create_task(clients.chat(streamed, max_tokens=8000, **IN_WORDS))
        await eventually(lambda: isinstance(model.last, TextDelta))
        asking.cancel()
        await eventually(lambda: not host.running)
        assert isinstance(model.last, TextDelta)
        assert (await clients.chat(False, **BRIEF)).usage.completion_tokens == 8


async def test_a_reader_that_reads_nothing_holds_no_slot(tmp_path, dense):
    fields = body(max_tokens=200, stream=True, **IN_WORDS)
    async with (
        ModelHost(dense, slots=1) as host,
        gateway(tmp_path, model := Watched(host, times=100_000)) as clients,
        clients.http.stream("POST", PATHS["openai"], json=fields),
    ):
        assert (await ask(host, "Hi")).usage.output_tokens == 8
        assert isinstance(model.last, TextDelta)  # the reader is still far from the end


async def test_what_the_host_refuses_has_a_status_even_in_a_stream(tmp_path, dense):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    long = [said("user", words(600))]
    async with gateway(tmp_path, config=local(dense, context=512)) as clients:
        with pytest.raises(openai.BadRequestError, match="context length is 512"):
            await clients.chat(True, messages=long)
        with pytest.raises(anthropic.BadRequestError, match=r"6\d\d tokens > 512"):
            await clients.message(True, messages=long)
        with pytest.raises(openai.BadRequestError, match="image"):
            await clients.chat(True, messages=[said("user", [image])])


async def test_ignore_eos_and_penalties_reach_the_engine(tmp_path, dense):
    async with gateway(tmp_path, config=local(dense)) as clients:

        async def reply(**fields):
            return await clients.chat(False, **{"max_tokens": 40, **IN_WORDS, **fields})

        bias = dict.fromkeys(IN_WORDS["logit_bias"], 50) | tiny.leaning()["logit_bias"]
        short, long = [
            await reply(logit_bias=bias, extra_body={"ignore_eos": on}) for on in (False, True)
        ]
        plain, penalised = await reply(), await reply(presence_penalty=2, frequency_penalty=2)
    assert (short.usage.completion_tokens, long.usage.completion_tokens) == (1, 40)
    assert plain.choices[0].message.content != penalised.choices[0].message.content


async def test_a_reply_that_the_client_began_is_continued(tmp_path, dense, streamed):
    async with gateway(tmp_path, config=local(dense)) as clients:
        whole = (await clients.chat(False, **BRIEF)).choices[0].message.content
        begun = [*HI, said("assistant", whole[:16])]
        rest = await clients.chat(streamed, messages=begun, **BRIEF | {"max_tokens": 4})
    assert rest.choices[0].message.content == whole[16:]


async def test_reasoning_that_is_sent_back_is_not_read_again(tmp_path):
    template = tiny.THINKING.replace("loop.last and ", "")
    path = tiny.write_model(tmp_path / "m.gguf", template=template)
    async with gateway(tmp_path, config=local(path)) as clients:
        first = await clients.chat(True, max_tokens=50, **IN_WORDS)
        echo = first.choices[0].message.model_dump()
        second = await clients.chat(False, messages=[*HI, echo, *HI], **BRIEF)
    assert (bool(echo["reasoning_content"]), cached(second)) == (True, held(first))


async def test_json_calls_and_answers_stay_warm_as_echoed_even_after_a_restart(tmp_path, smol):
    options = {"tools": [function(**LOOKUP)], "temperature": 0, "max_tokens": 60}
    messages = [said("user", QUESTION)]
    async with gateway(tmp_path, config=local(smol)) as clients:
        first = await clients.chat(True, messages=messages, **options)
        [call] = first.choices[0].message.tool_calls
        result = said("tool", "555-0142") | {"tool_call_id": call.id}
        messages += [first.choices[0].message.model_dump(), result]
        second = await clients.chat(True, messages=messages, **options)
        messages += [said("assistant", second.choices[0].message.content), said("user", "Thanks")]
    async with gateway(tmp_path, config=local(smol)) as clients:
        third = await clients.chat(False, messages=messages, **options | {"max_tokens": 1})
    assert "555-0142" in second.choices[0].message.content
    assert (cached(second), cached(third)) == (held(first), held(second))


async def test_an_oddly_spaced_json_call_stays_warm_as_echoed_after_a_restart(tmp_path, dense):
    spacious = tiny.leaning(
        **{"[": 100, "{": 97, "ĉ": 96, "Ċ": 95, '"': 90, "}": 90, ":": 90, ",": 85, "p": 80}
    )
    options = {"tools": [function("pick", COLOUR)], "tool_choice": "required", **spacious}
    async with gateway(tmp_path, config=local(dense)) as clients:
        first = await clients.chat(False, max_tokens=400, **options)
    echo = first.choices[0].message
    messages = [*HI, echo, said("tool", "Done") | {"tool_call_id": echo.tool_calls[0].id}]
    async with gateway(tmp_path, config=local(dense)) as clients:
        second = await clients.chat(False, messages=messages, max_tokens=1, **options)
    assert first.usage.completion_tokens > 100  # nearly all of it white space
    assert cached(second) >= held(first) - 1  # the engine does not pass on the last token


async def test_a_native_call_stays_warm_as_echoed(tmp_path, smol):
    path = tmp_path / "native.gguf"
    command = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", "--force", smol, path]
    subprocess.run([*command, "--chat-template", tiny.TOOLS], check=True, capture_output=True)

    def done(id):
        return said("user", [{"type": "tool_result", "tool_use_id": id, "content": "Done"}])

    # smol was not trained on this template, and needs an example to space a call as it does.
    use = {"type": "tool_use", "id": "first", "name": "pick", "input": {"colour": "green"}}
    messages = [said("user", "Pick green."), said("assistant", [use]), done("first")]
    messages += [said("assistant", "Done."), said("user", "Pick red. Begin with <tool_call>")]
    options = {"tools": [custom("pick", COLOUR)], "extra_body": {"temperature": 0}}
    async with gateway(tmp_path, config=local(path)) as clients:
        choice = {"type": "tool", "name": "pick"}
        first = await clients.message(True, messages=messages, tool_choice=choice, **options)
        messages += [said("assistant", first.content), done(first.content[-1].id)]
        second = await clients.message(True, messages=messages, max_tokens=1, **options)
    assert first.content[-1].input == {"colour": "red"}
    usage = first.usage
    assert second.usage.cache_read_input_tokens == usage.input_tokens + usage.output_tokens - 1


async def test_an_unmodified_pydantic_ai_agent_uses_its_tool(tmp_path, real):
    def lookup(name: str) -> str:
        """Look up a person's phone number."""
        return {"Ada": "555-0142"}[name]

    async with gateway(tmp_path, real) as clients:
        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=clients.openai))
        agent = Agent(model, tools=[lookup], model_settings={"temperature": 0, "max_tokens": 60})
        result = await agent.run(QUESTION)
    assert "555-0142" in result.output


class Fact(BaseModel):
    true: bool


async def test_both_clients_parse_structured_output(tmp_path, real):
    fields = body(messages=[said("user", "Is water wet?")], extra_body={"temperature": 0})
    async with gateway(tmp_path, real) as clients:
        chat = await clients.openai.chat.completions.parse(**fields, response_format=Fact)
        message = await clients.anthropic.messages.parse(**fields, output_format=Fact)
    assert isinstance(chat.choices[0].message.parsed, Fact)
    assert isinstance(message.parsed_output, Fact)


async def test_a_request_for_no_tokens_warms_the_cache(tmp_path, any_model):
    systems = words(300), words(300, 1)
    async with gateway(tmp_path, config=local(any_model)) as clients:
        warmed = await clients.message(True, system=systems[0], max_tokens=0)
        asked = await clients.message(
            False, system=systems[0], messages=[said("user", "Why?")], max_tokens=1
        )
        prewarmed = await clients.respond(
            True, instructions=systems[1], prompt_cache_options={"prewarm": True}
        )
        responded = await clients.respond(
            False, instructions=systems[1], input="Why?", max_output_tokens=1
        )
    assert (warmed.content, warmed.stop_reason, warmed.usage.output_tokens) == ([], "max_tokens", 0)
    assert (prewarmed.output, prewarmed.status, responded.status) == ([], "completed", "incomplete")
    assert asked.usage.cache_read_input_tokens >= 300
    assert responded.usage.input_tokens_details.cached_tokens >= 300


class InWords:
    """A host that says a few words, for clients that cannot send the settings for that."""

    def __init__(self, host):
        self.host, self.count, self.context = host, host.count, host.context

    def stream(self, request):
        return self.host.stream(replace(request, sampling=Sampling(**BRIEF)))


async def test_an_agents_unstored_conversation_stays_warm(tmp_path, dense):
    config, history = f"{MODEL}[agents.a]", [said("user", words(500))]
    async with ModelHost(dense) as host, gateway(tmp_path, InWords(host), config) as clients:
        first = await clients.respond(False, model="a", input=history, store=False)
        history += [said("assistant", first.output_text), said("user", words(10))]
        second = await clients.respond(False, model="a", input=history, store=False)
    assert "session_id" not in first.hotseat
    assert second.usage.input_tokens_details.cached_tokens >= 500


async def test_a_previous_response_is_warm_after_a_restart(tmp_path, dense):
    replies, previous = [], None
    for streamed, text in ((True, words(500)), (False, words(10))):
        async with ModelHost(dense) as host, gateway(tmp_path, InWords(host)) as clients:
            replies.append(
                await clients.respond(streamed, input=text, previous_response_id=previous)
            )
            previous = replies[-1].id
    first, second = replies
    assert (first.status, first.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert second.usage.input_tokens_details.cached_tokens == held(first)
    assert second.hotseat["evaluated_tokens"] == second.usage.input_tokens - held(first)
