"""What a long tool run costs in the SQLite store: `python benchmarks/store.py`."""

import asyncio
import random
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import sqlalchemy as sa

from hotseat import Agent, Message, ModelFinished, Session, Store, ToolCall

WINDOW = 100  # steps at the end of a run, over which medians are taken


class Instant:
    """Makes so many calls and then answers, in no time."""

    context = 10**9

    def __init__(self, steps):
        self._left = steps

    async def count(self, request):
        return 0

    async def stream(self, request):
        calls = (ToolCall("fetch", {"page": self._left}),) if self._left else ()
        self._left -= 1
        yield ModelFinished(Message("assistant", "" if calls else "Done", calls=calls))


async def fetch(page: int) -> str:
    return random.Random(page).randbytes(500).hex()


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


async def measure(steps):
    """The size of the closed store, and the median seconds of a late append and of a late step."""
    begun, appends, ticks = [], [], []
    listeners = [
        (sa.Engine, "begin", lambda *_: begun.append(time.perf_counter())),
        (sa.Engine, "commit", lambda *_: appends.append(None)),
        (sa.pool.Pool, "checkin", lambda *_: close_append()),
    ]

    def close_append():
        if appends and appends[-1] is None:
            appends[-1] = time.perf_counter() - begun[-1]

    for listener in listeners:
        sa.event.listen(*listener)
    with tempfile.TemporaryDirectory(dir=".") as folder:  # /tmp may be in memory
        async with Store(Path(folder, "store.db")) as store:
            agent = Agent("a", Instant(steps), tools=[fetch], max_steps=steps + 1)
            async for event in (run := agent.stream("Go", session=Session(store=store))):
                if event.type == "tool_finished":
                    ticks.append(time.perf_counter())
            assert run.result.output == "Done"
        size = size_of(Path(folder))
    for listener in listeners:
        sa.event.remove(*listener)
    late_steps = [after - before for before, after in pairwise(ticks[-WINDOW:])]
    return (
        size,
        statistics.median(filter(None, appends[-3 * WINDOW :])),
        statistics.median(late_steps),
    )


async def main():
    runs = [(await measure(200), await measure(2000)) for _ in range(3)]
    print(f"{'':24}{'200 steps':>10}{'2,000':>10}{'ratio':>8}")
    for at, (name, scale) in enumerate(
        [("size, MB", 1e-6), ("append, ms", 1e3), ("step, ms", 1e3)]
    ):
        short, long = sorted(((a[at], b[at]) for a, b in runs), key=lambda p: p[1] / p[0])[1]
        print(f"{name:24}{short * scale:10.2f}{long * scale:10.2f}{long / short:8.2f}")


if __name__ == "__main__":
    asyncio.run(main())
