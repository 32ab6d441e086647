"""The console in Chromium, against a real server."""

import asyncio
import json

import pytest
from playwright.async_api import expect

from hotseat import Message
from hotseat.core.errors import ProviderError
from tests.support.browser import press, send
from tests.support.running import call, never
from tests.support.tiny import words

pytestmark = pytest.mark.slow


async def test_a_chat_is_rendered_survives_a_reload_and_can_be_stopped_and_branched(console):
    text = "# Plan\n1. **Mix** `flour`\n   - slowly\n2. Bake\n\n|a|b|\n|-|-|\n|1|2|\n```\nx<y\n```"
    async with console(Message("assistant", text, "Let me see"), never, "Another way") as page:
        await send(page, "ann", "Bake it", file="Flour 🌾")
        assert page.served.key not in page.url
        thread = page.locator(".thread")
        await expect(thread.locator(".prose pre")).to_have_text("x<y")
        await expect(thread.locator("ol > li strong, ol > li li, td")).to_have_text(
            ["Mix", "slowly", "1", "2"]
        )
        await expect(thread.get_by_text("Let me see")).to_be_hidden()
        await thread.get_by_text("Reasoning").click()
        await expect(thread.get_by_text("Let me see")).to_be_visible()

        await expect(page.get_by_role("button", name="Send")).to_be_visible()
        await send(page, "ann", "And then?")
        await expect(thread.get_by_text("waiting for the model")).to_be_visible()
        await page.reload()
        await expect(thread.locator(".prompt > p")).to_have_text(["Bake it", "And then?"])
        await expect(thread.locator(".prompt pre")).to_contain_text("Flour 🌾")
        await expect(thread.get_by_text("waiting for the model")).to_be_visible()
        await press(page, "Stop")
        await expect(thread.locator(".ending")).to_have_text("Stopped")

        await page.get_by_role("button", name="Turns").click()
        await page.get_by_role("link", name="Turn 1").click()
        await expect(page.get_by_text("a prompt starts a branch")).to_be_visible()
        await send(page, "ann", "Or else?")
        await expect(thread.get_by_text("Another way")).to_be_visible()
        await page.reload()
        await expect(thread.locator(".prompt > p")).to_have_text(["Bake it", "Or else?"])


async def test_a_call_waits_until_it_is_decided_in_the_chat_or_the_inbox(console, tmp_path):
    steps = [call("put", text="one\u202e"), call("put", text="two"), "Done"]
    async with console(*steps) as page:
        await send(page, "worker", "Put them")
        await expect(page.locator(".approval dd")).to_have_text("one\\u{202e}")
        await page.get_by_label("Reason, if you deny it").fill("Not that one")
        await press(page, "Deny")
        await expect(page.locator(".call .result").first).to_contain_text("Not that one")
        await expect(page.locator(".approval dd")).to_have_text("two")
        assert not (tmp_path / "lines").exists()

        await page.get_by_role("link", name="Inbox 1").click()
        await expect(page.locator(".inbox dd")).to_have_text("two")
        await press(page, "Approve")
        await expect(page.get_by_text("Nothing needs you")).to_be_visible()
        await page.go_back()
        await expect(page.locator(".prose")).to_have_text("Done")
        await expect(page.locator(".call .status")).to_have_text(["failed", "done"])
        assert (tmp_path / "lines").read_text() == "two"


