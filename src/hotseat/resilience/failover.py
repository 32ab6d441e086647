"""Retries of a failing model, and failover to the next one."""

import asyncio
import logging
import random
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from hotseat.core.errors import (
    ContextOverflowError,
    DownloadError,
    EngineError,
    HotseatError,
    InputError,
    ProviderError,
    UnsuitableModelError,
)
from hotseat.core.events import (
    Delta,
    ModelEvent,
    ModelFinished,
    ModelRetried,
    ModelSwitched,
    PromptProgress,
    RetryEvent,
    Usage,
)
from hotseat.core.model import Model, ModelInfo, Request
from hotseat.resilience.breaker import BREAKERS, ModelBreakers, ModelHealth
from hotseat.resilience.context_budget import ContextBudget
from hotseat.resilience.settings import ResilienceSettings

# Another attempt or another model may get past these. Any other error ends the call.
RECOVERABLE = (ProviderError, EngineError, DownloadError, InputError)
_MODEL_SPECIFIC = (ContextOverflowError, UnsuitableModelError)

_MAX_WAIT_WITH_FALLBACK = (
    10  # the longest Retry-After, in seconds, that is preferred to a healthy fallback
)
_MAX_WAIT = 60
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Destination:
    """One of the models that a `Failover` can call, with its circuit breakers."""

    model: Model
    health: ModelHealth
    earlier: Sequence[Model]  # those that come before it

    @property
    def name(self) -> str:
        """The model's name, numbered if an earlier one shares it, to keep events unambiguous."""
        name = ModelInfo.of(self.model).name
        namesakes = sum(ModelInfo.of(model).name == name for model in self.earlier)
        return f"{name} #{namesakes + 1}" if namesakes else name

    @property
    def counts_exactly(self) -> bool:
        return ModelInfo.of(self.model).counts_exactly


class Failover:
    """A `Model` that retries the first of `models`, and then turns to the others in order.

    It must be the outermost wrapper: one that parses a reply would not know to start over.
    """

    def __init__(
        self,
        models: Sequence[Model],
        settings: ResilienceSettings,
        breakers: ModelBreakers = BREAKERS,
    ) -> None:
        self._destinations = [
            Destination(model, breakers.health(model), models[:at])
            for at, model in enumerate(models)
        ]
        self.primary = models[0]
        self._settings = settings
        self._latest = self._destinations[0]

    @property
    def context(self) -> int:
        """The window of the model that last counted or answered, at first the primary's."""
        return self._latest.model.context

    def destination(self, name: str | None = None) -> Destination:
        """The destination of that name, or else the one that last counted or answered."""
        return next((one for one in self._destinations if one.name == name), self._latest)

    async def count(self, request: Request) -> int:
        # A count may be an estimate that sends nothing, so it is no proof of health.
        route = self._route(request, probes=False)
        while True:
            try:
                tokens = await route.current.model.count(request)
            except RECOVERABLE as error:
                retry = route.failed(error)
                log.warning("%s could not count a prompt: %s", retry.model, retry.cause)
                await _wait_for_retry(retry)
            else:
                self._latest = route.current
                return tokens

    async def stream(self, request: Request) -> AsyncGenerator[ModelEvent, None]:
        """Yield the reply, with an event for each retry or switch.

        The tokens that failed attempts prefilled are added to the reply's `evaluated_tokens`.
        """
        route, wasted = self._route(request, probes=True), Usage()
        if initial_switch := route.initial_switch:
            yield initial_switch
        while True:
            finished, began, prefilled = None, False, 0
            try:
                if len(self._destinations) > 1:  # the request may have been fitted to another
                    await _check_fit(route.current, request)
                async with aclosing(route.current.model.stream(request)) as events:
                    async for event in events:
                        if isinstance(event, ModelFinished):
                            finished = event  # held back, since nothing may follow it
                            continue
                        if isinstance(event, PromptProgress):
                            prefilled = event.processed - event.cached
                        began = began or isinstance(event, Delta)
                        yield event
                break
            except RECOVERABLE as error:
                retry = route.failed(error)
            wasted += Usage(evaluated_tokens=prefilled)
            yield replace(retry, discard=began)
            await _wait_for_retry(retry)
        if finished:
            route.answered()
            self._latest = route.current
            yield replace(finished, usage=finished.usage + wasted)

    def _route(self, request: Request, *, probes: bool) -> "Route":
        key = self._settings.scope_key(request)
        return Route(self._destinations, key, self._settings, probes=probes)


