"""Makes a request fit its window. A compaction costs a re-read, so it frees half of the room."""

import logging
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from hotseat.agents.assembly import Assembly
from hotseat.agents.scope import Scope, describe, reason_for
from hotseat.core.errors import ContextOverflowError, HotseatError, OutputError
from hotseat.core.events import HistoryCompacted, Manifest, ModelFinished, ModelStarted, Setback
from hotseat.core.messages import Message
from hotseat.core.model import Request, ToolChoice
from hotseat.sessions.entries import Compacted
from hotseat.sessions.window import cuts, shrinkings

log = logging.getLogger(__name__)

_MARGIN = 0.1  # of the window, where tokens are only estimated
_SUMMARY = 1 / 12  # of the window
_SUMMARISE = (
    "Write a summary of the conversation so far, which will take its place. Keep what was asked, "
    "found, decided and changed, with exact names and numbers, and what is left to do."
)


class Budget:
    def __init__(self, assembly: Assembly, scope: Scope) -> None:
        self._assembly = assembly
        self._agent = assembly.agent
        self._scope = scope
        self._narrowed: int | None = None

    def narrow(self, error: HotseatError, counted: int) -> bool:
        """Heed a model that refused what was `counted` as fitting. False if that cannot help."""
        overflow = error if isinstance(error, ContextOverflowError) else error.__cause__
        if not isinstance(overflow, ContextOverflowError):
            return False
        window = min(overflow.context * counted // max(overflow.tokens, 1), counted)
        helps = self._agent.settings.compaction != "none" and 0 < window < (
            self._narrowed or 1 << 62
        )
        self._narrowed = window
        return helps

    async def fitted(self, choice: ToolChoice) -> tuple[Request, Manifest]:
        """The next request, after a compaction if it needs one."""
        assembly, compacted = self._assembly, False
        while True:
            await assembly.tell_news()
            plan = assembly.session.log.history.compacted
            request = await assembly.request(plan, choice)
            tokens = await assembly.count(request)
            window, wanted, least = self._room()
            try:
                if tokens + wanted > window and not compacted and await self._compact(plan, tokens):
                    compacted = True  # facts that it has left out are now told again
                    continue
                if tokens + least > window:
                    raise self._overflow(tokens)
            except ContextOverflowError:
                if self._narrowed or not self._agent.fallbacks:  # or else one of them may have room
                    raise
            return request, await assembly.manifest(plan, tokens)

    def _room(self) -> tuple[int, int, int]:
        """The window; the room that a reply should have; and the least with which it is tried."""
        window = self._agent.caller.context
        window = (
            window
            if self._agent.caller.destination().counts_exactly
            else int(window * (1 - _MARGIN))
        )
        window = min(window, self._narrowed or window)
        if limit := self._agent.sampling.max_tokens:
            return window, min(limit, window // 2), min(limit, window // 2)
        return window, min(window // 8, 4096), min(window // 32, 256)

    def _overflow(self, tokens: int) -> ContextOverflowError:
        window, _, least = self._room()
        return ContextOverflowError(
            tokens, window, exact=self._agent.caller.destination().counts_exactly, reply=least
        )

    async def _compact(self, plan: Compacted, tokens: int) -> bool:
        strategy, history = self._agent.settings.compaction, self._assembly.session.log.history
        if strategy == "none":
            return False
        window, wanted, least = self._room()
        summary = int(window * _SUMMARY) if strategy in ("auto", "summarise") else 0
        options = cuts(history, plan, keep_first=strategy != "sliding_window")
        if options and await self._tokens(options[-1]) + summary + wanted > window:
            options = cuts(history, plan, keep_first=False)
        floor = await self._tokens(options[-1]) if options else tokens
        if floor + least > window:
            raise self._overflow(floor)
        goal = (floor + max(window - wanted, floor)) // 2
        new = await self._mildest(shrinkings(history, plan), goal) if strategy == "auto" else None
        if not new:
            if not options or floor >= tokens:
                return False
            new = await self._mildest(options, goal - summary) or options[-1]
            if summary := min(summary, window - least - await self._tokens(new) - 16):
                new = await self._summarised(plan, new, summary) if summary > 0 else new
        await self._assembly.session.commit(new)
        left_out, summarised = new.start - len(new.pinned), new.summary != plan.summary
        self._scope.emit(HistoryCompacted(tokens, await self._tokens(new), left_out, summarised))
        return True

    async def _mildest(self, plans: Sequence[Compacted], goal: int) -> Compacted | None:
        """The first that meets the goal. Each leaves less than the one before."""
        low, high = 0, len(plans)
        while low < high:
            middle = (low + high) // 2
            fits = await self._tokens(plans[middle]) <= goal
            low, high = (low, middle) if fits else (middle + 1, high)
        return plans[low] if low < len(plans) else None

    async def _tokens(self, plan: Compacted) -> int:
        return await self._assembly.count(await self._assembly.request(plan))

    async def _summarised(self, old: Compacted, new: Compacted, tokens: int) -> Compacted:
        """If no summary can be had, `auto` goes on without, and `summarise` fails the turn."""
        if self._scope.previews is not None:
            return replace(new, summary="(The model would write one first.)")
        request = self._assembly.request_for_summary(old, new.start, _SUMMARISE, tokens)
        try:
            if not (summary := (await self._reply(request)).content.strip()):
                raise OutputError("the model's summary of the conversation was empty")
        except Exception as error:
            if self._agent.settings.compaction == "summarise":
                raise
            log.warning("old messages are left out without a summary: %s", describe(error))
            return new
        return replace(new, summary=summary)

    async def _reply(self, request: Request) -> Message:
        """It counts as one of the run's model calls, but its text is no answer, and is not sent."""
        self._scope.emit(ModelStarted())
        finished = ModelFinished(Message("assistant", ""))
        try:
            async with aclosing(self._agent.caller.stream(request)) as events:
                async for event in events:
                    if isinstance(event, ModelFinished):
                        finished = event
                    elif isinstance(event, Setback):
                        self._scope.emit(replace(event, discard=False))
        except BaseException as error:
            finished = replace(finished, finish_reason=reason_for(error))
            raise
        finally:
            self._scope.emit(finished)
        return finished.message
