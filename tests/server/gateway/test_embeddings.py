"""/v1/embeddings, through the official client and as Open WebUI calls it, on the real engine."""

import asyncio
import base64

import numpy as np
import openai
import pytest

from hotseat import ModelHost
from tests.support import tiny
from tests.support.clients import PATHS, body, gateway
from tests.support.talking import eventually
from tests.support.tiny import words

TEXTS = [words(5), words(30, 1), words(2, 2)]
TOKENS = [tiny.TOKENS.index("Ġbax"), tiny.TOKENS.index("<|im_end|>")]


@pytest.fixture
async def clients(tmp_path, embedder, dense):
    config = f"""
        [server]
        aliases = {{ "text-embedding-*" = "e" }}
        tenants = {{ ann = "ANN" }}
        [models.e]
        source = '{embedder}'
        [models.m]
        source = '{dense}'
        [models.far]
        provider = "openai"
        name = "far"
        base_url = "http://far.invalid/v1"
        context = 512
        [agents.helper]
    """
    async with gateway(tmp_path, config=config, environment={"ANN": "anns-key"}) as clients:
        yield clients


async def test_the_official_client_and_open_webui_get_the_hosts_vectors(clients, embedder):
    async with ModelHost(embedder) as host:
        wanted = (await host.embed([*TEXTS, " bax"])).vectors
    create = clients.openai.embeddings.create

    def vectors(reply):
        assert [row.index for row in reply.data] == [*range(len(reply.data))]
        return pytest.approx(np.array([row.embedding for row in reply.data]), abs=1e-3)

    batch = await create(model="text-embedding-3-small", input=TEXTS)  # it asks for base64
    assert (vectors(batch), batch.model) == (wanted[:3], "text-embedding-3-small")
    assert (batch.usage.prompt_tokens, batch.usage.total_tokens) == (40, 40)
    options = {"encoding_format": "float", "dimensions": tiny.WIDTH, "user": "u"}
    assert vectors(await create(model="e", input=TEXTS[0], **options)) == wanted[:1]
    assert vectors(await create(model="e", input=TOKENS)) == wanted[3:]
    assert vectors(await create(model="e", input=[TOKENS, TOKENS])) == wanted[[3, 3]]
    [row] = (await create(model="e", input=" bax", encoding_format="base64")).data
    assert np.frombuffer(base64.b64decode(row.embedding), "<f4") == pytest.approx(
        wanted[3], abs=1e-3
    )

    # It names no format, reads the rows in order, and may add a field and headers of its own.
    headers = {"Authorization": "Bearer anns-key", "X-OpenWebUI-User-Name": "Ann"}
    fields = {"input": TEXTS, "model": "e", "input_type": "query"}
    reply = await clients.http.post("/v1/embeddings", json=fields, headers=headers)
    rows = np.array([row["embedding"] for row in reply.json()["data"]])
    assert rows == pytest.approx(wanted[:3], abs=1e-3)

    listed = {model.id: model.context_length async for model in clients.openai.models.list()}
    assert (listed["e"], listed["helper"]) == (512, None)
    assert embedder.name in (await clients.http.get("/api/cache")).text
    assert (
        'model_loaded{entry="e",model="embedder.gguf"} 1'
        in (await clients.http.get("/metrics")).text
    )


async def test_what_cannot_be_embedded_is_refused_with_the_reason(clients):
    async def refusal(**fields):
        with pytest.raises(openai.APIStatusError) as raised:
            await clients.openai.embeddings.create(**{"model": "e", "input": "a"} | fields)
        return raised.value

    error = await refusal(input=["a", words(600)])
    assert (error.status_code, error.code) == (400, "context_length_exceeded")
    assert "input 1 is 601 tokens, and the model embeds at most 512" in error.message
    for fields, status, message in [
        ({"dimensions": 32}, 400, "`dimensions` is 32, and the vectors of `e` have 64"),
        ({"encoding_format": "int8"}, 400, "encoding_format"),
        ({"input": []}, 400, "has 0 texts"),
        ({"input": ["a"] * 2049}, 400, "from 1 to 2,048"),
        *(({"input": odd}, 400, "should be a text") for odd in (5, [1.5], [True], ["a", 1], {})),
        ({"input": [[9906, 1917]]}, 400, "check_embedding_ctx_length"),
        ({"model": "m"}, 400, "dense.gguf is a chat model"),
        ({"model": "far"}, 400, "runs on another server"),
        ({"model": "helper"}, 400, "is an agent or a team"),
        ({"model": "minilm"}, 404, "no model, agent or team `minilm`"),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, 401, "key"),
    ]:
        error = await refusal(**fields)
        assert (error.status_code, message in error.message) == (status, True), error.message
    assert not clients.served.service.models.hosts["m"].loaded

    for path in PATHS.values():
        reply = await clients.http.post(path, json=body(model="e"))
        assert (reply.status_code, "cannot chat" in reply.text) == (400, True), reply.text
    lost = await clients.http.post("/embeddings", json={})
    assert "base URL ends in /v1" in lost.json()["error"]["message"]


class Endless:
    """An `EmbeddingModel` that never answers."""

    state = "idle"

    async def embed(self, *_):
        self.state = "working"
        try:
            await asyncio.Future()
        finally:
            self.state = "cancelled"

    embedding_info = count_text = embed


async def test_the_work_stops_when_the_client_leaves(tmp_path):
    async with gateway(tmp_path, model := Endless()) as clients:
        call = asyncio.create_task(clients.openai.embeddings.create(model="m", input="a"))
        await eventually(lambda: model.state == "working")
        call.cancel()
        await eventually(lambda: model.state == "cancelled")
