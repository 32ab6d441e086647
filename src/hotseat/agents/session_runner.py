"""`SessionRunner`, which takes one session through its turns, and handlers, which answer them."""

import asyncio
import copy
import inspect
import itertools
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, cast
from weakref import WeakSet

from hotseat.agents.context import RunContext
from hotseat.agents.output import OutputSchema
from hotseat.agents.overrides import AgentChange, Overrides
from hotseat.agents.result import Outcome, Result
from hotseat.agents.run import Hook, Listener, Run, RunHooks, T
from hotseat.agents.runnable import Input, Runnable, TurnOptions
from hotseat.core.errors import (
    ContextOverflowError,
    HotseatError,
    InputError,
    OutputError,
    StoppedError,
)
from hotseat.core.events import Event, FinishReason
from hotseat.core.messages import Message
from hotseat.core.tenant import current_tenant, tenant
from hotseat.sessions.entries import MessagesAdded, RunEnded
from hotseat.sessions.history import checked_messages
from hotseat.sessions.log import Conversation
from hotseat.sessions.session import Session
from hotseat.sessions.snapshot import SnapshotStatus, status_after
from hotseat.sessions.state import SessionState
from hotseat.tools.tool import DepsT

if TYPE_CHECKING:
    from hotseat.sessions.store.store import Store

Inputs = Iterable[Input] | AsyncIterable[Input]
_ANSWERED = (FinishReason.COMPLETED, FinishReason.LENGTH, FinishReason.INCOMPLETE)


class InputStream:
    """A list or an async stream of inputs, which can be cut off even while it is awaited."""

    def __init__(self, source: Inputs) -> None:
        self.cut = False
        self._source = source
        self._wait: asyncio.Timeout | None = None

    def cut_off(self) -> None:
        if self._wait and not self.cut:
            self._wait.reschedule(0)
        self.cut = True

    async def inputs(self) -> AsyncGenerator[Input, None]:
        async with aclosing(_each(self._source)) as each:
            while not self.cut:
                try:
                    async with asyncio.timeout(None) as self._wait:
                        input = await anext(each)
                except (StopAsyncIteration, TimeoutError) as end:
                    if isinstance(end, TimeoutError) and not self.cut:
                        raise  # the source's own
                    return
                finally:
                    self._wait = None
                yield input


async def _each(inputs: Inputs) -> AsyncGenerator[Input, None]:
    if isinstance(inputs, str):
        raise InputError(f"`inputs` must be a list or a stream, such as [{inputs[:20]!r}]")
    if isinstance(inputs, AsyncIterable):
        async for input in inputs:
            yield input
    else:
        for input in inputs:
            yield input


class TurnContext(Generic[DepsT]):
    """The turn that a handler is to answer. Its `session` has the artifacts and custom state.

    `input` is the message to answer, and already ends the history; it is None if the session has
    had none. `index` counts the inputs before it. A turn that is `resumed` has been begun before,
    and all that it changed is kept. `deps` is the runner's, or this turn's own.
    """

    def __init__(self, run_context: RunContext, override: AgentChange | None) -> None:
        log = run_context.conversation
        self.session = run_context.session
        self.input = copy.deepcopy(log.last_input.message) if log.last_input else None
        self.deps = cast(DepsT, run_context.deps)
        self.index = max(log.inputs - 1, 0)
        self.resumed = run_context.resumes
        self.parent_snapshot_id = self.session._writer.parent_id
        self._run_context = run_context
        place = next(iter(log.turn)) if log.last_input else len(log.entries)
        self._side_run_names = (f"{place}.{number}" for number in itertools.count())
        self._has_run = False
        self._override = override

    @property
    def cancelled(self) -> bool:
        """Whether the turn has been aborted. Its task is cancelled too."""
        return self._run_context.tree.aborted.is_set()

    @property
    def detached(self) -> bool:
        """Whether the turn goes on with nobody listening."""
        return self._run_context.tree.detached

    def add_messages(self, *messages: Message) -> None:
        """Append to the history."""
        self._check_editable()
        if added := checked_messages(messages, after=self._run_context.conversation.history):
            self._run_context.append(MessagesAdded(tuple(added)))

    def set_messages(self, messages: Sequence[Message]) -> None:
        """Replace the history. The log keeps the old one, and so do earlier snapshots."""
        if list(messages) != self.session.messages:
            self._check_editable()
            self._run_context.append(
                self._run_context.conversation.history.replacement(checked_messages(messages))
            )

    async def snapshot(self) -> str | None:
        """Store the state so far as a snapshot of its own, unless it is that of the last call.
        Without a store it has no id."""
        return await self.session._writer.snapshot()

    async def run(
        self,
        agent: Runnable,
        prompt: str | Sequence[Message] | None = None,
        **options: Unpack[TurnOptions],
    ) -> Result:
        """Have an agent or a team answer a prompt on the side or, once a turn, the history.

        The `options` are those of `Agent.stream`, and go with a prompt, except for `deps`, `model`
        and sampling settings, which are otherwise the turn's. When the turn is resumed, the same
        calls in the same order carry on where they were.
        """
        agent = (agent._with_agents(self._override) if self._override else agent)._overridden(
            options
        )
        if prompt is not None:
            turn_input, output_schema = agent._parse_input(prompt, **options)
            session = self._run_context.session.child(next(self._side_run_names))
        elif for_prompt := options.keys() - {"deps", *Overrides.__annotations__}:
            raise InputError(f"`{min(for_prompt)}` can go only with a prompt")
        elif self._has_run:
            raise InputError("the history is answered once a turn: give other runs a prompt")
        else:
            turn_input, output_schema, session = (
                (),
                self._run_context.output_schema,
                self._run_context.session,
            )
            self._has_run = True
        run_context = self._run_context.child(
            agent.name, session, output_schema=output_schema, deps=options.get("deps")
        )
        return await run_context.execute(
            () if session._conversation.last_input else turn_input, agent._start
        )

    def _check_editable(self) -> None:
        if self._run_context.conversation.turn_state.open_calls and (
            self.session.pending or not self._has_run
        ):
            raise InputError(
                "the history cannot change while an agent's calls are open: leave it alone while "
                "`session.pending` has any, and before `run` if the turn is `resumed`"
            )