async def test_a_servers_form_and_its_url_are_answered_in_the_inbox(console, desk, tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"d": {"url": f"{desk}/mcp"}}}))
    book = call("mcp_d_book", city="Oslo", log=str(tmp_path / "log"))
    visits = [call("mcp_d_log_in", url=f"https://{host}.test/in") for host in "ab"]
    config = 'model = "m"\nmcp = "mcp.json"\n[agents.clerk]'
    async with console(book, *visits, "Done", config=config) as page:
        await send(page, "clerk", "Book it")
        await page.get_by_role("link", name="Inbox 1").click()
        await expect(page.locator(".inbox .question")).to_contain_text(
            "Which <b>table</b> in Oslo?"
        )
        await page.get_by_label("Name (required)").fill("Ada")
        await page.get_by_label("Seats").fill("9")
        await page.get_by_label("Room").select_option("garden")
        await expect(page.get_by_label("cake")).to_be_checked()
        await page.get_by_label("cake").uncheck()
        await page.get_by_label("wine").check()
        await press(page, "Answer")
        await expect(page.locator(".inbox .problem")).to_contain_text("the maximum of 8")
        await page.get_by_label("Seats").fill("4")
        await press(page, "Answer")
        for host, choice in [("a", "Done"), ("b", "Decline")]:
            link = page.get_by_role("link", name=f"https://{host}.test/in")
            await expect(link).to_have_attribute("href", f"https://{host}.test/in")
            await press(page, choice)
        await expect(page.get_by_text("Nothing needs you")).to_be_visible()
        await page.go_back()
        await expect(page.locator(".prose")).to_have_text("Done")
        await expect(page.locator(".call .result")).to_contain_text(
            ["Oslo: Ada, 4, garden, wine", "accept", "decline"]
        )
        refused = await page.served.http.post("/api/runs", json={"resources": ["menu://today"]})
        assert (refused.status_code, "past the agent's gate" in refused.text) == (400, True)


async def test_model_and_tool_text_stays_text_and_its_images_are_not_fetched(console):
    # Of the server's own origin, which the policy would let through.
    markup = '<img src="/leak" onerror="document.title=1"><script>document.title=1</script>'

    def reply(_):
        image = f"![cat]({page.served.url}/leak)"
        return f"{markup}\n\n{image} ![dog](/leak) [go](javascript:alert(1)) [us](mailto:a@b.c)"

    async with console(call("echo", text=markup), reply) as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        await send(page, "worker", markup)
        for _ in ("live", "stored"):
            await expect(page.locator(".prose a")).to_have_text(["Image: cat", "us"])
            await expect(
                page.locator(".prompt, .call dd, .result, .prose p:first-child")
            ).to_have_text([markup] * 4)
            await expect(page.locator(".prose")).to_contain_text("[go](javascript:alert(1))")
            await page.get_by_role("button", name="Artifacts 1").click()
            await expect(page.locator("dialog pre")).to_have_text(markup)
            await expect(page.locator(":is(main, dialog) :is(img, script)")).to_have_count(0)
            await page.reload()
        assert [url for url in fetched if "leak" in url] == []


async def test_a_team_shows_its_rounds_its_failures_and_a_goal_that_it_did_not_meet(console):
    steps = ["Tea is best", "Coffee wins", "Tea is still best", ProviderError("it is down")]
    async with console(*steps) as page:
        await send(page, "duel", "Which drink?")
        await expect(page.locator(".agreement").first).to_contain_text("0% agreement, of 75%")
        for _ in ("live", "stored"):
            await expect(page.locator(".of-team > .end")).to_contain_text("The goal was not met")
            second = page.locator(".round").nth(1).locator(".run-card")
            await expect(second).to_contain_text(["Tea is still best", "It is down"])
            await page.reload()


async def test_a_refusal_keeps_the_draft_and_a_long_document_is_offered_in_parts(console):
    release = asyncio.Event()

    async def held(_):
        await release.wait()
        return "At last"

    async with console(held, *["Fine"] * 40, context=2000) as page:
        other = await page.served.start(agent="ann", prompt="Wait")
        await send(page, "panel", "Review it", file="Word after word.\n" * 800)
        await expect(page.locator(".composer .problem")).to_contain_text("The server is busy")
        release.set()
        await page.served.events(other)
        await press(page, "Send")
        await expect(page.locator(".of-team > .end")).to_contain_text("tokens and the window")
        await expect(page.locator(".thread").get_by_text("tokens and the window")).to_have_count(1)
        await press(page, "Read it in parts")
        await expect(page.locator(".tasks .status").last).to_have_text("done")


