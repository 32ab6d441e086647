"""A team, and the one runner for all of its modes."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import takewhile
from typing import Literal

from hotseat.agents.agent import Agent
from hotseat.agents.loop import advance
from hotseat.agents.run import Runnable
from hotseat.agents.scope import Scope
from hotseat.core.errors import InputError
from hotseat.core.events import FinishReason
from hotseat.sessions.log import Answer, Asked, Step
from hotseat.sessions.session import Session
from hotseat.teams.mode import Mode
from hotseat.teams.parallel import Parallel
from hotseat.teams.transcript import briefing

MAX_MEMBERS = 256


class Team(Runnable):
    """Several agents on one task, in `Parallel` unless another mode is given.

    Every member is given `context` as its system message, then the attachments and the prompt, and
    only then its own instructions, so that the model reads what they share once.

    With a `private` transcript each member has its own history, and hears the others as attributed
    user content. With a `shared` one there is a single history, so nothing at all is read twice,
    but members see each other's instructions.
    """

    def __init__(
        self,
        name: str,
        members: Iterable[Agent],
        *,
        mode: Mode | None = None,
        context: str = "",
        transcript: Literal["private", "shared"] = "private",
    ) -> None:
        super().__init__(name)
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

    async def _work(self, scope: Scope) -> tuple[FinishReason, str]:
        names = [member.name for member in self.members]
        while step := self.mode.next_step(names, answers := _answers(scope.session)):
            scope.session.append(step)
            await self._take(step, scope)
        cut = any(answer.finish_reason is FinishReason.LENGTH for answer in answers)
        return FinishReason.LENGTH if cut else FinishReason.COMPLETED, self.mode.output(answers)

    async def _take(self, step: Step, scope: Scope) -> None:
        """Run a step's speakers together. One that fails lets the rest finish, and ends the run."""
        team, shared = scope.session, self.transcript == "shared"
        upcoming = tuple(self._session_of(name, team).id for name in step.upcoming)
        turns = []
        try:
            async with asyncio.TaskGroup() as group:
                for member in (m for m in self.members if m.name in step.speakers):
                    own = self._session_of(member.name, team)
                    asked = briefing(member, step, team, own, shared=shared)
                    work = partial(advance, member, system=self.context, next_speakers=upcoming)
                    turns.append(scope.child(member.name, own))
                    group.create_task(turns[-1].conduct(asked, work))
        finally:  # also on an abort, so that the log has every answer that a member's history has
            for turn in turns:
                if (result := turn.result) and result.finish_reason in _ANSWERED:
                    team.append(Answer(turn.name, step.round, result.output, result.finish_reason))
        for turn in turns:
            if turn.result and turn.result.error:
                raise turn.result.error

    def _session_of(self, member: str, team: Session) -> Session:
        return team.child(self.name if self.transcript == "shared" else member)


_ANSWERED = (FinishReason.COMPLETED, FinishReason.LENGTH)


def _answers(session: Session) -> list[Answer]:
    """Those of the current run."""
    latest = takewhile(lambda entry: not isinstance(entry, Asked), reversed(session.log))
    return [entry for entry in latest if isinstance(entry, Answer)][::-1]
