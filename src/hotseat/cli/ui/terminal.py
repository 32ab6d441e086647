"""Safe terminal output. Answers go to stdout, and everything else to stderr.

Control characters are removed, so that no text from a model or a tool can drive the terminal.
"""

import io
import logging
import os
import re
import select
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Literal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hotseat.core.prefix import common_prefix

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STDOUT = 1
_MIN_DRAWN_WIDTH = 40  # columns
# For NO_COLOR, rich itself would keep bold and dim text.
_COLORS: Literal["auto"] | None = None if os.environ.get("NO_COLOR") else "auto"

out = Console(markup=False, emoji=False, highlight=False, color_system=_COLORS)
err = Console(markup=False, emoji=False, highlight=False, color_system=_COLORS, stderr=True)


class _OpenRows:
    """The rows just above stdout's cursor that may still change. They must fit on the screen."""

    def __init__(self) -> None:
        self._shown: list[str] = []

    def draw(self, final: Sequence[Text], unfinished: Sequence[Text]) -> None:
        """Replace them in one write, from the first that differs. `final` rows are then kept."""
        rows = [*map(_with_styles, [*final, *unfinished])]
        same = common_prefix(self._shown, rows)
        stale, fresh = len(self._shown) - same, rows[same:]
        up = f"\r\x1b[{stale}A" if stale else ""
        # Each row is written over the old one, since erasing first would flicker.
        text = "".join(f"{row}\n" for row in [*map(_over_old_row, fresh[:stale]), *fresh[stale:]])
        self._shown = rows[len(final) :]
        out.file.write(up + text + ("\x1b[J" if stale > len(fresh) else ""))
        out.file.flush()

    def erase(self) -> None:
        """Make way for other output. The next `draw` puts them below it."""
        if self._shown:
            self.draw([], [])


def _with_styles(row: Text) -> str:
    """A row with its escape codes. `out.print` would turn its tabs into spaces."""
    parts = []
    for part in row.split("\t", allow_blank=True):
        with out.capture() as captured:
            out.print(part, soft_wrap=True, end="")
        parts.append(captured.get())
    return "\t".join(parts)


def _over_old_row(row: str) -> str:
    """What leaves only this row where another stood."""
    if "\t" in row:  # a tab moves over what is there
        return f"\x1b[J{row}"
    width = Text.from_ansi(row).cell_len
    is_full = width > 0 and width % out.width == 0  # then erasing would take its last character
    return row if is_full else f"{row}\x1b[K"


open_rows = _OpenRows()


def can_draw() -> bool:
    """Whether stdout is a terminal with styles, and wide enough for indents and tables."""
    is_styled = out.color_system is not None and not out.legacy_windows
    return out.file.isatty() and is_styled and out.width >= _MIN_DRAWN_WIDTH


def is_one_stream() -> bool:
    """Whether stdout and stderr go to the same place, as they do after `2>&1`."""
    with suppress(OSError):  # one of them is no file
        return os.path.sameopenfile(out.file.fileno(), err.file.fileno())
    return False


@contextmanager
def no_echo() -> Iterator[None]:
    """Keep what is typed during the block off the screen, where it would move the cursor."""
    if sys.platform == "win32" or not sys.stdin.isatty():
        yield
        return
    import termios

    before = termios.tcgetattr(sys.stdin)
    termios.tcsetattr(
        sys.stdin, termios.TCSANOW, [*before[:3], before[3] & ~termios.ECHO, *before[4:]]
    )
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal may have closed
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)


def strip_controls(text: str) -> str:
    """The text without the control characters that begin escape sequences or hide lines."""
    return _CONTROLS.sub("", text)


def escape_invisible(line: str) -> str:
    """The line with an escape for each character that is invisible or would move others."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)


def write(text: str, *, exact: bool = False) -> None:
    """Write to stdout. `exact` keeps a run's output unchanged, but only in a pipe or a file."""
    out.file.write(text if exact and not out.file.isatty() else strip_controls(text))
    out.file.flush()


def check_reader() -> None:
    """Raise `BrokenPipeError` if stdout is a pipe that nobody reads, without writing to it."""
    if sys.platform != "win32":
        poll = select.poll()
        poll.register(_STDOUT, select.POLLERR | select.POLLHUP)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0)):
            raise BrokenPipeError


class _StderrWriter(io.TextIOBase):
    def write(self, text: str) -> int:
        open_rows.erase()
        err.file.write(strip_controls(text))
        return len(text)


@contextmanager
def redirect_prints() -> Iterator[None]:
    """Send what Python tools print to stderr, without control characters.

    It is not part of the answer, and it may be a model's text.
    """
    out.file, err.file = sys.stdout, sys.stderr
    with redirect_stdout(_StderrWriter()), redirect_stderr(_StderrWriter()):
        yield


def note(text: str, style: str = "dim", end: str = "\n") -> None:
    """Print a message to stderr."""
    open_rows.erase()
    err.print(strip_controls(text), style=style, end=end, soft_wrap=True)


def warn(text: str) -> None:
    note(f"warning: {text}", "yellow")


def report_error(error: Exception | str) -> None:
    note(f"error: {error}", "red")


def table(columns: Sequence[str], rows: Iterable[Sequence[str | int]]) -> Table:
    """Build a table. A column whose heading begins with ">" is aligned to the right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in columns:
        justify_right = heading.startswith(">")
        grid.add_column(
            heading.lstrip(">"), justify="right" if justify_right else "left", overflow="fold"
        )
    for row in rows:
        grid.add_row(
            *(f"{cell:,}" if isinstance(cell, int) else strip_controls(cell) for cell in row)
        )
    return grid


def show_definitions(meanings: Mapping[str, str]) -> None:
    """Print terms to stderr, each with its meaning beside it or, if there is no room, below it."""
    indent = max(map(len, meanings)) + 2
    is_narrow = indent + max(map(len, meanings.values())) > err.width
    for term, meaning in meanings.items():
        gap = "\n  " if is_narrow else " " * (indent - len(term))
        err.print(Text.assemble((term, "bold"), gap, meaning))


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            note(record.getMessage())
        elif not getattr(record, "is_event", False):  # an event is printed by the renderer
            warn(record.getMessage())


def prepare() -> None:
    """Set up logging and stdout: warnings print in Hotseat's style, and encoding never fails."""
    logging.getLogger("hotseat").addHandler(_LogHandler(logging.INFO))
    logging.getLogger("hotseat.resident").setLevel(logging.INFO)  # it says that a model stays
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its real failures are raised as errors
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
        if not sys.stdout.isatty():  # a locale's encoding may lack a character of the answer
            sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")
