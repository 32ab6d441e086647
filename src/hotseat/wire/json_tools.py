"""Lets any model call tools."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

from hotseat.core.errors import ToolsUnsupportedError
from hotseat.core.events import FinishReason, ModelEvent, ModelFinished, TextDelta
from hotseat.core.model import Model, Request
from hotseat.wire.json_calls import JsonReplyReader, without_tools


@dataclass(frozen=True)
class JsonTools:
    """A `Model` that has another call tools through a prompt and a JSON schema.

    As a `fallback`, it does so only when the other refuses a request for having tools.
    """

    model: Model
    fallback: bool = False

    @property
    def context(self) -> int:
        return self.model.context

    async def count(self, request: Request) -> int:
        if self._tries_natively(request):
            with suppress(ToolsUnsupportedError):
                return await self.model.count(request)
        return await self.model.count(without_tools(request))

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        if self._tries_natively(request):
            with suppress(ToolsUnsupportedError):
                async with aclosing(self.model.stream(request)) as events:
                    async for event in events:
                        yield event
                return
        reader = JsonReplyReader(structured=request.schema is not None)
        async with aclosing(self.model.stream(without_tools(request))) as events:
            async for event in events:
                match event:
                    case TextDelta(text):
                        for delta in reader.read(text):
                            yield delta
                    case ModelFinished(reply, reason):
                        message, rest = reader.finish(reply, cut=reason is FinishReason.LENGTH)
                        if rest:
                            yield TextDelta(rest)
                        yield replace(event, message=message)
                    case _:
                        yield event

    def _tries_natively(self, request: Request) -> bool:
        return self.fallback or not request.involves_tools
