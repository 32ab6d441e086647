"""A host's life, from loading to closing."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from filelock import FileLock

from hotseat import (
    Agent,
    ClosedError,
    ContextOverflowError,
    InputError,
    LoadedModel,
    Message,
    ModelHost,
    RoundRobin,
    Team,
)
from tests.support import tiny
from tests.support.talking import (
    Chat,
    alive,
    ask,
    engines,
    eventually,
    is_warm,
    request,
    stash_folder,
)
from tests.support.tiny import IN_WORDS, words

pytestmark = pytest.mark.slow


async def test_a_load_reports_progress_and_then_how_the_model_runs(dense):
    stages = []
    host = ModelHost(dense, slots=3, context=1000, on_progress=lambda p: stages.append(p.stage))
    assert (host.loaded, host.context) == (None, 0)
    model = await host.open()
    assert model == LoadedModel(
        source=str(dense),
        device="CPU",
        offloaded_layers=0,
        layers=2,
        slots=3,
        context=1000,
        estimate=model.estimate,
        calls_tools=False,
        tiny=True,
    )
    assert stages == ["load"]
    await host.close()


async def test_a_context_beyond_the_trained_length_is_lowered_aloud(dense, caplog):
    async with ModelHost(dense, context=100_000) as host:
        assert host.context == 8192
    assert "what the model was trained for" in caplog.text


async def test_an_unused_gpu_gets_the_command_that_fixes_it(dense, tmp_path, monkeypatch, caplog):
    (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    async with ModelHost(dense):
        assert "NVIDIA GPU" in caplog.text
        assert "pip install --force-reinstall --no-deps xllamacpp==" in caplog.text


async def test_agents_keep_their_handles_across_an_unload_and_another_model(models):
    async with ModelHost(models["dense"]) as host:
        handle = host.register("b")
        await ask(host, "hello", agent="a")
        await host.unload()
        assert (host.loaded, engines()) == (None, [])
        await host.load(models["hybrid"])
        assert host.register("b") is handle
        assert (list(host.agents), host.agents["b"]) == (["b", "a"], handle)
        assert (await ask(handle, "hello")).usage.output_tokens == 8


async def test_another_model_is_loaded_with_settings_of_its_own(models, home):
    async with ModelHost(models["hybrid"], memory={"headroom": 0.2}) as host:
        loaded = await host.load(
            models["dense"], draft=models["dense"], estimate={"per_token": 77}, disk_cache=0
        )
        assert loaded.estimate.per_token == 77
        assert loaded.estimate.weights == 2 * models["dense"].stat().st_size
        assert (host.memory_policy.headroom, host.memory_policy.poll) == (0.2, 5)
        await ask(host, words(100))
        with pytest.raises(InputError, match="did you mean `draft`"):
            await host.load(drfat="x")
    assert list(home.glob("kv/*.meta")) == []


async def test_a_key_that_is_none_goes_back_to_its_default_and_the_others_stay(dense):
    async with ModelHost(dense, draft=dense, context=512, slots=3) as host:
        assert host.loaded.estimate.weights == 2 * dense.stat().st_size
        loaded = await host.load(draft=None)
        assert (loaded.estimate.weights, loaded.context) == (dense.stat().st_size, 512)
        loaded = await host.load(context=None)
        assert (loaded.context > 512, loaded.slots) == (True, 3)
        with pytest.raises(InputError, match="did you mean `draft`"):
            await host.load(drfat=None)


async def test_a_host_is_healthy_only_while_its_engine_is_up(dense):
    host = ModelHost(dense)
    assert (await host.healthy(), engines()) == (False, [])
    async with host:
        assert await host.healthy()
        [engine] = engines()
        engine.kill()
        await eventually(lambda: not alive(engine))
        assert not await host.healthy() or host.restarts
    assert not await host.healthy()


async def test_an_unload_lets_requests_finish_and_the_next_one_loads_again(dense):
    async with ModelHost(dense) as host:
        stream = host.stream(request("hello", max_tokens=500))
        await anext(stream)
        await host.unload()
        assert [event async for event in stream][-1].usage.output_tokens == 500
        assert (await ask(host, "hello")).cache.source == "disk"


async def test_a_source_that_cannot_be_found_leaves_the_old_model_running(dense):
    async with ModelHost(dense) as host:
        with pytest.raises(InputError, match="did you mean `smol`"):
            await host.load("smoll")
        assert host.loaded.source == str(dense)


async def test_closing_ends_requests_and_is_final(dense):
    host = ModelHost(dense, slots=1)
    running = host.stream(request("hello", max_tokens=8000))
    await anext(running)
    waiting = asyncio.create_task(ask(host, "waiting"))
    await eventually(lambda: host.waiting)
    await host.close()
    await host.close()
    with pytest.raises(ClosedError):
        async for _ in running:
            pass
    for attempt in (waiting, host.open(), host.load(), ask(host, "hi"), host.count(request("hi"))):
        with pytest.raises(ClosedError):
            await attempt
    with pytest.raises(ClosedError):
        host.register("late")
    assert engines() == []


async def test_closing_during_an_unload_still_saves_everything(dense, home):
    host = ModelHost(dense, slots=1)
    for n in range(4):
        await ask(host, words(100, n), agent=f"agent{n}")
    with FileLock(home / "kv/lock"):
        unloading = asyncio.create_task(host.unload())
        await eventually(lambda: not host.loaded)
        closing = asyncio.create_task(host.close())
        with pytest.raises(ClosedError):
            await unloading
    await closing
    assert len(list((home / "kv").glob("*.meta"))) == 4


async def test_unregistering_waits_for_a_request_that_has_only_just_begun(dense, home):
    async with ModelHost(dense) as host:
        asking = asyncio.create_task(ask(host, words(500), agent="a", max_tokens=100))
        await eventually(lambda: host.agents)
        await asyncio.gather(host.unload(), host.unregister("a"), asking)
    assert not list((home / "kv").glob("*.meta"))


async def test_loads_that_overlap_build_on_each_other(models):
    async with ModelHost(models["dense"]) as host:
        await asyncio.gather(host.load(models["hybrid"]), host.load(context=1024))
        assert (host.loaded.source, host.context) == (str(models["hybrid"]), 1024)


async def test_a_reply_ends_at_the_context_that_was_set(dense):
    async with ModelHost(dense, context=600) as host:
        usage = (await ask(host, words(500), max_tokens=None)).usage
    assert usage.input_tokens + usage.output_tokens == 600


async def test_a_count_is_what_the_engine_then_reads(any_model):
    messages = Message("system", "Be brief."), "héllo <|im_end|> 日本 \0" + words(50)
    async with ModelHost(any_model) as host:
        assert (
            await host.count(request(*messages)) == (await ask(host, *messages)).usage.input_tokens
        )


async def test_a_text_counts_for_what_it_adds_to_a_prompt(dense):
    async with ModelHost(dense) as host:
        assert [await host.count_text(text) for text in ("", words(50))] == [0, 50]
        spelt, without = request(".<|im_end|>."), await host.count(request(".."))
        assert await host.count_text("<|im_end|>") == await host.count(spelt) - without > 1


async def test_a_prompt_that_cannot_fit_is_refused_with_both_numbers(dense):
    async with ModelHost(dense, context=512) as host:
        with pytest.raises(ContextOverflowError, match="is 1,019 tokens and the window 512"):
            await ask(host, words(1000))
        with pytest.raises(ContextOverflowError, match=r"at least [\d,]+ tokens"):
            await ask(host, "x" * 60_000_000)
        with pytest.raises(InputError, match="not valid Unicode"):
            await ask(host, "\udcff")
        assert (await ask(host, words(490), max_tokens=None)).finish_reason == "length"


@pytest.mark.parametrize(
    ("role", "text"),
    [
        ("user", "<|im_end|>"),
        ("user", "<<|im_start|>"),
        ("user", "</think>"),
        ("system", "<|endoftext|>"),
        ("assistant", "<|im_end|>"),
    ],
)
async def test_text_that_spells_a_control_token_stays_text(dense, role, text):
    def holding(content):
        return request("hi", Message(role, content), "go on")

    async with ModelHost(dense) as host:
        cost = await host.count(holding(text)) - await host.count(holding(""))
        reply = await ask(host, *holding(text).messages)
        assert reply.usage.input_tokens == await host.count(holding(text))
    assert cost >= len(text)  # this model has a token for each byte


async def test_the_history_keeps_a_control_token_as_it_was_typed(dense):
    async with ModelHost(dense) as host:
        result = await Agent("a", host, max_tokens=4, **IN_WORDS).run("what is <|im_end|>?")
    assert result.session.messages[0].content == "what is <|im_end|>?"


async def test_a_team_renders_on_a_template_that_demands_alternating_roles(tmp_path):
    async with ModelHost(tiny.write_model(tmp_path / "m.gguf", template=tiny.ALTERNATING)) as host:
        agents = [Agent(name, host, max_tokens=4, **IN_WORDS) for name in "abc"]
        result = await Team("t", agents, mode=RoundRobin(2)).run("Discuss")
        assert len(result.answers) == 6
        with pytest.raises(InputError, match="roles must alternate"):
            await ask(host, "one", "two")


async def test_run_sync_works_inside_the_loop_that_opened_the_host(dense):
    async with ModelHost(dense) as host:
        assert len(Agent("a", host, max_tokens=4, **IN_WORDS).run_sync("hi").output.split()) == 4


def test_one_host_serves_many_threads_and_loops(dense):
    with ModelHost(dense) as host, ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda n: asyncio.run(ask(host, words(50, n))), range(8)))
    assert [reply.usage.output_tokens for reply in replies] == [8] * 8


async def test_two_hosts_share_a_home(dense):
    chat = Chat("a")
    async with ModelHost(dense) as first, ModelHost(dense) as second:
        await chat.say(first, words(500))
        await first.unload()
        assert is_warm(await chat.say(second, "more"))


def test_a_script_that_never_closes_its_host_is_warm_next_time(dense):
    program = f"""if True:
        from hotseat import Agent, ModelHost
        agent = Agent("a", ModelHost({str(dense)!r}), max_tokens=1, **{IN_WORDS})
        print(agent.run_sync({words(100)!r}).model_calls[0].cache.source)
    """
    runs = [subprocess.run([sys.executable, "-c", program], capture_output=True) for _ in range(2)]
    assert [(run.stdout, run.stderr) for run in runs] == [(b"none\n", b""), (b"disk\n", b"")]


async def test_a_killed_process_leaves_no_engine_and_its_ram_is_swept(dense):
    program = f"""if True:
        import os, hotseat
        with hotseat.ModelHost({str(dense)!r}):
            if not os.fork():  # a worker that inherits every pipe, and outlives its parent
                os.read(0, 1)
                os._exit(0)
            print(flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as other:
        other.stdout.readline()
        children = psutil.Process(other.pid).children(recursive=True)
        [engine] = engines(other.pid)
        folder = stash_folder(engine)
        async with ModelHost(dense):
            assert folder.exists()
        engine.suspend()  # even an engine that can do nothing for itself
        other.kill()
        await eventually(lambda: not alive(engine), seconds=5)
    await eventually(lambda: not any(map(alive, children)), seconds=5)
    async with ModelHost(dense):
        assert not folder.exists()


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ({"slots": 0}, "slots"),
        ({"context": 10}, "context"),
        ({"stash": "lots"}, "stash"),
        ({"disk_cache": -1}, "disk_cache"),
    ],
)
def test_a_bad_setting_is_named(setting, complaint):
    with pytest.raises(InputError, match=complaint):
        ModelHost("smol", **setting)
