"""The report of a Ralph run: what each iteration changed, how its checks went, and what is left.

There is no I/O here.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hotseat.core.text import fenced

_PASSED = re.compile(r"(\d+) (?:passed|passing)\b|^\W*pass (\d+)$", re.MULTILINE)
_DURATION = re.compile(r"\b\d+(?:\.\d+)? ?(?:m?s|seconds)\b")
_UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\s+FAILED \((.*)\)", re.MULTILINE)


@dataclass(frozen=True)
class Iteration:
    """How things stood after an iteration, or with `number` 0 at the start.

    `open` maps the id of each unfinished task to its check's output, and `changes` lists what the
    iteration changed. `files` is a checksum of all the agents' changes so far, and `checkpoint`
    the number of the checkpoint that has them. Both are None if the run has no checkpoints.
    """

    number: int
    open: Mapping[str, str]
    changes: str = ""
    files: str | None = None
    checkpoint: int | None = None

    @property
    def tests_passed(self) -> int:
        """The tests that pass in the failing checks, as far as their output says."""
        return sum(map(_tests_passed, self.open.values()))

    @property
    def failures(self) -> dict[str, str]:
        """`open` without the durations in its outputs, which differ from run to run."""
        return {id: _DURATION.sub("", output) for id, output in self.open.items()}

    @property
    def state(self) -> object:
        """A value that is the same for two iterations if the second has brought nothing new."""
        if self.files is None:
            return tuple(self.failures.items())
        return tuple(self.open), self.tests_passed, self.files


def best(iterations: Sequence[Iteration]) -> Iteration:
    """The earliest of those with the most tasks done, and then the most tests passed."""
    return min(iterations, key=lambda one: (len(one.open), -one.tests_passed))


def without_progress(iterations: Sequence[Iteration]) -> int:
    """How many of the last iterations, in a row, ended in a state that an earlier one had."""
    first = {one.state: at for at, one in reversed([*enumerate(iterations)])}
    return len(iterations) - 1 - max(first.values())


@dataclass(frozen=True)
class RalphReport:
    """A run so far. `verdict` is its first sentence, and `remaining` what it has left to do.

    Unless it is `final`, the files may have changed since its last iteration.
    """

    verdict: str
    checklist: str
    tasks: int
    iterations: Sequence[Iteration]
    remaining: Sequence[str]
    final: bool

    @property
    def restorable(self) -> Iteration | None:
        """The best iteration, if work remains and going back to it would change something."""
        if not (self.remaining and self.iterations):
            return None
        one = best(self.iterations)
        is_current = self.final and one.files == self.iterations[-1].files
        return None if is_current or one.checkpoint is None else one

    def markdown(self, stored_session: str | None) -> str:
        """The report as text. It gives a command only for a session that is stored."""
        parts = [self.verdict, self.checklist]
        if self.remaining:
            parts += ["### Left to do", *self.remaining]
        if self.remaining and len(self.iterations) > 1:
            parts += ["### The best iteration", *self._best(stored_session)]
        for before, one in zip([None, *self.iterations], self.iterations, strict=False):
            parts += self._iteration(one, before)
        return "\n\n".join(parts)

    def _best(self, stored_session: str | None) -> list[str]:
        one = best(self.iterations)
        named = f"The best was iteration {one.number}" if one.number else "None beat the start"
        named += f", with {self._score(one)}."
        if not self.restorable:
            return [named + (" The files are as they were then." if one.files else "")]
        if stored_session is None:
            restore = f"await Checkpoints(session).undo(to_checkpoint={one.checkpoint})"
        else:
            id = ["--", stored_session] if stored_session.startswith("-") else [stored_session]
            restore = f"hotseat sessions undo --to-checkpoint {one.checkpoint} {shlex.join(id)}"
        return [f"{named} To put the files back as they were then:", fenced(restore)]

    def _iteration(self, one: Iteration, before: Iteration | None) -> list[str]:
        title = f"Iteration {one.number}" if before else "At the start"
        parts = [f"### {title}: {self._score(one)}"]
        if before and one.files:
            parts.append(fenced(one.changes) if one.changes else "It changed no file.")
        for id, output in one.open.items():
            if output and before and before.failures.get(id) == one.failures[id]:
                parts.append(f"The check of {id} fails as before.")
            elif output:
                parts.append(f"The check of {id} fails:\n{fenced(output)}")
        return parts

    def _score(self, one: Iteration) -> str:
        done = f"{self.tasks - len(one.open)} of {self.tasks} tasks done"
        tests = "test" if one.tests_passed == 1 else "tests"
        passed = f"{one.tests_passed:,} {tests} passing"
        return f"{done} and {passed}" if one.tests_passed else done


def _tests_passed(output: str) -> int:
    """Read the count from the summary of unittest, pytest, cargo, jest, mocha, node or the like."""
    if summaries := _UNITTEST.findall(output):
        ran, others = summaries[-1]
        return max(int(ran) - sum(map(int, re.findall(r"=(\d+)", others))), 0)
    counts = _PASSED.findall(output)
    return int("".join(counts[-1])) if counts else 0
