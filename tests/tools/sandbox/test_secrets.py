"""Secrets are out of reach of the file tools and of the sandbox."""

import asyncio
import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from hotseat import Agent, Session, Store, ToolError, Workspace
from hotseat.testing import ScriptedModel
from hotseat.tools.sandbox.scan import SETTLED_NS
from tests.support.running import call, outcome_of, results
from tests.tools.builtin.test_files import as_root, caller, refused
from tests.tools.builtin.test_shell import shell
from tests.tools.sandbox.test_sandbox import possible, put, root, sh, user  # noqa: F401
from tests.tools.test_workspace import until

pytestmark = pytest.mark.slow

# ruff: noqa: F811

WORD = "hunter2hunter2hunter2"
KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{WORD}\n-----END OPENSSH PRIVATE KEY-----\n"
CERTIFICATE = f"-----BEGIN CERTIFICATE-----\n{WORD}\n-----END CERTIFICATE-----\n"
BY_NAME = """
    .env .ENV .env.local .env.production.local .env-prod .env~ prod.env prod.env.bak .envrc
    .envrc.local a/b/c/.env node_modules/m/.env example.com.env id_rsa ID_ED25519.bak client.p12
    .netrc .git-credentials .aws/credentials .ssh/config .streamlit/secrets.toml terraform.tfstate
    .envs/.production/.django .env.d/prod #.env# env.production .secrets
"""
SECRET = dict.fromkeys(BY_NAME.split(), WORD) | {
    "tls/server.KEY": KEY,
    "both.pem": CERTIFICATE + KEY,
    **dict.fromkeys(["bastion", "id_rsa.github", "me@host.com", "backup.txt"], KEY),
    ".env copy": WORD,
    "sa.json": json.dumps({"type": "service_account", "private_key": KEY}),
    "config/master.key": WORD,
    "shop-0123456789ab.json": json.dumps({"private_key": KEY}),
    ".npmrc": f"//registry.example/:_authToken={WORD}",
    ".cursor/mcp.json": json.dumps({"mcpServers": {"a": {"env": {"PAT": WORD}}}}),
    "old/hotseat.toml": f'store = "postgresql://me:{WORD}@db/a"',
}
ORDINARY = """
    .env.example .env.local.sample example.env .env.template env.py vite.env.ts .env.d.ts env
    env.json id_rsa.pub keyboard.json credentials.py .env/lib/a.txt .environment a.db
    .envs/work/a.txt
"""
PLAIN = {f"plain/{name}": WORD for name in ORDINARY.split()} | {
    "ca.pem": CERTIFICATE,
    "menu.key": f"open = {WORD}",
    "web/.npmrc": f"# {WORD}\n//registry.example/:_authToken=${{TOKEN}}",
    "mcp.json": json.dumps({WORD: {"env": {"A": "${A}"}, "headers": {"B": "Bearer ${B}"}}}),
    "hotseat.toml": f'# {WORD}\napi_key_env = "KEY"\ntls_key = "a.key"\nmax_tokens = 40000',
}


def files_in(output):
    return {line.removeprefix("./").partition(":")[0] for line in output.splitlines()}


@pytest.mark.parametrize("isolated", [False, True], ids=["direct", "isolated"])
async def test_file_tools_reach_no_secret_and_all_else(root, isolated):
    for name, text in (SECRET | PLAIN).items():
        put(root / name, text)
    tools = caller(Workspace(root), isolated)
    assert files_in(await tools("search_files", pattern=WORD)) == {*PLAIN}
    assert files_in(await tools("list_files")) == {*PLAIN}
    assert "`show`" in await tools("search_files", pattern=WORD, path="node_modules")
    await refused(
        'add "a/b/c/.env" to `show` in [sandbox]',
        tools("read_file", path="a/b/c/.env"),
        tools("read_file", path="A/B/C/.Env", end_line=1),
        tools("search_files", pattern=".", path="a/b/c/.env"),
        tools("edit_file", path="a/b/c/.env", old_text="h", new_text=""),
        tools("write_file", path="a/b/c/.env", content=""),
    )
    await refused("`show`", tools("write_file", path="new/.env.test", content=""))


