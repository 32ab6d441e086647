"""The events that are derived from a session's log, against those that its runs sent."""

import base64
import shutil
from collections import Counter

import pytest

from hotseat import Message, Session
from hotseat.core.errors import ProviderError
from hotseat.testing import ScriptedModel
from tests.sessions.release_1.cast import HERE
from tests.support import reopening
from tests.support.running import Breaking, call
from tests.support.serving import serving

pytestmark = pytest.mark.slow

PROGRESS = {"tools_offered", "index_progress", "prompt_progress", "tool_delta", "tool_progress"}
ONLY_LIVE = {"seq", "run_id", "parent_run_id", "manifest", "time_to_first_token", "error_type"}
ONLY_LIVE |= {"session_id", "cache"}


def trees(events):
    """The outermost runs, each as a list of its events and of the runs inside it.

    Deltas are joined. A team's events about each member and each task are listed apart, since the
    order in which concurrent members finish is a matter of timing.
    """
    runs, roots = {}, []
    for event in events:
        if event["type"] in PROGRESS or event["type"] == "prompt_given":
            continue
        kept = {name: value for name, value in event.items() if name not in ONLY_LIVE}
        if event["type"] == "run_started":
            kept.pop("snapshot_id", None)
            runs[event["run_id"]] = run = {"events": [], "inside": [], "about": {}}
            parent = runs.get(event.get("parent_run_id"))
            (parent["inside"] if parent else roots).append(run)
        run, subject = runs[event["run_id"]], event.get("task_id") or event.get("speaker")
        own = run["about"].setdefault(subject, []) if subject else run["events"]
        if event["type"].endswith("_delta") and own[-1]["type"] == event["type"]:
            own[-1]["text"] += event["text"]
        else:
            own.append(kept)
    return roots


async def logged(served, id, **params):
    response = await served.http.get(f"/api/sessions/{id}/events", params=params)
    assert response.status_code == 200, response.text
    return response.json()


def assert_whole(events):
    """Every run and every model call that starts also ends."""
    counts = Counter(event["type"] for event in events)
    for kind in ("run", "model", "round"):
        assert counts[f"{kind}_started"] == counts[f"{kind}_finished"]


def upload(text):
    return [{"name": "lease.txt", "data": base64.b64encode(text.encode()).decode()}] if text else []


async def test_every_mode_has_the_events_that_it_had_live_after_a_restart(tmp_path):
    reopening.lay_out(tmp_path)
    tasks = {case.agent: {"files": upload(case.file)} for case in reopening.CASES}
    tasks["in_parts"] = {"files": upload("x y z\n" * 300), "in_parts": True}
    live = {}
    async with serving(tmp_path, reopening.CONFIG, models={"m": reopening.model()}) as served:
        for name, task in tasks.items():
            live[name] = await served.run(agent=name, session_id=name, prompt="Go", **task)
        decided = await served.http.post("/api/sessions/paying/approve", json={})
        live["paying"] += await served.events(decided.json()["run"])
        live["failing"] += await served.run(session_id="failing")
        live["parallel"] += await served.run(session_id="parallel", prompt="And?", to="bob")
        assert (await served.http.post("/api/sessions/ralph/undo")).status_code == 200
    async with serving(tmp_path, reopening.CONFIG, models={"m": ScriptedModel()}) as served:
        for name, events in live.items():
            assert trees(await logged(served, name)) == trees(events), name
        prompt, *_ = await logged(served, "cite")
        assert (prompt["text"], prompt["files"]) == ("Go", ["lease.txt"])
        assert (await logged(served, "in_parts"))[0]["files"] == ["lease.txt"]
        prompt, *own = await logged(served, "parallel", own=True)
        assert (prompt["text"], trees(own)) == ("And?", trees(live["parallel"])[1:])


