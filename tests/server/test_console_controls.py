"""The console's drafts, tenants, decisions, titles and search, in Chromium."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.support.browser import CONFIG, press, send
from tests.support.pdf import write_pdf
from tests.support.running import call

pytestmark = pytest.mark.slow

ASKER = '\n[agents.asker]\ntools = ["ask.py:confirm"]\n'
ASK = """
from hotseat import ToolContext

def confirm(context: ToolContext):
    return " ".join(context.ask(question) for question in ("Sure?", "Sure?", "Why?"))
"""


def follow(page, name):
    return page.get_by_role("navigation").get_by_role("link", name=name).first.click()


async def attach(page, name, data):
    await page.set_input_files("input[type=file]", {"name": name, "mimeType": "", "buffer": data})
    await expect(page.get_by_label(f"Remove {name}")).to_be_visible()


async def another_tab(page, address):
    tab = await page.context.new_page()
    await tab.goto(address)
    return tab


async def test_a_draft_outlasts_a_reload_the_inbox_a_send_and_its_sessions_deletion(
    console, tmp_path
):
    requests, typed = [], asyncio.Event()

    async def slowly(route):
        await typed.wait()
        await route.continue_()

    def reply(request):
        requests.append(request.messages[-1].content)
        return "Read"

    write_pdf(tmp_path / "scan", ["The rent", ""])
    async with console(reply) as page:
        field, composer = page.get_by_label("Prompt"), page.locator(".composer")
        await page.get_by_label("Agent or team").select_option("ann")
        await attach(page, "lease.pdf", (tmp_path / "scan").read_bytes())
        await expect(composer).to_contain_text("Warning: lease.pdf has no text on page 2.")
        await field.fill("First")
        await follow(page, "Inbox")
        await page.go_back()
        await expect(field).to_have_value("First")
        await page.reload()
        await expect(field).to_have_value("First")
        await expect(page.get_by_label("Agent or team")).to_have_value("ann")

        await page.route("**/api/runs", slowly, times=1)
        await field.press("Enter")
        await field.press_sequentially("Second")
        typed.set()
        await expect(page.locator(".prose")).to_have_text("Read")
        await expect(composer).to_contain_text("lease.pdf has no text on page 2")
        assert "The rent" in requests[0] and requests[0].endswith("First")
        await page.reload()
        await expect(field).to_have_value("Second")
        await expect(page.locator(".prose")).to_have_text("Read")
        await expect(composer.locator(".chip")).to_have_count(0)

        await attach(page, "lease.docx", b"\0\1\2")
        await field.press("Enter")
        await expect(composer.locator(".problem")).to_have_text(re.compile(r"^lease\.docx "))
        await press(page, "Remove lease.docx")
        [session] = (await page.served.http.get("/api/sessions")).json()
        await page.served.http.delete(f"/api/sessions/{session['session_id']}")
        await field.press("Enter")
        await expect(composer).to_contain_text("This session has been deleted")
        assert (await page.served.http.get("/api/sessions")).json() == []
        await press(page, "Move this to a new conversation")
        await expect(page.locator(".welcome")).to_be_visible()
        await expect(field).to_have_value("Second")


async def test_a_prompt_refused_while_away_comes_back_and_is_read_in_parts_as_edited(console):
    prompts = []

    def reply(request):
        prompts.append(str(request.messages))
        return "Fine"

    async with console(*[reply] * 40, context=2000) as page:
        await page.route("**/runs/*/events?*", lambda route: route.abort())
        await send(page, "panel", "Old words", file="Word after word.\n" * 800)
        await page.wait_for_url("**/session/**")
        await follow(page, "Inbox")
        await page.unroute("**/runs/*/events?*")
        await page.reload()
        await page.locator(".sessions a").click()
        await expect(page.get_by_label("Prompt")).to_have_value("Old words")
        await expect(page.locator(".thread").get_by_text("tokens and the window")).to_have_count(1)
        await expect(page.locator("main")).not_to_contain_text("--in-parts")
        await page.get_by_label("Prompt").fill("New words")
        await press(page, "Read it in parts")
        await expect(page.locator(".tasks .status").last).to_have_text("done")
        assert "New words" in prompts[0] and "Old words" not in prompts[0]
        await expect(page.get_by_label("Prompt")).to_have_value("")


async def test_a_tab_keeps_its_tenant_and_its_drafts_and_a_cut_key_is_asked_for_again(console):
    config = CONFIG + 'tenants = {acme = "ACME_KEY"}'
    async with console("Unused", config=config, environment={"ACME_KEY": "acme-key"}) as page:
        await page.get_by_label("Prompt").fill("Mine")
        other = await another_tab(page, f"{page.served.url}/#key=acme-k…")
        await expect(other.get_by_text("That key is wrong")).to_be_visible()
        await other.goto(f"{page.served.url}/#key=acme-key")
        await expect(other.locator(".tenant")).to_have_text("Tenant acme")
        await expect(other.get_by_label("Prompt")).to_have_value("")
        await other.get_by_label("Prompt").fill("Theirs")
        await press(other, "Sign out")
        await expect(other.get_by_label("The server's key")).to_be_visible()
        await page.reload()
        await expect(page.locator(".tenant")).to_have_text("The main key's tenant")
        await expect(page.get_by_label("Prompt")).to_have_value("Mine")
        await page.set_viewport_size({"width": 360, "height": 640})
        await expect(page.locator(".tenant")).to_be_visible()
        await expect(page.get_by_label("Search sessions")).to_be_hidden()


async def test_a_decision_acts_once_on_what_was_shown_and_every_tab_sees_it(console, tmp_path):
    (tmp_path / "ask.py").write_text(ASK)
    steps = [call("put", text="one"), call("put", text="two"), call("confirm"), "Done"]
    async with console(*steps, config=CONFIG + ASKER) as page:
        served = page.served
        for name in ("a", "b"):
            await served.run(agent="worker", session_id=name, prompt="Put")
        watcher = await another_tab(page, f"{served.url}/#/session/a/")
        await expect(watcher.locator(".approval dd")).to_have_text("one")
        await served.run(agent="asker", session_id="c", prompt="Ask")
        await follow(page, "Inbox")
        await page.get_by_role("button", name="Approve").first.hover()
        await expect(page.get_by_role("button", name="Approve").first).to_be_enabled()
        await page.mouse.down()
        await page.mouse.up()
        await expect(page.locator(".inbox dd")).to_have_text(["two"])
        await expect(page.get_by_role("button", name="Approve")).to_be_enabled()
        await page.mouse.down(click_count=2)
        await page.mouse.up(click_count=2)
        await expect(watcher.locator(".prose")).to_have_text("Done")
        await expect(watcher.locator(".approval")).to_have_count(0)
        await watcher.get_by_role("button", name="Fork").dblclick()
        await expect(watcher.locator(".sessions a")).to_have_count(4)
        await watcher.close()

        answer = page.get_by_label("Your answer")
        await answer.fill("yes")
        await page.reload()
        await expect(answer).to_have_value("yes")
        await press(page, "Answer")
        await expect(answer).to_have_value("")
        await answer.fill("quite")
        await press(page, "Answer")
        await expect(page.locator(".question")).to_have_text("Why?")
        stale = await served.http.post(
            "/api/sessions/c/answer", json={"question": "Sure?", "value": 1}
        )
        assert (stale.status_code, "stale" in stale.text) == (400, True)
        assert (tmp_path / "lines").read_text() == "one"
        assert len((await served.http.get("/api/sessions")).json()) == 4

    async with console("Unused", config=CONFIG.replace("worker", "renamed")) as page:
        await follow(page, "Inbox")
        await page.locator(".approval", has_text="two").get_by_role("button", name="Deny").click()
        await expect(page.locator(".notices")).to_contain_text("denied, but its turn cannot go on")
        await expect(page.locator(".inbox dd")).to_have_count(0)
        [decision] = (await page.served.http.get("/api/sessions/b")).json()["decisions"]
        assert decision["kind"] == "deny"


async def test_sessions_have_titles_and_are_searched_and_renamed_by_keyboard_on_a_phone(console):
    async with console("The <b>deposit</b> is due", "Flour") as page:
        await page.set_viewport_size({"width": 360, "height": 640})
        for prompt in ("Read my lease", "Bake " + "bread" * 40):
            await page.served.run(agent="ann", prompt=prompt)
        await page.get_by_role("button", name="Sessions").press("Enter")
        await expect(page.locator(".sessions .title")).to_contain_text(["Bake", "Read my lease"])
        await page.keyboard.press("Tab")
        await page.keyboard.type("deposit")
        await expect(page.locator(".sessions mark")).to_have_text(["deposit"])
        await expect(page.locator(".sessions .match")).to_contain_text("<b>deposit</b>")
        await page.locator(".sessions a").press("Enter")
        await expect(page.locator("h1 .title")).to_have_text("Read my lease")

        await page.get_by_role("button", name="Rename").press("Enter")
        await page.keyboard.type("عقد <i>")
        await page.keyboard.press("Enter")
        await expect(page.locator(".title")).to_have_text(["عقد <i>"] * 2)
        await page.get_by_role("button", name="Sessions").press("Enter")
        await page.get_by_label("Search sessions").fill("nowhere")
        await expect(page.locator(".sessions")).to_have_text("No session has those words.")
        assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_a_prompt_goes_to_its_sessions_agent_and_is_shown_once_on_a_slow_network(console):
    async def hold(address):
        """Hold back the next response from an address, until the event is set."""
        release = asyncio.Event()

        async def late(route):
            response = await route.fetch()
            await release.wait()
            await route.fulfill(response=response)

        await page.route(address, late, times=1)
        return release

    async with console(*"12345") as page:
        served, field = page.served, page.get_by_label("Prompt")
        answers, agent = page.locator(".prose"), page.get_by_label("Agent or team")
        await served.run(agent="ann", session_id="s", prompt="First")
        loaded = await hold("**/sessions/*/events")
        await page.locator(".sessions a").click()
        await expect(page.get_by_text("Loading the session")).to_be_visible()
        await field.fill("While it loads")
        async with page.expect_response("**/api/runs"):
            await field.press("Enter")
        await field.fill("Found by a poll")
        loaded.set()
        await expect(answers).to_have_text([*"12"])
        await expect(agent).to_have_value("ann")

        await expect(page.get_by_role("button", name="Send")).to_be_enabled()
        started = await hold("**/api/runs")
        await field.press("Enter")
        await expect(answers).to_have_text([*"123"])
        await expect(page.get_by_role("button", name="Send")).to_be_visible()
        await page.route("**/api/sessions?*", lambda route: route.abort())
        await expect(page.locator(".banner")).to_contain_text("does not answer")
        async with page.expect_response("**/runs/*/events?*"):
            started.set()
        await expect(page.get_by_role("button", name="Send")).to_be_enabled()
        await expect(answers).to_have_text([*"123"])

        await served.run(session_id="s", prompt="Unseen")
        await field.fill("Last")
        await press(page, "Send")
        await expect(answers).to_have_text([*"12345"])
        turns = (await served.http.get("/api/sessions/s/turns")).json()
        assert [turn["agent"] for turn in turns] == ["ann"] * 5


async def test_a_touch_screen_writes_lines_and_closes_the_drawer_and_dialogs(console):
    sideways = {"width": 667, "height": 320}
    async with console("Fine", has_touch=True, is_mobile=True, viewport=sideways) as page:
        await page.get_by_label("Prompt").tap()
        await page.keyboard.type("One\nTwo")
        await expect(page.get_by_label("Prompt")).to_have_value("One\nTwo")
        await page.get_by_role("button", name="Send").tap()
        await expect(page.locator(".prose")).to_have_text("Fine")
        assert (await page.locator(".conversation > .scroll").bounding_box())["height"] > 120

        await page.get_by_role("button", name="Sessions").tap()
        await page.locator(".sessions a").tap()
        await expect(page.locator(".drawer")).to_be_hidden()

        await page.get_by_role("button", name="Rename").tap()
        await page.get_by_label("Title").hover()
        await page.mouse.down()
        await page.mouse.move(2, 2)
        await page.mouse.up()
        await page.get_by_label("Title").fill("Still open")
        await page.touchscreen.tap(2, 2)
        await expect(page.locator("dialog")).to_have_count(0)
        await page.get_by_role("button", name="Changes").tap()
        await page.evaluate("location.hash = '#/inbox'")
        await expect(page.locator("dialog")).to_have_count(0)


async def test_hidden_tabs_leave_the_browsers_six_connections_free_and_catch_up(console):
    release = asyncio.Event()

    async def held(_):
        await release.wait()
        return "At last"

    def set_hidden(tab, hidden):  # without a window, every tab counts as visible
        return tab.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    async with console(held) as page:
        await page.served.start(agent="ann", session_id="s", prompt="Wait")
        for _ in range(6):
            tab = await another_tab(page, f"{page.served.url}/#/session/s/")
            await expect(tab.get_by_text("waiting for the model")).to_be_visible()
            await set_hidden(tab, True)
        await page.locator(".sessions a").click()
        await expect(page.get_by_text("waiting for the model")).to_be_visible()
        release.set()
        await expect(page.locator(".prose")).to_have_text("At last")
        await set_hidden(tab, False)
        await expect(tab.locator(".prose")).to_have_text("At last")
