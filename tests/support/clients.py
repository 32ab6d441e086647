"""The official clients, pointed at a test server."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import get_args

import httpx2
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.responses import Response, ResponseStreamEvent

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


EVENT_TYPES = {
    get_args(kind.model_fields["type"].annotation)[0]: kind
    for kind in get_args(get_args(ResponseStreamEvent)[0])
}


def response_events(text):
    """The events of a Responses stream, checked against the package's types, and for order."""
    raw = events(text)
    names = [line[7:] for line in text.split("\n") if line.startswith("event: ")]
    assert [(one["sequence_number"], one["type"]) for one in raw] == list(enumerate(names))
    return [EVENT_TYPES[one["type"]].model_validate(one, strict=True) for one in raw]


def streamed_response(text):
    """The response that ends a stream, after checking that the events before it add up to it."""
    first, *middle, last = response_events(text)
    assert (first.type, first.response.id) == ("response.created", last.response.id)
    items, item, pieces = [], None, ""
    for event in middle:
        if event.type == "response.output_item.added":
            assert (item, event.output_index) == (None, len(items))
            item, pieces = event.item, ""
        elif event.type == "response.output_item.done":
            assert not pieces or json.dumps(pieces) in json.dumps(event.item.to_dict())
            items, item = [*items, event.item], None
        elif event.type != "response.in_progress":
            assert (event.item_id, event.output_index) == (item.id, len(items))
            pieces += getattr(event, "delta", "")
            assert pieces == getattr(event, "text", pieces)
    assert items == last.response.output
    return last.response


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

    async def respond(self, streamed, **fields):
        """A response, of which every event and field has been checked against its type."""
        fields = {"model": "m", "input": "Hi", "stream": streamed} | fields
        async with self.openai.responses.with_streaming_response.create(**fields) as raw:
            text = await raw.text()
        if streamed:
            return streamed_response(text)
        return Response.model_validate_json(text, strict=True)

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
