"""A model on any server that speaks OpenAI's chat format."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from hotseat.core.errors import ToolsUnsupportedError, UnsuitableModelError
from hotseat.core.events import ModelEvent
from hotseat.core.messages import Json, Message, ProviderState
from hotseat.core.model import Request, Sampling
from hotseat.core.settings import validated
from hotseat.providers.attempt import RequestAttempt, without_tool_choice
from hotseat.providers.dialects import (
    LLAMA_SERVER,
    LM_STUDIO,
    OLLAMA,
    OPENAI,
    UNKNOWN,
    VLLM,
    Dialect,
    sampling_fields,
)
from hotseat.providers.http import ProviderFailure, bearer, stream_json
from hotseat.providers.llama import FAILURES, Capabilities, LlamaServer, is_permanent
from hotseat.providers.remote import RemoteModel
from hotseat.providers.settings import OpenAISettings
from hotseat.providers.truncation import EMPTY_PROBE, REMEDY, Probe
from hotseat.wire.openai.client import ReplyReader, chat_body

_OPENAI_ITSELF = ("api.openai.com", ".openai.azure.com")
_OLLAMA_MODELS = "/api/ps"
_LM_STUDIO_MODELS = "/api/v1/models"


class OpenAIModel(RemoteModel):
    """The model `name` on an OpenAI-compatible server, such as llama-server, Ollama or vLLM.

    `base_url` usually ends in /v1. The key, if one is needed, is in the environment variable
    `api_key_env`. The `options` are `connect_timeout`, `start_timeout`, `stall_timeout` and
    `extra_body`.
    """

    _settings: OpenAISettings
    counts_exactly = False  # as of the last count

    def __init__(
        self,
        name: str,
        *,
        base_url: str,
        context: int,
        api_key_env: str | None = None,
        **options: Any,
    ) -> None:
        given = {"name": name, "base_url": base_url, "context": context, "api_key_env": api_key_env}
        super().__init__(validated(OpenAISettings, options | given | {"provider": "openai"}))
        self._llama = LlamaServer(self._settings)
        self._server = ServerIdentity(self._settings, self._llama)

    async def healthy(self) -> bool:
        """Whether the server answers and, if it has a /health route, is ready."""
        return await self._llama.healthy()

    async def count(self, request: Request) -> int:
        """The prompt's tokens: exact for text on a llama-server that answers, or else estimated."""
        outgoing = self._outgoing(request)
        llama = None if self._llama.backing_off else await self._llama.capabilities()
        exact = None
        if llama and not _has_images(outgoing):
            self._check_capabilities(outgoing, llama)
            body = partial(self._body, dialect=LLAMA_SERVER, attempt=RequestAttempt(set(), ()))
            exact = await self._llama.count(outgoing, body)
        self.counts_exactly = bool(exact)
        return exact or await super().count(request)

    async def _reply(
        self, request: Request, key: str, attempt: RequestAttempt
    ) -> AsyncGenerator[ModelEvent, None]:
        if llama := await self._llama.capabilities():
            self._check_capabilities(request, llama)
            if request.sampling.reasoning_effort and not llama.efforts:
                why = "its chat template takes no effort: use `reasoning_budget`"
                attempt.unhonoured["reasoning_effort"] = why
        dialect = LLAMA_SERVER if llama else await self._server.dialect()
        probe = partial(self._probe, key=key)
        if window := await self._server.window(probe):
            await self._truncation.check_prompt(request, window, probe)
            attempt.window = window
            if window < self.context:
                attempt.unhonoured["context"] = f"its window is {window:,} tokens: {REMEDY}"
        reader = ReplyReader()
        try:
            special = await self._llama.special_tokens(request)
            unescaper = special.unescaper(request, self._label)
            body = self._body(special.escape_request(request), dialect, attempt)
            async with aclosing(self._chunks(body, key)) as stream:
                async for chunk in stream:
                    for delta in reader.read(chunk):
                        for event in unescaper.read(delta):
                            yield event
        except ProviderFailure:
            self._llama.forget()
            raise
        message = reader.message
        if message.reasoning and (reader.wants_reasoning_back or dialect.reasoning_field):
            message = replace(message, provider_state=ProviderState(self._label))
        end = self._finished(message, reader.finish_reason, reader.usage, filtered=reader.filtered)
        for event in unescaper.read(end):
            yield event

    async def _probe(self, message: Message, key: str) -> int:
        """The size that the server reports for a prompt of one message, or 0."""
        body = {"model": self._settings.name} | chat_body(Request((message,)))
        body |= self._settings.extra_body | {"max_tokens": 1}
        reader = ReplyReader()
        async with aclosing(self._chunks(body, key)) as stream:
            async for chunk in stream:
                list(reader.read(chunk))
        return reader.usage.input_tokens

    def _chunks(self, body: Json, key: str) -> AsyncGenerator[Json, None]:
        body = {"stream": True, "stream_options": {"include_usage": True}} | body
        url = f"{self._settings.base_url}/chat/completions"
        return stream_json(url, bearer(key), body, self._settings.connect_timeout)

    def _check_capabilities(self, request: Request, llama: Capabilities) -> None:
        if request.involves_tools and not llama.tools:  # it would just ignore them
            raise ToolsUnsupportedError(
                f"the chat template of {self._label} has no format for tools: "
                'set `tool_call_mode` to "json", or leave it unset'
            )
        if _has_images(request) and not llama.images:
            raise UnsuitableModelError(
                f"{self._label} cannot be shown images: start its server with --mmproj"
            )

    def _body(self, request: Request, dialect: Dialect, attempt: RequestAttempt) -> Json:
        choice = request.tool_choice if request.tools else "auto"
        if choice != "auto" and not (dialect.tool_choice and attempt.sends("tool_choice", choice)):
            request = without_tool_choice(request)
        body: Json = {"model": self._settings.name}
        body |= chat_body(replace(request, sampling=Sampling()))
        for message in body["messages"]:
            if dialect is not LLAMA_SERVER:  # only chat templates need a result's name
                message.pop("name", None)
            # Under both names, since older versions of vLLM read only `reasoning_content`.
            if dialect.reasoning_field and "reasoning_content" in message:
                message[dialect.reasoning_field] = message["reasoning_content"]
        if request.grammar and dialect is LLAMA_SERVER:
            body["grammar"] = request.grammar
        body |= sampling_fields(request.sampling, dialect, attempt)
        return body | self._settings.extra_body


