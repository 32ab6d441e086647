"""KV in RAM: the entries in one host's stash.

The engine saves and restores whole files, so an entry begins as one, and swaps cost no more than
that. It is split into chunks when room is wanted, and joined again for a restore.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ParamSpec, TypeVar

from hotseat.host.cache.chunks import BLOCK_TOKENS, ChunkFolder, ChunkSource, WholeFile
from hotseat.host.cache.entry import CacheEntry
from hotseat.host.cache.kv_file import KvFile, stored_bytes
from hotseat.host.cache.stash import Stash

P = ParamSpec("P")
T = TypeVar("T")

_WORTH_SHARING = 1 / 8  # of an entry's tokens. For less, its restore is not made slower.


class RamCache:
    """The entries in a stash. `files` is the index of them.

    Each file in the stash has a count of the entries and the operations that use it, and is
    deleted when that reaches zero. So an entry may be dropped at any time.
    """

    def __init__(self, stash: Stash) -> None:
        self.files: dict[CacheEntry, KvFile] = {}
        self.chunks = ChunkFolder(stash.folder)
        self._stash = stash
        self._users = Counter[str]()
        self._adding = asyncio.Lock()  # or two threads might write one chunk
        self._sharing: set[CacheEntry] = set()  # much of each is in another entry too

    @property
    def size(self) -> int:
        return stored_bytes(list(self.files.values()))  # a copy, since any thread may ask

    @property
    def compactable(self) -> list[CacheEntry]:
        """The entries whose whole file repeats KV that is here anyway."""
        whole = (file for file in self.files.values() if file.path)
        return [file.entry for file in whole if file.chunks or file.entry in self._sharing]

    def add(self, file: KvFile, replacing: Iterable[CacheEntry] = ()) -> None:
        """Index an entry whose files are in the stash, and drop those that it replaces."""
        self._store(file)
        for old in replacing:
            self.drop(old)
        for other in self.files.keys() - {file.entry}:
            common = other.prompt.shared_with(file.entry.prompt)
            for entry in (other, file.entry):
                if common >= max(BLOCK_TOKENS, entry.length * _WORTH_SHARING):
                    self._sharing.add(entry)

    def drop(self, entry: CacheEntry) -> None:
        self._sharing.discard(entry)
        if file := self.files.pop(entry, None):
            self._release(file.parts)

    def is_present(self, file: KvFile) -> bool:
        """Whether an entry's files are still there, going by one of them."""
        return (file.path or self._stash.folder / next(iter(file.chunks))).exists()

    async def compact(self, entry: CacheEntry) -> None:
        """Replace an entry's whole file with chunks. If that fails, it is not offered again."""
        self._sharing.discard(entry)
        async with self.source(self.files[entry]) as (file, source):
            if source is not self.chunks:
                await self.copy_chunks(file, source)
            if entry in self.files:
                self._store(replace(file, path=None))

    @asynccontextmanager
    async def source(self, file: KvFile) -> AsyncIterator[tuple[KvFile, ChunkSource]]:
        """An entry with its chunks listed, and where to get them during the block."""
        with self.holding(file.parts):
            source: ChunkSource = self.chunks
            if file.path and not file.chunks:
                whole = await to_thread_shielded(WholeFile, file.path, file.checksum, file.tenant)
                file, source = replace(file, chunks=whole.chunks), whole
            with self.holding(file.chunks):
                yield file, source

    async def copy_chunks(self, file: KvFile, source: ChunkSource) -> None:
        """Write the chunks that are not here yet. The caller must be holding them."""
        async with self._adding:
            await to_thread_shielded(self.chunks.add, file.chunks, source, file.tenant)

    async def join(self, file: KvFile, chunks: ChunkFolder, path: Path) -> KvFile:
        """Write an entry's whole file to a `new_path`, and return the entry with that."""

        def write() -> None:
            path.touch(mode=0o600)
            with path.open("ab") as whole:  # so that nothing can leave a hole in it unnoticed
                chunks.join(file.chunks, file.checksum, file.tenant, whole)
            if path.stat().st_size != file.size:
                raise OSError(f"{path} has been cut short")

        await to_thread_shielded(write)
        own_chunks = file.chunks if chunks is self.chunks else {}
        return replace(file, chunks=own_chunks, path=path, path_size=file.size)

    @contextmanager
    def new_path(self) -> Iterator[Path]:
        """A place for a file, which is deleted after the block unless an entry then has it."""
        with self.holding([name := secrets.token_hex(12)]):
            yield self._stash.folder / name

    @contextmanager
    def holding(self, names: Iterable[str]) -> Iterator[None]:
        """Keep these files from being deleted during the block."""
        self._users.update(held := list(names))
        try:
            yield
        finally:
            self._release(held)

    def _store(self, file: KvFile) -> None:
        self._users.update(file.parts.keys())
        old, self.files[file.entry] = self.files.get(file.entry), file
        if old:
            self._release(old.parts)

    def _release(self, names: Iterable[str]) -> None:
        unused = []
        for name in names:
            self._users[name] -= 1
            if not self._users[name]:
                del self._users[name]
                unused.append(name)
        if unused and self._stash.ensure():
            self.chunks.delete(unused)


async def to_thread_shielded(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `work` on a worker thread. A cancel waits for it, so it writes nothing afterwards."""
    task = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.gather(asyncio.shield(task), return_exceptions=True)
