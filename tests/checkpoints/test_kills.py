"""A process that is killed while it writes, or while it undoes."""

import subprocess
import sys
import time

import pytest

from hotseat import Checkpoints, ConflictError, Session, Store
from tests.support.coding import coder, work
from tests.support.files import state_of

pytestmark = pytest.mark.slow

WRITING = """
async with Store() as store:
    command = f"echo its | tee a b > c; kill -9 {os.getpid()}"
    await work(sys.argv[1], command, session=Session("s", store=store))
"""
UNDOING = """
renames = itertools.count()
def die(event, arguments):
    if event == "os.rename" and ".hotseat-" in str(arguments[0]) and next(renames):
        os.kill(os.getpid(), 9)
sys.addaudithook(die)
async with Store() as store:
    await Checkpoints(Session("s", store=store)).undo()
"""


def killed_in(body, project):
    imports = (
        "import asyncio, itertools, os, sys\nfrom hotseat import Checkpoints, Session, Store\n"
    )
    imports += "from tests.support.coding import work\n"
    main = "async def main():" + body.replace("\n", "\n    ") + "\nasyncio.run(main())"
    assert subprocess.run([sys.executable, "-c", imports + main, project]).returncode == -9


async def test_a_killed_step_is_told_apart_from_what_the_user_did_afterwards(project):
    killed_in(WRITING, project)
    time.sleep(0.4)  # what changes within 0.3 s of a kill counts as the step's
    (project / "b").write_text("mine"), (project / "d").write_text("mine")
    async with Store() as store:
        session = Session("s", store=store)
        assert (await coder(project, "Resumed").run(session=session)).output == "Resumed"
        with pytest.raises(ConflictError, match="after the session was cut off") as raised:
            await Checkpoints(session).undo()
        assert [*raised.value.conflicts] == ["b"]
        await Checkpoints(session).undo(on_conflict="keep")
    texts = {file.name: file.read_text() for file in project.iterdir()}
    assert texts == {"a": "a\n", "b": "mine", "d": "mine"}


async def test_an_undo_that_was_killed_can_be_finished_or_taken_back(project):
    before = state_of(project)
    async with Store() as store:
        session = await work(project, "echo its | tee a b > c", session=Session("s", store=store))
        after, checkpoints = state_of(project), Checkpoints(session)
        killed_in(UNDOING, project)
        assert [(project / name).read_text() for name in "ab"] == ["a\n", "its\n"]
        await checkpoints.undo()
        assert state_of(project) == before
        await checkpoints.redo(), await checkpoints.redo()
        assert state_of(project) == after
