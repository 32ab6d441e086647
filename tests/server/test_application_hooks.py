"""What the server and the command do with validators, and with agents that need `deps`."""

import pytest

import hotseat
from hotseat import Session
from hotseat.testing import ScriptedModel
from tests.support import command, tiny
from tests.support.running import call
from tests.support.serving import serving

pytestmark = pytest.mark.slow

RULES = """
from hotseat import OutputError, ToolContext

def polite(answer):
    if "please" not in answer:
        raise OutputError("it must say please")

def pay(context: ToolContext[int]): ...
def peek(context: ToolContext): ...
"""
CONFIG = """
model = "tiny.gguf"
store = "sessions.db"
agents.checked = {validator = "rules.py:polite"}
agents.needy = {tools = ["rules.py:pay"]}
agents.easy = {tools = ["rules.py:peek"], approve = ["peek"]}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.py").write_text(RULES)
    (tmp_path / "hotseat.toml").write_text(CONFIG)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_client_of_the_gateway_gets_only_the_answer_that_passed(tmp_path, stream):
    body = {"model": "checked", "stream": stream, "messages": [{"role": "user", "content": "Ask"}]}
    models = {"tiny.gguf": ScriptedModel("Scram", "please")}
    async with serving(tmp_path, CONFIG, models=models) as served:
        response = await served.http.post("/v1/chat/completions", json=body)
    assert response.status_code == 200
    assert ("Scram" in response.text, "please" in response.text) == (False, True)


async def test_the_server_and_the_command_reject_an_agent_that_needs_deps(tmp_path):
    body = {"model": "needy", "messages": [{"role": "user", "content": "Pay"}]}
    async with serving(tmp_path, CONFIG, models={"tiny.gguf": ScriptedModel()}) as served:
        response = await served.http.post("/v1/chat/completions", json=body)
    assert (response.status_code, "needs `deps`" in response.text) == (400, True)
    tiny.write_model(tmp_path / "tiny.gguf")
    done = command.hotseat("run", "-a", "needy", "Pay")
    assert (done.returncode, "the tool pay of needy needs `deps`" in done.stderr) == (2, True)


async def test_the_server_does_not_resume_a_turn_that_python_gave_deps(tmp_path):
    async with hotseat.load(models={"tiny.gguf": ScriptedModel(call("peek"))}) as app:
        await app["easy"].run("Peek", session=Session("s", store=app.store), deps=7)
    async with serving(tmp_path, CONFIG, models={"tiny.gguf": ScriptedModel()}) as served:
        response = await served.http.post("/api/runs", json={"session_id": "s", "agent": "easy"})
        assert (response.status_code, "pass `deps=` again" in response.text) == (400, True)
        assert (await served.service.store.latest("s")).status == "paused"
