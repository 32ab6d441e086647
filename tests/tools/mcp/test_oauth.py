"""OAuth logins, against the library's own authorisation server on loopback."""

import asyncio
import json
import logging
import os
import re
import socket
import stat
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp.shared.auth import OAuthClientInformationFull

from hotseat import Agent, McpServer, Session, Store, ToolError, Workspace
from hotseat.testing import ScriptedModel
from hotseat.tools.mcp.oauth import login_of
from hotseat.weights.sources import DEFAULT_SOURCE
from tests.support import mcp_oauth
from tests.support.command import COMMAND, events, hotseat
from tests.support.running import call, results
from tests.support.serving import serving
from tests.test_docs import blocks
from tests.tools.sandbox.test_sandbox import put
from tests.tools.test_workspace import until

pytestmark = pytest.mark.slow

LOGIN = "`hotseat mcp login wiki`"


@pytest.fixture
def authority():
    with mcp_oauth.serving() as served:
        yield served


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("hotseat.toml").write_text('mcp = "mcp.json"')
    Path("browser.py").write_text(
        "import sys, urllib.request\nopen('opened', 'a')\nurllib.request.urlopen(sys.argv[1])"
    )
    monkeypatch.setenv("BROWSER", f"{sys.executable} browser.py %s")


def wiki(url, **keys):
    Path("mcp.json").write_text(json.dumps({"wiki": {"url": url, **keys}}))
    return McpServer.from_file("mcp.json")[0]


async def log_in(server, *scopes):
    async def browse(url):
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            await browser.get(url)

    await login_of(server._definition.target()).create(browse, scopes)


async def whoami(server):
    [tool] = await server.tools()
    return await tool.run({}, None)


def test_one_command_logs_in_with_a_browser_and_one_logs_out(authority, home):
    wiki(authority.url, required=False)
    before = hotseat("mcp", "list", "--json")
    assert (before.returncode, events(before)[0]["state"]) == (1, "needs login")
    assert LOGIN in before.stdout
    assert not Path("opened").exists()

    login = hotseat("mcp", "login", "wiki")
    assert (login.returncode, Path("opened").exists()) == (0, True)
    after = hotseat("mcp")
    assert re.fullmatch(r"wiki: ready, 1 tool, (\d+) tokens\n +\1  mcp_wiki_whoami\n", after.stdout)
    assert not any(token in f"{login}{after}" for token in authority.issued)
    stored = [home / "oauth", *(home / "oauth").rglob("*")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in stored] == [0o700, 0o700, 0o600]

    assert "are revoked" in hotseat("mcp", "logout", "wiki").stderr
    assert (authority.refresh, [*(home / "oauth").iterdir()]) == ({}, [])


