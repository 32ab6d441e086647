"""How an index follows its files, and what it keeps out."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys

import pytest

from hotseat import Agent, Attachment, Session, Store, Team, Workspace, tenant
from hotseat.testing import ScriptedModel
from tests.support.knowledge import ask, put, search, stored_in, warnings_in
from tests.support.running import call, of_type, outcome_of, stopped

NOTHING = "No passage matches."
KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC hunter2\n"
KILLED = """
import os, sys, time
from hotseat import Agent
from hotseat.testing import ScriptedModel

def hook(event, args):
    if event == "open" and str(args[0]).endswith("/4.txt"):
        time.sleep(0.6)  # past the next commit
    if event == "open" and str(args[0]).endswith("/7.txt"):
        os.kill(os.getpid(), 9)

sys.addaudithook(hook)
Agent("a", ScriptedModel("Over"), knowledge="papers").run_sync("Go")
"""


def progress_in(events):
    return [(event.done, event.total) for event in of_type(events, "index_progress")]


async def test_edits_additions_and_deletions_are_followed(papers, home):
    a, b = put(papers / "a.txt", "The cat is Miso"), put(papers / "b.txt", "The dog is Rex")
    assert "Miso" in await search("cat")
    before = a.stat()
    put(a, "The cat is Tofu")
    os.utime(a, ns=(before.st_atime_ns, before.st_mtime_ns))
    put(papers / "new/c.txt", "The bird is Pip")
    b.unlink()
    assert await search("Miso Rex") == NOTHING
    assert ("Tofu" in await search("cat"), "Pip" in await search("bird")) == (True, True)
    assert b"The dog is Rex" not in stored_in(home)


@pytest.mark.parametrize("way", ["deleted", "hidden"])
async def test_a_file_that_is_deleted_or_hidden_leaves_no_term_in_the_index(papers, home, way):
    file, _ = put(papers / "a.txt", "hunter2"), put(papers / "b.txt", "Other text")
    await search("text")
    if way == "deleted":
        file.unlink()
    await search("text", workspace=Workspace(hide=[file] if way == "hidden" else []))
    assert b"hunter2" not in stored_in(home)


async def test_progress_is_shown_and_a_file_that_has_not_changed_is_not_opened(papers):
    files = [put(papers / f"{number}.txt", f"Text {number}") for number in range(5)]
    progress = progress_in((await ask("Go"))[1])
    assert (progress[0], progress[-1]) == ((0, 5), (5, 5))
    assert progress_in((await ask("Go"))[1]) == []
    put(files[0], "An edit")
    script = KILLED.replace("/7.txt", "/1.txt")  # in a process that has cached nothing
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
    assert progress_in((await ask("Go"))[1]) == []


async def test_after_a_kill_the_indexing_goes_on_from_its_last_commit(papers):
    for number in range(10):
        put(papers / f"{number}.txt", f"Text n{number}")
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -signal.SIGKILL
    shown, events = await ask("n1 n6 n9")
    assert [f"Text n{number}" in shown for number in (1, 6, 9)] == [True] * 3
    assert 3 <= progress_in(events)[-1][1] <= 5


async def test_a_run_that_is_stopped_while_it_indexes_can_be_resumed(papers):
    for number in range(300):
        put(papers / f"{number}.txt", f"Text n{number}")
    agent = Agent("a", model := ScriptedModel("Over"), knowledge="papers")
    result = await stopped(agent.stream("n299"), at="index_progress")
    assert result.finish_reason == "aborted"
    await agent.run(session=result.session)
    assert "Text n299" in model.requests[0].messages[-1].content


@pytest.mark.parametrize("harm", ["deleted", "overwritten", "cut", "emptied", "of another format"])
async def test_an_index_is_disposable(papers, home, harm):
    put(papers / "a.txt", "The cat is Miso")
    found = await search("cat")
    [index] = home.glob("index/**/*.db")
    data = index.read_bytes()
    damaged = {"overwritten": b"damaged" * 999, "cut": data[:5000], "emptied": b""}
    put(index, damaged.get(harm, data[:60] + b"\0\0\0\0" + data[64:]))
    if harm == "deleted":
        shutil.rmtree(home / "index")
    assert await search("cat") == found


async def test_an_index_that_cannot_be_written_is_warned_of(papers, home):
    put(home / "index/knowledge", "a file in the way")
    shown, events = await ask("cat")
    assert (shown, "cannot use the index" in warnings_in(events)) == ("cat", True)


async def test_searches_at_once_read_each_file_once(papers):
    for number in range(50):
        put(papers / f"{number}.txt", f"Text n{number}")
    runs = await asyncio.gather(*(ask(f"n{number}") for number in range(6)))
    assert all(f"Text n{number}" in shown for number, (shown, _) in enumerate(runs))
    assert sum(bool(progress_in(events)) for _, events in runs) == 1


async def test_a_file_that_cannot_be_read_is_named_and_the_others_are_searched(papers):
    put(papers / "bad.pdf", "%PDF-1.4 damaged")
    put(papers / os.fsdecode(b"odd\xff.txt"), "The cat is Miso")
    put(papers / "empty.txt", "")
    os.mkfifo(papers / "pipe")
    (papers / "loop").symlink_to(papers)
    (papers / "gone.txt").symlink_to("nowhere")
    for _ in range(2):
        shown, events = await ask("cat")
        assert "Miso" in shown
        assert all(f"papers/{name}" in warnings_in(events) for name in ("bad.pdf", "loop", "gone"))


async def test_a_file_that_goes_bad_in_a_run_is_named_by_the_next_search(papers):
    def spoil_and_search(_):
        put(papers / "bad.pdf", "%PDF-1.4 damaged")
        return call("search_knowledge", query="cat")

    events, agent = [], Agent("a", ScriptedModel(spoil_and_search, "Over"), knowledge="papers")
    await agent.run("Go", on_event=events.append)
    assert "papers/bad.pdf" in warnings_in(events)


def secret_by(way, papers):
    project = papers.parent
    match way:
        case "name":
            put(papers / "prod.env", "hunter2")
        case "content":
            put(papers / "a.txt", KEY)
        case "link":
            (papers / "a.md").symlink_to(put(project / "prod.env", "hunter2"))
        case "hard link":
            os.link(put(project / ".env", "hunter2"), papers / "a.md")
        case "link to it":
            put(project / "api/x", "").with_name(".env").symlink_to(
                put(papers / "a.txt", "hunter2")
            )
        case "link out":
            (papers / "a.md").symlink_to(put(project.parent / "diary.md", "hunter2"))
        case "link into a hidden folder":
            (papers / "a.md").symlink_to(put(project / ".git/config", "hunter2"))
        case "hide":
            put(papers / "private/a.md", "hunter2")
        case "link into hide":
            (papers / "a.md").symlink_to(put(project / "private/a.md", "hunter2"))


@pytest.mark.parametrize(
    "way",
    [
        *("name", "content", "hide", "link", "hard link", "link to it", "link out"),
        *("link into a hidden folder", "link into hide"),
    ],
)
async def test_a_secret_is_never_indexed(papers, home, way):
    secret_by(way, papers)
    shown, events = await ask("hunter2", workspace=Workspace(hide=["private", "papers/private"]))
    assert (shown, b"hunter2" in stored_in(home)) == ("hunter2", False)
    assert "left out of the search: papers/" in warnings_in(events)


async def test_a_link_within_the_workspace_is_followed(project, papers):
    (papers / "a.md").symlink_to(put(project / "drafts/a.md", "The cat is Miso"))
    assert "papers/a.md" in await search("cat")
    put(project / "drafts/a.md", "The cat is Tofu")
    assert "Tofu" in await search("cat")


async def test_a_change_of_the_rules_applies_to_files_that_have_not_changed(project, papers):
    put(papers / "prod.env", "hunter2")
    put(papers / "a.txt", "swordfish")
    assert "hunter2" in await search("hunter2", workspace=Workspace(show=["papers/prod.env"]))
    assert await search("hunter2") == NOTHING
    assert await search("swordfish", workspace=Workspace(hide=["papers/a.txt"])) == NOTHING
    assert "swordfish" in await search("swordfish")
    for link in (project / ".env", project / "app/deploy/prod.env"):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(papers / "a.txt")
        assert await search("swordfish") == NOTHING
        link.unlink()
        assert "swordfish" in await search("swordfish")


async def test_a_generated_folder_is_searched_only_if_it_is_named(papers):
    put(papers / "node_modules/a.md", "swordfish")
    assert await search("swordfish") == NOTHING
    for named in ("papers/node_modules", "*/node_modules/*.md"):
        assert "swordfish" in await search("swordfish", named)


async def test_what_is_hidden_from_one_member_is_hidden_from_its_team(papers):
    put(papers / "a.txt", "swordfish is the word")
    model = ScriptedModel("Over", "Over")
    members = [Agent("a", model), Agent("b", model, workspace=Workspace(hide=["papers/a.txt"]))]
    await Team("t", members, knowledge="papers").run("swordfish")
    assert not any("is the word" in one.messages[-1].content for one in model.requests)


async def test_no_library_has_a_tenants_notes(papers):
    options = {"memory": "papers", "knowledge": ["papers", "papers/*/*/*.md", "papers/**"]}
    with tenant("acme"):
        await outcome_of(call("remember", title="t", text="Secret plan"), **options)
        assert "Secret" in (await ask("plan", **options))[0]
    (papers / "link.md").symlink_to(next(papers.rglob("t.md")))
    for name in ("", "other"):
        with tenant(name):
            assert (await ask("plan", **options))[0] == "plan"


async def test_a_deleted_session_leaves_its_document_in_no_file(home):
    document = Attachment("d.txt", "Filler words here.\n" * 900 + "The password is swordfish.")
    model = ScriptedModel(*["Over"] * 20, context=2000)
    team = Team("t", [Agent("a", model)])
    async with Store() as store:
        session = Session("s", store=store)
        await team.run("Review", attachments=[document], in_parts=True, session=session)
        await team.run("Which password?", session=session)
        await store.delete("s")
    assert "swordfish" in model.requests[-1].messages[-1].content
    assert not any(b"swordfish" in file.read_bytes() for file in home.rglob("*") if file.is_file())
