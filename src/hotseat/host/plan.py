"""The decisions about memory, without any I/O: how many slots, how large, and when to resize."""

from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator

from hotseat.core.settings import Settings
from hotseat.host.estimate import GRAIN, MemoryEstimate
from hotseat.host.monitor import MemoryReading

_ROOMY = 8192  # tokens per agent, which come before a further slot or a second model


class MemoryPolicy(Settings):
    """How a host uses memory. Contexts are tokens per agent, and times are in seconds.

    It leaves `headroom`, a share of the memory that is available. There is `pressure` when less
    than that share of all RAM is. Otherwise a resize must change the context by `hysteresis`,
    and come `cooldown` after the last.
    """

    headroom: float = Field(default=0.15, ge=0, lt=1)
    min_context: int = Field(default=2048, ge=256)
    max_context: int = Field(default=32768, ge=256, lt=2**31)
    poll: float = Field(default=5, gt=0)
    pressure: float = Field(default=0.08, ge=0, lt=1)
    hysteresis: float = Field(default=0.1, ge=0, lt=1)
    cooldown: float = Field(default=30, ge=0)
    unload_when_critical: bool = False

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min_context > self.max_context and "min_context" in self.model_fields_set:
            raise ValueError(f"`min_context` is above `max_context`, which is {self.max_context}")
        return self


@dataclass(frozen=True)
class Plan:
    """Sizes one model. Each `memory` is what there would be were the model not loaded."""

    estimate: MemoryEstimate | None
    policy: MemoryPolicy
    limit: int  # per slot
    stash: int
    on_gpu: float | None = 0  # the share of the layers; None lets the engine put there what fits
    unified: bool = False  # whether the GPU's memory is RAM

    @property
    def floor(self) -> int:
        """Lack of memory does not lower the context below this, since weights can be paged."""
        return min(self.policy.min_context, self.limit)

    def context(self, memory: MemoryReading, slots: int) -> int:
        """The largest that fits."""
        return max(min(self._room(memory, slots), self.limit), self.floor)

    def is_roomy(self, memory: MemoryReading, slots: int) -> bool:
        return self._room(memory, slots) >= min(self.limit, _ROOMY)

    def slots(self, memory: MemoryReading) -> int:
        choices = (2,) if self.on_gpu == 0 or not self.estimate else (4, 2)
        return next((count for count in choices if self.is_roomy(memory, count)), 1)

    def is_pressed(self, memory: MemoryReading) -> bool:
        return memory.available < self.policy.pressure * memory.total

    def next_context(
        self, current: int, fitting: int, *, needed: int, pressed: bool, since: float
    ) -> int:
        """The size to run at, given what would fit and the most that a request has `needed`."""
        if pressed:
            return min(current, fitting)
        # Only pressure takes room that is in use, and only need adds any.
        target = fitting if needed > current else max(fitting, -(-needed // GRAIN) * GRAIN)
        allowed = target > current if needed > current else target < current
        worthwhile = abs(target - current) >= self.policy.hysteresis * current
        return target if allowed and worthwhile and since >= self.policy.cooldown else current

    def _room(self, memory: MemoryReading, slots: int) -> int:
        if not (need := self.estimate):
            return self.limit
        # A plan that left less than this would itself bring on pressure.
        spare = max(self.policy.headroom * memory.available, self.policy.pressure * memory.total)
        ram = memory.available - spare - self.stash - slots * need.checkpoints
        gpu = (memory.gpu or 0) * (1 - self.policy.headroom)
        fixed = need.weights + need.buffers + slots * need.per_slot
        if self.unified or self.on_gpu == 0:
            budget = ram
        elif self.on_gpu is None:
            whole = gpu >= fixed + slots * need.per_token * self.floor
            budget = gpu if whole else gpu + max(ram, 0)
        else:
            shares = ((gpu, self.on_gpu), (ram, 1 - self.on_gpu))
            budget = min(room / share for room, share in shares if share)
        tokens = int((budget - fixed) / max(slots * need.per_token, 1))
        return self.limit if tokens >= self.limit else tokens // GRAIN * GRAIN