class ServerIdentity:
    """Finds which server other than llama-server an endpoint is, and the window that it has."""

    def __init__(self, settings: OpenAISettings, llama: LlamaServer) -> None:
        self._name = settings.name
        self._llama = llama
        host = urlsplit(settings.base_url).hostname or ""
        self._dialect = OPENAI if host.endswith(_OPENAI_ITSELF) else None
        self._reports_window = True

    async def dialect(self) -> Dialect:
        """The server's dialect. One that fails to answer is asked again for the next request."""
        if not self._dialect and self._llama.ruled_out:
            try:
                self._dialect = await self._identify()
            except FAILURES:
                return UNKNOWN
        return self._dialect or UNKNOWN

    async def window(self, probe: Probe) -> int | None:
        """The window that Ollama or LM Studio gives the model, which is loaded first if need be.

        Only the `probe` that loads it may raise.
        """
        if self._dialect is not OLLAMA and self._dialect is not LM_STUDIO:
            return None
        window = await self._loaded_window()
        if not window and self._reports_window:
            await probe(EMPTY_PROBE)
            window = await self._loaded_window()
        # An older server never reports it, and each probe would cost it its prompt cache.
        self._reports_window = bool(window)
        return window

    async def _loaded_window(self) -> int | None:
        """The window with which Ollama or LM Studio has the model loaded, if it has."""
        try:
            if self._dialect is OLLAMA:
                names = self._name.lower(), f"{self._name.lower()}:latest"
                models = await self._listed(_OLLAMA_MODELS, "models") or []
                loaded = [one for one in models if one["name"].lower() in names]
            else:
                models = await self._listed(_LM_STUDIO_MODELS, "models") or []
                instances = (one for model in models for one in model["loaded_instances"])
                loaded = [one["config"] for one in instances if one["id"] == self._name]
            return int(loaded[0]["context_length"])
        except FAILURES:
            return None

    async def _identify(self) -> Dialect:
        if await self._listed(_OLLAMA_MODELS, "models") is not None:
            return OLLAMA
        if await self._listed(_LM_STUDIO_MODELS, "models") is not None:
            return LM_STUDIO
        models = await self._listed("/v1/models", "data") or []
        owners = [one.get("owned_by") for one in models if isinstance(one, dict)]
        return VLLM if "vllm" in owners else UNKNOWN

    async def _listed(self, path: str, key: str) -> list[Any] | None:
        """The list under `key` at a route, or None if the server lacks the route.

        LM Studio answers an unknown route with status 200.
        """
        try:
            listed = (await self._llama.call(path))[key]
        except FAILURES as failure:
            if not is_permanent(failure):
                raise
            return None
        return listed if isinstance(listed, list) else None


def _has_images(request: Request) -> bool:
    return any(message.images for message in request.messages)