class Route:
    """The retry and failover decisions for one call.

    It visits each destination at most once: the healthy ones in order, and then the others. A
    breaker is consulted only on arrival, so a call keeps its retries when its own failures open
    one. If every breaker is open, the model is still tried once, without retries. Only a call that
    `probes` can show that a model has recovered.
    """

    def __init__(
        self,
        destinations: Sequence[Destination],
        key: str,
        settings: ResilienceSettings,
        *,
        probes: bool,
    ) -> None:
        self._untried = list(destinations)
        self._key = key
        self._settings = settings
        self._probes = probes
        self._errors: list[tuple[str, HotseatError]] = []
        self._primary = destinations[0]
        self._skip_reason = self._primary.health.open_reason(key)
        self._advance()

    @property
    def initial_switch(self) -> ModelSwitched | None:
        """The switch that the call begins with, if it skips the primary."""
        if self.current is self._primary:
            return None
        cause = self._skip_reason or "its circuit breaker is open"
        return ModelSwitched(self._primary.name, cause, self.current.name)

    def answered(self) -> None:
        self.current.health.answered(self._key)

    def failed(self, error: HotseatError) -> ModelRetried | ModelSwitched:
        """Record a failure, and return the retry or switch to make. It raises if none is left."""
        name, cause = self.current.name, str(error)
        retry_after = error.retry_after if isinstance(error, ProviderError) else None
        if not isinstance(error, InputError):
            own_name = ModelInfo.of(self.current.model).name
            trip = (retry_after or 0) > _MAX_WAIT_WITH_FALLBACK
            self.current.health.failed(self._key, own_name, cause, self._settings, trip=trip)
        elif self.current is self._primary and not (
            self._errors or isinstance(error, _MODEL_SPECIFIC)
        ):
            raise error  # a bad request. A fallback's rejection is weaker evidence.
        if self._may_retry(error, retry_after):
            self._retries += 1
            return ModelRetried(name, cause, self._retries, self._delay(retry_after or 0))
        self._errors.append((name, error))
        if not self._untried:
            raise error if len(self._errors) == 1 else _all_failed(self._errors)
        self._advance()
        return ModelSwitched(name, cause, self.current.name)

    def _advance(self) -> None:
        self.current = next(filter(self._admits, self._untried), self._untried[0])
        self._untried.remove(self.current)
        self._was_healthy = self._is_healthy(self.current)
        self._retries = 0

    def _is_healthy(self, destination: Destination) -> bool:
        return not destination.health.open_reason(self._key)

    def _admits(self, destination: Destination) -> bool:
        return self._is_healthy(destination) or (
            self._probes and destination.health.take_probe(self._key)
        )

    def _may_retry(self, error: HotseatError, retry_after: float | None) -> bool:
        if not is_transient(error) or self._retries >= self._settings.max_retries:
            return False
        if retry_after is None:
            return self._was_healthy
        has_fallback = any(map(self._is_healthy, self._untried))
        return retry_after <= (_MAX_WAIT_WITH_FALLBACK if has_fallback else _MAX_WAIT)

    def _delay(self, retry_after: float) -> float:
        backoff = min(self._settings.retry_delay * 2.0 ** (self._retries - 1), _MAX_WAIT)
        return max(retry_after, 0) + random.uniform(backoff / 2, backoff)


def is_transient(error: Exception) -> bool:
    return isinstance(error, ProviderError | EngineError) and error.transient


def _all_failed(failures: Sequence[tuple[str, HotseatError]]) -> HotseatError:
    """The error for a call that every model failed.

    It blames the request only if every model does. Either way an overflow is given as the cause,
    since a smaller request might still get an answer.
    """
    errors = [error for _, error in failures]
    message = "no model could answer:" + "".join(f"\n- {name}: {why}" for name, why in failures)
    overflows = [error for error in errors if isinstance(error, ContextOverflowError)]
    largest = max(overflows, key=lambda error: error.context, default=None)
    failure: HotseatError = UnsuitableModelError(message)
    if not all(isinstance(error, InputError) for error in errors):
        failure = ProviderError(message, transient=any(map(is_transient, errors)))
    elif largest:
        failure = ContextOverflowError(largest.tokens, largest.context)
        failure.args = (message,)
    failure.__cause__ = largest
    return failure


async def _check_fit(to: Destination, request: Request) -> None:
    """Raise if a request overflows a destination, since some servers would silently cut it."""
    tokens = await to.model.count(request)
    budget = ContextBudget.of(
        to.model.context, request.sampling.max_tokens, exact=to.counts_exactly
    )
    budget.check(tokens)


async def _wait_for_retry(retry: RetryEvent) -> None:
    if isinstance(retry, ModelRetried):
        await asyncio.sleep(retry.delay)
