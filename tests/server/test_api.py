"""The agent API over real sockets, with scripted models."""

import asyncio
import base64
import json
import sys
from contextlib import asynccontextmanager
from functools import partial

import httpx2
import pytest

from hotseat import ToolCall
from hotseat.testing import ScriptedModel
from hotseat.wire.events import read_event
from tests.support import remote
from tests.support.documents import saved
from tests.support.pdf import write_pdf
from tests.support.running import Breaking, call, never
from tests.support.serving import serving
from tests.support.talking import eventually

CONFIG = """
model = "m"
[agents.talker]
description = "Talks."
[agents.worker]
tools = ["tools.py:put", "tools.py:pose", "tools.py:keep"]
approve = ["put"]
[teams.both]
agents = ["talker", "worker"]
[server]
tenants = {acme = "ACME_KEY"}
"""
TOOLS = """
import pathlib
from hotseat import Artifact, ToolContext

def put(text: str):
    with pathlib.Path(__file__).with_name("lines").open("a") as file:
        file.write(text)

def pose(context: ToolContext):
    return context.ask("Which?")

def keep(context: ToolContext):
    context.session.add_artifact(Artifact("notes/plan", "<b>Plan</b>", {"n": 1}))
    return "half a pair: \\ud800"
"""
ACME = {"Authorization": "Bearer acme-key"}


@pytest.fixture
def serve(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)

    @asynccontextmanager
    async def serve(*steps, settings=""):
        with ScriptedModel(*steps) as model:
            options = {"models": {"m": model}, "environment": {"ACME_KEY": "acme-key"}}
            async with serving(tmp_path, CONFIG + settings, **options) as served:
                served.model = model
                yield served

    return serve


class Held:
    """A step that waits to be let go."""

    def __init__(self, reply="At last"):
        self.reached, self.released, self.reply = asyncio.Event(), asyncio.Event(), reply

    async def __call__(self, _):
        self.reached.set()
        await self.released.wait()
        return self.reply


async def got(served, path, **options):
    response = await served.http.get(f"/api/{path}", **options)
    assert response.status_code == 200, response.text
    return response.json()


async def post(served, path, status=200, **body):
    response = await served.http.post(f"/api/{path}", json=body)
    assert response.status_code == status, response.text
    return response.json()


async def test_a_run_outlives_its_reader_who_picks_up_after_the_last_event_id(serve):
    async with serve(held := Held("one two three")) as served:
        run = await served.start(agent="talker", prompt="Go")
        async with served.http.sse(f"/api/runs/{run['run_id']}/events") as source:
            first = await anext(aiter(source))
        assert run.pop("warnings") == []
        assert await got(served, "runs") == [run]
        held.released.set()
        rest = await served.events(run, headers={"Last-Event-ID": first.id})
        assert [json.loads(first.data), *rest] == await served.events(run)
        assert [event["seq"] for event in rest] == list(range(1, len(rest) + 1))
        assert rest[-1]["output"] == "one two three"
        assert await got(served, "runs") == []
        assert (await served.http.get("/api/runs/other/events")).status_code == 404


async def test_a_session_keeps_its_agent_and_may_be_given_messages(serve):
    async with serve("One", "Two", "Three") as served:
        assert [(a["name"], a["kind"]) for a in await got(served, "agents")] == [
            ("", "agent"),
            ("talker", "agent"),
            ("worker", "agent"),
            ("both", "team"),
        ]
        history = [{"role": r, "content": r} for r in ("user", "assistant", "user")]
        await served.run(session_id="s", agent="talker", messages=history)
        assert (await served.run(session_id="s", prompt="More"))[-1]["agent"] == "talker"
        said = [message.content for message in served.model.requests[-1].messages]
        assert said == ["user", "assistant", "user", "One", "More"]
        assert (await served.run(prompt="Hi"))[-1]["agent"] == "assistant"


