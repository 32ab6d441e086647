"""`DocumentLibrary`: a search of some files, whose index follows them."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from hotseat.core.checksum import checksum
from hotseat.core.embedding import EmbeddingModel
from hotseat.core.errors import HotseatError, InputError
from hotseat.core.events import IndexProgress
from hotseat.core.home import Home
from hotseat.core.terms import keyword_terms, query_terms
from hotseat.knowledge.database import use_index
from hotseat.knowledge.index import Index, Meaning, Vector
from hotseat.knowledge.indexer import Indexer
from hotseat.knowledge.sources import LibraryPath
from hotseat.knowledge.vectors import embed_whole
from hotseat.prompt.passages import Passage
from hotseat.tools.workspace import Workspace, in_thread

log = logging.getLogger(__name__)
T = TypeVar("T")

_QUERY_END = 1000  # characters: of a long query, only so many at each end count
_EMBEDDED_AT_ONCE = 32


@dataclass(frozen=True)
class Query:
    """What to look for, and where a search reports on itself.

    A prompt that is searched for `unasked` finds nothing by its stop words alone.
    """

    text: str
    limit: int
    unasked: bool = False
    warn: Callable[[str], None] = log.warning
    on_progress: Callable[[IndexProgress], None] = lambda _: None


class DocumentLibrary:
    """The files of some `sources`, less those that any of the `workspaces` hides.

    It holds no state, since each search first brings the index up to date with the files.
    """

    def __init__(
        self,
        sources: Sequence[LibraryPath],
        workspaces: Sequence[Workspace],
        embedding_model: EmbeddingModel | None = None,
        *,
        are_notes: bool = False,
    ) -> None:
        self._indexer = Indexer(sources, workspaces, are_notes)
        self._embedding_model = embedding_model

    async def search(self, query: Query) -> list[Passage]:
        """The passages that best match a query. A cancel keeps what has been indexed."""
        text, meaning = query.text, None
        if len(text) > 2 * _QUERY_END:
            text = f"{text[:_QUERY_END]}\n{text[-_QUERY_END:]}"
        if self._embedding_model and text.strip():
            meaning = await self._meaning(self._embedding_model, text, query)
            query = replace(query, warn=lambda _: None)  # the files have just been reported on
        words = (keyword_terms if query.unasked else query_terms)(text)
        found = await self._updated(query, lambda index: index.search(words, query.limit, meaning))
        is_note = self._indexer.are_notes
        return [replace(p, file=self._indexer.name(p.file), is_note=is_note) for p in found]

    async def _meaning(self, model: EmbeddingModel, text: str, query: Query) -> Meaning | None:
        """Embed the passages that are new, and then the query. A failure is only a warning."""
        await self._updated(query, lambda _: None)
        try:
            info = await model.embedding_info()
            missing = await self._use(lambda index: index.without_vectors(info.id))
            for done in range(0, len(missing), _EMBEDDED_AT_ONCE):
                query.on_progress(IndexProgress("embed", done, len(missing)))
                digests = missing[done : done + _EMBEDDED_AT_ONCE]
                texts = await self._use(partial(Index.texts, digests=digests))
                vectors: list[Vector] = await embed_whole(model, [*texts.values()])
                rows = zip(texts, vectors, strict=True)
                await self._use(partial(Index.add_vectors, model=info.id, by_digest=[*rows]))
            if missing:
                query.on_progress(IndexProgress("embed", len(missing), len(missing)))
            [vector] = await embed_whole(model, [text])
        except HotseatError as error:
            query.warn(f"the search goes by words alone, since `embedding_model` failed: {error}")
            return None
        return Meaning(info.id, vector)

    async def _updated(self, query: Query, work: Callable[[Index], T]) -> T:
        """Update the index and then work with it, under one lock: other rules may share it."""
        loop, file = asyncio.get_running_loop(), self._file()

        def on_progress(done: int, total: int) -> None:
            loop.call_soon_threadsafe(query.on_progress, IndexProgress("read", done, total))

        def update_and_work(stop: threading.Event, index: Index) -> tuple[list[str], T]:
            return self._indexer.update(index, on_progress, stop), work(index)

        warnings, result = await in_thread(
            lambda stop: use_index(file, partial(update_and_work, stop), stop)
        )
        for warning in warnings:
            query.warn(warning)
        return result

    async def _use(self, work: Callable[[Index], T]) -> T:
        return await in_thread(partial(use_index, self._file(), work))

    def _file(self) -> Path:
        folder = Home.find().folder("index")
        sources = "\n".join(sorted(map(str, self._indexer.sources)))
        name = f"{checksum(sources.encode(errors='surrogatepass'))}.db"
        return folder / name if self._indexer.are_notes else folder / "knowledge" / name


def checked_embedding_model(model: object) -> EmbeddingModel | None:
    """The value of an `embedding_model` keyword, or an error if it cannot embed."""
    if model is None or isinstance(model, EmbeddingModel):
        return model
    raise InputError(
        f'`embedding_model` must be a local model such as ModelHost("minilm"), not {model!r:.80}'
    )
