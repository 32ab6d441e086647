"""The Ralph mode: a loop of fresh contexts that works through a checklist."""

import json
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import cast

from hotseat.core.errors import InputError
from hotseat.core.events import TaskUpdated
from hotseat.core.text import abridged, fenced, one_line
from hotseat.prompt.layout import calls_already_made
from hotseat.sessions.entries import Answer
from hotseat.teams import checks, progress
from hotseat.teams.checks import TeamTask, validate_tasks
from hotseat.teams.mode import (
    Actions,
    Members,
    TeamEnding,
    TeamMode,
    TeamStep,
    check_bound,
    check_role,
    object_schema,
)
from hotseat.teams.report import Iteration, RalphReport, without_progress

_MAX_NOTES, _MAX_NOTE_CHARS = 6, 600  # of the notes that are passed on
_MAX_EVIDENCE_CHARS = 4000  # for all failing checks together, or for the diff
_WORK = "Work on what is open. Then say briefly what you did and learnt, for whoever goes on."
_REPORT = "Put that in `notes`, and the ids of the tasks that you have finished in `done`."
_REVIEW = "Review the work. Approve it only if it does what was asked, and say why in `notes`."
_TEXT = {"type": "string"}


@dataclass(frozen=True)
class Ralph(TeamMode):
    """A mode in which members take turns at the `tasks` until all are done.

    It stops after `max_iterations`, or after `patience` in a row that bring nothing new. Each turn
    starts from a fresh context, with the checklist and the latest notes. No tool may change the
    `protected` paths. The `reviewer`, a member, must sign off.
    """

    tasks: Sequence[TeamTask]
    max_iterations: int = 10
    _: KW_ONLY
    protected: Sequence[str] = ()
    reviewer: str | None = None
    patience: int = 3

    _needs_diff = True

    def __post_init__(self) -> None:
        validate_tasks(self.tasks)
        check_bound("max_iterations", self.max_iterations)
        check_bound("patience", self.patience)
        if isinstance(self.protected, str) or any(re.search("[*?]", p) for p in self._protected):
            raise InputError("`protected` must be a list of files and folders, with no patterns")

    def check_members(self, members: Members) -> None:
        check_role("reviewer", self.reviewer, members)

    def play(self, members: Members, rounds: int | None) -> Actions[TeamEnding]:
        checklist = _Checklist(
            self.tasks, (yield checks.protected_digest()), (yield progress.starting_point())
        )
        yield from checklist.run_checks(first=True)
        last = rounds or self.max_iterations
        for round in range(last + 1):
            if round > 0:  # round 0 only reviews, since the tasks may be done already
                for worker in self._workers(members):
                    yield from checklist.work(worker, round)
                    yield from checklist.run_checks()
            approved = True
            if self.reviewer and not checklist.open:
                if not (review := (yield from checklist.review(self.reviewer, round))).ok:
                    return TeamEnding(review)
                approved = json.loads(review.text)["approved"]
                yield from checklist.run_checks()  # a reviewer may have tools too
            met = approved and not checklist.open
            stalled = (yield from checklist.end_iteration(round)) >= self.patience
            if met or stalled or round == last:
                break
            yield from checklist.save_report(f"Iteration {round + 1} has not ended.")
        remaining = f"{', '.join(checklist.open)} still open" if checklist.open else "no sign-off"
        why = f"{remaining} after iteration {round}"
        if stalled:
            why += f", and no progress in the last {self.patience}: raise `patience` to go on"
        verdict = "The goal was met." if met else f"The goal was not met: {why}."
        report = checklist.report(verdict, met=met, final=True)
        output = yield progress.save_report(report, checklist.start)
        score = 1 - len(checklist.open) / len(self.tasks)
        return TeamEnding(output, goal_met=met, score=score, why=why)

    def _workers(self, members: Members) -> list[str]:
        return [name for name in members if name != self.reviewer]

    @property
    def _protected(self) -> Sequence[str]:
        return [*map(str, self.protected)]


