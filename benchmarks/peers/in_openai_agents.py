from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

from benchmarks.peers import INSTRUCTIONS, PROMPT, STEPS, fetch


def build(url):
    model = OpenAIChatCompletionsModel("instant", AsyncOpenAI(base_url=url, api_key="none"))
    return Agent("reader", instructions=INSTRUCTIONS, model=model, tools=[function_tool(fetch)])


async def run(agent, file):
    from agents import SQLiteSession

    session, untraced = SQLiteSession("one", file), RunConfig(tracing_disabled=True)
    result = Runner.run_streamed(
        agent, PROMPT, session=session, max_turns=STEPS + 1, run_config=untraced
    )
    async for _ in result.stream_events():
        pass
    return result.final_output
