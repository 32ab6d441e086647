"""`ToolExecutor`: checks, approves, runs and logs the tool calls of one reply."""

import asyncio
import hashlib
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from copy import deepcopy
from functools import partial
from itertools import groupby

from hotseat.agents.checkpointing import checkpointed, needs_checkpoint, scope_of
from hotseat.agents.context import RunContext, describe
from hotseat.agents.request import RequestBuilder
from hotseat.core.errors import HotseatError, ToolError
from hotseat.core.events import (
    ApprovalRequested,
    ToolFinished,
    ToolPaused,
    ToolProgress,
    ToolStarted,
)
from hotseat.core.messages import Message, ToolCall
from hotseat.core.settings import suggest
from hotseat.core.text import abridged
from hotseat.sessions.entries import Awaited, CallPaused, CallResult, CallStarted, Decision
from hotseat.sessions.history import UNKNOWN_OUTCOME
from hotseat.sessions.turn_state import CallState
from hotseat.tools.function import as_text
from hotseat.tools.images import images_of
from hotseat.tools.result_limits import MAX_RESULT
from hotseat.tools.results import head_and_tail
from hotseat.tools.schemas import unknown_arguments, validation_error
from hotseat.tools.tool import (
    CallContext,
    Question,
    Tool,
    check_isolable,
    confines_commands,
    is_isolated,
)
from hotseat.tools.toolbox import RESERVED

CallJob = Callable[[], Awaitable[None]]
_PROGRESS_SECONDS = 0.1  # at least, between two reports of one call


