"""What a team imposes on the runs inside it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from hotseat.agents.result import Outcome

if TYPE_CHECKING:
    from hotseat.agents.equipment import Equipment


@dataclass(frozen=True)
class Terms:
    """`window` bounds every request, and `protected` paths are read-only. Each of the `limits` is
    asked before a model is, and may end the run. A member's prompt lists the tools of all that are
    `advertised`, and a `quiet` one's answer is for the mode alone. One that is `in_company` speaks
    at the same time as others."""

    context: str = ""
    window: int | None = None
    protected: tuple[str, ...] = ()
    limits: tuple[Callable[[], Outcome | None], ...] = ()
    advertised: tuple["Equipment", ...] = ()
    quiet: bool = False
    in_company: bool = False

    def limit_reached(self) -> Outcome | None:
        return next(filter(None, (limit() for limit in self.limits)), None)

    def for_a_sub_agent(self) -> Self:
        """It has a prompt of its own, but is no way round a limit."""
        return replace(self, context="", advertised=(), quiet=False, in_company=False)
