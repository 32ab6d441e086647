"""The editor in which a person types the messages of `chat`."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from hotseat.core.events import Event, PromptProgress, RunFinished

_QUOTES = '"""'


class LineEditor:
    """Reads messages from the keyboard, with the progress of reading ahead beside the prompt.

    `commands` has a description of each, and `choices` returns what may follow one.
    """

    def __init__(
        self,
        history: Sequence[str],
        commands: Mapping[str, str],
        choices: Callable[[str], Iterable[str]],
    ) -> None:
        self._progress = ""
        self._editor: PromptSession[str] = PromptSession(
            "> ",
            rprompt=lambda: self._progress,
            multiline=True,
            prompt_continuation=lambda _width, _line, wraps: "  " if wraps else ". ",
            key_bindings=_keys(),
            history=InMemoryHistory(history),
            completer=_Completer(commands, choices),
            complete_while_typing=Condition(self._has_command),
            reserve_space_for_menu=6,
            output=None if sys.stdout.isatty() else create_output(sys.stderr),
        )

    def read(self, draft: str) -> str | None:
        """The next message, which begins as `draft`, or None at the end. Ctrl-C discards one."""
        try:
            text = self._editor.prompt(default=draft)
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return None
        finally:
            self._progress = ""
        is_quoted = text[:3] == text[-3:] == _QUOTES and text.count(_QUOTES) == 2
        return text[3:-3].strip("\n") if is_quoted else text

    def show(self, event: Event) -> None:
        """Note the progress of reading ahead. It is called from another thread."""
        if isinstance(event, PromptProgress):
            self._progress = f"reading ahead: {event.processed:,} of {event.total:,} tokens"
        elif isinstance(event, RunFinished):
            read = event.usage.evaluated_tokens
            self._progress = f"{read:,} tokens read ahead" if read else ""
        self._editor.app.invalidate()

    def _has_command(self) -> bool:
        return self._editor.default_buffer.text.startswith("/")


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.is_cursor_at_the_end and buffer.text.endswith(" \\"):
            buffer.delete_before_cursor(2)
            buffer.newline(copy_margin=False)
        elif buffer.text.startswith(_QUOTES) and _QUOTES not in buffer.text[3:]:
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter", filter=~is_searching)
    def break_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline(copy_margin=False)

    return keys


class _Completer(Completer):
    """Completes a command and its argument while they are typed, and any path on Tab."""

    def __init__(
        self, commands: Mapping[str, str], choices: Callable[[str], Iterable[str]]
    ) -> None:
        self._commands = commands
        self._choices = choices
        self._paths = PathCompleter(expanduser=True)

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        command, space, argument = document.text_before_cursor.partition(" ")
        names = [name for name in self._commands if command and name.startswith(command)]
        if names and not space:
            for name in names:
                yield Completion(name, -len(command), display_meta=self._commands[name])
        elif command == "/file":
            yield from self._complete_path(argument.lstrip(" '\""), event)
        elif command in self._commands:
            for choice in self._choices(command):
                if choice.startswith(argument):
                    yield Completion(choice, -len(argument))
        elif event.completion_requested:
            yield from self._complete_path(document.get_word_before_cursor(WORD=True), event)

    def _complete_path(self, start: str, event: CompleteEvent) -> Iterator[Completion]:
        for path in self._paths.get_completions(Document(start), event):
            slash = "/" if path.display_text.endswith("/") else ""
            yield Completion(path.text + slash, display=path.display)
