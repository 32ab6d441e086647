"""A team, and the one runner for all of its modes."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

from hotseat.agents.agent import Agent
from hotseat.agents.loop import advance
from hotseat.agents.result import Outcome
from hotseat.agents.runnable import Runnable
from hotseat.agents.scope import Scope
from hotseat.core.errors import InputError, StoppedError
from hotseat.core.events import FinishReason
from hotseat.sessions.entries import Answer, Entry, Step, answers_in
from hotseat.sessions.session import Session
from hotseat.teams.conclusion import conclude
from hotseat.teams.mode import Mode
from hotseat.teams.parallel import Parallel
from hotseat.teams.transcript import briefing
from hotseat.tools.tool import Tool, ToolSource

MAX_MEMBERS = 256


class Team(Runnable):
    """Several agents on one task, in `Parallel` unless another mode is given.

    Every member is given `context` as its system message, then the attachments and the prompt, and
    only then its own instructions, so that the model reads what they share once.

    With a `private` transcript each member has its own history, and hears the others as attributed
    user content. With a `shared` one there is a single history, so nothing at all is read twice,
    but members see each other's instructions.

    An agent that has the team as a tool is told its `description`.
    """

    def __init__(
        self,
        name: str,
        members: Iterable[Agent],
        *,
        mode: Mode | None = None,
        context: str = "",
        transcript: Literal["private", "shared"] = "private",
        description: str = "",
    ) -> None:
        super().__init__(name, description)
        self.members = tuple(members)
        self.mode = mode or Parallel()
        self.context = context
        self.transcript = transcript
        if isinstance(self.mode, type) or not isinstance(self.mode, Mode):
            raise InputError(f"{mode!r} is not a mode: pass one such as RoundRobin(rounds=2)")
        if not all(isinstance(member, Agent) for member in self.members):
            raise InputError(f"every member of team {name} must be an Agent")
        if not 1 <= len(self.members) <= MAX_MEMBERS:
            raise InputError(f"team {name} has {len(self.members)} agents: 1 to {MAX_MEMBERS} fit")
        [(commonest, count)] = Counter(member.name for member in self.members).most_common(1)
        if count > 1:
            raise InputError(f"team {name} has more than one agent called {commonest}")
        if transcript not in ("private", "shared"):
            raise InputError(f"a transcript is `private` or `shared`, not `{transcript}`")
        if transcript == "shared" and not self.mode.takes_turns:
            raise InputError(
                f"to share a transcript, team {name} needs a mode that takes turns: round_robin"
            )
        kits = ((member.equipment.tools, member.equipment.sources) for member in self.members)
        if transcript == "shared" and len({_listing(*kit) for kit in kits}) > 1:
            raise InputError(
                f"to share a transcript, the members of team {name} need the same tools: they "
                "head the prompt, so all of it would be read again for every speaker"
            )

    @property
    def _structured(self) -> bool:
        return all(member.shape for member in self.members)

    def _agents(self) -> list[Agent]:
        return [agent for member in self.members for agent in member._agents()]

    async def _work(self, scope: Scope) -> Outcome:
        names = [member.name for member in self.members]
        while True:
            turn = scope.session.log.turn
            if unfinished := _unfinished(turn):
                if stop := await self._take(*unfinished, scope):
                    return stop
            elif step := self.mode.next_step(names, answers := answers_in(turn.values())):
                scope.session.append(step)
            else:
                shapes = {member.name: scope.shape or member.shape for member in self.members}
                return conclude(answers, self.mode.conclusion(answers), shapes)

    async def _take(self, place: int, step: Step, scope: Scope) -> Outcome | None:
        """Run a step's speakers together. One that stops without an answer lets the rest finish,
        and then ends the run. Those that were briefed in an earlier run carry on from there."""
        team, shared = scope.session, self.transcript == "shared"
        upcoming = (*(self._session_of(name, team).id for name in step.upcoming), *scope.callers)
        turns = []

        async def speak(member: Agent, turn: Scope) -> None:
            asked = briefing(member, place, team, turn.session, shared=shared)
            work = partial(advance, member, system=self.context, next_speakers=upcoming)
            result = await turn.conduct(asked or (), work)
            if result.finish_reason in _ANSWERED and not result.error:
                team.append(Answer(member.name, step.round, result.text, result.finish_reason))

        async with asyncio.TaskGroup() as group:
            for member in (m for m in self.members if m.name in step.speakers):
                turns.append(scope.child(member.name, self._session_of(member.name, team)))
                group.create_task(speak(member, turns[-1]))
        for turn in turns:
            if (result := turn.result) and isinstance(result.error, StoppedError):
                return Outcome.stopped(result.finish_reason, f"{turn.name}: {result.error}")
            if result and result.error:
                return Outcome(result.finish_reason, error=result.error)
        return Outcome(FinishReason.PAUSED) if team.pending else None

    def _session_of(self, member: str, team: Session) -> Session:
        return team.child(self.name if self.transcript == "shared" else member)


_ANSWERED = (FinishReason.COMPLETED, FinishReason.LENGTH)


def _unfinished(turn: Mapping[int, Entry]) -> tuple[int, Step] | None:
    """The last step and its place, with only the speakers who have yet to answer, if any have."""
    answered = set()
    for place, entry in reversed(list(turn.items())):
        if isinstance(entry, Answer):
            answered.add(entry.speaker)
        elif isinstance(entry, Step):
            left = tuple(name for name in entry.speakers if name not in answered)
            return (place, replace(entry, speakers=left)) if left else None
    return None


def _listing(tools: Iterable[Tool], sources: Iterable[ToolSource]) -> frozenset[object]:
    return frozenset([*(tool.name for tool in tools), *sources])
