"""What a member is told when its turn comes, derived from the team's log and its own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from hotseat.agents.agent import Agent
from hotseat.agents.output import Shape
from hotseat.agents.runnable import Runnable
from hotseat.core.errors import InputError
from hotseat.core.messages import Message
from hotseat.prompt.layout import (
    cue_message,
    first_sentence,
    joined,
    task_message,
    teammate_message,
    with_schema,
)
from hotseat.sessions.entries import Added, Answer, Asked, Cued, Entry, Replaced, Replied, exchanges
from hotseat.sessions.log import Log
from hotseat.teams.documents.search import Shelf
from hotseat.teams.mode import Members, Step


class Briefings:
    """For the speakers of the step at one `place` in the team's log."""

    def __init__(
        self, team: Log, members: Members, step: Step, place: int, shape: Shape | None
    ) -> None:
        self._team = team
        self._members = members
        self._step = step
        self._place = place
        self._schema = shape.schema if shape else None

    def for_member(self, member: Runnable, own: Log, *, shared: bool) -> Asked | None:
        """All that its history lacks, and then the cue to speak. None if it has had that."""
        heard = own.asked.heard if own.asked else 0
        if heard == self._place + 1:
            return None
        if self._step.fresh:
            unheard = [(at, entry, False) for at, entry in self._tasks[-1:]]
        else:
            unheard = [item for item in self._audible if item[0] >= heard]
        earlier: list[Message] = []
        news = [task_message("", [self._step.material])] if self._step.material else []
        for place, entry, is_kept in unheard:
            match entry:
                case Asked(task, earlier=before) if self._is_told(member, entry):
                    if before:
                        earlier, news = [*earlier, *news, *before], []
                    if task.role == "tool":
                        earlier.append(task)
                    else:
                        news += self._task(place, entry, member, shared)
                case Added(messages):
                    earlier, news = [*earlier, *news, *messages], []
                case Replaced() if not heard:
                    earlier, news = entry.messages, []
                case Replaced():
                    raise InputError(
                        "a team cannot go on from a history that was replaced after it spoke"
                    )
                case Replied(reply) if reply.content:
                    news.append(teammate_message("An assistant", reply.content))
                case Answer(speaker) if not (is_kept and (shared or speaker == member.name)):
                    news.append(teammate_message(self._label(speaker), entry.text))
        tasks = [entry for _, entry, _ in unheard if isinstance(entry, Asked)]
        if any(task.documents for task in tasks) and not self._step.fresh:
            news += self._shelf.findings(None if shared else member.name, tasks[-1].message.content)
        cue = joined([*news, *self._cue(member, own, shared)] or [Message("user", "Go on.")])
        return Asked(cue, member.name, self._place + 1, tuple(earlier), self._schema, not tasks)

    @cached_property
    def _before(self) -> dict[int, Entry]:
        return {place: entry for place, entry in self._team.standing.items() if place < self._place}

    @cached_property
    def _tasks(self) -> list[tuple[int, Entry]]:
        return [(place, entry) for place, entry in self._before.items() if isinstance(entry, Asked)]

    @cached_property
    def _shelf(self) -> Shelf:
        return Shelf(self._before)

    @cached_property
    def _audible(self) -> list[tuple[int, Entry, bool]]:
        """Entries with their places, and whether an answer is in its speaker's own history. Who
        finished first must not change what is heard, so answers follow their steps, in order."""
        steps = {at: step for at, step in exchanges(self._before).items() if not step[0].aside}
        heard = {"all": [*steps], "last_step": [*steps][-1:], "none": []}[self._step.hears]
        audible: dict[int, list[tuple[int, Entry, bool]]] = {
            place: [(place, entry, True)]
            for place, entry in self._before.items()
            if isinstance(entry, Asked | Added | Replaced | Replied)
        }
        audible |= {place: [*self._answers(*steps[place])] for place in heard}
        return [item for place in sorted(audible) for item in audible[place]]

    def _answers(self, step: Cued, given: dict[str, int]) -> Iterator[tuple[int, Entry, bool]]:
        for place in (given[name] for name in step.speakers if name in given):
            answer = self._before[place]
            if isinstance(answer, Answer) and answer.ok and "part" not in answer.metadata:
                yield place, answer, not step.fresh

    def _is_told(self, member: Runnable, task: Asked) -> bool:
        return task.to in (None, member.name) or self._step.hears == "all"

    def _task(self, place: int, asked: Asked, member: Runnable, shared: bool) -> list[Message]:
        task = asked.message
        if asked.to and asked.to != member.name:
            return [replace(task, content=f"{self._label(asked.to)} was asked: {task.content}")]
        passages = [] if asked.documents else self._shelf.passages(place, task.content)
        return [*passages, task if shared else _marked(task)]

    def _cue(self, member: Runnable, own: Log, shared: bool) -> Iterator[Message]:
        """A team that is a member tells its own members their roles, and the schema."""
        schema = self._schema if isinstance(member, Agent) else None
        if text := with_schema(self._step.instruction, schema):
            instruction = Message("user", text)
            yield _marked(instruction) if len(self._step.speakers) > 1 else instruction
        if not isinstance(member, Agent):
            return
        role = member.instructions
        if any(isinstance(e, Asked) and e.speaker == member.name for e in own.standing.values()):
            # The history has it already, but a shared one has many roles to tell apart.
            role = first_sentence(role) if shared else ""
        yield cue_message(self._label(member.name), role)

    def _label(self, name: str) -> str:
        shown = self._members[name].display_name if name in self._members else name
        return name if shown == name else f"{shown} ({name})"


def _marked(message: Message) -> Message:
    """Every member's history will have it at the same place."""
    return replace(message, breakpoints=(*message.breakpoints, len(message.content)))
