"""`hotseat eval`: runs a file of cases on each combination of configuration, agent and model."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from hotseat.app.project import CliOptions, Project
from hotseat.cli.signals import on_stop_signals
from hotseat.cli.ui.evaluation import EvalProgress, print_report, print_summaries
from hotseat.cli.ui.progress import ProgressBar
from hotseat.cli.ui.terminal import note, redirect_prints
from hotseat.core.checksum import checksum, file_checksum
from hotseat.core.errors import HotseatError
from hotseat.core.home import Home, expanded
from hotseat.evaluation.cases import Case, read_cases
from hotseat.evaluation.results import Evaluation
from hotseat.evaluation.runner import check_suitable, run_cases
from hotseat.server.discovery import servers_of

_GO_ON = "The results so far are kept, and the same command goes on from there."
_RETENTION_SECONDS = 30 * 86400  # of a journal to which nothing is added


@dataclass(frozen=True)
class EvalOptions:
    """The command's arguments, other than those that say what is evaluated."""

    file: Path
    repeat: int
    allow: tuple[str, ...]
    restart: bool
    as_json: bool


def combinations(
    configs: Sequence[Path], agents: Sequence[str], models: Sequence[str]
) -> dict[str, CliOptions]:
    """Every combination of the flags' values, labelled by those in which they differ."""
    choices: list[Sequence[Any]] = [configs or [None], agents or [None], models or [None]]
    varied = [len({*values}) > 1 for values in choices]
    labelled = {}
    for values in product(*choices):
        label = " ".join(str(value) for value, varies in zip(values, varied, strict=True) if varies)
        labelled[label or values[1] or "assistant"] = CliOptions(*values)
    return labelled


def run_evaluations(variants: Mapping[str, CliOptions], options: EvalOptions) -> int:
    """Evaluate each variant, report on them together, and return the exit code."""
    cases = read_cases(expanded(options.file))
    with ProgressBar() as bar, redirect_prints():
        try:
            evaluations = asyncio.run(_evaluate_all(variants, cases, options, bar))
        except asyncio.CancelledError:
            raise KeyboardInterrupt from None
    (print_summaries if options.as_json else print_report)(evaluations)
    return 4 if any(evaluation.failures for evaluation in evaluations.values()) else 0


async def _evaluate_all(
    variants: Mapping[str, CliOptions], cases: list[Case], options: EvalOptions, bar: ProgressBar
) -> dict[str, Evaluation]:
    """Check every variant, and then run one at a time, so that one model's memory is enough.

    The journals last until all have finished, so the next evaluation measures afresh.
    """
    task, evaluations = asyncio.current_task(), {}
    assert task
    async with AsyncExitStack() as stack:
        projects, runnables, journals = {}, {}, {}
        for label, variant in variants.items():
            projects[label] = project = Project(variant, bar.show_load)
            await stack.enter_async_context(project)
            runnables[label] = project.local.runnable(project.agent)
            journals[label] = _journal_path(project, options.file, label)
        stack.enter_context(on_stop_signals(task.cancel))
        await check_suitable([*runnables.values()], cases, options.allow)
        _prune_journals()
        if options.restart:
            _delete(journals)
        for text in dict.fromkeys(filter(None, map(_where_it_runs, projects.values()))):
            note(text, "yellow")
        for label, project in projects.items():
            progress = EvalProgress(bar, label, len(cases), options.repeat, as_json=options.as_json)
            try:
                evaluations[label] = await run_cases(
                    runnables[label],
                    cases,
                    source=expanded(options.file),
                    repeat=options.repeat,
                    allow=options.allow,
                    journal=journals[label],
                    on_result=progress.show_result,
                    on_event=progress.show_event,
                )
            except (HotseatError, asyncio.CancelledError):
                bar.hide()
                stopped = f"Stopped at {cases[progress.done // options.repeat].id}."
                note(f"{stopped} {_GO_ON}" if evaluations or progress.done else stopped, "yellow")
                raise
            bar.hide()
            await project.local.close()
    _delete(journals)
    return evaluations


def _journal_path(project: Project, cases: Path, label: str) -> Path:
    """The journal of one variant, which is another once its configuration or tools are edited."""
    local = project.local
    sources = [file for file in local.app._runnables.loader.sources() if file.is_file()]
    identity = cases.resolve(), label, local.origin, local.config, [*map(file_checksum, sources)]
    return Home.find().folder("evals") / f"{checksum(repr(identity))}.jsonl"


def _prune_journals() -> None:
    """Delete the journals of evaluations that were given up, or whose configuration was edited."""
    for journal in Home.find().folder("evals").glob("*.jsonl"):
        with suppress(FileNotFoundError):
            if journal.stat().st_mtime < time.time() - _RETENTION_SECONDS:
                journal.unlink()


def _delete(journals: Mapping[str, Path]) -> None:
    for journal in journals.values():
        journal.unlink(missing_ok=True)


def _where_it_runs(project: Project) -> str | None:
    """A note for a user whose other commands hand their work to a server or a cluster."""
    if project.local.config.cluster:
        return "Cases run on this machine, and not in the cluster, so local models load here."
    if (servers := servers_of(project.local)) and project.local.app._models.hosts:
        return (
            f"Cases run in this command, and not in the server at {servers[0].url}, so a model "
            "that it has loaded is loaded a second time."
        )
    return None
