"""The gateway's routes.

Each parses its protocol, finds the model or agent, and relays the reply.
"""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from hotseat.agents.runnable import Runnable
from hotseat.core.errors import InputError, NotFoundError
from hotseat.core.messages import Json
from hotseat.core.model import Model
from hotseat.core.settings import suggest
from hotseat.server.errors import AsciiJson
from hotseat.server.gateway import agents, embeddings, models
from hotseat.server.gateway.conversations import Conversations
from hotseat.server.gateway.relay import Relay, ReplyStream
from hotseat.server.reading import read_with_warnings
from hotseat.server.retries import Fingerprint
from hotseat.server.service import Service, ServiceDep
from hotseat.wire.anthropic.server import CountBody, MessagesBody, MessageWriter
from hotseat.wire.openai.embeddings import EmbeddingsBody
from hotseat.wire.openai.responses.request import ResponsesBody
from hotseat.wire.openai.responses.writer import ResponseWriter
from hotseat.wire.openai.server import ChatBody, ChatWriter
from hotseat.wire.served.request import GatewayRequest
from hotseat.wire.served.response import Problem

_MAX_NAME_LENGTH = 200  # how much of an unknown name is quoted, and used for a suggestion
_REPLY_MEDIA_TYPES: dict[int | str, Any] = {
    200: {"content": {"application/json": {}, "text/event-stream": {}}}
}

router = APIRouter(
    prefix="/v1",
    tags=["gateway"],
    responses={
        status: {"description": "An error, in the protocol's own shape"}
        for status in ("4XX", "5XX")
    },
)


@router.post("/chat/completions", responses=_REPLY_MEDIA_TYPES)
async def create_chat_completion(body: ChatBody, service: ServiceDep, request: Request) -> Response:
    """Create an OpenAI chat completion, from a model, an agent or a team."""
    gateway_request = await _read(body.read)
    reply = await _reply(gateway_request, service, request)
    return Relay(reply, body.writer(), stream=body.stream)


@router.post("/responses", responses=_REPLY_MEDIA_TYPES)
async def create_response(body: ResponsesBody, service: ServiceDep, request: Request) -> Response:
    """Create an OpenAI response, from a model, an agent or a team."""
    conversations = Conversations(service.store)
    items = await conversations.items(body)
    gateway_request = await _read(partial(body.read, items))
    reply = await _reply(gateway_request, service, request, await conversations.follow_up(body))
    writer = await asyncio.to_thread(lambda: ResponseWriter(body, body.client_tools(items)))
    if body.store:
        reply = conversations.storing(reply, writer, items)
    return Relay(reply, writer, stream=body.stream)


@router.post("/responses/input_tokens")
async def count_input_tokens(body: ResponsesBody, service: ServiceDep) -> Json:
    """Count the tokens of a model's input. The count is exact if the model is local."""
    items = await Conversations(service.store).items(body)
    count = await _count(await _read(partial(body.read, items)), service)
    return {"object": "response.input_tokens", "input_tokens": count}


@router.post("/responses/compact", include_in_schema=False)
async def refuse_to_compact() -> None:
    raise InputError("`/responses/compact` is not supported: ask the model for a summary")


@router.get("/responses/{id}")
async def read_response(id: str, service: ServiceDep, *, stream: bool = False) -> Json:
    """Fetch a stored response."""
    if stream:
        raise InputError("`stream` is not supported for a stored response: fetch it whole")
    return await Conversations(service.store).response(id)


@router.delete("/responses/{id}")
async def delete_response(id: str, service: ServiceDep) -> Json:
    """Delete a stored response, and what no other response needs of its conversation."""
    conversations = Conversations(service.store)
    session_id = (await conversations.response(id))["hotseat"].get("session_id")
    await conversations.delete(id)
    left = {"hotseat": {"session_id": session_id, "warnings": [agents.SESSION_KEPT]}}
    return {"id": id, "object": "response.deleted", "deleted": True} | (left if session_id else {})


@router.post("/messages", responses=_REPLY_MEDIA_TYPES)
async def create_message(body: MessagesBody, service: ServiceDep, request: Request) -> Response:
    """Create an Anthropic message, from a model, an agent or a team."""
    reply = await _reply(await _read(body.read), service, request)
    return Relay(reply, MessageWriter(body.model), stream=body.stream)


@router.post("/messages/count_tokens")
async def count_tokens(body: CountBody, service: ServiceDep) -> dict[str, int]:
    """Count the tokens of a model's prompt. The count is exact if the model is local."""
    return {"input_tokens": await _count(await _read(body.read), service)}


