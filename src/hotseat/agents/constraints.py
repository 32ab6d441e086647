"""`RunConstraints`: what the teams around a run impose on it."""

from collections.abc import Callable
from dataclasses import dataclass

from hotseat.agents.result import Outcome
from hotseat.agents.toolset import Toolset
from hotseat.knowledge.library import DocumentLibrary
from hotseat.prompt.passages import Passage


@dataclass(frozen=True)
class RunConstraints:
    """A run's limits, and the parts of its prompt that come from its teams."""

    system_prompt: str = ""  # the teams' `context`, in place of a member's own system prompt
    max_context: int | None = None
    protected: tuple[str, ...] = ()  # paths that are read-only
    needs_diff: bool = False  # so that every call that may write gets checkpoints
    limits: tuple[Callable[[], Outcome | None], ...] = ()  # each may end the run before a request
    advertised: tuple[Toolset, ...] = ()  # teammates' tools, which the prompt lists too
    quiet: bool = False  # whether the answer goes only to the team's mode, and is not shown
    decides: bool = False  # whether the answer is a decision that the mode has asked for
    quotations: bool = False  # whether answers must quote their sources
    concurrent: bool = False  # whether teammates answer at the same time
    prompt: str = ""  # the user's own words, which a member's input adds to
    libraries: tuple[DocumentLibrary, ...] = ()  # the teams' `knowledge`
    passages: tuple[Passage, ...] = ()  # those that the teams have found for the prompt

    def limit_reached(self) -> Outcome | None:
        return next(filter(None, (limit() for limit in self.limits)), None)

    def for_sub_agent(self) -> "RunConstraints":
        """A sub-agent's constraints. It has a prompt of its own, but is no way round a limit."""
        return RunConstraints(
            max_context=self.max_context,
            protected=self.protected,
            needs_diff=self.needs_diff,
            limits=self.limits,
        )
