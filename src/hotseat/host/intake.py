"""Turns a request into the exact tokens that the engine will see."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from hotseat.core.errors import (
    ContextOverflowError,
    EngineError,
    InputError,
    ToolsUnsupportedError,
    UnsuitableModelError,
)
from hotseat.core.events import ModelEvent
from hotseat.core.messages import check_unbound
from hotseat.core.model import Request
from hotseat.engine.supervisor import Supervisor
from hotseat.host.entries import Prompt, Tokens, common_prefix, pack
from hotseat.host.job import Job
from hotseat.host.spelling import Spellings


class Intake:
    def __init__(
        self,
        supervisor: Supervisor,
        spellings: Spellings,
        fingerprint: str,
        context: int,
        calls_tools: bool,
    ) -> None:
        self._supervisor = supervisor
        self._spellings = spellings
        self._fingerprint = fingerprint
        self._context = context
        self._calls_tools = calls_tools
        self._counted: deque[tuple[Request, Tokens]] = deque(maxlen=16)
        self._at_once = asyncio.Semaphore(4)  # the engine needs its other threads for replies

    async def job(self, request: Request, emit: Callable[[ModelEvent], object]) -> Job:
        """Prepare a request, provided that it leaves room for a reply."""
        characters = sum(len(message.content) for message in request.messages)
        if (fewest := characters // max(self._spellings.longest_token, 1)) >= self._context:
            raise ContextOverflowError(fewest, self._context, exact=False)  # too long to count
        escaped = self._escaped(request)
        tokens = self._just_counted(escaped) or await self._tokenize(escaped)
        prompt = Prompt(request.tenant, self._fingerprint, tokens)
        if (room := self._context - len(prompt)) <= 0:
            raise ContextOverflowError(len(prompt), self._context)
        # The engine rounds a slot up, and would let a reply run past the context that was set.
        limit = {"max_tokens": min(request.sampling.max_tokens or room, room)}
        outgoing = replace(escaped, sampling=request.sampling.model_copy(update=limit))
        return Job(outgoing, prompt, await self._breakpoints(request, prompt), emit)

    async def count(self, request: Request) -> int:
        """A request that is counted is usually sent next, so its tokens are kept for that once."""
        escaped = self._escaped(request)
        self._counted.append((escaped, tokens := await self._tokenize(escaped)))
        return len(tokens)

    async def tokens(self, request: Request) -> Tokens:
        return await self._tokenize(self._escaped(request))

    def _just_counted(self, escaped: Request) -> "Tokens | None":
        for counted in reversed(self._counted):
            if counted[0] == escaped:
                self._counted.remove(counted)
                return counted[1]
        return None

    def _escaped(self, request: Request) -> Request:
        if any(message.images for message in request.messages):
            raise UnsuitableModelError(
                "a local model cannot be shown images: use a remote model that can, or attach text"
            )
        check_unbound(request.messages)
        if request.involves_tools and not self._calls_tools:  # the engine would just ignore them
            raise ToolsUnsupportedError(
                "this model's chat template has no format for tools: "
                'set `tool_call_mode` to "json", or leave it unset'
            )
        return self._spellings.as_text(request)

    async def _tokenize(self, escaped: Request) -> Tokens:
        if not escaped.messages:
            raise InputError("a request needs at least one message")
        async with self._at_once:
            engine = await self._supervisor.engine()
            try:
                return pack(await engine.client.prompt_tokens(escaped))
            except EngineError:
                if not await engine.has_died():
                    raise
            return pack(await (await self._supervisor.engine()).client.prompt_tokens(escaped))

    async def _breakpoints(self, request: Request, prompt: Prompt) -> tuple[int, ...]:
        """Where the last message's breakpoints fall among the tokens. Earlier ones have passed."""
        *history, last = request.messages
        # Other conversations are likely to have the same system message and tools.
        opens = all(message.role == "system" for message in history)
        after_system = [0] if opens and (history or request.tools) else []
        points = []
        for offset in (*after_system, *last.breakpoints):
            opening = (*history, replace(last, content=last.content[:offset]))
            tokens = await self.tokens(replace(request, messages=opening))
            points.append(common_prefix(tokens, prompt.tokens))
        return tuple(points)
