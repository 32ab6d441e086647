"""`Runnable`: the ways to run an agent or a team, and how a caller's arguments become its input."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, Unpack
from weakref import WeakSet

from hotseat.agents.attached_files import Attachments, read_attachments
from hotseat.agents.context import DryRun, Preview, RunContext, TurnInput
from hotseat.agents.output import OutputSchema
from hotseat.agents.overrides import AgentChange, Overrides, overriding
from hotseat.agents.result import Outcome, Result
from hotseat.agents.run import Listener, Run, RunHooks, collect
from hotseat.agents.spec import AgentSpec
from hotseat.agents.validators import Validator
from hotseat.agents.warm import QUESTION, read_ahead
from hotseat.core import background
from hotseat.core.errors import InputError, NotFoundError
from hotseat.core.events import FinishReason, Usage
from hotseat.core.messages import Message
from hotseat.core.settings import suggest
from hotseat.core.text import one_line
from hotseat.prompt.attachments import Attachment
from hotseat.prompt.layout import task_message, with_schema
from hotseat.sessions.entries import Decision, UserInput
from hotseat.sessions.history import checked_messages
from hotseat.sessions.session import Session
from hotseat.tools.context_parameters import check_needs_no_deps

Input = str | Sequence[Message] | Decision | Sequence[Decision] | None


@dataclass(frozen=True)
class TeamOptions:
    """The arguments of `stream` that only a team can use."""

    rounds: int | None = None
    to: str | None = None
    in_parts: bool = False


class _CommonOptions(Overrides, total=False):
    attachments: Attachments
    rounds: int | None
    to: str | None
    in_parts: bool


class TurnOptions(_CommonOptions, total=False):
    """The keyword arguments of `stream` that describe one turn."""

    output: Any
    validator: Validator | None
    deps: object


class RunOptions(_CommonOptions, total=False):
    """The keyword arguments of `stream`, but for those whose types depend on the agent."""

    session: Session | None
    on_event: Listener | None


class Runnable(ABC):
    """The base of `Agent` and `Team`: a definition that can be run.

    It holds no conversation, so one object can serve many runs at once. `stream` makes a `Run`,
    which calls `_start`, and so the subclass's `_work`.
    """

    _without_input: TurnInput = ()

    def __init__(
        self,
        name: str,
        description: str = "",
        display_name: str = "",
        output_schema: OutputSchema | None = None,
    ) -> None:
        if not name.strip() or not name.isprintable():
            raise InputError(f"{name!r} cannot be a name: it must be printable and not blank")
        self._name, self._description = name, description
        self._display_name = one_line(display_name) or name
        self._output_schema = output_schema
        self._sandboxed_by: WeakSet[Runnable] = WeakSet()  # agents that have had it as a part

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def name(self) -> str:
        return self._name

    @property
    def display_name(self) -> str:
        return self._display_name

    @property
    def description(self) -> str:
        return self._description

    def stream(
        self,
        prompt: Input = None,
        *,
        attachments: Attachments = (),
        session: Session | None = None,
        output: Any = None,
        validator: Validator | None = None,
        deps: object = None,
        rounds: int | None = None,
        to: str | None = None,
        in_parts: bool = False,
        on_event: Listener | None = None,
        **overrides: Unpack[Overrides],
    ) -> Run:
        """Answer a prompt, as events. Attachments may be paths of documents, images and folders.

        In place of a text, `prompt` may be a list of messages to continue. To take up a session's
        last turn, it may be decisions about its pending calls, or nothing. `output` is a type or a
        JSON schema that this answer must fit, and `validator` checks that value. `on_event` is
        called with each event as it happens, even once the run is detached.

        `deps` is any object, which the user's functions get as `context.deps`. It is never stored,
        so a resume needs it again. The `overrides`, which are `model` and sampling settings such as
        `temperature`, apply to every agent in this run and to no other run.

        A team may be given other `rounds` than its mode's, put the prompt `to` one member, or read
        attachments that are longer than the window `in_parts`.
        """
        options = TurnOptions(
            attachments=attachments,
            output=output,
            validator=validator,
            rounds=rounds,
            to=to,
            in_parts=in_parts,
            deps=deps,
            **overrides,
        )
        return self._new_run(prompt, session, options, RunHooks(on_event))

    async def run(
        self,
        prompt: Input = None,
        *,
        output: Any = None,
        validator: Validator | None = None,
        deps: object = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Like `stream`, but return only the result."""
        run = self.stream(prompt, output=output, validator=validator, deps=deps, **options)
        return await collect(run)

    def run_sync(
        self,
        prompt: Input = None,
        *,
        output: Any = None,
        validator: Validator | None = None,
        deps: object = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Like `run`, for code that is not async. It also works where a loop is running."""
        run = self.stream(prompt, output=output, validator=validator, deps=deps, **options)
        return background.block_on(collect(run))

    async def explain(
        self, prompt: str, *, session: Session | None = None, **options: Unpack[TurnOptions]
    ) -> list[Preview]:
        """Return what `run` would send: an agent's first request, or those of the members who would
        speak first. They are built in a copy of the session, and nothing is sent or stored."""
        if not isinstance(prompt, str):  # to resume would be to run the calls that are open
            raise InputError("only a prompt that is a string can be explained")
        _check_session(session)
        return await self._preview(prompt, session and await session.load(), options, DryRun())

    async def warm(
        self,
        *,
        attachments: Attachments = (),
        session: Session | None = None,
        deps: object = None,
        on_event: Listener | None = None,
    ) -> Usage:
        """Have a local model read now all that will come before the next prompt: the instructions,
        the tools, the session's history and the attachments. No tool runs, and nothing is stored in
        the session. The result's `evaluated_tokens` are those that were read."""
        result = await collect(self._warming(attachments, session, on_event, deps))
        if result.error:
            raise result.error
        return result.usage

    def _warming(
        self,
        attachments: Attachments,
        session: Session | None,
        on_event: Listener | None = None,
        deps: object = None,
    ) -> Run:
        """Make the run that does the work of `warm`. Its own session is empty, and is dropped."""
        _check_session(session)
        _check_listener(on_event)
        files = self._read(attachments)

        async def work(run_context: RunContext) -> Outcome:
            if session:
                await session.load()
            return await read_ahead(self._next_requests(files, session, deps), session, run_context)

        stand_in = Session(session.id if session else None)
        return Run(self.name, stand_in, None, work, hooks=RunHooks(on_event))

    async def _next_requests(
        self, files: Sequence[Attachment], session: Session | None, deps: object
    ) -> AsyncGenerator[Preview, None]:
        """Preview each speaker's next request to a local model, the first speakers first."""
        previewed: set[str] = set()
        stored = session if session and session.snapshot_id else None
        for to in (None, *self._addressees(session)):
            if to not in previewed:
                options = TurnOptions(attachments=files, to=to, deps=deps)
                for one in await self._preview(QUESTION, session, options, DryRun(local_only=True)):
                    # A preview may wait minutes for a load, and holds no lease against a deletion.
                    if stored and not (await stored.load()).snapshot_id:
                        raise NotFoundError(f"session {stored.id} has been deleted")
                    previewed.add(one.request.agent)
                    yield one

    def _addressees(self, session: Session | None) -> list[str]:
        """The members whose next requests are worth reading ahead."""
        return []

    async def _preview(
        self, prompt: str, session: Session | None, options: TurnOptions, dry_run: DryRun
    ) -> list[Preview]:
        """Make a dry run in a copy of a session, and return its requests in the members' order."""
        copy = session and session._copy_in_memory()
        result = await collect(self._new_run(prompt, copy, options, RunHooks(), dry_run))
        if result.error and not (dry_run.previews or result.finish_reason is FinishReason.ABORTED):
            raise result.error
        order = [agent.name for agent in self._agents()]
        return sorted(dry_run.previews, key=lambda preview: order.index(preview.request.agent))

    def _new_run(
        self,
        prompt: Input,
        session: Session | None,
        options: TurnOptions,
        hooks: RunHooks,
        dry_run: DryRun | None = None,
    ) -> Run:
        """Check a caller's arguments, and make the run that they ask for."""
        _check_session(session)
        _check_listener(hooks.on_event)
        runnable = self._overridden(options)
        turn_input, output_schema = self._parse_input(prompt, **options)
        if not session and not isinstance(turn_input, UserInput):
            raise InputError("give a prompt, or the `session` that is to go on")
        return Run(
            self.name,
            session or Session(),
            turn_input or self._without_input,
            runnable._start,
            output_schema=output_schema,
            deps=options.get("deps"),
            check_size=None if dry_run and dry_run.local_only else runnable._check_size,
            hooks=hooks,
            dry_run=dry_run,
        )

    def _overridden(self, options: TurnOptions) -> Self:
        """This runnable, or a copy for one run if its options have a model or sampling settings."""
        known = TurnOptions.__annotations__
        for unknown in options.keys() - known.keys():
            hint = suggest(unknown, known | RunOptions.__annotations__)
            raise InputError(f"a run has no option `{unknown}`: {hint}")
        return self._with_agents(change) if (change := overriding(options)) else self

    def _parse_input(
        self,
        prompt: Input,
        attachments: Attachments = (),
        output: Any = None,
        rounds: int | None = None,
        to: str | None = None,
        in_parts: bool = False,
        validator: Validator | None = None,
        **_: object,
    ) -> tuple[TurnInput, OutputSchema | None]:
        """Turn a caller's prompt and options into a turn's input and its output schema."""
        output_schema = OutputSchema.of(output, validator)
        options = TeamOptions(rounds, to, in_parts)
        files = self._read(attachments)
        return self._turn_input(prompt, files, output_schema, options), output_schema

    def _read(self, attachments: Attachments) -> list[Attachment]:
        return read_attachments(attachments, lambda: (a.toolset.workspace for a in self._agents()))

    def _turn_input(
        self,
        prompt: Input,
        files: Sequence[Attachment],
        output_schema: OutputSchema | None,
        options: TeamOptions,
    ) -> TurnInput:
        if options != TeamOptions():
            raise InputError(
                f"`rounds`, `to` and `in_parts` are for teams, and {self.name} is not one; "
                "a team may have a single member"
            )
        return turn_input_for(prompt, files, output_schema)

    async def _check_size(self, prompt: Message, margin: int = 1) -> None:  # noqa: B027
        """Raise `ContextOverflowError` if a very long prompt overflows `margin` times the window
        of every model that might answer it."""

    async def _start(self, run_context: RunContext) -> Outcome:
        """Check the `deps` and the sandbox and start the MCP servers of every agent inside, and
        then do the work."""
        asked = run_context.output_schema
        run_context.tree.has_quotations |= bool(asked and asked.has_quotations) or any(
            one._quotes for one in self._with_descendants()
        )
        if run_context.deps is None:
            self._check_runs_without_deps(asked)
        for agent in self._agents():
            await agent.toolset.preflight(run_context.tree.mcp_tools, run_context.warn)
        return await self._work(run_context)

    def _check_runs_without_deps(self, asked: OutputSchema | None) -> None:
        for agent in self._agents():
            agent.check_runs_without_deps()
        own = ((one.name, one._output_schema) for one in self._with_descendants())
        for owner, schema in [("this run", asked), *own]:
            for validator in schema.validators if schema else ():
                check_needs_no_deps(validator, f"the validator of {owner}")

    @property
    @abstractmethod
    def _structured(self) -> bool:
        """Whether its output is a value even when a run asks for none."""

    @property
    def _quotes(self) -> bool:
        """Whether it has its own answers' quotations checked."""
        return bool(self._output_schema and self._output_schema.has_quotations)

    def _children(self) -> Sequence["Runnable"]:
        """Its direct members or sub-agents."""
        return ()

    def _with_descendants(self) -> list["Runnable"]:
        """This runnable and every one inside it, at any depth."""
        return list(
            dict.fromkeys(
                [self, *(one for sub in self._children() for one in sub._with_descendants())]
            )
        )

    def _agents(self) -> list[AgentSpec]:
        """Every agent that may take part in a run of this."""
        return list(dict.fromkeys(agent for sub in self._children() for agent in sub._agents()))

    @abstractmethod
    def _with_agents(self, change: AgentChange) -> Self:
        """A copy in which each of its `_agents` is what `change` makes of it."""

    def _confine(self, sandboxed: "Runnable") -> None:
        """Refuse to work for a sandboxed agent unless every agent inside this is sandboxed too.

        A team remembers that agent, and holds the members that it is given later to the same rule.
        """
        for agent in self._agents():
            mode = agent.settings.sandbox
            if mode == "direct" or (mode == "auto" and agent.toolset.has_tools):
                raise InputError(
                    f"{sandboxed.name} is sandboxed, so its sub-agent {agent.name} must be too"
                )
        for part in self._with_descendants():
            part._sandboxed_by.add(sandboxed)

    @abstractmethod
    async def _work(self, run_context: RunContext) -> Outcome:
        """Advance the turn until it ends or pauses: `loop.run_loop` for an agent, and its mode for
        a team."""


def _check_session(session: Session | None) -> None:
    if not isinstance(session, Session | None):
        raise InputError("`session` must be a Session, such as an earlier result's")
    if session and session._path:
        raise InputError(f"{session.id} is a part of another session, and only for reading")


def _check_listener(listener: Listener | None) -> None:
    if inspect.iscoroutinefunction(listener) or not (listener is None or callable(listener)):
        raise InputError("`on_event` must be a plain function: to await, read `stream`")


def turn_input_for(
    prompt: Input, files: Sequence[Attachment], output_schema: OutputSchema | None
) -> TurnInput:
    """Check a prompt, and make of it either a new turn's input or the decisions for a resume."""
    if isinstance(prompt, str) or (prompt is None and files):
        return _user_input([task_message(prompt or "", files)], output_schema)
    if files:
        raise InputError("attachments can go only with a prompt that is a string")
    items = list(prompt) if isinstance(prompt, Sequence) else [] if prompt is None else [prompt]
    if len(decisions := [item for item in items if isinstance(item, Decision)]) == len(items):
        return decisions
    if len(messages := [item for item in items if isinstance(item, Message)]) == len(items):
        return _user_input(checked_messages(messages), output_schema)
    raise InputError("a prompt must be a string, a list of messages or a list of decisions")


def _user_input(messages: list[Message], output_schema: OutputSchema | None) -> UserInput:
    *earlier, last = messages
    if last.role not in ("user", "tool"):
        raise InputError("a history must end with the user's message or a result, to be answered")
    schema = output_schema.schema if output_schema else None
    if output_schema and last.role == "tool":
        earlier, last = messages, Message("user", "")
    last = replace(last, content=with_schema(last.content, schema))
    return UserInput(last, earlier=tuple(earlier), schema=schema)
