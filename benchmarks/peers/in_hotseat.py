from benchmarks.peers import INSTRUCTIONS, PROMPT, STEPS, fetch
from hotseat import Agent, OpenAIModel


def build(url):
    model = OpenAIModel("instant", base_url=url, context=1_000_000)
    return Agent("reader", model, instructions=INSTRUCTIONS, tools=[fetch], max_steps=STEPS + 1)


async def run(agent, file):
    from hotseat import Session, Store

    async with Store(file) as store:
        async for _ in (events := agent.stream(PROMPT, session=Session(store=store))):
            pass
    return events.result.output
