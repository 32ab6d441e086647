"""Embedding of texts that may be longer than a model takes."""

from collections.abc import Sequence

from hotseat.core.embedding import EmbeddingModel
from hotseat.core.errors import TextTooLongError
from hotseat.knowledge.index import Vector
from hotseat.knowledge.splitting import spans


async def embed_whole(model: EmbeddingModel, texts: Sequence[str]) -> list[Vector]:
    """A vector for each text. One that is too long gets the sum of its parts', and is never cut."""
    try:
        return [*(await model.embed(texts)).vectors] if texts else []
    except TextTooLongError:
        if len(texts) > 1:
            return [vector for text in texts for vector in await embed_whole(model, [text])]
        if len(text := texts[0]) < 2:
            raise
    half = len(text.encode(errors="replace")) * 2 // 3
    parts = [text[start:end] for start, end in spans(text, 0, len(text), half)]
    first, *others = await embed_whole(model, [part for part in parts if part.strip()])
    return [sum(others, first)]
