"""Members whose every word can be traced."""

import itertools

from hotseat import Agent
from hotseat.testing import ScriptedModel


def member(name, *steps, **settings):
    return Agent(name, ScriptedModel(*steps), instructions=f"ROLE-{name}", **settings)


def numbered(*names, turns=1):
    return [member(name, *(f"{name}{n + 1}!" for n in range(turns))) for name in names]


def seen(agent, call=-1):
    return "\n".join(message.content for message in agent.model.requests[call].messages)


def turns(result):
    return [(answer.speaker, answer.round) for answer in result.answers]


def assert_only_grows(requests):
    for earlier, later in itertools.pairwise(requests):
        assert later.messages[: len(earlier.messages)] == earlier.messages
    for request in requests:
        roles = [message.role for message in request.messages if message.role != "system"]
        assert roles == ["user", *["assistant", "user"] * (len(roles) // 2)]
