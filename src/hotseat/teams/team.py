"""`Team`, which checks its members and a turn's options, and hands the turn to `TeamRunner`."""

import copy
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, replace
from typing import TYPE_CHECKING, Any, Self, overload

from typing_extensions import TypeForm

from hotseat.agents.agent import Agent
from hotseat.agents.constraints import RunConstraints
from hotseat.agents.context import RunContext, TurnInput
from hotseat.agents.output import OutputSchema
from hotseat.agents.overrides import AgentChange
from hotseat.agents.result import Outcome, OutputT
from hotseat.agents.runnable import Input, Runnable, TeamOptions, turn_input_for
from hotseat.agents.spec import AgentSpec
from hotseat.agents.typed import TypedTeam
from hotseat.agents.validators import Validator
from hotseat.core.embedding import EmbeddingModel
from hotseat.core.errors import ContextOverflowError, InputError
from hotseat.core.events import FinishReason
from hotseat.core.messages import Message
from hotseat.core.settings import suggest, validated
from hotseat.core.text import one_line
from hotseat.knowledge.library import DocumentLibrary, checked_embedding_model
from hotseat.knowledge.sources import LibraryPath
from hotseat.prompt.attachments import Attachment
from hotseat.prompt.layout import with_quotations
from hotseat.resilience.context_budget import check_size
from hotseat.sessions.entries import RunEnded, StepStarted, UserInput, tokens_of
from hotseat.sessions.log import Conversation
from hotseat.sessions.session import Session
from hotseat.teams import documents
from hotseat.teams.mode import Actions, Members, TeamEnding, TeamMode, TeamStep, check_bound
from hotseat.teams.modes.parallel import Parallel
from hotseat.teams.retrieval import with_passages
from hotseat.teams.runner import TeamRunner, TeamSpec
from hotseat.teams.settings import TeamSettings

if TYPE_CHECKING:
    from hotseat.teams.modes.debate import Debate
    from hotseat.teams.modes.ensemble import Ensemble
    from hotseat.teams.modes.moderated import Moderated
    from hotseat.teams.modes.ralph import Ralph
    from hotseat.teams.modes.round_robin import RoundRobin
    from hotseat.teams.modes.task_pool import TaskPool

log = logging.getLogger(__name__)

MAX_MEMBERS = 256


