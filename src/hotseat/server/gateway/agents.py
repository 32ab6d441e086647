"""An agent's or a team's run, told as one reply."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import replace

from hotseat.app.runs import Runs, Task, attend
from hotseat.core.errors import BusyError, ContextOverflowError, InputError, StoppedError
from hotseat.core.events import (
    ApprovalRequested,
    CacheReport,
    Delta,
    Event,
    FinishReason,
    ModelFinished,
    ModelStarted,
    PromptProgress,
    ReasoningDelta,
    RunFinished,
    Setback,
    TextDelta,
    ToolFinished,
    ToolPaused,
    ToolRequested,
    is_last,
)
from hotseat.core.messages import Message
from hotseat.server.gateway.relay import Answer, Working
from hotseat.wire.arguments import dumps
from hotseat.wire.served.asking import Ask
from hotseat.wire.served.history import GAP
from hotseat.wire.served.replying import Problem, Reply, Words

_ANSWERED = (FinishReason.COMPLETED, FinishReason.LENGTH)
_STATUSES = {FinishReason.REJECTED: 400, FinishReason.FAILED: 502, FinishReason.ABORTED: 503}
# Clients want an overflow's two numbers, which an event has only in the error's words.
_SIZES = re.compile(r"the prompt is (?:at least )?([\d,]+) tokens and the window ([\d,]*\d)")


async def answer(runs: Runs, name: str, ask: Ask) -> Answer:
    """Each request is a new stored session, whose history is the client's."""
    request = ask.request
    if request.tools and request.tool_choice != "none":
        raise InputError(
            f"`{name}` calls only its own tools: send none, or name a model to have yours called"
        )
    messages = [replace(message, reasoning="") for message in request.messages]  # it was our story
    task = Task(agent=name, messages=messages, schema=request.schema)
    story = _Story(ask)
    async with aclosing(attend(runs, task, asyncio.Event())) as events:
        async for event in events:
            for words in story.tell(event):
                yield words
            if is_last(event):
                yield story.ending(event)
            elif isinstance(event, Setback) and ask.stream and story.takes_back(event):
                why = f"{event.model} failed during its reply: {event.cause}"
                yield Problem(502, why, repeatable=False)
            elif isinstance(event, PromptProgress | Delta):
                yield Working()
    raise StoppedError(f"the events of session {task.session_id} broke off")


class _Story:
    """The named agent's own words are text. Its thoughts, all calls, and what members and
    sub-agents answer are reasoning, which clients fold away."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._reasoning: list[str] = []
        self._said = False  # whether the latest call has said anything
        self._paragraph = ""  # what goes before the next text
        self._waiting: list[str] = []
        self._cache = CacheReport()
        self._acted = False

    def takes_back(self, setback: Setback) -> bool:
        """Whether it voids text that has been told, which neither protocol can express."""
        return setback.discard and not setback.parent_run_id and self._said

    def tell(self, event: Event) -> Iterator[Words]:
        own = not event.parent_run_id
        match event:
            case TextDelta(text) if own:
                yield self._say(text)
            case ReasoningDelta(text) if own:
                yield from self._think(text)
            case ModelStarted() if own and self._said:
                self._said, self._paragraph = False, GAP
            case ModelFinished():
                self._cache = event.cache
            case ToolRequested(_, name, arguments):
                self._acted = True
                yield from self._note(f"{event.agent} calls {name} {dumps(arguments)}")
            case ToolFinished(_, name, ok=False):
                yield from self._note(f"{name} failed.")
            case ApprovalRequested(_, name) | ToolPaused(_, name):
                self._waiting.append(name)
            case RunFinished(output=output) if output and not own:
                yield from self._note(f"{event.agent}: {output}")
            case RunFinished(output=output) if output and _is_answer(event) and not self._said:
                yield self._say(output)  # a team says nothing itself

    def ending(self, end: RunFinished) -> Reply | Problem:
        if not _is_answer(end):
            return self._problem(end)
        ignored = self._ask.request.sampling.model_dump(exclude_none=True)
        message = Message("assistant", end.output, "".join(self._reasoning))
        cut = end.finish_reason is FinishReason.LENGTH
        return Reply(message, cut, end.usage, self._cache, end.session_id, tuple(ignored))

    def _problem(self, end: RunFinished) -> Problem:
        reason, id = end.finish_reason, end.session_id
        overflowed = end.error_type == ContextOverflowError.__name__
        if overflowed and (sizes := _SIZES.search(end.error or "")):
            tokens, window = (int(number.replace(",", "")) for number in sizes.groups())
            return Problem(400, str(end.error), overflow=(tokens, window))
        why = f"{end.agent} ended without an answer ({reason}): {end.error or 'it was stopped'}"
        if reason is FinishReason.PAUSED:
            why = (
                f"{end.agent} waits for a person at {', '.join(dict.fromkeys(self._waiting))}: "
                f"decide in the console, or see `hotseat sessions show {id}`"
            )
        # Not 409, which clients retry.
        status = 429 if end.error_type == BusyError.__name__ else _STATUSES.get(reason, 422)
        return Problem(status, f"{why} (session {id})", reason.value, repeatable=not self._acted)

    def _say(self, text: str) -> TextDelta:
        self._said = True
        paragraph, self._paragraph = self._paragraph, ""
        return TextDelta(paragraph + text)

    def _note(self, text: str) -> Iterator[Words]:
        fresh = not self._reasoning or self._reasoning[-1].endswith(GAP)
        return self._think(f"{'' if fresh else GAP}{text}{GAP}")

    def _think(self, text: str) -> Iterator[Words]:
        if self._ask.wants_reasoning:
            self._reasoning.append(text)
            yield ReasoningDelta(text)


def _is_answer(end: RunFinished) -> bool:
    return end.finish_reason in _ANSWERED and not end.error
