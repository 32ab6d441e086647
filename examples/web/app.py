"""A shop's assistant in a FastAPI application, whose refunds wait for a person's approval.

    pip install fastapi uvicorn
    uvicorn --app-dir examples/web --factory app:create_app
    curl -N localhost:8000/sessions/s1/messages -H 'X-User: ada' --json '{"text": "Refund order 7"}'
    curl -N localhost:8000/sessions/s1/calls/CALL_ID -H 'X-User: ada' --json '{"approved": true}'
    curl localhost:8000/tickets -H 'X-User: ada' --json '{"text": "Order 7 came broken"}'

The header X-User stands in for your own authentication. Each user is a tenant.
"""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

import hotseat
from hotseat import Agent, Decision, Model, ModelHost, OutputError, Run, Session, Store, ToolContext

ORDERS = {"ada": {7: "delivered", 8: "on its way"}, "bob": {9: "delivered"}}  # your database


@dataclass
class Customer:
    name: str
    orders: dict[int, str]


def signed_in(x_user: Annotated[str, Header()]) -> Customer:
    if x_user not in ORDERS:
        raise HTTPException(401, "unknown user")
    return Customer(x_user, ORDERS[x_user])


User = Annotated[Customer, Depends(signed_in)]


class Prompt(BaseModel):
    text: str = Field(min_length=1)


class Choice(BaseModel):
    approved: bool


class Ticket(BaseModel):
    order: int
    topic: Literal["damage", "delay", "other"]


def refund(order: int, context: ToolContext[Customer]) -> str:
    """Refund an order."""
    if order not in context.deps.orders:
        raise hotseat.ToolError(f"this customer has no order {order}")
    context.deps.orders[order] = "refunded"
    return f"Order {order} has been refunded."


def list_orders(session: Session, context: ToolContext[Customer]) -> dict[str, str]:
    return {f"order {n}": f"Order {n} is {status}." for n, status in context.deps.orders.items()}


def check_ticket(ticket: Ticket, context: ToolContext[Customer]) -> None:
    if ticket.order not in context.deps.orders:
        raise OutputError(f"the customer's orders are {list(context.deps.orders)}")


def create_app(model: Model | None = None, location: str | None = None) -> FastAPI:
    model, store = model or ModelHost(), Store(location)
    agent: Agent[str, Customer] = Agent(
        "assistant", model, tools=[refund], approve=["refund"], facts=list_orders, max_tokens=512
    )
    sorter = Agent("sorter", model, output=Ticket, validator=check_ticket)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if isinstance(model, ModelHost):
                await stack.enter_async_context(model)
            await stack.enter_async_context(store)
            yield

    app = FastAPI(lifespan=lifespan)

    async def respond(user: Customer, id: str, input: str | Decision | None) -> StreamingResponse:
        """A run that cannot begin has no snapshot, and is an HTTP error. The rest is a stream."""
        try:
            with hotseat.tenant(user.name):
                run = agent.stream(input, session=Session(id, store=store), deps=user)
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

    @app.post("/tickets")
    async def file_ticket(prompt: Prompt, user: User) -> Ticket:
        try:
            with hotseat.tenant(user.name):
                result = await sorter.run(prompt.text, deps=user, temperature=0, max_tokens=100)
            return result.output
        except (hotseat.InputError, OutputError) as error:
            raise HTTPException(422, str(error)) from error

    return app


async def server_sent(first: hotseat.Event, run: Run) -> AsyncIterator[str]:
    """A client that leaves aborts the run, which can then be resumed."""
    async with run:
        yield f"data: {json.dumps(first.to_dict())}\n\n"
        async for event in run:
            yield f"data: {json.dumps(event.to_dict())}\n\n"
