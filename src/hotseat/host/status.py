"""A report of where a host's KV is at one moment, limited to what one tenant may see."""

import heapq
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from hotseat.host.cache.entry import Owner
from hotseat.host.cache.kv_file import KvFile, stored_bytes
from hotseat.host.scheduler.slot import Slot

_MAX_LISTED = 48


@dataclass(frozen=True)
class SlotStatus:
    """The state of one slot.

    Another tenant's slot is `occupied`, and has no tokens or owners to show.
    """

    number: int
    busy: bool
    occupied: bool
    tokens: int = 0
    owners: tuple[Owner, ...] = ()
    reads_ahead: bool = False

    @classmethod
    def of(cls, slot: Slot, tenant: str) -> "SlotStatus":
        job, entry = slot.job, slot.entry
        holder = job or entry
        if not holder or holder.prompt.tenant != tenant:
            return cls(slot.number, bool(job), bool(holder))
        owners = [job.owner] if job else entry.owners if entry else ()
        tokens = (entry.length if entry else 0) + (job.written if job else 0)
        reads_ahead = bool(job and job.reads_ahead)
        return cls(slot.number, bool(job), True, tokens, _sorted(owners), reads_ahead)


@dataclass(frozen=True)
class EntryStatus:
    """One entry of cached KV.

    `bytes` is its whole size, including what other entries have too. A `shared` entry is a prefix
    kept for many conversations. `used` is a Unix time.
    """

    id: str
    owners: tuple[Owner, ...]
    tokens: int
    bytes: int
    shared: bool
    used: float


@dataclass(frozen=True)
class TierStatus:
    """The state of the stash or of the disk cache.

    `entries` are the most recent of this tenant's `count`. `bytes` is what all tenants use of the
    `budget`, with what entries have in common counted once.
    """

    entries: tuple[EntryStatus, ...]
    count: int
    bytes: int
    budget: int

    @classmethod
    def of(cls, files: Collection[KvFile], budget: int, tenant: str, model: str) -> "TierStatus":
        own = [file for file in files if (file.tenant, file.model) == (tenant, model)]
        recent = heapq.nlargest(_MAX_LISTED, own, key=lambda file: file.entry.used)
        return cls(tuple(map(_entry, recent)), len(own), stored_bytes(files), budget)


@dataclass(frozen=True)
class CacheStatus:
    """The state of a model's slots and cache tiers.

    `context` is per agent. A model that is not loaded has no slots, but may have KV on disk.
    `read_ahead` counts the tokens that were read ahead for this tenant since the model was loaded.
    """

    name: str
    loaded: bool
    context: int
    slots: tuple[SlotStatus, ...]
    ram: TierStatus
    disk: TierStatus
    waiting: int
    read_ahead: int


def _entry(file: KvFile) -> EntryStatus:
    entry = file.entry
    owners = _sorted(entry.owners)
    return EntryStatus(entry.id, owners, entry.length, file.size, entry.shared, entry.used)


def _sorted(owners: Iterable[Owner]) -> tuple[Owner, ...]:
    return tuple(sorted(owners, key=lambda owner: (owner.agent, owner.session)))
