"""Shows a session's diff, and what an undo has done."""

from collections.abc import Iterable

from rich.console import Console

from hotseat.checkpoints.changes import listed
from hotseat.checkpoints.checkpoints import Checkpoints, Restored
from hotseat.cli.ui.terminal import escape_invisible, note, out, write
from hotseat.sessions.session import Session

_MAX_NAMED = 50  # files
_STYLES = {"diff ": "bold", "+": "green", "-": "red", "@@": "cyan", "#": "yellow"}


async def show_diff(session: Session, turn: int | None, *, names: bool = False) -> None:
    """Print a patch: exactly into a pipe or a file, and for reading in a terminal."""
    is_exact = not (names or out.file.isatty())
    diff = await Checkpoints(session).diff(turn, binary=is_exact)
    if not session._log.checkpoints:
        note("It has no checkpoints: nothing in it has used a file tool or the shell to write.")
    elif not diff.files:
        note("No file was changed.")
    elif names:
        write("".join(f"{file}\n" for file in diff.files))
    elif is_exact:
        out.file.flush()
        out.file.buffer.write(diff.patch)  # type: ignore[attr-defined]
        out.file.flush()
    else:
        lines = diff.text.removesuffix("\n").split("\n")
        print_patch((line.removesuffix("\r") for line in lines), out)


def print_patch(lines: Iterable[str], console: Console) -> None:
    """Print the lines of a diff in its colours, with escapes for what would be invisible."""
    for line in lines:
        style = next((s for start, s in _STYLES.items() if line.startswith(start)), None)
        visible = "\t".join(map(escape_invisible, line.split("\t")))
        console.print(visible, style=style, soft_wrap=True)


def show_restored(restored: Restored, way_back: str | None = None) -> None:
    """List what was put back and what was not, and say how to take that back."""
    if restored.files:
        note(f"Put back {listed(restored.files, _MAX_NAMED)}")
    for reason in dict.fromkeys(restored.left.values()):
        paths = (path for path, its in restored.left.items() if its == reason)
        note(f"Left {listed(paths, _MAX_NAMED)} ({reason})", "yellow")
    if not restored.files:
        note("There was nothing to put back.")
    elif way_back:
        note(f"To take this back: {way_back}")
