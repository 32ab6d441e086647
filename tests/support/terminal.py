"""The real command in a pseudo-terminal, and the screen that a person would see."""

import os
import signal
from contextlib import contextmanager

import pexpect
import pyte

from tests.support.command import COMMAND


class Screen(pyte.HistoryScreen):
    def __init__(self, columns=80, rows=24):
        super().__init__(columns, rows, history=100_000)
        self.feed = pyte.Stream(self).feed

    __getattribute__ = object.__getattribute__  # paging is not needed, and is slow

    @property
    def cells(self):
        """The characters of each row, those that have scrolled off included."""
        rows = [*self.history.top, *(self.buffer[y] for y in range(self.lines))]
        return [[row[x] for x in range(self.columns)] for row in rows]

    @property
    def text(self):
        rows = ("".join(cell.data for cell in row).rstrip() for row in self.cells)
        return "\n".join(rows).rstrip()

    def cell_at(self, word):
        """The first character of the last place that shows `word`, with its style."""
        for row in reversed(self.cells):
            if (column := "".join(cell.data or " " for cell in row).find(word)) >= 0:
                return row[column]
        raise AssertionError(f"no {word} in:\n{self.text}")


class Terminal:
    def __init__(self, process, screen):
        self.process, self.screen, self.output = process, screen, ""
        screen.write_process_input = process.send  # the cursor's position, when it is asked for

    def until(self, condition):
        while not condition():
            try:
                self.output += (data := self.process.read_nonblocking(65536))
            except (pexpect.TIMEOUT, pexpect.EOF) as error:
                raise AssertionError(f"{type(error).__name__} at:\n{self.screen.text}") from None
            self.screen.feed(data)

    def wait_for(self, text, times=1):
        self.until(lambda: self.screen.text.count(text) >= times)

    def wait_for_editor(self, since=0):
        start, end = "\x1b[?2004h", "\x1b[?2004l"  # of bracketed paste
        self.until(lambda: self.output.rfind(start) > max(self.output.rfind(end), since - 1))

    def enter(self, keys):
        """Type into the line editor, press Enter, and wait until it is back. Return what is new."""
        self.wait_for_editor()
        since, rows = len(self.output), len(self.screen.history.top) + self.screen.cursor.y
        self.process.send(f"{keys}\r")
        self.until(lambda: "\x1b[?2004l" in self.output[since:])
        self.wait_for_editor(since)
        return "\n".join(self.screen.text.split("\n")[rows:])

    def exit_code(self):
        self.process.expect(pexpect.EOF)
        self.output += self.process.before
        self.screen.feed(self.process.before)
        return self.process.wait()


@contextmanager
def terminal(*arguments, columns=80, rows=24, **variables):
    inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS", "LINES")}
    environment = inherited | {"TERM": "xterm-256color"} | variables
    options = {"encoding": "utf-8", "timeout": 60, "dimensions": (rows, columns)}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # if it is ignored
    with pexpect.spawn(COMMAND[0], [*COMMAND[1:], *arguments], env=environment, **options) as child:
        yield Terminal(child, Screen(columns, rows))
