"""How much of a window a request may take."""

from dataclasses import dataclass
from typing import Self

from hotseat.core.errors import ContextOverflowError

_MARGIN = 0.1  # of the window, where tokens are only estimated


@dataclass(frozen=True)
class Fit:
    """A reply should have `wanted` tokens of the `window`, and is not tried with under `least`."""

    window: int
    wanted: int
    least: int
    exact: bool

    @classmethod
    def of(cls, context: int, max_tokens: int | None, *, exact: bool) -> Self:
        window = context if exact else int(context * (1 - _MARGIN))
        if max_tokens:
            return cls(window, min(max_tokens, window // 2), min(max_tokens, window // 2), exact)
        return cls(window, min(window // 8, 4096), min(window // 32, 256), exact)

    def check(self, tokens: int) -> None:
        if tokens + self.least > self.window:
            raise ContextOverflowError(tokens, self.window, reply=self.least)
