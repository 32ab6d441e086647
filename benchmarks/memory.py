"""Our own peak memory, without the engine and the stash, as agents and their histories grow.

Each size runs in a new process, on a random-weight model with a SQLite store, and keeps every
session open.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from hotseat import Agent, ModelHost, Session, Store

AGENTS, TURNS, TOKENS_A_TURN = 6, 3, 150


async def work(folder, agents, turns):
    script = json.loads(Path(folder, "script.json").read_text())
    async with (
        ModelHost(Path(folder, "tiny.gguf"), context=8192, disk_cache=0, home=folder) as model,
        Store(Path(folder, f"{agents}-{turns}.db")) as store,
    ):
        sessions, tokens = [Session(store=store) for _ in range(agents)], 0
        for number, session in enumerate(sessions):
            agent = Agent(f"a{number}", model, max_tokens=8, **script["sampling"])
            for turn in range(turns):
                result = await agent.run(f"{number} {turn} {script['text']}", session=session)
                assert result.usage.output_tokens == 8
            tokens += result.usage.input_tokens
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    print(json.dumps([int(status["VmHWM"].split()[0]) * 1024 / 1e6, tokens]))


def main():
    from tests.support import tiny  # not in the measured process, for it imports numpy

    with tempfile.TemporaryDirectory() as folder:
        tiny.write_model(Path(folder, "tiny.gguf"))
        script = {"text": tiny.words(TOKENS_A_TURN), "sampling": tiny.IN_WORDS}
        Path(folder, "script.json").write_text(json.dumps(script))
        print("| Agents | Turns each | Tokens of history | Peak, MB |")
        for agents, turns in [(AGENTS * a, TURNS * t) for t in (1, 10) for a in (1, 10)]:
            command = [sys.executable, "-m", __spec__.name, folder, str(agents), str(turns)]
            peak, tokens = json.loads(subprocess.check_output(command))
            print(f"| {agents} | {turns} | {tokens:,} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [folder, agents, turns]:
            asyncio.run(work(folder, int(agents), int(turns)))
        case _:
            main()
