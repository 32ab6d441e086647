from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

from benchmarks.peers import INSTRUCTIONS, PROMPT, STEPS, fetch


def build(url):
    model = ChatOpenAI(model="instant", base_url=url, api_key="none")
    return create_agent(model, [fetch], system_prompt=INSTRUCTIONS)


async def run(agent, file):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    config = {"configurable": {"thread_id": "one"}, "recursion_limit": 2 * STEPS + 2}
    async with AsyncSqliteSaver.from_conn_string(file) as agent.checkpointer:
        async for _ in agent.astream({"messages": [PROMPT]}, config, stream_mode="messages"):
            pass
        return (await agent.aget_state(config)).values["messages"][-1].content
