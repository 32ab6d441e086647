"""Finding a session and going on with it: lists, `--continue`, short ids and completion."""

import asyncio
import os
import pty
import select
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from hotseat import Agent, InputError, NotFoundError, Session, Store
from hotseat.cli.session_ids import full_id, id_to_delete, session_to_run
from hotseat.testing import ScriptedModel
from tests.support import remote
from tests.support.command import COMMAND, events, hotseat
from tests.support.terminal import terminal

GENERATED = "3fa9c2d41b07e688"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store_sessions(*ids, location=None):
    async def fill():
        async with Store(location) as store:
            for id in ids:
                agent = Agent("a", ScriptedModel("The walrus sleeps."))
                await agent.run(f"About {id}", session=Session(id, store=store))

    asyncio.run(fill())


def test_a_beginning_names_one_session_and_a_whole_id_comes_first():
    store_sessions(GENERATED, "job1", "job10", "job11", "50%")
    for given, meant in [("3", GENERATED), ("job1", "job1"), ("5", "50%"), ("%", "%"), ("", "")]:
        assert full_id(None, given) == meant
    with pytest.raises(InputError, match=r'(?s)several.*job11 "About job11".*job10.*job1 '):
        full_id(None, "job")


def test_a_new_name_never_continues_or_deletes_another_session(capsys):
    store_sessions(GENERATED, "review-2")
    assert session_to_run(None, GENERATED[:6]) == id_to_delete(None, GENERATED[:6]) == GENERATED
    for name in ("review", "3", "3fa"):
        assert session_to_run(None, name) == name
        assert f"`{name}` is a new session" in capsys.readouterr().err
        with pytest.raises(NotFoundError, match="nothing was deleted"):
            id_to_delete(None, name)
    with pytest.raises(InputError, match="at least 6 characters"):
        session_to_run(None, "3fa9")
    with pytest.raises(InputError, match="not both"):
        session_to_run(None, "x", latest=True)
    with pytest.raises(NotFoundError, match="no session to continue"):
        session_to_run(None, None, latest=True)


@pytest.mark.slow
def test_the_commands_rename_list_search_and_delete():
    store_sessions(GENERATED, "other")
    assert hotseat("sessions", "rename", "3f", "[red]Zoo").returncode == 0
    _, other, renamed = hotseat("sessions").stdout.splitlines()
    assert (other.endswith("  About other"), renamed.endswith("  [red]Zoo")) == (True, True)
    _, row, excerpt = hotseat("sessions", "list", "--search", "zoo WALRUS").stdout.splitlines()
    assert (row.split()[0], excerpt) == (GENERATED, "    [red]Zoo … The walrus sleeps.")
    assert "Title: [red]Zoo" in hotseat("sessions", "export", "3").stdout
    assert f"Deleted {GENERATED}" in hotseat("sessions", "delete", GENERATED[:6]).stderr


@pytest.mark.slow
def test_a_terminal_is_asked_before_a_doubtful_beginning_deletes():
    store_sessions("review-2")
    for keys, exit_code, said in [("\r", 2, "error: nothing was deleted"), ("y\r", 0, "Deleted")]:
        with terminal("sessions", "delete", "review") as delete:
            delete.wait_for('Delete review-2 "About review-2"? [y/N]')
            delete.process.send(keys)
            assert (delete.exit_code(), f"\n{said}" in delete.screen.text) == (exit_code, True)


@pytest.mark.slow
def test_continue_takes_this_projects_latest_session_and_its_agent(tmp_path):
    with remote.serving() as provider:
        provider.play(*map(remote.openai_reply, "1234"))
        model = f'[models.m]\nprovider = "openai"\nname = "m"\nbase_url = "{provider.url}"\n'
        (tmp_path / "other").mkdir()
        for file in ("hotseat.toml", "other/hotseat.toml"):
            Path(file).write_text(f"{model}context = 4096\n[agents.writer]\n")
        first = events(hotseat("run", "-a", "writer", "--json", "One"))[-1]
        hotseat("run", "--config", "other/hotseat.toml", "Elsewhere")
        store_sessions("from-python")
        second = events(hotseat("run", "--continue", "--json", "Two"))[-1]
        assert hotseat("chat", "--continue", stdin="Three\n").stdout == "4\n"
    assert (second["session_id"], second["agent"]) == (first["session_id"], "writer")
    sent = [message["content"] for message in provider.bodies[-1]["messages"]]
    assert sent[-5:] == ["One", "1", "Two", "3", "Three"]


def completed(line, shell="bash"):
    words = line.split(" ")
    asking = {"COMP_WORDS": line, "COMP_CWORD": str(len(words) - 1)}
    asking |= {"_HOTSEAT_COMPLETE": f"{shell}_complete", "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(COMMAND, env=os.environ | asking, capture_output=True, text=True)
    assert not any(word in done.stderr for word in ("Traceback", "pydantic", "sqlalchemy"))
    return [item.removeprefix("plain,") for item in done.stdout.splitlines() if item]


@pytest.mark.slow
def test_completion_reads_the_configured_store_and_creates_none(location):
    Path("other.toml").write_text(f'store = "{location}"')
    line = "hotseat sessions show --config other.toml j"
    assert (completed(line), Path("store.db").exists()) == ([], False)
    store_sessions("job1", "job2", "other", location=location)
    assert (completed(line), Path("store.db-wal").exists()) == (["job2", "job1"], False)


@pytest.mark.slow
def test_zsh_is_given_each_id_and_title_on_one_line_with_their_colons_escaped():
    store_sessions("a:b\\c")
    assert completed("hotseat run --session=a", "zsh") == [r"a\:b\\c:About a\:b\\c"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs bash 4.4")
def test_bash_completes_at_tab_and_runs_none_of_the_projects_code(tmp_path):
    store_sessions(GENERATED, "my $(touch ran) \\plan")
    Path("hotseat.toml").write_text('[agents.writer]\ntools = ["tools.py:f"]\n[teams.panel]\n')
    Path("tools.py").write_text("open('ran', 'w')")
    (program := tmp_path / "hotseat").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    program.chmod(0o755)
    typed = {
        "ses\tren\t3\t": f"sessions|rename|{GENERATED}|",
        "run -a wr\t-f too\t--cont\t": "run|-a|writer|-f|tools.py|--continue|",
        "chat --agent=p\t--session=m\t": "chat|--agent=panel|--session=my $(touch ran) \\plan|",
    }
    # Ctrl-A goes to the start of the line, to print its words in place of running it.
    keys = "".join(f"hotseat {line}\x01printf '%s|' \n" for line in typed)
    ours, theirs = pty.openpty()
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HISTFILE": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(["bash", "--norc"], env=environment, start_new_session=True, **streams):
        screen = b""

        def type_until(text, shown):
            nonlocal screen
            os.write(ours, text.encode())
            while shown.encode() not in screen:
                assert select.select([ours], [], [], 60)[0], screen
                screen += os.read(ours, 4096)

        try:
            type_until('eval "$(hotseat completion bash)"; PS1=rea""dy\n', "ready")
            type_until(f'{keys}echo do""ne\n', "done")
        finally:
            os.close(ours)
            os.close(theirs)
    assert [words for words in typed.values() if words not in screen.decode()] == []
    assert not Path("ran").exists()
