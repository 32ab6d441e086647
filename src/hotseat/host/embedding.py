"""Runs an embedding model: tokenises texts, refuses those that are too long, and batches the rest.

Such a model keeps nothing from one text to the next, so it has no scheduler and no cache.
"""

import asyncio
import unicodedata
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np

from hotseat.core.checksum import checksum
from hotseat.core.embedding import EmbeddingInfo, EmbeddingInput, Embeddings
from hotseat.core.errors import EngineError, InputError, TextTooLongError
from hotseat.engine.client import EngineClient
from hotseat.engine.supervisor import EngineStatus, Supervisor
from hotseat.host.backend import HostState, LoadedModel
from hotseat.host.events import EventBroadcast, HostEvent
from hotseat.host.memory.launch_plan import Footprint, LaunchPlan
from hotseat.host.runtime import Runtime, run_supervisor
from hotseat.weights.header import Header

T = TypeVar("T")

# A batch cannot be cancelled, and others wait for it, so it ends with the text that reaches this.
_BATCH_TOKENS = 1024
_CALLS_AT_ONCE = 2  # so that the engine has the next batch when it finishes one
_FIRST_CHARACTERS = 1 << 18  # of a longer text, these are counted first, to refuse it quickly


class EngineCalls:
    """Makes calls of a supervised engine, a few at a time and in the order of asking."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._turn = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def make(self, call: Callable[[EngineClient], Awaitable[T]]) -> T:
        """Make a call. If the engine dies in it, the restarted engine gets it once more."""
        async with self._turn:
            engine = await self._supervisor.engine()
            try:
                return await call(engine.client)
            except EngineError as error:
                if not error.transient:
                    raise
            await engine.has_died()
            return await call((await self._supervisor.engine()).client)


@dataclass(frozen=True)
class TextTokenizer:
    """Turns texts into the tokens that the model reads.

    The model puts the tokens `opening` and `closing` around every text. A text that spells a
    control token stays text.
    """

    calls: EngineCalls
    opening: list[int]
    closing: list[int]
    vocabulary: int  # its size
    strips_accents: bool

    @classmethod
    async def probe(cls, calls: EngineCalls, model: Header) -> Self:
        bare = await calls.make(lambda engine: engine.tokenize("a", add_special=False))
        framed = await calls.make(lambda engine: engine.tokenize("a"))
        start = framed.index(bare[0])
        opening, closing = framed[:start], framed[start + len(bare) :]
        return cls(calls, opening, closing, len(model.tokens), _strips_accents(model))

    async def tokenize(self, text: str) -> list[int]:
        if self.strips_accents and not text.isascii():
            text = await asyncio.to_thread(_without_accents, text)
        return await self.calls.make(lambda engine: engine.tokenize(text, parse_special=False))

    def is_own(self, tokens: list[int]) -> bool:
        """Whether these could be its tokens for some text, and so are no other tokenizer's."""
        return (
            tokens[: len(self.opening)] == self.opening
            and tokens[len(tokens) - len(self.closing) :] == self.closing
            and all(0 <= token < self.vocabulary for token in tokens)
        )


@dataclass
class _Activity:
    requests: int = 0
    critical: bool = False


