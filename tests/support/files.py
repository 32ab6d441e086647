"""The exact state of a folder, and all that checkpoints have kept."""

import os
import stat
import subprocess


def state_of(root, *, skip=(".git",)):
    """Each path's mode, with a file's bytes or a link's target."""
    state = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in skip]
        for path in (root / folder / name for name in (*folders, *files) if name not in skip):
            mode = path.lstat().st_mode
            content = path.readlink() if stat.S_ISLNK(mode) else None
            state[str(path.relative_to(root))] = (
                oct(mode),
                path.read_bytes() if stat.S_ISREG(mode) else content,
            )
    return state


def kept_contents(home):
    command = ["git", "--git-dir=.git", "cat-file", "--batch-all-objects", "--batch"]
    return b"".join(
        subprocess.check_output(command, cwd=folder) for folder in home.glob("checkpoints/*")
    )
