"""`AgentSpec`: an agent's resolved configuration, which the loop works from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hotseat.agents.output import OutputSchema
from hotseat.agents.settings import AgentSettings
from hotseat.agents.toolset import Toolset
from hotseat.agents.validators import Validator
from hotseat.agents.world_state import Facts
from hotseat.core.embedding import EmbeddingModel
from hotseat.core.errors import InputError
from hotseat.core.model import Model, Sampling
from hotseat.prompt.skills import Skill
from hotseat.resilience.context_budget import ContextBudget
from hotseat.resilience.failover import Failover
from hotseat.tools.context_parameters import check_needs_no_deps
from hotseat.tools.function import PythonTool
from hotseat.wire.model_adapter import ModelAdapter
from hotseat.wire.result_images import ResultImages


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
    embedding_model: EmbeddingModel | None
    settings: AgentSettings
    instructions: str
    has_role: bool
    skills: dict[str, Skill]
    facts: Facts | None
    output_schema: OutputSchema | None
    text_validator: Validator | None  # an agent with an `output` has its validator in the schema
    toolset: Toolset

    @cached_property
    def sampling(self) -> Sampling:
        return Sampling(**{key: getattr(self.settings, key) for key in Sampling.model_fields})

    def check_runs_without_deps(self) -> None:
        """Raise `InputError` if one of the agent's functions is annotated as needing `deps`."""
        functions = [
            *(
                (f"tool {t.name}", t.function)
                for t in self.toolset.tools
                if isinstance(t, PythonTool)
            ),
            ("validator", self.text_validator),
            ("gate", self.toolset.approval.gate),
            ("`facts`", self.facts),
        ]
        for name, function in functions:
            check_needs_no_deps(function, f"the {name} of {self.name}")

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


def router_for(models: Sequence[Model], settings: AgentSettings) -> Failover:
    """Wrap the models so that any can call tools, and requests retry and fail over."""
    for model in models:
        if not isinstance(model, Model):
            raise InputError(f'{model!r} is not a model: pass one such as ModelHost("smol")')
    adapted = (ModelAdapter(one, settings.tool_call_mode) for one in models)
    return Failover([*map(ResultImages, adapted)], settings)
