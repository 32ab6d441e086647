"""Placement on the real engine, with mock GPUs that have capped memory and compute on the CPU.

HOTSEAT_MOCK_GPU names a folder with `mock_gpu.so`, and the `sitecustomize.py` that loads it into
the embedded engine with the devices of FAKE_GPUS.
"""

import os
import re
from pathlib import Path

import pytest

from hotseat import EngineError, MemoryReading, Message, ModelHost
from hotseat.bench.compare import Bench
from hotseat.core.home import Home
from hotseat.host.settings import HostSettings
from hotseat.weights.header import read_header
from tests.support import tiny_parts
from tests.support.command import events, hotseat
from tests.support.talking import Chat, ask, is_warm
from tests.support.tiny import words

pytestmark = pytest.mark.slow

GIB = 1 << 30
AT_ONCE = {"cooldown": 0, "poll": 3600}


@pytest.fixture
def gpus(monkeypatch):
    """Sets the devices that engines find from now on: `g:` discrete or `i:` integrated, in MiB."""
    folder = os.environ.get("HOTSEAT_MOCK_GPU") or pytest.skip("HOTSEAT_MOCK_GPU is not set")
    monkeypatch.setenv("PYTHONPATH", folder, prepend=os.pathsep)
    monkeypatch.setenv("MOCK_GPU", str(Path(folder, "mock_gpu.so")))
    return lambda devices: monkeypatch.setenv("FAKE_GPUS", devices)


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """12 MiB of weights in 8 layers, 1 KiB of KV a token, and 16 MiB of estimated buffers."""
    return tiny_parts.write_layers(tmp_path_factory.mktemp("deep") / "deep.gguf")


def launches(home):
    return re.split(r"(?m)^\$ ", (home / "logs/engine.log").read_text())[1:]


def allocated(home, kind=""):
    """The MiB that the last engine took on the GPUs."""
    sizes = re.findall(rf"Mock\d +{kind}\w* buffer size = +([\d.]+)", launches(home)[-1])
    return sum(map(float, sizes))


def test_smol_answers_on_a_card_that_is_too_small_and_the_load_says_why(gpus, smol, home):
    gpus("g:200")
    (config := home.with_name("hotseat.toml")).write_text("agents.a.temperature = 0")
    done = hotseat("run", "--config", config, "-m", smol, "What is the capital of France?")
    assert (done.returncode, "Paris" in done.stdout) == (0, True)
    assert "26 of 30 layers offloaded, 1 slot of 2,048 tokens, because" in done.stderr
    assert "195.1 MiB of the GPU's memory, and 170.0 MiB can be spared" in done.stderr
    assert "does not fit in the 200 MiB that are free on the GPU" in done.stderr
    assert len(launches(home)) == 1
    assert allocated(home) == pytest.approx(170, rel=0.03)


@pytest.mark.parametrize(
    ("devices", "slots", "context", "layers"),
    [
        ("g:100", 4, 8192, 8),
        ("g:60", 2, 8192, 8),
        ("g:40", 1, 5376, 8),
        ("g:30", 1, 2048, 6),
        ("g:5", 1, 2048, 0),
        ("i:8000,g:30", 1, 2048, 6),
        ("g:50,g:50", 4, 8192, 8),
        ("g:8,g:60", 2, 8192, 8),
        ("g:60,g:4", 2, 8192, 8),
        ("g:4,g:50,g:50", 4, 8192, 8),
        ("g:2,g:5", 1, 2048, 0),
    ],
)
async def test_slots_give_way_and_then_the_context_and_then_layers(
    gpus, deep, home, devices, slots, context, layers
):
    gpus(devices)
    async with ModelHost(deep) as host:
        model = host.loaded
        assert (model.slots, model.context, model.offloaded_layers) == (slots, context, layers)
        assert (await ask(host, words(600))).usage.output_tokens == 8
    assert (bool(model.reason), "integrated" in model.device) == (slots < 4, False)
    assert (len(launches(home)), bool(allocated(home))) == (1, bool(layers))


async def test_every_kind_of_model_runs_and_stays_warm_with_some_layers_on_the_gpu(gpus, any_model):
    gpus("g:200")
    chat, need = Chat("a"), {"weights": "300MiB"}
    async with ModelHost(any_model, estimate=need) as host:
        assert 0 < host.loaded.offloaded_layers < host.loaded.layers
        await chat.say(host, words(300))
    gpus("g:400")
    async with ModelHost(any_model, estimate=need, slots=1) as host:
        assert host.loaded.offloaded_layers == host.loaded.layers
        assert is_warm(await chat.say(host, "more"))


async def test_experts_stay_in_ram_before_any_layer_does(gpus, tmp_path, home):
    model = tiny_parts.write_layers(tmp_path / "sparse.gguf", layers=12, experts=8)
    gpus("g:22")
    async with ModelHost(model) as host:
        loaded = host.loaded
        assert (loaded.offloaded_layers, 0 < loaded.cpu_experts < 12) == (12, True)
        assert (await ask(host, "hello")).usage.output_tokens == 8
    whole = model.stat().st_size / 2**20
    assert allocated(home, "model") == pytest.approx(whole - 1.5 * loaded.cpu_experts, abs=0.3)


