"""What the command writes and exits with, and whose sessions it acts on."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import remote
from tests.support.command import COMMAND, hotseat
from tests.support.remote import CUT, Plain, openai_reply

pytestmark = pytest.mark.slow

CONFIG = """
[models.m]
provider = "openai"
base_url = "{url}"
name = "m"
context = 8192
[agents]
a = {{retry_delay = 0}}
b = {{}}
looker = {{tools = ["list_files"]}}
writer = {{tools = ["write_file"], approve = ["write_file"]}}
[teams.pair]
mode = "round_robin"
agents = ["a", "b"]
"""
EXACT = "één\r\ntwee\x0c\x1b[0m 漢字\n"


@pytest.fixture(autouse=True)
def provider(tmp_path, monkeypatch):
    with remote.serving() as provider:
        for folder in ("p", "q"):
            (tmp_path / folder).mkdir()
            (tmp_path / folder / "hotseat.toml").write_text(CONFIG.format(url=provider.url))
        monkeypatch.chdir(tmp_path / "p")
        yield provider


@pytest.mark.parametrize(
    ("agent", "before"),
    [
        ("looker", openai_reply("Let me look.", calls=[("c", "list_files", {})])),
        ("a", [*openai_reply("A stream that is ", "cut")[:3], CUT]),
        ("pair", openai_reply("A draft")),
    ],
    ids=["call", "retry", "team"],
)
def test_a_pipe_gets_exactly_the_final_output(provider, agent, before):
    provider.play(before, openai_reply(EXACT[:4], EXACT[4:]))
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    command = [*COMMAND, "run", "-a", agent, "Go"]
    done = subprocess.run(command, input=b"", capture_output=True, env=ascii_only)
    assert (done.returncode, done.stdout) == (0, EXACT.encode())


@pytest.mark.parametrize(("agent", "answers"), [("a", ["Final"]), ("pair", ["Draft", "Final"])])
def test_a_log_of_both_streams_has_each_answer_once(provider, agent, answers):
    provider.play(*map(openai_reply, answers))
    command = [*COMMAND, "run", "-a", agent, "Go"]
    log = subprocess.check_output(command, input="", stderr=subprocess.STDOUT, text=True)
    assert [line for line in log.splitlines() if line in answers] == answers


def test_a_pipe_gets_nothing_of_a_failure_and_the_next_prompt_stands_alone(provider):
    provider.play([*openai_reply("Deleting")[:2], CUT], Plain(401), openai_reply("Noon"))
    failed = hotseat("run", "-a", "a", "--session", "s", "Delete the old files")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert hotseat("run", "--session", "s", "What time is it?").stdout == "Noon\n"
    assert provider.bodies[-1]["messages"][-1] == {"role": "user", "content": "What time is it?"}


def test_a_team_without_a_members_answer_says_so_and_exits_with_4(provider):
    provider.play(Plain(401), openai_reply("Looks fine."))
    done = hotseat("run", "-a", "pair", "--session", "s", "Review")
    assert (done.returncode, done.stdout[:36]) == (4, "Looks fine.\n\n(No answer from a in ro")
    assert hotseat("sessions", "show", "s", "--wait").returncode == 4


def test_a_guide_that_cannot_be_used_is_warned_of_once(provider):
    Path("AGENTS.md").write_text("x" * (2 << 20))
    provider.play(openai_reply("Hi"))
    assert hotseat("run", "-a", "looker", "Hi").stderr.count("warning: AGENTS.md cannot") == 1


def listed(*flags):
    lines = hotseat("sessions", "list", "--json", *flags).stdout.splitlines()
    return [json.loads(line)["session_id"] for line in lines]


def test_lists_and_actions_keep_to_the_project_unless_the_other_is_named(provider, monkeypatch):
    provider.play(openai_reply("Private"))
    hotseat("run", "--session", "s", "Hi")
    theirs = Path("hotseat.toml").absolute()
    monkeypatch.chdir("../q")
    assert [listed(), listed("--all"), listed("--config", theirs)] == [[], ["s"], ["s"]]
    for verb, *more in [
        ["show"],
        ["export"],
        ["abort"],
        ["fork"],
        ["delete", "--config=hotseat.toml"],
    ]:
        refused = hotseat("sessions", verb, "s", *more)
        assert (refused.returncode, refused.stdout, str(theirs) in refused.stderr) == (2, "", True)
    assert hotseat("sessions", "delete", "s", "--config", theirs).returncode == 0


def test_a_folder_inside_a_project_keeps_to_that_project(provider, monkeypatch):
    provider.play(openai_reply("Private"))
    hotseat("run", "--session", "s", "Hi")
    for project, sessions in (("../p", ["s"]), ("../../q", [])):
        Path(project, "lib").mkdir()
        monkeypatch.chdir(f"{project}/lib")
        assert listed() == sessions


def test_an_approval_does_not_move_to_another_project(provider, monkeypatch):
    provider.play(openai_reply(calls=[("c", "write_file", {"path": "a", "content": ""})]))
    assert hotseat("run", "-a", "writer", "--session", "s", "Write").returncode == 3
    assert hotseat("sessions", "approve", "s", "--config", "../q/hotseat.toml").returncode == 2
    assert hotseat("sessions", "approve", "s").returncode == 0
    monkeypatch.chdir("../q")
    assert hotseat("sessions", "resume", "s", "--config", "hotseat.toml").returncode == 3
    assert not Path("a").exists()
