"""Finds out, by trying, what an engine's files of KV are good for with one model."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from hotseat.core.errors import EngineError
from hotseat.engine.bodies import Tuning
from hotseat.engine.client import EngineClient
from hotseat.host.memos import Memos

log = logging.getLogger(__name__)

_LAST_CHECKPOINT = 4  # the engine takes one this many tokens before a prompt's end
_EARLIER_STOPS = 6
_TEXT = " ".join(f"{n} and {n} make {2 * n}." for n in range(30))
_STEP = 8
_DRIFT = 0.1  # in log-probability; reading in other batches moves it by far less


@dataclass(frozen=True)
class Resumption:
    """Where an engine can resume a model's KV."""

    rewinds: bool
    batch: int
    speculates: bool
    restores: bool = True  # whether a restored slot is reused, and answers as it would have
    saves_checkpoints: bool = True

    @property
    def needs_reset(self) -> bool:
        """Whether a restore would leave some of a slot's last occupant in it."""
        return self.speculates or not self.saves_checkpoints

    def stops(
        self, earlier: Iterable[int], start: int, end: int, *, replied: bool
    ) -> tuple[int, ...] | None:
        """A slot's stops once it has read from `start` to `end`.

        The engine does not tell which earlier checkpoints it has kept. Hoping for one costs a
        restore at worst, since the engine then falls back by itself.
        """
        if self.rewinds:
            return None
        if not (self.saves_checkpoints or replied):
            return (end,)  # such builds abort on a prompt that is exactly what the slot holds
        kept = sorted(stop for stop in earlier if stop <= start)[-_EARLIER_STOPS:]
        taken = (max(start, end - distance) for distance in (self.batch, _LAST_CHECKPOINT))
        return tuple(sorted({*kept, *taken, end}))


async def probed(
    client: EngineClient,
    found: Resumption,
    tuning: Tuning,
    scratch: Path,
    memos: Memos,
    fingerprint: str,
) -> Resumption:
    """What was found before, or else now. Only a success is kept: a failure may be the disk's."""
    if (known := await asyncio.to_thread(memos.saves_checkpoints, fingerprint)) is not None:
        return replace(found, saves_checkpoints=known)
    try:
        found = await _try(client, found, tuning, scratch)
    except EngineError as error:  # even a death, which the supervisor makes good
        log.warning("KV cannot leave its slot, so agents that take turns are read again: %s", error)
        return replace(found, restores=False, saves_checkpoints=False)
    finally:
        await asyncio.to_thread(scratch.unlink, missing_ok=True)
    memos.keep_probe(fingerprint, saves_checkpoints=found.saves_checkpoints)
    return found


async def _try(client: EngineClient, found: Resumption, tuning: Tuning, file: Path) -> Resumption:
    length = 16 if found.rewinds else 80  # some builds take no checkpoint in under 64 tokens
    tokens = await client.tokenize(_TEXT)

    async def read(count: int, *, reuse: bool) -> tuple[int, list[float]]:
        usage, likeliest = await client.predict(tokens[:count], 0, reuse=reuse, tuning=tuning)
        return usage.cached_tokens, likeliest

    await read(length - _STEP, reuse=False)
    await read(length, reuse=True)
    size = await client.save(0, file.name)
    _, expected = await read(length + _STEP, reuse=True)
    await client.reset(0, tuning)
    await client.restore(0, file.name)
    cached, likeliest = await read(length + _STEP, reuse=True)
    if cached < length - _STEP:
        raise EngineError("the engine restores a slot and then reads it all again")
    if any(abs(one - other) > _DRIFT for one, other in zip(expected, likeliest, strict=False)):
        raise EngineError("the engine answers differently from a slot that it has restored")
    if found.rewinds:
        return found
    # One read takes fewer checkpoints than two did, which shows only if a file holds them.
    await read(length, reuse=False)
    return replace(found, saves_checkpoints=await client.save(0, file.name) < size)
