"""A run's events, for a person to read."""

from collections import deque
from collections.abc import Sequence

from hotseat.cli.bars import Bar
from hotseat.cli.terminal import err, inert, note, out, table, write
from hotseat.core.events import (
    CacheReport,
    CacheSource,
    Event,
    FinishReason,
    MissReason,
    ModelFinished,
    PromptProgress,
    ReasoningDelta,
    RunFinished,
    TextDelta,
)

_LONG_READ = 200  # tokens


class Answers:
    """Streams one answer at a time. Members that run at once are shown in their team's order."""

    def __init__(self, bar: Bar) -> None:
        self._bar = bar
        self._members: dict[str, deque[Event]] = {}  # by run, what has yet to be shown
        self._named = ""  # the run whose speaker has been named
        self._open_line: type[Event] | None = None  # the kind of delta that left a line unfinished

    def show(self, event: Event) -> None:
        if isinstance(event, PromptProgress):
            self._show_reading(event)
        elif not event.parent_run_id:
            self._print(event)
        else:
            self._members.setdefault(event.run_id, deque()).append(event)
            while self._members and (backlog := next(iter(self._members.values()))):
                self._print(shown := backlog.popleft())
                if isinstance(shown, RunFinished):
                    del self._members[shown.run_id]

    def _show_reading(self, progress: PromptProgress) -> None:
        if progress.total - progress.cached >= _LONG_READ and not self._open_line:
            self._bar.show("Reading the prompt", progress.processed, progress.total, "tokens")

    def _print(self, event: Event) -> None:
        if isinstance(event, TextDelta | ReasoningDelta):
            self._print_delta(event)
        elif isinstance(event, RunFinished):
            self._bar.hide()
            self._end_line()

    def _print_delta(self, delta: TextDelta | ReasoningDelta) -> None:
        self._bar.hide()
        if delta.parent_run_id and delta.run_id != self._named:
            write("\n" if self._named else "")
            out.print(inert(f"## {delta.agent}"), style="bold cyan", soft_wrap=True)
            write("\n")
            self._named = delta.run_id
        if type(delta) is not self._open_line:
            self._end_line()
        if isinstance(delta, TextDelta):
            write(delta.text)
        else:
            note(delta.text, "dim italic", end="")
        self._open_line = None if delta.text.endswith("\n") else type(delta)

    def _end_line(self) -> None:
        if self._open_line is TextDelta:
            write("\n")
        elif self._open_line:
            note("")
        self._open_line = None


def show_usage(calls: Sequence[ModelFinished], *, in_full: bool) -> None:
    if cut := [call.agent or "" for call in calls if call.finish_reason is FinishReason.LENGTH]:
        names = ", ".join(dict.fromkeys(cut))
        note(f"Cut short by `max_tokens` or the end of the window: {names}", "yellow")
    read = sum(call.usage.evaluated_tokens for call in calls)
    reused = sum(call.usage.cached_tokens for call in calls)
    if in_full:
        columns = ("agent", ">tokens read", ">reused", "from", ">first token", "miss")
        rows = [*map(_row, calls), ("total", read, reused, "", "", "")]
        err.print()
        err.print(table(columns, rows))
        return
    sources = dict.fromkeys(call.cache.source for call in calls if call.usage.cached_tokens)
    misses: dict[str, dict[str, None]] = {}
    for call in calls:
        if miss := _miss(call.cache):
            misses.setdefault(miss, {})[call.agent or ""] = None
    several = len({call.agent for call in calls}) > 1
    why = [f"{', '.join(agents)}: {miss}" if several else miss for miss, agents in misses.items()]
    summary = f"Read {read:,} tokens, reused {reused:,}"
    summary += f" from {', '.join(sources)}" if sources else ""
    note(f"{summary} ({'; '.join(why)})" if why else summary)


def _row(call: ModelFinished) -> tuple[str | int, ...]:
    source = "" if call.cache.source is CacheSource.NONE else call.cache.source.value
    waited = "" if call.time_to_first_token is None else f"{call.time_to_first_token:.1f} s"
    counts = call.usage.evaluated_tokens, call.usage.cached_tokens
    return call.agent or "", *counts, source, waited, _miss(call.cache)


def _miss(cache: CacheReport) -> str:
    if cache.miss_reason is MissReason.PREFIX_CHANGED:
        return f"prefix changed at token {cache.changed_at}"
    return cache.miss_reason.replace("_", " ") if cache.miss_reason else ""
