"""An AutoGen program that knows nothing of Hotseat. OPENAI_BASE_URL says where its model is.

It reads its task and roles as JSON, and prints the seconds that it took and the tokens evaluated.
"""

import asyncio
import json
import logging
import sys
import time

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core import EVENT_LOGGER_NAME
from autogen_core.logging import LLMCallEvent
from autogen_ext.models.openai import OpenAIChatCompletionClient


class Usages(logging.Handler):
    """AutoGen's results leave out cached tokens, but its log has each whole response."""

    def __init__(self):
        super().__init__()
        self.all = []

    def emit(self, record):
        if isinstance(record.msg, LLMCallEvent):
            self.all.append(record.msg.kwargs["response"]["usage"])


async def main(task, roles, rounds, tokens):
    log = logging.getLogger(EVENT_LOGGER_NAME)
    log.setLevel(logging.INFO)
    log.addHandler(usages := Usages())
    abilities = dict.fromkeys(("vision", "function_calling", "json_output", "structured_output"))
    model = OpenAIChatCompletionClient(
        model="smol",
        model_info=abilities | {"family": "unknown"},
        temperature=0,
        max_tokens=tokens,
        extra_body={"ignore_eos": True},
    )
    agents = [AssistantAgent(name, model, system_message=role) for name, role in roles.items()]
    started = time.perf_counter()
    await RoundRobinGroupChat(agents, max_turns=rounds * len(agents)).run(task=task)
    seconds = time.perf_counter() - started
    assert [usage["completion_tokens"] for usage in usages.all] == [tokens] * rounds * len(agents)
    read = sum(u["prompt_tokens"] - u["prompt_tokens_details"]["cached_tokens"] for u in usages.all)
    print(json.dumps([seconds, read]))


if __name__ == "__main__":
    asyncio.run(main(**json.load(sys.stdin)))
