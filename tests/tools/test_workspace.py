"""Commands keep to their limits and leave nothing running, isolated or not."""

import asyncio
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from hotseat import CommandResult, InputError, ToolError, Workspace
from hotseat.core.settings import validated
from hotseat.tools.workspace import SandboxSettings

pytestmark = pytest.mark.slow

both_ways = pytest.mark.parametrize("isolated", [False, True], ids=["direct", "isolated"])


class Sleepers:
    """A background job and a daemon, which can be told from other processes by their argument."""

    def __init__(self):
        self.mark = f"60.{secrets.randbelow(10**12)}"
        self.script = f"sleep {self.mark} & (setsid sleep {self.mark} >/dev/null 2>&1 &);"

    def __len__(self):
        lines = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"]))
        return sum(line == ["sleep", self.mark] for line in lines)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.02)


@both_ways
async def test_a_command_gets_its_input_and_reports_both_streams(tmp_path, isolated):
    workspace = Workspace(tmp_path, env={"WORD": "set"})
    script = r"cat; pwd >&2; echo $WORD; printf '\377'; exit 3"
    done = await workspace.execute(["sh", "-c", script], stdin=b"in\n", isolated=isolated)
    assert done == CommandResult(3, f"in\n{tmp_path}\nset\n\ufffd")


@both_ways
async def test_a_command_has_no_terminal_and_waits_for_no_input(tmp_path, isolated):
    done = await Workspace(tmp_path).execute(["sh", "-c", "cat; : </dev/tty"], isolated=isolated)
    assert done.exit_code and "/dev/tty" in done.output


async def test_a_direct_command_keeps_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "kept")
    done = await Workspace(tmp_path).execute(["printenv", "TOKEN"], isolated=False)
    assert done.output == "kept\n"


@both_ways
async def test_the_time_limit_keeps_the_output_so_far(tmp_path, isolated):
    command = ["sh", "-c", "echo begun; sleep 60"]
    done = await Workspace(tmp_path, timeout=0.7).execute(command, isolated=isolated)
    assert done.output == "begun\n"
    assert "time limit of 0.7 s" in done.limit


@both_ways
async def test_a_flood_is_stopped_at_the_output_limit(tmp_path, isolated):
    done = await Workspace(tmp_path, max_output=1000).execute(["yes"], isolated=isolated)
    assert done.output == "y\n" * 500
    assert "output limit" in done.limit


@both_ways
async def test_the_memory_limit_counts_all_processes_together(tmp_path, isolated):
    program = "import os, time; os.fork(); held = b'x' * (60 << 20); time.sleep(60)"
    workspace = Workspace(tmp_path, memory="100MiB")
    done = await workspace.execute([sys._base_executable, "-c", program], isolated=isolated)
    assert "memory limit of 100.0MiB" in done.limit


async def test_address_space_that_is_only_reserved_is_not_memory(tmp_path):
    program = "import mmap, time; held = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE); time.sleep(0.2)"
    workspace = Workspace(tmp_path, memory="100MiB")
    done = await workspace.execute([sys._base_executable, "-c", program], isolated=True)
    assert done == CommandResult(0, "")


@both_ways
@pytest.mark.parametrize("cancel", [False, True], ids=["ends", "cancelled"])
async def test_nothing_outlives_a_command(tmp_path, isolated, cancel):
    sleepers = Sleepers()
    command = ["sh", "-c", f"{sleepers.script} until [ -e go ]; do sleep 0.02; done"]
    task = asyncio.create_task(Workspace(tmp_path).execute(command, isolated=isolated))
    await until(lambda: len(sleepers) == 2)
    if cancel:
        while task.cancel():
            await asyncio.sleep(0)
        assert task.cancelled()
    else:
        (tmp_path / "go").touch()
        assert (await task).exit_code == 0
    assert len(sleepers) == 0


@both_ways
async def test_nothing_outlives_a_killed_hotseat(tmp_path, home, isolated):
    sleepers = Sleepers()
    program = (
        "import asyncio, sys; from hotseat.tools.workspace import Workspace;"
        f"asyncio.run(Workspace().execute(['sh', '-c', sys.argv[1]], isolated={isolated}))"
    )
    command = [sys.executable, "-c", program, f"{sleepers.script} wait"]
    with subprocess.Popen(command, cwd=tmp_path) as hotseat:
        try:
            await until(lambda: len(sleepers) == 2)
        finally:
            hotseat.kill()
    await until(lambda: len(sleepers) == 0)
    await Workspace(tmp_path).execute(["true"], isolated=True)
    assert list(tmp_path.iterdir()) == [home]


def test_threads_with_their_own_loops_share_a_workspace(tmp_path, home):
    workspace = Workspace(tmp_path, protected=["mcp.json"])

    def echo(word):
        return asyncio.run(workspace.execute(["echo", word], isolated=True)).output

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(echo, "abcdefghijkl")) == [f"{c}\n" for c in "abcdefghijkl"]
    assert list(tmp_path.iterdir()) == [home]


@both_ways
async def test_a_missing_program_is_named(tmp_path, isolated):
    done = await Workspace(tmp_path).execute(["no-such-program"], isolated=isolated)
    assert done.exit_code and "no-such-program" in done.output


@pytest.mark.parametrize("command", [[], "true", ["echo", "\0"], ["echo", "x" * (1 << 22)]])
async def test_a_command_that_cannot_start_is_a_tool_error(tmp_path, command):
    with pytest.raises(ToolError):
        await Workspace(tmp_path).execute(command, isolated=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"root": "missing"}, "missing is not a folder"),
        ({"read": ["missing"]}, "missing does not exist"),
        ({"write": ["missing"]}, "missing does not exist"),
        ({"protected": "tests"}, "`protected` must be a list"),
        ({"write": "/"}, "`write` must be a list"),
        ({"memory": "plenty"}, "memory"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_a_bad_setting_is_an_input_error(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        Workspace(**options)


def test_the_sandbox_table_is_the_workspaces_arguments(tmp_path):
    settings = validated(SandboxSettings, {"memory": "1GiB", "read": [str(tmp_path)]})
    assert Workspace(tmp_path, **dict(settings)).root == tmp_path
