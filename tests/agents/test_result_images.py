"""Images in tools' results."""

import base64
from itertools import pairwise

import pytest

from hotseat import Agent, Image, InputError, ModelHost, Session, Store
from hotseat.testing import ScriptedModel
from tests.support import tiny, tiny_parts
from tests.support.running import call, collect, of_type, results

RED, BLUE = tiny_parts.image((255, 0, 0)), tiny_parts.image((0, 0, 255))
BROKEN = Image("image/png", base64.b64encode(b"\x89PNG\r\n\x1a\n broken").decode())


def returning(*values):
    left = list(values)

    def look():
        return left.pop(0)

    return look


def images(request):
    return [(message.role, message.images) for message in request.messages if message.images]


async def test_an_image_follows_its_result_and_is_stored(tmp_path):
    model = ScriptedModel(call("look"), call("look"), "Over", "Again")
    agent = Agent("a", model, tools=[returning(RED, {"page": 1, "shots": [BLUE]})])
    async with Store(tmp_path / "store.db") as store:
        await agent.run("Go", session=Session("s", store=store))
        result = await agent.run("And?", session=Session("s", store=store))
    line = f"[image: image/png, {len(tiny_parts.png((255, 0, 0)))} bytes]"
    assert results(result.session)[0] == (True, line)
    assert results(result.session)[1][1].startswith('{"page": 1, "shots": ["[image: image/png')
    assert images(model.requests[-1]) == [("user", (RED,)), ("user", (BLUE,))]
    for before, after in pairwise(model.requests):
        assert after.messages[: len(before.messages)] == before.messages


async def test_what_no_model_could_see_is_one_line_with_the_reason():
    svg = Image("image/svg+xml", base64.b64encode(b"<svg/>").decode())
    model = ScriptedModel(call("look"), "Over")
    result = await Agent("a", model, tools=[returning([svg, *[RED] * 9])]).run("Go")
    [(_, text)] = results(result.session)
    assert "image/svg+xml, 6 bytes; only PNG" in text
    assert text.count("a result may have 8 images") == 1
    assert images(model.requests[-1]) == [("user", (RED,) * 8)]


async def test_an_image_that_a_service_refuses_is_left_out_from_then_on_and_others_stay():
    model = ScriptedModel(call("look"), call("look"), InputError("bad image"), "Over", "Again")
    agent = Agent("a", model, tools=[returning(RED, BROKEN)])
    run = agent.stream("Go")
    [warned] = of_type(await collect(run), "run_warned")
    assert (await agent.run("And?", session=run.result.session)).output == "Again"
    assert "does not take an image" in warned.text
    assert [images(request) for request in model.requests[3:]] == [[("user", (RED,))]] * 2
    assert model.requests[3].messages[-1].content.startswith("[image that you cannot see: ")


@pytest.mark.parametrize(("sees", "image"), [(True, RED), (True, BROKEN), (False, RED)])
async def test_the_engine_sees_it_or_gets_a_line_and_stays_warm(dense, sees, image, tmp_path):
    projector = tiny_parts.write_projector(tmp_path / "projector.gguf") if sees else None
    async with ModelHost(dense, projector=projector) as host:
        options = {"tool_choice": "required", "max_steps": 2, "max_tokens": 100, **tiny.PICKS}
        agent = Agent("a", host, tools=[returning(*[image] * 9)], **options)
        events = await collect(run := agent.stream("Go"))
        [preview] = await agent.explain("And?", session=run.result.session)
    first, second, *_ = run.result.model_calls
    assert second.usage.cached_tokens >= first.usage.input_tokens
    is_shown = sees and image is RED
    assert bool(images(preview.request)) == is_shown
    assert bool(of_type(events, "run_warned")) != is_shown
