"""Progress bars on stderr. If that is not a terminal, each prints one line when it begins."""

from typing import Literal, Self

from pydantic import ByteSize
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from hotseat.cli.ui.terminal import err, note, strip_controls
from hotseat.core.model import LoadProgress

_VERBS = {"download": "Downloading", "import": "Importing", "load": "Loading"}


def format_size(count: int) -> str:
    """A number of bytes in readable units."""
    return ByteSize(count).human_readable(separator=" ")


class ProgressBar:
    """A bar that shows one activity at a time, and is erased when hidden."""

    def __init__(self) -> None:
        self._label: str | None = None
        self._progress: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def show(
        self,
        label: str,
        done: int,
        total: int | None,
        unit: Literal["bytes", "tokens", "runs", "files", "passages"],
    ) -> None:
        amount = "" if unit == "bytes" else f"{done:,} of {total or 0:,} {unit}"
        if unit == "bytes" and total:
            amount = f"{format_size(done)} of {format_size(total)}"
        self._update(label, done, total, amount)

    def report(self, label: str, done: float, total: float | None, amount: str) -> None:
        """Show a tool's progress in its own words, on a terminal only."""
        if err.is_terminal:
            self._update(label, done, total, strip_controls(amount))

    def spin(self, label: str) -> None:
        """Show an activity of unknown length, on a terminal only: a log has no use for it."""
        if err.is_terminal:
            self.show(label, 0, None, "bytes")

    def show_load(self, progress: LoadProgress) -> None:
        label = f"{_VERBS[progress.stage]} {progress.name}"
        self.show(label, progress.done, progress.total, "bytes")

    def hide(self) -> None:
        if self._progress:
            self._progress.stop()
        self._label = self._progress = None

    def _update(self, label: str, done: float, total: float | None, amount: str) -> None:
        if label != self._label:
            self.hide()
            self._label = label
            self._begin(strip_controls(label))
        if self._progress:
            [task] = self._progress.task_ids
            self._progress.update(task, completed=done, total=total, amount=amount)

    def _begin(self, label: str) -> None:
        if not err.is_terminal:
            note(label)
            return
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[amount]}", markup=False),
            TimeRemainingColumn(compact=True),
            console=err,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=4,
        )
        self._progress.add_task(label, total=None, amount="")
        self._progress.start()


class StartupBar(ProgressBar):
    """A bar for the start of a long-running process, which ignores model loads after its block.

    Nothing would hide the bar of a model that loads later.
    """

    _started = False

    def __exit__(self, *_: object) -> None:
        self._started = True
        self.hide()

    def show_load(self, progress: LoadProgress) -> None:
        if not self._started:
            super().show_load(progress)
