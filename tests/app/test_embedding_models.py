"""An embedding model among a configuration's [models]."""

import pytest

from hotseat.app.config import Config
from hotseat.app.doctor import examine
from hotseat.core.model import ignore_progress
from hotseat.weights.sources import DEFAULT_SOURCE
from tests.support.serving import serve_command


def configured(folder, rest="", **sources):
    entries = (f"[models.{name}]\nsource = '{source}'\n" for name, source in sources.items())
    (file := folder / "hotseat.toml").write_text("".join(entries) + rest)
    return file


def test_it_is_never_the_default_model(tmp_path, embedder, dense):
    (tmp_path / "chat.gguf").symlink_to(embedder)
    (tmp_path / "folder/1_Pooling").mkdir(parents=True)
    (tmp_path / "folder/1_Pooling/config.json").touch()
    sources = {"a": "chat.gguf", "b": "MiniLM", "c": "folder"}
    for _ in ("reading the header", "remembering it"):
        config = Config.read(configured(tmp_path, **sources, embed=dense))
        assert (config.default_model, config.model_names) == ("embed", ["embed", "a", "b", "c"])

    alone = Config.read(configured(tmp_path, **sources))
    assert (alone.default_model, alone.model_names) == (DEFAULT_SOURCE, ["a", "b", "c"])


@pytest.mark.parametrize(("agents", "status"), [("", "ok"), ('[agents.a]\nmodel = "e"', "fault")])
async def test_the_doctor_checks_it_as_what_it_is(tmp_path, embedder, agents, status):
    file = configured(tmp_path, agents, e=embedder)
    findings = [one async for one in examine(Config.read(file), file, ignore_progress)]
    ours = {one.subject: one.status for one in findings if one.subject.startswith("e")}
    assert ours == {"e engine": "ok", "e memory": "ok", "e embeddings": status}


async def test_a_chat_model_that_is_named_to_embed_stays_the_default_and_is_a_fault(
    tmp_path, dense
):
    file = configured(tmp_path, "[agents.a]\nembedding_model = 'm'", m=dense)
    config = Config.read(file)
    faults = [one async for one in examine(config, file, ignore_progress) if one.status == "fault"]
    assert (config.default_model, [one.subject for one in faults]) == ("m", ["m embeddings"])


def test_a_server_with_no_chat_model_downloads_none(tmp_path, embedder, monkeypatch, hub):
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    with serve_command("--config", configured(tmp_path, e=embedder)) as server:
        reply = server.http.post("/v1/embeddings", json={"model": "e", "input": "a"})
        listed = server.http.get("/v1/models").json()["data"]
    assert (reply.status_code, [model["id"] for model in listed], hub.requests) == (200, ["e"], [])
