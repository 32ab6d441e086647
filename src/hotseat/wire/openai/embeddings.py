"""OpenAI's embeddings format, as a server reads and writes it."""

from base64 import b64encode
from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from hotseat.core.embedding import EmbeddingInput, Embeddings
from hotseat.core.messages import Json
from hotseat.wire.served.request import Part

_MAX_INPUTS = 2048  # as OpenAI's


def _is_tokens(value: object) -> bool:
    return isinstance(value, list) and all(type(token) is int for token in value)


def _inputs(value: object) -> list[EmbeddingInput]:
    """The list of inputs, of which a client may also send one alone."""
    inputs = [value] if isinstance(value, str) or (value and _is_tokens(value)) else value
    if not isinstance(inputs, list) or not all(isinstance(i, str) or _is_tokens(i) for i in inputs):
        raise ValueError("should be a text, a list of token numbers, or a list of those")
    if not 0 < len(inputs) <= _MAX_INPUTS:
        raise ValueError(f"has {len(inputs):,} texts: send from 1 to {_MAX_INPUTS:,} at a time")
    return inputs


class EmbeddingsBody(Part):
    """The body of an embeddings request."""

    model: str = Field(max_length=1000)
    input: Annotated[
        list[EmbeddingInput],
        PlainValidator(_inputs, str | list[str] | list[int] | list[list[int]]),
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(default=None, ge=1)

    def response(self, embeddings: Embeddings) -> Json:
        vectors = embeddings.vectors.astype("<f4")
        if self.encoding_format == "base64":
            rows = [b64encode(vector.tobytes()).decode() for vector in vectors]
        else:
            rows = vectors.tolist()
        return {
            "object": "list",
            "model": self.model,
            "data": [
                {"object": "embedding", "index": index, "embedding": row}
                for index, row in enumerate(rows)
            ],
            "usage": {"prompt_tokens": embeddings.tokens, "total_tokens": embeddings.tokens},
        }