async def test_retries_refusals_and_a_reply_that_was_stopped_are_as_they_were_live(tmp_path):
    model = Breaking(
        ProviderError("busy", transient=True, retry_after=0),
        Message("assistant", "One", "Hm"),
        ("Half", ProviderError("it broke")),
        ("Once upon", None),
        "The end",
    )
    async with serving(tmp_path, 'model = "m"\n[agents.a]', models={"m": model}) as served:
        live = await served.run(agent="a", session_id="s", prompt="One")
        live += await served.run(session_id="s", prompt="word " * 9000)
        live += await served.run(session_id="s", prompt="Two")
        run = await served.start(session_id="s", prompt="Three")
        async for event in served.service.runs.follow(run["run_id"]):
            if event.type == "text_delta":
                await served.http.post("/api/sessions/s/abort")
        live += await served.events(run) + await served.run(session_id="s")
        endings = [event["finish_reason"] for event in live if event["type"] == "run_finished"]
        assert endings == ["completed", "rejected", "failed", "aborted", "completed"]
        assert "model_retried" in {event["type"] for event in live}
        assert trees(await logged(served, "s")) == trees(live)


async def test_a_finished_team_that_is_resumed_writes_nothing(tmp_path):
    reopening.lay_out(tmp_path)
    async with serving(tmp_path, reopening.CONFIG, models={"m": reopening.model()}) as served:
        await served.run(agent="debate", session_id="s", prompt="Go")
        before = await logged(served, "s")
        assert "convergence_measured" in {e["type"] for e in await served.run(session_id="s")}
        assert await logged(served, "s") == before
        assert len(await served.service.store.snapshots("s")) == 1


async def test_turns_have_their_prompts_and_a_fork_its_speakers(tmp_path, location):
    reopening.lay_out(tmp_path)
    model = ScriptedModel("1", call("pay", amount=5), "2", "3")
    config = f'store = "{location}"\nserver.tenants = {{acme = "ACME_KEY"}}{reopening.CONFIG}'
    keys = {"ACME_KEY": "acme-key"}
    async with serving(tmp_path, config, models={"m": model}, environment=keys) as served:
        *_, first = await served.run(agent="chair", session_id="s", prompt="One", files=upload("x"))
        await served.run(agent="clerk", session_id="s", prompt="Two")
        decided = await served.http.post("/api/sessions/s/approve", json={})
        await served.events(decided.json()["run"])
        await served.http.post("/api/sessions/s/fork", json={"session_id": "f"})
        branch = {"session_id": "s", "snapshot_id": first["snapshot_id"]}
        await served.run(agent="down", prompt="Three", **branch)
        turns = (await served.http.get("/api/sessions/s/turns")).json()
        assert [(turn["agent"], turn["prompt"]) for turn in turns if turn["prompt"]] == [
            ("chair", "One"),
            ("clerk", "Two"),
            ("down", "Three"),
        ]
        assert turns[2]["prompt"] is None
        for route in ("s/turns", "s/events", f"{first['snapshot_id']}/events"):
            headers = {"Authorization": "Bearer acme-key"}
            response = await served.http.get(f"/api/sessions/{route}", headers=headers)
            assert response.status_code == 404
        speakers = [run["events"][0]["agent"] for run in trees(await logged(served, "f"))]
        assert speakers == ["chair", "clerk", "clerk"]
        await Session("f", store=served.service.store).clear()
        assert await logged(served, "f") == []


async def test_every_session_of_the_first_release_has_its_runs(tmp_path):
    shutil.copyfile(HERE / "sessions.db", tmp_path / "sessions.db")
    config = 'model = "m"\nstore = "sessions.db"'
    async with serving(tmp_path, config, models={"m": ScriptedModel()}) as served:
        found = {}
        for snapshot in await served.service.store.sessions():
            assert_whole(events := await logged(served, snapshot.session_id))
            found[snapshot.session_id] = events

    def of(id, kind, *fields):
        return [tuple(e.get(name) for name in fields) for e in found[id] if e["type"] == kind]

    assert of("chat", "prompt_given", "text") == [("One",), ("Three",)]
    assert of("team", "text_delta", "agent", "text") == [("a", "a before"), ("b", "b before")] * 2
    assert of("cut shared", "run_started", "agent") == [("shared",), *[("a",), ("b",)] * 2]
    assert of("nested", "run_started", "agent", "call_id") == [("boss", None), ("clerk", "c1")]
    assert of("paid", "tool_finished", "name", "ok") == [("pay", True)]
    assert ("x", "done") in of("cut ralph", "task_updated", "task_id", "status")
    assert of("cut call", "run_finished", "finish_reason") == [("aborted",)]
    assert of("tally", "run_finished", "agent") == [("tally",)] * len(of("tally", "run_started"))
    assert found["cleared"] == []