class Team(TypedTeam[OutputT]):
    """A group of agents, or of other teams, that work on one task.

    The mode is `Parallel` unless another is given. Further keywords are the keys of `[teams]` in
    hotseat.toml. With `output`, a type or a JSON schema, the team's output is a value of that
    shape, which a `validator` may send back to the member who gave it. With an `embedding_model`,
    its `knowledge` is searched by meaning as well as by words.

    Every member is given `context` as its system message, then the attachments and the prompt, and
    only then its own instructions, so that the model prefills what they share once.

    In an annotation, `Team[Output]` has the type of its output.
    """

    @overload
    def __init__(
        self,
        name: str,
        members: Iterable["Agent | Team"],
        *,
        mode: "RoundRobin | Moderated | Debate | Ensemble | TaskPool | Ralph",
        output: TypeForm[OutputT],
        validator: Validator[OutputT] | None = None,
        embedding_model: EmbeddingModel | None = None,
        **settings: Any,
    ) -> None: ...
    @overload
    def __init__(
        self: "Team[Any]",
        name: str,
        members: Iterable["Agent | Team"],
        *,
        mode: TeamMode | None = None,
        output: Any = None,
        validator: Validator | None = None,
        embedding_model: EmbeddingModel | None = None,
        **settings: Any,
    ) -> None: ...
    def __init__(
        self,
        name: str,
        members: Iterable["Agent | Team"],
        *,
        mode: TeamMode | None = None,
        output: Any = None,
        validator: Validator | None = None,
        embedding_model: EmbeddingModel | None = None,
        **settings: Any,
    ) -> None:
        self._settings = validated(TeamSettings, settings)
        schema = OutputSchema.of(output, validator)
        super().__init__(name, self._settings.description, self._settings.display_name, schema)
        self._sources = [*map(LibraryPath.parse, self._settings.knowledge)]
        self._embedding_model = checked_embedding_model(embedding_model)
        self._mode = mode or Parallel()
        if not isinstance(self.mode, TeamMode):
            raise InputError(f"{mode!r} is not a mode: pass one such as RoundRobin(rounds=2)")
        self._set_members(list(members))
        if self._settings.rounds and not self.mode._has_rounds:
            log.warning("the mode of team %s has no rounds, so `rounds` is ignored", name)

    @property
    def mode(self) -> TeamMode:
        return self._mode

    @property
    def members(self) -> tuple["Agent | Team", ...]:
        return tuple(self._members.values())

    def get(self, name: str) -> "Agent | Team | None":
        """Return the member with that name, or None."""
        return self._members.get(name)

    def add(self, member: "Agent | Team") -> None:
        """Add a member at the end. Like `remove`, this does not affect a run that has begun."""
        self._set_members([*self.members, member])

    def remove(self, name: str) -> "Agent | Team | None":
        """Remove a member and return it, or return None if there is no such member."""
        removed = self.get(name)
        self._set_members([member for member in self.members if member is not removed])
        return removed

    def _set_members(self, members: Sequence["Agent | Team"]) -> None:
        """Validate a new list of members, and replace the current one only if it passes."""
        if not all(isinstance(member, Agent | Team) for member in members):
            raise InputError(f"every member of team {self.name} must be an Agent or a Team")
        if not 1 <= len(members) <= MAX_MEMBERS:
            raise InputError(f"team {self.name} has {len(members)} agents: 1 to {MAX_MEMBERS} fit")
        [(commonest, count)] = Counter(member.name for member in members).most_common(1)
        if count > 1:
            raise InputError(f"team {self.name} has more than one agent called {commonest}")
        if any(self in member._with_descendants() for member in members):
            raise InputError(f"team {self.name} cannot be a part of itself")
        by_name = {member.name: member for member in members}
        try:
            self.mode.check_members(by_name)
            self._check_shared_transcript([by_name[name] for name in self.mode._workers(by_name)])
        except InputError as error:
            raise InputError(f"team {self.name}: {error}") from None
        for agent in list(self._sandboxed_by):
            if self in agent._with_descendants():
                for member in members:
                    member._confine(agent)
        self._members = by_name

    def _check_shared_transcript(self, workers: Sequence[Runnable]) -> None:
        """Refuse a shared transcript if the mode or these members cannot use one."""
        if self._settings.transcript != "shared":
            return
        if not self.mode.takes_turns or not all(isinstance(one, Agent) for one in workers):
            raise InputError(
                "to share a transcript, agents need a mode that takes turns: "
                "round_robin, moderated or debate"
            )
        if _differ_in_tools(workers) and not self._settings.share_tools:
            raise InputError(
                "to share a transcript, members need the same tools, or `share_tools`: tools head "
                "the prompt, so all of it would be read again for every speaker"
            )
        specs = [one._spec for one in workers if isinstance(one, Agent)]
        views = [(one.facts, one.settings.max_context) for one in specs]
        if any(one != views[0] for one in views):
            raise InputError(
                "to share a transcript, members need the same `facts` and `max_context`, since "
                "each is told what the others are"
            )

    @property
    def _structured(self) -> bool:
        """Whether the team's output is JSON."""
        combine = any if self.mode._answers_separately else all
        return self._output_schema is not None or combine(
            member._structured for member in self.members
        )

    @property
    def _quotes(self) -> bool:
        return self._settings.quotations or super()._quotes

    def _children(self) -> Sequence[Runnable]:
        return self.members

    def _with_agents(self, change: AgentChange) -> Self:
        changed = copy.copy(self)
        changed._members = {name: one._with_agents(change) for name, one in self._members.items()}
        return changed

    def _addressees(self, session: Session | None) -> list[str]:
        """Every member in a new session, and later only those that have a history."""
        if not (session and session.turn_count):
            return list(self._members)
        return [name for name in self._members if session.child(name).turn_count]

    def _turn_input(
        self,
        prompt: Input,
        files: Sequence[Attachment],
        output_schema: OutputSchema | None,
        options: TeamOptions,
    ) -> TurnInput:
        if (to := options.to) is not None and to not in self._members:
            raise InputError(f"team {self.name} has no member `{to}`: {suggest(to, self._members)}")
        if options.in_parts and self._settings.transcript == "shared":
            raise InputError("`in_parts` needs a private transcript, for each member's findings")
        _check_rounds(self.mode, options)
        return _team_input(prompt, files, output_schema, options)

    async def _work(self, run_context: RunContext) -> Outcome:
        run_context = run_context.with_constraints(self._constraints(run_context))
        run_context = await with_passages(run_context, self._library(), self._speakers())
        output_schema = run_context.schema_for(self._output_schema)
        actions = _play_turn(
            self.mode, self._members, run_context.conversation, self._settings.rounds, output_schema
        )
        outcome = await TeamRunner(self._team_spec(), run_context, output_schema).run(
            actions, needs_every_answer=self.mode._needs_every_answer()
        )
        user_input = run_context.conversation.last_input
        if user_input and not user_input.speaker:
            _suggest_in_parts(outcome.error, user_input.message)
        return outcome

    async def _check_size(self, prompt: Message, margin: int = 1) -> None:
        try:
            models = {id(m): m for one in self._agents() for m in (one.model, *one.fallbacks)}
            await check_size([*models.values()], prompt, margin)
        except ContextOverflowError as error:
            _suggest_in_parts(error, prompt)
            raise

    def _speakers(self) -> Iterator[AgentSpec]:
        """Yield the agents that are given the team's prompt, at any depth."""
        for member in self.members:
            yield from [member._spec] if isinstance(member, Agent) else member._speakers()

    def _library(self) -> DocumentLibrary | None:
        """The team's `knowledge`, less what is hidden from any of those agents."""
        workspaces = dict.fromkeys(agent.toolset.workspace for agent in self._speakers())
        return (
            DocumentLibrary(self._sources, [*workspaces], self._embedding_model)
            if self._sources
            else None
        )

    def _team_spec(self) -> TeamSpec:
        shared = self._settings.transcript == "shared"
        sharing = frozenset(self.mode._workers(self._members) if shared else ())
        return TeamSpec(self.name, self._members, sharing, self._settings.on_failure == "stop")

    def _constraints(self, run_context: RunContext) -> RunConstraints:
        """Combine this team's constraints with those of any team that it is a member of."""
        outer, own = run_context.constraints, self._settings
        limits = outer.limits
        if own.max_total_tokens:
            limits = (*limits, TokenBudget(self.name, own.max_total_tokens, run_context.session))
        toolsets = (member._spec.toolset for member in self.members if isinstance(member, Agent))
        in_text = own.quotations and not (outer.quotations or self._output_schema)
        context = with_quotations(own.context) if in_text else own.context
        return replace(
            outer,
            system_prompt="\n\n".join(filter(None, (outer.system_prompt, context))),
            quotations=outer.quotations or own.quotations,
            max_context=min(filter(None, (outer.max_context, own.max_context)), default=None),
            protected=(*outer.protected, *self.mode._protected),
            needs_diff=outer.needs_diff or self.mode._needs_diff,
            limits=limits,
            advertised=(*toolsets,) if own.share_tools else (),
        )