@pytest.mark.parametrize(
    ("task", "told"),
    [
        ({"agent": "talkr", "prompt": "Go"}, "did you mean `talker`"),
        ({"promt": "Go"}, "promt"),
        ({}, "nothing to resume"),
        ({"session_id": "a/b", "prompt": "Go"}, "cannot be a session's id"),
        ({"prompt": "Go", "messages": [{"role": "user", "content": "Go"}]}, "only one of"),
        ({"prompt": "Go", "schema": {"type": 5}}, "not a JSON schema"),
        ({"prompt": "Go", "attachments": ["tools.py"]}, "attachments.0"),
        ({"files": [{"name": "f", "data": "not base64!"}]}, "not base64"),
        ({"files": [{"name": "tools.py", "data": ""}]}, "is empty"),
    ],
)
async def test_a_task_that_cannot_be_run_is_refused_and_leaves_nothing(serve, task, told):
    async with serve() as served:
        assert told in (await post(served, "runs", 400, **task))["error"]
        assert await got(served, "sessions") == await got(served, "runs") == []


async def test_uploaded_text_documents_and_image_reach_the_model(serve, tmp_path):
    write_pdf(tmp_path / "a.pdf", ["Clause one"])
    files = {
        "a.txt": "Café".encode(),
        "a.pdf": (tmp_path / "a.pdf").read_bytes(),
        "a.docx": saved("contract.docx"),
        "a.png": b"\x89PNG\r\n\x1a\n...",
    }
    uploads = [{"name": n, "data": base64.b64encode(data).decode()} for n, data in files.items()]
    async with serve("Seen") as served:
        await served.run(prompt="Look", files=uploads)
        asked = served.model.requests[0].messages[-1]
    assert "Café" in asked.content
    assert "[page 1]\nClause one" in asked.content
    assert "2.2 The cap is 5,000" in asked.content
    assert [image.media_type for image in asked.images] == ["image/png"]


async def test_a_schema_that_refers_to_a_url_or_a_file_has_neither_read(serve, tmp_path):
    (tmp_path / "schema.json").write_text('{"const": "secret"}')
    with remote.serving() as site:
        site.verify_request = lambda *request: visits.append(request)
        visits = []
        there = f"http://127.0.0.1:{site.server_port}/"
        references = (there + "schema.json", (tmp_path / "schema.json").as_uri())
        async with serve() as served:
            for reference in references:
                schema = {"$schema": there, "$id": there, "$ref": reference}
                refused = await post(served, "runs", 400, prompt="Go", schema=schema)
                assert "another document" in refused["error"]
    assert visits == []


async def test_calls_wait_in_the_inbox_and_the_last_decision_lets_the_turn_go_on(serve, tmp_path):
    calls = [call("pose"), call("put", text="yes"), call("put", text="no")]
    async with serve(calls, "Done") as served:
        events = await served.run(session_id="s", agent="worker", prompt="Go")
        assert events[-1]["finish_reason"] == "paused"
        await post(served, "sessions/s/approve", 400, call_id="unknown")
        await post(served, "sessions/s/approve", 400, callid=calls[1].id)
        inbox = await got(served, "inbox")
        assert [(c["session_id"], c["call_id"]) for c in inbox] == [("s", c.id) for c in calls]
        decided = await asyncio.gather(
            post(served, "sessions/s/approve", call_id=calls[1].id),
            post(served, "sessions/s/deny", call_id=calls[2].id, reason="Not that"),
            post(served, "sessions/s/answer", value={"colour": "teal"}),
        )
        [run] = [one["run"] for one in decided if one["run"]]
        events += await served.events(run)
        assert await got(served, "inbox") == []
    results = [event["content"] for event in events if event["type"] == "tool_finished"]
    assert results[0] == '{"colour": "teal"}'
    assert "Not that" in results[2]
    assert (events[-1]["output"], (tmp_path / "lines").read_text()) == ("Done", "yes")
    assert [json.loads(json.dumps(read_event(event).to_dict())) for event in events] == events


