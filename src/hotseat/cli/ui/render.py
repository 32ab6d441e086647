"""Prints a run's events for a person to read."""

import re
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hotseat.cli.ui.progress import ProgressBar
from hotseat.cli.ui.terminal import (
    can_draw,
    check_reader,
    err,
    is_one_stream,
    note,
    out,
    strip_controls,
    write,
)
from hotseat.core.events import (
    AnswerGiven,
    ConvergenceMeasured,
    DraftDelta,
    Event,
    FinishReason,
    HistoryCompacted,
    IndexProgress,
    MemberFailed,
    ModelRetried,
    ModelSwitched,
    PromptProgress,
    ReasoningDelta,
    ReplyRepaired,
    RetryEvent,
    RunFinished,
    RunStarted,
    RunWarned,
    TaskUpdated,
    TextDelta,
    ToolDelta,
    ToolFinished,
    ToolProgress,
    ToolsOffered,
    ToolStarted,
)
from hotseat.core.quotation import Quotation
from hotseat.core.text import abridged, one_line
from hotseat.wire.json import dumps

if TYPE_CHECKING:
    from hotseat.cli.ui.markdown import MarkdownStream

_LONG_PREFILL = 200  # tokens
_EXCERPT_LENGTH = 160  # characters
_QUOTATION_LENGTH = 60
_CONTROLS_IN_JSON = re.compile("[\x7f-\x9f]")  # escaped, since dropping them would change the value


