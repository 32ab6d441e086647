"""The models that Ollama, LM Studio and Hugging Face's own client have put on a machine."""

import hashlib
import json
import shutil

import pytest

from hotseat import EngineError, InputError, Message, ModelHost
from hotseat.weights.hub import HubDownloader
from tests.support import tiny_parts
from tests.support.command import hotseat
from tests.support.talking import ask


@pytest.fixture
def user(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf"))
    return tmp_path


def ollama_pull(user, name, **parts):
    layers = []
    for part, data in parts.items():
        digest = hashlib.sha256(data).hexdigest()
        put(user / f"ollama/blobs/sha256-{digest}", data)
        layers.append(
            {"mediaType": f"application/vnd.ollama.image.{part}", "digest": f"sha256:{digest}"}
        )
    put(user / "ollama/manifests" / name, json.dumps({"layers": layers}).encode())


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def test_other_programs_models_are_listed_by_names_that_load_and_are_never_deleted(
    user, dense, hub
):
    weights = dense.read_bytes()
    ollama_pull(user, "registry.ollama.ai/library/tiny/latest", model=weights, template=b"{{ . }}")
    ollama_pull(user, "hf.co/acme/Tiny-GGUF/Q4_K_M", model=weights)
    put(user / "ollama/manifests/registry.ollama.ai/library/torn/latest", b'{"layers": [{')
    studio = put(user / ".lmstudio/models/acme/tiny/tiny.gguf", weights)
    put(studio.with_name("mmproj-tiny.gguf"), b"")
    moved = put(user / "big disk/acme/other/other.gguf", weights)
    put(
        user / ".lmstudio/settings.json",
        json.dumps({"downloadsFolder": str(user / "big disk")}).encode(),
    )
    hub.repos["acme/tiny"] = {"tiny-Q8_0.gguf": weights}
    cached = HubDownloader(hub.url, user / "hf").fetch(
        "acme/tiny", "tiny-Q8_0.gguf", lambda *_: None
    )

    listing = hotseat("models").stdout.partition("--model:\n")[2]
    sources = [line.rpartition("  ")[2] for line in listing.splitlines()]
    names = ["ollama:hf.co/acme/tiny-gguf:q4_k_m", "ollama:tiny:latest"]
    assert sources == [*names, *map(str, (studio, moved, cached))]
    assert hotseat("explain", "--model", sources[0]).returncode == 0
    for source in (sources[1], sources[2]):
        assert hotseat("models", "remove", source).returncode == 2
    assert hotseat("models").stdout.endswith(listing)


async def test_an_ollama_model_runs_in_place_with_its_projector(user, dense, home):
    projector = tiny_parts.write_projector(user / "projector.gguf").read_bytes()
    ollama_pull(
        user,
        "registry.ollama.ai/library/eyes/latest",
        model=dense.read_bytes(),
        projector=projector,
    )
    async with ModelHost("ollama:Eyes", projector="ollama:eyes:latest") as host:
        reply = await ask(host, Message("user", "?", images=(tiny_parts.image((9, 9, 9)),)))
    assert reply.usage.input_tokens > tiny_parts.IMAGE_TOKENS
    assert not list(home.rglob("*.gguf"))


async def test_an_ollama_model_that_cannot_be_used_gets_an_explanation(user, dense):
    alien = dense.read_bytes().replace(b"llama", b"alien")
    ollama_pull(user, "registry.ollama.ai/library/alien/8b", model=alien)
    with pytest.raises(EngineError, match=r"architecture: 'alien'.*engine of its own.*hf:OWNER"):
        await ModelHost("ollama:alien:8b").open()
    with pytest.raises(InputError, match="did you mean `ollama:alien:8b`"):
        await ModelHost("ollama:alien").open()
    with pytest.raises(InputError, match="has no projector"):
        await ModelHost(dense, projector="ollama:alien:8b").open()
    shutil.rmtree(user / "ollama")
    with pytest.raises(InputError, match="Ollama has not pulled"):
        await ModelHost("ollama:alien:8b").open()


async def test_a_projector_and_a_draft_are_fetched_like_a_model(hub, dense, tmp_path):
    projector = tiny_parts.write_projector(tmp_path / "projector.gguf").read_bytes()
    hub.repos["acme/eyes"] = {"eyes-F16.gguf": dense.read_bytes(), "mmproj-F16.gguf": projector}
    hub.repos["acme/eyes"] |= {"mmproj-BF16.gguf": b"other"}
    hub.repos["acme/small"] = {"small.gguf": dense.read_bytes()}
    sources = {"source": "hf:acme/eyes", "projector": "hf:acme/eyes", "draft": "hf:acme/small"}
    for _ in range(2):
        async with ModelHost(**sources, downloader=HubDownloader(hub.url, tmp_path / "hf")) as host:
            assert (await ask(host, "hello")).usage.output_tokens == 8
    assert sorted(hub.downloads) == ["eyes-F16.gguf", "mmproj-F16.gguf", "small.gguf"]
