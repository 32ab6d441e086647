import pytest

from hotseat.core.errors import ToolError
from hotseat.tools.builtin.shell import SHELL
from hotseat.tools.tool import ToolContext
from hotseat.tools.workspace import Workspace


async def shell(workspace, command, isolated=True):
    return await SHELL.run({"command": command}, ToolContext(workspace, isolated=isolated))


async def test_a_command_runs_in_bash_in_the_workspace(tmp_path):
    assert await shell(Workspace(tmp_path), "touch {a,b}") == "(no output)"
    assert await shell(Workspace(tmp_path), "ls ?", isolated=False) == "a\nb\n"


async def test_a_failure_gives_the_exit_code_and_the_output(tmp_path):
    with pytest.raises(ToolError, match=r"^exit code 7\nout\nerr$"):
        await shell(Workspace(tmp_path), "echo out; echo err >&2; exit 7")


async def test_a_limit_is_named_beside_the_output(tmp_path):
    with pytest.raises(ToolError, match=r"output limit.*\n1\n2$"):
        await shell(Workspace(tmp_path, max_output=4), "seq 9")


async def test_only_an_isolated_shell_is_kept_from_protected_files(tmp_path):
    (tmp_path / "hotseat.toml").touch()
    workspace = Workspace(tmp_path, protected=["hotseat.toml"])
    with pytest.raises(ToolError, match="Read-only"):
        await shell(workspace, "echo x > hotseat.toml")
    await shell(workspace, "echo x > hotseat.toml", isolated=False)