async def test_another_projects_session_is_neither_listed_nor_acted_on(serve, tmp_path):
    async with serve(call("put", text="x")) as served:
        [*_, end] = await served.run(session_id="s", agent="worker", prompt="Go")
    (other := tmp_path / "other").mkdir()
    (other / "tools.py").write_text(TOOLS)
    options = {"models": {"m": ScriptedModel("Mine")}, "environment": {"ACME_KEY": "k"}}
    async with serving(other, CONFIG, **options) as served:
        assert [await got(served, "sessions"), await got(served, "inbox")] == [[], []]
        prompt = {"session_id": "s", "agent": "talker", "prompt": "Hi"}
        for response in [
            await served.http.post("/api/runs", json=prompt),
            await served.http.delete("/api/sessions/s"),
            await served.http.get(f"/api/sessions/{end['snapshot_id']}"),
            *[await served.http.get(f"/api/sessions/s/{it}") for it in ("transcript", "artifacts")],
            *[
                await served.http.post(f"/api/sessions/s/{it}")
                for it in ("approve", "abort", "fork")
            ],
        ]:
            assert response.status_code == 400
            assert str(tmp_path / "hotseat.toml") in response.json()["error"]
        assert (await served.run(**prompt, take_over=True))[-1]["output"] == "Mine"
        assert len(await got(served, "sessions")) == 1


async def test_a_card_of_another_branch_or_with_other_arguments_is_stale(serve, tmp_path):
    steps = [ToolCall("put", {"text": text}, "call_0") for text in ("5", "9999")]
    async with serve("Hello", *steps) as served:
        [*_, start] = await served.run(session_id="s", agent="worker", prompt="Hi")
        await served.run(session_id="s", prompt="Pay 5")
        [card] = await got(served, "inbox")
        await served.run(session_id="s", snapshot_id=start["snapshot_id"], prompt="Pay 9999")
        for shown in ({"call_id": card["call_id"]}, {"arguments": card["arguments"]}):
            assert "stale" in (await post(served, "sessions/s/approve", 400, **shown))["error"]
    assert not (tmp_path / "lines").exists()


async def test_an_approval_that_is_posted_again_with_its_key_approves_no_other_call(
    serve, tmp_path
):
    async with serve(*[ToolCall("put", {"text": text}) for text in ("5", "9999")]) as served:
        await served.run(session_id="s", agent="worker", prompt="Pay")
        approve = partial(
            served.http.post, "/api/sessions/s/approve", headers={"Idempotency-Key": "k"}
        )
        await served.events((await approve()).json()["run"])
        assert (await approve()).status_code == 409
    assert (tmp_path / "lines").read_text().split() == ["5"]


async def test_a_run_that_is_posted_again_with_its_key_is_refused(serve):
    async with serve("Once") as served:
        sent = {"json": {"prompt": "Go"}, "headers": {"Idempotency-Key": "k"}}
        run = (await served.http.post("/api/runs", **sent)).json()
        await served.events(run)
        again = await served.http.post("/api/runs", **sent)
        assert (again.status_code, run["session_id"] in again.json()["error"]) == (409, True)
        sent["json"] = {"prompt": "Go", "agent": "nobody"}
        assert [(await served.http.post("/api/runs", **sent)).status_code for _ in "12"] == [
            400
        ] * 2


@pytest.mark.parametrize("by_the_server", [True, False])
async def test_a_deleted_sessions_events_are_gone(serve, by_the_server):
    async with serve("SECRET", "Public") as served:
        run = await served.start(session_id="s", prompt="Go")
        await served.events(run)
        await served.run(prompt="Go")
        if by_the_server:
            await served.http.delete("/api/sessions/s")
        else:
            await served.service.store.delete("s")
        assert (await served.http.get(f"/api/runs/{run['run_id']}/events")).status_code == 404
        told = ""
        async with served.http.sse("/api/events?after=0") as source:
            async for sent in source:
                if "Public" in (told := told + sent.data):
                    break
        assert "SECRET" not in told