Handler = Callable[[TurnContext[DepsT]], Awaitable[str | Result | FinishReason | None]]


class HandlerRunnable(Runnable):
    """A user's async function as a `Runnable`.

    A text that the handler returns is the run's output, and ends the history. So is the text of a
    `Result`, which also says how the turn ends. A `FinishReason` says only how it ends.
    """

    _without_input = None

    def __init__(self, handler: Handler) -> None:
        super().__init__(getattr(handler, "__name__", type(handler).__name__))
        self._handler = handler
        self._override: AgentChange | None = None

    @property
    def _structured(self) -> bool:
        return False

    def _with_agents(self, change: AgentChange) -> Self:
        """Its agents are not known yet, so each is changed when the handler runs it."""
        changed = copy.copy(self)
        changed._override = change
        return changed

    async def _work(self, run_context: RunContext) -> Outcome:
        if run_context.output_schema and run_context.output_schema.validators:
            raise InputError("a handler's turn takes no `validator`: give it to an agent")
        log = run_context.conversation
        match log.entries[-1:]:
            case [RunEnded(reason, None)] if run_context.resumes and reason in _ANSWERED:
                again = Outcome(reason, _last_answer(log))
                return (
                    again if (read := _validated(again, run_context.output_schema)).error else read
                )
        try:
            if not inspect.isawaitable(
                answering := self._handler(turn := TurnContext(run_context, self._override))
            ):
                raise InputError(f"the handler {self.name} must be an async function")
            returned = await answering
        except InputError as error:  # only one that is too long says that the input cannot be kept
            if isinstance(error, ContextOverflowError) or turn.cancelled:
                raise
            return Outcome(FinishReason.FAILED, error=error)
        if turn.cancelled:
            raise asyncio.CancelledError
        outcome = self._outcome(returned)
        if run_context.session.pending:
            return Outcome(FinishReason.PAUSED)
        if outcome.finish_reason is FinishReason.PAUSED:
            raise HotseatError(f"the handler {self.name} cannot pause, since no call is pending")
        if not (isinstance(returned, Result) and returned.session.id == run_context.session.id):
            outcome = _validated(outcome, run_context.output_schema)
        if outcome.text and outcome.text != _last_answer(run_context.conversation):
            run_context.append(MessagesAdded((Message("assistant", outcome.text),)))
        return outcome

    def _outcome(self, returned: object) -> Outcome:
        match returned:
            case Result():
                return returned._outcome
            case FinishReason() if returned in _ANSWERED or returned is FinishReason.ABORTED:
                return Outcome(returned)
            case FinishReason():
                return Outcome.stopped(returned, f"the handler {self.name} ended as {returned}")
            case str() | None:
                return Outcome(FinishReason.COMPLETED, returned or "")
        raise TypeError(
            "a handler must return a string, a Result, a FinishReason or None, "
            f"not {type(returned).__name__}"
        )


def _validated(outcome: Outcome, output_schema: OutputSchema | None) -> Outcome:
    """The outcome with its text parsed by the turn's schema, or a failure if it does not fit."""
    if not (output_schema and outcome.text) or outcome.error:
        return outcome
    try:
        return replace(outcome, value=(output_schema.read(outcome.text),))
    except ValueError as invalid:
        error = OutputError(f"the handler's answer does not fit the schema: {invalid}")
        return Outcome(FinishReason.FAILED, error=error)


def _last_answer(log: Conversation) -> str:
    return "".join(m.content for m in log.history.messages()[-1:] if m.role == "assistant")