@dataclass(frozen=True)
class EmbeddingRuntime(Runtime):
    """A loaded embedding model. Its size is fixed, so that a text that fits once always does."""

    info: EmbeddingInfo
    slots: int
    reason: str
    tokenizer: TextTokenizer
    _calls: EngineCalls
    _activity: _Activity = field(default_factory=_Activity)

    @property
    def model(self) -> LoadedModel:
        return replace(self._describe(self.slots, self.reason), dimensions=self.info.dimensions)

    @property
    def state(self) -> HostState:
        running = min(self._activity.requests, _CALLS_AT_ONCE)
        return replace(super().state, running=running, waiting=self._activity.requests - running)

    @property
    def footprint(self) -> Footprint:
        split = self.launch_plan.memory_plan.split_of(self.supervisor.offload)
        return self.launch_plan.footprint(split, self.slots, self.supervisor.context)

    @property
    def critical(self) -> bool:
        return self._activity.critical

    async def check_memory(self) -> None:
        memory = await self.launch_plan.measure(gpus=False)
        self._activity.critical = self.launch_plan.memory_plan.is_under_pressure(memory)

    async def count_text(self, text: str) -> int:
        return len(await self.tokenizer.tokenize(text))

    async def embed(self, texts: Sequence[EmbeddingInput]) -> Embeddings:
        """Check every text, and then embed them. Requests take turns, a batch at a time."""
        self._activity.requests += 1
        try:
            inputs = [await self._tokens(text, index) for index, text in enumerate(texts)]
            rows = [np.empty((0, self.info.dimensions), np.float32)]
            rows += [await _vectors(self._calls, batch) for batch in _batches(inputs)]
            return Embeddings(np.concatenate(rows), sum(map(len, inputs)))
        finally:
            self._activity.requests -= 1

    async def _tokens(self, text: EmbeddingInput, index: int) -> list[int]:
        """The tokens of the input at an index, or the error that says why it cannot be embedded."""
        name, limit = self.launch_plan.settings.name, self.info.max_tokens
        if not isinstance(text, str):
            tokens, exact = list(text), True
        else:
            tokens = await self.tokenizer.tokenize(text[:_FIRST_CHARACTERS])
            exact = len(text) <= _FIRST_CHARACTERS
            if not exact and len(tokens) <= limit:
                tokens, exact = await self.tokenizer.tokenize(text), True
        if len(tokens) > limit:
            most = self.launch_plan.model_files.max_context or limit
            raise TextTooLongError(len(tokens), limit, index=index, exact=exact, most=most)
        if not tokens:
            raise InputError(f"input {index} is empty, and {name} has no vector for that")
        if not isinstance(text, str) and not self.tokenizer.is_own(tokens):
            raise InputError(
                f"input {index} is not in the tokens of {name}, which are below "
                f"{self.tokenizer.vocabulary:,}, and for any text begin with "
                f"{self.tokenizer.opening} and end with {self.tokenizer.closing}: send the text "
                "itself (in LangChain, set `check_embedding_ctx_length=False`)"
            )
        return tokens


@asynccontextmanager
async def run_embedding_model(
    launch_plan: LaunchPlan, engine_status: EngineStatus, events: EventBroadcast
) -> AsyncIterator[EmbeddingRuntime]:
    """Start the engine, and find the model's dimensions by embedding a text."""
    files, memory = launch_plan.model_files, await launch_plan.measure()
    size = launch_plan.size(memory)
    async with run_supervisor(launch_plan, launch_plan.launch(size), engine_status) as supervisor:
        supervisor.on_restart.append(
            lambda cause: events.send(HostEvent("restarted", context=size.context, cause=cause))
        )
        calls = EngineCalls(supervisor)
        tokenizer = await TextTokenizer.probe(calls, files.model)
        [vector] = await _vectors(calls, [await tokenizer.tokenize("a")])
        identity = checksum(repr((files.weights_digest, files.options.args)))
        info = EmbeddingInfo(id=identity, dimensions=len(vector), max_tokens=supervisor.context)
        available = launch_plan.less_other_models(memory)
        reason = launch_plan.memory_plan.shortage(available, size.slots, size.context)
        yield EmbeddingRuntime(launch_plan, supervisor, info, size.slots, reason, tokenizer, calls)


async def _vectors(calls: EngineCalls, batch: list[list[int]]) -> np.ndarray:
    rows = await calls.make(lambda engine: engine.embed(batch))
    vectors = np.stack([np.frombuffer(row, np.float32) for row in rows])
    if not np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=0.01):
        raise EngineError(
            "the engine gave a vector that is zero or not a number: "
            "set `flash_attention` to false, or use another GGUF of the model"
        )
    return vectors


def _batches(inputs: list[list[int]]) -> Iterator[list[list[int]]]:
    batch, size = [], 0
    for tokens in inputs:
        batch.append(tokens)
        if (size := size + len(tokens)) >= _BATCH_TOKENS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _strips_accents(model: Header) -> bool:
    """Whether the model has BERT's tokenizer, in the form that drops accents."""
    lowercase = model.metadata.get("tokenizer.ggml.normalizer.lowercase", True)
    strips = model.metadata.get("tokenizer.ggml.normalizer.strip_accents", lowercase)
    return model.metadata.get("tokenizer.ggml.model") == "bert" and bool(strips)


def _without_accents(text: str) -> str:
    """The text as BERT normalises it.

    The engine keeps only the first part of a character that it decomposes, which would leave one
    consonant of each Korean syllable.
    """
    parts = unicodedata.normalize("NFD", text)
    return "".join(part for part in parts if unicodedata.category(part) != "Mn")
