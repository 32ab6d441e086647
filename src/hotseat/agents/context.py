"""`RunContext`: one run's life cycle, and its place in the event stream and the session's log."""

import asyncio
import copy
import itertools
import json
import logging
import threading
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

from hotseat.agents.constraints import RunConstraints
from hotseat.agents.output import OutputSchema
from hotseat.agents.result import Outcome, Result
from hotseat.agents.spec import AgentSpec
from hotseat.agents.toolset import McpTools
from hotseat.agents.validators import Validator
from hotseat.checkpoints.recorder import StepRecorder
from hotseat.core.errors import (
    ContextOverflowError,
    HotseatError,
    InputError,
    StoreError,
    public_name,
)
from hotseat.core.events import (
    ConvergenceMeasured,
    Event,
    FinishReason,
    HistoryCompacted,
    Manifest,
    ModelFinished,
    ModelRetried,
    ReplyRepaired,
    RunFinished,
    RunStarted,
    RunWarned,
    TaskUpdated,
)
from hotseat.core.messages import Message
from hotseat.core.model import Model, Request
from hotseat.sessions.entries import (
    Decision,
    Entry,
    EventKept,
    OutputGiven,
    RunEnded,
    UserInput,
    answers_in,
)
from hotseat.sessions.log import Conversation, SessionLog
from hotseat.sessions.session import Session
from hotseat.tools.tool import ToolContext

log = logging.getLogger(__name__)

# The input of a new turn, or the decisions (perhaps none) with which the last turn is resumed.
# None is a resume that needs no last turn, so that a handler can run on an empty session.
TurnInput = UserInput | Sequence[Decision] | None
Work = Callable[["RunContext"], Awaitable[Outcome]]
SizeCheck = Callable[[Message], Awaitable[None]]  # raises `ContextOverflowError`
Context = TypeVar("Context", bound=ToolContext)

# The events that no entry implies, which the log must keep for the run to be shown again.
_KEPT = (RunWarned, ReplyRepaired, ModelRetried, HistoryCompacted, TaskUpdated, ConvergenceMeasured)
_NOT_KEPT = ("seq", "run_id", "manifest")

_current: ContextVar["RunContext"] = ContextVar("run_context")
# A log can hold only a schema. This keeps the type too, for a turn that is resumed in this process.
_output_schemas: WeakKeyDictionary[SessionLog, OutputSchema] = WeakKeyDictionary()


@dataclass(frozen=True)
class Preview:
    """A request that a dry run has built for a `model`, and not sent. Its `manifest` has its
    destination and token counts."""

    request: Request
    manifest: Manifest
    model: Model


@dataclass(frozen=True)
class DryRun:
    """The mode of a run that collects its first requests in `previews`, and sends none.

    If it is `local_only`, no remote model is even asked to count one.
    """

    local_only: bool = False
    previews: list[Preview] = field(default_factory=list)


@dataclass
class RunTree:
    """What an outermost run shares with the runs of its members and sub-agents."""

    sink: Callable[[Event], None]
    dry_run: DryRun | None = None
    detached: bool = False
    has_quotations: bool = False  # if so, no model in it may write the mark of a checked one
    aborted: asyncio.Event = field(default_factory=asyncio.Event)
    mcp_tools: McpTools = field(default_factory=dict)
    # By model, so that members reach it in their order, however long each takes to count tokens.
    model_locks: defaultdict[int, asyncio.Lock] = field(
        default_factory=lambda: defaultdict(asyncio.Lock)
    )
    recorders: dict[Path, StepRecorder] = field(default_factory=dict)  # by workspace
    event_numbers: Iterator[int] = field(default_factory=itertools.count)
    warnings: set[str] = field(default_factory=set)