async def test_an_integrated_gpu_alone_is_used_and_is_limited_by_ram(gpus, deep):
    gpus("i:64000")
    need, memory = {"per_token": "1MiB"}, MemoryReading(8 * GIB, 8 * GIB)
    async with ModelHost(deep, estimate=need, memory_monitor=lambda: memory) as host:
        model = host.loaded
    assert (model.slots, model.context, model.offloaded_layers) == (1, 5632, 8)
    assert "of RAM" in model.reason


async def test_gpu_layers_are_obeyed(gpus, deep):
    gpus("g:100")
    async with ModelHost(deep, gpu_layers=3) as host:
        assert (host.loaded.offloaded_layers, host.loaded.reason) == (3, "")


async def test_more_gpu_layers_than_fit_are_refused_with_the_remedy(gpus, deep):
    gpus("g:8")
    with pytest.raises(EngineError, match="unset `gpu_layers`"):
        async with ModelHost(deep, gpu_layers=99):
            pass


async def test_an_estimate_that_is_too_low_costs_layers_and_not_the_load(gpus, deep, home):
    gpus("g:12")
    async with ModelHost(deep, estimate={"weights": "1MiB", "buffers": 0}, memory=AT_ONCE) as host:
        assert 0 < host.loaded.offloaded_layers < 8
        assert "ran out of memory" in host.loaded.reason
        before = len(launches(home))
        await host.check_memory()
        assert len(launches(home)) == before  # what failed is not tried again
        assert (await ask(host, "hello")).usage.output_tokens == 8


async def test_a_context_that_will_grow_is_not_said_to_be_all_that_fits(gpus, deep, caplog):
    gpus("g:30")
    async with ModelHost(deep, context=8192):
        assert "starts at 2048 tokens" in caplog.text
    assert ("grows to 8192" in caplog.text, "what fits" in caplog.text) == (True, False)


async def test_layers_give_way_to_a_long_prompt_and_the_conversation_stays_warm(gpus, deep, caplog):
    gpus("g:37")
    chat = Chat("a")
    async with ModelHost(deep, memory=AT_ONCE) as host:
        assert (host.context, host.loaded.offloaded_layers) == (2816, 8)
        await chat.say(host, words(300))
        assert (await chat.say(host, words(4500))).usage.cached_tokens >= 300
        assert (host.context, host.loaded.offloaded_layers < 8) == (8192, True)
        await host.check_memory()
        assert host.context == 8192
    assert "less of the model is on the GPU" in caplog.text


async def test_experts_give_way_to_a_long_prompt_after_the_gpu_has_run_out(gpus, tmp_path, caplog):
    gpus("g:26")
    model = tiny_parts.write_layers(tmp_path / "sparse.gguf", experts=8)
    async with ModelHost(model, memory=AT_ONCE) as host:
        assert (host.context < 5000, "ran out of memory" in host.loaded.reason) == (True, True)
        assert (await ask(host, words(5000))).usage.output_tokens == 8
        await host.check_memory()
        assert (host.context, host.loaded.cpu_experts > 0) == (8192, True)
    assert "the context stays" not in caplog.text


async def test_layers_return_to_a_gpu_that_has_been_freed(gpus, deep):
    gpus("g:100")
    chat, free = Chat("a"), [30 << 20]

    def monitor():
        return MemoryReading(16 * GIB, 16 * GIB, gpu=free[-1])

    async with ModelHost(deep, memory=AT_ONCE, memory_monitor=monitor) as host:
        free.append(5 << 20)  # the model has taken its part
        await chat.say(host, words(300))
        await host.check_memory()
        assert host.loaded.offloaded_layers == 6
        free.append(70 << 20)
        await host.check_memory()
        assert host.loaded.offloaded_layers == 8
        assert is_warm(await chat.say(host, "more"))


@pytest.mark.parametrize("limit", [8192, 16_384], ids=["all of it needed", "more than is needed"])
async def test_a_growth_that_does_not_start_is_tried_with_less_on_the_gpu(gpus, deep, limit):
    gpus("g:30")
    free = [18 << 20]

    def monitor():
        return MemoryReading(16 * GIB, 16 * GIB, gpu=free[-1])

    options = {"estimate": {"buffers": 0}, "memory": AT_ONCE, "memory_monitor": monitor}
    async with ModelHost(deep, slots=1, context=limit, **options) as host:
        assert (host.context < 4000, host.loaded.offloaded_layers) == (True, 8)
        free.append(40 << 20)  # by the estimate the limit now fits, but not in fact
        assert (await ask(host, words(4100))).usage.output_tokens == 8
        assert (host.context, host.loaded.offloaded_layers < 8) == (8192, True)


