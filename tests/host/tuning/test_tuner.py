"""Tuning. Speeds come from a made-up machine, so that no test depends on a timing."""

import ast
import asyncio
import json
import re
import signal
import subprocess
from dataclasses import replace

import pytest

from hotseat import BusyError, EngineError, InputError, MemoryReading, ModelHost, Tuner
from hotseat.engine.launch import EngineOptions, Launch, SlotConfig
from hotseat.host.tuning import workload
from tests.support import tiny
from tests.support.command import COMMAND, events, hotseat
from tests.support.talking import Chat, engines, eventually, is_warm
from tests.test_docs import blocks

GIB = 1 << 30
WINNERS = {"speculation": True, "flash_attention": False, "batch": 512, "slots": 4}


def roomy():
    return MemoryReading(64 * GIB, 64 * GIB)


async def machine(launch, works):
    """One on which the `WINNERS` are faster, and nothing else matters."""
    speeds = {
        "edit": 2 if launch.speculation_tokens else 1,
        "prose": 1,
        "read": launch.slots.batch,
        "write": 1.5 if launch.options.flash_attention is False else 1,
        "team": launch.slots.count,
    }
    return {work: speeds[work] for work in works}


async def tune(model, measure=machine, seconds=60, on_trial=lambda _: None, **keys):
    search = await Tuner(model, **{"memory_monitor": roomy} | keys)._search(measure)
    return await search.run(seconds, on_trial)


def outcomes(tuning):
    return {(trial.key, trial.value): trial.reason or trial.outcome for trial in tuning.trials}


async def test_the_next_load_uses_what_won_unless_the_user_says_otherwise(dense, home):
    assert (await tune(dense)).settings == WINNERS
    async with ModelHost(dense, memory_monitor=roomy) as host:
        assert (host.loaded.tuned, host.loaded.slots) == (tuple(WINNERS), 4)
        assert host.loaded.speculation
        given = json.loads(engines()[0].cmdline()[-1])
        assert (given["n_batch"], given["flash_attn_type"]) == (512, "off")
        loaded = await host.load(speculation=False, slots=1)
        assert (loaded.tuned, loaded.slots) == (("flash_attention", "batch"), 1)
        assert not loaded.speculation


async def test_it_says_which_choices_make_the_stored_kv_a_miss(dense, caplog):
    chat = Chat("a")
    async with ModelHost(dense, memory_monitor=roomy) as host:
        await chat.say(host, tiny.words(300))
        for pinned, misses in [
            ({"flash_attention": True, "slots": 2}, []),
            ({"slots": 2}, ["flash_attention"]),
            ({}, ["slots"]),
        ]:
            tuning = await tune(dense, **pinned)
            assert [trial.key for trial in tuning.trials if trial.kv_miss] == misses
            await host.unload()
            assert is_warm(await chat.say(host, "more")) == (not misses)
        assert (await Tuner(dense).forget()).settings == WINNERS
        assert ((loaded := await host.load()).tuned, loaded.slots) == ((), 2)
    assert "now 4 and not 2, to suit its tuning" in caplog.text
    assert "now 2 and not 4, to suit its tuning" in caplog.text


async def test_a_result_is_only_for_the_same_weights_engine_and_layout(models, llama_server):
    await tune(dense := models["dense"])
    assert await Tuner(dense, context=1024, threads=1).stored()
    others = [
        Tuner(models["hybrid"]),
        Tuner(dense, binary=llama_server),
        Tuner(dense, kv_type="q8_0"),
    ]
    assert [await tuner.stored() for tuner in others] == [None] * 3


async def test_pairs_alternate_and_a_later_run_can_undo_a_choice(dense):
    await tune(dense)
    order = []

    async def changed_machine(launch, works):
        if works == ("team",):
            order.append(launch.slots.count)
        return await machine(launch, works) | {"team": 1 / launch.slots.count}

    tuning = await tune(dense, changed_machine)
    assert order == [4, 2, 2, 4, 4, 2]
    assert tuning.settings == {key: value for key, value in WINNERS.items() if key != "slots"}


async def test_what_should_not_be_tried_is_skipped_with_the_reason(models, llama_server):
    keys = {"binary": llama_server, "kv_type": "q8_0", "batch": 256}
    need = {"per_token": "2MiB"}  # two slots fit, and four do not
    found = outcomes(await tune(models["hybrid"], estimate=need, **keys))
    assert "last reply again" in found["speculation", True]
    assert found["flash_attention", False] == "quantised KV needs flash attention"
    assert found["batch", 512] == "you have set `batch`"
    assert found["slots", 4] == "there is too little memory"


async def test_a_tuned_slot_count_gives_way_to_lack_of_memory(dense):
    await tune(dense)
    async with ModelHost(dense, memory_monitor=roomy, estimate={"per_token": "2MiB"}) as host:
        assert host.loaded.slots == 2


