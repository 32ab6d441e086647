"""`hotseat health`, and what the terminal says of a failing model."""

import json
import os
import subprocess
import sys

from hotseat import Agent, ModelHost, TextDelta
from hotseat.cli.ui.progress import ProgressBar
from hotseat.cli.ui.render import EventRenderer
from hotseat.core.errors import ProviderError
from hotseat.core.events import ModelRetried, ModelSwitched
from hotseat.testing import ScriptedModel
from tests.support.running import call, outcome_of

BUSY = ProviderError("status 503", transient=True)
FAILING = """
from hotseat import Agent
from hotseat.core.errors import ProviderError
from hotseat.testing import ScriptedModel

model = ScriptedModel(ProviderError("status 401"))
print(Agent("a", model).run_sync("Go").finish_reason, flush=True)
input()
"""


def health(*flags, python=()):
    command = [sys.executable, *python, "-m", "hotseat", "health", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def report():
    done = health("--json")
    return done.returncode, json.loads(done.stdout)


def test_with_nothing_running_it_is_idle_writes_nothing_and_imports_nothing_heavy(home):
    done = health(python=["-X", "importtime"])
    assert (done.returncode, done.stdout.split(":")[0]) == (0, "idle")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert not imported & {"xllamacpp", "numpy", "httpx2", "sqlalchemy", "pydantic", "mcp"}
    assert not home.exists()


async def test_a_running_engine_is_healthy(dense):
    engine = {"model": "dense.gguf", "state": "running", "restarts": 0, "cause": None}
    async with ModelHost(dense):
        engines = [{"pid": os.getpid(), **engine}]
        assert report() == (
            0,
            {
                "verdict": "healthy",
                "engines": engines,
                "breakers": [],
                "residents": [],
                "memory_files": 0,
            },
        )


async def test_an_open_breaker_is_unhealthy_until_its_model_answers():
    agent = Agent("a", ScriptedModel(*[BUSY] * 4, "Back"), retry_delay=0)
    await agent.run("Go")
    code, found = report()
    assert (code, found["verdict"]) == (1, "unhealthy")
    [breaker] = found["breakers"]
    assert (breaker["scope"], breaker["state"], breaker["failures"]) == ("global", "open", 4)
    assert "status 503" in health().stdout
    await agent.run("Go")
    assert report() == (
        0,
        {"verdict": "idle", "engines": [], "breakers": [], "residents": [], "memory_files": 0},
    )


def test_what_a_killed_process_published_is_ignored_and_deleted(home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FAILING], **pipes) as other:
        assert other.stdout.readline() == "failed\n"
        assert [breaker["pid"] for breaker in report()[1]["breakers"]] == [other.pid]
        other.kill()
    assert report()[1]["verdict"] == "idle"
    assert not list((home / "status").iterdir())


async def test_a_home_that_cannot_be_written_stops_neither_a_run_nor_the_command(home):
    home.write_text("not a folder")
    assert (await Agent("a", ScriptedModel(BUSY, "Yes"), retry_delay=0).run("Go")).output == "Yes"
    assert report()[1]["verdict"] == "idle"


def test_the_terminal_names_each_setback_and_says_when_a_reply_starts_over(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    view = EventRenderer(ProgressBar())
    view.show(ModelRetried("main", "status 503", 1, 0.5))
    view.show(TextDelta("Half"))
    view.show(ModelSwitched("main", "status 401", "spare", discard=True))
    view.show(TextDelta("Whole"))
    shown = capsys.readouterr()
    assert shown.out == "Half\nWhole"
    assert shown.err.splitlines() == [
        "Retrying main in 0.5 s: status 503",
        "Switching from main to spare: status 401",
        "Discard the unfinished reply: it starts over.",
    ]


async def test_indexed_notes_are_counted(tmp_path):
    for title in ("one", "two"):
        await outcome_of(call("remember", title=title, text="text"), memory=tmp_path / "notes")
    assert report()[1]["memory_files"] == 2
