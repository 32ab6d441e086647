"""Refusals, failures, and clients that leave or stall."""

import asyncio
import re
import socket
from urllib.parse import urlsplit

import anthropic
import openai
import pytest

from hotseat import (
    BusyError,
    ContextOverflowError,
    Message,
    ModelFinished,
    ProviderError,
    TextDelta,
)
from hotseat.server.gateway.relay import InProgress, Relay
from hotseat.testing import ScriptedModel
from hotseat.wire.openai.server import ChatWriter
from tests.support.clients import MODEL, PATHS, body, events, gateway
from tests.support.talking import eventually

pytestmark = pytest.mark.slow


class Talker:
    """Says `pieces`, and then does as `then` does."""

    context = 8192

    def __init__(self, pieces, then=lambda: asyncio.sleep(0)):
        self.pieces, self.then = pieces, then
        self.said = self.open = 0

    async def count(self, request):
        return 1

    async def stream(self, request):
        self.open += 1
        try:
            for piece in self.pieces:
                self.said += 1
                yield TextDelta(piece)
                await asyncio.sleep(0)
            await self.then()
            yield ModelFinished(Message("assistant", "".join(self.pieces)))
        finally:
            self.open -= 1


async def test_an_overflow_is_the_error_on_which_each_kind_of_client_compacts(tmp_path, streamed):
    model = ScriptedModel(*[ContextOverflowError(5030, 4096)] * 2)
    async with gateway(tmp_path, model) as clients:
        with pytest.raises(openai.BadRequestError, match="context length is 4096 tokens") as chat:
            await clients.chat(streamed)
        with pytest.raises(anthropic.BadRequestError) as message:
            await clients.message(streamed)
    assert chat.value.code == "context_length_exceeded"
    said = message.value.body["error"]["message"]
    assert said.startswith("prompt is too long: 5030 tokens > 4096 maximum")


@pytest.mark.parametrize("name", ["m", "helper", "crew"])
async def test_a_full_queue_is_429(tmp_path, path, streamed, name):
    async def refuse():
        raise BusyError("too many")

    config = f'{MODEL}[agents.helper]\n[teams.crew]\nagents = ["helper"]'
    async with gateway(tmp_path, Talker([], refuse), config) as clients:
        response = await clients.http.post(path, json=body(model=name, stream=streamed))
    assert (response.status_code, response.headers["retry-after"]) == (429, "1")
    assert response.json()["error"]["type"] == "rate_limit_error"


async def test_a_refusal_before_the_route_has_the_protocols_shape(tmp_path):
    async with gateway(tmp_path, ScriptedModel()) as clients:
        with pytest.raises(openai.AuthenticationError) as chat:
            await clients.openai.with_options(api_key="no").chat.completions.create(**body())
        with pytest.raises(anthropic.AuthenticationError) as listing:
            await clients.anthropic.with_options(api_key="no").models.list()
        with pytest.raises(openai.BadRequestError, match="`n` is not supported"):
            await clients.chat(False, n=2)
    assert chat.value.type == listing.value.body["error"]["type"] == "authentication_error"
    assert listing.value.body["type"] == "error"


async def test_a_client_that_misses_the_routes_is_told_what_to_set(tmp_path):
    async with gateway(tmp_path, ScriptedModel()) as clients:
        url = clients.served.url
        with pytest.raises(openai.NotFoundError, match="base URL ends in /v1"):
            await clients.openai.with_options(base_url=url).chat.completions.create(**body())
        with pytest.raises(anthropic.NotFoundError, match="an Anthropic client's does not"):
            await clients.anthropic.with_options(base_url=f"{url}/v1").messages.create(**body())
        with pytest.raises(openai.NotFoundError, match="base URL ends in /v1"):
            await clients.openai.with_options(base_url=url).responses.create(model="m", input="Hi")
        response = await clients.http.get("/api/run")
    assert response.json() == {"error": "no route /api/run: see /openapi.json"}


async def test_a_fault_before_the_first_word_is_retried_unseen(tmp_path, path):
    with ScriptedModel(ProviderError("lost", transient=True), "Yes") as model:
        async with gateway(tmp_path, model) as clients:
            response = await clients.http.post(path, json=body(stream=True))
    assert ("Yes" in response.text, "lost" in response.text) == (True, False)


@pytest.mark.parametrize("name", ["m", "helper"])
async def test_a_fault_after_the_first_word_ends_the_stream_with_an_error(tmp_path, path, name):
    async def fail():
        raise ProviderError("lost", transient=True)

    async with gateway(tmp_path, Talker(["Half"], fail), f"{MODEL}[agents.helper]") as clients:
        response = await clients.http.post(path, json=body(model=name, stream=True))
    assert "lost" in events(response.text)[-1]["error"]["message"]
    assert response.text.count("Half") == 1
    assert not re.search("DONE|message_stop", response.text)


@pytest.mark.parametrize("name", ["m", "helper"])
@pytest.mark.parametrize("pieces", [[], ["Half"]], ids=["waiting", "speaking"])
async def test_a_disconnect_stops_the_work(tmp_path, streamed, pieces, name):
    model = Talker(pieces, asyncio.Event().wait)
    async with gateway(tmp_path, model, f"{MODEL}[agents.helper]") as clients:
        asking = asyncio.create_task(clients.chat(streamed, model=name))
        await eventually(lambda: model.open and model.said == len(pieces))
        asking.cancel()
        await eventually(lambda: not model.open)


async def test_what_a_stalled_reader_has_not_taken_is_not_piled_up(tmp_path):
    model = Talker(["x" * 100_000] * 2000)
    async with gateway(tmp_path, model) as clients:
        request = clients.http.build_request("POST", PATHS["openai"], json=body(stream=True))
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with socket.create_connection(("127.0.0.1", urlsplit(clients.served.url).port)) as reader:
            reader.sendall(
                f"POST {PATHS['openai']} HTTP/1.1\r\n{head}\r\n".encode() + request.content
            )
            await eventually(lambda: model.said)
            before = 0
            while before != (before := model.said):  # each round trip lets the relay go on
                assert (await clients.http.get("/v1/models")).is_success
            assert model.said < 200
        await eventually(lambda: not model.open)


async def test_a_quiet_stream_is_pinged_and_dropped_once_its_reader_takes_nothing():
    sent, closed, never = [], asyncio.Event(), asyncio.Event()

    async def answer():
        try:
            yield InProgress()
            await never.wait()
        finally:
            closed.set()

    async def send(message):
        sent.append(message.get("body"))
        if sent.count(b": ping\n\n") == 3:
            await never.wait()

    await Relay(answer(), ChatWriter("m"), stream=True, ping_interval=0, send_timeout=0.01)(
        {}, never.wait, send
    )
    assert (sent[2:], closed.is_set()) == ([b": ping\n\n"] * 3, True)


async def test_200_streams_at_once_all_finish(tmp_path):
    everyone = asyncio.Barrier(200)
    async with gateway(tmp_path, Talker(["a", "b"], everyone.wait)) as clients:
        asks = (clients.http.post(PATHS["openai"], json=body(stream=True)) for _ in range(200))
        responses = await asyncio.gather(*asks)
    assert all(response.text.endswith("data: [DONE]\n\n") for response in responses)
