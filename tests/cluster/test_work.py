"""Where work goes, with real Temporal, PostgreSQL and worker processes."""

import itertools
from pathlib import Path

import pytest
from temporalio.client import Client

from hotseat import BusyError, Checkpoints, InputError, NotFoundError, Session, load, tenant
from hotseat.app.config import Config
from hotseat.host.cache.disk import DiskCache
from tests.cluster.conftest import AGENTS, TOOLS
from tests.support import postgres, tiny
from tests.support.command import COMMAND, events, hotseat
from tests.support.running import of_type
from tests.support.serving import serve_command
from tests.support.talking import eventually

pytestmark = pytest.mark.slow


async def test_a_session_returns_to_its_worker_unless_that_is_too_busy(cluster):
    cluster.hire(x="one", y="one")
    first = await cluster.run("a", "hello")
    assert [event.seq for event in first] == list(range(len(first)))
    seat = first[-1].output
    assert of_type(first, "text_delta")[0].text == seat
    assert [(await cluster.run(None, "again"))[-1].output for _ in range(4)] == [seat] * 4
    for neighbour in map(str, itertools.count()):
        if (await cluster.run("a", "hello", neighbour))[-1].output == seat:
            break
    await cluster.start("a", "hang", neighbour)
    assert await cluster.busy_one() == seat
    assert (await cluster.run(None, "again"))[-1].output != seat


async def test_a_worker_indexes_a_teams_knowledge_and_its_progress_comes_back(cluster):
    Path("papers").mkdir()
    Path("papers/a.txt").write_text("The cat is Miso")
    cluster.configure(agents=f'{AGENTS}t = {{agents = ["a", "b"], knowledge = "papers"}}')
    cluster.hire(x="one")
    seen = await cluster.run("t", "Which cat?")
    assert [event.done for event in of_type(seen, "index_progress")] == [0, 1]
    session = await Session("s", store=cluster.store).load()
    assert ["Miso" in session.child(name).messages[0].content for name in "ab"] == [True] * 2


async def test_reasoning_settings_reach_another_worker_and_its_warning_comes_back(cluster):
    cluster.configure(
        agents="""models = {one.source = "one.gguf", two.source = "two.gguf"}
        agents = {a = {}, b = {model = "two", reasoning_effort = "low", reasoning_budget = 9}}
        teams.mixed = {agents = ["a", "b"], mode = "round_robin"}"""
    )
    cluster.hire(x="one", y="two")
    warnings = of_type(await cluster.run("mixed", "hello"), "run_warned")
    assert [event.text for event in warnings] == ["y cannot honour `low 9`: no"]


async def test_a_worker_runs_a_validator_and_rejects_an_agent_that_needs_deps(cluster):
    Path("rules.py").write_text(
        "from hotseat import ToolContext\n"
        "def sign(answer): return f'checked on {answer}'\n"
        "def pay(context: ToolContext[int]): ..."
    )
    cluster.configure(
        agents="""models.one.source = "one.gguf"
        agents = {a = {validator = "rules.py:sign"}, b = {tools = ["rules.py:pay"]}}"""
    )
    cluster.hire(x="one")
    assert (await cluster.run("a", "hello"))[-1].output == "checked on x"
    refused = (await cluster.run("b", "hello", "t"))[-1]
    assert (refused.finish_reason, "needs `deps`" in refused.error) == ("rejected", True)


async def test_a_worker_knows_which_files_were_read_on_another(cluster):
    async def results(prompt):
        return [event.content for event in of_type(await cluster.run("a", prompt), "tool_finished")]

    agents = 'models.one.source = "one.gguf"\nagents.a = {tools = ["files"], world_state = false}'
    cluster.configure("patience = 2, pin = false", agents)
    cluster.hire(x="one")
    Path("a").write_text("one")
    assert await results("read") == ["a:1: one", "one"]
    cluster.workers["x"].terminate(), cluster.workers["x"].wait()
    cluster.hire(y="one")
    Path("a").write_text("two")
    refusal, success = await results("write")
    assert ("changed since you read it" in refusal, success) == (True, "wrote 5 bytes to a")


