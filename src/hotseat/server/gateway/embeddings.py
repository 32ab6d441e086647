"""Answers a gateway request for embeddings."""

import asyncio

from fastapi import Request, Response

from hotseat.agents.runnable import Runnable
from hotseat.core.embedding import EmbeddingModel, as_embedding_model
from hotseat.core.errors import InputError, TextTooLongError
from hotseat.core.model import Model
from hotseat.core.tasks import first_of
from hotseat.server.errors import AsciiJson
from hotseat.server.gateway.relay import wait_for_disconnect
from hotseat.wire.openai.embeddings import EmbeddingsBody
from hotseat.wire.openai.server import ChatWriter
from hotseat.wire.served.response import Problem

_CLIENT_LEFT = 499  # a status that nobody reads


async def respond(found: Model | Runnable, body: EmbeddingsBody, request: Request) -> Response:
    """Embed a request's texts with what its `model` names. It stops if the client leaves."""
    if isinstance(found, Runnable):
        raise InputError(f"`{body.model}` is an agent or a team: name an embedding model")
    model, response = as_embedding_model(found), Response(status_code=_CLIENT_LEFT)

    async def work() -> None:
        nonlocal response
        response = await _embed(model, body)

    await first_of(work(), wait_for_disconnect(request.receive))
    return response


async def _embed(model: EmbeddingModel, body: EmbeddingsBody) -> Response:
    # A GGUF does not say whether its model was trained for shortened vectors.
    if body.dimensions and body.dimensions != (own := (await model.embedding_info()).dimensions):
        raise InputError(
            f"`dimensions` is {body.dimensions:,}, and the vectors of `{body.model}` have "
            f"{own:,}, which cannot be changed: leave it out"
        )
    try:
        embeddings = await model.embed(body.input)
    except TextTooLongError as error:
        return AsciiJson(ChatWriter.error(Problem(400, str(error), "context_length_exceeded")), 400)
    return await asyncio.to_thread(lambda: AsciiJson(body.response(embeddings)))
