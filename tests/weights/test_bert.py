"""An imported embedding model must give the vectors that sentence-transformers does."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gguf import PoolingType
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from hotseat import InputError, ModelHost
from hotseat.core.home import Home
from hotseat.weights.library import Library

pytestmark = pytest.mark.slow

# From sentence-transformers 6.3.0 and all-MiniLM-L6-v2: each text's number of tokens, and the first
# 48 of `encode(text)`, in thousandths.
REFERENCE = Path(__file__).with_name("minilm.jsonl")
ROWS = [json.loads(line) for line in REFERENCE.read_text("utf-8").splitlines()]
TEXTS = [row["text"] for row in ROWS]
POOLING = "1_Pooling/config.json"


@pytest.fixture(scope="session")
def minilm(tmp_path_factory):
    """The imported model. Its 90 MB are downloaded once, into the Hugging Face cache."""
    return Library(Home(tmp_path_factory.mktemp("minilm"))).get("minilm").files[0]


@pytest.fixture
def folder(tmp_path, minilm):
    """The model's checkpoint, without its weights."""
    source = Path(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "config.json")).parent
    return shutil.copytree(
        source, tmp_path / "bert", ignore=shutil.ignore_patterns("*.safetensors")
    )


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes))


def add_weights(folder, vocabulary):
    """Give a checkpoint the model's first layer, and the first rows of its vocabulary."""
    weights = load_file(
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    )
    kept = {k: v for k, v in weights.items() if ".layer." not in k or ".layer.0." in k}
    table = "embeddings.word_embeddings.weight"
    save_file(kept | {table: kept[table][:vocabulary]}, folder / "model.safetensors")
    edit(folder / "config.json", num_hidden_layers=1, vocab_size=vocabulary)


@pytest.mark.parametrize("on_binary", [False, True])
async def test_the_vectors_are_those_of_the_reference(minilm, request, on_binary):
    binary = request.getfixturevalue("llama_server") if on_binary else None
    async with ModelHost(minilm, binary=binary) as host:
        assert [await host.count_text(text) for text in TEXTS] == [row["tokens"] for row in ROWS]
        vectors = (await host.embed(TEXTS)).vectors
        info, need = await host.embedding_info(), host.loaded.estimate
    assert (info.dimensions, info.max_tokens) == (384, 512)
    wanted = np.array([row["vector"] for row in ROWS]) / 1000
    assert vectors[:, :48] == pytest.approx(wanted, abs=0.008)  # they spread by 0.05
    assert need.buffers > (256 << 20) + 512 * 30522 * 4  # the engine has room for unused logits


async def test_a_unigram_tokenizer_splits_as_its_own_library_does(folder):
    repo = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    tokenizer = json.loads(Path(hf_hub_download(repo, "tokenizer.json")).read_text("utf-8"))
    del tokenizer["model"]["vocab"][20_000:], tokenizer["added_tokens"][4:]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    add_weights(folder, 20_000)
    theirs = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    async with ModelHost(folder) as host:
        for text in TEXTS:
            ours, wanted = (await host.embed([text, theirs.encode(text).ids])).vectors
            assert ours == pytest.approx(wanted, abs=1e-3), text


def test_the_pooling_is_the_checkpoints_own(folder, home):
    add_weights(folder, 30522)
    assert Library(Home(home)).get(folder).get("pooling_type") == PoolingType.MEAN
    (folder / POOLING).write_text('{"pooling_mode": "cls"}')  # as newer versions write it
    assert Library(Home(home)).get(folder).get("pooling_type") == PoolingType.CLS


def add_module(folder):
    modules = json.loads((folder / "modules.json").read_text())
    dense = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}
    (folder / "modules.json").write_text(json.dumps([*modules, dense]))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: (f / "modules.json").unlink(), "no sentence-transformers model"),
        (add_module, "its modules are Transformer, Pooling, Normalize, Dense"),
        (lambda f: edit(f / POOLING, pooling_mode_max_tokens=True), "its pooling is"),
        (lambda f: edit(f / "config.json", hidden_act="relu"), "activation is `relu`"),
        (lambda f: edit(f / "config.json", position_embedding_type="relative_key"), "positions"),
        (lambda f: edit(f / "tokenizer.json", normalizer=None), "neither uncased WordPiece"),
        (lambda f: edit(f / "tokenizer.json", post_processor=None), "two special tokens"),
        (
            lambda f: edit(f / "config_sentence_transformers.json", default_prompt_name="query"),
            "puts a prompt before each text",
        ),
    ],
)
def test_what_cannot_be_imported_faithfully_is_refused(folder, home, spoil, cause):
    spoil(folder)
    with pytest.raises(InputError, match=cause):
        Library(Home(home)).get(folder)
