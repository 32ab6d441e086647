"""Runs of agents with scripted models."""

import asyncio

from hotseat import Agent, ToolCall
from hotseat.testing import ScriptedModel


def call(name, /, **arguments):
    return ToolCall(name, arguments)


async def never(*_):
    await asyncio.Future()


def results(session):
    return [(m.ok, m.content) for m in session.messages if m.role == "tool"]


def of_type(events, kind):
    return [event for event in events if event.type == kind]


async def collect(run):
    return [event async for event in run]


async def outcome_of(made, **options):
    """The one result of a call, after which the model is asked again."""
    with ScriptedModel(made, "Over") as model:
        result = await Agent("a", model, **options).run("Go")
    assert result.output == "Over"
    [outcome] = results(result.session)
    assert model.requests[-1].messages[-1].content == outcome[1]
    return outcome
