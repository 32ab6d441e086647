"""Limits on how much of a tool result a model is shown."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Self

from pydantic import ByteSize, TypeAdapter, ValidationError

from hotseat.core.errors import InputError

MAX_RESULT = 16 << 20
MIN_LIMIT = 200  # bytes or tokens: room for the note on how to read on

CountTokens = Callable[[str], Awaitable[int]]
Render = Callable[[int], str]  # shows that many parts of a text, such as characters or matches


@dataclass(frozen=True)
class ResultLimit:
    """The largest size of a result, in bytes or in tokens."""

    size: int
    in_tokens: bool

    @classmethod
    def parse(cls, size: int | str) -> Self:
        """Read a `max_result` setting, such as 8000, "8kB" or "2000 tokens"."""
        tokens = re.fullmatch(r"\s*(\d+)\s*tokens?\s*", str(size), re.IGNORECASE)
        try:
            limit = int(tokens[1]) if tokens else TypeAdapter(ByteSize).validate_python(size)
        except ValidationError:
            limit = 0
        if limit < MIN_LIMIT:
            raise InputError(
                f'`max_result` is {size!r}: give {MIN_LIMIT} or more bytes or tokens, as in "8kB" '
                'or "2000 tokens"'
            )
        return cls(limit, bool(tokens))


@dataclass(frozen=True)
class ResultBudget:
    """A result limit, with the means to shorten a text to it.

    Without a way to `count` tokens, each byte counts as one.
    """

    limit: ResultLimit
    count: CountTokens | None = None

    async def holds(self, text: str) -> bool:
        """Whether a text fits whole."""
        if len(text.encode()) <= self.limit.size:
            return True
        return bool(
            self.limit.in_tokens and self.count and await self.count(text) <= self.limit.size
        )

    def fit_bytes(self, render: Render, parts: int) -> str:
        """Render as many of the `parts` as fit, counting bytes. This never asks the model."""
        keep = min(parts, self.limit.size)
        while keep and (size := len(render(keep).encode())) > self.limit.size:
            keep = self._shrink(keep, size)
        return render(keep)

    async def fit(self, render: Render, parts: int) -> str:
        """Render as many of the `parts` as fit, counting tokens if the limit is in tokens."""
        limit = self.limit.size
        short = parts <= limit and len(render(parts).encode()) <= limit
        if short or not (self.limit.in_tokens and self.count):
            return self.fit_bytes(render, parts)
        keep = min(parts, limit * 8)
        while keep and (size := await self.count(render(keep))) > limit:
            keep = self._shrink(keep, size)
        return render(keep)

    def _shrink(self, keep: int, size: int) -> int:
        return int(keep * 0.95 * self.limit.size / size)
