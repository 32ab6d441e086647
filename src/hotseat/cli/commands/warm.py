"""`hotseat warm`: reads now what a later turn will need."""

from collections.abc import Sequence
from pathlib import Path

from hotseat.app.project import CliOptions, read_files
from hotseat.app.runs import WarmRequest
from hotseat.cli.ui.presenter import EXIT_CODES, Presenter


def warm_cache(
    options: CliOptions, files: Sequence[Path], session: str | None, *, as_json: bool
) -> int:
    """Read the files and the session ahead, and return the exit code."""
    request = WarmRequest(session, attachments=read_files(files, options))
    with Presenter(options, stats=False, as_json=as_json) as presenter:
        return EXIT_CODES[presenter.warm(request).finish_reason]
