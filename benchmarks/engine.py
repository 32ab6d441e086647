"""The default types of weights and KV against their alternatives, on `smol`.

These change a model's answers, so `hotseat tune`, which measures the other settings, leaves them.
Every variant's engine is started, and they take turns, so that drift in the machine's pace falls
on all alike. Each cell is a median of ratios to the defaults' speed in the same turn.
"""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from statistics import mean, median

from huggingface_hub import snapshot_download

from hotseat.bench.workload import fixed_reply
from hotseat.core.messages import Message
from hotseat.core.model import Request
from hotseat.engine.client import NO_OVERRIDES
from hotseat.engine.launch import EngineOptions, Launch, SlotConfig
from hotseat.engine.process import run_engine
from hotseat.weights.importer import Quant, import_checkpoint

TURNS = 3
TEXT = (Path(__file__).parents[1] / "examples/review/agreement.md").read_text()
COLUMNS = ("Long read", "Short read", "Writing", "Two at once")


def variants(folder):
    source = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    weights = {kind: folder / f"{kind.name}.gguf" for kind in (Quant.Q8_0, Quant.Q4_0, Quant.F16)}
    for kind, file in weights.items():
        import_checkpoint(Path(source), file, "smol", lambda _: None, kind)
    slots = SlotConfig(4, folder, batch=256, checkpoints=0)
    usual = Launch(weights[Quant.Q8_0], 2048, slots, gpu=False)
    return {
        "Defaults": usual,
        "KV as q8_0": replace(usual, options=EngineOptions(kv_type="q8_0")),
        "Weights as Q4_0": replace(usual, model=weights[Quant.Q4_0]),
        "Weights as F16": replace(usual, model=weights[Quant.F16]),
    }


async def ask(client, question, tokens, slot=0, reuse=True):
    request = Request((Message("user", TEXT + question),), fixed_reply(tokens))
    async for _ in client.chat(request, slot, reuse=reuse):
        pass


async def timed(*work):
    started = time.perf_counter()
    await asyncio.gather(*work)
    return time.perf_counter() - started


async def turn(client):
    """Seconds for each column, and last for two at once in slots that are not adjacent."""
    question = "Which of these clauses is the worst for the bakery, and why? " * 3
    long = await timed(ask(client, "", 1, reuse=False))
    short = await timed(ask(client, question, 1))
    await client.save(0, "copy")
    for slot in (1, 2):
        await client.restore(slot, "copy")
    groups = ([0], [0, 1], [0, 2])
    writing = [await timed(*(ask(client, question, 32, slot) for slot in g)) for g in groups]
    return [long, short, *writing]


async def odds(client):
    """The likeliest token's log-probability at each of the text's first 200 places."""
    tokens = await client.tokenize(TEXT)
    predictions = [
        await client.predict(tokens[:end], 3, reuse=True, overrides=NO_OVERRIDES)
        for end in range(1, 201)
    ]
    return [top[0] for _, top in predictions]


async def main():
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        clients = {
            name: (await stack.enter_async_context(run_engine(launch, folder / "log"))).client
            for name, launch in variants(folder).items()
        }
        turns = [{name: await turn(one) for name, one in clients.items()} for _ in range(TURNS)]
        print("| Speed against the defaults |", " | ".join(COLUMNS), "|")
        for name in clients:
            cells = (median(t["Defaults"][n] / t[name][n] for t in turns) for n in range(4))
            print(f"| {name} |", " | ".join(f"{cell:.2f}" for cell in cells), "|")
        apart = median(t["Defaults"][3] / t["Defaults"][4] for t in turns)
        print(f"| Slots 0 and 2, not 0 and 1 | | | | {apart:.2f} |")
        seconds = (median(t["Defaults"][n] for t in turns) for n in range(4))
        print("The defaults took", ", ".join(f"{one:.2f} s" for one in seconds))
        exact = await odds(clients["Weights as F16"])
        for name in ("Defaults", "Weights as Q4_0"):
            gaps = (abs(a - b) for a, b in zip(exact, await odds(clients[name]), strict=True))
            print(f"{name}: log-probabilities are {mean(gaps):.3f} from F16's, on average")


if __name__ == "__main__":
    asyncio.run(main())
