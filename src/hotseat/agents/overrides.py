"""Overrides: the model and the sampling settings that a caller chooses for one run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from hotseat.agents.spec import AgentSpec, router_for
from hotseat.core.model import Model, ReasoningEffort, Sampling
from hotseat.core.settings import validated

AgentChange = Callable[[AgentSpec], AgentSpec]


class Overrides(TypedDict, total=False):
    """A run's `model`, and the fields of `Sampling`. None leaves the agent's own."""

    model: Model | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    thinking: bool | None
    reasoning_effort: ReasoningEffort | None
    reasoning_budget: int | None
    ignore_eos: bool | None
    logit_bias: dict[int, float] | None
    top_logprobs: int | None
    adapter: str | None
    adapter_scale: float | None


def overriding(options: Mapping[str, Any]) -> AgentChange | None:
    """What the overrides among a run's options do to each of its agents, if there are any.

    Another model has no fallbacks, so the conversation goes only where the caller has said.
    """
    model = options.get("model")
    given = {key: options[key] for key in Sampling.model_fields if options.get(key) is not None}
    if model is None and not given:
        return None
    checked = validated(Sampling, given)
    sampling = {key: getattr(checked, key) for key in given}

    def change(agent: AgentSpec) -> AgentSpec:
        settings = agent.settings.model_copy(update=sampling)
        if model is not None:
            agent = replace(agent, model=model, fallbacks=(), router=router_for([model], settings))
        return replace(agent, settings=settings)

    return change
