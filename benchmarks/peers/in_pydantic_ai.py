from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.peers import INSTRUCTIONS, PROMPT, STEPS, fetch


def build(url):
    model = OpenAIChatModel("instant", provider=OpenAIProvider(base_url=url, api_key="none"))
    return Agent(model, instructions=INSTRUCTIONS, tools=[fetch])


async def run(agent, _file):
    """It has no store of its own."""

    async def follow(_, events):
        async for _ in events:
            pass

    limits = UsageLimits(request_limit=STEPS + 1)
    return (await agent.run(PROMPT, event_stream_handler=follow, usage_limits=limits)).output
