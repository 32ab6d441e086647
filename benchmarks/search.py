"""The file tools against ripgrep itself, on 100,000 files: `python benchmarks/search.py`."""

import asyncio
import random
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from hotseat import ToolContext, Workspace
from hotseat.tools.builtin.files import FILES, _ripgrep
from hotseat.tools.sandbox.scan import SETTLED_NS

FOLDERS, FILES_IN_EACH, LINES, REPEATS = 5000, 20, 50, 3
TOOLS = {tool.name: tool for tool in FILES}
CASES = {  # a tool with its pattern, and ripgrep's arguments for the same job
    "A word that 100 files have": ("search_files", "needle", ["-n", "needle"]),
    "An expression that none has": ("search_files", r"def \w+_x\(", ["-n", r"def \w+_x\("]),
    "A word that all have": ("search_files", "import", ["-n", "import"]),
    "A list of `*.{js,ts}`": ("list_files", "*.{js,ts}", ["--files", "-g", "*.{js,ts}"]),
}


def make_tree(root):
    """Write files of about 2 kB, two folders deep."""
    words = random.Random(0)
    lines = [f"value_{words.getrandbits(32):x} = compute({n}, scale=True)\n" for n in range(1000)]
    (root / ".gitignore").write_text("build/\n*.log\n")
    for number in range(FOLDERS * FILES_IN_EACH):
        group = number // FILES_IN_EACH
        folder = root / f"package_{group // 50}" / f"module_{group}"
        if number % FILES_IN_EACH == 0:
            folder.mkdir(parents=True)
        is_rare = number % 1000 == 0
        text = "".join(["import os\n", *words.choices(lines, k=LINES), "needle\n" * is_rare])
        (folder / f"file_{number}.{'js' if is_rare else 'py'}").write_text(text)


async def seconds(job):
    started = time.perf_counter()
    await job()
    return time.perf_counter() - started


async def ripgrep(root, arguments):
    subprocess.run([_ripgrep(), *arguments, "."], cwd=root, stdout=subprocess.PIPE)


async def main(root):
    workspace = Workspace(root)
    await workspace.check_sandbox()  # which makes the process's first search for secrets
    print("| Job | ripgrep | The tool | In the sandbox |\n|---|--:|--:|--:|")
    for label, (name, pattern, arguments) in CASES.items():
        contexts = (ToolContext(workspace, isolated=isolated) for isolated in (False, True))
        jobs = [partial(ripgrep, root, arguments)]
        jobs += [partial(TOOLS[name].run, {"pattern": pattern}, context) for context in contexts]
        rounds = [[await seconds(job) for job in jobs] for _ in range(REPEATS)]
        base, *ours = map(statistics.median, zip(*rounds, strict=True))
        cells = " | ".join(f"{one:.2f} s ({one / base:.1f}x)" for one in ours)
        print(f"| {label} | {base:.2f} s | {cells} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        make_tree(Path(name))
        time.sleep(SETTLED_NS / 1e9)  # a newer folder is searched for secrets at every call
        asyncio.run(main(Path(name)))
