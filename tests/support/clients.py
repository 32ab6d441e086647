"""The official clients, pointed at a test server."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx2
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.serving import Served, serving

MODEL = '[models.m]\nsource = "smol"\n'
PATHS = {"openai": "/v1/chat/completions", "anthropic": "/v1/messages"}
HI = [{"role": "user", "content": "Hi"}]
PARAMETERS = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def function(name, parameters=PARAMETERS, description=""):
    fields = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": fields}


def custom(name, parameters=PARAMETERS, description=""):
    return {"name": name, "description": description, "input_schema": parameters}


def body(**fields):
    """One that either protocol takes."""
    return {"model": "m", "max_tokens": 100, "messages": HI} | fields


def events(text):
    data = (line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data: "))
    return [json.loads(one) for one in data if one != "[DONE]"]


@dataclass
class Clients:
    served: Served
    openai: AsyncOpenAI
    anthropic: AsyncAnthropic

    @property
    def http(self):
        return self.served.http

    async def chat(self, streamed, **fields):
        if not streamed:
            return await self.openai.chat.completions.create(**body(**fields))
        fields = body(**fields) | {"stream_options": {"include_usage": True}}
        state = ChatCompletionStreamState()
        async with await self.openai.chat.completions.create(**fields, stream=True) as chunks:
            async for chunk in chunks:
                state.handle_chunk(chunk)
        return state.current_completion_snapshot

    async def message(self, streamed, **fields):
        if not streamed:
            return await self.anthropic.messages.create(**body(**fields))
        async with self.anthropic.messages.stream(**body(**fields)) as stream:
            return await stream.get_final_message()


@asynccontextmanager
async def gateway(folder, model=None, config=MODEL, **options):
    """`model` is served as `m`."""
    models = {"m": model} if model else None
    async with serving(folder, config, models=models, **options) as served:

        def settings():
            http = httpx2.AsyncClient(trust_env=False)
            return {"api_key": served.key, "max_retries": 0, "http_client": http}

        async with (
            AsyncOpenAI(base_url=f"{served.url}/v1", **settings()) as openai,
            AsyncAnthropic(base_url=served.url, **settings()) as anthropic,
        ):
            yield Clients(served, openai, anthropic)