async def test_a_wrong_key_is_asked_for_again_and_a_lost_server_is_told_of(console):
    async with console("Unused") as page:
        await press(page, "Sign out")
        for key, expected in [("wrong", "That key is wrong."), (page.served.key, "None yet.")]:
            await page.get_by_label("The server's key").fill(key)
            await page.keyboard.press("Enter")
            await expect(page.get_by_text(expected)).to_be_visible()
        await page.context.set_offline(True)
        await expect(page.locator(".banner")).to_contain_text("does not answer")
        await page.context.set_offline(False)
        await expect(page.locator(".banner")).to_be_empty()


async def test_a_run_whose_events_are_missed_or_gone_is_read_from_its_session(console):
    missed = 'data: {"type": "events_missed"}\n\n'

    async def with_a_gap(route):
        *_, end = (await (await route.fetch()).text()).strip().split("\n\n")
        await route.fulfill(body=f"{missed}{end}\n\n")

    async def gone(route):
        await route.fetch()
        await route.fulfill(status=404)

    async with console(Message("assistant", "One", "Stored"), "Two") as page:
        for stream, shown in [(with_a_gap, ".collapsible:has-text('Stored')"), (gone, "text=Two")]:
            await page.route("**/runs/*/events?*", stream)
            await expect(page.get_by_role("button", name="Send")).to_be_visible()
            await send(page, "ann", "Go")
            await expect(page.locator(".thread").locator(shown)).to_be_visible()


async def test_a_turn_that_another_client_takes_while_the_page_reads_is_shown(console):
    async def overtaken(route):
        response = await route.fetch()
        await page.served.run(session_id="s", prompt="Again")
        await expect(page.locator(".sessions .status")).to_have_text("failed")
        await route.fulfill(response=response)

    async with console("One", ProviderError("it is down")) as page:
        await page.served.run(agent="ann", session_id="s", prompt="Go")
        await page.route("**/sessions/*/events", overtaken, times=1)
        await page.locator(".sessions a").click()
        await expect(page.locator(".prompt")).to_have_text(["Go", "Again"])


async def test_the_cache_view_follows_the_engine(console, dense):
    config = f"""
    models.m = {{source = "{dense}", slots = 1}}
    agents.ann = {{instructions = "{words(200, 1)}", max_tokens = 1}}
    agents.bob = {{instructions = "{words(200, 2)}", max_tokens = 1}}
    """
    async with console(config=config) as page:
        await page.get_by_role("navigation").get_by_role("link", name="Cache").click()
        await expect(page.get_by_text("No turns yet")).to_be_visible()
        for name in ("ann", "bob", "ann"):
            *_, end = await page.served.run(agent=name, session_id=name, prompt="Go")
            await expect(page.get_by_label("Slots").locator(".name")).to_have_text(name)
        await expect(page.get_by_label("RAM").get_by_text("bob")).to_be_visible()
        reused, read = end["usage"]["cached_tokens"], end["usage"]["evaluated_tokens"]
        turns = page.get_by_label("Turns").get_by_role("listitem")
        assert reused > 200
        await expect(turns).to_contain_text(
            [f"{reused} reused from RAM · {read} read", "first use", "first use"]
        )
        await page.served.service.models.hosts["m"].unload()
        await expect(page.get_by_label("Disk").get_by_text("ann")).to_be_visible()