class RunContext:
    """One run of an agent, a team or a handler, which is a user's own async function. `execute`
    takes it from start to end.

    A member or a sub-agent runs in a `child` context. A sub-agent's has the `call_id` that it
    answers. `deps` is the caller's object for the user's functions, which a child inherits.
    """

    def __init__(
        self,
        name: str,
        session: Session,
        tree: RunTree,
        *,
        output_schema: OutputSchema | None = None,
        deps: object = None,
        constraints: RunConstraints | None = None,
        parent: "RunContext | None" = None,
        call_id: str | None = None,
        id: str | None = None,
    ) -> None:
        self.name = name
        self.session = session
        self.tree = tree
        self.deps = deps
        self.constraints = constraints or RunConstraints()
        self.id = id or uuid.uuid4().hex[:16]
        # The ids of the sessions that will go on when this run ends, soonest first.
        self.callers: tuple[str, ...] = parent.callers if parent else ()
        if parent and call_id:
            self.callers = (parent.session.id, *self.callers)
        self._requested_schema = output_schema
        self._call_id = call_id
        self._parent_id = parent.id if parent else None
        self._shares_conversation = bool(parent and parent.session._path == session._path)

        self.started = asyncio.Event()
        self.resumes = False
        self.result: Result | None = None
        self._stored_schema: OutputSchema | None = None
        self._has_input = False
        self._calls_and_children: list[ModelFinished | RunContext] = []

    @staticmethod
    def current() -> "RunContext":
        return _current.get()

    @property
    def conversation(self) -> Conversation:
        return self.session._conversation

    @property
    def output_schema(self) -> OutputSchema | None:
        """The schema that was asked of this turn's answer. It overrides the agent's own."""
        return self._requested_schema or self._stored_schema

    @property
    def dry_run(self) -> DryRun | None:
        return self.tree.dry_run

    async def execute(
        self, turn_input: TurnInput, work: Work, check_size: SizeCheck | None = None
    ) -> Result:
        """Store the input, emit `run_started`, do the work, store its end and emit `run_finished`.

        Both events are emitted whatever happens. Only the outermost run opens and closes the
        session's writer, so a cancel ends the whole turn in one write.
        """
        outcome, is_writing, token = Outcome(FinishReason.ABORTED), False, _current.set(self)
        try:
            if not self._parent_id:
                await self._open_writer()
                is_writing = True
            if check_size and isinstance(turn_input, UserInput):
                await self._check_size(turn_input.message, check_size)
            await self._store_input(turn_input)
            outcome = await work(self)
            self.session._writer.raise_if_failed()
        except Exception as error:
            if not self.tree.aborted.is_set() or isinstance(error, StoreError):
                outcome = Outcome(reason_for(error), error=error)
        finally:
            _current.reset(token)
            self._log_end(outcome)
            result = self._finish(await self._close_writer(outcome) if is_writing else outcome)
        return result

    def child(
        self,
        name: str,
        session: Session,
        *,
        output_schema: OutputSchema | None = None,
        deps: object = None,
        constraints: RunConstraints | None = None,
        call_id: str | None = None,
    ) -> "RunContext":
        """Make the context of a team's member, a handler's agent or a sub-agent."""
        child = RunContext(
            name,
            session,
            self.tree,
            output_schema=output_schema,
            deps=self.deps if deps is None else deps,
            constraints=constraints or self.constraints,
            parent=self,
            call_id=call_id,
        )
        self._calls_and_children.append(child)
        return child

    def schema_for(self, own: OutputSchema | None) -> OutputSchema | None:
        """What the answer of an agent or a team must fit: what was asked of it, or else its `own`.

        Its validator is written for its own, so a caller cannot ask for another and go round it.
        """
        if not ((asked := self.output_schema) and own and own.validators):
            return asked or own
        if asked.schema == own.schema:
            return own.with_validators_of(asked)
        why = f"{self.name} is asked for another `output` than the one that its validator checks"
        if not self._parent_id:
            raise InputError(f"{why}: ask for none, or use one that has no validator")
        if not self.constraints.decides:
            self.warn_once(f"{why}, so that is not called")
        return asked

    def text_validator(self, agent: AgentSpec) -> Validator | None:
        """The validator of an agent's text. A decision for a team's mode has none."""
        return None if self.constraints.decides else agent.text_validator

    def tool_context(self, agent: AgentSpec, kind: type[Context]) -> Context:
        """The context for an agent's own functions, outside any tool call."""
        return kind(
            agent.toolset.workspace._with_protected(self.constraints.protected),
            isolated=agent.settings.sandbox != "direct",
            session=self.session,
            run_id=self.id,
            agent=self.name,
            deps=self.deps,
        )

    def with_constraints(self, constraints: RunConstraints) -> Self:
        """A view of this run under other constraints, for a team that adds its own."""
        view = copy.copy(self)
        view.constraints = constraints
        return view

    def append(self, entry: Entry) -> None:
        """Add an entry to the conversation. The next commit stores it."""
        self.session._append(entry)

    async def commit(self, entry: Entry) -> None:
        """Append, and return once all that has been appended would survive a crash."""
        await self.session._commit(entry)

    def emit(self, event: Event) -> None:
        if isinstance(event, _KEPT):
            self.keep(event)
        seq, parent = next(self.tree.event_numbers), self._parent_id
        event = replace(event, seq=seq, run_id=self.id, parent_run_id=parent, agent=self.name)
        if isinstance(event, ModelFinished):
            self._calls_and_children.append(event)
        self.tree.sink(event)

    def keep(self, event: Event) -> None:
        """Put an event in the log, for those who open the run later."""
        fields = {name: value for name, value in event.to_dict().items() if name not in _NOT_KEPT}
        kept = json.loads(json.dumps(fields, default=str))  # a user's mode may give any value
        self.session._log.defer(self.session._path, EventKept(kept))

    def warn(self, text: str) -> None:
        """Log a warning, and send it as an event for a user who is in another process."""
        log.warning("%s", text, extra={"is_event": True})
        self.emit(RunWarned(text))

    def warn_once(self, text: str) -> None:
        """Warn, unless the outermost run or any run inside it has given this warning."""
        if text not in self.tree.warnings:
            self.tree.warnings.add(text)
            self.warn(text)

    async def _open_writer(self) -> None:
        """Take the right to write the session. This also replays a stored session's log."""
        loop, thread = asyncio.get_running_loop(), threading.current_thread()

        def on_loop(callback: Callable[..., None], *args: object) -> None:
            if threading.current_thread() is thread:
                return callback(*args)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(callback, *args)
            return None

        emit, stop = partial(on_loop, self.emit), partial(on_loop, self.tree.aborted.set)
        await self.session._writer.open(self.name, emit, stop)

    async def _check_size(self, prompt: Message, check_size: SizeCheck) -> None:
        """Reject a prompt that is far too long, as a turn whose text is not stored."""
        try:
            await check_size(prompt)
        except ContextOverflowError:
            self.append(UserInput(Message("user", ""), agent=self.name))
            self._has_input = True
            raise

    async def _store_input(self, turn_input: TurnInput) -> None:
        if isinstance(turn_input, UserInput):
            has_system = any(message.role == "system" for message in turn_input.earlier[:1])
            if has_system and self.conversation.active:
                raise InputError("a system message can only begin a session, not continue one")
            self.session._begin_turn(
                replace(
                    turn_input,
                    agent=self.name,
                    has_deps=self.deps is not None,
                    has_validator=self._has_validator() and not self._parent_id,
                )
            )
        elif last_input := self.conversation.last_input:
            await self._restore_schema(last_input)
            self._check_given_again(last_input)
            self.session._record_decisions(turn_input or ())
            self.resumes = True
        elif turn_input is not None:
            raise InputError(f"session {self.session.id} has nothing to resume: give a prompt")
        if self.output_schema and not self._parent_id:
            _output_schemas[self.session._log] = self.output_schema
        self._has_input = True
        await self.session._writer.flush()
        self._emit_start()

    def _check_given_again(self, last_input: UserInput) -> None:
        """Refuse a resume that lacks an object which its turn had, and which no log can hold."""
        if last_input.has_deps and self.deps is None:
            raise InputError(
                f"the last turn of session {self.session.id} was given `deps`, which are never "
                "stored: resume it from Python, and pass `deps=` again"
            )
        if last_input.has_validator and not self._has_validator():
            raise InputError(
                f"the last turn of session {self.session.id} was given a `validator`, which is "
                "never stored: resume it from Python, and pass `output=` and `validator=` again"
            )

    def _has_validator(self) -> bool:
        return bool(self.output_schema and self.output_schema.validators)

    async def _restore_schema(self, last_input: UserInput) -> None:
        if last_input.schema is None or self._requested_schema:
            return
        known = _output_schemas.get(self.session._log)
        if not (known and known.schema == last_input.schema):
            known = await asyncio.to_thread(OutputSchema.stored, last_input.schema)
        self._stored_schema = known

    def _emit_start(self) -> None:
        if not self.started.is_set():
            self.started.set()
            self.emit(RunStarted(self.session.id, self._call_id, self._snapshot_id))

    def _log_end(self, outcome: Outcome) -> None:
        """Log how the run ended, unless it found nothing to do and ends as the last one did."""
        writer = self.session._writer
        if not self._has_input or self._shares_conversation or not writer.ends_turn:
            return
        # A rejected input is rolled back, unless the turn was resumed or has had effects.
        keeps_input = outcome.finish_reason is FinishReason.REJECTED and (
            (self.resumes and not self._parent_id) or bool(self.session._calls_made())
        )
        ended = RunEnded(outcome.finish_reason, _error_text(outcome), keeps_input=keeps_input)
        [last] = self.conversation.entries[-1:] or [RunEnded(FinishReason.COMPLETED)]
        as_before = isinstance(last, RunEnded) and replace(last, snapshot_id=None) == ended
        if not as_before or (writer.changed and not self._parent_id):
            if (output := _output_of(outcome)) != self.conversation.output_after(ended):
                self.session._log.defer(self.session._path, output)
            self.append(replace(ended, snapshot_id=self._snapshot_id))

    async def _close_writer(self, outcome: Outcome) -> Outcome:
        """Store the turn's end. A failed write or an earlier abort changes the outcome."""
        reason, error = outcome.finish_reason, _error_text(outcome)
        keep = self.tree.detached and self._has_input
        try:
            aborted = await self.session._writer.close(reason, error, keep=keep)
        except HotseatError as failure:
            return Outcome(FinishReason.FAILED, error=failure)
        return Outcome(FinishReason.ABORTED) if aborted else outcome

    @property
    def _snapshot_id(self) -> str | None:
        return self.session.snapshot_id if self._has_input and not self._parent_id else None

    def _model_calls(self) -> Iterator[ModelFinished]:
        for item in self._calls_and_children:
            yield from item._model_calls() if isinstance(item, RunContext) else [item]

    def _finish(self, outcome: Outcome) -> Result:
        self._emit_start()
        answers = answers_in(self.conversation.turn) if self._has_input else []
        self.result = result = Result(
            outcome,
            self.session,
            tuple(self._model_calls()),
            tuple(answer for answer in answers if answer.ok),
            tuple(answer for answer in answers if not answer.ok),
            tuple(self.session.pending),
            self._snapshot_id,
            (records := self.session._log.records, len(records)),
        )
        self.emit(
            RunFinished(
                outcome.finish_reason,
                outcome.text,
                self.session.id,
                result.usage,
                _error_text(outcome),
                result.snapshot_id,
                public_name(outcome.error) if outcome.error else None,
                outcome.goal_met,
                outcome.score,
                outcome.quotations or None,
            )
        )
        return result


def reason_for(error: BaseException) -> FinishReason:
    """The finish reason of a run that an exception ends."""
    if isinstance(error, InputError):
        return FinishReason.REJECTED
    return FinishReason.FAILED if isinstance(error, Exception) else FinishReason.ABORTED


def describe(error: BaseException) -> str:
    """An error's message, after its class's name unless it is one of ours."""
    return str(error) if isinstance(error, HotseatError) else f"{type(error).__name__}: {error}"


def _output_of(outcome: Outcome) -> OutputGiven:
    """An outcome as the log can hold it, whatever types a user's mode has given its verdict."""
    goal_met = None if outcome.goal_met is None else bool(outcome.goal_met)
    score = None if outcome.score is None else float(outcome.score)
    return OutputGiven(outcome.text, goal_met, score, outcome.quotations)


def _error_text(outcome: Outcome) -> str | None:
    return describe(outcome.error) if outcome.error else None
