"""`chat`, and the terminal's approvals, in a pseudo-terminal."""

import asyncio
import re
from pathlib import Path

import pytest

from hotseat import Store
from tests.support import remote
from tests.support.command import hotseat
from tests.support.remote import STALL, openai_reply
from tests.support.serving import serve_command
from tests.support.terminal import terminal

pytestmark = pytest.mark.slow

CONFIG = """
workspace = "project"
[models.m]
provider = "openai"
base_url = "{url}"
name = "first"
context = 8192
[models.other]
provider = "openai"
base_url = "{url}"
name = "second"
context = 4096
[agents.coder]
tools = ["edit_file", "write_file"]
approve = ["edit_file", "write_file"]
[agents.poet]
instructions = "Rhyme."
[teams.pair]
mode = "round_robin"
agents = ["poet", "coder"]
rounds = 1
"""
UP = "\x1b[A"
MARKDOWN = "# Title\n\nSome **bold** text\n\n```python\nimport os\n```"


@pytest.fixture(autouse=True)
def provider(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("project").mkdir()
    Path("project/a.txt").write_text("one\ntwo\nthree\n")
    with remote.serving() as provider:
        Path("hotseat.toml").write_text(CONFIG.format(url=provider.url))
        yield provider


def said(provider):
    """The texts of the last request's messages."""
    return [message["content"] for message in provider.bodies[-1]["messages"]]


def editing(old="two", new="2"):
    arguments = {"path": "a.txt", "old_text": old, "new_text": new}
    return openai_reply(calls=[("c", "edit_file", arguments)])


def replies(*texts):
    return [openai_reply(text) for text in texts]


def test_markdown_is_drawn_as_it_streams_and_typing_does_not_disturb_it(provider):
    items = [f"- item **{number}**.\n" for number in range(60)]
    provider.play([*openai_reply(*MARKDOWN, "\n", *items, "A last *wor")[:-3], STALL])
    with terminal("chat", rows=12) as chat:
        chat.wait_for_editor()
        chat.process.send("Go\r")
        chat.wait_for("A last *wor")
        chat.process.send("typed\r")
        chat.process.sendintr()
        chat.wait_for("Interrupted.")
        screen = chat.screen
    assert "> Go\nTitle\n\nSome bold text\n\n── python ─" in screen.text
    assert re.findall(r"• item (\d+)\.", screen.text) == [*map(str, range(60))]
    assert "59.\nA last *wor\nInterrupted." in screen.text
    assert (screen.cell_at("bold").bold, screen.cell_at("import").fg != "default") == (True, True)


@pytest.mark.parametrize("options", [{"NO_COLOR": "1"}, {"columns": 30}])
def test_no_color_and_a_narrow_terminal_get_the_text_as_written(provider, options):
    provider.play(openai_reply(*MARKDOWN))
    with terminal("chat", **options) as chat:
        assert MARKDOWN in chat.enter("Go")
        assert "/retry" in chat.enter("/help")
    styles = {(cell.fg, cell.bold) for row in chat.screen.cells for cell in row}
    assert "columns" in options or styles == {("default", False)}


def test_a_pipe_gets_the_text_as_written_and_leaves_no_history(provider):
    provider.play(*replies(MARKDOWN, "B"))
    done = hotseat("chat", stdin="/rename Early\nGo\n/edit Stay\n/retyr\n/rename Our plan\n")
    with Store() as store:
        assert [one.title for one in asyncio.run(store.sessions())] == ["Our plan"]
    assert "send a message first" in done.stderr
    assert (done.stdout, "\x1b" in done.stderr) == (f"{MARKDOWN}\nB\n", False)
    assert (done.returncode, "did you mean `/retry`" in done.stderr) == (2, True)
    assert (said(provider), Path("home/history").exists()) == (["Stay"], False)


def test_a_refused_prompts_files_stay_only_for_a_retry_and_chat_says_so(provider):
    provider.play(*replies("A", "B"))
    Path("long.txt").write_text("word " * 5000)
    lines = "/model other\n/file long.txt\nCount\n/model m\n/retry\n/new\nHello\n"
    done = hotseat("chat", stdin=lines)
    assert done.stderr.count("Its files do not go with your next message") == 1
    assert ["word" in str(body) for body in provider.bodies] == [True, False]


def test_a_file_is_named_as_it_is_or_as_a_terminal_quotes_it(provider):
    Path("Ann's lease (2).txt").write_text("The rent")
    typed = ["Ann's lease (2).txt", r"Ann\'s\ lease\ \(2\).txt ", r"'Ann'\''s lease (2).txt'"]
    done = hotseat("chat", stdin="".join(f"/file {path}\n" for path in typed))
    assert (done.returncode, done.stderr.count("goes with your next message")) == (0, 3)


def test_several_lines_are_one_message_and_tab_completes(provider):
    provider.play(*replies(*"ABCDE"))
    with terminal("chat") as chat:
        for keys, message in [
            ("\x1b[200~/new\r\n\tpasted\x1b[201~", "/new\n\tpasted"),
            ("one\x1b\rtwo \\\rmore", "one\ntwo\nmore"),
            ('"""\rthree\r\rfour\r"""', "three\n\nfour"),
        ]:
            chat.enter(keys)
            assert said(provider)[-1] == message
        for typed, offered, completed in [
            ("/con", "Show how full", "> /context"),
            ("/agent po", "poet", "> /agent poet"),
            ("/file project/", "a.txt", "> /file project/a.txt"),
            ("Read pro", "Read pro", "> Read project/"),
        ]:
            chat.process.send(typed)
            chat.wait_for(offered, chat.screen.text.count(offered) + 1)
            chat.process.send("\t")
            chat.wait_for(completed)
            chat.enter("")
    assert re.search(r"assistant: about \d+ of 8,192 tokens \(\d%\)", chat.screen.text)
    assert said(provider)[0] == "Rhyme."
    assert re.search("one\ntwo\nthree.*Read project/$", said(provider)[-1], re.DOTALL)


def test_history_is_private_and_goes_with_its_session(provider):
    provider.play(*replies(*"ABCD"))
    with terminal("chat", "--session", "kept") as chat:
        chat.enter("kept\x1b\rprompt")
    with terminal("chat", "--session", "gone") as chat:
        chat.enter("secret")
        chat.enter("/retry")
    modes = [path.stat().st_mode & 0o777 for path in Path("home/history").iterdir()]
    assert modes == [0o600, 0o600]
    assert hotseat("sessions", "delete", "gone").returncode == 0
    files = (path for path in Path("home").rglob("*") if path.is_file())
    assert [path for path in files if b"secret" in path.read_bytes()] == []
    with terminal("chat") as chat:
        chat.enter(UP)
    assert said(provider) == ["kept\nprompt"]


@pytest.mark.parametrize("served", [False, True])
def test_retry_edit_and_changes_of_agent_and_model(provider, served, request):
    if served:
        request.getfixturevalue("server")
    provider.play(*replies(*"ABCDEFGHIJK"))
    with terminal("chat", "--session", "s") as chat:
        assert "there is no prompt yet" in chat.enter("/retry")
        chat.enter("one")
        chat.enter("/retry")
        assert said(provider) == ["one"]
        chat.enter("two")
        chat.enter("/edit")
        chat.enter(" more")
        assert said(provider) == ["one", "B", "two more"]
        assert "did you mean `poet`" in chat.enter("/agent poat")
        assert "error: " in chat.enter("/model absent.gguf")
        chat.enter("/agent poet")
        assert "* poet" in chat.enter("/agent")
        chat.enter("/retry")
        assert said(provider) == ["Rhyme.", "one", "B", "two more"]
        chat.enter("/model other")
        chat.enter("three")
        assert provider.bodies[-1]["model"] == "second"
        assert "of 4,096 tokens" in chat.enter("/context")
        chat.process.sendeof()
        assert chat.exit_code() == 0
    again = hotseat("chat", "--session", "s", stdin="/context\n/retry\n/model -\nfour\n")
    assert "poet: 107 of 4,096 tokens (3%)" in again.stderr
    assert said(provider) == ["Rhyme.", "one", "B", "two more", "E", "three", "G", "four"]
    assert [body["model"] for body in provider.bodies[-2:]] == ["second", "first"]


def test_a_later_chat_edits_a_prompt_with_its_files_and_names_a_teams_speakers(provider):
    provider.play(*replies(*"ABCD"))
    hotseat("run", "-f", "project/a.txt", "Count")
    [first] = said(provider)
    with terminal("chat", "--continue") as chat:
        chat.enter("/edit")
        chat.enter(" again")
        assert said(provider) == [f"{first} again"]
        chat.enter("/agent pair")
        assert "\npoet\n\nC\n" in chat.enter("/retry")
    assert "three" not in next(Path("home/history").iterdir()).read_text()


def test_an_approval_shows_the_diff_and_a_retry_waits_for_the_undo(provider):
    writing = openai_reply(calls=[("w", "write_file", {"path": "a.txt", "content": "one\n\x1b"})])
    provider.play(editing(), writing, *replies("Done", "Again"), editing())
    with terminal("chat", "-a", "coder") as chat:
        chat.wait_for_editor()
        chat.process.send("Go\r")
        chat.wait_for("path: a.txt\n@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\nAllow it?")
        assert (chat.screen.cell_at("-two").fg, chat.screen.cell_at("+2").fg) == ("red", "green")
        chat.process.send("y\r")
        chat.wait_for(" one\n-2\n-three\n+\\x1b\n\\ No newline at end of file\nAllow it?")
        chat.process.send("n\r")
        assert "-two\n+2" in chat.enter("/diff")
        assert "`/undo 0`" in chat.enter("/retry")
        chat.enter("/undo 0")
        assert "Again" in chat.enter("/retry")
        chat.process.send("More\r")
        chat.wait_for("Allow it?", 3)
        chat.process.sendintr()
        assert "/retry" in chat.enter("/help")
    assert Path("project/a.txt").read_text() == "one\ntwo\nthree\n"


@pytest.fixture
def server(provider):
    with serve_command() as server:
        yield server


def test_a_waiting_terminal_goes_on_when_the_console_decides(provider, server):
    provider.play(editing(), editing("one", "1"), *replies("All **done**"))
    with terminal("chat", "-a", "coder", "--session", "s") as chat:
        chat.wait_for_editor()
        chat.process.send("Go\r")
        for times, verb in enumerate(["approve", "deny"], 1):
            chat.wait_for("Allow it?", times)
            chat.process.send("y")
            assert server.http.post(f"/api/sessions/s/{verb}").status_code == 200
        chat.wait_for("All done")
        assert chat.enter("/agent").startswith("> /agent")
        provider.play(editing(), [*openai_reply("Half an answer")[:-3], STALL])
        chat.process.send("More\r")
        chat.wait_for("Allow it?", 3)
        run = server.http.post("/api/sessions/s/deny").json()["run"]
        chat.wait_for("Half an answer")
        assert server.http.post(f"/api/runs/{run['run_id']}/abort").is_success
        chat.wait_for("Interrupted.")
    assert (chat.screen.text.count("All done"), "error" in chat.screen.text) == (1, False)
    assert (Path("project/a.txt").read_text(), len(provider.bodies)) == ("one\n2\nthree\n", 5)


@pytest.mark.parametrize(
    ("command", "exit_code", "shown"),
    [
        (["sessions", "approve", "s"], 0, "\nDone\n"),
        (["sessions", "delete", "s"], 2, "session s has been deleted"),
        (["run", "--session", "s", "Other"], 1, "has gone on with another prompt"),
    ],
)
def test_a_waiting_run_goes_on_when_another_terminal_acts(provider, command, exit_code, shown):
    provider.play(editing(), *replies("Done"))
    with terminal("run", "-a", "coder", "--session", "s", "Go") as run:
        run.wait_for("Allow it?")
        assert hotseat(*command).returncode == 0
        assert (run.exit_code(), shown in run.screen.text) == (exit_code, True)
