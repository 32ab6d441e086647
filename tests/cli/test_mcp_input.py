"""An MCP server's questions, resources and prompts through the real command."""

import json
import os
from pathlib import Path

import pexpect
import pytest

from tests.support import remote
from tests.support.command import COMMAND, hotseat
from tests.support.remote import openai_reply

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def provider(desk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    servers = {"old": {"url": f"{desk}/mcp"}, "new": {"url": f"{desk}/new"}}
    Path("mcp.json").write_text(json.dumps({"mcpServers": servers}))
    with remote.serving() as provider:
        model = f'provider = "openai"\nbase_url = "{provider.url}"\nname = "m"\ncontext = 64000'
        Path("hotseat.toml").write_text(f'model = "m"\nmcp = "mcp.json"\n[models.m]\n{model}')
        yield provider


def calling(name, **arguments):
    return openai_reply(calls=[(name, name, arguments)])


def last_text(provider, request=-1):
    return provider.bodies[request]["messages"][-1]["content"]


def test_chat_uses_prompts_and_resources_and_puts_a_servers_questions(provider, tmp_path):
    provider.play(
        calling("mcp_old_book", city="Oslo", log=str(tmp_path / "log")),
        calling("mcp_new_log_in", url="https://desk.test/in"),
        calling("mcp_old_count"),
        openai_reply("Booked"),
    )
    dialogue = [
        ("> ", "/prompts"),
        ("/prompt old greet name=... [tone=...]  # Greet a guest", "/resources"),
        ("/resource new menu://today  # What is served", "/resource old no://x"),
        ("answered with an error", "/prompt odl greet"),
        ("did you mean `old`", "/resource old guest://Ada"),
        ("guest://Ada goes with your next message", '/prompt new greet name="Ada L"'),
        ("user: Greet Ada L warmly.", None),
        ("name: Who it is [2J for", None),
        ("room: Room (one of hall, garden; by default", None),
        ("Answer it?", "y"),
        ("name: ", ""),
        ("`name` needs a value", "Ada"),
        ("seats: ", "many"),
        ("not of type 'integer'", ""),
        ("extras: ", "wine"),
        ("wish: ", ""),
        ("room: ", "Garden"),
        ("Send it?", "y"),
        ("Open this page of desk.test", None),
        ("Have you done so?", "n no account"),
        ("1 of 2 half", None),
        ("Booked", None),
        ("> ", "/exit"),
    ]
    options = {"encoding": "utf-8", "timeout": 60, "dimensions": (40, 160)}
    environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with pexpect.spawn(COMMAND[0], [*COMMAND[1:], "chat"], env=environment, **options) as chat:
        for shown, typed in dialogue:
            chat.expect_exact(shown.strip())
            if typed is not None:
                if typed.startswith("/") and shown != "> ":
                    chat.expect_exact(">")
                chat.sendline(typed)
        chat.expect(pexpect.EOF)
    assert "Ada likes fish" in last_text(provider, 0)
    assert last_text(provider, 0).endswith("Greet Ada L warmly.")
    assert last_text(provider, 1) == "Oslo: Ada, 2, garden, wine"
    assert last_text(provider, 2).endswith("question: no account\ndecline")


def test_run_attaches_a_resource_and_a_question_is_answered_by_later_commands(provider, tmp_path):
    provider.play(
        calling("mcp_new_book", city="Oslo", log=str(tmp_path / "log")), openai_reply("Ok")
    )
    paused = hotseat("run", "--session", "s", "--resource", "old", "guest://Ada", "Book")
    assert (paused.returncode, "JSON" in paused.stderr, "seats:" in paused.stderr) == (
        3,
        True,
        True,
    )
    assert "Ada likes fish" in last_text(provider)
    assert hotseat("sessions", "answer", "s", '{"name": "Ada"}').returncode == 0
    assert hotseat("sessions", "resume", "s").stdout == "Ok\n"
    assert last_text(provider) == "Oslo: Ada, 2, hall"