async def test_what_a_worker_has_changed_is_undone_on_its_machine(cluster):
    cluster.configure(agents=AGENTS.replace("approve =", "checkpoints = true\napprove ="))
    cluster.hire(x="one")
    Path("go").touch()
    await cluster.run("handy", "work")
    restored = await Checkpoints(Session("s", store=cluster.store)).undo()
    assert (restored.files, Path("lines").exists()) == (("begun-x", "lines"), False)


async def test_temporal_is_told_only_ids(cluster, temporal):
    cluster.hire(x="one")
    started = await cluster.start("pair", "SECRET")
    await cluster.events(started)
    client, told = await Client.connect(temporal.address), b""
    async for found in client.list_workflows():
        history = await client.get_workflow_handle(found.id).fetch_history()
        told += b"".join(event.SerializeToString() for event in history.events)
    assert (started.snapshot_id.encode() in told, b"SECRET" in told) == (True, False)


async def test_work_goes_only_to_a_worker_with_the_model_and_waits_for_one(cluster, caplog):
    cluster.hire(x="one")
    waiting = await cluster.start("other", "hello", "t")
    assert "no worker with the model two" in caplog.text
    assert (await cluster.run("a", "hello"))[-1].output == "x"
    assert (await cluster.store.latest("t")).status == "pending"
    with pytest.raises(BusyError, match="is busy"):
        await cluster.start("other", "more", "t")
    async for event in cluster.runs.follow((await cluster.start("mixed", "hello", "w")).run_id):
        if event.type == "model_retried":
            break
    assert "no worker with the model two" in event.cause
    cluster.hire(y="two")
    assert (await cluster.events(waiting))[-1].output == "y"
    mixed = await cluster.run("mixed", "hello", "u")
    assert [event.text for event in of_type(mixed, "answer_given")] == ["x", "y"]
    refused = await cluster.run("mixed", "overflow", "v")
    assert refused[-1].finish_reason == "rejected"


async def test_a_parallel_teams_members_spread_and_then_keep_their_workers(cluster):
    cluster.hire(x="one", y="one")
    said = [
        {
            event.speaker: event.text
            for event in of_type(await cluster.run("pair", prompt), "answer_given")
        }
        for prompt in ("meet", "again", "again")
    ]
    assert sorted(said[0].values()) == ["x", "y"]
    assert said[0] == said[1] == said[2]


async def test_a_run_that_waits_for_approval_holds_no_worker(cluster):
    cluster.hire(x="one")
    paused = await cluster.run("handy", "ask")
    assert (paused[-1].finish_reason, len(of_type(paused, "approval_requested"))) == ("paused", 1)
    assert (await cluster.run("a", "hello", "t"))[-1].output == "x"
    [call] = (await Session("s", store=cluster.store).load()).pending
    assert (await cluster.run(None, decisions=[call.approve()]))[-1].output == "x"
    assert Path("lines").read_text() == "approved\n"


async def test_the_commands_chat_and_approve_on_a_worker(cluster):
    cluster.hire(x="one")
    chat = hotseat("chat", "-a", "handy", "--session", "s", stdin="hello\nask\n")
    assert (chat.returncode, chat.stdout, "wants to call gated" in chat.stderr) == (3, "x\n", True)
    assert hotseat("sessions", "approve", "s").returncode == 0
    assert not Path("lines").exists()
    resumed = hotseat("sessions", "resume", "s")
    assert (resumed.returncode, resumed.stdout) == (0, "x\n")
    assert Path("lines").read_text() == "approved\n"


async def test_an_abort_ends_a_run_that_is_queued_and_one_that_is_under_way(cluster):
    cluster.hire(x="one")
    running = await cluster.start("handy", "work")
    await cluster.busy_one()
    queued = await cluster.start("handy", "work", "t")
    for started in (queued, running):
        assert await cluster.runs.abort(started.snapshot_id) == "pending"
        assert (await cluster.events(started))[-1].finish_reason == "aborted"
    assert (await cluster.run("a", "hello", "u"))[-1].output == "x"
    assert Path("lines").read_text() == "one\n"


async def test_a_run_is_its_tenants_alone(cluster):
    cluster.hire(x="one")
    with tenant("ours"):
        started = await cluster.start("a", "hello")
        assert (await cluster.events(started))[-1].output == "x"
    with pytest.raises(NotFoundError):
        await cluster.events(started)