class _Checklist:
    """The state of a Ralph run: its open tasks, and the notes that members pass on.

    `open` maps the id of each unfinished task to the last output of its check. `start` is the
    checkpoint at which the run began, if it has one.
    """

    def __init__(self, tasks: Sequence[TeamTask], digest: str, start: int | str | None) -> None:
        self.open = {task.id: "" for task in tasks}
        self.start = start if isinstance(start, int) else None
        self._diffs = start is not None
        self._iterations: list[Iteration] = []
        self._objection = ""  # of the reviewer, when it last spoke
        self._tasks = tasks
        self._digest = digest
        self._notes: deque[str] = deque(maxlen=_MAX_NOTES)
        self._failed_turn_calls: deque[str] = deque(maxlen=_MAX_NOTES)

    def run_checks(self, *, first: bool = False) -> Actions[None]:
        """Run every check, even one that has passed, since a later change may have broken it."""
        for task in (task for task in self._tasks if task.check):
            if (output := (yield checks.run_check(task, self._digest, first=first))) is not None:
                self.open[task.id] = output
                yield TaskUpdated(task.id, task.title, "open", note=output)
            elif self.open.pop(task.id, None) is not None:
                yield TaskUpdated(task.id, task.title, "done")

    def work(self, worker: str, round: int) -> Actions[None]:
        """Give a member one turn. Its word is taken for the tasks that have no check."""
        unchecked = [task for task in self._tasks if task.id in self.open and not task.check]
        done = {"type": "array", "items": {"enum": [task.id for task in unchecked]}}
        [answer] = yield TeamStep(
            [worker],
            round,
            instruction=self._instruction(f"{_WORK} {_REPORT}" if unchecked else _WORK),
            fresh=True,
            schema=object_schema(notes=_TEXT, done=done) if unchecked else None,
        )
        report = json.loads(answer.text) if unchecked and answer.ok else {}
        self._add_note(worker, round, answer.error or report.get("notes", answer.text))
        if not answer.ok and answer.calls:
            self._failed_turn_calls.append(calls_already_made(worker, answer.calls))
        for task in (task for task in unchecked if task.id in report.get("done", ())):
            del self.open[task.id]
            yield TaskUpdated(task.id, task.title, "done", worker)

    def review(self, reviewer: str, round: int) -> Actions[Answer]:
        """Ask the reviewer whether it approves of the changes, and note its verdict."""
        changes = (yield progress.changes(self.start, _MAX_EVIDENCE_CHARS)) if self._diffs else ""
        request = f"The changes:\n{fenced(changes)}\n\n{_REVIEW}" if changes else _REVIEW
        [answer] = yield TeamStep(
            [reviewer],
            round,
            instruction=self._instruction(request),
            fresh=True,
            schema=object_schema(notes=_TEXT, approved={"type": "boolean"}),
            metadata={"review": True},
        )
        if answer.ok:
            verdict = json.loads(answer.text)
            stance = "Approved" if verdict["approved"] else "Not approved"
            self._add_note(reviewer, round, f"{stance}: {verdict['notes']}")
            self._objection = "" if verdict["approved"] else verdict["notes"]
        return cast(Answer, answer)

    def end_iteration(self, round: int) -> Actions[int]:
        """Note how things stand, and return how many iterations in a row have made no progress."""
        if self.start is None:
            return 0
        previous = (self._iterations and self._iterations[-1].checkpoint) or self.start
        found = yield progress.iteration(self.start, previous)
        self._iterations.append(Iteration(round, dict(self.open), **found))
        return without_progress(self._iterations)

    def save_report(self, verdict: str) -> Actions[None]:
        """Save a report of the run so far, for the case that it is cut short."""
        if self.start is not None:
            yield progress.save_report(self.report(verdict, met=False, final=False), self.start)

    def report(self, verdict: str, *, met: bool, final: bool) -> RalphReport:
        remaining = [
            f"The check of {id} fails:\n{fenced(output)}" if output else f"{id} is not done."
            for id, output in self.open.items()
        ]
        if self._objection and not met:
            remaining.append(f"The reviewer did not approve:\n{fenced(self._objection)}")
        elif not (met or remaining):
            remaining.append("The reviewer did not approve.")
        tasks = len(self._tasks)
        return RalphReport(verdict, self.render(), tasks, self._iterations, remaining, final)

    def render(self) -> str:
        return "\n".join(
            f"- [{' ' if task.id in self.open else 'x'}] {task}" for task in self._tasks
        )

    def _instruction(self, request: str) -> str:
        """Put the checklist, the notes and the failing checks before a request."""
        failing = {id: output for id, output in self.open.items() if output}
        parts = [f"The checklist:\n{self.render()}"]
        if self._notes:
            parts.append("\n".join(["Notes so far:", *self._notes]))
        parts += self._failed_turn_calls
        for id, output in failing.items():
            shown = abridged(output, _MAX_EVIDENCE_CHARS // len(failing))
            parts.append(f"The check of {id} fails:\n{fenced(shown)}")
        return "\n\n".join([*parts, request])

    def _add_note(self, member: str, round: int, text: str) -> None:
        self._notes.append(
            f"- {member}, iteration {round}: {one_line(abridged(text, _MAX_NOTE_CHARS))}"
        )
