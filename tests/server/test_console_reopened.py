"""Runs in Chromium, live and when they are opened again."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from hotseat.testing import ScriptedModel
from tests.sessions.release_1.cast import HERE
from tests.support import reopening
from tests.support.running import call
from tests.support.serving import serving

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    """A page whose test fails if a script throws."""
    chromium = shutil.which("chromium") or pytest.skip("install Chromium to test the console")
    async with async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=chromium)
        page, faults = await browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.stack))
        yield page
        await browser.close()
    assert faults == []


@pytest.fixture
def signed_in(page, tmp_path):
    reopening.lay_out(tmp_path)

    @asynccontextmanager
    async def signed_in(model, config=reopening.CONFIG):
        async with serving(tmp_path, config, models={"m": model}) as served:
            await page.goto(f"{served.url}/#key={served.key}")
            await expect(page.get_by_label("Prompt")).to_be_visible()
            yield served
            await page.goto("about:blank")

    return signed_in


async def go(page, hash):
    """Open a view, and wait until the last one has gone."""
    await page.evaluate(
        """hash => location.hash === hash || new Promise((done) => {
            addEventListener("hashchange", () => setTimeout(done), {once: true});
            location.hash = hash;
        })""",
        hash,
    )


async def send(page, agent, file=""):
    await go(page, "#/talk/")
    await page.get_by_label("Agent or team").select_option(agent)
    if file:
        upload = {"name": "lease.txt", "mimeType": "text/plain", "buffer": file.encode()}
        await page.set_input_files("input[type=file]", upload)
        await expect(page.get_by_label("Remove lease.txt")).to_be_visible()
    await page.get_by_label("Prompt").fill("Go")
    await page.get_by_label("Prompt").press("Enter")


async def drawn(page):
    """The thread's markup, once no run is under way and throttled text has been drawn."""
    await expect(page.locator(".thread > .run-card").first).to_be_visible()
    await expect(page.locator(".thread [aria-busy]")).to_have_count(0)
    before, now = None, await page.locator(".thread").inner_html()
    while now != before:
        await page.wait_for_timeout(150)
        before, now = now, await page.locator(".thread").inner_html()
    return now


@pytest.mark.timeout(600)  # it plays every mode in a browser, which a busy machine makes slow
async def test_every_mode_is_drawn_after_a_restart_as_it_was_live(page, signed_in):
    live = {}
    async with signed_in(reopening.model()):
        for case in reopening.CASES:
            await send(page, case.agent, case.file)
            if case.agent == "paying":
                await page.get_by_role("button", name="Approve", exact=True).click()
            for words in case.shows:
                await expect(page.locator(".thread")).to_contain_text(words)
            markup = await drawn(page)
            live[await page.evaluate("location.hash")] = markup
            if case.agent == "parallel":
                names = page.locator(".members > * > header .name")
                await expect(names).to_have_text(["ann", "bob", "cy"])
            if case.agent == "moderated":
                names = page.locator(".round").last.locator(".name")
                await expect(names).to_have_text(["chair", "bob"])
    async with signed_in(ScriptedModel()):
        for hash, markup in live.items():
            await go(page, hash)
            assert await drawn(page) == markup


async def test_a_long_answer_among_three_says_that_there_is_more(page, signed_in):
    link = " https://example.com"

    def reply(request):
        lines = 2 if request.agent == "bob" else 40
        return "\n\n".join(f"Line {n} of {request.agent}" for n in range(1, lines + 1)) + link

    async with signed_in(ScriptedModel(*[reply] * 3)):
        await send(page, "parallel")
        await drawn(page)
        more = page.get_by_role("button", name="Show all")
        await expect(more).to_have_count(2)
        last = page.locator(".members").get_by_text("Line 40 of ann")
        await last.scroll_into_view_if_needed()
        await expect(last).not_to_be_in_viewport()
        await page.get_by_role("button", name="Show all of ann's answer").click()
        await last.scroll_into_view_if_needed()
        await expect(last).to_be_in_viewport()
        await page.get_by_role("button", name="Show less").click()
        await expect(more).to_have_count(2)
        await more.first.press("Shift+Tab")
        await expect(last.get_by_role("link")).to_be_focused()
        await expect(last).to_be_in_viewport()


async def test_turns_show_their_prompts_and_a_double_click_makes_one_true_fork(page, signed_in):
    async with signed_in(ScriptedModel("1", call("pay", amount=5), "2")) as served:
        await served.run(agent="chair", session_id="s", prompt="First <b>one</b>")
        await served.run(agent="clerk", session_id="s", prompt="Second")
        await go(page, "#/session/s")
        await page.get_by_role("button", name="Turns").click()
        await expect(page.locator(".turns .asked")).to_have_text(["First <b>one</b>", "Second"])
        await expect(page.locator(".turns .status").last).to_have_text("needs you")
        await page.keyboard.press("Escape")
        await page.get_by_role("button", name="Approve", exact=True).click()
        await expect(page.locator(".prose").last).to_have_text("2")
        original = await drawn(page)
        await page.get_by_role("button", name="Turns").click()
        await expect(page.locator(".turns .status").last).to_have_text("completed")
        await expect(page.locator(".turns")).not_to_contain_text("needs you")
        await page.keyboard.press("Escape")

        await page.get_by_role("button", name="Fork").dblclick()
        await expect(page.get_by_role("button", name="Turns 1")).to_be_visible()
        assert await drawn(page) == original
        assert len(await served.service.store.sessions()) == 2


async def test_a_team_of_the_first_release_is_drawn_without_its_configuration(
    page, signed_in, tmp_path
):
    shutil.copyfile(HERE / "sessions.db", tmp_path / "sessions.db")
    async with signed_in(ScriptedModel(), 'model = "m"\nstore = "sessions.db"'):
        await go(page, "#/session/team")
        await expect(page.locator(".members .prose")).to_have_text(["a before", "b before"] * 2)
        await go(page, "#/session/cut%20ralph")
        await expect(page.locator(".tasks li")).to_contain_text(["done"])
