"""Remote models in hotseat.toml and on the command line."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest

import hotseat
from hotseat import Attachment, InputError, Message
from hotseat.prompt.layout import request_messages, task_message
from tests.support.remote import Plain, openai_reply
from tests.test_docs import run_python

pytestmark = pytest.mark.slow

ENTRY = """
[models.far]
provider = "openai"
base_url = "http://127.0.0.1:1/v1"
name = "m"
api_key_env = "TEST_KEY"
context = 8192
"""
PNG = b"\x89PNG\r\n\x1a\n\0\0"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments):
    program = [sys.executable, "-m", "hotseat", *arguments]
    return subprocess.run(program, input="", capture_output=True, text=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('base_url = "http://127.0.0.1:1/v1"', "", "models.far.base_url: Field required"),
        ('provider = "openai"', "", "models.far.provider: Field required"),
        ("http://", "", "base_url: should be a URL"),
        ("http://", "http://me:hunter2@", "may hold no password"),
        (":1/", ":port/", "base_url"),
        ("TEST_KEY", "sk-hunter2", "not the key itself"),
        ('_env = "TEST_KEY"', ' = "hunter2"', "did you mean `api_key_env`"),
        ("context = 8192", 'cache = "none"', "unknown key `cache`"),
        ('"openai"', '"nobody"', "provider `nobody` is not"),
    ],
)
def test_a_mistake_is_named_and_a_secret_is_not(old, new, message):
    Path("hotseat.toml").write_text(ENTRY.replace(old, new) + "[agents.a]")
    with pytest.raises(InputError, match=message) as raised:
        hotseat.load()
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("provider", "kind"),
    [("OpenAI", "OpenAIModel"), ("anthropic", "AnthropicModel"), ("ollama", "PydanticAIModel")],
)
def test_agents_share_the_model_that_an_entry_names(provider, kind):
    Path("hotseat.toml").write_text(ENTRY.replace("openai", provider) + "[agents.a]\n[agents.b]")
    with hotseat.load() as app:
        assert app["a"].model is app["b"].model
        assert type(app["a"].model).__name__ == kind


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (PNG, "png"),
        (b"\xff\xd8\xff\xe0", "jpeg"),
        (b"GIF89a\1\0", "gif"),
        (b"RIFF\n\0\0\0WEBP", "webp"),
    ],
)
def test_an_image_is_known_by_its_content_and_survives_joining(data, kind):
    Path("picture").write_bytes(data)
    asked = task_message("What?", [Attachment.read("picture")])
    [message] = request_messages("", [asked, Message("user", "Well?")])
    [image] = message.images
    assert (image.media_type, base64.b64decode(image.data)) == (f"image/{kind}", data)


@pytest.mark.parametrize("api", ["anthropic"])
def test_the_command_runs_and_resumes_on_a_remote_model(api, server, reply, key, home):
    entry = ENTRY.replace("openai", api).replace("http://127.0.0.1:1/v1", server.url)
    Path("hotseat.toml").write_text('[models.near]\nsource = "absent.gguf"\n' + entry)
    Path("a.png").write_bytes(PNG)
    server.play(reply("A cat", reasoning="Hmm"), reply("Black"), Plain(401, f"Bad key {key}"))
    run = ["run", "--model", "far", "--session", "s"]
    assert command(*run, "What?", "--file", "a.png", "--detach").returncode == 0
    assert "A cat" in command("sessions", "show", "s", "--wait").stdout
    assert command(*run, "Colour?").stdout.strip() == "Black"
    asked, replied, _ = (turn["content"] for turn in server.bodies[1]["messages"])
    assert base64.b64decode(asked[0]["source"]["data"]) == PNG
    assert replied[0]["signature"] == "sealed"

    refused = command(*run, "More?", "--json")
    assert refused.returncode == 1
    assert "answered 401" in json.loads(refused.stdout.splitlines()[-1])["error"]
    stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert key.encode() not in stored + (refused.stdout + refused.stderr).encode()


async def test_the_example_on_the_page_runs(server):
    Path("photo.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    server.play(openai_reply("A cat"))
    names = await run_python("providers", {"http://127.0.0.1:8080/v1": server.url})
    assert names["result"].output == "A cat"
    assert "data:image/jpeg;base64," in json.dumps(server.bodies)