async def test_the_sandbox_reaches_no_secret_and_all_else(root):
    for name, text in (SECRET | PLAIN).items():
        put(root / name, text)
    workspace = Workspace(root)
    assert files_in(await sh(workspace, f"grep -rs {WORD} .; true")) == {*PLAIN}
    attempts = ["echo x > .env", "rm .env", "mv .env x", "ln .env x", "mv a x", "chmod 0 .env"]
    assert await possible(workspace, *attempts) == []
    with pytest.raises(ToolError, match=r'denied\n.*add "prod.env" to `show` in \[sandbox\]\)$'):
        await shell(workspace, "cat prod.env")
    assert {name: (root / name).read_text() for name in SECRET} == SECRET


async def test_a_secret_is_hidden_under_its_other_names(root):
    (root / "link").symlink_to(put(root / "a/.env", WORD))
    (root / "twin").hardlink_to(root / "a/.env")
    (root / ".env").symlink_to(put(root / "values", WORD))
    (root / "b.env").symlink_to(put(root / ".env.example", "plain"))
    names = ["link", "twin", ".env", "values"]
    workspace = Workspace(root)
    await refused("`show`", *(caller(workspace)("read_file", path=name) for name in names))
    attempts = [*(f"cat {name}" for name in names), "rm .env", "cat b.env"]
    assert await possible(workspace, *attempts) == ["cat b.env"]


async def test_a_secret_that_appears_later_is_found(root):
    key, workspace = put(root / "a/b/tls.pem", CERTIFICATE), Workspace(root)
    await until(lambda: time.time_ns() > key.stat().st_ctime_ns + SETTLED_NS)
    await sh(workspace, "cat a/b/tls.pem")  # its folder's listing is now kept
    key.write_text(KEY)
    assert await possible(workspace, "cat a/b/tls.pem") == []
    put(root / "a/b/.env", WORD)
    assert await possible(workspace, "cat a/b/.env") == []


async def test_show_opens_a_file_or_a_folder_and_hide_closes_one(root):
    for name in (".env", ".env.test", "fixtures/id_rsa", "fixtures/real", "payroll/2026"):
        put(root / name, WORD)
    workspace = Workspace(root, show=[".env.test", "fixtures"], hide=["payroll", "fixtures/real"])
    shown = {".env.test", "fixtures/id_rsa"}
    assert files_in(await sh(workspace, f"grep -rs {WORD} .; true")) == shown
    assert files_in(await caller(workspace)("search_files", pattern=WORD)) == shown
    await caller(workspace)("write_file", path="fixtures/.env", content="")
    await refused('"payroll" to `show`', caller(workspace)("read_file", path="payroll/2026"))

    await sh(workspace, "ln -sf .env .env.test")
    assert await possible(Workspace(root, show=[".env.test"]), "cat .env.test", "cat .env") == []


async def test_secrets_in_a_mount_are_hidden_unless_it_is_the_file_itself(root, user):
    put(user / "data/.env", WORD), put(user / "data/rows"), put(user / ".netrc", WORD)
    attempts = ["cat ../data/.env", "cat ../data/rows", "cat ../.netrc"]
    assert await possible(Workspace(root, read=["~/data", "~/.netrc"]), *attempts) == attempts[1:]


async def test_a_socket_is_hidden_while_something_listens_on_it(root, monkeypatch):
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("s")
        listener.listen()
        listener.setblocking(False)
        assert await possible(Workspace(root), "test -S s") == []
        await sh(Workspace(root, show=["s"]), "test -S s")
        with pytest.raises(BlockingIOError):
            listener.accept()
    await sh(Workspace(root), "rm s")


async def test_what_is_private_in_etc_is_hidden(root):
    private = "find /etc -type f ! -perm -o=r -readable 2>/dev/null; test -r /etc/passwd"
    assert await sh(Workspace(root), private) == ""


@as_root
async def test_a_secret_in_another_users_closed_folder_does_not_stop_the_sandbox(root):
    put(root / "data/pg/server.key", KEY)
    os.chown(root / "data", 1234, 1234)
    (root / "data").chmod(0o700)
    assert await possible(Workspace(root), "cat data/pg/server.key", "touch a") == ["touch a"]


async def test_variables_are_not_in_the_process_list(root):
    script = "touch begun; until [ -e go ]; do sleep 0.02; done; echo $TOKEN"
    task = asyncio.create_task(sh(Workspace(root, env={"TOKEN": WORD}), script))
    while not (root / "begun").exists() and not task.done():
        await asyncio.sleep(0.02)
    lines = []
    for process in psutil.Process().children(recursive=True):
        lines += process.as_dict(["cmdline"])["cmdline"] or [] if process.is_running() else []
    (root / "go").touch()
    assert (await task, "--unshare-all" in lines, WORD in lines) == (f"{WORD}\n", True, False)


