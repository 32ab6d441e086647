"""How well and how fast `knowledge` finds answers: `python -m benchmarks.knowledge recall|speed`.

`HOTSEAT_XQUAD` names a folder with XQuAD's files (google-deepmind/xquad), as `en.json` and so on.
`recall` may be followed by an embedding model. Each search is an agent's call of the tool.
"""

import asyncio
import json
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from hotseat import Agent, ModelHost, ToolCall
from hotseat.testing import ScriptedModel

FILES, FILES_IN_A_FOLDER, SEARCHES = 10_000, 100, 40


def articles(language):
    return json.loads((Path(os.environ["HOTSEAT_XQUAD"]) / f"{language}.json").read_bytes())["data"]


def questions(some_articles):
    paragraphs = (paragraph for article in some_articles for paragraph in article["paragraphs"])
    return [(qa["question"], qa["answers"][0]["text"]) for one in paragraphs for qa in one["qas"]]


def write_articles(folder, some_articles):
    """Write a file for each article. Its name gives nothing away."""
    folder.mkdir()
    for number, article in enumerate(some_articles):
        text = "\n\n".join(paragraph["context"] for paragraph in article["paragraphs"])
        (folder / f"{number}.txt").write_text(text, "utf-8")


async def search(folder, prompt, query, **settings):
    """The passages that are supplied with a prompt, and the result of a search for a query."""
    model = ScriptedModel(ToolCall("search_knowledge", {"query": query}), "Done")
    agent = Agent("a", model, knowledge=[folder], workspace=folder, world_state=False, **settings)
    await agent.run(prompt)
    *_, asked, _, result = model.requests[-1].messages
    return asked.content.removesuffix(prompt), result.content


async def recall(folder, pairs, **settings):
    """The shares of the answers that are in the supplied passages, and in the tool's result."""
    found = [
        [answer in text for text in await search(folder, question, question, **settings)]
        for question, answer in pairs
    ]
    return [statistics.fmean(column) for column in zip(*found, strict=True)]


async def measure_recall(root, source=None):
    print("| Language | Articles | Questions | Supplied | Returned |\n|---|---|--:|--:|--:|")
    async with AsyncExitStack() as stack:
        model = source and await stack.enter_async_context(ModelHost(source))
        for file in sorted(Path(os.environ["HOTSEAT_XQUAD"]).glob("*.json")):
            write_articles(folder := root / file.stem, every := articles(file.stem))
            for half, some in (("Tuned on", every[::2]), ("Held out", every[1::2])):
                shares = await recall(folder, pairs := questions(some), embedding_model=model)
                cells = " | ".join(f"{share:.1%}" for share in shares)
                print(f"| {file.stem} | {half} | {len(pairs)} | {cells} |", flush=True)


async def seconds(job):
    started = time.perf_counter()
    await job
    return time.perf_counter() - started


async def measure_speed(root):
    every, chance, opened = articles("en"), random.Random(0), []
    text = " ".join(one["context"] for article in every for one in article["paragraphs"])
    sentences = text.split(". ")
    asked = [question for question, _ in chance.sample(questions(every), SEARCHES)]
    sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
    print("| Each file | First indexing | A search | Ratio | Files read again |")
    print("|---|--:|--:|--:|--:|")
    for label, length in (("One sentence", 1), ("Ten sentences", 10)):
        folder = root / str(length)
        for number in range(FILES):
            file = folder / str(number // FILES_IN_A_FOLDER) / f"{number}.txt"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(". ".join(chance.choices(sentences, k=length)), "utf-8")

        async def ask(question, folder=folder):
            await Agent("a", ScriptedModel("Done"), knowledge=[folder], workspace=root).run(
                question
            )

        first = await seconds(ask(asked[0]))
        opened.clear()
        later = statistics.median([await seconds(ask(question)) for question in asked])
        file.write_text("An edit")
        await ask(asked[0])
        again = {path for path in opened if path.endswith(".txt")} - {str(file)}
        cells = f"{first:.1f} s | {later * 1000:.0f} ms | 1/{first / later:.0f} | {len(again)}"
        print(f"| {label} | {cells} |", flush=True)


if __name__ == "__main__":
    measure = {"recall": measure_recall, "speed": measure_speed}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        if len(sys.argv) == 2:  # an embedding model is in the user's own home folder
            os.environ["HOTSEAT_HOME"] = str(root / ".home")
        asyncio.run(measure(root, *sys.argv[2:]))
