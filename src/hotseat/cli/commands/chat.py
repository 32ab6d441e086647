"""`hotseat chat`: a conversation in the terminal, typed or piped."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import cast, get_args

from hotseat.app.project import CliOptions, read_files
from hotseat.app.runs import RunRequest, WarmRequest
from hotseat.checkpoints.checkpoints import Checkpoints
from hotseat.checkpoints.restore import OnConflict
from hotseat.cli.ui.changes import show_diff, show_restored
from hotseat.cli.ui.hints import continue_command
from hotseat.cli.ui.presenter import EXIT_CODES, Presenter
from hotseat.cli.ui.terminal import note, report_error
from hotseat.core.errors import BusyError, ConflictError, HotseatError, InputError
from hotseat.core.events import Event, PromptProgress, RunFinished
from hotseat.core.text import decode
from hotseat.sessions.session import Session, new_session_id

_HELP = (
    "/file PATH attaches a file, /new starts over, /exit leaves. Ctrl-C stops an answer.\n"
    "/diff shows the changes to files. /undo takes back all, or all after a turn: /undo 2."
)


def run_chat(
    options: CliOptions, files: Sequence[Path], session: str | None, *, stats: bool
) -> int:
    """Run a turn for each line of input, and return the exit code.

    Only a piped conversation reports errors in its exit code, since a person has already seen them.
    """
    attachments = read_files(files, options)
    if session is None:
        session = new_session_id()
    exit_code, has_turns = 0, False
    with Presenter(options, stats=stats) as presenter:
        presenter.prepare(RunRequest(session))
        note(_HELP)
        lines = TypedLines() if sys.stdin.isatty() else PipedLines()
        while True:
            ahead = WarmRequest(session, attachments=tuple(attachments))
            has_unread = attachments or not has_turns
            with presenter.warming(ahead, lines.show) if has_unread else nullcontext():
                line = lines.read()
            if line is None:
                break
            match line.split(maxsplit=1):
                case []:
                    pass
                case ["/exit" | "/quit"]:
                    break
                case ["/new"]:
                    _show_continue_hint(session, options, has_turns)
                    session, attachments, has_turns = new_session_id(), [], False
                case ["/file", path]:
                    try:
                        for attachment in read_files([path.strip().strip("'\"")], options):
                            attachments.append(attachment)
                            note(f"{attachment.name} goes with your next message.")
                    except InputError as error:
                        report_error(error)
                        exit_code = max(exit_code, 2)
                case ["/diff" | "/undo" | "/redo", *_]:
                    try:
                        presenter.with_session(session, partial(_on_files, line.split()))
                    except HotseatError as error:
                        report_error(error)
                        if isinstance(error, ConflictError):
                            note("End the command with `keep` or `overwrite`.", "yellow")
                        exit_code = max(exit_code, 2 if isinstance(error, InputError) else 1)
                case [word, *_] if word[0] == "/" and word[1:].isalpha():
                    note(_HELP)
                case _:
                    try:
                        result = presenter.answer(
                            RunRequest(session, prompt=line, attachments=attachments)
                        )
                    except BusyError as error:
                        report_error(error)
                        exit_code = max(exit_code, 1)
                        continue
                    except InputError as error:
                        report_error(error)
                        exit_code, attachments = max(exit_code, 2), []
                        continue
                    exit_code = max(exit_code, EXIT_CODES[result.finish_reason])
                    attachments, has_turns = [], True
        _show_continue_hint(session, options, has_turns)
    return 0 if sys.stdin.isatty() else exit_code


async def _on_files(words: Sequence[str], session: Session) -> None:
    """Carry out /diff, /undo or /redo. The last two may end with what to do about conflicts."""
    checkpoints = Checkpoints(session)
    on_conflict: OnConflict = "stop"
    if words[0] != "/diff" and words[-1] in get_args(OnConflict):
        words, on_conflict = words[:-1], cast(OnConflict, words[-1])
    match words:
        case ["/diff" | "/undo" as verb, *number] if len(number) < 2 and all(
            map(str.isdecimal, number)
        ):
            turn = int(number[0]) if number else None
            if verb == "/diff":
                await show_diff(session, turn)
            else:
                show_restored(await checkpoints.undo(turn, on_conflict=on_conflict), "/redo")
        case ["/redo"]:
            show_restored(await checkpoints.redo(on_conflict=on_conflict))
        case _:
            raise InputError("write /diff [TURN], /undo [TURN] or /redo")


def _show_continue_hint(session: str, options: CliOptions, has_turns: bool) -> None:
    if has_turns:
        note(f"To continue: {continue_command('chat', session, options)}")


class PipedLines:
    """The lines of piped input."""

    def read(self) -> str | None:
        """The next line, or None at the end."""
        line = sys.stdin.buffer.readline()
        return decode(line, "the piped input").strip() if line else None

    def show(self, event: Event) -> None:
        """Show nothing: the turn says how much was read ahead."""


class TypedLines:
    """The lines that a person types, with the progress of reading ahead beside the prompt."""

    def __init__(self) -> None:
        from prompt_toolkit import PromptSession

        self._progress = ""
        self._editor: PromptSession[str] = PromptSession("> ", rprompt=lambda: self._progress)

    def read(self) -> str | None:
        """The next line, or None at the end. Ctrl-C discards a line."""
        try:
            return self._editor.prompt()
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return None
        finally:
            self._progress = ""

    def show(self, event: Event) -> None:
        """Note the progress of reading ahead. It is called from another thread."""
        if isinstance(event, PromptProgress):
            self._progress = f"reading ahead: {event.processed:,} of {event.total:,} tokens"
        elif isinstance(event, RunFinished):
            read = event.usage.evaluated_tokens
            self._progress = f"{read:,} tokens read ahead" if read else ""
        self._editor.app.invalidate()