async def test_without_a_browser_the_last_address_is_pasted(authority):
    command = [*COMMAND, "mcp", "login", authority.url, "--no-browser"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as login:
        page = login.stdout.readline().strip()
        ended = httpx2.get(page, trust_env=False).headers["Location"]
        slips = ["", "nonsense", "http://[", page, ended.replace("state=", "state=0")]
        print(*slips, f" '{ended}' ", sep="\n", file=login.stdin, flush=True)
        assert login.wait() == 0  # although its stdin is still open
        assert login.stderr.read().count("paste the whole address") == 4
    assert not Path("opened").exists()
    async with McpServer("other", url=authority.url) as server:
        assert "You are" in await whoami(server)


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_tokens_are_refreshed_and_reach_no_model_session_or_log(transport, home, caplog):
    caplog.set_level(logging.DEBUG, "hotseat")
    caplog.set_level(logging.DEBUG, "mcp.client")
    with mcp_oauth.serving(transport) as authority:
        await log_in(server := wiki(authority.url))
        ask = call("mcp_wiki_whoami")
        model = ScriptedModel(ask, lambda _: authority.expire() or call(ask.name), "Over")
        async with server, Store(home / "store.db") as store:
            agent = Agent("a", model, tools=[server], allow=["*"])
            result = await agent.run("Go", session=Session("s", store=store))
    assert results(result.session) == [(True, "You are ***, and have had ***")] * 2
    assert authority.refreshes == 1
    files = [file for file in home.rglob("*") if file.is_file() and "oauth" not in file.parts]
    seen = f"{model.requests}{caplog.text}{[file.read_bytes() for file in files]}"
    assert [token for token in authority.issued if token in seen] == []


async def test_processes_share_one_refresh_of_a_rotating_token(authority):
    script = (
        "import asyncio, hotseat\n"
        "[server] = hotseat.McpServer.from_file('mcp.json')\n"
        "[tool] = asyncio.run(server.tools())\n"
        "input('ready\\n')\n"
        "print(asyncio.run(tool.run({}, None)))"
    )
    await log_in(wiki(authority.url))
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    others = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    async with wiki(authority.url) as server:
        [tool] = await server.tools()
        assert [other.stdout.readline() for other in others] == [b"ready\n"] * 2
        authority.expire()
        theirs = [asyncio.to_thread(other.communicate, b"\n") for other in others]
        answers = await asyncio.gather(*theirs, tool.run({}, None), tool.run({}, None))
    assert (str(answers).count("You are ***"), authority.refreshes) == (4, 1)
    authority.expire()
    async with wiki(authority.url) as restarted:
        assert "You are" in await whoami(restarted)
    assert authority.refreshes == 2


async def test_an_expired_login_names_the_command_and_a_new_one_needs_no_restart(authority):
    async with wiki(authority.url) as server:
        await log_in(server)
        [tool] = await server.tools()
        authority.revoke()
        with pytest.raises(ToolError, match=f"has expired.*{LOGIN}"):
            await tool.run({}, None)
        result = await Agent("a", ScriptedModel("Hi"), tools=[server]).run("Go")
        assert (result.finish_reason, LOGIN in str(result.error)) == ("failed", True)
        assert (Path("opened").exists(), len(authority.logins)) == (False, 1)
        await log_in(server)
        assert "You are" in await whoami(server)


async def test_the_guides_notice_tells_of_an_approval_and_of_an_expired_login(
    authority, monkeypatch
):
    [script] = blocks("docs/guides/assistant.md", "python")
    put(Path("tell-me.py"), script).chmod(0o755)
    put(Path("bin/notify-send"), '#!/bin/sh\necho "$@" >> notices').chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
    await log_in(wiki(authority.url))
    config = 'mcp = "mcp.json"\n[agents.a]\n' + blocks("docs/guides/assistant.md", "toml")[-1]
    model = ScriptedModel(call("mcp_wiki_whoami"))
    notices = put(Path("notices"), "")
    async with serving(Path.cwd(), config, models={DEFAULT_SOURCE: model}) as served:
        await served.run(agent="a", prompt="Go", session_id="one")
        authority.revoke()
        await served.start(agent="a", prompt="Go", session_id="two", detach=True)
        await until(lambda: LOGIN in notices.read_text())
    waits, expired = notices.read_text().splitlines()
    assert waits == "-- Hotseat: one mcp_wiki_whoami waits for your approval"
    assert expired.startswith("-- Hotseat: two MCP server `wiki`")
    assert not Path("opened").exists()


async def test_an_outage_and_a_declined_login_keep_the_tokens(authority):
    async with wiki(authority.url) as server:
        await log_in(server)
        authority.declines = True
        with pytest.raises(ToolError, match=r"login failed.*access_denied"):
            await log_in(server)
        authority.expire()
        authority.refusals["/token"] = {"status_code": 503}
        with pytest.raises(ToolError, match="try again later"):
            await server.tools()
    authority.refusals.clear()
    assert await login_of(server._definition.target()).auth.refresh()


async def test_a_login_is_for_one_url_and_a_header_takes_its_place(authority):
    await log_in(wiki(authority.url))
    for url, keys, advice in [
        (f"{authority.url}?team=2", {}, f"needs a login: run {LOGIN}"),
        (authority.url, {"oauth": False}, "Unauthorized: put a valid token"),
        (authority.url, {"headers": {"authorization": "Bearer old"}}, "Unauthorized: put a valid"),
    ]:
        async with wiki(url, **keys) as server:
            with pytest.raises(ToolError, match=advice):
                await server.tools()


async def test_a_registered_client_logs_in_and_refreshes_with_its_secret(monkeypatch, home):
    monkeypatch.setenv("WIKI_SECRET", "hunter2-hunter2")
    with mcp_oauth.serving(registers=False) as authority:
        with pytest.raises(ToolError, match="set `clientId`"):
            await log_in(wiki(authority.url))
        authority.clients["ours"] = OAuthClientInformationFull(
            client_id="ours",
            client_secret="hunter2-hunter2",
            token_endpoint_auth_method="client_secret_post",
            redirect_uris=[f"http://localhost:{(port := unused_port())}/callback"],
            scope="read write",
        )
        oauth = {"CLIENT_ID": "ours", "clientSecret": "${WIKI_SECRET}", "callbackPort": port}
        await log_in(wiki(authority.url, auth=oauth | {"scopes": "read write"}))
        authority.expire()
        async with wiki(authority.url, oauth=oauth) as server:
            assert "You are" in await whoami(server)
    assert (authority.logins[0].scopes, authority.refreshes) == (["read", "write"], 1)
    assert not any(b"hunter2" in file.read_bytes() for file in home.rglob("*.sqlite3"))


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def test_a_missing_scope_is_named_and_can_be_added(authority):
    async with wiki(authority.url) as server:
        await log_in(server)
        challenge = 'Bearer error="insufficient_scope", scope="write $(x)"'
        authority.refusals["/mcp"] = {
            "status_code": 403,
            "headers": {"WWW-Authenticate": challenge},
        }
        with pytest.raises(ToolError, match=r"login wiki --scope=write '--scope=\$\(x\)'`"):
            await server.tools()
        authority.refusals.clear()
        await log_in(server, "write")
    assert sorted(authority.logins[-1].scopes) == ["read", "write"]


async def test_a_damaged_store_is_named_and_logging_out_mends_it(authority, home):
    async with wiki(authority.url) as server:
        await log_in(server)
        next(home.rglob("*.sqlite3")).write_text("not a database " * 100)
        with pytest.raises(ToolError, match=f"cannot use {home}/oauth"):
            await server.tools()
        assert not await login_of(server._definition.target()).delete()
        await log_in(server)
        assert "You are" in await whoami(server)


async def test_tokens_are_hidden_from_tools_even_in_the_workspace(authority, monkeypatch):
    monkeypatch.setenv("HOTSEAT_HOME", str(Path("state").absolute()))
    await log_in(wiki(authority.url))
    [store] = Path().rglob("*.sqlite3")
    Path(store.name).write_bytes(store.read_bytes())
    calls = [
        call("shell", command=f"cat {store} {store.name}; grep -ra access_token ."),
        call("read_file", path=str(store)),
        call("search_files", pattern="access_token"),
    ]
    model = ScriptedModel(calls, "Over", context=100_000)
    workspace = Workspace(read=[store.parent])
    await Agent("a", model, tools=["files", "shell"], allow=["*"], workspace=workspace).run("Go")
    assert "Permission denied" in repr(model.requests) or "hidden" in repr(model.requests)
    assert not any(token in repr(model.requests) for token in authority.issued)