async def test_a_load_chooses_afresh(gpus, deep):
    for devices, size in [("g:30", (1, 6)), ("g:100", (4, 8)), ("g:30", (1, 6))]:
        gpus(devices)
        async with ModelHost(deep) as host:
            assert (host.loaded.slots, host.loaded.offloaded_layers) == size


async def test_a_load_says_when_its_slot_count_is_not_the_last_one(gpus, deep, caplog):
    for devices in ["g:100", "g:100", "g:40"]:
        assert "slot count" not in caplog.text
        gpus(devices)
        async with ModelHost(deep):
            pass
    assert "the slot count of deep.gguf is now 1 and not 4" in caplog.text


def test_doctor_notes_a_model_that_is_partly_on_the_gpu(gpus, deep):
    gpus("g:30")
    done = hotseat("doctor", "--model", deep, "--json")
    [memory] = [one for one in events(done) if one["subject"].endswith("memory")]
    assert (done.returncode, memory["status"]) == (0, "note")
    assert "6 of 8 layers on the GPU (the whole model with 1 slot" in memory["detail"]


async def test_bench_fits_the_stock_engine_to_the_card_too(gpus, deep, home):
    gpus("g:20")  # too little for the weights and the stock engine's KV
    opened = Bench.open(HostSettings(source=deep), read_header(deep), Home(home), 2000)
    async with opened as bench, bench.stock():
        assert re.search("offloaded [1-8]/9 layers", bench.log.read_text())


@pytest.mark.parametrize("devices", ["g:1", "g:325"])
async def test_a_draft_and_a_projector_take_their_part_of_the_gpu_or_none(
    gpus, deep, dense, tmp_path, home, devices
):
    gpus(devices)
    projector = tiny_parts.write_projector(tmp_path / "projector.gguf")
    async with ModelHost(deep, draft=dense, projector=projector) as host:
        assert host.loaded.offloaded_layers < 8
        await ask(host, Message("user", "?", images=(tiny_parts.image((9, 9, 9)),)))
    assert (len(launches(home)), bool(allocated(home))) == (1, devices != "g:1")


@pytest.fixture
def listing(llama_server, tmp_path):
    """Makes a binary that lists a device, and then runs on the CPU."""

    def install(device):
        (binary := tmp_path / "server").write_text(
            f'#!/bin/sh\n[ "$1" = --list-devices ] && echo "  {device}" && exit\n'
            f'exec "{llama_server}" "$@"\n'
        )
        binary.chmod(0o755)
        return str(binary)

    return install


async def test_a_binary_is_left_to_fit_the_model_within_the_same_margin(dense, listing, home):
    binary = listing("CUDA0: A (4000 MiB, 2000 MiB free)")
    async with ModelHost(dense, binary=binary, estimate={"weights": "3GiB"}) as host:
        assert (host.loaded.slots, host.context) == (1, 2048)
    command = launches(home)[0].splitlines()[0]
    assert ("--fit-target 300 " in command, "--gpu-layers" in command) == (True, False)


@pytest.fixture
def mac(listing):
    """The settings for a 2 GiB model on a 16 GiB Mac."""
    need = {"weights": "2GiB", "per_token": "200KiB"}
    return {"binary": listing("MTL0: M2 (10922 MiB, 10922 MiB free)"), "estimate": need}


async def test_models_on_a_mac_share_one_working_set(models, mac):
    mac["memory_monitor"] = lambda: MemoryReading(16 * GIB, 4 * GIB)
    async with ModelHost(models["dense"], **mac) as first:
        assert (first.loaded.slots, first.context) == (4, 8192)
        async with ModelHost(models["sliding"], **mac):
            assert first.loaded is None


async def test_a_mac_does_not_grow_back_into_the_pressure_that_made_it_shrink(dense, mac):
    available = [4 * GIB]
    mac["memory_monitor"] = lambda: MemoryReading(16 * GIB, available[-1])
    async with ModelHost(dense, memory=AT_ONCE, **mac) as host:
        available.append(GIB // 2)
        await host.check_memory()
        shrunk = host.context
        available.append(5 * GIB)
        await ask(host, words(shrunk), max_tokens=1)
        assert shrunk < host.context < 8192


async def test_speculation_is_on_for_as_long_as_the_whole_model_is_on_the_gpu(gpus, deep):
    gpus("g:37")
    async with ModelHost(deep, memory=AT_ONCE) as host:
        assert host.loaded.speculation
        await ask(host, words(4500))
        assert (host.loaded.offloaded_layers < 8, host.loaded.speculation) == (True, False)


async def test_an_embedding_model_goes_on_the_card_or_keeps_its_limit_without(gpus, embedder):
    loads, vectors = [], []
    for card in ("g:200", "g:1"):
        gpus(card)
        async with ModelHost(embedder) as host:
            vectors += [*(await host.embed([words(511)])).vectors]
            loads.append((host.loaded.offloaded_layers, host.context, host.loaded.speculation))
    assert loads == [(2, 512, False), (0, 512, False)]
    assert vectors[0] @ vectors[1] == pytest.approx(1, abs=1e-3)
