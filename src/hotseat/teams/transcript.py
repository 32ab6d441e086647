"""What a member is told when its turn comes, derived from the team's log and its own."""

import re
from dataclasses import replace

from hotseat.agents.agent import Agent
from hotseat.core.messages import Message
from hotseat.prompt.layout import cue_message, joined, teammate_message
from hotseat.sessions.log import Answer, Asked, Step, standing
from hotseat.sessions.session import Session

_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=。)|\n")


def briefing(member: Agent, step: Step, team: Session, own: Session, *, shared: bool) -> Asked:
    """All that the member's history lacks, and then the cue to speak."""
    asked_before = [entry for entry in standing(own.log).values() if isinstance(entry, Asked)]
    heard = asked_before[-1].heard if asked_before else 0
    news: list[Message] = []
    for place, entry in standing(team.log).items():
        match entry:
            case _ if place < heard:
                pass
            case Asked(task) if shared:
                news.append(task)
            case Asked(task):  # every member's history will have it at the same place
                news.append(replace(task, breakpoints=(*task.breakpoints, len(task.content))))
            case Answer(speaker) if speaker != member.name and step.hears_others and not shared:
                news.append(teammate_message(speaker, entry.text))
    role = member.instructions
    if any(asked.speaker == member.name for asked in asked_before):
        # The history has it already, but a shared one has many roles to tell apart.
        role = _SENTENCE_END.split(role.strip(), maxsplit=1)[0] if shared else ""
    return Asked(joined([*news, cue_message(member.name, role)]), member.name, len(team.log))
