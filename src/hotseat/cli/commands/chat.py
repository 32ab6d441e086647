"""`hotseat chat`: a conversation in the terminal, typed or piped."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast, get_args

from hotseat.agents.runnable import Runnable
from hotseat.app.project import CliOptions, read_files
from hotseat.app.runs import RunRequest, WarmRequest
from hotseat.checkpoints.checkpoints import Checkpoints
from hotseat.checkpoints.restore import OnConflict
from hotseat.cli.commands import mcp_input
from hotseat.cli.ui.changes import show_diff, show_restored
from hotseat.cli.ui.hints import continue_command
from hotseat.cli.ui.presenter import EXIT_CODES, Presenter
from hotseat.cli.ui.terminal import note, report_error
from hotseat.core.background import block_on
from hotseat.core.errors import BusyError, ConflictError, HotseatError, InputError
from hotseat.core.events import Event, PromptProgress, RunFinished
from hotseat.core.text import decode
from hotseat.prompt.attachments import Attachment
from hotseat.sessions.session import Session, new_session_id

_HELP = (
    "/file PATH attaches a file, /new starts over, /exit leaves. Ctrl-C stops an answer.\n"
    "/diff shows the changes to files. /undo takes back all, or all after a turn: /undo 2.\n"
    "/resources and /prompts list those of MCP servers, for /resource and /prompt."
)


def run_chat(
    options: CliOptions, files: Sequence[Path], session: str | None, *, stats: bool
) -> int:
    """Run a turn for each line of input, and return the exit code.

    Only a piped conversation reports errors in its exit code, since a person has already seen them.
    """
    attachments = read_files(files, options)
    with Presenter(options, stats=stats) as presenter:
        chat = _Chat(presenter, options, new_session_id() if session is None else session)
        chat.attachments = attachments
        exit_code = chat.run()
    return 0 if sys.stdin.isatty() else exit_code


class _Chat:
    """A conversation's session, and the `attachments` that wait for its next message."""

    def __init__(self, presenter: Presenter, options: CliOptions, session: str) -> None:
        self.attachments: list[Attachment] = []
        self._presenter = presenter
        self._options = options
        self._session = session
        self._has_turns = False

    def run(self) -> int:
        """Take lines until the input ends, and return the worst exit code."""
        self._runnable()
        note(_HELP)
        lines, exit_code = TypedLines() if sys.stdin.isatty() else PipedLines(), 0
        while True:
            ahead = WarmRequest(self._session, attachments=tuple(self.attachments))
            has_unread = self.attachments or not self._has_turns
            with self._presenter.warming(ahead, lines.show) if has_unread else nullcontext():
                line = lines.read()
            if line is None or line.strip() in ("/exit", "/quit"):
                break
            exit_code = max(exit_code, self._take(line))
        self._show_continue_hint()
        return exit_code

    def _take(self, line: str) -> int:
        """Carry out a command or run a turn, and return its exit code."""
        try:
            request = self._request_for(line)
        except HotseatError as error:
            report_error(error)
            if isinstance(error, ConflictError):
                note("End the command with `keep` or `overwrite`.", "yellow")
            return 2 if isinstance(error, InputError) else 1
        return self._answer(request) if request else 0

    def _request_for(self, line: str) -> RunRequest | None:
        """The turn that a line asks for. A command that needs none is carried out."""
        request = RunRequest(self._session, attachments=self.attachments)
        match line.split(maxsplit=1):
            case []:
                pass
            case ["/new"]:
                self._show_continue_hint()
                self._session, self.attachments, self._has_turns = new_session_id(), [], False
            case ["/file", path]:
                self._attach(read_files([path.strip().strip("'\"")], self._options))
            case ["/resource", *_]:
                self._attach(block_on(mcp_input.read_resource(self._runnable(), line)))
            case ["/resources" | "/prompts" as command]:
                block_on(mcp_input.show_offers(self._runnable(), command))
            case ["/prompt", *_]:
                return block_on(mcp_input.with_prompt(self._runnable(), line, request))
            case ["/diff" | "/undo" | "/redo", *_]:
                self._presenter.with_session(self._session, partial(_on_files, line.split()))
            case [word, *_] if word[0] == "/" and word[1:].isalpha():
                note(_HELP)
            case _:
                return replace(request, prompt=line)
        return None

    def _answer(self, request: RunRequest) -> int:
        try:
            result = self._presenter.answer(request)
        except BusyError as error:
            report_error(error)
            return 1
        except InputError as error:
            report_error(error)
            self.attachments = []
            return 2
        self.attachments, self._has_turns = [], True
        return EXIT_CODES[result.finish_reason]

    def _attach(self, files: Sequence[Attachment]) -> None:
        self.attachments += files
        for file in files:
            note(f"{file.name} goes with your next message.")

    def _runnable(self) -> Runnable:
        return self._presenter.prepare(RunRequest(self._session))

    def _show_continue_hint(self) -> None:
        if self._has_turns:
            note(f"To continue: {continue_command('chat', self._session, self._options)}")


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