async def test_a_stopped_answer_is_in_the_transcript_and_the_next_prompt_closes_it(tmp_path):
    model = Breaking(("Line 1", None), "Noon")
    async with serving(tmp_path, 'model = "m"', models={"m": model}) as served:
        await served.start(session_id="s", prompt="Write")
        await eventually(lambda: model.requests)
        await post(served, "sessions/s/abort")
        said = [line["message"] for line in await got(served, "sessions/s/transcript")]
        assert [(one["content"], one["ok"]) for one in said if one] == [("Line 1", False)]
        await served.run(session_id="s", prompt="The time?")
    assert [message.content[:6] for message in model.requests[1].messages] == [
        "Write",
        "Line 1",
        "The ti",
    ]


async def test_a_running_session_is_busy_until_it_is_aborted_and_a_full_server_says_429(serve):
    async with serve(held := Held(), "Again", settings="max_runs = 2") as served:
        run = await served.start(session_id="s", prompt="Go")
        await held.reached.wait()
        await post(served, "runs", 409, session_id="s", prompt="Too")
        assert (await served.http.delete("/api/sessions/s")).status_code == 409
        assert await post(served, f"runs/{run['run_id']}/abort") == {"was": "pending"}
        assert (await served.events(run))[-1]["finish_reason"] == "aborted"
        assert await post(served, "sessions/s/abort") == {"was": "aborted"}
        assert (await served.run(session_id="s"))[-1]["output"] == "Again"
    async with serve(never, never, settings="max_runs = 2\ndrain_seconds = 0") as served:
        starts = [served.http.post("/api/runs", json={"prompt": "Go"}) for _ in range(5)]
        answers = await asyncio.gather(*starts)
        assert sorted(answer.status_code for answer in answers) == [201, 201, 429, 429, 429]
        assert {a.headers["retry-after"] for a in answers if a.is_error} == {"1"}
        while len(served.model.requests) < 2:
            await asyncio.sleep(0.01)


async def test_sessions_are_listed_read_forked_and_deleted_with_their_artifacts(serve):
    async with serve("First", call("keep"), "Kept") as served:
        first = await served.run(session_id="s", agent="worker", prompt="Go")
        await served.run(session_id="s", prompt="Keep it")
        session = await got(served, "sessions/s?whole=true")
        assert [turn["status"] for turn in session["snapshots"]] == ["completed"] * 2
        assert session["messages"][-1]["content"] == "Kept"
        artifact = {"name": "notes/plan", "content": "<b>Plan</b>", "metadata": {"n": 1}}
        assert await got(served, "sessions/s/artifacts") == [artifact]
        assert await got(served, "sessions/s/artifacts/notes/plan") == artifact

        await post(served, f"sessions/{first[0]['snapshot_id']}/fork", 201, session_id="copy")
        assert len((await got(served, "sessions/copy"))["messages"]) == 2
        assert (await served.http.get("/api/sessions/copy/artifacts/notes/plan")).status_code == 404
        assert (await served.http.delete("/api/sessions/s")).status_code == 204
        assert [one["session_id"] for one in await got(served, "sessions")] == ["copy"]


async def test_sessions_have_titles_and_are_renamed_and_searched_within_the_tenant(serve):
    async with serve("😀 It ends in <May>.", "Hi") as served:
        await served.run(session_id="s", agent="talker", prompt="When does the lease end?")
        await served.run(session_id="other", agent="talker", prompt="Hello")
        titles = [one["title"] for one in await got(served, "sessions?search=+")]
        assert titles == ["Hello", "When does the lease end?"]
        rename = partial(served.http.patch, "/api/sessions/s")
        assert (await rename(json={"title": "Flat"})).json()["title"] == "Flat"
        assert (await rename(json={"title": " "})).status_code == 400
        assert (await rename(json={"title": "Mine"}, headers=ACME)).status_code == 404
        [found] = await got(served, "sessions?search=may")
        assert (found["session_id"], found["title"]) == ("s", "Flat")
        assert [(part["text"], part["matches"]) for part in found["excerpt"]] == [
            ("😀 It ends in <", False),
            ("May", True),
            (">.", False),
        ]
        assert await got(served, "sessions?search=may", headers=ACME) == []


