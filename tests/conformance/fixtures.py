"""The agents that the suite's cases name."""

from hotseat import (
    Agent,
    Artifact,
    FinishReason,
    HotseatError,
    InputError,
    ModelFinished,
    TextDelta,
    ToolContext,
    tool,
)
from tests.conformance import shapes
from tests.support.running import never


class SpecModel:
    """Unlike `ScriptedModel`, it streams only the chunks that a case gives it."""

    context = 8192

    def script(self, responses, chunks):
        self._responses, self._chunks = iter(responses), iter(chunks)

    async def count(self, request):
        return 0

    async def stream(self, request):
        for chunk in next(self._chunks, ()):
            yield TextDelta(shapes.text_of(chunk["content"]))
        response = next(self._responses)
        if "error" in response:
            refused = response["error"].get("status") == "INVALID_ARGUMENT"
            raise (InputError if refused else HotseatError)(response["error"]["message"])
        cut = response.get("finishReason") == "length"
        [message] = shapes.to_messages(response["message"])
        yield ModelFinished(message, FinishReason.LENGTH if cut else FinishReason.COMPLETED)


@tool(name="testTool")
def plain():
    return "tool called"


@tool(name="interruptTool")
def interrupts(query: str, context: ToolContext):
    while True:
        context.ask(query)


@tool(name="restartTool")
def restarts(action: str, context: ToolContext):
    context.ask(f"Go on with {action}?")
    return {"result": f"confirmed: {action}"}


async def failing(turn):
    raise RuntimeError("intentional failure")


async def with_artifacts(turn):
    for name, text in (("doc1", "v1"), ("doc1", "v2"), ("doc2", "other")):
        turn.session.add_artifact(Artifact(name, text))
    return "done"


async def with_numbered_artifact(turn):
    number = len(turn.session.artifacts) + 1
    turn.session.add_artifact(Artifact(f"doc{number}", f"content{number}"))
    return "done"


async def with_counter(turn):
    turn.session.update_custom(
        lambda old: {**(old or {}), "counter": (old or {}).get("counter", 0) + 1}
    )
    return "done"


async def with_three_changes(turn):
    turn.session.update_custom(lambda _: {"counter": 1, "status": "working"})
    turn.session.update_custom(lambda old: old | {"counter": 2})
    turn.session.update_custom(lambda old: old | {"status": "done"})
    return "done"


def _agent(*tools):
    return lambda model: Agent("agent", model, tools=tools)


# How to make each from a model, and whether it has a store.
FIXTURES = {
    "promptAgent": (_agent(), False),
    "promptAgentWithStore": (_agent(), True),
    "promptAgentWithTools": (_agent(plain), False),
    "promptAgentWithInterrupt": (_agent(interrupts), True),
    "promptAgentWithRestartTool": (_agent(restarts), True),
    "customAgentBlocking": (lambda _: never, True),
    "customAgentFailing": (lambda _: failing, True),
    "customAgentWithArtifacts": (lambda _: with_artifacts, False),
    "customAgentWithArtifactsStore": (lambda _: with_numbered_artifact, True),
    "customAgentWithCustomState": (lambda _: with_counter, False),
    "customAgentWithCustomStateStore": (lambda _: with_counter, True),
    "customAgentWithMultiCustomState": (lambda _: with_three_changes, False),
}