async def test_a_worker_that_lacks_the_agent_fails_the_turn_with_the_reason(cluster):
    cluster.hire(x="one")
    cluster.configure(agents='models.one.source = "one.gguf"\nagents.new = {}')
    end = (await cluster.run("new", "hello"))[-1]
    assert (end.finish_reason, "worker x cannot run this: no agent" in end.error) == (
        "failed",
        True,
    )


async def test_the_commands_and_the_server_use_workers_with_real_engines(cluster, tmp_path):
    tiny.write_model(tmp_path / "one.gguf")
    cluster.configure(
        "patience = 60",
        f"""models = {{one = {{source = "one.gguf"}}, absent = {{source = "absent.gguf"}}}}
        agents.a = {{max_tokens = 8, temperature = 0, logit_bias = {{{tiny.WORDS_ONLY}}}}}""",
    )
    homes = [tmp_path / name for name in "xy"]
    for worker in [cluster.spawn(h, [*COMMAND, "worker"], HOTSEAT_HOME=str(h)) for h in homes]:
        assert worker.stdout.readline().endswith(" has one\n")
    (tmp_path / "one.gguf").rename(tmp_path / "elsewhere.gguf")  # no other process can load it

    assert hotseat("run", "-a", "a", "--session", "s", "--detach", tiny.words(500)).returncode == 0
    assert "completed (length)" in hotseat("sessions", "show", "s", "--wait").stdout
    for _ in range(2):
        *_, finished, end = events(hotseat("run", "--session", "s", "--json", "More"))
        assert (finished["cache"]["source"], end["usage"]["evaluated_tokens"] < 32) == (
            "slot",
            True,
        )

    with serve_command() as server:
        run = server.http.post("/api/runs", json={"session_id": "s", "prompt": "More"}).json()
        assert '"source": "slot"' in server.http.get(f"/api/runs/{run['run_id']}/events").text
        chat = {
            "model": "one",
            "max_tokens": 4,
            "messages": [{"role": "user", "content": tiny.words(300, 1)}],
        }
        for cached in (0, 300):
            usage = server.http.post("/v1/chat/completions", json=chat).json()["usage"]
            assert cached <= usage["prompt_tokens_details"]["cached_tokens"] < cached + 32
        for name in ("one", "a"):
            body = {"model": name, "max_output_tokens": 4, "input": tiny.words(300, 2)}
            first = server.http.post("/v1/responses", json=body).json()
            body |= {"input": "More", "previous_response_id": first["id"]}
            second = server.http.post("/v1/responses", json=body).json()
            assert second["usage"]["input_tokens_details"]["cached_tokens"] >= 300
            assert second["hotseat"].get("session_id") == first["hotseat"].get("session_id")
        listed = server.http.get("/api/sessions").json()
        body = {"model": "a", "input": "Private", "store": False}
        assert server.http.post("/v1/responses", json=body).json()["usage"]["output_tokens"]
        assert server.http.get("/api/sessions").json() == listed

    def conversations_on_disk():
        for home in homes:
            (disk := DiskCache(home / "kv")).refresh()
            for entry, file in disk.files.items():
                if any(owner.session == "s" for owner in entry.owners):
                    yield file.path

    for worker in cluster.workers.values():
        worker.terminate()
    assert [worker.wait() for worker in cluster.workers.values()] == [0, 0]
    [kept, *_] = conversations_on_disk()
    assert hotseat("sessions", "delete", "s").returncode == 0
    (tmp_path / "elsewhere.gguf").rename(tmp_path / "one.gguf")
    cluster.spawn("again", [*COMMAND, "worker"], HOTSEAT_HOME=str(kept.parents[1]))
    await eventually(lambda: not kept.exists(), 60)


async def test_the_server_and_a_worker_each_embed_for_themselves(cluster, embedder, dense):
    Path("notes.txt").write_text("A zebra.")
    cluster.configure(
        "patience = 60",
        f"""models = {{e = {{source = '{embedder}'}}, one = {{source = '{dense}'}}}}
        agents.a = {{max_tokens = 1, knowledge = "notes.txt", embedding_model = "e"}}""",
    )
    with serve_command() as server:
        reply = server.http.post("/v1/embeddings", json={"model": "e", "input": "a"})
        assert len(reply.json()["data"][0]["embedding"]) == tiny.WIDTH
    assert cluster.spawn("x", [*COMMAND, "worker"]).stdout.readline().endswith(" has e, one\n")
    seen = await cluster.run("a", "zebra")
    assert "embed" in [event.stage for event in seen if event.type == "index_progress"]
    assert not [event.text for event in seen if "embed" in getattr(event, "text", "")]


