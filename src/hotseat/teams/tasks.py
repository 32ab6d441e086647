"""The units of work of the `ralph` and `task_pool` modes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from hotseat.core.errors import InputError
from hotseat.core.text import one_line


@dataclass(frozen=True)
class TeamTask:
    """Something for a team to do. If it has a `check`, a shell command, it is done when that exits
    with 0 in the sandbox, whatever an agent says."""

    id: str
    title: str = ""
    description: str = ""
    _: KW_ONLY
    check: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.id, str) and self.id.strip() and self.id.isprintable()):
            raise InputError(f"{self.id!r} cannot be a task's id: give a printable text")
        if self.check is not None and not self.check.strip():
            raise InputError(f"the check of task {self.id} is blank, and so could never fail")
        object.__setattr__(self, "title", one_line(self.title) or self.id)

    def __str__(self) -> str:
        lines = [self.id if self.title == self.id else f"{self.id}: {self.title}"]
        lines += self.description.strip().splitlines()
        lines += [f"It is done when this command passes: {self.check}"] if self.check else []
        return "\n  ".join(lines)


def check_tasks(tasks: Sequence[TeamTask]) -> None:
    if (
        not tasks
        or not isinstance(tasks, Sequence)
        or not all(isinstance(t, TeamTask) for t in tasks)
    ):
        raise InputError("`tasks` must be a list of at least one TeamTask")
    [(commonest, count)] = Counter(task.id for task in tasks).most_common(1)
    if count > 1:
        raise InputError(f"more than one task has the id {commonest}")
