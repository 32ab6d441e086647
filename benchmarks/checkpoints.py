"""The time of a checkpoint after a one-line edit, beside that of `git status` on the same tree.

python benchmarks/checkpoints.py [FILES ...]

The tree has 20 source files to a folder, all committed. Each figure is the median of 15 edits.
The checkpoint is the one that follows a shell command, which may have changed any file.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from hotseat import Workspace
from hotseat.checkpoints.recorder import StepRecorder
from hotseat.sessions.checkpoint_files import checkpoint_folder

EDITS, PER_FOLDER = 15, 20


def git(root, *arguments):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "gc.auto=0"]
    settings += ["-c", "core.bigFileThreshold=1"]  # so that `add` writes one pack, which is quick
    subprocess.run(["git", *settings, *arguments], cwd=root, check=True, capture_output=True)


def make_tree(root, count):
    files = []
    for number in range(count):
        folder = root / f"package{number // 1000}" / f"module{number // PER_FOLDER}"
        if number % PER_FOLDER == 0:
            folder.mkdir(parents=True)
        files.append(folder / f"file{number}.py")
        files[-1].write_text("".join(f"value_{line} = {number + line}\n" for line in range(50)))
    time.sleep(1)  # git reads a file again that is as new as its index
    for arguments in (["init"], ["add", "."], ["commit", "-qm", "Begin"]):
        git(root, *arguments)
    return files


def timed(work):
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def measure(root, count):
    files = make_tree(root, count)
    recorder = StepRecorder(checkpoint_folder("s", str(root)), Workspace(root)._policy)
    first = timed(partial(recorder.begin, "first", None))
    recorder.end("first")
    rows = []
    for step, file in enumerate(files[:: count // EDITS][:EDITS]):
        before = timed(partial(recorder.begin, str(step), None))
        file.write_text(file.read_text().replace("value_7 ", "edited "))
        after = timed(partial(recorder.end, str(step)))
        rows.append((before, after, timed(partial(git, root, "status", "--porcelain"))))
    before, after, status = map(statistics.median, zip(*rows, strict=True))
    print(
        f"{count:,} files: git status {status:.0f} ms, checkpoint after an edit {after:.0f} ms "
        f"({after / status:.1f} times), before the next step {before:.0f} ms, "
        f"the session's first {first / 1000:.1f} s"
    )


if __name__ == "__main__":
    for count in [*map(int, sys.argv[1:])] or [10_000, 100_000]:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["HOTSEAT_HOME"] = f"{scratch}/home"
            measure(Path(scratch, "project").resolve(), count)
