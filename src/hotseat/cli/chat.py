"""`hotseat chat`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from hotseat.cli.opening import opened
from hotseat.cli.presenter import Presenter
from hotseat.cli.terminal import note, report_error
from hotseat.core.errors import InputError
from hotseat.core.text import decode
from hotseat.prompt.attachments import Attachment
from hotseat.sessions.session import Session

_HELP = "/file PATH attaches a file, /new starts over, /exit leaves. Ctrl-C stops an answer."


def converse(
    name: str | None, files: Sequence[Path], model: str | None, config: Path | None, *, stats: bool
) -> int:
    """A person has seen any error, so only a piped conversation has one in its exit code."""
    attachments = [Attachment.read(file) for file in files]
    session, worst = Session(), 0
    with opened(name, model, config) as runnable, Presenter(runnable, stats=stats) as presenter:
        note(_HELP)
        for line in _typed() if sys.stdin.isatty() else _piped():
            match line.split(maxsplit=1):
                case []:
                    pass
                case ["/exit" | "/quit"]:
                    break
                case ["/new"]:
                    session, attachments = Session(), []
                case ["/file", path]:
                    try:
                        attachments.append(Attachment.read(path.strip().strip("'\"")))
                        note(f"{attachments[-1].name} goes with your next message.")
                    except InputError as error:
                        report_error(error)
                        worst = max(worst, 2)
                case [word, *_] if word[0] == "/" and word[1:].isalpha():
                    note(_HELP)
                case _:
                    worst = max(worst, presenter.answer(line, attachments, session))
                    attachments = []
    return 0 if sys.stdin.isatty() else worst


def _piped() -> Iterator[str]:
    for line in sys.stdin.buffer:
        yield decode(line, "the piped input").strip()


def _typed() -> Iterator[str]:
    from prompt_toolkit import PromptSession

    editor: PromptSession[str] = PromptSession("> ")
    while True:
        try:
            yield editor.prompt()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