class EventRenderer:
    """Prints events as they arrive, streaming one answer at a time.

    Members that run at once are shown in their team's order. For a sub-agent, only tool calls are
    shown.

    If the output is `structured`, stdout gets only the final output. So does a pipe or a file,
    since streamed text may turn out not to be part of it. With `markdown`, answers are drawn if the
    terminal can show that.
    """

    def __init__(
        self,
        bar: ProgressBar,
        *,
        structured: bool = False,
        markdown: bool = False,
        listed_agents: set[str | None] | None = None,
    ) -> None:
        self._bar = bar
        self._structured = structured
        self._draws = markdown and not structured and can_draw()
        self._reply: MarkdownStream | None = None  # the one that is being drawn
        self._piped = not out.file.isatty()
        self._backlogs: dict[str, deque[Event]] = {}  # unprinted events, by member's run
        self._member_of: dict[str, str | None] = {}  # the member's run that each run is part of
        self._delegated: set[str] = set()
        # The agents whose tools have been listed.
        self._listed_agents = set() if listed_agents is None else listed_agents
        self._has_written = False
        self._rejections: list[MemberFailed] = []
        self._last_answer = ""
        self._heading_run = ""  # the run whose heading was printed last
        self._open_line: type[Event] | None = None  # the kind of delta that left a line unfinished

    def show(self, event: Event) -> None:
        """Print an event, or hold it back until the members before its own have finished."""
        if self._piped:
            check_reader()
        if isinstance(event, RunStarted) and (parent := event.parent_run_id):
            if event.call_id or parent in self._delegated:
                self._delegated.add(event.run_id)
            elif self._member_of.pop(parent, None):  # a team inside a team: its members are shown
                self._backlogs.pop(parent, None)
            inside = event.run_id in self._delegated
            self._member_of[event.run_id] = self._member_of.get(parent) if inside else event.run_id
        if isinstance(event, PromptProgress):
            self._show_prefill(event)
        elif isinstance(event, IndexProgress):
            self._show_indexing(event)
        elif not (member := self._member_of.get(event.run_id)):
            self._print(event)
        else:
            self._backlogs.setdefault(member, deque()).append(event)
            while self._backlogs and (backlog := next(iter(self._backlogs.values()))):
                self._print(shown := backlog.popleft())
                if isinstance(shown, RunFinished):
                    self._backlogs.pop(shown.run_id, None)

    def close(self) -> None:
        """Print what is held back of an answer whose run has broken off."""
        self._end_line()

    def _show_prefill(self, progress: PromptProgress) -> None:
        if progress.total - progress.cached >= _LONG_PREFILL and not self._open_line:
            self._bar.show("Reading the prompt", progress.processed, progress.total, "tokens")

    def _show_indexing(self, progress: IndexProgress) -> None:
        if progress.done == progress.total or self._open_line:
            self._bar.hide()
        elif progress.stage == "read":
            self._bar.show("Indexing", progress.done, progress.total, "files")
        else:
            self._bar.show("Embedding", progress.done, progress.total, "passages")

    def _print(self, event: Event) -> None:
        who = f"{event.agent}: " if event.parent_run_id else ""
        match event:
            case TextDelta() if self._structured:
                pass
            case TextDelta() if self._piped and not (event.parent_run_id or err.file.isatty()):
                pass  # nobody is watching, and a log of both streams would have it twice
            case TextDelta() | ReasoningDelta() if event.run_id not in self._delegated:
                self._print_delta(event)
            case DraftDelta() | ToolDelta():
                self._end_line()
                self._bar.spin(
                    f"{who}writing {'a call' if isinstance(event, ToolDelta) else 'the answer'}"
                )
            case ModelRetried() | ModelSwitched():
                self._print_note(who + _describe_retry(event), "yellow")
                if event.discard and self._has_written and event.run_id not in self._delegated:
                    self._print_note(
                        f"{who}Discard the unfinished reply: it starts over.", "yellow"
                    )
            case ToolsOffered() if event.agent not in self._listed_agents:
                self._listed_agents.add(event.agent)
                self._print_note(who + _describe_tools(event))
            case HistoryCompacted(before, after, left_out):
                gone = f", leaving out {left_out} messages" if left_out else ""
                self._print_note(
                    f"{who}Compacted the prompt from {before:,} to {after:,} tokens{gone}"
                )
            case ToolStarted(_, name, arguments):
                self._print_note(f"{who}{name} {_excerpt(dumps(arguments))}", "cyan")
            case ToolProgress(_, name, progress, total, message):
                self._end_line()
                amount = f"{progress:g} of {total:g}" if total else f"{progress:g}"
                self._bar.report(f"{who}{name}", progress, total, _excerpt(f"{amount} {message}"))
            case ToolFinished(_, name, ok, content):
                outcome = "returned" if ok else "failed"
                self._print_note(
                    f"{who}{name} {outcome}: {_excerpt(content)}", "dim" if ok else "yellow"
                )
            case AnswerGiven(text=text):
                self._last_answer = text
            case MemberFailed(finish_reason=FinishReason.REJECTED):
                self._rejections.append(event)
            case MemberFailed():
                self._print_failure(event)
            case ConvergenceMeasured(round, score, threshold):
                self._print_note(
                    f"Round {round}: convergence is {score:.2f}, of {threshold:g} needed"
                )
            case TaskUpdated():
                self._print_note(
                    _describe_task(event), "green" if event.status == "done" else "dim"
                )
            case ReplyRepaired(slips):
                self._print_note(f"{who}Repaired the reply: {_excerpt('; '.join(slips))}")
            case RunWarned(text):
                self._print_note(f"warning: {text}", "yellow")
            case RunFinished():
                self._bar.hide()
                self._end_line()
                if not event.parent_run_id:
                    self._print_end(event)

    def _print_failure(self, failure: MemberFailed) -> None:
        self._print_note(f"{failure.speaker} has no answer: {failure.error}", "yellow")

    def _print_end(self, end: RunFinished) -> None:
        """Print the run's output, after any members' rejections.

        If the whole run was rejected, the rejections are left out: the run's error says it once.
        """
        if end.finish_reason is not FinishReason.REJECTED:
            for rejection in self._rejections:
                self._print_failure(rejection)
        self._rejections.clear()
        if end.output:
            self._print_output(end)
        if end.quotations:
            self._print_sources(end.quotations)

    def _print_sources(self, quotations: Sequence[Quotation]) -> None:
        note("\nSources", "bold")
        for one in dict.fromkeys(quotations):
            line = f'{one.mark} "{_excerpt(one.text, _QUOTATION_LENGTH)}"'
            note(line, "green" if one.found else "red")

    def _print_output(self, end: RunFinished) -> None:
        """Print the final output, unless it has already been streamed to the same place.

        An answer that an earlier process stored was not streamed, nor was one that a mode composed.
        """
        if self._piped and not (self._has_written and is_one_stream()):
            write(end.output if end.output.endswith("\n") else f"{end.output}\n", exact=True)
            return
        if self._has_written:
            if end.goal_met is None or end.output == self._last_answer:
                return
            self._print_heading("#", end.agent)
        if self._draws:
            self._draw(end.output)
            self._end_line()
        else:
            write(_CONTROLS_IN_JSON.sub(lambda c: f"\\u{ord(c[0]):04x}", end.output) + "\n")

    def _print_heading(self, mark: str, name: str | None) -> None:
        heading = f"{name}" if self._draws else f"{mark} {name}"
        self._end_line()
        self._stream("\n" if self._heading_run else "")
        (err if self._piped else out).print(
            strip_controls(heading), style="bold cyan", soft_wrap=True
        )
        self._stream("\n")

    def _stream(self, text: str) -> None:
        if self._piped:
            note(text, end="")
        else:
            write(text)

    def _draw(self, text: str) -> None:
        from hotseat.cli.ui.markdown import MarkdownStream

        self._reply = self._reply or MarkdownStream()
        self._reply.write(text)

    def _print_note(self, text: str, style: str = "dim") -> None:
        self._bar.hide()
        self._end_line()
        note(text, style)

    def _print_delta(self, delta: TextDelta | ReasoningDelta) -> None:
        self._bar.hide()
        if delta.parent_run_id and delta.run_id != self._heading_run:
            self._print_heading("##", delta.agent)
            self._heading_run = delta.run_id
        if type(delta) is not self._open_line:
            self._end_line()
        if isinstance(delta, TextDelta):
            (self._draw if self._draws else self._stream)(delta.text)
            self._has_written = True
        else:
            note(delta.text, "dim italic", end="")
        self._open_line = None if delta.text.endswith("\n") and not self._reply else type(delta)

    def _end_line(self) -> None:
        if self._reply:
            self._reply.close()
            self._reply = None
        elif self._open_line is TextDelta:
            self._stream("\n")
        elif self._open_line:
            note("")
        self._open_line = None


def _describe_tools(offer: ToolsOffered) -> str:
    cost = f"{len(offer.names)} tools take {offer.tokens:,} of {offer.context:,} tokens"
    return f"{cost}; {len(offer.on_demand)} of them load on demand" if offer.on_demand else cost


def _describe_task(task: TaskUpdated) -> str:
    line = f"{task.title}: {task.status}"
    if task.speaker:
        line += f" by {task.speaker}"
    if task.note:
        line += ": " + abridged(one_line(task.note), 2 * _EXCERPT_LENGTH).replace("\n", " ")
    return line


def _describe_retry(event: RetryEvent) -> str:
    if isinstance(event, ModelSwitched):
        return f"Switching from {event.model} to {event.to}: {event.cause}"
    return f"Retrying {event.model} in {event.delay:.1f} s: {event.cause}"


def _excerpt(text: str, length: int = _EXCERPT_LENGTH) -> str:
    line = " ".join(text[: 4 * length].split())
    return line if len(line) <= length else f"{line[:length]}..."