async def test_one_feed_has_all_of_a_tenants_events_and_none_of_anothers(serve):
    async def until_the_end(source):
        async for sent in source:
            if sent.data:
                yield sent.id, (event := json.loads(sent.data))
                if (event["type"], event.get("agent")) == ("run_finished", "both"):
                    return

    async with serve("Private", "A", "B") as served:
        async with served.http.sse("/api/events") as source:
            theirs = await served.http.post("/api/runs", json={"prompt": "Go"}, headers=ACME)
            await served.events(theirs.json(), headers=ACME)
            run = await served.start(agent="both", prompt="Go")
            heard = [pair async for pair in until_the_end(source)]
        rooted = [event | {"root_run_id": run["run_id"]} for event in await served.events(run)]
        assert [event for _, event in heard] == rooted
        async with served.http.sse("/api/events", headers={"Last-Event-ID": heard[2][0]}) as source:
            assert [pair async for pair in until_the_end(source)] == heard[3:]
        async with served.http.sse("/api/events?after=0") as source:
            again = [event async for _, event in until_the_end(source)]
        assert again == [{"type": "events_missed"}, *rooted]


async def test_no_id_reaches_another_tenants_run_or_session(serve):
    async with serve(call("put", text="x"), held := Held(), "Theirs") as served:
        paused = await served.run(session_id="s", agent="worker", prompt="Go")
        live = await served.start(prompt="Go")
        await held.reached.wait()
        run, turn = f"runs/{live['run_id']}", f"sessions/{paused[0]['snapshot_id']}"
        for method, path in [
            *(("GET", path) for path in (f"{run}/events", "sessions/s", turn, f"{turn}/artifacts")),
            *(("POST", f"{run}/{verb}") for verb in ("abort", "detach")),
            *(("POST", f"sessions/s/{verb}") for verb in ("approve", "deny", "fork", "abort")),
            ("DELETE", "sessions/s"),
        ]:
            response = await served.http.request(method, f"/api/{path}", json={}, headers=ACME)
            assert response.status_code == 404, path
        for path in ("runs", "sessions", "inbox"):
            assert await got(served, path, headers=ACME) == []
        task = {"session_id": "s", "prompt": "Mine"}
        theirs = await served.http.post("/api/runs", json=task, headers=ACME)
        await served.events(theirs.json(), headers=ACME)
        request = served.model.requests[-1]
        assert (request.tenant, len(request.messages)) == ("acme", 1)
        held.released.set()


async def test_a_reader_that_stalls_holds_up_no_run_and_has_nothing_buffered_for_it(serve):
    rows = "".join(f"{number:x<2000} " for number in range(12_000))
    async with serve(held := Held(rows), "Next") as served:
        served.model.context = 10**6
        run = await served.start(prompt="Go")
        async with served.http.sse("/api/events") as stalled:
            held.released.set()
            await served.service.store.wait(run["snapshot_id"])
            assert (await served.run(agent="talker", prompt="Go"))[-1]["output"] == "Next"
            connections = served.server._http.server_state.connections
            assert max(c.transport.get_write_buffer_size() for c in connections) < 200_000
            async for sent in stalled:
                if "events_missed" in sent.data:
                    break


async def test_a_command_is_told_of_waiting_calls_once_they_can_be_decided(serve, tmp_path, caplog):
    script = "import sys; open('told', 'a').write(sys.stdin.read()); sys.exit(7)"
    settings = f"notify = {json.dumps([sys.executable, '-c', script])}"
    async with serve([call("pose"), call("put", text="$(x)")], "Done", settings=settings) as served:
        await served.run(session_id="s", agent="worker", prompt="Go")
        await served.events((await served.http.post("/api/sessions/s/deny")).json()["run"])
    told = [json.loads(line) for line in (tmp_path / "told").read_text().splitlines()]
    assert [event.get("finish_reason", event["type"]) for event in told] == [
        "tool_paused",
        "approval_requested",
        "paused",
        "completed",
    ]
    assert {(event["session_id"], event["tenant"]) for event in told} == {("s", "")}
    assert "`server.notify` exited with 7" in caplog.text


