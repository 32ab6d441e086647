"""examples/web, served by uvicorn on loopback."""

import asyncio
import json
import re
import runpy
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
import uvicorn

from hotseat import Store, tenant
from hotseat.testing import ScriptedModel
from tests.support.running import call, never
from tests.support.talking import eventually

pytestmark = pytest.mark.slow

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/web/app.py"))


@pytest.fixture(autouse=True)
def orders():
    """The example's database, in which each of some more users has the order of their number."""
    EXAMPLE["ORDERS"].update({f"user{n}": {n: "delivered"} for n in range(8)})
    return EXAMPLE["ORDERS"]


@asynccontextmanager
async def serving(model, location):
    server = uvicorn.Server(uvicorn.Config(EXAMPLE["create_app"](model, location), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        served = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            await served


async def post(client, user, path, **body):
    response = await client.post(f"/sessions/{path}", json=body, headers={"X-User": user})
    lines = [line for line in response.text.splitlines() if line.startswith("data: ")]
    return [json.loads(line[6:]) for line in lines] or response.status_code


async def test_sessions_run_at_once_and_an_approval_outlasts_the_server(location, orders):
    users, together = [f"user{n}" for n in range(8)], asyncio.Barrier(8)

    async def refunds(request):
        await together.wait()
        [order] = re.findall(r"Order (\d+) is", request.messages[-1].content)
        return call("refund", order=int(order))

    async with serving(ScriptedModel(*[refunds] * 8), location) as client:
        sent = (post(client, user, "s/messages", text="Refund my order") for user in users)
        streams = await asyncio.gather(*sent)
    assert [stream[-2]["arguments"] for stream in streams] == [{"order": n} for n in range(8)]
    assert {stream[-1]["finish_reason"] for stream in streams} == {"paused"}

    path = f"s/calls/{streams[3][-2]['call_id']}"
    async with serving(
        ScriptedModel(lambda asked: asked.messages[-1].content.split("\n")[0]), location
    ) as client:
        assert await post(client, "user4", path, approved=True) == 409
        events = await post(client, "user3", path, approved=True)
        assert await post(client, "user3", path, approved=True) == 409
    deltas = [event["text"] for event in events if event["type"] == "text_delta"]
    assert deltas == ["Order", " 3", " has", " been", " refunded."]
    assert [user for user in users if "refunded" in orders[user].values()] == ["user3"]


async def test_a_model_cannot_refund_another_users_order(location, orders):
    async with serving(ScriptedModel(call("refund", order=9), "Sorry"), location) as client:
        assert await post(client, "eve", "s/messages", text="Refund order 9") == 401
        paused = await post(client, "ada", "s/messages", text="Refund order 9")
        events = await post(client, "ada", f"s/calls/{paused[-2]['call_id']}", approved=True)
    assert [event["ok"] for event in events if event["type"] == "tool_finished"] == [False]
    assert orders["bob"] == {9: "delivered"}


async def test_a_ticket_is_sent_back_until_it_names_one_of_the_users_orders(tmp_path):
    wrong, right = ({"order": order, "topic": "damage"} for order in (9, 7))
    model = ScriptedModel(*map(json.dumps, [wrong, right, wrong, wrong, wrong]))
    request = {"json": {"text": "It came broken"}, "headers": {"X-User": "ada"}}
    async with serving(model, tmp_path / "store.db") as client:
        assert (await client.post("/tickets", **request)).json() == right
        assert (await client.post("/tickets", **request)).status_code == 422
    assert "orders are [7, 8]" in model.requests[1].messages[-1].content
    assert model.requests[0].sampling.temperature == 0


def test_the_guide_quotes_the_example_as_it_is():
    root = Path(__file__).parents[1]
    guide = (root / "docs/guides/application.md").read_text("utf-8")
    example = [line.strip() for line in (root / "examples/web/app.py").read_text().splitlines()]
    quoted = "".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)).splitlines()
    assert quoted
    assert [line for line in quoted if line.strip() not in example] == []


async def test_events_arrive_while_the_run_goes_on_and_a_client_that_leaves_aborts_it(location):
    async with serving(ScriptedModel(never, "Back"), location) as client, Store(location) as store:
        request = {"json": {"text": "Hi"}, "headers": {"X-User": "ada"}}
        async with client.stream("POST", "/sessions/s/messages", **request) as response:
            async for event in httpx2.EventSource(response):
                if json.loads(event.data)["type"] == "model_started":
                    assert await post(client, "ada", "s/messages", text="Too") == 409
                    break
        with tenant("ada"):
            assert (await store.wait((await store.latest("s")).id)).status == "aborted"
        assert (await post(client, "ada", "s/resume"))[-1]["output"] == "Back"
