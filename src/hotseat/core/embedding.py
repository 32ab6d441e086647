"""The `EmbeddingModel` protocol, for a model that turns texts into vectors, and what it returns."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from hotseat.core.errors import InputError, UnsuitableModelError
from hotseat.core.model import Model, ModelInfo

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

EmbeddingInput = str | Sequence[int]  # a text, or its tokens in the model's own vocabulary


@dataclass(frozen=True, kw_only=True)
class EmbeddingInfo:
    """A description of an embedding model's vectors, and of the texts that it takes.

    Vectors can be compared only if their models have the same `id`. That follows the weights, and
    not their name or place. `max_tokens` bounds each text, and does not change with free memory.
    """

    id: str
    dimensions: int
    max_tokens: int


@dataclass(frozen=True, eq=False)
class Embeddings:
    """The `vectors` of some texts, a row for each, and the number of `tokens` that were read.

    Each row has length 1, so the dot product of two is their cosine similarity.
    """

    vectors: "NDArray[float32]"
    tokens: int


@runtime_checkable
class EmbeddingModel(Protocol):
    """Anything that can turn texts into vectors.

    A `ModelHost` whose file is a chat model raises `UnsuitableModelError` for the first two.
    """

    async def embed(self, texts: Sequence[EmbeddingInput]) -> Embeddings:
        """Embed any number of texts. One that is too long raises `TextTooLongError`."""

    async def embedding_info(self) -> EmbeddingInfo:
        """Describe the model's vectors, and its limit."""

    async def count_text(self, text: str) -> int:
        """The number of tokens that a text takes of `max_tokens`."""


def checked_inputs(texts: Sequence[EmbeddingInput]) -> list[EmbeddingInput]:
    """A copy of the argument of `embed`, in plain lists, or an error if it has another shape."""
    with suppress(TypeError):
        inputs = [*texts]
        if not isinstance(texts, str) and not any(isinstance(one, bytes) for one in inputs):
            return [one if isinstance(one, str) else [*map(operator.index, one)] for one in inputs]
    raise InputError(
        "`embed` takes a list of texts, each a string or a list of token numbers: "
        "for one text, write `embed([text])`"
    )


def as_embedding_model(model: Model | EmbeddingModel) -> EmbeddingModel:
    """The model, unless it is of a class that never embeds. Then the error says why."""
    if not isinstance(model, EmbeddingModel):
        raise UnsuitableModelError(
            f"{ModelInfo.of(model).name} runs on another server, which may cut a long text "
            "without saying so: embed with a local model, such as `minilm`"
        )
    return model