def shares_no_prefix(team: Team) -> bool:
    """Whether the members' tools differ, which parts their prompts if tools come first."""
    return _differ_in_tools(team.members) and not team._settings.share_tools


def _differ_in_tools(members: Iterable[Runnable]) -> bool:
    toolsets = (member._spec.toolset for member in members if isinstance(member, Agent))
    return (
        len(
            {
                frozenset([*(tool.name for tool in toolset.tools), *toolset.sources])
                for toolset in toolsets
            }
        )
        > 1
    )


def _check_rounds(mode: TeamMode, options: TeamOptions) -> None:
    """Refuse a run's `rounds` option where it would have no effect."""
    if options.rounds is None:
        return
    check_bound("rounds", options.rounds)
    if options.to:
        raise InputError("a prompt `to` one member is answered once: leave `rounds` out")
    if options.in_parts and mode._answers_separately:
        raise InputError("a parallel team reads each part once: leave `rounds` out")
    if not mode._has_rounds:
        raise InputError(f"the mode {type(mode).__name__} has no rounds: leave `rounds` out")


def _team_input(
    prompt: Input,
    files: Sequence[Attachment],
    output_schema: OutputSchema | None,
    options: TeamOptions,
) -> TurnInput:
    """Build the input of a team's turn.

    The schema is stored beside the prompt and not in it, since only the members who give the final
    answer are shown it.
    """
    rounds, to, in_parts = astuple(options)
    documents = tuple(file for file in files if in_parts and file.text.strip())
    if in_parts:
        if not documents or to or not isinstance(prompt, str | None):
            raise InputError("`in_parts` needs a prompt for the whole team, and a document")
        names = ", ".join(one_line(document.name) for document in documents)
        prompt = f"{prompt or 'Review it.'}\n\n(This is about {names}: too long to show at once.)"
    user_input = turn_input_for(prompt, [file for file in files if file not in documents], None)
    if isinstance(user_input, UserInput):
        schema = output_schema.schema if output_schema else None
        return replace(user_input, schema=schema, rounds=rounds, to=to, documents=documents)
    if rounds or to:
        raise InputError("`rounds` and `to` can go only with a new prompt")
    return user_input


