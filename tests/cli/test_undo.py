"""`sessions diff`, `undo` and `redo`, and the same in `chat`."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import remote
from tests.support.command import COMMAND, hotseat
from tests.support.remote import openai_reply

pytestmark = pytest.mark.slow

CONFIG = """
workspace = "project"
[models.m]
provider = "openai"
base_url = "{url}"
name = "m"
context = 8192
[agents.coder]
tools = ["shell"]
allow = ["shell"]
[teams.fix]
mode = "ralph"
agents = ["coder"]
rounds = 2
tasks = [{{id = "tests", check = "cat a; false"}}]
"""


@pytest.fixture
def will_run(tmp_path, monkeypatch):
    """Have the model run one command in each of its next turns."""

    def will_run(*commands):
        for command in commands:
            calls = [("c", "shell", {"command": command})]
            provider.play(openai_reply(calls=calls), openai_reply("Done"))

    monkeypatch.chdir(tmp_path)
    Path("project").mkdir()
    Path("project/a").write_bytes(b"caf\xe9\r\n")
    with remote.serving() as provider:
        Path("hotseat.toml").write_text(CONFIG.format(url=provider.url))
        yield will_run


def test_a_pipe_gets_the_exact_patch_and_a_conflict_stops_an_undo(will_run):
    will_run("echo its | tee a > b")
    hotseat("run", "-a", "coder", "--session", "s", "Go")
    patch = subprocess.check_output([*COMMAND, "sessions", "diff", "s"])
    assert b"\n-caf\xe9\r\n+its\n" in patch
    Path("project/b").write_text("mine")
    refused = hotseat("sessions", "undo", "s")
    assert (refused.returncode, Path("project/a").read_text()) == (1, "its\n")
    assert "'b': it has been changed since" in refused.stderr
    kept = hotseat("sessions", "undo", "s", "--on-conflict", "keep")
    assert kept.stderr.splitlines()[:2] == ["Put back a", "Left b (it has been changed since)"]
    assert Path("project/a").read_bytes() == b"caf\xe9\r\n"
    assert hotseat("sessions", "redo", "s").returncode == 0
    assert hotseat("sessions", "diff", "s", "--names").stdout == "M\ta\nA\tb\n"


def test_chat_shows_and_undoes_a_turn(will_run):
    will_run("echo 1 > a", "echo 2 > a")
    done = hotseat(
        "chat", "-a", "coder", stdin="One\nTwo\n/diff 2\n/undo\n/redo\n/undo 1\n/undo x\n"
    )
    assert "\n-1\n+2\n" in done.stdout
    assert (done.returncode, "write /diff [TURN]" in done.stderr) == (2, True)
    assert Path("project/a").read_text() == "1\n"


def test_show_and_export_have_a_failed_runs_report_whose_command_restores_the_best(will_run):
    will_run("echo 1 failed, 2 passed > a", "echo 3 failed > a")
    assert hotseat("run", "-a", "fix", "--session", "night", "Go").returncode == 4
    for verb in ("show", "export"):
        text = hotseat("sessions", verb, "night").stdout
        parts = ["- [ ] tests", "exit code 1\n3 failed", "The best was iteration 1", "+3 failed"]
        assert [part for part in parts if part not in text] == []
    [command] = re.findall("^hotseat (sessions undo .*)", text, re.MULTILINE)
    assert hotseat(*shlex.split(command)).returncode == 0
    assert Path("project/a").read_text() == "1 failed, 2 passed\n"