async def test_a_value_that_the_engine_fails_with_costs_only_its_trial(dense):
    async def fails_with_a_large_batch(launch, works):
        if launch.slots.batch > 256:
            raise EngineError("out of memory")
        return await machine(launch, works)

    tuning = await tune(dense, fails_with_a_large_batch)
    assert (outcomes(tuning)["batch", 512], tuning.settings["slots"]) == ("out of memory", 4)


@pytest.mark.parametrize("ending", ["deadline", "cancel"])
async def test_a_run_that_is_cut_short_keeps_what_it_decided_and_the_next_goes_on(dense, ending):
    stuck = asyncio.Event()

    async def hangs_at_the_batch(launch, works):
        if works == ("read",):
            stuck.set()
            await asyncio.Future()
        return await machine(launch, works)

    run = asyncio.create_task(tune(dense, hangs_at_the_batch, 2 if ending == "deadline" else 60))
    await stuck.wait()
    if ending == "cancel":
        run.cancel()
        await asyncio.wait([run])
    else:
        assert outcomes(await run)["slots", 4] == "undecided"
    assert [*(await Tuner(dense).stored()).settings] == ["speculation", "flash_attention"]
    tuning = await tune(dense)
    assert (tuning.trials[0].key, tuning.settings) == ("batch", WINNERS)


@pytest.mark.parametrize(
    "damage", ['{"settings": {"bat', '{"settings": {"batch": 0}}', '{"settings": {"args": 1}}']
)
async def test_a_damaged_result_is_ignored_with_a_warning(dense, home, caplog, damage):
    await tune(dense)
    [file] = (home / "tuning").iterdir()
    file.write_text(damage)
    async with ModelHost(dense) as host:
        assert host.loaded.tuned == ()
    assert "is damaged, and is ignored" in caplog.text


@pytest.mark.parametrize("engine", ["embedded", "binary"])
async def test_every_kind_of_work_is_timed_on_either_engine(dense, tmp_path, request, engine):
    binary = request.getfixturevalue("llama_server") if engine == "binary" else None
    launch = Launch(dense, 256, SlotConfig(2, tmp_path, 256, 4), binary, gpu=False)
    launch = replace(launch, options=EngineOptions(speculation=True))
    works = workload.Work.__args__
    speeds = await workload.measure(launch, works, tmp_path / "log")
    assert (tuple(speeds), min(speeds.values()) > 0, engines()) == (works, True, [])


async def test_only_one_tunes_at_a_time_and_a_loaded_model_is_warned_of(dense, caplog):
    trials = []
    async with ModelHost(dense):
        run = asyncio.create_task(Tuner(dense).run(on_trial=trials.append))
        await eventually(lambda: trials)
        with pytest.raises(BusyError, match="being tuned already"):
            await Tuner(dense).run()
        run.cancel()
        await asyncio.wait([run])
    assert ("has dense.gguf loaded" in caplog.text, engines()) == (True, [])
    with pytest.raises(InputError, match="above 0"):
        await Tuner(dense).run(0)


def test_the_command_measures_until_time_runs_out(dense):
    # Which trials end depends on the machine. All of them would take over a dozen engine starts.
    [measured] = events(done := hotseat("tune", "--model", dense, "--seconds", 1, "--json"))
    assert (measured["trials"][0]["key"], "Time ran out" in done.stderr) == ("speculation", True)


async def test_the_command_shows_and_forgets(dense):
    command = ("tune", "--model", dense)
    await tune(dense)
    shown = hotseat(*command, "--show").stdout
    assert re.search(r"batch = 512 +default +3 +faster \(read 2.00x\)", shown)
    assert "with speculation = true, flash_attention = false, batch = 512, slots = 4," in shown
    assert "will be read again" in hotseat(*command, "--forget").stderr
    assert "has not been tuned" in hotseat(*command, "--show").stderr


async def test_ctrl_c_ends_the_command_and_its_engine(dense):
    command = [*COMMAND, "tune", "--model", dense]
    process = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
    await eventually(lambda: any("--list-devices" not in e.cmdline() for e in engines(process.pid)))
    process.send_signal(signal.SIGINT)
    _, said = await process.communicate()
    assert (process.returncode, b"What was decided is stored" in said) == (130, True)


def test_a_remote_model_is_refused(tmp_path):
    (config := tmp_path / "hotseat.toml").write_text(
        '[models.far]\nprovider = "openai"\nbase_url = "http://127.0.0.1:1/v1"\n'
        'name = "x"\ncontext = 4096\n'
    )
    done = hotseat("tune", "--config", config)
    assert (done.returncode, "`far` is a remote model" in done.stderr) == (2, True)


async def test_the_page_runs(dense, capsys):
    [program] = blocks("docs/reference/tuning.md", "python")
    program = program.replace('"smol"', repr(str(dense))).replace("seconds=300", "seconds=0.5")
    await eval(compile(program, "tuning", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
    assert "speculation True" in capsys.readouterr().out
