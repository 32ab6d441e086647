"""The console in Chromium, signed in to a real server."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from hotseat.testing import ScriptedModel
from tests.support.serving import serving

CONFIG = """
model = "m"
[agents.worker]
tools = ["tools.py:put", "tools.py:echo"]
approve = ["put"]
[agents.ann]
[agents.bob]
[agents.cite]
quotations = true
[teams.readers]
agents = ["ann", "bob"]
quotations = true
[teams.duel]
mode = "debate"
agents = ["ann", "bob"]
rounds = 2
[teams.panel]
agents = ["ann", "bob"]
[server]
max_runs = 1
drain_seconds = 0
"""
TOOLS = """
import pathlib
from hotseat import Artifact, ToolContext

def put(text: str):
    with pathlib.Path(__file__).with_name("lines").open("a") as file:
        file.write(text)

def echo(text: str, context: ToolContext):
    context.session.add_artifact(Artifact("page.html", text))
    return text
"""
expect.set_options(timeout=30_000)


@pytest.fixture
def console(tmp_path):
    """A page that is signed in. Leaving it fails if a script threw, or the policy had to act."""
    chromium = shutil.which("chromium") or pytest.skip("install Chromium to test the console")
    (tmp_path / "tools.py").write_text(TOOLS)

    @asynccontextmanager
    async def console(*steps, config=CONFIG, context=8192, environment=None, **device):
        models = {"m": ScriptedModel(*steps, context=context)} if steps else None
        async with (
            serving(tmp_path, config, models=models, environment=environment) as served,
            async_playwright() as driver,
        ):
            browser = await driver.chromium.launch(executable_path=chromium)
            page, faults = await (await browser.new_context(**device)).new_page(), []
            page.context.on("weberror", lambda thrown: faults.append(thrown.error.stack))
            page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
            page.served = served
            await page.goto(f"{served.url}/#key={served.key}")
            try:
                yield page
            finally:
                await browser.close()
                assert faults == []

    return console


def press(page, name):
    return page.get_by_role("button", name=name, exact=True).click()


async def send(page, agent, prompt, file=None):
    await page.get_by_label("Agent or team").select_option(agent)
    if file:
        upload = {"name": "notes.txt", "mimeType": "text/plain", "buffer": file.encode()}
        await page.set_input_files("input[type=file]", upload)
        await expect(page.get_by_label("Remove notes.txt")).to_be_visible()
    await page.get_by_label("Prompt").fill(prompt)
    await page.get_by_label("Prompt").press("Enter")
