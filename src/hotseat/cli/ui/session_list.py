"""Prints a list of sessions, and the excerpts that a search has found in them."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from hotseat.cli.ui.terminal import out, strip_controls
from hotseat.sessions.export import standing
from hotseat.sessions.search import SessionMatch
from hotseat.sessions.snapshot import Snapshot

_HEADINGS = ("session", "agent", "status", "updated", "title")
_NARROWEST_TITLE = 20  # columns


def show_sessions(found: Sequence[Snapshot | SessionMatch]) -> None:
    """Print a line for each session. An id is never broken, so that it can be copied."""
    rows = [_cells(one.snapshot if isinstance(one, SessionMatch) else one) for one in found]
    widths = [max(map(cell_len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    out.print(_line(_HEADINGS, widths), style="bold", soft_wrap=True)
    for one, row in zip(found, rows, strict=True):
        out.print(_line(row, widths), soft_wrap=True)
        if isinstance(one, SessionMatch):
            excerpt = Text(one.excerpt)
            for start, end in one.spans:
                excerpt.stylize("bold yellow", start, end)
            out.print(Text("    ") + excerpt, soft_wrap=True)


def updated_at(snapshot: Snapshot) -> str:
    return f"{snapshot.updated.astimezone():%Y-%m-%d %H:%M}"


def _cells(one: Snapshot) -> list[str]:
    cells = one.session_id, one.agent, standing(one), updated_at(one), one.title
    return [*map(strip_controls, cells)]


def _line(cells: Sequence[str], widths: Sequence[int]) -> Text:
    """A row, whose title is cut to fit a terminal."""
    start = "".join(map(set_cell_size, cells[:-1], (width + 2 for width in widths)))
    title = Text(cells[-1])
    if out.is_terminal:
        title.truncate(max(out.width - cell_len(start), _NARROWEST_TITLE), overflow="ellipsis")
    return Text(start) + title
