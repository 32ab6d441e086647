"""The results of an evaluation, and their statistics."""

from collections import defaultdict
from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist, fmean

from hotseat.core.errors import InputError
from hotseat.core.events import FinishReason, Usage
from hotseat.core.messages import ToolCall
from hotseat.core.quotation import Quotation
from hotseat.evaluation.grading import Mismatch

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """A measured `value`, with its 95% confidence interval from `low` to `high`."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class CaseResult:
    """One run of the case `id`, whose `attempt`s count from 1.

    `calls` are those that were graded if the case has `calls`, and otherwise all that were made.
    `quotations` are those in the output, looked up in the run's sources.
    """

    id: str
    attempt: int
    prompt: str
    mismatches: tuple[Mismatch, ...]
    output: str
    calls: tuple[ToolCall, ...]
    finish_reason: FinishReason
    usage: Usage
    seconds: float
    quotations: tuple[Quotation, ...] = ()

    @property
    def passed(self) -> bool:
        return not self.mismatches


@dataclass(frozen=True)
class Evaluation:
    """The `results` of every run of some cases, of which `resumed` were read from a journal."""

    results: tuple[CaseResult, ...]
    resumed: int = 0

    @property
    def passed(self) -> int:
        """How many runs passed."""
        return len(self.results) - len(self.failures)

    @property
    def failures(self) -> tuple[CaseResult, ...]:
        return tuple(result for result in self.results if not result.passed)

    @property
    def quotations(self) -> tuple[Quotation, ...]:
        """The quotations in all outputs. Those that were `found` are real."""
        return tuple(one for result in self.results for one in result.quotations)

    @property
    def usage(self) -> Usage:
        return sum((result.usage for result in self.results), Usage())

    @property
    def seconds(self) -> float:
        return sum(result.seconds for result in self.results)

    @property
    def pass_rate(self) -> Estimate:
        """The share of runs that passed, with Wilson's interval.

        Repeats of a case are not independent, so the interval is that for the number of cases.
        """
        rates = self._rates().values()
        rate, weight = fmean(rates), _Z**2 / len(rates)
        centre = (rate + weight / 2) / (1 + weight)
        margin = sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
        return _estimate(rate, centre, margin, lowest=0)

    def gain_over(self, other: "Evaluation") -> Estimate:
        """This pass rate less another's on the same cases, with Agresti and Min's paired interval.

        If the interval includes 0, the cases do not show which is better.
        """
        ours, theirs = self._rates(), other._rates()
        if ours.keys() != theirs.keys():
            raise InputError("only evaluations of the same cases can be compared")
        gains = [ours[id] - theirs[id] for id in ours]
        # Half a case is added to each of the four outcomes, so that a few alike prove little.
        count, squares = len(gains) + 2, sum(gain**2 for gain in gains) + 1
        centre = sum(gains) / count
        margin = _Z * sqrt((squares / count - centre**2) / count)
        return _estimate(fmean(gains), centre, margin, lowest=-1)

    def _rates(self) -> dict[str, float]:
        """The share of each case's runs that passed."""
        outcomes = defaultdict(list)
        for result in self.results:
            outcomes[result.id].append(result.passed)
        return {id: fmean(passes) for id, passes in outcomes.items()}


def _estimate(value: float, centre: float, margin: float, lowest: float) -> Estimate:
    low, high = max(centre - margin, lowest), min(centre + margin, 1)
    return Estimate(value, float(min(low, value)), float(max(high, value)))
