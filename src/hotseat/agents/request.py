"""`RequestBuilder`: what an agent's model is sent, and how many tokens each part takes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from hotseat.agents.context import RunContext
from hotseat.agents.mcp_facts import McpFacts, first_listed
from hotseat.agents.output import OutputSchema
from hotseat.agents.spec import AgentSpec
from hotseat.agents.world_state import UNDO, WorldState, changed_facts, facts_from, undo_notice
from hotseat.core.errors import HotseatError, ToolsUnsupportedError
from hotseat.core.events import Manifest, ModelSwitched, RetryEvent, ToolsOffered
from hotseat.core.messages import Message
from hotseat.core.model import Request, Sampling, ToolChoice, unwrap
from hotseat.core.tenant import current_tenant
from hotseat.prompt.layout import request_messages
from hotseat.prompt.passages import passages_text
from hotseat.prompt.skills import ACTIVATE
from hotseat.prompt.templates import bundled
from hotseat.resilience.context_budget import count_until_full
from hotseat.sessions.entries import CompactionPlan, WorldUpdate
from hotseat.sessions.session import Session
from hotseat.sessions.turn_state import Step
from hotseat.sessions.window import Insertions, visible_messages
from hotseat.tools.tool import ToolContext
from hotseat.tools.toolbox import Toolbox


@dataclass(frozen=True)
class RequestBuilder:
    """Builds each request of one run from the session's history.

    The system prompt and the tools are fixed for the run, and the history only grows. So each
    request begins with the one before, and a local model reuses that one's KV. `native` says
    whether the model calls tools in its own format.
    """

    agent: AgentSpec
    session: Session
    system: str
    toolbox: Toolbox  # this run's tools, chosen from the agent's toolset
    output_schema: OutputSchema | None
    native: bool
    next_speakers: tuple[str, ...]
    world: WorldState | None  # facts that the model is told, such as the date
    tool_context: ToolContext  # for the agent's own `facts`
    servers: McpFacts | None
    _token_counts: dict[str, int]

    @classmethod
    async def create(
        cls,
        agent: AgentSpec,
        run_context: RunContext,
        system: str | None,
        next_speakers: tuple[str, ...],
    ) -> Self:
        """Fix the tools and the system prompt for a run. A `system` of None is the agent's own."""
        constraints = run_context.constraints
        toolbox = await agent.toolset.with_libraries(constraints.libraries).toolbox(
            agent.router,
            run_context.tree.mcp_tools,
            constraints.advertised,
            agent.max_context(constraints.max_context),
            first_listed(run_context.session),
        )
        if toolbox.tools:
            names = tuple(sorted(toolbox.tools))
            run_context.emit(
                ToolsOffered(names, toolbox.on_demand, toolbox.tokens, toolbox.context)
            )
        native = await _calls_natively(agent, toolbox)
        if system is None:
            system = agent.instructions
            if toolbox.tools and not agent.has_role:
                default = bundled("native" if native else "json", agent.name)
                system = "\n\n".join(filter(None, (default, system)))
        wanted = agent.settings.world_state
        world = (
            WorldState(agent.toolset, toolbox, run_context.warn)
            if wanted or (wanted is None and toolbox.tools)
            else None
        )
        servers = None
        if agent.toolset.sources:
            servers = McpFacts(
                agent.toolset, run_context.tree.mcp_tools, toolbox, run_context.warn_once
            )
        output_schema = run_context.schema_for(agent.output_schema)
        return cls(
            agent,
            run_context.session,
            system,
            toolbox,
            output_schema,
            native,
            next_speakers,
            world,
            run_context.tool_context(agent, ToolContext),
            servers,
            {},
        )

    async def log_world_changes(self) -> None:
        """Log the facts that have changed, such as the date, to go with the next message."""
        conversation, changed = self.session._conversation, await self._changed_facts()
        if notice := undo_notice(self.session):
            changed[UNDO] = notice
        if changed:
            self.session._append(
                WorldUpdate(changed, leads=conversation.entries[-1] is conversation.last_input)
            )

    def request(
        self, plan: CompactionPlan, insertions: Insertions, choice: ToolChoice = "auto"
    ) -> Request:
        """Build a request from the part of the history that a compaction `plan` leaves visible."""
        return self._request(self._messages(plan, insertions), choice)

    def request_for_summary(
        self, plan: CompactionPlan, end: int, ask: str, sampling: Sampling
    ) -> Request:
        """Build the request for a summary of the messages before `end`.

        It begins as the requests before it did, and so reuses their KV, unless they had skills
        attached.
        """
        messages = self._messages(plan, Insertions({}, can_load=bool(self.toolbox.tools)), end)
        request = self._request([*messages, Message("user", ask)], "none")
        return replace(request, schema=None, sampling=sampling)

    async def count(self, request: Request) -> int:
        """Count a request's tokens. Counting stops once they are more than the window."""
        await self.size("")  # a local model knows its context only once it has been asked
        return await count_until_full(self.agent.router, request)

    async def size(self, text: str) -> int:
        """Count the tokens that a text adds to a prompt."""
        if text not in self._token_counts:
            self._token_counts[text] = await self.agent.router.count(
                Request((Message("user", f"{text}."),))
            )
        return self._token_counts[text] - self._token_counts.get("", 0)

    async def manifest(self, plan: CompactionPlan, insertions: Insertions, total: int) -> Manifest:
        """Describe a request of `total` tokens: where it goes, and what each part takes."""
        history = self.session._conversation.history
        notes = (note.text for at, some in history.notes.items() if plan.shows(at) for note in some)
        found = (some for at, some in history.passages.items() if plan.shows(at))
        texts = {
            "system": [self.system],
            "world": [*notes],
            "passages": [*map(passages_text, found)],
            "skills": [*insertions.after.values(), *insertions.after_gap],
            "summary": [plan.summary],
        }
        parts = {
            name: sum([await self.size(text) for text in some]) for name, some in texts.items()
        }
        parts = {"tools": self.toolbox.tokens, **parts}
        parts["messages"] = max(total - sum(parts.values()), 0)
        fragments = {name: tokens for name, tokens in parts.items() if tokens}
        to = self.agent.router.destination()
        return Manifest(to.name, total, to.model.context, to.counts_exactly, fragments)

    async def manifest_after(
        self, retry: RetryEvent, request: Request, first: Manifest
    ) -> Manifest:
        """Describe the next attempt at a request, after a retry or a switch of models.

        Another model counts the whole afresh, and the parts are scaled in proportion.
        """
        name = retry.to if isinstance(retry, ModelSwitched) else retry.model
        if name == first.destination:
            return first
        to, total, exact = self.agent.router.destination(name), first.tokens, False
        with suppress(HotseatError):  # the attempt will meet this too
            total, exact = await to.model.count(request), to.counts_exactly
        parts = {
            part: size * total // max(first.tokens, 1) for part, size in first.fragments.items()
        }
        return Manifest(name, total, to.model.context, exact, parts)

    async def _changed_facts(self) -> dict[str, str]:
        if not (self.world or self.agent.facts or self.servers):
            return {}
        told, facts = self.session._conversation.history.told(), dict[str, str]()
        told.pop(UNDO, None)  # it happened, and so is never retracted
        if self.servers:
            facts |= await self.servers.facts(told)
        if self.world:
            facts |= await self.world.facts(told, self._files_just_read())
        if self.agent.facts:
            facts |= await facts_from(self.agent.facts, self.tool_context)
        return changed_facts(facts, told)

    def _files_just_read(self) -> list[str]:
        last = self.session._conversation.turn_state.last
        states = last.calls.values() if isinstance(last, Step) else ()
        calls = [self.toolbox.unwrap(s.call) for s in states if s.result and s.result.message.ok]
        return [str(call.arguments.get("path")) for call in calls if call.name == "read_file"]

    def _messages(
        self, plan: CompactionPlan, insertions: Insertions, end: int | None = None
    ) -> list[Message]:
        return list(visible_messages(self.session._conversation.history, plan, insertions, end))

    def _request(self, messages: Sequence[Message], choice: ToolChoice) -> Request:
        return Request(
            request_messages(self.system, messages),
            self.agent.sampling,
            agent=self.agent.name,
            session=self.session.id,
            tenant=current_tenant(),
            priority=self.agent.settings.priority,
            next_speakers=self.next_speakers,
            tools=self.toolbox.offer(self.session, choice),
            tool_choice=choice,
            schema=self.output_schema.schema if self.output_schema else None,
        )

    async def insertions(self, plan: CompactionPlan) -> Insertions:
        """Place the bodies of the active skills, which are no part of the stored history.

        A skill follows the result that first activated it. If a compaction has left that out, the
        skill follows the note that says so, newest first, for as long as there is room.
        """
        skills, activations = self.agent.skills, self._activations()
        again, notes = [], []
        window = min(self.agent.router.context, self.toolbox.context)
        room = window * self.agent.settings.skill_budget
        for name in dict.fromkeys(name for at, name in reversed(activations) if not plan.shows(at)):
            if (size := await self.size(skills[name].instructions)) <= room:
                again.append(name)
                room -= size
            else:
                notes.append(f"The skill {name} is left out: activate it again if you need it.")
        first = {
            name: at for at, name in reversed(activations) if plan.shows(at) and name not in again
        }
        return Insertions(
            {at: skills[name].instructions for name, at in first.items()},
            [*(skills[name].instructions for name in again), *notes],
            can_load=bool(self.toolbox.tools),
        )

    def _activations(self) -> list[tuple[int, str]]:
        """The number of each message that activated a skill, with the skill's name."""
        messages = self.session._conversation.history.messages() if self.agent.skills else []
        calls = (self.toolbox.unwrap(call) for message in messages for call in message.calls)
        named = {
            c.id: c.arguments.get("name")
            for c in calls
            if c.name == ACTIVATE and not c.arguments.get("file")
        }
        results = (
            (at, named.get(m.call_id)) for at, m in enumerate(messages) if m.call_id and m.ok
        )
        return [
            (at, name)
            for at, name in results
            if isinstance(name, str) and name in self.agent.skills
        ]


async def _calls_natively(agent: AgentSpec, toolbox: Toolbox) -> bool:
    """Whether the model takes tools in its own format, or must be told to write JSON."""
    if agent.settings.tool_call_mode != "auto" or not toolbox.offered:
        return agent.settings.tool_call_mode != "json"
    try:
        await unwrap(agent.router.destination().model).count(
            Request((Message("user", "."),), tools=toolbox.offered[:1])
        )
    except ToolsUnsupportedError:
        return False
    except HotseatError:  # the request itself will meet this, and may fail over
        pass
    return True