@router.post("/embeddings")
async def create_embeddings(
    body: EmbeddingsBody, service: ServiceDep, request: Request
) -> Response:
    """Turn texts into vectors, with a local embedding model."""
    return await embeddings.respond(Catalogue(service).find(body.model), body, request)


@router.get("/models")
async def list_models(request: Request, service: ServiceDep) -> Json:
    """List the models, agents, teams and aliases, with their context lengths."""
    catalogue = Catalogue(service)
    return _writer_class(request).listing({name: catalogue.context(name) for name in catalogue})


@router.get("/models/{name:path}")
async def read_model(name: str, request: Request, service: ServiceDep) -> Json:
    """Describe one model, agent, team or alias, with its context length."""
    return _writer_class(request).model(name, Catalogue(service).context(name))


def format_error(request: Request, status: int, message: str) -> Response:
    """An error response in the client's protocol, for a failure before a model or agent runs."""
    return AsciiJson(_writer_class(request).error(Problem(status, message)), status)


def _writer_class(request: Request) -> type[ChatWriter | MessageWriter]:
    """The writer for the client's protocol, chosen by path and then by Anthropic's header."""
    path = request.scope["path"]
    is_shared_route = not path.startswith(("/v1/chat/", "/v1/responses"))
    if path.startswith("/v1/messages") or (
        is_shared_route and "anthropic-version" in request.headers
    ):
        return MessageWriter
    return ChatWriter


async def _reply(
    gateway_request: GatewayRequest,
    service: Service,
    request: Request,
    follow_up: agents.FollowUp | None = None,
) -> ReplyStream:
    found = Catalogue(service).find(gateway_request.name)
    if isinstance(found, Runnable):
        fingerprint = await Fingerprint.of(request)
        return agents.stream_reply(service, found, gateway_request, fingerprint, follow_up)
    return models.stream_reply(found, gateway_request, service.observer)


async def _count(gateway_request: GatewayRequest, service: Service) -> int:
    model = Catalogue(service).find(name := gateway_request.name)
    if isinstance(model, Runnable):
        raise InputError(f"`{name}` makes its own prompts: count with a model's name")
    return await models.count_tokens(model, gateway_request)


@dataclass(frozen=True)
class Catalogue:
    """The models, agents, teams and aliases that the gateway serves, by name.

    Only what the configuration names is served, so no request can load a file or start a download.
    """

    service: Service

    def __iter__(self) -> Iterator[str]:
        configured, aliases = self._configured_names(), self.service.config.server.aliases
        plain = (name for name in aliases if not set(name) & set("*?["))
        return iter(dict.fromkeys([*configured, *plain]))

    def find(self, name: str) -> Model | Runnable:
        """The model, agent or team with this name or alias. Raises `NotFoundError` if none."""
        configured = self._configured_names()
        if (target := name if name in configured else self._resolve_alias(name)) not in configured:
            brief = target[:_MAX_NAME_LENGTH]
            raise NotFoundError(
                f"no model, agent or team `{brief}`: {suggest(brief, self)} "
                "(`aliases`, under [server], can give one of them this name)"
            )
        app = self.service.app
        return app._models[target] if target in self._model_names() else app[target]

    def context(self, name: str) -> int | None:
        """The context window, if known. An agent or a team has the smallest of its models'."""
        found = self.find(name)
        models = [a.model for a in found._agents()] if isinstance(found, Runnable) else [found]
        return min(model.context or self._configured_context(model) for model in models) or None

    def _configured_context(self, unloaded: Model) -> int:
        """The configured bound on a local model's window, which is planned only when it loads."""
        hosts, entries = self.service.models.hosts, self.service.config.local_models
        bounds = (entry.context for name, entry in entries.items() if hosts.get(name) is unloaded)
        return next(bounds, None) or 0

    def _resolve_alias(self, name: str) -> str:
        aliases = self.service.config.server.aliases
        globbed = (to for glob, to in aliases.items() if fnmatchcase(name, glob))
        return aliases.get(name) or next(globbed, name)

    def _model_names(self) -> list[str]:
        """The names of the served models.

        The built-in default is left out if all agents use other models, since it might need a
        download.
        """
        return self.service.config.model_names

    def _configured_names(self) -> list[str]:
        return [*self._model_names(), *self.service.app]


async def _read(read: Callable[[], GatewayRequest]) -> GatewayRequest:
    request, warnings = await read_with_warnings(read)
    return replace(request, warnings=(*request.warnings, *warnings))
