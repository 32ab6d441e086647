"""`hotseat chat`: a conversation in the terminal, typed or piped."""

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast, get_args

from hotseat.agents.runnable import Runnable
from hotseat.app.project import CliOptions, read_files
from hotseat.app.rewind import SentPrompt, in_place_of, last_prompt
from hotseat.app.runs import RunRequest, WarmRequest
from hotseat.checkpoints.checkpoints import Checkpoints
from hotseat.checkpoints.restore import OnConflict
from hotseat.cli.commands import mcp_input
from hotseat.cli.ui.changes import show_diff, show_restored
from hotseat.cli.ui.hints import continue_command
from hotseat.cli.ui.presenter import EXIT_CODES, LeftPending, Presenter
from hotseat.cli.ui.terminal import note, report_error, show_definitions, warn
from hotseat.cli.ui.window import WindowUsage
from hotseat.core.background import block_on
from hotseat.core.errors import BusyError, ConflictError, HotseatError, InputError
from hotseat.core.events import FinishReason
from hotseat.core.home import expanded
from hotseat.core.settings import suggest
from hotseat.core.text import decode
from hotseat.prompt.attachments import Attachment
from hotseat.sessions.prompt_history import recent_prompts, save_prompt
from hotseat.sessions.session import Session, new_session_id

if TYPE_CHECKING:
    from hotseat.cli.ui.line_editor import LineEditor

_COMMANDS = {
    "/help": "List these commands",
    "/file PATH": "Attach a file to the next message",
    "/agent [NAME]": "List the agents, or go on with another",
    "/model [NAME]": "List the models, or go on with another",
    "/retry": "Answer the last prompt again",
    "/edit [PROMPT]": "Change the last prompt, and answer that",
    "/diff [TURN]": "Show the changes to files",
    "/undo [TURN]": "Take back the changes, or those after a turn",
    "/redo": "Take back the last undo",
    "/context": "Show how full the window is",
    "/resources": "List the MCP servers' resources",
    "/resource SERVER URI": "Attach a resource",
    "/prompts": "List the MCP servers' prompts",
    "/prompt SERVER NAME": "Send a server's prompt",
    "/rename TITLE": "Change the session's title",
    "/new": "Start a new conversation",
    "/exit": "Leave",
}
_KEYS = {
    "Alt-Enter": 'Break the line. Or put """ around several',
    "Tab": "Complete a command or a path",
    "Up, Ctrl-R": "Recall or search earlier prompts",
    "Ctrl-C": "Stop an answer, or discard what is typed",
    "Ctrl-D": "Leave",
}
_USAGES = {usage.split()[0]: usage for usage in _COMMANDS}
_DEFAULT = "-"  # names the default agent, or each agent's own model


def run_chat(
    options: CliOptions, files: Sequence[Path], session: str | None, *, stats: bool
) -> int:
    """Run a turn for each line of input, and return the exit code.

    Only a piped conversation reports errors in its exit code, since a person has already seen them.
    """
    attachments = read_files(files, options)
    with Presenter(options, stats=stats, markdown=True) as presenter:
        chat = _Chat(presenter, options, new_session_id() if session is None else session)
        chat.attachments = attachments
        exit_code = chat.run()
    return 0 if sys.stdin.isatty() else exit_code


