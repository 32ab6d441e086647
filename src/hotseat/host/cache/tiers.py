"""Moves KV between the engine's slots, the stash in RAM, and the disk.

A cache is only an optimisation, so a file that cannot be written or read costs a warning and a
miss.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO, ParamSpec

from hotseat.core.checksum import file_checksum
from hotseat.core.events import CacheSource, MissReason
from hotseat.engine import platform
from hotseat.engine.client import EngineClient, RefusedError
from hotseat.engine.slot_file import add_final_checkpoint
from hotseat.host.cache.chunks import DamagedError, verify
from hotseat.host.cache.disk import DiskCache
from hotseat.host.cache.entry import CacheEntry, OwnerFilter
from hotseat.host.cache.kv_file import KvFile, overflow
from hotseat.host.cache.probe import RestoreSupport
from hotseat.host.cache.ram import RamCache, to_thread_shielded
from hotseat.host.cache.stash import Stash
from hotseat.host.events import EventBroadcast
from hotseat.host.scheduler.placement import EvictionKey, eviction_order

log = logging.getLogger(__name__)

P = ParamSpec("P")


class Tiers:
    """The files of cached KV. A slot is saved to the stash, whose excess spills to the disk."""

    def __init__(
        self,
        stash: Stash,
        budget: int,
        disk: DiskCache,
        model: str,
        restore_support: RestoreSupport,
        events: EventBroadcast,
    ) -> None:
        self.disk = disk
        self.stash = stash
        self._ram = RamCache(stash)
        self._budget = self._full_budget = budget
        self._restore_support = restore_support
        self._events = events
        self._model = model
        self._touched: set[CacheEntry] = set()  # their records on disk are out of date
        self._unusable: set[CacheEntry] = set()  # ignored even if they cannot be deleted
        self._writing = asyncio.Lock()
        self._fetching = asyncio.Lock()  # not `_writing`, which may wait for another process
        self._being_fetched: CacheEntry | None = None

    @property
    def stashed(self) -> dict[CacheEntry, KvFile]:
        return self._ram.files

    @property
    def entries(self) -> list[CacheEntry]:
        """Every entry in a file, the quickest to restore first: the stash, then short entries."""
        usable = (entry for entry in self.disk.files if entry not in self._unusable)
        return list(dict.fromkeys([*self.stashed, *sorted(usable, key=lambda one: one.length)]))

    @property
    def stashed_bytes(self) -> int:
        return self._ram.size

    @property
    def keeps_files(self) -> bool:
        """Whether KV that leaves its slot can be had back."""
        return self._restore_support.restores and bool(self._full_budget or self.disk.budget)

    def excess(self, eviction_key: EvictionKey) -> list[CacheEntry]:
        """The entries that must leave the stash, as it is now, for it to be within its budget."""
        return overflow(self.stashed.values(), self._budget, eviction_key)

    def __contains__(self, entry: CacheEntry) -> bool:
        on_disk = entry in self.disk.files and entry not in self._unusable
        return on_disk or entry in self.stashed

    async def save(
        self, client: EngineClient, slot: int, entry: CacheEntry, keep: CacheEntry | None = None
    ) -> None:
        """Save a slot's KV to the stash, replacing its earlier turns other than `keep`.

        The stash may then be over its budget until `spill`.
        """
        if not self._check_stash() or entry in self or not self._restore_support.restores:
            return
        if entry.resume_points and not self._restore_support.saves_checkpoints:
            entry = replace(entry, resume_points=entry.resume_points[-1:])
        with self._ram.new_path() as path:
            try:
                size = await client.save(slot, path.name)
                if not size or size != path.stat().st_size:
                    raise OSError("the engine wrote only part of the file")
                if self._restore_support.needs_final_checkpoint(entry):
                    await asyncio.to_thread(add_final_checkpoint, path)
                    size = path.stat().st_size
                summed = await asyncio.to_thread(file_checksum, path)
            except (RefusedError, OSError) as error:
                log.warning("could not stash KV, so it will be read again: %s", error)
                return
            earlier = [old for old in self.stashed if old != keep and old.superseded_by(entry)]
            file = KvFile(entry, size, summed, self._model, path=path, path_size=size)
            self._ram.add(file, replacing=earlier)
        self._events.moved("stashed", entry)

    async def restore(
        self, client: EngineClient, slot: int, entry: CacheEntry
    ) -> CacheSource | MissReason:
        """Restore an entry to a slot, and return the tier that it came from.

        If it is missing or damaged, it is dropped, and the reason is returned instead. Every byte
        is checked first, because the engine would accept damaged ones and answer with nonsense.
        """
        if entry == self._being_fetched:
            async with self._fetching:
                pass
        if not self._check_stash():
            self._unusable.add(entry)
            return MissReason.EVICTED
        stashed = self.stashed.get(entry)
        if not (file := stashed or self.disk.files.get(entry)):
            return MissReason.EVICTED
        try:
            if stashed:
                await self._restore_from_ram(client, slot, file)
                return CacheSource.RAM
            await self._restore_from_disk(client, slot, file)
            return CacheSource.DISK
        except (DamagedError, RefusedError) as error:
            if not await (self._discard_from_ram if stashed else self._discard_from_disk)(file):
                return MissReason.EVICTED
            log.warning("discarded cached KV that cannot be used: %s", error)
            return MissReason.DAMAGED
        except OSError as error:
            log.warning("there is no room to restore KV, so it will be read again: %s", error)
            if stashed:
                self._ram.drop(entry)
            else:
                self._unusable.add(entry)
            return MissReason.EVICTED

    async def fetch(self, entry: CacheEntry) -> None:
        """Bring an entry from the disk to the stash, if it fits there without evicting anything.

        A restore of it waits for this. A cancel leaves the entry on disk alone.
        """
        async with self._fetching:
            file = self.disk.files.get(entry)
            if not file or entry in self._unusable:
                return
            if self._check_stash() and entry not in self.stashed:
                self._being_fetched = entry
                try:
                    with suppress(OSError):  # its restore will meet the fault, and report it
                        await self._fetch(file)
                finally:
                    self._being_fetched = None

    def touch(self, entry: CacheEntry) -> None:
        """Note that an entry's owners or time of use have changed."""
        self._touched.add(entry)

    async def spill(self, eviction_key: EvictionKey, spare: Iterable[CacheEntry] = ()) -> None:
        """Bring the stash within its budget, and the records on disk up to date.

        Spare entries matter only if the engine dies, so they go first and are not spilled. Then
        entries are made to share their chunks, and what is still too much moves to the disk.
        """
        async with self._writing:
            for entry in spare:
                if self.stashed_bytes > self._budget:
                    self._ram.drop(entry)
            while excess := self.excess(eviction_key):
                if not await self._compact_one(eviction_key):
                    await self._copy_to_disk(entry := excess[0], eviction_key)
                    self._ram.drop(entry)
                    if entry not in self:
                        self._events.moved("evicted", entry)
            while self._touched:
                if (entry := self._touched.pop()) in self.disk.files:
                    await on_disk(self.disk.update, entry, eviction_key)

    async def compact_one(self) -> bool:
        """Make one more stashed entry share its chunks, and return whether there was one."""
        async with self._writing:
            return await self._compact_one(eviction_order([]))

    async def set_pressure(self, eviction_key: EvictionKey, under_pressure: bool) -> bool:
        """Keep the stash empty under pressure, given a disk. Return whether that freed any RAM."""
        self._budget = 0 if under_pressure and self.disk.budget else self._full_budget
        if freed := under_pressure and self.stashed_bytes > self._budget:
            await self.spill(eviction_key)
        return freed

    async def persist(self, entry: CacheEntry, eviction_key: EvictionKey) -> None:
        """Copy an entry from the stash to the disk."""
        async with self._writing:
            await self._copy_to_disk(entry, eviction_key)

    async def disown(self, is_leaving: OwnerFilter) -> None:
        """Remove owners from every stashed entry, and delete the entries that have none left."""
        async with self._writing, self._fetching:
            self._touched = {entry for entry in self._touched if entry.disown(is_leaving)}
            for entry in list(self.stashed):
                if not entry.disown(is_leaving):
                    self._ram.drop(entry)

    async def _restore_from_ram(self, client: EngineClient, slot: int, file: KvFile) -> None:
        with self._ram.holding(file.parts), self._ram.new_path() as new_path:
            if path := file.path:
                await asyncio.to_thread(verify, path, file.checksum)
            else:
                whole = await self._ram.join(file, self._ram.chunks, path := new_path)
                if file.entry in self.stashed:  # it stays, for others who start from this entry
                    self._ram.add(whole)
            await client.restore(slot, path.name)

    async def _restore_from_disk(self, client: EngineClient, slot: int, file: KvFile) -> None:
        """Join an entry's chunks for the engine, which reads whole files, and only in the stash."""
        try:
            await self._restore_through_page_cache(client, slot, file)
        except DamagedError:
            raise
        except (OSError, RefusedError):  # there is no such file here, or the engine cannot open it
            with self._ram.new_path() as path:
                await self._ram.join(file, self.disk.chunks, path)
                await client.restore(slot, path.name)

    async def _restore_through_page_cache(
        self, client: EngineClient, slot: int, file: KvFile
    ) -> None:
        """Join the chunks in the page cache, which is faster than /dev/shm and is reclaimable."""
        whole, path = platform.unnamed_file(self.disk.folder, file.size)
        try:
            await to_thread_shielded(
                self.disk.chunks.join, file.chunks, file.checksum, file.tenant, whole
            )
            with self._ram.new_path() as link:
                link.symlink_to(path)
                await client.restore(slot, link.name)
        finally:  # freeing its pages takes time, for which the reply need not wait
            asyncio.get_running_loop().run_in_executor(None, _close, whole)

    async def _fetch(self, file: KvFile) -> None:
        """Stash an entry whole, which is quickest to restore, or else as chunks."""
        with self._ram.new_path() as path, self._ram.holding(file.chunks):
            if self._fits(replace(file, chunks={}, path=path, path_size=file.size)):
                fetched = await self._ram.join(file, self.disk.chunks, path)
            elif self._fits(fetched := replace(file, path=None)):
                await self._ram.copy_chunks(file, self.disk.chunks)
            else:
                return
            # Meanwhile its owners may have been deleted, or the room may have been taken.
            if (current := self.disk.files.get(file.entry)) and self._fits(fetched):
                self._ram.add(replace(fetched, entry=replace(current.entry)))
                self._events.moved("stashed", current.entry)

    def _fits(self, file: KvFile) -> bool:
        return not overflow([*self.stashed.values(), file], self._budget, eviction_order([]))

    async def _compact_one(self, eviction_key: EvictionKey) -> bool:
        # One that is larger than the budget is on its way to the disk.
        fitting = (e for e in self._ram.compactable if self.stashed[e].size <= self._budget)
        if not self._check_stash() or not (entry := min(fitting, key=eviction_key, default=None)):
            return False
        try:
            await self._ram.compact(entry)
        except OSError as error:
            log.warning("could not store KV in RAM as chunks: %s", error)
        return True

    async def _discard_from_ram(self, file: KvFile) -> bool:
        """Drop an entry that could not be restored, and all that share a damaged chunk of it."""
        with self._ram.holding(file.chunks):
            damaged = await asyncio.to_thread(self._ram.chunks.damaged, file.chunks, file.tenant)
        sharing = (e for e, other in self.stashed.items() if not damaged.isdisjoint(other.chunks))
        for entry in {file.entry, *sharing}:
            self._ram.drop(entry)
            self._events.moved("invalidated", entry)
        return True

    async def _discard_from_disk(self, file: KvFile) -> bool:
        """Delete an entry that could not be restored, and all that share a damaged chunk of it.

        Return False if it is not damaged, but has been evicted meanwhile.
        """
        await asyncio.to_thread(self.disk.refresh)
        if file.entry not in (before := self.disk.files):
            return False
        self._unusable.add(file.entry)
        await on_disk(self.disk.discard, file)
        for entry in before:
            if entry not in self:
                self._events.moved("invalidated", entry)
        return True

    def _check_stash(self) -> bool:
        """Forget the entries whose files have been deleted, and say whether the stash is usable."""
        usable = self.stash.ensure()
        for entry, file in list(self.stashed.items()):
            if not (usable and self._ram.is_present(file)):
                self._ram.drop(entry)
                if entry not in self:
                    self._events.moved("invalidated", entry)
        return usable

    async def _copy_to_disk(self, entry: CacheEntry, eviction_key: EvictionKey) -> None:
        self._check_stash()
        stashed = self.stashed.get(entry)
        if not (stashed and self.disk.budget) or entry in self.disk.files:
            return
        before = self.disk.files
        try:
            async with self._ram.source(stashed) as (file, source):
                await on_disk(self.disk.write, file, source, eviction_key)
        except OSError as error:
            log.warning("could not copy KV to the disk: %s", error)
        for old in before:
            if old not in self and not old.superseded_by(entry):
                self._events.moved("evicted", old)
        if entry in self.disk.files:
            self._events.moved("saved", entry)


def _close(file: BinaryIO) -> None:
    with suppress(OSError):  # a write has failed, and the rest of it need not be flushed
        file.close()


async def on_disk(operation: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
    """Change the disk cache on a worker thread. A failure is only logged."""
    try:
        await asyncio.to_thread(operation, *args, **kwargs)
    except (OSError, ValueError) as error:
        log.warning("could not update the KV cache on disk: %s", error)
