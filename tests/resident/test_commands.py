"""The real commands, with a model that stays loaded between them."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import hotseat as package
from tests.support import tiny
from tests.support.command import COMMAND, hotseat
from tests.support.resident import command, resident_engines, resident_models, residents
from tests.support.serving import serve_command
from tests.support.talking import alive, engines, eventually

STAYS = "dense.gguf stays loaded for 5m: `hotseat stop`"


@pytest.fixture(autouse=True)
def configured(resident, dense):
    Path("hotseat.toml").write_text(f"""
        models.m = {{source = "{dense}"}}
        agents.a = {{max_tokens = 5, temperature = 0, logit_bias = {{{tiny.WORDS_ONLY}}}}}
        agents.endless = {{temperature = 0, logit_bias = {{{tiny.WORDS_ONLY}}}}}
    """)


def test_the_model_stays_is_shown_and_is_stopped(monkeypatch):
    monkeypatch.setenv("SERVICE_PASSWORD", "hunter2")
    monkeypatch.setenv("CUDA_LICENCE_KEY", "hunter2")
    first = hotseat("run", "-a", "a", "--session", "s", tiny.words(200))
    assert (first.returncode, first.stderr.count(STAYS)) == (4, 1)
    [resident], [engine] = residents(), resident_engines()
    assert resident.cwd() == "/"
    assert "hunter2" not in {*resident.environ().values(), *engine.environ().values()}

    second = hotseat("run", "--session", "s", "And?")
    assert "from slot" in second.stderr
    assert "Loading" not in second.stderr and STAYS not in second.stderr

    [shown] = json.loads(hotseat("health", "--json").stdout)["residents"]
    assert 200 < shown.pop("seconds_left") <= 300
    assert shown == {"pid": resident.pid, "model": "dense.gguf", "commands": 0}
    assert "stays loaded for another" in hotseat("health").stdout
    assert re.search(r"stays loaded .*slot 0 .* 2\d\d tokens +a", hotseat("top").stdout, re.DOTALL)

    assert hotseat("stop").stderr == "Unloaded dense.gguf.\n"
    assert not (alive(resident) or alive(engine))
    again = hotseat("stop")
    assert (again.returncode, again.stderr) == (0, "No command has left a model loaded.\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
async def test_a_command_that_is_stopped_stops_its_reply_and_leaves_the_model(number):
    def heed():  # a background job ignores it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    line = [*COMMAND, "run", "-a", "endless", "--json", "Go"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, **pipes, preexec_fn=heed, start_new_session=True) as run:
        next(line for line in run.stdout if "text_delta" in line)
        os.killpg(run.pid, number)
        run.stdout.read()
    assert run.returncode == (130 if number == signal.SIGINT else -9)
    await eventually(lambda: [model.commands for model in resident_models()] == [0])
    slots = resident_models()[0].cache["slots"]
    assert not any(slot["busy"] or slot["tokens"] > 8000 for slot in slots)


def test_an_edited_hotseat_or_another_engine_environment_gets_its_own_resident(monkeypatch):
    copy = shutil.copytree(Path(package.__file__).parent, "code/hotseat")
    monkeypatch.setenv("PYTHONPATH", "code")

    def loads():
        return "Loading" in hotseat("run", "-a", "a", "Hello").stderr

    assert [loads(), loads()] == [True, False]
    with Path(copy, "host/runtime.py").open("a") as file:
        file.write("\n")
    assert loads()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert loads()


def test_it_downloads_with_the_commands_own_environment(hub, dense, tmp_path, monkeypatch):
    hub.repos["acme/tiny"] = {"tiny.gguf": dense.read_bytes()}
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    done = hotseat("run", "-a", "a", "--model", "hf:acme/tiny", "Hello")
    assert "Downloading tiny.gguf" in done.stderr
    assert "tiny stays loaded" in done.stderr


def test_a_server_and_a_keep_alive_of_0_run_the_model_themselves(monkeypatch):
    with serve_command() as server:
        assert (len(engines(server.process.pid)), residents()) == (1, [])
    monkeypatch.setenv("HOTSEAT_KEEP_ALIVE", "0")
    assert "stays" not in hotseat("run", "-a", "a", "Hello").stderr
    assert residents() == []


async def test_clearing_the_cache_warns_of_a_model_that_a_command_is_using(dense):
    async with command(dense):
        await eventually(resident_models)
        assert "a command is using dense.gguf" in hotseat("cache", "clear").stderr
    assert "warning" not in hotseat("cache", "clear").stderr


async def test_a_load_while_chat_waits_for_a_line_draws_nothing_over_it():
    def has_read_ahead():
        return any(model.cache["read_ahead"] > 200 for model in resident_models())

    Path("notes.txt").write_text(tiny.words(300))
    pipes = dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "chat", "-a", "a"], text=True, **pipes) as chat:
        next(line for line in chat.stderr if "/help" in line)
        hotseat("stop")
        print("/file notes.txt", file=chat.stdin, flush=True)
        await eventually(has_read_ahead)
        chat.stdin.close()
        assert "Loading" not in chat.stderr.read()


def test_a_bad_keep_alive_is_refused_before_anything_runs(monkeypatch):
    monkeypatch.setenv("HOTSEAT_KEEP_ALIVE", "soon")
    done = hotseat("run", "-a", "a", "Hello")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: HOTSEAT_KEEP_ALIVE is `soon`")


async def test_a_resident_that_is_started_early_in_vain_is_not_started_again(home):
    (marker := home / "resident/used").parent.mkdir(mode=0o700, parents=True)
    marker.touch()
    assert hotseat("run", "-a", "nobody", "Hello").returncode == 2
    await eventually(lambda: not marker.exists() and not residents())
