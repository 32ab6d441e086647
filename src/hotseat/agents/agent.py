"""An agent: a name, a model, and how to answer."""

from typing import Any

from hotseat.agents.loop import advance
from hotseat.agents.run import Runnable
from hotseat.agents.scope import Scope
from hotseat.core.errors import InputError
from hotseat.core.events import FinishReason
from hotseat.core.model import Model, Sampling


class Agent(Runnable):
    """Answers prompts with a model. Further keywords are the settings of `Sampling`.

    When agents wait for one model, that of higher `priority` goes first.
    """

    def __init__(
        self,
        name: str,
        model: Model,
        *,
        instructions: str = "",
        priority: int = 0,
        max_tokens: int | None = None,
        temperature: float | None = None,
        **sampling: Any,
    ) -> None:
        super().__init__(name)
        if not isinstance(model, Model):
            raise InputError(f'{model!r} is not a model: pass one such as ModelHost("smol")')
        self.model = model
        self.instructions = instructions
        self.priority = priority
        self.sampling = Sampling.parse(
            {"max_tokens": max_tokens, "temperature": temperature, **sampling}
        )

    async def _work(self, scope: Scope) -> tuple[FinishReason, str]:
        return await advance(self, scope, self.instructions)
