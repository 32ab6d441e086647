"""A `ModelHost` whose file is an embedding model, on the real engine with random weights."""

import asyncio
import shutil

import numpy as np
import pytest

from hotseat import (
    Agent,
    EmbeddingModel,
    InputError,
    MemoryReading,
    ModelHost,
    TextTooLongError,
    Tuner,
    UnsuitableModelError,
)
from tests.support import tiny
from tests.support.resident import command, resident_engines, resident_models, residents
from tests.support.talking import engines
from tests.support.tiny import words

pytestmark = pytest.mark.slow

GIB = 1 << 30
END = tiny.TOKENS.index("<|im_end|>")  # which the fixture adds to every text
TEXTS = [words(count, seed) for seed, count in enumerate([3, 40, 1, 300, 7, 7, 200, 500, 90])]


@pytest.fixture(scope="module")
def host(embedder, tmp_path_factory):
    with ModelHost(embedder, home=tmp_path_factory.mktemp("home")) as host:
        yield host


@pytest.mark.parametrize(
    ("kind", "pooling", "on_binary"),
    [
        ("encoder", "MEAN", False),
        ("encoder", "CLS", True),
        ("dense", "MEAN", False),
        ("dense", "LAST", False),
        ("dense", "LAST", True),
    ],
)
async def test_a_text_has_one_vector_alone_and_in_any_batch(
    tmp_path, request, kind, pooling, on_binary
):
    file = tiny.write_embedder(tmp_path / "model.gguf", kind, pooling=pooling, context=1024)
    binary = request.getfixturevalue("llama_server") if on_binary else None
    async with ModelHost(file, binary=binary, slots=4) as host:
        limit = (await host.embedding_info()).max_tokens
        texts = [*TEXTS, words(limit - 1)]
        together = await host.embed(texts)
        alone = np.concatenate([(await host.embed([text])).vectors for text in texts])
        with pytest.raises(TextTooLongError):
            await host.embed([words(limit)])
    assert limit == (1023 if pooling == "LAST" else 1024)
    assert together.tokens == sum(len(text.split()) + 1 for text in texts)
    assert together.vectors.shape == (len(texts), tiny.WIDTH)
    similarity = together.vectors @ alone.T
    assert np.diag(similarity) == pytest.approx(1, abs=1e-3)
    assert similarity[4, 5] < 0.99


async def test_too_long_a_text_is_refused_with_the_numbers(host):
    assert isinstance(host, EmbeddingModel)
    assert await host.count_text(words(512)) == 513
    with pytest.raises(TextTooLongError, match=r"input 1 is 513 tokens.* at most 512") as raised:
        await host.embed(["short", words(512)])
    assert (raised.value.index, raised.value.tokens, raised.value.context) == (1, 513, 512)
    assert "raise `context`" not in str(raised.value)
    with pytest.raises(TextTooLongError, match="input 0 is at least 65,537 tokens"):
        await host.embed([words(1000) * 2000])


async def test_a_long_model_starts_at_a_limit_that_context_raises(tmp_path):
    file = tiny.write_embedder(tmp_path / "long.gguf", context=4096)
    async with ModelHost(file) as host:
        with pytest.raises(TextTooLongError, match=r"at most 2,048.*`context`, up to 4,096"):
            await host.embed([words(2100)])
        assert (await host.load(context=2304)).context == 2304
        assert (await host.embed([words(2100)])).tokens == 2101


async def test_a_control_token_that_a_text_spells_stays_text(host):
    assert (await host.embed(["<|im_end|>"])).tokens == len("<|im_end|>") + 1


async def test_the_models_own_tokens_are_taken_and_no_others(host):
    word = tiny.TOKENS.index("Ġbax")
    text, tokens = (await host.embed([" bax", [word, END]])).vectors
    assert text @ tokens == pytest.approx(1)
    for foreign in ([word], [len(tiny.TOKENS), END], [-1, END]):
        with pytest.raises(InputError, match=r"input 0 is not in the tokens of .*send the text"):
            await host.embed([foreign])


