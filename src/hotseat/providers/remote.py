"""What is the same for every remote model: timeouts, errors, and what may be sent and kept."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from hotseat.core.errors import InputError, ProviderError, ToolsUnsupportedError
from hotseat.core.events import (
    CacheReport,
    CacheSource,
    FinishReason,
    ModelEvent,
    ModelFinished,
    Usage,
)
from hotseat.core.messages import Message, check_unbound
from hotseat.core.model import Request
from hotseat.providers.estimate import estimate
from hotseat.providers.faults import Fault
from hotseat.providers.keys import Censor, read_key
from hotseat.providers.names import with_real_names, with_safe_names
from hotseat.providers.settings import RemoteSettings

# What reading JSON of the wrong shape raises.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class RemoteModel(ABC):
    """A `Model` behind an API. Any thread or event loop may use it, and it needs no closing."""

    def __init__(self, settings: RemoteSettings) -> None:
        self._settings = settings
        # Stored with provider state, to tell whose it is.
        where = f" at {settings.base_url}" if settings.base_url else ""
        self._label = f"{settings.provider}:{settings.name}{where}"
        self._refusal_of_tools = ""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._label}>"

    @property
    def name(self) -> str:
        """What events and errors call it."""
        return self._label

    @property
    def context(self) -> int:
        """The most tokens that a prompt and its reply may take together."""
        return self._settings.context

    async def count(self, request: Request) -> int:
        """An estimate of the prompt's tokens, which errs high. It sends nothing."""
        return estimate(self._outgoing(request))

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """Yield the reply and then one `ModelFinished`. Closing the stream hangs up."""
        check_unbound(request.messages, self._label)
        key = read_key(self._settings.api_key_env)
        censor, limit = Censor(key), "start_timeout"
        try:
            async with aclosing(self._reply(self._outgoing(request), key)) as events:
                while event := await self._next(events, limit):
                    limit = "stall_timeout"
                    for ready in censor.release(with_real_names(event, request)):
                        yield ready
            return
        except Fault as fault:
            error = fault.explained(self._label, key, self.context)
        except MALFORMED as fault:
            why = f"{self._label} sent a reply that cannot be read ({type(fault).__name__})"
            error = ProviderError(why, transient=True)
        if isinstance(error, ToolsUnsupportedError):
            self._refusal_of_tools = str(error)
        raise error  # out here, so that the original and any key in it are not chained to it

    @abstractmethod
    def _reply(self, request: Request, key: str) -> AsyncGenerator[ModelEvent, None]:
        """Only progress may be yielded. Whatever the provider says of a failure is a `Fault`."""

    async def _next(
        self, events: AsyncGenerator[ModelEvent, None], limit: str
    ) -> ModelEvent | None:
        seconds = getattr(self._settings, limit)
        try:
            async with asyncio.timeout(seconds):
                return await anext(events, None)
        except TimeoutError:
            pass
        raise Fault(f"it wrote nothing for {seconds:g} s: if it is only slow, raise `{limit}`")

    def _outgoing(self, request: Request) -> Request:
        def own(message: Message) -> Message:
            state = message.provider_state
            foreign = state.provider != self._label if state else message.reasoning
            return replace(message, reasoning="", provider_state=None) if foreign else message

        if request.involves_tools and self._refusal_of_tools:
            raise ToolsUnsupportedError(self._refusal_of_tools)
        return with_safe_names(replace(request, messages=tuple(map(own, request.messages))))

    def _finished(
        self, message: Message, reason: FinishReason | None, usage: Usage, *, filtered: bool
    ) -> ModelFinished:
        if reason is None:
            raise Fault("its stream ended in the middle of the reply")
        if filtered:
            raise InputError(f"the content filter of {self._label} stopped the reply: rephrase it")
        source = CacheSource.PROVIDER if usage.cached_tokens else CacheSource.NONE
        return ModelFinished(message, reason, usage, CacheReport(source))
