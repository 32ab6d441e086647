"""A shop's assistant in a FastAPI application, whose refunds wait for a person's approval.

    pip install fastapi uvicorn
    uvicorn --app-dir examples/web --factory app:create_app
    curl -N localhost:8000/sessions/s1/messages -H 'X-User: ada' --json '{"text": "Refund order 7"}'
    curl -N localhost:8000/sessions/s1/calls/CALL_ID -H 'X-User: ada' --json '{"approved": true}'

The header X-User stands in for your own authentication. Each user is a tenant.
"""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

import hotseat
from hotseat import Agent, Decision, Model, ModelHost, Run, Session, Store

User = Annotated[str, Header(alias="X-User")]


class Prompt(BaseModel):
    text: str = Field(min_length=1)


class Choice(BaseModel):
    approved: bool


def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} has been refunded."


def create_app(model: Model | None = None, location: str | None = None) -> FastAPI:
    model, store = model or ModelHost(), Store(location)
    agent = Agent("assistant", model, tools=[refund], approve=["refund"], max_tokens=512)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if isinstance(model, ModelHost):
                await stack.enter_async_context(model)
            await stack.enter_async_context(store)
            yield

    app = FastAPI(lifespan=lifespan)

    async def respond(user: str, id: str, input: str | Decision | None) -> StreamingResponse:
        """A run that cannot begin has no snapshot, and is an HTTP error. The rest is a stream."""
        try:
            with hotseat.tenant(user):
                run = agent.stream(input, session=Session(id, store=store))
        except hotseat.InputError as error:
            raise HTTPException(400, str(error)) from error
        first = await anext(run)
        if isinstance(first, hotseat.RunStarted) and not first.snapshot_id:
            await run.aclose()
            raise HTTPException(409, str(run.result.error))
        return StreamingResponse(server_sent(first, run), media_type="text/event-stream")

    @app.post("/sessions/{id}/messages")
    async def send(id: str, prompt: Prompt, user: User) -> StreamingResponse:
        return await respond(user, id, prompt.text)

    @app.post("/sessions/{id}/calls/{call_id}")
    async def decide(id: str, call_id: str, choice: Choice, user: User) -> StreamingResponse:
        return await respond(user, id, Decision(call_id, "approve" if choice.approved else "deny"))

    @app.post("/sessions/{id}/resume")
    async def resume(id: str, user: User) -> StreamingResponse:
        return await respond(user, id, None)

    return app


async def server_sent(first: hotseat.Event, run: Run) -> AsyncIterator[str]:
    """A client that leaves aborts the run, which can then be resumed."""
    async with run:
        yield f"data: {json.dumps(first.to_dict())}\n\n"
        async for event in run:
            yield f"data: {json.dumps(event.to_dict())}\n\n"
