"""`ModelAdapter`: puts a request to a model in a form that it takes, and repairs its reply."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, aclosing, nullcontext, suppress
from dataclasses import dataclass
from typing import Literal

from hotseat.core.errors import ToolsUnsupportedError
from hotseat.core.events import (
    Delta,
    FinishReason,
    ModelEvent,
    ModelFinished,
    PromptProgress,
    ReasoningDelta,
    TextDelta,
    Usage,
)
from hotseat.core.messages import Message
from hotseat.core.model import Model, ModelInfo, ModelWrapper, Request
from hotseat.wire.json_tools import without_tools
from hotseat.wire.repair import ReplyRepairer
from hotseat.wire.repetition import RepetitionDetector

ToolCallMode = Literal["auto", "native", "json"]


@dataclass(frozen=True)
class ModelAdapter(ModelWrapper):
    """A wrapper that lets any model call tools, repairs its slips, and stops it if it loops.

    In `auto` mode, tools are described in the prompt only if the model refuses a request for having
    them.
    """

    model: Model
    mode: ToolCallMode = "auto"

    @property
    def context(self) -> int:
        return self.model.context

    async def count(self, request: Request) -> int:
        if self._tries_natively(request):
            with self._falling_back():
                return await self.model.count(request)
        return await self.model.count(await self._without_tools(request))

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        if self._tries_natively(request):
            with self._falling_back():
                async with aclosing(self._reply(request, prompted=False)) as events:
                    async for event in events:
                        yield event
                return
        async with aclosing(self._reply(request, prompted=True)) as events:
            async for event in events:
                yield event

    async def _without_tools(self, request: Request) -> Request:
        info = ModelInfo.of(self.model)
        if info.is_tiny is None:  # a count loads it
            await self.model.count(Request((Message("user", "."),)))
        return without_tools(request, is_tiny=bool(info.is_tiny))

    def _tries_natively(self, request: Request) -> bool:
        return self.mode != "json" or not request.involves_tools

    def _falling_back(self) -> AbstractContextManager[None]:
        return nullcontext() if self.mode == "native" else suppress(ToolsUnsupportedError)

    async def _reply(self, request: Request, *, prompted: bool) -> AsyncGenerator[ModelEvent, None]:
        repairer = ReplyRepairer(request, prompted=prompted)
        stream = self.model.stream(await self._without_tools(request) if prompted else request)
        async with aclosing(
            stream if request.sampling.ignore_eos else _until_loop(stream)
        ) as events:
            async for event in events:
                if isinstance(event, Delta):
                    for delta in repairer.read(event):
                        yield delta
                elif not isinstance(event, ModelFinished):
                    yield event
                elif repairer.may_be_slow(event):
                    for last in await asyncio.to_thread(repairer.finish, event):
                        yield last
                else:
                    for last in repairer.finish(event):
                        yield last


async def _until_loop(stream: AsyncGenerator[ModelEvent, None]) -> AsyncGenerator[ModelEvent, None]:
    """Yield a reply's events. If it loops, cancel it and end it as `loop`, with its text so far."""
    detector, usage = RepetitionDetector(), Usage()
    text, reasoning = list[str](), list[str]()
    async with aclosing(stream):
        async for event in stream:
            yield event
            match event:
                case PromptProgress(total, cached, processed):
                    usage = Usage(total, cached, evaluated_tokens=processed - cached)
                case TextDelta():
                    text.append(event.text)
                case ReasoningDelta():
                    reasoning.append(event.text)
            if isinstance(event, Delta) and detector.loops(event):
                break
        else:
            return
    reply = Message("assistant", "".join(text), "".join(reasoning))
    yield ModelFinished(reply, FinishReason.LOOP, usage)
