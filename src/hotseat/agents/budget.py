"""Makes a request fit its window. A compaction costs a re-read, so it frees half of the room."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from math import inf

from hotseat.agents.assembly import Assembly
from hotseat.agents.reply import ask_aside
from hotseat.agents.scope import Scope, describe
from hotseat.core.errors import ContextOverflowError, HotseatError, OutputError
from hotseat.core.events import HistoryCompacted, Manifest
from hotseat.core.model import Request, ToolChoice
from hotseat.resilience.fit import Fit
from hotseat.resilience.route import is_transient
from hotseat.sessions.entries import Compacted
from hotseat.sessions.window import Extras, cuts, shrinkings

log = logging.getLogger(__name__)

_CRAMPED = 1 / 8  # of the window: if a compaction can free no more, it is put off, and kept cheap
_SUMMARY = 1 / 12  # of the window
_SUMMARISE = (
    "Write a summary of the conversation so far, which will take its place. Keep what was asked, "
    "found, decided and changed, with exact names and numbers, and what is left to do."
)

_Measure = Callable[[Compacted], Awaitable[int]]


class Budget:
    def __init__(self, assembly: Assembly, scope: Scope) -> None:
        self._assembly = assembly
        self._agent = assembly.agent
        self._scope = scope
        self._narrowed: int | None = None
        self._for_a_fallback = False

    def narrow(self, error: HotseatError, counted: int) -> bool:
        """Heed a model that refused what was `counted` as fitting. False if that cannot help."""
        overflow = error if isinstance(error, ContextOverflowError) else error.__cause__
        if not isinstance(overflow, ContextOverflowError):
            return False
        window = min(overflow.context * counted // max(overflow.tokens, 1), counted)
        narrower = 0 < window < (self._narrowed or inf)
        self._narrowed, self._for_a_fallback = window, overflow is not error
        return narrower and self._agent.settings.compaction != "none"

    def answered(self) -> None:
        """A fallback's window holds for one request, since the first model may be back."""
        if self._for_a_fallback:
            self._narrowed = None

    async def fitted(self, choice: ToolChoice) -> tuple[Request, Manifest]:
        """The next request, after a compaction if it needs one."""
        assembly, compacted = self._assembly, False
        while True:
            await assembly.tell_news()
            plan = assembly.session.log.history.compacted
            request = assembly.request(plan, extras := await assembly.extras(plan), choice)
            tokens = await assembly.count(request)
            fit = self._scope.terms.fit(self._agent, self._narrowed)
            try:
                crowded = tokens + fit.wanted > fit.window and not compacted
                if crowded and await self._compact(plan, tokens, fit):
                    compacted = True  # facts that it has left out are now told again
                    continue
                fit.check(tokens)
            except ContextOverflowError:
                most = self._scope.terms.bound(self._agent) or inf
                bound = self._narrowed or tokens + fit.least > most
                if bound or not self._agent.fallbacks:  # or else one of them may have room
                    raise
            return request, await assembly.manifest(plan, extras, tokens)

    async def _compact(self, plan: Compacted, tokens: int, fit: Fit) -> bool:
        strategy, history = self._agent.settings.compaction, self._assembly.session.log.history
        if strategy == "none":
            return False
        summary = int(fit.window * _SUMMARY) if strategy in ("auto", "summarise") else 0
        room = fit.window - fit.wanted
        options = cuts(history, plan, first=strategy != "sliding_window", unfinished=True)
        if not options or await self._tokens(options[-1]) + summary > room:
            options = cuts(history, plan, first=False, unfinished=False)
        fit.check(floor := await self._tokens(options[-1]) if options else tokens)
        if room - floor < fit.window * _CRAMPED:
            if tokens + fit.least <= fit.window:
                return False
            summary *= tokens - floor > fit.window / 2
        goal = (floor + max(room, floor)) // 2
        new = await self._mildest(shrinkings(history, plan), goal) if strategy == "auto" else None
        if not new:
            if floor >= tokens:
                return False
            new = await self._mildest(options, goal - summary) or options[-1]
            if (summary := min(summary, fit.window - fit.least - await self._tokens(new) - 16)) > 0:
                new = await self._summarised(plan, new, summary, fit)
        await self._assembly.session.commit(new)
        left_out, summarised = new.start - len(new.pinned), new.summary != plan.summary
        self._scope.emit(HistoryCompacted(tokens, await self._tokens(new), left_out, summarised))
        return True

    async def _mildest(
        self, plans: Sequence[Compacted], goal: int, measure: _Measure | None = None
    ) -> Compacted | None:
        """The first that meets the goal. Each leaves less than the one before."""
        low, high = 0, len(plans)
        while low < high:
            middle = (low + high) // 2
            fits = await (measure or self._tokens)(plans[middle]) <= goal
            low, high = (low, middle) if fits else (middle + 1, high)
        return plans[low] if low < len(plans) else None

    async def _tokens(self, plan: Compacted) -> int:
        extras = await self._assembly.extras(plan)
        return await self._assembly.count(self._assembly.request(plan, extras))

    async def _summarised(self, old: Compacted, new: Compacted, length: int, fit: Fit) -> Compacted:
        """If the model will not write one, `auto` goes on without. An outage is no reason to."""
        if self._scope.previews is not None:
            return replace(new, summary="(The model would write one first.)")

        def request(plan: Compacted) -> Request:
            return self._assembly.request_for_summary(plan, new.start, _SUMMARISE, length)

        def measure(plan: Compacted) -> Awaitable[int]:
            return self._assembly.count(request(plan))

        # On a smaller window than before, not even what is to be summarised may fit.
        less = cuts(self._assembly.session.log.history, old, first=False, unfinished=False)
        sources = [old, *(plan for plan in less if plan.start < new.start)]
        if not (source := await self._mildest(sources, fit.window - length, measure)):
            return new
        try:
            manifest = await self._assembly.manifest(source, Extras({}), await measure(source))
            reply = await ask_aside(self._assembly, request(source), manifest, self._scope)
            if not (summary := reply.content.strip()):
                raise OutputError("the model's summary of the conversation was empty")
        except Exception as error:
            if self._agent.settings.compaction == "summarise" or is_transient(error):
                raise
            log.warning("old messages are left out without a summary: %s", describe(error))
            return new
        return replace(new, summary=summary)
