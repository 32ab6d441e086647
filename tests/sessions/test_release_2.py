"""What release 0.2.0 stored, which every later one must read and resume.

If a test here fails, the product is at fault: migrate, and write nothing in release_2 again.
"""

import hashlib
import shutil
from pathlib import Path

import pytest

from hotseat import Checkpoints, InputError, Quotation, Session, Store, ToolCall, tenant
from hotseat.testing import ScriptedModel
from tests.sessions.release_2.cast import HERE, QUOTED, ask, ask_at_the_desk, lay_out, served
from tests.support.running import results

pytestmark = pytest.mark.slow

SHA256 = "88395455033a56bc75be6f7da8b15756c7c867f1e75c8f6fa02b58acd9f13710"
STANDINGS = {
    "titled": ("a", "completed", "Where are the invoices?"),
    "renamed": ("a", "completed", "Grüße an Ada"),
    "fork": ("a", "completed", "Grüße an Ada"),
    "fallback": ("backed", "completed", "One"),
    "broken": ("a", "failed", "A tale"),
    "quoted": ("cite", "completed", "The rent?"),
    "readers": ("readers", "completed", "The rent?"),
    "passages": ("librarian", "completed", "Rent"),
    "undone": ("coder", "completed", "Tidy"),
    "ralph": ("ralph", "completed", "Make it"),
    "paused": ("clerk", "paused", "Pay"),
    "question": ("clerk", "paused", "Ask"),
    "form": ("host", "paused", "Quote"),
}


@pytest.fixture(autouse=True)
async def store(tmp_path, monkeypatch):
    lay_out(folder := tmp_path / "project")
    shutil.copyfile(HERE / "sessions.db", folder / "sessions.db")
    monkeypatch.chdir(folder)
    async with Store("sessions.db") as store:
        yield store


async def found(store, words):
    return {match.snapshot.session_id for match in await store.search(words)}


def sent(model):
    return "\n".join(message.content for message in model.requests[0].messages)


def test_nobody_has_written_it_again():
    assert hashlib.sha256((HERE / "sessions.db").read_bytes()).hexdigest() == SHA256


async def test_every_session_stands_as_it_was_left_with_its_title(store):
    newest = await store.sessions()
    assert {s.session_id: (s.agent, s.status, s.title) for s in newest} == STANDINGS
    with tenant("acme"):
        assert [snapshot.title for snapshot in await store.sessions()] == ["Secret invoices"]


async def test_old_and_new_turns_are_found_and_a_title_stays(store):
    assert [await found(store, words) for words in ("invoice", "地下", "grüße", "secret")] == [
        {"titled"},
        {"titled"},
        {"renamed", "fork"},
        set(),
    ]
    await ask("a", "renamed", "Two", model := ScriptedModel("A pair"))
    assert sent(model) == "One\n1\nTwo"
    assert await found(store, "ada pair") == {"renamed"}


@pytest.mark.parametrize(
    ("name", "id", "count"), [("cite", "quoted", 1), ("readers", "readers", 2)]
)
async def test_quotations_read_back_and_new_ones_are_found_in_the_old_file(store, name, id, count):
    quotation = Quotation(QUOTED, True, "lease.txt", "line 2")
    session = await Session(id, store=store).load()
    assert set(session.quotations) == {quotation}
    assert session.quotations[0].passage[1] == QUOTED
    model = ScriptedModel(*['"640 euros a month, in advance"'] * count)
    result = await ask(name, id, "When?", model)
    assert (result.finish_reason, result.session.quotations[-1].found) == ("completed", True)


async def test_the_text_of_a_reply_that_broke_off_joins_the_history():
    await ask("a", "broken", "Go on", model := ScriptedModel("a time"))
    assert "Once upon" in sent(model)


async def test_passages_are_sent_as_they_were_found_though_the_files_have_changed():
    for file in Path("library").iterdir():
        file.write_text("Nothing")
    await ask("librarian", "passages", "Sure?", model := ScriptedModel("Yes"))
    assert (sent(model).count(QUOTED), sent(model).count("cleaned on Fridays")) == (1, 1)


async def test_checkpoints_name_their_machine_and_a_new_turn_has_its_own(store):
    checkpoints = Checkpoints(Session("undone", store=store))
    with pytest.raises(InputError, match="of /project/work are on the machine elsewhere"):
        await checkpoints.diff(turn=1)
    model = ScriptedModel(ToolCall("shell", {"command": "echo more >> notes.txt"}), "Done")
    await ask("coder", "undone", "Add", model)
    assert (await checkpoints.diff(turn=2)).text.endswith(" mine\n+more\n")


async def test_a_paused_call_is_approved_and_a_question_is_answered(store):
    [call] = (await Session("paused", store=store).load()).pending
    paid = await ask("clerk", "paused", call.approve(), ScriptedModel("Done"))
    [call] = (await Session("question", store=store).load()).pending
    answered = await ask("clerk", "question", call.answer("red"), ScriptedModel("Done"))
    assert results(paid.session) == [(True, "Paid 5")]
    assert (call.question, results(answered.session)) == ("Which colour?", [(True, "It is red")])


async def test_an_mcp_servers_form_is_filled_in_and_its_call_goes_on(store):
    session = await Session("form", store=store).load()
    [call] = session.pending
    assert (call.question, call.form["required"]) == ("Which <b>table</b> in Oslo?", ["name"])
    paused = await ask_at_the_desk(session, call.answer({"name": "Ada"}), ScriptedModel())
    assert [call.question for call in paused.pending] == ["For Ada?"]


async def test_a_stored_response_is_fetched_and_goes_on():
    id = (HERE / "response_id.txt").read_text().strip()
    async with served(model := ScriptedModel("Green")) as server:
        stored = (await server.http.get(f"/v1/responses/{id}")).json()
        body = {"model": "m", "input": "A third?", "previous_response_id": id}
        (await server.http.post("/v1/responses", json=body)).raise_for_status()
    assert stored["output"][0]["content"][0]["text"] == "Blue"
    assert sent(model) == "A colour?\nRed\nAnother?\nBlue\nA third?"


async def test_every_run_is_opened_again_with_its_events():
    async with served(ScriptedModel()) as server:
        events = {
            id: (await server.http.get(f"/api/sessions/{id}/events")).raise_for_status().json()
            for id in STANDINGS
        }
    assert {id: own[0]["type"] for id, own in events.items()} == dict.fromkeys(
        STANDINGS, "prompt_given"
    )
    assert [e["cause"] for e in events["fallback"] if e["type"] == "model_switched"] == ["down"]
    report = events["ralph"][-1]
    assert (report["goal_met"], "+new" in report["output"]) == (True, True)