async def test_a_file_is_read_while_the_prompt_is_typed_and_an_opened_session_is_restored(
    console, dense
):
    config = f'model = "{dense}"\n[agents.ann]\nmax_tokens = 4'
    async with console(config=config) as page:
        await page.get_by_label("Agent or team").select_option("ann")
        upload = {"name": "notes.txt", "mimeType": "text/plain", "buffer": words(600).encode()}
        await page.set_input_files("input[type=file]", upload)
        await expect(page.locator(".composer")).to_contain_text("read ahead, for notes.txt")
        await send(page, "ann", "Why?")
        await expect(page.locator(".token-usage")).to_contain_text("read ahead) · 17 read")
        await expect(page.locator(".totals")).to_contain_text("read ahead")

        [host] = page.served.service.models.hosts.values()
        await host.unload()
        await page.reload()
        await expect(page.locator(".composer")).to_contain_text("tokens read ahead")
        await send(page, "ann", "How?")
        await expect(page.locator(".token-usage").nth(1)).to_contain_text("· 17 read")
        [call, _] = page.served.service.observer.timeline.calls
        assert call.cache.source == "slot"


async def test_a_ralph_runs_report_and_diff_are_shown_and_its_changes_undone(console, tmp_path):
    config = """
        model = "m"
        workspace = "project"
        agents.coder = {tools = ["shell"], allow = ["shell"], sandbox = "direct"}
        [teams.fix]
        mode = "ralph"
        agents = ["coder"]
        rounds = 2
        tasks = [{id = "tests", check = "cat a; false"}]
    """
    (file := tmp_path / "project/a").parent.mkdir()
    file.write_text("old\n")
    better, worse = (call("shell", command=f"echo '{text}' > a") for text in ("2 passed", "<b>"))
    async with console(better, "Better", worse, "Worse", config=config) as page:
        await send(page, "fix", "Go")
        await expect(page.locator(".report")).to_be_visible()
        await expect(page.get_by_text("Artifact: report.md")).to_have_count(1)
        for _ in ("live", "reopened"):
            await expect(page.locator(".report")).to_contain_text("The best was iteration 1")
            await expect(page.locator(".report .added")).to_have_text("+<b>")
            await page.reload()
        await press(page, "Changes")
        await expect(page.locator("dialog option")).to_have_text(["All prompts", "Prompt 1"])
        await press(page, "Restore iteration 1")
        await expect(page.locator("dialog .patch .added")).to_have_text("+2 passed")
        file.write_text("mine")
        await press(page, "Undo all")
        await expect(page.locator(".outcome")).to_contain_text("it has been changed since")
        await press(page, "Overwrite them")
        await expect(page.get_by_text("No file is changed.")).to_be_visible()
        assert file.read_text() == "old\n"
        await press(page, "Redo")
        await expect(page.locator("dialog .patch .added")).to_have_text("+2 passed")
        assert file.read_text() == "mine"


@pytest.mark.parametrize(("who", "answers"), [("cite", 1), ("readers", 2)])
async def test_a_checked_quotation_opens_its_passage_live_and_after_a_reload(console, who, answers):
    real, false = "the rent is <b>640</b> euros a month", "The deposit is paid back in full"
    reply = f'It is dear: "{real}". But "{false}" [✓ notes.txt, line 9]'
    async with console(*[reply] * 3 * answers) as page:
        await send(page, who, "Costs?", file=f"Clause 3\nFrom May {real}, in advance.")
        for _ in ("live", "stored"):
            rows = page.locator(".source .status")
            await expect(rows).to_have_text(
                ["notes.txt, line 2", "Not found in the sources"] * answers
            )
            await expect(page.locator(".passage").first).to_be_hidden()
            await rows.first.click()
            await expect(page.locator(".passage mark").first).to_be_visible()
            await expect(page.locator(".passage mark")).to_have_text([real] * answers)
            await expect(page.locator(".passage").first).to_contain_text("Clause 3 From May the")
            await expect(page.locator(".prose").last).to_contain_text(
                "[✗ not found in the sources]"
            )
            await expect(page.locator(".prose:visible", has_text="dear")).to_have_count(answers)
            await expect(page.locator(".prose", has_text="line 9")).to_have_count(0)
            await expect(page.get_by_role("button", name="Send")).to_be_visible()
            await page.reload()
