"""Prints token usage and cache reuse, and describes loaded models."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from hotseat.cli.ui.terminal import err, note, table
from hotseat.core.events import (
    CacheReport,
    CacheSource,
    Event,
    FinishReason,
    MissReason,
    ModelFinished,
    RunStarted,
    Usage,
)
from hotseat.host.backend import LoadedModel


class CallUsage:
    """Collects the finished model calls from a turn's events."""

    def __init__(self) -> None:
        self._counter = itertools.count()
        # Each run's position in the tree of runs.
        self._positions: dict[str | None, tuple[int, ...]] = {None: ()}
        self._calls: dict[tuple[int, ...], ModelFinished] = {}

    def record(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self._positions[event.run_id] = self._next_in(event.parent_run_id)
        elif isinstance(event, ModelFinished):
            self._calls[self._next_in(event.run_id)] = event

    def in_order(self) -> list[ModelFinished]:
        """The calls in order. Members that ran at once are ordered by when they began."""
        return [self._calls[position] for position in sorted(self._calls)]

    def _next_in(self, run_id: str | None) -> tuple[int, ...]:
        return *self._positions.get(run_id, ()), next(self._counter)


def describe_model(model: LoadedModel) -> str:
    """One line on where a model is loaded, and its slots."""
    experts = f" (the experts of {model.cpu_experts} in RAM)" if model.cpu_experts else ""
    reason = f", because {model.reason}" if model.reason else ""
    size = f"{model.slots} {'slot' if model.slots == 1 else 'slots'} of {model.context:,} tokens"
    if model.dimensions:
        size = f"{model.dimensions:,} dimensions, for texts of up to {model.context:,} tokens"
    tuned = f" (tuned: {', '.join(model.tuned)})" if model.tuned else ""
    return (
        f"{Path(model.source).name} on {model.device}: "
        f"{model.offloaded_layers} of {model.layers} layers offloaded{experts}, "
        f"{size}{reason}{tuned}"
    )


def show_usage(calls: Sequence[ModelFinished], *, in_full: bool) -> None:
    """Print the tokens that were read and reused: one line, or with `in_full` a table of calls."""
    if cut := [call.agent or "" for call in calls if call.finish_reason is FinishReason.LENGTH]:
        names = ", ".join(dict.fromkeys(cut))
        note(f"Cut short by `max_tokens` or the end of the window: {names}", "yellow")
    evaluated = sum(call.usage.evaluated_tokens for call in calls)
    reused = sum(call.usage.cached_tokens for call in calls)
    ahead = sum(call.cache.read_ahead for call in calls)
    guesses = _guesses(calls)
    if in_full:
        columns = ("agent", ">tokens read", ">reused", "from", ">first token", "miss")
        rows = [*map(_row, calls), ("total", evaluated, reused, "", "", "")]
        err.print()
        err.print(table(columns, rows))
        if ahead:
            note(f"Of those reused, {ahead:,} were read ahead for this turn.")
        if guesses:
            note(guesses)
        return
    sources = dict.fromkeys(call.cache.source for call in calls if call.usage.cached_tokens)
    misses: dict[str, dict[str, None]] = {}
    for call in calls:
        if miss := _miss(call.cache):
            misses.setdefault(miss, {})[call.agent or ""] = None
    several = len({call.agent for call in calls}) > 1
    why = [f"{', '.join(agents)}: {miss}" if several else miss for miss, agents in misses.items()]
    summary = f"Read {evaluated:,} {'token' if evaluated == 1 else 'tokens'}, reused {reused:,}"
    if sources:
        summary += f" from {', '.join(sources)}"
    if ahead:
        summary += f", of which {ahead:,} were read ahead"
    if why:
        summary += f" ({'; '.join(why)})"
    note(f"{summary}. {guesses}" if guesses else summary)


def _guesses(calls: Sequence[ModelFinished]) -> str:
    """A sentence on the tokens that were guessed ahead, or nothing if none were."""
    reports = [call.speculation for call in calls if call.speculation]
    drafted = sum(report.drafted_tokens for report in reports)
    accepted = sum(report.accepted_tokens for report in reports)
    return f"Guessed {drafted:,} tokens ahead, {accepted:,} accepted" if reports else ""


def show_read_ahead(usage: Usage) -> None:
    """Print what a warming run has read."""
    cached = f"; {usage.cached_tokens:,} were cached already" if usage.cached_tokens else ""
    note(f"Read {usage.evaluated_tokens:,} tokens ahead{cached}")


def _row(call: ModelFinished) -> tuple[str | int, ...]:
    source = "" if call.cache.source is CacheSource.NONE else call.cache.source.value
    waited = "" if call.time_to_first_token is None else f"{call.time_to_first_token:.1f} s"
    counts = call.usage.evaluated_tokens, call.usage.cached_tokens
    return call.agent or "", *counts, source, waited, _miss(call.cache)


def _miss(cache: CacheReport) -> str:
    if cache.miss_reason is MissReason.PREFIX_CHANGED:
        return f"prefix changed at token {cache.changed_at}"
    return cache.miss_reason.replace("_", " ") if cache.miss_reason else ""
