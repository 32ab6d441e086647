"""A user's program, which is type-checked and never run.

Each `type: ignore` is an error that mypy must find, since it reports one that is unused.
"""

from dataclasses import dataclass
from typing import Any, Literal, assert_type

from pydantic import BaseModel

from hotseat import (
    Agent,
    GateVerdict,
    Model,
    Parallel,
    Result,
    RoundRobin,
    Run,
    Session,
    SessionRunner,
    Team,
    ToolCall,
    ToolContext,
    TurnContext,
    ValidatorContext,
)


class Mood(BaseModel):
    happy: bool


@dataclass
class User:
    name: str


def greet(context: ToolContext[User]) -> str:
    assert_type(context.deps, User)
    return context.deps.nmae  # type: ignore[attr-defined,no-any-return]


def gate(call: ToolCall, context: ToolContext[User]) -> GateVerdict | None: ...
def plain_gate(call: ToolCall, context: ToolContext) -> None: ...
def check_text(answer: str) -> None: ...
async def check_mood(mood: Mood, context: ValidatorContext[User]) -> Mood | None: ...


def facts(session: Session, context: ToolContext[User]) -> dict[str, str]:
    return {"user": context.deps.name}


def plain_facts(session: Session) -> dict[str, str]:
    return {}


async def handler(turn: TurnContext[User]) -> str:
    return assert_type(turn.deps, User).name


async def outputs(model: Model) -> None:
    text, moods = Agent("a", model), Agent("b", model, output=Mood, max_steps=3)
    assert_type((await text.run("Hi")).output, str)
    assert_type((await moods.run("Hi")).output, Mood)
    assert_type(moods.run_sync("Hi", temperature=0, model=model), Result[Mood])
    assert_type(moods.stream("Hi"), Run[Mood])
    async with moods.stream("Hi") as run:
        assert_type(run.result.output, Mood)
    _ = (await moods.run("Hi")).output.sad  # type: ignore[attr-defined]

    assert_type((await text.run("Hi", output=Mood)).output, Mood)
    assert_type(moods.run_sync("Hi", output=list[int]).output, list[int])
    assert_type(text.stream("Hi", output=Mood | None).result.output, Mood | None)
    assert_type(
        Agent("c", model, output=Literal["y", "n"]).run_sync("Hi").output, Literal["y", "n"]
    )
    assert_type(Agent("d", model, output={"type": "object"}).run_sync("Hi").output, Any)
    assert_type(text.run_sync("Hi", output={"type": "object"}).output, Any)
    assert_type(Team("t", [text, moods]).run_sync("Hi", deps=1, seed=1).output, Any)

    text.run_sync("Hi", temperature="hot")  # type: ignore[call-overload]
    text.run_sync("Hi", temprature=0)  # type: ignore[call-overload]
    assert_type(text.run_sync("Hi", output=Mood, validator=check_mood).output, Mood)
    text.run_sync("Hi", output=Mood, validator=check_text)  # type: ignore[arg-type]
    Agent("e", model, validator=check_text)
    Agent("f", model, output=Mood, validator=check_text)  # type: ignore[arg-type]
    Agent("g", model, validator=check_mood)  # type: ignore[arg-type]


async def deps(model: Model) -> None:
    inferred = Agent("a", model, output=Mood, validator=check_mood, gate=gate, facts=facts)
    assert_type(inferred, Agent[Mood, User])
    declared: Agent[str, User] = Agent("b", model, tools=[greet])
    await declared.run("Hi", deps=User("Ada"))
    await declared.run("Hi", deps="Ada")  # type: ignore[call-overload]
    inferred.stream("Hi", deps=3)  # type: ignore[call-overload]

    untyped = Agent("c", model, gate=plain_gate, facts=plain_facts)
    await untyped.run("Hi", deps=3)
    everyone: list[Agent] = [inferred, declared, untyped]
    Team("t", everyone)

    SessionRunner(handler, deps=User("Ada"))
    SessionRunner(handler, deps="Ada")  # type: ignore[arg-type]


async def teams(members: list[Agent]) -> None:
    one = Team("t", members, mode=RoundRobin(), output=Mood, validator=check_mood, context="Hi")
    assert_type((await one.run("Hi", rounds=2, deps=3)).output, Mood)
    assert_type(one.run_sync("Hi"), Result[Mood])
    assert_type(one.stream("Hi"), Run[Mood])
    assert_type(one.run_sync("Hi", output=int).output, Any)
    assert_type(Team("t", [one], mode=Parallel(), output=Mood), Team[Any])
    assert_type(Team("t", members, mode=RoundRobin()), Team[Any])
    assert_type(Team("t", members, mode=RoundRobin(), output={"type": "object"}), Team[Any])