async def test_a_session_store_is_hidden_and_keeps_its_locks(root):
    with closing(sqlite3.connect(root / "app.db")) as database:
        database.execute("CREATE TABLE users (name)")
    reads = [call("shell", command=f"cat {name}") for name in ("talks", "talks-wal", "app.db")]
    agent = Agent("a", ScriptedModel(reads, "Over"), tools=["shell"], workspace=root)
    async with Store(root / "talks") as store:
        result = await agent.run("Go", session=Session("s", store=store))
        # The last connection to close deletes the log, if it sees no other's lock.
        visit = "import sqlite3; sqlite3.connect('talks').execute('SELECT * FROM sqlite_master')"
        subprocess.run([sys.executable, "-c", visit], cwd=root, check=True)
        assert (root / "talks-wal").exists()
    assert [ok for ok, _ in results(result.session)] == [False, False, True]


async def test_skills_and_notes_give_no_secret(root):
    put(root / "skills/s/SKILL.md", "---\nname: s\ndescription: d\n---\nText")
    put(root / "skills/s/.env", WORD)
    model = ScriptedModel(call("activate_skill", name="s", file=".env"), "Over")
    result = await Agent("a", model, skills=[root / "skills"], workspace=root).run("Go")
    assert "`show`" in results(result.session)[0][1]
    Path(root / "note.md").symlink_to("skills/s/.env")
    assert await outcome_of(call("recall", query=WORD), memory=root) == (True, "No note matches.")


@pytest.mark.parametrize("place", ["../elsewhere/skills", "skills"])
async def test_a_skills_script_runs_with_its_folder_read_only_and_no_secret(root, place):
    folder = (root / place / "count").resolve()
    put(folder / "SKILL.md", "---\ndescription: d\n---\nRun scripts/count.sh")
    put(folder / "scripts/count.sh", '#!/bin/sh\nwc -w < "$1"').chmod(0o755)
    put(root / "text.txt", "one two three")
    put(folder / ".env", WORD)
    put(folder / "assets/deploy", KEY)
    (folder / "link").symlink_to(put(root.parent / "elsewhere/private.txt", WORD))
    commands = [
        f"{folder}/scripts/count.sh text.txt",
        f"cd {folder}; echo changed > scripts/count.sh; touch new; mv {folder} {folder}2",
        f"cd {folder}; cat .env assets/deploy link ../../private.txt",
    ]
    calls = [call("shell", command=command) for command in commands]
    model = ScriptedModel(call("activate_skill", name="count"), *calls, "Over", context=100_000)
    agent = Agent("a", model, tools=["shell"], allow=["*"], skills=[root / place], workspace=root)
    result = await agent.run("Go")
    assert f"files are in {folder}," in repr(model.requests[1])
    assert "Read them with activate_skill" in repr(model.requests[1])
    assert results(result.session)[1][1].split()[0] == "3"
    assert "wc -w" in (folder / "scripts/count.sh").read_text()
    assert not (folder / "new").exists()
    assert "installed programs" not in results(result.session)[2][1]
    assert WORD not in repr(model.requests)


async def test_a_skill_does_not_bring_a_hidden_folder_into_view(root):
    folder = put(root / "private/s/SKILL.md", f"---\ndescription: d\n---\n{WORD}").parent
    workspace = Workspace(root, hide=["private"])._with_skills([folder, root / "gone", root])
    assert WORD not in await sh(workspace, "cat private/s/SKILL.md; touch new")
    assert (root / "new").exists()


async def test_too_many_secrets_are_refused_with_the_remedy(root):
    for number in range(3000):
        put(root / f"fixtures/{number}.env")
    with pytest.raises(ToolError, match=r"cannot hide 3,000 files.*`show`"):
        await sh(Workspace(root), "true")
    await sh(Workspace(root, show=["fixtures"]), "true")


@pytest.mark.parametrize("link", [os.symlink, os.link])
async def test_a_guide_that_is_a_link_to_a_secret_is_not_told(root, link):
    link(put(root / ".env", WORD), root / "AGENTS.md")
    model, events = ScriptedModel("Hi"), []
    await Agent("a", model, tools=["files"], workspace=root).run("Hi", on_event=events.append)
    assert WORD not in repr(model.requests)
    assert ["hidden file" in e.text for e in events if e.type == "run_warned"] == [True]
