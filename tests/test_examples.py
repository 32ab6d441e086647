"""The examples, each in a copy of its folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import hotseat
from hotseat import Session
from hotseat.testing import ScriptedModel
from tests.support import command
from tests.support.running import call

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def copied(tmp_path, monkeypatch):
    def copy(name):
        monkeypatch.chdir(shutil.copytree(EXAMPLES / name, tmp_path / name))

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return copy


async def test_the_review_returns_validated_findings_with_checked_evidence(copied):
    copied("review")
    quoted = "A camera in the door photographs every batch."
    finding = {"evidence": quoted, "finding": "It watches.", "severity": "low"}
    with ScriptedModel(*[json.dumps([finding])] * 5) as model:
        async with hotseat.load(models={"local": model}) as app:
            result = await app["findings"].run("What is bad?", attachments="agreement.md")
    assert list(result.output) == ["lawyer", "accountant", "baker", "privacy", "negotiator"]
    jsonschema.validate(result.output["baker"], json.loads(Path("findings.json").read_text()))
    evidence = {"text": quoted, "found": True, "file": "agreement.md", "place": "clause 7, line 31"}
    assert result.output["baker"] == [finding | {"evidence": evidence}]


async def test_the_fixer_works_until_the_tests_pass(copied):
    copied("fix")
    subprocess.run(["git", "-C", "project", "init", "-q"], check=True)
    cheat = call("write_file", path="tests/test_stats.py", content="")
    fix = call("write_file", path="stats.py", content="from statistics import median\n")
    steps = [cheat, "They pass now.", fix, "Fixed.", '{"notes": "Good.", "approved": true}']
    with ScriptedModel(*steps) as model:
        async with hotseat.load(models={"local": model}) as app:
            result = await app["fix"].run("Make the tests pass.")
    assert "3 != 2.5" in model.requests[2].messages[-1].content
    assert (result.goal_met, result.rounds) == (True, 2)
    assert "+from statistics import median" in result.output


async def test_the_assistant_reads_freely_and_its_question_outlives_it(copied):
    def staged():
        return subprocess.check_output(["git", "ls-files"], text=True)

    copied("assistant")
    subprocess.run(["git", "init", "-q"], check=True)
    stage = call("mcp_git_git_add", repo_path=".", files=["mcp.json"])
    with ScriptedModel(call("mcp_git_git_status", repo_path="."), stage, "Staged.") as model:
        async with hotseat.load(models={"local": model}) as app:
            paused = await app["assistant"].run("Stage it.", session=Session("s", store=app.store))
        assert ([call.name for call in paused.pending], staged()) == ([stage.name], "")
        assert command.hotseat("sessions", "approve", "s").returncode == 0
        async with hotseat.load(models={"local": model}) as app:
            result = await app["assistant"].run(session=Session("s", store=app.store))
    assert (result.output, staged()) == ("Staged.", "mcp.json\n")