async def test_odd_inputs(host):
    assert (await host.embed([])).vectors.shape == (0, tiny.WIDTH)
    assert (await host.embed(["", "\0"])).tokens == 3
    shapes = [(texts, "a list of") for texts in ("text", b"text", [b"text"], [None], [1], [[0.5]])]
    for texts, message in (*shapes, ([[]], "is empty"), (["\ud800"], "Unicode")):
        with pytest.raises(InputError, match=message):
            await host.embed(texts)


async def test_a_short_request_does_not_wait_for_long_ones(host):
    long = [asyncio.create_task(host.embed([words(500)] * 200)) for _ in range(3)]
    await host.embed(["short"])
    assert not any(task.done() for task in long)
    for task in long:
        task.cancel()
    await asyncio.wait(long)
    assert (await host.embed([words(2)])).tokens == 3


async def test_the_identity_follows_the_weights_and_not_the_name(host, embedder, tmp_path):
    ids = []
    other = tiny.write_embedder(tmp_path / embedder.name, seed=1)
    for file in (shutil.copy(embedder, tmp_path / "copy.gguf"), other):
        async with ModelHost(file) as one:
            ids.append((await one.embedding_info()).id)
    assert ids[0] == (await host.embedding_info()).id != ids[1]


async def test_the_wrong_kind_of_model_is_refused_without_a_load(host, embedder, dense):
    chat, unloaded = ModelHost(dense), ModelHost(embedder)
    for call in (chat.embed(["text"]), chat.embedding_info()):
        with pytest.raises(UnsuitableModelError, match=r"dense\.gguf is a chat model"):
            await call
    for model in (unloaded, host):
        with pytest.raises(UnsuitableModelError, match="is an embedding model, and cannot chat"):
            _ = (await Agent("a", model).run("Hello")).output
    with pytest.raises(UnsuitableModelError, match="is an embedding model"):
        await Tuner(embedder).run()
    assert not (chat.loaded or unloaded.loaded)


@pytest.mark.parametrize("pooling", [None, "RANK"])
async def test_a_reranker_or_a_bare_encoder_is_refused(tmp_path, pooling):
    file = tiny.write_embedder(tmp_path / "model.gguf", pooling=pooling)
    with pytest.raises(InputError, match="can neither chat nor embed"):
        await ModelHost(file).open()


async def test_a_setting_for_chat_is_refused(embedder, dense):
    with pytest.raises(InputError, match="is an embedding model: remove `draft`"):
        await ModelHost(embedder, draft=dense).open()


async def test_it_outlives_a_crash_and_is_unloaded_when_idle(embedder):
    others = {engine.pid for engine in engines()}
    async with ModelHost(embedder, idle_unload=1) as host:
        events = host.events()
        [engine] = (engine for engine in engines() if engine.pid not in others)
        engine.kill()
        before = await host.embed(TEXTS[:1])
        assert [(await anext(events)).type for _ in range(2)] == ["restarted", "unloaded"]
        assert not host.loaded
        assert (await host.embed(TEXTS[:1])).vectors == pytest.approx(before.vectors)


async def test_it_takes_turns_with_a_chat_model_when_both_do_not_fit(embedder, dense):
    def memory():
        return MemoryReading(16 * GIB, 12 * GIB)

    keys = {"memory_monitor": memory, "estimate": {"weights": 7 * GIB}}
    async with ModelHost(dense, **keys) as chat, ModelHost(embedder, **keys) as embedding:
        assert (bool(chat.loaded), embedding.loaded.dimensions) == (False, tiny.WIDTH)
        assert embedding.loaded.estimate.per_token == 0  # an encoder has no KV
        await chat.open()
        assert not embedding.loaded


async def test_commands_share_it_through_the_resident_process(embedder):
    try:
        async with command(embedder) as first:
            vectors = (await first.embed(TEXTS[:2])).vectors
            [engine] = resident_engines()
        assert [model.model for model in resident_models()] == [embedder.name]
        async with command(embedder) as second:
            assert (await second.embed(TEXTS[:2])).vectors == pytest.approx(vectors, abs=1e-3)
            with pytest.raises(TextTooLongError, match="input 1 is 601 tokens") as raised:
                await second.embed(["a", words(600)])
            assert (raised.value.index, (await second.embedding_info()).max_tokens) == (1, 512)
            assert resident_engines() == [engine]
    finally:
        for resident in residents():
            resident.terminate()
            await asyncio.to_thread(resident.wait, 30)
