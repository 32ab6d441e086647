"""Shows an evaluation's progress and its results, as text or as JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from textwrap import indent

from hotseat.cli.ui.progress import ProgressBar
from hotseat.cli.ui.terminal import err, escape_invisible, note, out, table, warn, write
from hotseat.core.events import Event, FinishReason, ModelSwitched, RunStarted, RunWarned
from hotseat.core.messages import Json
from hotseat.core.text import abridged, one_line
from hotseat.evaluation.grading import describe_call
from hotseat.evaluation.results import CaseResult, Estimate, Evaluation

_MAX_SHOWN = 600  # characters of what was wanted, and of what came
_MAX_PROMPT = 70


class EvalProgress:
    """Shows one evaluation as it goes: a bar on a terminal, and otherwise a line for each run."""

    def __init__(
        self, bar: ProgressBar, label: str, cases: int, repeat: int, *, as_json: bool
    ) -> None:
        self.done = 0
        self._bar = bar
        self._label = label
        self._total = cases * repeat
        self._as_json = as_json
        self._warnings: set[str] = set()

    def show_event(self, event: Event) -> None:
        match event:
            case RunStarted() if err.is_terminal:
                self._bar.show(f"Evaluating {self._label}", self.done, self._total, "runs")
            case RunWarned(text):
                self._warn_once(text)
            case ModelSwitched():
                self._warn_once(f"{event.to} answers some cases in place of {event.model}")

    def show_result(self, result: CaseResult) -> None:
        self.done += 1
        if self._as_json:
            self._bar.hide()
            _print_json("case", self._label, {"passed": result.passed, **asdict(result)})
        if not err.is_terminal:
            outcome = "passed" if result.passed else "failed"
            note(f"{self._label}, {self.done} of {self._total}: {_name(result)} {outcome}")

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            warn(text)


def print_summaries(evaluations: Mapping[str, Evaluation]) -> None:
    """Print a JSON object for each evaluation. All but the first have their `gain` over that."""
    first, *_ = evaluations.values()
    for label, one in evaluations.items():
        summary = {"passed": one.passed, "runs": len(one.results), "resumed": one.resumed}
        measures = {"pass_rate": asdict(one.pass_rate), "usage": asdict(one.usage)}
        measures["quotations"] = {"found": _count_found(one), "total": len(one.quotations)}
        gain = {} if one is first else {"gain": asdict(one.gain_over(first))}
        _print_json("summary", label, {**summary, **measures, **gain, "seconds": one.seconds})


def print_report(evaluations: Mapping[str, Evaluation]) -> None:
    """Print each failure, then a row for each evaluation, and how each compares with the first."""
    for label, evaluation in evaluations.items():
        for result in evaluation.failures:
            write(_failure(f"{label}, " if len(evaluations) > 1 else "", result))
    columns = ("", ">passed", ">rate", ">95% interval", ">read", ">reused", ">written", ">time")
    out.print(table(columns, (_row(*item) for item in evaluations.items())))
    if any(one.quotations for one in evaluations.values()):
        write("\n" + "".join(_describe_quotations(*item) for item in evaluations.items()))
    (baseline, first), *others = evaluations.items()
    for label, evaluation in others:
        write(f"\n{label} against {baseline}: {_verdict(evaluation.gain_over(first))}\n")
    results = [result for one in evaluations.values() for result in one.results]
    if cut := sum(result.finish_reason is FinishReason.LENGTH for result in results):
        note(
            f"Answers cut by `max_tokens` or the end of the window, and graded so: {cut}", "yellow"
        )
    if resumed := sum(one.resumed for one in evaluations.values()):
        note(f"Results from before an interruption: {resumed}. --restart would have dropped them.")


def _count_found(evaluation: Evaluation) -> int:
    return sum(one.found for one in evaluation.quotations)


def _describe_quotations(label: str, evaluation: Evaluation) -> str:
    quoting = sum(bool(result.quotations) for result in evaluation.results)
    return (
        f"{label}: {_count_found(evaluation)} of {len(evaluation.quotations)} quotations are real, "
        f"in {quoting} of {len(evaluation.results)} answers.\n"
    )


def _print_json(kind: str, label: str, fields: Json) -> None:
    write(json.dumps({"type": kind, "variant": label, **fields}) + "\n")


def _name(result: CaseResult) -> str:
    attempt = f" (attempt {result.attempt})" if result.attempt > 1 else ""
    return escape_invisible(result.id) + attempt


def _failure(prefix: str, result: CaseResult) -> str:
    """A failed run. Every line of a model's text is indented, so none can pass for the report's."""
    prompt = one_line(result.prompt)
    brief = prompt if len(prompt) <= _MAX_PROMPT else f"{prompt[:_MAX_PROMPT]}..."
    lines = [f"Failed: {prefix}{_name(result)}: {brief}"]
    for one in result.mismatches:
        lines += [_field("wanted", f"{one.key}: {one.wanted}"), _field("got", one.got)]
    if any(one.key == "check" for one in result.mismatches):  # its files have gone with the copy
        calls = "\n".join(map(describe_call, result.calls))
        lines += [_field("calls", calls), _field("answer", result.output)]
    return "\n".join([*lines, "", ""])


def _field(name: str, text: str) -> str:
    heading = f"  {name:8}"
    shown = abridged(text.strip(), _MAX_SHOWN) or "(nothing)"
    return heading + indent(shown, " " * len(heading)).lstrip()


def _row(label: str, evaluation: Evaluation) -> tuple[str | int, ...]:
    rate, usage = evaluation.pass_rate, evaluation.usage
    return (
        label,
        f"{evaluation.passed} of {len(evaluation.results)}",
        f"{rate.value:.0%}",
        f"{rate.low:.0%} to {rate.high:.0%}",
        usage.input_tokens - usage.cached_tokens,
        usage.cached_tokens,
        usage.output_tokens,
        f"{evaluation.seconds:,.1f} s",
    )


def _verdict(gain: Estimate) -> str:
    value, low, high = (f"{round(100 * share):+}" for share in (gain.value, gain.low, gain.high))
    meaning = "better" if gain.low > 0 else "worse" if gain.high < 0 else "within the noise"
    return f"{value} points ({low} to {high}), which is {meaning}."
