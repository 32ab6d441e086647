"""What checkpoints may take on disk, and which files they read."""

import os
import shutil
import threading
import time

import pytest

from hotseat import Workspace
from hotseat.checkpoints.exclusions import NO_ROOM, CheckpointLimits
from hotseat.checkpoints.recorder import StepRecorder
from hotseat.checkpoints.repository import CheckpointRepository
from hotseat.sessions.checkpoint_files import checkpoint_folder, note_use
from tests.support.files import kept_contents


def recorder(project, session="s", **limits):
    folder = checkpoint_folder(session, str(project))
    return StepRecorder(folder, Workspace(project)._policy, CheckpointLimits(**limits))


def checkpoint(recorder):
    found = recorder.begin("step", None)
    recorder.end("step")
    return {change.path: change.after for change in found}


def test_a_session_keeps_its_smallest_files_first_and_never_more_than_its_bound(project, home):
    small = recorder(project, session_bytes=1000)
    (project / "large").write_text("#" * 600)
    omitted = {path: version.omitted for path, version in checkpoint(small).items()}
    assert omitted == {"a": "", "b": "", "large": NO_ROOM}
    for size in range(200, 210):
        (project / "a").write_text("#" * size)
        checkpoint(small)
    assert 200 < kept_contents(home).count(b"#") <= 1000


def test_a_workspace_with_too_many_files_is_refused(project):
    with pytest.raises(OSError, match="more than 1 files"):
        checkpoint(recorder(project, files=1))


def test_a_copy_that_would_fill_the_disk_is_refused_before_it_begins(project, home, monkeypatch):
    nearly_full = shutil.disk_usage(project)._replace(free=10 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    (project / "large").write_bytes(b"#" * (5 << 20))
    with pytest.raises(OSError, match=r"needs 13 MiB in .*checkpoints, which has 10 MiB free"):
        checkpoint(recorder(project))
    assert not kept_contents(home)
    (project / "large").unlink()
    assert sorted(checkpoint(recorder(project))) == ["a", "b"]


def changed_by_steps(project):
    folder = checkpoint_folder("s", str(project))
    with CheckpointRepository.open(folder, project, CheckpointLimits()) as repository:
        return [change.path for step in repository.steps().values() for change in step.changes]


def test_a_write_while_another_step_begins_is_not_taken_for_the_users(project):
    class WriteDuringScan(threading.Event):  # a scan asks this whether to stop
        def is_set(self):
            (project / "new").mkdir(exist_ok=True)
            (project / "new/its").write_text("its")
            return False

    (one := recorder(project)).begin("write", ["new/its"])
    found = one.begin("shell", None, WriteDuringScan())
    one.end("write"), one.end("shell")
    assert sorted(change.path for change in found) == ["a", "b"]
    assert changed_by_steps(project) == ["new", "new/its"]


def test_a_file_is_recorded_under_its_own_name_however_a_call_spells_it(project):
    """As on macOS, where both spellings open the same file."""
    (project / "Café").mkdir(), (file := project / "Café/Menu").write_text("old")
    (one := recorder(project)).begin("write", ["cafe\N{COMBINING ACUTE ACCENT}/MENU"])
    file.write_text("new"), (project / "a").write_text("mine")
    one.end("write")
    assert changed_by_steps(project) == ["Café/Menu"]


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(project):
    checkpoint(one := recorder(project))
    for letter in "xyz":
        before = (project / "a").stat()
        (project / "a").write_text(f"{letter}\n")
        os.utime(project / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert [*checkpoint(one)] == ["a"]


@pytest.mark.parametrize(
    "ages",
    [
        {"expired": (31, 0), "older": (3, 6 << 30), "newer": (2, 6 << 30)},
        {"older": (0.02, 11 << 30), "newer": (0.01, 11 << 30)},
    ],
    ids=["idle", "in use"],
)
def test_a_new_session_makes_room_by_erasing_the_least_recently_used(project, ages):
    for name in ages:
        checkpoint(recorder(project, name))
    for name, (days, size) in ages.items():
        note_use(folder := checkpoint_folder(name, str(project)), size)
        os.utime(folder / "size", (then := time.time() - days * 86400, then))
    checkpoint(recorder(project))
    assert [name for name in ages if checkpoint_folder(name, str(project)).exists()] == ["newer"]
