"""What a member is told when its turn comes, derived from the team's log and its own."""

from collections.abc import Iterator
from dataclasses import replace

from hotseat.agents.agent import Agent
from hotseat.core.errors import InputError
from hotseat.core.messages import Message
from hotseat.prompt.layout import cue_message, first_sentence, joined, teammate_message
from hotseat.sessions.entries import (
    Added,
    Answer,
    Asked,
    Entry,
    Replaced,
    Replied,
    Step,
    answers_in,
)
from hotseat.sessions.session import Session


def briefing(member: Agent, at: int, team: Session, own: Session, *, shared: bool) -> Asked | None:
    """All that the member's history lacks before the step `at` that place in the team's log, and
    then the cue to speak. None if it has had that already."""
    asked_before = [entry for entry in own.log.standing.values() if isinstance(entry, Asked)]
    heard = asked_before[-1].heard if asked_before else 0
    if heard > at:
        return None
    step = team.log.entries[at]
    assert isinstance(step, Step)
    earlier: list[Message] = []
    news: list[Message] = []
    before = {place: entry for place, entry in team.log.standing.items() if place < at}
    for place, entry in _in_speaking_order(before):
        match entry:
            case _ if place < heard:
                pass
            case Asked(task):
                if entry.earlier:
                    earlier, news = [*earlier, *news, *entry.earlier], []
                if task.role == "tool":
                    earlier.append(task)
                elif shared:
                    news.append(task)
                else:  # every member's history will have it at the same place
                    news.append(replace(task, breakpoints=(*task.breakpoints, len(task.content))))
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
            case Answer(speaker) if speaker != member.name and step.hears_others and not shared:
                news.append(teammate_message(speaker, entry.text))
    role = member.instructions
    if any(asked.speaker == member.name for asked in asked_before):
        # The history has it already, but a shared one has many roles to tell apart.
        role = first_sentence(role) if shared else ""
    cue = joined([*news, cue_message(member.name, role)])
    follows = not any(isinstance(e, Asked) for place, e in before.items() if place >= heard)
    return Asked(cue, member.name, at + 1, tuple(earlier), follows=follows)


def _in_speaking_order(entries: dict[int, Entry]) -> Iterator[tuple[int, Entry]]:
    """Answers are logged as they come, but who finished first must not change what is heard."""
    answers = iter(answers_in(entries.values()))
    for place, entry in entries.items():
        yield place, next(answers) if isinstance(entry, Answer) else entry
