"""Runs the trials of one `hotseat tune`, each as pairs of runs that alternate."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import psutil

from hotseat.core.errors import EngineError
from hotseat.engine.launch import Launch
from hotseat.host.memory.launch_plan import LaunchPlan
from hotseat.host.tuning import workload
from hotseat.host.tuning.candidates import WORKS, candidates, skip_reason
from hotseat.host.tuning.results import (
    KV_KEYS,
    Key,
    Trial,
    TunedSettings,
    Tuning,
    TuningFile,
    Value,
    usable_processors,
)
from hotseat.host.tuning.verdict import Ratios, judge, speedups

Measure = Callable[[Launch, Sequence[workload.Work]], Awaitable[dict[str, float]]]
OnTrial = Callable[[Trial], object]


@dataclass(frozen=True)
class Search:
    """Tries one value at a time against the best settings so far, and stores each result."""

    default: LaunchPlan
    launch: Callable[[TunedSettings], Launch]
    measure: Measure
    file: TuningFile

    async def run(self, seconds: float, on_trial: OnTrial) -> Tuning:
        """Run the trials. Those that there is no time for are returned as `undecided`."""
        deadline = asyncio.get_running_loop().time() + seconds
        stored = await asyncio.to_thread(self.file.read) or Tuning()
        trials = []
        for key, value in self._values_to_try(stored):
            current = self.launch(stored.settings)
            candidate = self.launch(stored.settings_with(key, value))
            trial = Trial(key, value, stored.settings.get(key))
            if reason := self._skip_reason(key, current, candidate):
                trial = replace(trial, outcome="skipped", reason=reason)
            else:
                trial = await self._compare(trial, current, candidate, deadline, on_trial)
            if trial.outcome not in ("skipped", "undecided"):
                self.file.write(stored := stored.after(trial))  # not awaited: no cancel can skip it
            if trial.outcome != "undecided":
                on_trial(trial)
            trials.append(trial)
        return Tuning(stored.settings, tuple(trials))

    def _values_to_try(self, stored: Tuning) -> list[tuple[Key, Value]]:
        """The values not in use, least recently tried first: a run goes on from the last."""
        processors = usable_processors()
        cores = min(psutil.cpu_count(logical=False) or processors, processors)
        most_slots = self.default.memory_plan.slot_choices[0]
        every = candidates(self.launch({}), most_slots, cores, processors)
        others = [(key, value) for key, value in every if value != stored.settings.get(key)]
        return sorted(others, key=lambda candidate: stored.last_tried(*candidate))

    def _skip_reason(self, key: Key, current: Launch, candidate: Launch) -> str:
        if getattr(self.default.settings, key) is not None:
            return f"you have set `{key}`"
        need = self.default.memory_plan.estimate
        return skip_reason(key, current, candidate, rewinds=bool(need and not need.checkpoints))

    async def _compare(
        self, trial: Trial, current: Launch, candidate: Launch, deadline: float, on_trial: OnTrial
    ) -> Trial:
        """Time pairs of runs until there is a verdict, or until the deadline."""
        pairs: list[Ratios] = []
        while trial.outcome == "undecided" and asyncio.get_running_loop().time() < deadline:
            on_trial(trial)
            try:
                async with asyncio.timeout_at(deadline):
                    pairs.append(await self._pair(trial, current, candidate))
            except TimeoutError:
                break
            except CandidateFailed as failure:
                return replace(trial, outcome="failed", reason=str(failure))
            trial = replace(trial, outcome=judge(pairs), pairs=len(pairs), speedups=speedups(pairs))
        return replace(trial, kv_miss=trial.outcome == "faster" and trial.key in KV_KEYS)

    async def _pair(self, trial: Trial, current: Launch, candidate: Launch) -> Ratios:
        """Time both launches. They take turns to go first, so that drift favours neither."""
        works = WORKS[trial.key]

        async def measure_candidate() -> dict[str, float]:
            try:
                return await self.measure(candidate, works)
            except EngineError as error:
                raise CandidateFailed(error) from error

        if trial.pairs % 2:
            new, old = await measure_candidate(), await self.measure(current, works)
        else:
            old, new = await self.measure(current, works), await measure_candidate()
        return {work: new[work] / old[work] for work in works}


class CandidateFailed(Exception):
    """The engine does not run with a candidate value, though it does with the current one."""
