"""The reference servers "everything" and "filesystem". No call here reaches the network."""

import asyncio
import os
from pathlib import Path

import pytest

from hotseat import Agent, McpServer
from hotseat.testing import ScriptedModel
from tests.support import tiny_parts
from tests.support.running import call, collect, of_type, results

pytestmark = pytest.mark.slow


def reference(name, *args, **options):
    folder = os.environ.get("HOTSEAT_MCP_SERVERS") or pytest.skip("set HOTSEAT_MCP_SERVERS")
    command = Path(folder, "node_modules/.bin", f"mcp-server-{name}")
    return McpServer("ref", command=command, args=args, **options)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    with reference("everything", cwd=tmp_path_factory.mktemp("project")) as server:
        yield server


def agent_for(server, tool, **arguments):
    model = ScriptedModel(call(f"mcp_ref_{tool}", **arguments), "Over", context=64_000)
    return Agent("a", model, tools=[server], allow=["*"])


async def last_message(server, tool, **arguments):
    await (agent := agent_for(server, tool, **arguments)).run("Go")
    return agent.model.requests[-1].messages[-1]


async def test_a_form_with_every_kind_of_field_is_answered(everything):
    paused = await (agent := agent_for(everything, "trigger-elicitation-request")).run("Go")
    [pending] = paused.pending
    assert len(pending.form["properties"]) == 13
    wrong = pending.answer({"name": "Ada", "birthdate": "May"})
    assert "not a 'date'" in str((await agent.run([wrong], session=paused.session)).error)
    typed = {"name": "Ada", "check": "no", "titledMultipleSelectEnum": "salmon, fish-3"}
    done = await agent.run([pending.answer(typed)], session=paused.session)
    sent = "".join(results(done.session)[0][1].split())
    for part in ('"check":false', '"integer":42', '["fish-2","fish-3"]', '"action":"accept"'):
        assert part in sent
    assert "Server instructions are working" in agent.model.requests[0].messages[-1].content


@pytest.mark.parametrize("by_error", [False, True])
async def test_a_url_is_put_to_the_person(everything, by_error):
    url = "https://login.test/start"
    agent = agent_for(everything, "trigger-url-elicitation", url=url, errorPath=by_error)
    result, shown = await agent.run("Go"), []
    while result.pending:
        shown.append(result.pending[0].url)
        result = await agent.run([result.pending[0].answer("yes")], session=result.session)
    assert (len(shown), shown[-1]) == (1 + by_error, url)
    assert results(result.session)[0][0]


async def test_images_progress_roots_and_structured_content_are_passed_on(everything):
    [image] = (await last_message(everything, "get-tiny-image")).images
    assert image.media_type == "image/png"
    assert "/project0" in (await last_message(everything, "get-roots-list")).content
    weather = await last_message(everything, "get-structured-content", location="Chicago")
    assert weather.content.count("temperature") == 1
    slow = agent_for(everything, "trigger-long-running-operation", duration=0.4, steps=2)
    first, *_ = of_type(await collect(slow.stream("Go")), "tool_progress")
    assert (first.progress, first.total) == (1, 2)


async def test_resources_and_prompts_are_listed_and_read(everything):
    template = "demo://resource/dynamic/blob/{resourceId}"
    assert template in [one.uri for one in await everything.resources() if one.is_template]
    uri = template.format(resourceId=7)
    [file] = await everything.read_resource(uri)
    assert file.text.startswith("Resource 7")
    assert "Resource 7" in (await last_message(everything, "read_resource", uri=uri)).content
    _, embedded = await everything.get_prompt("resource-prompt", resourceType="Text", resourceId=3)
    assert embedded.content.startswith("demo://resource/dynamic/text/3:\n```\nResource 3")


async def test_filesystem_keeps_the_folder_it_was_given_and_its_images_are_images(tmp_path):
    (notes := tmp_path / "notes").mkdir()
    (notes / "red.png").write_bytes(tiny_parts.png((255, 0, 0)))
    (notes / "a.txt").write_text("once")
    async with reference("filesystem", "notes", cwd=tmp_path) as server:
        agent = agent_for(server, "read_media_file", path=str(notes / "red.png"))
        [(_, text)] = results((await agent.run("Go")).session)
        read = await last_message(server, "read_text_file", path=str(notes / "a.txt"))
        allowed = await last_message(server, "list_allowed_directories")
    assert text == f"[image: image/png, {(notes / 'red.png').stat().st_size} bytes]"
    assert agent.model.requests[-1].messages[-1].images == (tiny_parts.image((255, 0, 0)),)
    assert read.content == "once"
    assert allowed.content.split()[-1] == str(notes)


async def test_filesystem_without_a_folder_works_in_its_roots(tmp_path):
    async with reference("filesystem", cwd=tmp_path) as server, asyncio.timeout(60):
        while True:  # it takes them in a moment after its start
            if str(tmp_path) in (await last_message(server, "list_allowed_directories")).content:
                break
        assert "mcp_ref_read_resource" not in [tool.name for tool in await server.tools()]
