"""`Compactor`: makes each request fit the context window.

A compaction changes the start of the prompt, so all of it must be prefilled again. To keep that
rare, one compaction frees half of the room that it can.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from math import inf
from typing import TypeVar

from hotseat.agents.context import RunContext, describe
from hotseat.agents.model_call import call_for_summary
from hotseat.agents.request import RequestBuilder
from hotseat.agents.result import Outcome
from hotseat.agents.retrieval import supply_passages
from hotseat.core.errors import ContextOverflowError, HotseatError, OutputError
from hotseat.core.events import FinishReason, HistoryCompacted, Manifest
from hotseat.core.model import Request, Sampling, ToolChoice
from hotseat.resilience.context_budget import ContextBudget
from hotseat.resilience.failover import is_transient
from hotseat.sessions.entries import CompactionPlan
from hotseat.sessions.window import Insertions, boundaries, drop_plans, elide_plans

T = TypeVar("T")

_LEAST_WORTH_FREEING = (
    1 / 8
)  # of the window: if a compaction can free no more, it is put off, and kept cheap
_SUMMARY = 1 / 12  # of the window
_LONGEST_SUMMARY = 8192  # tokens: services with large windows allow far shorter replies
_SUMMARY_REASONING = 256  # tokens, and at most a third of the summary's
_UNBOUNDED_REASONING = 8192  # tokens, and at most a third of the window
SUMMARY_PLACEHOLDER = "(The model would write one first.)"  # in a dry run
_SUMMARISE = (
    "Write a summary of the conversation so far, which will take its place. Keep what was asked, "
    "found, decided and changed, with exact names and numbers, and what is left to do."
)


class LimitReached(Exception):
    """Raised when summaries have used up a run's tokens."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Compactor:
    """Builds one run's requests, and compacts the history first when one would not fit.

    `limit` is checked before each request that follows a summary, and may end the run.
    """

    def __init__(
        self, builder: RequestBuilder, run_context: RunContext, limit: Callable[[], Outcome | None]
    ) -> None:
        self._limit = limit
        self._builder = builder
        self._agent = builder.agent
        self._run_context = run_context
        self._narrowed: int | None = None
        self._for_a_fallback = False
        self._refusal: tuple[int, ContextOverflowError] | None = None  # with our count of it
        self._overran_reasoning = False

    def narrow(self, error: HotseatError, counted: int) -> bool:
        """Shrink the window after a model has refused a request that was `counted` as fitting.

        Returns whether trying again can help.
        """
        overflow = error if isinstance(error, ContextOverflowError) else error.__cause__
        if not isinstance(overflow, ContextOverflowError):
            return False
        # The model's own count may be only as far as it got before the window was full.
        scaled = overflow.context * counted // max(overflow.tokens, 1)
        window = min(scaled, counted, overflow.context)
        narrower = 0 < window < (self._narrowed or inf)
        self._narrowed, self._for_a_fallback = window, overflow is not error
        self._refusal = counted, overflow
        return narrower and self._agent.settings.compaction != "none"

    def answered(self) -> None:
        """Note an answer. A window that a fallback narrowed ends here, since the first model may be
        back."""
        if self._for_a_fallback:
            self._narrowed = None

    async def next_request(self, choice: ToolChoice) -> tuple[Request, Manifest]:
        """Build the next request, after a compaction if it needs one."""
        builder, compacted = self._builder, False
        while True:
            await builder.log_world_changes()
            await supply_passages(self._agent, self._run_context)
            plan = self._run_context.conversation.history.compacted
            request = builder.request(plan, insertions := await builder.insertions(plan), choice)
            tokens = await builder.count(request)
            budget = self._agent.context_budget(
                self._run_context.constraints.max_context, self._narrowed
            )
            try:
                is_crowded = tokens + budget.wanted > budget.window and not compacted
                if is_crowded and await self._compact(plan, tokens, budget):
                    self._check_limits()
                    compacted = True  # facts that it has left out are now told again
                    continue
                budget.check(tokens)
            except ContextOverflowError:
                if self._narrowed and self._refusal and self._refusal[0] == tokens:
                    raise self._refusal[1] from None  # it has the model's own numbers
                most = self._agent.max_context(self._run_context.constraints.max_context) or inf
                bound = self._narrowed or tokens + budget.least > most
                if bound or not self._agent.fallbacks:  # or else one of them may have room
                    raise
            return request, await builder.manifest(plan, insertions, tokens)

    async def _compact(self, plan: CompactionPlan, tokens: int, budget: ContextBudget) -> bool:
        """Log the mildest plan that frees enough room, and return whether there was one."""
        strategy, history = (
            self._agent.settings.compaction,
            self._run_context.conversation.history,
        )
        if strategy == "none":
            return False
        summary = 0
        if strategy in ("auto", "summarise"):
            summary = min(int(budget.window * _SUMMARY), _LONGEST_SUMMARY)
        room = budget.window - budget.wanted
        options = drop_plans(history, plan, first=strategy != "sliding_window", unfinished=True)
        if not options or await self._tokens(options[-1]) + summary > room:
            options = drop_plans(history, plan, first=False, unfinished=False)
        budget.check(least_left := await self._tokens(options[-1]) if options else tokens)
        if room - least_left < budget.window * _LEAST_WORTH_FREEING:
            if tokens + budget.least <= budget.window:
                return False
            if tokens - least_left <= budget.window / 2:
                summary = 0
        goal = (least_left + max(room, least_left)) // 2
        milder = elide_plans(history, plan) if strategy == "auto" else []
        new = await _first_within(milder, goal, self._tokens)
        if not new:
            if least_left >= tokens:
                return False
            new = await _first_within(options, goal - summary, self._tokens) or options[-1]
            if (
                summary := min(summary, budget.window - budget.least - await self._tokens(new) - 16)
            ) > 0:
                new = await self._add_summary(plan, new, summary, budget)
        await self._run_context.commit(new)
        left_out, summarised = new.start - len(new.pinned), new.summary != plan.summary
        self._run_context.emit(
            HistoryCompacted(tokens, await self._tokens(new), left_out, summarised)
        )
        return True

    async def _tokens(self, plan: CompactionPlan) -> int:
        insertions = await self._builder.insertions(plan)
        return await self._builder.count(self._builder.request(plan, insertions))

    async def _add_summary(
        self, old: CompactionPlan, new: CompactionPlan, length: int, budget: ContextBudget
    ) -> CompactionPlan:
        """Add to the new plan a summary of what it leaves out.

        The summary is written from the results themselves, not from pointers to them. If they do
        not fit one request, each request adds the next stretch to the summary so far. If the model
        will not write one, `auto` goes on without, but an outage still fails the run.
        """
        if self._run_context.dry_run:
            return replace(new, summary=SUMMARY_PLACEHOLDER)
        done = old
        while done.start < new.start:
            self._check_limits()
            try:
                end, summary = await self._summarise_next(done, new.start, length, budget)
            except Exception as error:
                if self._agent.settings.compaction == "summarise" or is_transient(error):
                    raise
                self._run_context.warn(
                    f"old messages are left out without a summary: {describe(error)}"
                )
                break
            pinned = tuple(at for at in new.pinned if at < end)
            done = replace(done, start=end, pinned=pinned, summary=summary)
        return replace(new, summary=done.summary)

    async def _summarise_next(
        self, done: CompactionPlan, limit: int, length: int, budget: ContextBudget
    ) -> tuple[int, str]:
        """Summarise the longest stretch that fits one request. Return its end, and the summary."""
        builder, source = self._builder, replace(done, shrunk=0)
        allowed = length
        if self._overran_reasoning:
            allowed += min(budget.window // 3, _UNBOUNDED_REASONING)
        sampling = self._summary_sampling(allowed)

        def request(end: int) -> Request:
            return builder.request_for_summary(source, end, _SUMMARISE, sampling)

        def measure(end: int) -> Awaitable[int]:
            return builder.count(request(end))

        ends = [
            at
            for at in boundaries(self._run_context.conversation.history, done.start)
            if at <= limit
        ]
        if not (end := await _first_within(ends[::-1], budget.window - allowed, measure)):
            self._run_context.warn(
                f"message {done.start} is too long to summarise, and is left out"
            )
            return ends[0], done.summary
        # With the answer that follows, the request is the conversation's next turn. Without it, the
        # last question is added to, and a model that cannot rewind reads that again.
        following = self._run_context.conversation.history.messages()[end : end + 1]
        answered = any(m.role == "assistant" and not m.calls for m in following)
        shown = end + 1 if answered and await measure(end + 1) <= budget.window - allowed else end
        manifest = await builder.manifest(source, Insertions({}), await measure(shown))
        reply = await call_for_summary(builder, request(shown), manifest, self._run_context)
        if reply.finish_reason is FinishReason.LOOP:
            raise OutputError("the model's summary of the conversation kept repeating itself")
        summary = reply.message.content.strip()
        cut = reply.finish_reason is FinishReason.LENGTH
        if cut and not self._overran_reasoning and await builder.size(summary) < length / 2:
            self._overran_reasoning = True  # not every model can be held to a reasoning budget
            self._check_limits()
            return await self._summarise_next(done, limit, length, budget)
        while allowed > length and summary and (size := await builder.size(summary)) > length:
            summary = summary[: len(summary) * length // size]
        if not summary:
            raise OutputError("the model's summary of the conversation was empty")
        return end, summary

    def _summary_sampling(self, max_tokens: int) -> Sampling:
        """The sampling settings for a summary.

        The agent's `thinking` and effort are kept if possible: many templates write them at the
        start of the prompt, so a change would have all of it prefilled again.
        """
        reasoning = max(min(max_tokens // 3, _SUMMARY_REASONING), 1)
        changes = {"max_tokens": max_tokens, "reasoning_budget": reasoning, "stop": None}
        if self._overran_reasoning:
            changes["thinking"] = False
        return self._agent.sampling.model_copy(update=changes)

    def _check_limits(self) -> None:
        if outcome := self._limit():
            raise LimitReached(outcome)


async def _first_within(
    options: Sequence[T], goal: int, measure: Callable[[T], Awaitable[int]]
) -> T | None:
    """Find, by bisection, the first of ever smaller options that measures at most the goal."""
    low, high = 0, len(options)
    while low < high:
        middle = (low + high) // 2
        fits = await measure(options[middle]) <= goal
        low, high = (low, middle) if fits else (middle + 1, high)
    return options[low] if low < len(options) else None