class ToolExecutor:
    """Takes a reply's open calls to their results, or as far as they can go without a person.

    A call is committed as started before it runs. So after a crash, a call that has started but has
    no result is known, and is repeated only if its tool says that this is safe.
    """

    def __init__(
        self,
        builder: RequestBuilder,
        run_context: RunContext,
        states: Sequence[CallState],
    ) -> None:
        self._toolset = builder.agent.toolset
        self._settings = builder.agent.settings
        self._skill_folders = [skill.folder for skill in builder.agent.skills.values()]
        self._toolbox = builder.toolbox
        self._run_context = run_context
        self._states = states
        self._parallel_calls = asyncio.Semaphore(self._settings.max_parallel_calls)
        for state in states:
            state.call = self._toolbox.unwrap(state.call)

    async def run(self) -> None:
        """Run the calls in order, with neighbouring read-only ones in parallel.

        A call that waits for a person holds back those after it, since they may rely on its effect.
        Their approvals are still asked for, so that the person can decide about all at once.
        """
        held = False
        for batch in self._batches():
            jobs = [(state, job) for state in batch if (job := await self._plan(state))]
            if not held:
                await self._run_together(jobs)
            held = held or not all(state.result for state in batch)

    def _batches(self) -> Iterator[list[CallState]]:
        def reads_only(state: CallState) -> bool:
            return bool((tool := self._toolbox.tools.get(state.call.name)) and tool.read_only)

        for together, group in groupby(self._states, reads_only):
            states = list(group)
            yield from [states] if together else ([state] for state in states)

    async def _plan(self, state: CallState) -> CallJob | None:
        """Decide what a call needs. Return the job that gives its result, or None if it must
        wait."""
        call, fail = state.call, partial(self._finish, state, False)
        tool = self._toolbox.tools.get(call.name)
        match state:
            case CallState(override=Decision(kind="deny", value=reason)):
                return partial(fail, f"A person denied this call{f': {reason}' if reason else '.'}")
            case CallState(override=Decision(value=output)):
                return partial(self._finish, state, True, as_text(output))
            case CallState(paused=CallPaused(awaits="answer") as paused):
                if call.id not in self._run_context.session._log.paused:
                    await self._run_context.commit(paused)
                self._run_context.emit(ToolPaused(call.id, call.name, paused.question))
                return None
            case CallState(running=True) if not (tool and (tool.read_only or tool.idempotent)):
                return partial(fail, UNKNOWN_OUTCOME)
        try:
            tool, context = await self._prepare(state)
        except ToolError as error:
            return partial(fail, f"{call.name} was not run: {error}")
        verdict = await self._toolset.approval.verdict(tool, deepcopy(call), context)
        if verdict.kind == "deny":
            return partial(fail, f"This call was denied: {verdict.reason}")
        session_log = self._run_context.session._log
        allowed = state.approved or (context.agent, call.name) in session_log.always_allowed
        # A call that was open when the session was copied may also run in the original.
        repeats = state.inherited and not (tool.read_only or tool.idempotent)
        if (verdict.kind == "ask" or repeats) and not allowed:
            if call.id not in session_log.paused:
                await self._pause(state, "approval", Question(None))
            self._run_context.emit(ApprovalRequested(call.id, call.name, call.arguments))
            return None
        covered = needs_checkpoint(tool, self._toolset, self._run_context)
        return partial(self._run_checkpointed if covered else self._run, state, tool, context)

    async def _prepare(self, state: CallState) -> tuple[Tool, CallContext]:
        """Find a call's tool and check its arguments, before anyone is asked to approve it."""
        call, tools = state.call, self._toolbox.tools
        if call.fault:
            raise ToolError(call.fault)
        if not (tool := tools.get(call.name)):
            raise ToolError(f"there is no such tool: {suggest(call.name, tools)}")
        if fault := unknown_arguments(tool.parameters, call.arguments) or await asyncio.to_thread(
            validation_error, tool.parameters, call.arguments
        ):
            raise ToolError(f"invalid arguments: {fault}")
        if isolated := is_isolated(tool, self._settings.sandbox):
            check_isolable(tool)
            await self._toolset.workspace.check_sandbox()
        workspace = self._toolset.workspace._with_skills(self._skill_folders)
        return tool, CallContext(
            self._toolbox.result_budget(len(self._states)),
            workspace._with_protected(self._run_context.constraints.protected),
            isolated=isolated or confines_commands(tool, self._settings.sandbox),
            session=self._run_context.session,
            warn=self._run_context.warn_once,
            call_id=call.id,
            run_id=self._run_context.id,
            agent=self._run_context.name,
            answers=deepcopy(state.answers),
            deps=self._run_context.deps,
        )

    async def _run_together(self, jobs: Sequence[tuple[CallState, CallJob]]) -> None:
        """Run jobs in parallel. Results are logged as they come, and emitted in call order.

        A cancel waits for async tools to stop. It leaves the calls that it cut as a crash would:
        started, with no result.
        """
        tasks = {asyncio.ensure_future(job()): state for state, job in jobs}
        try:
            for task in list(tasks):
                await asyncio.shield(task)
                self._emit_outcome(tasks.pop(task))
        finally:
            for task in tasks:
                task.cancel()
            try:
                await asyncio.gather(*tasks, return_exceptions=True)
            finally:
                for state in tasks.values():
                    self._emit_outcome(state)

    async def _run_checkpointed(self, state: CallState, tool: Tool, context: CallContext) -> None:
        """Run a call between two checkpoints. It does not run without the first."""
        workspace = self._toolset.workspace
        scope = scope_of(tool, state.call, workspace.root)
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(
                    checkpointed(self._run_context, workspace, "tool", scope)
                )
            except ToolError as error:
                self._run_context.warn_once(f"calls that can write are refused: {error}")
                await self._finish(state, False, f"{tool.name} was not run: {error}")
            else:
                await self._run(state, tool, context)

    async def _run(self, state: CallState, tool: Tool, context: CallContext) -> None:
        call = state.call
        async with self._parallel_calls:
            await self._run_context.commit(
                CallStarted(call.id, tool.read_only or call.name in RESERVED)
            )
            # The commit may have revealed an abort from another process. Wait for its cancel.
            if self._run_context.tree.aborted.is_set():
                await asyncio.sleep(1)
                raise asyncio.CancelledError
            self._run_context.emit(ToolStarted(call.id, call.name, call.arguments))
            context.answered, context.on_progress = state.answered, self._progress_reporter(state)
            try:
                ok, text = await _invoke(
                    tool, call, context, tool.timeout or self._settings.tool_timeout
                )
            except Question as pause:
                await self._pause(state, "sub_agent" if pause.text is None else "answer", pause)
                return
        if not ok:  # a sub-agent that could not be stored has not failed, and can be resumed
            self._run_context.session._writer.raise_if_failed()
        await self._finish(state, ok, text)

    def _progress_reporter(self, state: CallState) -> Callable[[float, float | None, str], None]:
        """Make the function with which any thread emits a call's progress, while the call runs."""
        loop, due = asyncio.get_running_loop(), -math.inf

        def emit(event: ToolProgress) -> None:
            if state.running:
                self._run_context.emit(event)

        def report(progress: float, total: float | None, message: str) -> None:
            nonlocal due
            if (now := loop.time()) >= due:
                due = now + _PROGRESS_SECONDS
                event = ToolProgress(state.call.id, state.call.name, progress, total, message)
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(emit, event)

        return report

    async def _finish(self, state: CallState, ok: bool, text: str) -> None:
        """Log a call's result, shortened for the model if it is long."""
        data = text.encode(errors="replace")
        if len(data) > MAX_RESULT:
            excess = (
                f"The call ran, but its {len(data):,} bytes pass the limit of 16 MiB on a result."
            )
            ends = abridged(text, MAX_RESULT // 16)
            ok, data = False, f"{excess} Its two ends:\n{ends}".encode(errors="replace")
        whole = data.decode(errors="ignore")
        call, sha256 = state.call, hashlib.sha256(whole.encode()).hexdigest()
        room = self._toolbox.result_budget(len(self._states), self._toolbox.tools.get(call.name))
        render = partial(head_and_tail, whole, sha256)
        shown = room.fit_bytes(render, len(whole))
        try:
            with suppress(HotseatError):  # if the model is down, the next request will say so
                shown = await room.fit(render, len(whole))
        finally:  # the tool has run, so not even a cancel may lose its result
            message = Message("tool", shown, call_id=call.id, ok=ok, images=images_of(text))
            self._run_context.append(
                CallResult(message, call.name, sha256, None if shown == whole else whole)
            )
        await self._run_context.session._writer.flush()

    async def _pause(self, state: CallState, awaits: Awaited, question: Question) -> None:
        call, agent = state.call, self._run_context.name
        asked = question.text, question.form, question.url, question.state
        await self._run_context.commit(
            CallPaused(call.id, call.name, call.arguments, awaits, agent, *asked)
        )

    def _emit_outcome(self, state: CallState) -> None:
        """Emit the event that ends a call: its result, its pause, or that its outcome is
        unknown."""
        call = state.call
        if done := state.result:
            self._run_context.emit(
                ToolFinished(call.id, call.name, done.message.ok, done.message.content, done.sha256)
            )
        elif state.running:
            sha256 = hashlib.sha256(UNKNOWN_OUTCOME.encode()).hexdigest()
            self._run_context.emit(ToolFinished(call.id, call.name, False, UNKNOWN_OUTCOME, sha256))
        elif state.paused:
            self._run_context.emit(ToolPaused(call.id, call.name, state.paused.question))


async def _invoke(
    tool: Tool, call: ToolCall, context: CallContext, seconds: float
) -> tuple[bool, str]:
    """Call a tool under a time limit. Return whether it succeeded, and its result or error."""
    task, clock = asyncio.current_task(), asyncio.timeout(None if math.isinf(seconds) else seconds)
    assert task
    context.is_cancelled = lambda: clock.expired() or task.cancelling() > 0
    try:
        async with clock:
            return True, as_text(await tool.run(deepcopy(call.arguments), context))
    except (Exception, SystemExit, asyncio.CancelledError, BaseExceptionGroup) as error:
        if question := _question_in(error):
            raise question from None
        if task.cancelling():
            raise asyncio.CancelledError from error
        if clock.expired():
            return False, f"The call timed out after {seconds:g} s. It may still have taken effect."
        return False, describe(error)


def _question_in(error: BaseException) -> Question | None:
    """The `Question` that an error is, or that a task group has wrapped in it."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_question_in, error.exceptions)), None)
    return error if isinstance(error, Question) else None
