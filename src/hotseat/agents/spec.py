"""`AgentSpec`: an agent's resolved configuration, which the loop works from."""

from dataclasses import dataclass, replace

from hotseat.agents.output import OutputSchema
from hotseat.agents.settings import AgentSettings
from hotseat.agents.toolset import Toolset
from hotseat.agents.validators import Validator
from hotseat.agents.world_state import Facts
from hotseat.core.model import Model, Sampling
from hotseat.prompt.skills import Skill
from hotseat.resilience.context_budget import ContextBudget
from hotseat.resilience.failover import Failover


@dataclass(frozen=True, eq=False, kw_only=True)
class AgentSpec:
    """An agent's settings, models and tools, checked and resolved.

    `instructions` holds its role, if it `has_role`, and then its skills and its schema. Requests go
    through `router`, which retries and fails over.
    """

    name: str
    model: Model
    fallbacks: tuple[Model, ...]
    router: Failover
    settings: AgentSettings
    sampling: Sampling
    instructions: str
    has_role: bool
    skills: dict[str, Skill]
    facts: Facts | None
    output_schema: OutputSchema | None
    validators: tuple[Validator, ...]
    toolset: Toolset

    def without_fallbacks(self) -> "AgentSpec":
        return replace(self, fallbacks=(), router=Failover([self.router.primary], self.settings))

    def max_context(self, team_limit: int | None) -> int | None:
        """The lesser of the agent's `max_context` and its team's."""
        return min(filter(None, (team_limit, self.settings.max_context)), default=None)

    def context_budget(self, team_limit: int | None, narrowed: int | None = None) -> ContextBudget:
        """The room for the next request: the model's window, unless a `max_context` is less, or
        the model's refusal of a request has `narrowed` it."""
        to, reply = self.router.destination(), self.sampling.max_tokens
        budget = ContextBudget.of(to.model.context, reply, exact=to.counts_exactly)
        window = min(
            filter(None, (budget.window, narrowed, self.max_context(team_limit))), default=0
        )
        return ContextBudget.of(window, reply, exact=True) if window < budget.window else budget
