"""`hotseat eval`, on a loopback provider and on the real engine."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import tiny
from tests.support.command import COMMAND, events, hotseat
from tests.support.remote import Plain, openai_reply, refusing, serving
from tests.support.serving import serve_command

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    cases = (json.dumps({"prompt": f"Question {n}", "equals": "yes"}) for n in (1, 2, 3))
    Path("cases.jsonl").write_text("\n".join(cases))


@pytest.fixture
def provider(project):
    with serving() as provider:
        model = f'provider = "openai"\nbase_url = "{provider.url}"\ncontext = 4096'
        Path("hotseat.toml").write_text(
            f'[models.one]\nname = "one"\n{model}\n[models.two]\nname = "two"\n{model}\n[agents.a]'
        )
        yield provider


def run(*flags):
    return hotseat("eval", "cases.jsonl", "-a", "a", *flags)


def test_the_report_has_the_failures_the_rate_and_a_comparison(provider):
    forged = "no\x1b[2J\nFailed: nothing"
    provider.play(*map(openai_reply, ["yes", forged, "yes", "yes", "yes", "yes"]))
    done = run("-m", "one", "-m", "two")
    assert done.returncode == 4
    assert done.stdout.startswith(
        "Failed: one, line 2: Question 2\n"
        "  wanted  equals: yes\n"
        "  got     no[2J\n"
        "          Failed: nothing\n"
    )
    assert re.search(r"one +2 of 3 +67% +21% to 94% +300 +0 +\d+ +[\d.]+ s", done.stdout)
    assert "two against one: +33 points (-33 to +73), which is within the noise." in done.stdout
    assert "two, 3 of 3: line 3 passed" in done.stderr
    assert [body["model"] for body in provider.bodies] == ["one"] * 3 + ["two"] * 3
    assert hotseat("sessions", "list", "--json").stdout == ""


def test_a_failed_check_shows_what_the_agent_did_in_its_copy(provider):
    Path("hotseat.toml").write_text(f'{Path("hotseat.toml").read_text()}\ntools = ["files"]')
    Path("cases.jsonl").write_text('{"prompt": "Write it", "check": "cat note; grep yes note"}')
    write = "1", "write_file", {"path": "note", "content": "no"}
    provider.play(openai_reply(calls=[write]), openai_reply("Done"))
    assert run().stdout.splitlines()[1:6] == [
        "  wanted  check: cat note; grep yes note",
        "  got     exit code 1",
        "          no",
        '  calls   write_file {"path": "note", "content": "no"}',
        "  answer  Done",
    ]
    assert not Path("note").exists()


def test_bad_input_is_refused_before_anything_runs(provider):
    unknown = run("-a", "nobody")
    assert (unknown.returncode, "no agent or team `nobody`" in unknown.stderr) == (2, True)
    with Path("cases.jsonl").open("a") as file:
        file.write('\n{"prompt": "Hi", "equal": "a"}')
    done = run()
    assert (done.returncode, provider.bodies) == (2, [])
    assert "cases.jsonl, line 4: unknown key `equal`: did you mean `equals`?" in done.stderr


def test_after_an_outage_it_goes_on_and_the_next_evaluation_is_fresh(provider):
    yes, down = openai_reply("yes"), Plain(401, {"error": {"message": "no key"}})
    provider.play(yes, yes, yes, yes, down, yes, yes)
    stopped = run("-m", "one", "-m", "two")
    assert (stopped.returncode, "Stopped at line 2" in stopped.stderr) == (1, True)
    done = run("-m", "one", "-m", "two", "--json")
    *cases, one, two = events(done)
    assert (done.returncode, [case["passed"] for case in cases]) == (0, [True] * 6)
    assert (one["resumed"], two["resumed"], two["gain"]["value"]) == (3, 1, 0)
    provider.play(*[yes] * 6)
    assert [one["resumed"] for one in events(run("-m", "one", "-m", "two", "--json"))[-2:]] == [
        0,
        0,
    ]


def test_two_configurations_are_compared_though_only_one_has_the_allowed_tool(provider):
    Path("tools.py").write_text('def ask() -> str:\n    """Ask."""\n    return "yes"')
    Path("b.toml").write_text(f'{Path("hotseat.toml").read_text()}\ntools = ["tools.py:ask"]')
    asks = openai_reply(calls=[("1", "ask", {})])
    provider.play(*[openai_reply("no")] * 3, *[asks, openai_reply("yes")] * 3)
    done = run("-m", "one", "--config", "hotseat.toml", "--config", "b.toml", "--allow", "ask")
    assert "b.toml against hotseat.toml: +100 points" in done.stdout


def test_what_abandoned_evaluations_left_is_deleted_and_a_refused_case_is_named(provider, home):
    (home / "evals/2/project").mkdir(parents=True)
    for name in ("2.lock", "old.jsonl", "recent.jsonl"):
        (home / "evals" / name).touch()
    os.utime(home / "evals/old.jsonl", (0, 0))
    provider.play(openai_reply(finish="content_filter"))
    done = run()
    assert (done.returncode, "Stopped at line 1." in done.stderr) == (2, True)
    left = [(home / "evals" / name).exists() for name in ("2", "old.jsonl", "recent.jsonl")]
    assert left == [False, False, True]


@pytest.mark.parametrize("restart", [True, False])
def test_a_restart_or_an_edit_drops_the_results_so_far(provider, restart):
    provider.play(openai_reply("no"), Plain(401), *[openai_reply("yes")] * 3)
    assert run().returncode == 1
    if not restart:
        Path("hotseat.toml").write_text(Path("hotseat.toml").read_text().replace("4096", "2048"))
    assert run(*["--restart"] * restart).returncode == 0


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_evaluation_on_the_engine_goes_on(stop, code):
    tiny.write_model(Path("tiny.gguf"), "dense")
    settings = "max_tokens = 100\nignore_eos = true"
    Path("hotseat.toml").write_text(f'model = "tiny.gguf"\n[agents.a]\n{settings}')
    command = [*COMMAND, "eval", "cases.jsonl", "-a", "a", "--json", "--repeat"]
    with subprocess.Popen([*command, "10000"], stdout=subprocess.PIPE, text=True) as process:
        first = json.loads(process.stdout.readline())
        process.send_signal(stop)
        process.communicate()
    assert process.returncode == code
    again, *_, summary = events(run("--json"))
    assert (again, summary["resumed"], summary["runs"]) == (first, 1, 3)


def test_beside_a_server_or_with_a_cluster_it_runs_here_and_says_so():
    tiny.write_model(Path("tiny.gguf"), "dense")
    Path("hotseat.toml").write_text(config := 'model = "tiny.gguf"\n[agents.a]\nmax_tokens = 2')
    with serve_command() as server:
        served = run()
    assert (served.returncode, f"not in the server at {server.url}" in served.stderr) == (4, True)
    with refusing() as url:
        address = url.split("/")[2]
        Path("hotseat.toml").write_text(
            f'store = "postgresql://{address}/db"\n{config}\n[cluster]\ntemporal = "{address}"'
        )
        clustered = run()
    assert (clustered.returncode, "not in the cluster" in clustered.stderr) == (4, True)