class SessionRunner:
    """Takes one `session` through a stream of inputs, for an agent, a team or an async handler.

    With a `store`, it goes on from `snapshot_id`, or else from the newest snapshot of
    `session_id`, or else begins a session. With none, the caller keeps `session.state` and passes
    it back. `custom_type` is that of the custom state. `on_turn_end` is given each turn's `Result`,
    a detached one's too, and `on_detach` the id of the pending snapshot. Either may be async.
    `on_event` and `deps` are as for `Agent.stream`, and serve every turn.
    """

    def __init__(
        self,
        target: Runnable | Handler[T],
        *,
        deps: T | None = None,
        store: "Store | None" = None,
        session_id: str | None = None,
        snapshot_id: str | None = None,
        state: SessionState | None = None,
        custom_type: Any = None,
        on_turn_end: Hook[Result] | None = None,
        on_detach: Hook[str] | None = None,
        on_event: Listener | None = None,
    ) -> None:
        if not (isinstance(target, Runnable) or callable(target)):
            raise InputError(f"{target!r} is not an agent, a team or an async function")
        if session_id is not None and not store:
            raise InputError("without a `store` no session can be found by id: pass its `state`")
        self.session = Session(
            session_id, store=store, snapshot_id=snapshot_id, state=state, custom_type=custom_type
        )
        self._deps = deps
        self._result: Result | None = None
        self._target = target if isinstance(target, Runnable) else HandlerRunnable(target)
        self._on_turn_end = on_turn_end
        self._hooks = RunHooks(on_event, self._ended, on_detach)
        self._store, self._named = store, (session_id, snapshot_id)
        self._unfinished: list[RunContext] = []
        self._input_streams: WeakSet[InputStream] = WeakSet()

    @property
    def result(self) -> Result | None:
        """The result of the latest turn to have ended, detached or not."""
        return self._result

    def turn(self, input: Input = None, /, **options: Unpack[TurnOptions]) -> Run:
        """Make the run of one turn. The `options` are as for `Agent.stream`."""
        if options.get("deps") is None:
            options["deps"] = self._deps
        run = self._target._new_run(input, self.session, options, self._hooks)
        self._unfinished = [*(one for one in self._unfinished if not one.result), run._context]
        return run

    def stream(self, inputs: Inputs) -> AsyncGenerator[Event, None]:
        """Yield the events of one turn for each input. A turn that fails or is aborted is the last,
        and the inputs after it are left unread."""
        return self._stream(self._input_stream(inputs), current_tenant(), deque(maxlen=0))

    async def run(self, inputs: Inputs) -> Result:
        """Like `stream`, but return only the last turn's result."""
        last: deque[Result] = deque(maxlen=1)  # `result` may be that of a detached turn
        async for _ in self._stream(stream := self._input_stream(inputs), current_tenant(), last):
            pass
        if not last and stream.cut:
            raise StoppedError("the runner was aborted before its first input")
        if not last:
            raise InputError("there were no inputs")
        return last[0]

    async def detach(self, input: Input = None, /, **options: Unpack[TurnOptions]) -> str:
        """Begin a turn in the background, and return the id of its pending snapshot."""
        await self._check_owner()
        return await self.turn(input, **options).detach()

    def abort(self) -> None:
        """Stop the turn that is under way, detached or not, and any wait for the next input."""
        for stream in self._input_streams:
            stream.cut_off()
        for run_context in self._unfinished:
            run_context.tree.aborted.set()

    def _input_stream(self, inputs: Inputs) -> InputStream:
        self._input_streams.add(stream := InputStream(inputs))
        return stream

    def _ended(self, result: Result) -> object:
        self._result = result
        return self._on_turn_end(result) if self._on_turn_end else None

    async def _stream(
        self, stream: InputStream, owner: str, results: deque[Result]
    ) -> AsyncGenerator[Event, None]:
        """Run the turns for the tenant `owner`, even if they are read outside that tenant's
        block."""
        with tenant(owner):
            await self._check_owner()
        async with aclosing(stream.inputs()) as remaining:
            async for input in remaining:
                with tenant(owner):
                    run = self.turn(input)
                if stream.cut:  # in the very moment that this input came
                    run.abort()
                async with run:
                    async for event in run:
                        yield event
                results.append(run.result)
                if status_after(run.result.finish_reason) in (
                    SnapshotStatus.FAILED,
                    SnapshotStatus.ABORTED,
                ):
                    return

    async def _check_owner(self) -> None:
        """Raise if the snapshot is not the session's. That is a mistake in the call, not a failed
        turn."""
        session_id, snapshot_id = self._named
        if self._store and session_id and snapshot_id:
            snapshot = await self._store.snapshot(snapshot_id)
            if snapshot and snapshot.session_id != session_id:
                raise InputError(f"snapshot {snapshot_id} does not belong to session {session_id}")
