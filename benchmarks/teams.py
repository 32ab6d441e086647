"""What a parallel round costs with 10 members and with 100: `python benchmarks/teams.py`."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from hotseat import Agent, Parallel, Session, Store, Team
from hotseat.testing import ScriptedModel

ROUNDS, REPEATS = 5, 9


async def seconds_per_round(size, store):
    members = [Agent(f"m{n}", ScriptedModel(*["word " * 20] * ROUNDS)) for n in range(size)]
    team, start = Team("t", members, mode=Parallel(ROUNDS)), time.perf_counter()
    result = await team.run("The task", session=Session(store=store))
    assert len(result.answers) == size * ROUNDS
    return (time.perf_counter() - start) / ROUNDS


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with Store(Path(folder, "store.db")) as stored:
            for where, store in (("in memory", None), ("in SQLite", stored)):
                runs = [
                    [await seconds_per_round(n, store) for n in (10, 100)] for _ in range(REPEATS)
                ]
                few, many = map(statistics.median, zip(*runs, strict=True))
                print(f"{where}: {few * 1e3:.1f} ms and {many * 1e3:.1f} ms, {many / few:.1f}x")


if __name__ == "__main__":
    asyncio.run(main())