def _play_turn(
    mode: TeamMode,
    members: Members,
    conversation: Conversation,
    rounds: int | None,
    output_schema: OutputSchema | None,
) -> Actions[TeamEnding]:
    """Yield a turn's actions: ask one member, review documents in parts, or play the mode."""
    if not (user_input := conversation.last_input):
        raise InputError("a team needs a prompt")
    if user_input.to:
        steps = [entry for entry in conversation.active.values() if isinstance(entry, StepStarted)]
        isolated = all(step.hears == "none" for step in steps[-1:])
        [answer] = yield TeamStep([user_input.to], hears="none" if isolated else "all", final=True)
        return TeamEnding(answer)
    if user_input.documents:
        return (
            yield from documents.review_in_parts(
                mode, members, user_input, user_input.rounds or rounds, output_schema
            )
        )
    return (yield from mode.play(members, user_input.rounds or rounds))


def _suggest_in_parts(error: Exception | None, task: Message) -> None:
    """Add `in_parts` as a remedy to an error about attachments that did not fit."""
    if isinstance(error, ContextOverflowError) and task.breakpoints:
        error.args = (f"{error}; or have the team read it in parts: --in-parts, `in_parts=True`",)


class TokenBudget:
    """A team's `max_total_tokens` limit. Calling it returns an outcome once it is spent.

    Like an agent's limit, the count carries on through pauses and crashes, and restarts after any
    other end.
    """

    def __init__(self, team: str, tokens: int, session: Session) -> None:
        self._team = team
        self._tokens = tokens
        self._session = session
        self._start = session._log.tokens[session._path] - _tokens_spent(session)

    def __call__(self) -> Outcome | None:
        spent = self._session._log.tokens[self._session._path] - self._start
        why = f"team {self._team} has spent {spent:,} tokens: raise its `max_total_tokens`"
        return Outcome.stopped(FinishReason.TOKEN_LIMIT, why) if spent >= self._tokens else None


def _tokens_spent(session: Session) -> int:
    """Count the tokens that a team and its members have used since its budget last restarted."""
    spent, own = 0, session._path
    for record in reversed(session._log.records):
        match record.entry:
            case RunEnded(FinishReason.PAUSED):
                pass
            case UserInput() | RunEnded() if record.path == own:
                break
            case entry if record.path[: len(own)] == own:
                spent += tokens_of(entry)
    return spent