class _Chat:
    """A conversation's session, and the `attachments` that wait for its next message."""

    def __init__(self, presenter: Presenter, options: CliOptions, session: str) -> None:
        self._presenter = presenter
        self._project = presenter.project
        self._options = options
        self._editor: LineEditor | None = None  # unless the input is piped
        self._begin(session)

    def _begin(self, session: str) -> None:
        self.attachments: list[Attachment] = []
        self._session = session
        self._has_turns = False
        self._sent: SentPrompt | None = None
        self._presenter.window = WindowUsage()

    def run(self) -> int:
        """Take lines until the input ends, and return the worst exit code."""
        runnable, exit_code = self._runnable(), 0
        if sys.stdin.isatty():
            self._editor = self._open_editor()
        note(f"Talking with {runnable.name}. /help lists the commands, and Ctrl-D leaves.")
        while (line := self._read()) is not None and line.strip() not in ("/exit", "/quit"):
            exit_code = max(exit_code, self._take(line))
        self._show_continue_hint()
        return exit_code

    def _open_editor(self) -> "LineEditor":
        from hotseat.cli.ui.line_editor import LineEditor

        store = self._project.store
        history = self._presenter.wait(recent_prompts(repr(store), store.latest))
        commands = {name: _COMMANDS[usage] for name, usage in _USAGES.items()}
        return LineEditor(history, commands, self._choices)

    def _read(self) -> str | None:
        """The next message or command, or None at the end. Meanwhile the model reads ahead."""
        ahead = WarmRequest(self._session, attachments=tuple(self.attachments))
        show = self._editor.show if self._editor else lambda _: None
        has_unread = self.attachments or not self._has_turns
        with self._presenter.warming(ahead, show) if has_unread else nullcontext():
            if self._editor:
                return self._editor.read("")
            line = sys.stdin.buffer.readline()
            return decode(line, "the piped input").strip() if line else None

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
        match line.strip().split(maxsplit=1):
            case []:
                pass
            case ["/edit", *prompt]:
                return self._edited(*prompt)
            case _ if "\n" in line.strip():  # pasted text may begin with anything
                return replace(request, prompt=line)
            case ["/help" | "/?"]:
                show_definitions(_COMMANDS | (_KEYS if self._editor else {}))
            case ["/new"]:
                self._show_continue_hint()
                self._begin(new_session_id())
            case ["/file", path]:
                self._attach(read_files([_unquoted(path)], self._options))
            case ["/agent" | "/model" as command]:
                self._show_choices(command)
            case ["/agent" | "/model" as command, name]:
                self._switch(command, None if name == _DEFAULT else name)
            case ["/retry"]:
                return self._in_place_of(last := self._last_prompt(), last.request)
            case ["/rename", title]:
                self._rename(title)
            case ["/context"]:
                show = partial(self._presenter.window.show, self._runnable())
                self._presenter.with_session(self._session, show)
            case ["/resource", *_]:
                self._attach(block_on(mcp_input.read_resource(self._runnable(), line)))
            case ["/resources" | "/prompts" as command]:
                block_on(mcp_input.show_offers(self._runnable(), command))
            case ["/prompt", *_]:
                return block_on(mcp_input.with_prompt(self._runnable(), line, request))
            case ["/diff" | "/undo" | "/redo", *_]:
                self._presenter.with_session(self._session, partial(_on_files, line.split()))
            case [word, *_] if word in _USAGES:
                raise InputError(f"write {_USAGES[word]}")
            case [word, *_] if word[0] == "/" and word[1:].isalpha():
                raise InputError(f"there is no command {word}: {suggest(word, _USAGES)}")
            case _:
                return replace(request, prompt=line)
        return None

    def _answer(self, request: RunRequest) -> int:
        newest = self._presenter.wait(self._project.store.latest(self._session))
        self._sent = SentPrompt(request, request.snapshot_id or (newest.id if newest else None))
        try:
            result = self._presenter.answer(request)
        except LeftPending:
            if not self._editor:
                raise
            self.attachments, self._has_turns = [], True
            return EXIT_CODES[FinishReason.PAUSED]
        except BusyError as error:
            report_error(error)
            return 1
        except InputError as error:
            report_error(error)
            self._drop_attachments(request)
            return 2
        except HotseatError as error:
            if not self._editor:
                raise
            report_error(error)
            return 1
        finally:
            self._save_to_history(request)
        if result.finish_reason is FinishReason.REJECTED:
            self._drop_attachments(request)
        self.attachments, self._has_turns = [], True
        return EXIT_CODES[result.finish_reason]

    def _drop_attachments(self, refused: RunRequest) -> None:
        """Keep a refused prompt's files from the next, which they might get refused too."""
        self.attachments = []
        if refused.attachments:
            note(
                "Its files do not go with your next message. /retry and /edit keep them.", "yellow"
            )

    def _save_to_history(self, request: RunRequest) -> None:
        """Keep a typed prompt, unless there is no session whose deletion would erase it."""
        store = self._project.store
        if self._editor and request.prompt and self._presenter.wait(store.latest(self._session)):
            try:
                save_prompt(repr(store), self._session, request.prompt)
            except (OSError, InputError) as error:
                warn(f"the prompt is not in the history of later chats: {error}")

    def _last_prompt(self) -> SentPrompt:
        return self._presenter.wait(last_prompt(self._project.store, self._session, self._sent))

    def _edited(self, prompt: str | None = None) -> RunRequest | None:
        """Carry out /edit. Without a new prompt, the old one is put in the editor."""
        if (last := self._last_prompt()).request.prompt is None:
            raise InputError("the last prompt was given as messages, and cannot be edited")
        if prompt is None:
            if not self._editor:
                raise InputError("write /edit PROMPT")
            note("Enter sends this in place of the last prompt. Ctrl-C leaves that as it is.")
            prompt = self._editor.read(last.request.prompt)
        if not (prompt and prompt.strip()):
            return None
        return self._in_place_of(last, replace(last.request, prompt=prompt))

    def _in_place_of(self, last: SentPrompt, request: RunRequest) -> RunRequest:
        added = [file for file in self.attachments if file not in request.attachments]
        request = replace(request, attachments=[*request.attachments, *added])
        return self._presenter.wait(in_place_of(last, request, self._project.store))

    def _choices(self, command: str) -> list[str]:
        """The names that may follow a command."""
        config = self._project.local.config
        if command == "/agent":
            return [*config.agents, *config.teams]
        if command == "/model":
            return [name for name in config.model_names if not config.embeds(name)]
        return []

    def _show_choices(self, command: str) -> None:
        origin = self._project.local.origin
        current = (origin.agent if command == "/agent" else origin.model) or _DEFAULT
        default = "the default agent" if command == "/agent" else "each agent's own model"
        for name in dict.fromkeys([*self._choices(command), current, _DEFAULT]):
            meaning = f"  ({default})" if name == _DEFAULT else ""
            note(f"{'*' if name == current else ' '} {name}{meaning}", "none")

    def _switch(self, command: str, name: str | None) -> None:
        """Go on with another agent or model. If that cannot be used, nothing changes."""
        before = self._project.local.origin
        if command == "/agent":
            origin = replace(before, agent=name)
        else:
            origin = replace(before, model=name and self._project.local.config.resolve_model(name))
        self._presenter.wait(self._project.switch(origin))
        try:
            runnable = self._runnable()
        except BaseException:
            self._presenter.wait(self._project.switch(before))
            raise
        self._presenter.window = WindowUsage()
        note(f"Talking with {runnable.name}{f' on {origin.model}' if origin.model else ''}.")

    def _rename(self, title: str) -> None:
        store = self._project.store
        if not self._presenter.wait(store.latest(self._session)):
            raise InputError("there is no session to rename yet: send a message first")
        self._presenter.wait(store.rename(self._session, title))
        note("Renamed.")

    def _attach(self, files: Sequence[Attachment]) -> None:
        self.attachments = [*self.attachments, *files]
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


def _unquoted(path: str) -> str:
    """A path as it was typed, or as a terminal quotes a file that is dropped on it."""
    with suppress(ValueError):  # an unclosed quote, or several words
        if os.name == "posix" and not os.path.lexists(expanded(path)):
            [path] = shlex.split(path)
    return path.strip("'\"")
