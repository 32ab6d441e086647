"""The examples on the pages about MCP, the sandbox and prompts run as they are written."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import hotseat
from hotseat import McpServer, ToolError, Workspace
from hotseat.testing import ScriptedModel
from hotseat.weights.sources import DEFAULT_SOURCE
from tests.support import command, tiny
from tests.support.prompts import text_of
from tests.support.running import call, results
from tests.test_docs import blocks, run_python
from tests.tools.builtin.test_files import caller
from tests.tools.sandbox.test_sandbox import git, possible, put, snapshot

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return tmp_path / "project"


def configure(page):
    Path("hotseat.toml").write_text(blocks(f"docs/reference/{page}.md", "toml")[0])


async def test_the_mcp_program_runs(tmp_path, capsys):
    model = tiny.write_model(tmp_path / "m.gguf", template=tiny.TOOLS)
    result = (await run_python("mcp", {"smol": model}))["result"]
    assert "mcp_time_get_current_time" in capsys.readouterr().out
    assert result.model_calls[0].usage.input_tokens > 500


async def test_the_mcp_configuration_gives_each_agent_its_servers(tmp_path, monkeypatch, caplog):
    """`uvx` would download the server, which is installed. With no token, the wiki is not tried."""
    put(tmp_path / "bin/uvx", '#!/bin/sh\nexec "$@"\n').chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("WIKI_TOKEN", raising=False)
    subprocess.run(["git", "init", "-q"], check=True)
    configure("mcp")
    Path("mcp.json").write_text(*blocks("docs/reference/mcp.md", "json"))
    assert [server.name for server in McpServer.from_file("mcp.json")] == ["git", "wiki"]
    with ScriptedModel(*["Over"] * 3, context=100_000) as model:
        async with hotseat.load(models={DEFAULT_SOURCE: model}) as app:
            for name in ("assistant", "coder", "poet"):
                assert (await app[name].run("Go")).output == "Over"
    offered = ["mcp_git_git_status" in {t.name for t in r.tools} for r in model.requests]
    assert offered == [True, True, False]
    assert "WIKI_TOKEN" in caplog.text


async def test_the_sandbox_configuration_confines_the_shell():
    configure("sandbox")
    calls = [call("shell", command=f"test -w {path}") for path in (".", "/usr/share")]
    with ScriptedModel(calls, "Over") as model:
        async with hotseat.load(models={DEFAULT_SOURCE: model}) as app:
            result = await app["coder"].run("Go")
    assert [ok for ok, _ in results(result.session)] == [True, False]


async def test_the_sandbox_programs_run(capsys):
    await run_python("sandbox")
    printed = capsys.readouterr().out
    assert (printed[:10], printed.split()[-1]) == ("True hello", "confined")


async def test_a_sandbox_of_ones_own_is_told_enough_to_protect_paths(project, tmp_path):
    confine = (await run_python("sandbox"))["confine"]
    put(project / "lib/tools.py"), put(tmp_path / "secret")
    before = snapshot(project)
    workspace = Workspace(project, protected=["lib/tools.py", "mcp.json"], confine=confine)
    attempts = ["echo x > lib/tools.py", "echo x > mcp.json", "mv lib moved", "cat ../secret"]
    allowed = "touch lib/new && rm lib/new"
    assert await possible(workspace, *attempts, allowed) == [allowed]
    assert snapshot(project) == before

    (project / "link").symlink_to("lib/tools.py")
    with pytest.raises(ToolError, match="keep the link"):
        await Workspace(project, protected=["link"], confine=confine).check_sandbox()


async def test_file_tools_work_in_a_sandbox_of_ones_own_that_prints_too(project):
    confine = (await run_python("sandbox"))["confine"]
    noisy = ["/bin/sh", "-c", 'printf starting; "$@"; echo done >&2', "sh"]
    call = caller(Workspace(project, confine=lambda wanted: [*noisy, *confine(wanted)]), True)
    put(project / ".gitignore", "*.log"), put(project / "lib/a.log", "two")
    await call("write_file", path="lib/a", content="one\n")
    await call("edit_file", path="lib/a", old_text="one ", new_text="two")
    assert await call("read_file", path="lib/a") == "two\n"
    assert await call("search_files", pattern="two", path="lib") == "lib/a:1: two"


async def test_a_sandbox_of_ones_own_is_told_enough_to_hide_secrets(project):
    confine = (await run_python("sandbox"))["confine"]
    put(project / "a/.env", "secret")
    git(project, "init"), git(project, "add", "."), git(project, "config", "a.token", "secret")
    attempts = ["cat a/.env", "grep secret .git/config", "rm -r .git", "git diff --exit-code"]
    assert await possible(Workspace(project, confine=confine), *attempts) == attempts[-1:]


async def test_a_sandbox_of_ones_own_that_confines_nothing_runs_nothing(project):
    workspace = Workspace(project, confine=lambda wanted: wanted.command)
    with pytest.raises(ToolError, match=r"forbidden write.*`confine`"):
        await workspace.execute(["/bin/sh", "-c", f": > {project}/ran"], isolated=True)
    assert list(project.iterdir()) == []


async def test_the_prompts_page_runs(dense):
    configure("prompts")
    put(Path("prompts/house.md"), "HOUSE"), put(Path("prompts/coder.md"), "I am {{ agent }}.")
    put(Path("skills/notes/SKILL.md"), *blocks("docs/reference/prompts.md", "markdown"))
    with ScriptedModel(call("activate_skill", name="release-notes"), "Over") as model:
        async with hotseat.load(models={DEFAULT_SOURCE: model}) as app:
            await app["coder"].run("Go", session=hotseat.Session("fix", store=app.store))
    assert text_of(model.requests[0]).startswith("HOUSE\n\nI am coder.")
    assert ["Group the commits" in text_of(r) for r in model.requests] == [False, True]

    put(Path("new.toml"), Path("hotseat.toml").read_text() + 'instructions = "SHADOW"\n')
    lines = blocks("docs/reference/prompts.md", "sh")[0].splitlines()
    for line, shown in zip(lines, ["What next?", "SHADOW"], strict=True):
        done = command.hotseat(*shlex.split(line)[1:], "--model", dense)
        assert (done.returncode, shown in done.stdout) == (0, True), done.stderr