async def test_stopping_takes_no_new_work_and_lets_a_run_be_followed_to_its_end(serve):
    async def meanwhile(url, headers, run):
        async with httpx2.AsyncClient(base_url=url, headers=headers, trust_env=False) as http:
            assert (await http.get("/health")).status_code == 503
            assert (await http.post("/api/runs", json={"prompt": "Go"})).status_code == 503
            async with http.sse(f"/api/runs/{run['run_id']}/events") as source:
                held.released.set()
                return [json.loads(sent.data) async for sent in source]

    async with serve(held := Held()) as served:
        run = await served.start(prompt="Go")
        reader = asyncio.create_task(meanwhile(served.url, served.http.headers, run))
    assert (await reader)[-1]["output"] == "At last"


async def test_a_second_stop_aborts_at_once_and_readers_still_hear_the_end(serve):
    async def read(url, headers, path):
        http = httpx2.AsyncClient(headers=headers, trust_env=False)
        async with http, http.sse(url + path) as source:
            await connected.wait()
            return [json.loads(sent.data) async for sent in source if sent.data][-1]

    connected = asyncio.Barrier(3)
    async with serve(held := Held(), settings="drain_seconds = 1000") as served:
        run = await served.start(prompt="Go")
        paths = ("/api/events", f"/api/runs/{run['run_id']}/events")
        readers = asyncio.gather(*(read(served.url, served.http.headers, path) for path in paths))
        await asyncio.gather(connected.wait(), held.reached.wait())
        served.server.stop()
        served.server.stop()
    assert [last["finish_reason"] for last in await readers] == ["aborted"] * 2


async def test_what_a_stop_cuts_short_is_resumed_only_if_it_was_detached(serve):
    names = ("from the start", "later", "attended", "aborted")
    async with serve(*[never] * 4, settings="drain_seconds = 0") as served:
        runs = [
            await served.start(session_id=name, prompt="Go", detach=name in names[::3])
            for name in names
        ]
        while len(served.model.requests) < 4:
            await asyncio.sleep(0.01)
        assert (await post(served, f"runs/{runs[1]['run_id']}/detach"))["detached"]
        await post(served, "sessions/aborted/abort")
    async with serve("Done", "Done") as served:
        while len(served.model.requests) < 2 or await got(served, "runs"):
            await asyncio.sleep(0.01)
        statuses = [(await got(served, f"sessions/{name}"))["status"] for name in names]
    assert statuses == ["completed", "completed", "aborted", "aborted"]


async def test_checked_quotations_are_in_the_events_the_session_and_its_transcript(tmp_path):
    config, real = 'model = "m"\n[agents.a]\nquotations = true', "The rent is 640 euros"
    said = f'"{real}" and "The rent never goes up"'
    async with serving(tmp_path, config, models={"m": ScriptedModel(*[said] * 6)}) as served:
        files = [{"name": "lease.txt", "text": real}]
        [*_, end] = await served.run(session_id="s", agent="a", prompt="Rent?", attachments=files)
        assert [(one.found, one.place) for one in read_event(end).quotations] == [
            (True, "line 1"),
            (False, ""),
        ]
        assert (await got(served, "sessions/s"))["quotations"] == end["quotations"]
        [*_, reply, sources, _] = await got(served, "sessions/s/transcript")
        assert reply["message"]["content"] == end["output"]
        assert sources["quotations"] == end["quotations"]
        source = {"type": "text", "media_type": "text/plain", "data": real}
        content = [{"type": "document", "title": "lease.txt", "source": source}]
        body = {"model": "a", "max_tokens": 99, "messages": [{"role": "user", "content": content}]}
        reply = (await served.http.post("/v1/messages", json=body)).json()
        assert reply["content"][-1]["text"] == end["output"]
