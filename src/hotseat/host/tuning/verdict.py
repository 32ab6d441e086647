"""Decides, without any I/O, whether a candidate setting is faster by more than the noise."""

import math
from collections.abc import Mapping, Sequence
from statistics import geometric_mean, mean, stdev
from typing import Literal

Verdict = Literal["faster", "slower", "same", "undecided"]
# For each kind of work, the candidate's speed over the current setting's in one pair of runs.
Ratios = Mapping[str, float]

MIN_PAIRS, MAX_PAIRS = 3, 6
_GAIN, _LOSS = 1.03, 0.97
_CLEARLY_SLOWER = 0.7
# Student's t for a one-sided bound with 97.5% confidence, by the number of pairs.
_T = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57}


def speedups(pairs: Sequence[Ratios]) -> dict[str, float]:
    """The mean ratio for each kind of work."""
    return {work: geometric_mean(pair[work] for pair in pairs) for work in pairs[0]}


def judge(pairs: Sequence[Ratios]) -> Verdict:
    """The verdict after these pairs, which is never `undecided` after `MAX_PAIRS`.

    A candidate is `faster` if it surely gains 3% on some work, and on average loses no more than
    3% on any. Turning one down changes nothing, so that takes less evidence.
    """
    worst = min(speedups(pairs).values())
    if worst < _CLEARLY_SLOWER:
        return "slower"
    if len(pairs) == 1:
        return "undecided"
    bounds = [_bounds([pair[work] for pair in pairs]) for work in pairs[0]]
    if any(high < _LOSS for _, high in bounds):
        return "slower"
    if len(pairs) >= MIN_PAIRS and worst >= _LOSS and any(low >= _GAIN for low, _ in bounds):
        return "faster"
    cannot_gain = all(high < _GAIN for _, high in bounds)
    return "same" if cannot_gain or len(pairs) >= MAX_PAIRS else "undecided"


def _bounds(ratios: Sequence[float]) -> tuple[float, float]:
    """The confidence interval of the true ratio."""
    logs = [*map(math.log, ratios)]
    error = _T[len(logs)] * stdev(logs) / math.sqrt(len(logs))
    return math.exp(mean(logs) - error), math.exp(mean(logs) + error)
