"""Folders that a command leaves closed to their owner, who is not root."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import state_of

WITHOUT_ROOTS_RIGHTS = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
PROGRAM = """
import asyncio, sys
from hotseat import Checkpoints
from tests.support.coding import work

async def main(project, redo, *commands):
    checkpoints = Checkpoints(await work(project, *commands))
    print(*(await checkpoints.diff()).files, sep="\\n")
    assert not (await checkpoints.undo()).left
    assert not (await checkpoints.diff()).files
    if redo:
        await checkpoints.redo()

asyncio.run(main(*sys.argv[1:]))
"""


def work_and_undo(project, *commands, redo=False):
    """Return the list of changes before the undo."""
    prefix = WITHOUT_ROOTS_RIGHTS if os.geteuid() == 0 else []
    line = [*prefix, sys.executable, "-c", PROGRAM, project, "redo" if redo else "", *commands]
    return subprocess.check_output(line, cwd=Path(__file__).parents[2], text=True)


@pytest.mark.parametrize(
    "commands",
    [
        ["rm a; mkdir -p new/in; echo 1 > new/in/file; chmod 0 new/in new"],
        ["echo its > src/file; touch src/new; chmod 644 src"],
        ["echo its > src/file", "chmod 644 src", "rm a"],
    ],
    ids=["made", "edited in the same step", "in a later turn"],
)
def test_an_undo_opens_a_closed_folder_and_puts_back_all_in_it(project, commands):
    (project / "src").mkdir(), (project / "src/file").write_text("mine")
    before = state_of(project)
    assert "/ (it cannot be opened" in work_and_undo(project, *commands)
    assert state_of(project) == before


def test_one_redo_returns_what_was_in_a_closed_folder_with_the_rest(project):
    work_and_undo(project, "rm a; mkdir new; echo its > new/file; chmod 0 new", redo=True)
    assert (project / "new/file").read_text() == "its\n"
    assert not (project / "a").exists()