async def test_a_server_that_stops_leaves_the_clusters_runs_going(cluster):
    cluster.hire(x="one")
    with serve_command() as server:
        run = server.http.post("/api/runs", json={"agent": "a", "prompt": "hang"}).json()
        await cluster.busy_one()
        server.process.terminate()
        assert server.process.wait() == 0
    Path("go").touch()
    assert (await cluster.store.wait(run["snapshot_id"])).status == "completed"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('cluster.temporal = "host:1"', "cannot share a SQLite file"),
        (
            'store = "postgresql://db"\ncluster = {temporal = "host:1", tls_key = "k"}',
            "go together",
        ),
    ],
)
def test_a_cluster_that_cannot_work_is_refused(tmp_path, text, message):
    (tmp_path / "hotseat.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "hotseat.toml")


async def test_a_stopped_answer_is_kept_and_its_prompt_is_closed(cluster):
    cluster.hire(x="one")
    started = await cluster.start("a", "hang")
    await cluster.busy_one()
    await cluster.runs.abort(started.snapshot_id)
    # Had the prompts been joined, the worker would read "hang" again.
    assert (await cluster.run(None, "hello"))[-1].finish_reason == "completed"
    session = await Session("s", store=cluster.store).load()
    assert [(m.content, m.ok) for m in session.messages[:2]] == [("hang", True), ("x", False)]


async def test_a_branch_from_an_approval_asks_again(cluster):
    cluster.hire(x="one")
    await cluster.run("handy", "ask")
    [call] = (await Session("s", store=cluster.store).load()).pending
    await Session("s", store=cluster.store).decide(call.approve())
    approved = await cluster.store.latest("s")
    ends = [(await cluster.run(None, snapshot_id=at))[-1] for at in (None, approved.id)]
    assert [end.finish_reason for end in ends] == ["completed", "paused"]
    assert Path("lines").read_text() == "approved\n"


async def test_a_team_without_a_members_answer_is_incomplete(cluster):
    cluster.hire(x="one")
    end = (await cluster.run("pair", "fail b"))[-1]
    assert (end.finish_reason, "## b\n\n(No answer: b is down)" in end.output) == (
        "incomplete",
        True,
    )


async def test_a_prompt_that_is_far_too_long_is_refused_before_it_is_stored(cluster):
    with pytest.raises(InputError, match="the prompt is at least"):
        await cluster.start("a", "word " * (1 << 20))
    with postgres.connected(cluster.url) as database:
        stored = database.exec_driver_sql("SELECT sum(length(record)) FROM hotseat_entries")
        assert stored.scalar() < 1000


async def test_a_worker_runs_a_tool_as_its_file_now_is(cluster):
    cluster.hire(x="one")
    Path("go").touch()
    await cluster.run("handy", "work")
    Path("tools.py").write_text(TOOLS.replace('f"{line}', 'f"new {line}'))
    await cluster.run("handy", "work", "t")
    assert Path("lines").read_text() == "one\ntwo\nnew one\nnew two\n"


@pytest.mark.parametrize(
    ("name", "pin", "pinned"),
    [
        *((name, {}, True) for name in ("coder", "noter", "boss", "crew", "checked")),
        *((name, {}, False) for name in ("plain", "loop", "talk", None)),
        ("coder", {"pin": False}, False),
        ("plain", {"pin": True}, True),
    ],
)
def test_what_keeps_files_is_pinned_unless_the_configuration_says(name, pin, pinned):
    config = Config(
        store="postgresql://db/x",
        cluster={"temporal": "hub:1"} | pin,
        agents={
            "plain": {"tools": ["tools.py:f"]},
            "coder": {"tools": ["Shell"]},
            "noter": {"memory": "notes"},
            "boss": {"tools": ["agent:crew"]},
            "loop": {"tools": ["agent:loop"]},
        },
        teams={
            "talk": {"agents": ["plain"]},
            "crew": {"agents": ["plain"], "reviewer": "coder"},
            "checked": {"agents": ["plain"], "tasks": [{"id": 1, "check": "true"}]},
        },
    )
    assert config.is_pinned(name) is pinned
