"""Ranking by meaning."""

from pathlib import Path

import numpy as np
import pytest

import hotseat
from hotseat import EmbeddingInfo, Embeddings, EngineError, ModelHost, TextTooLongError
from hotseat.testing import ScriptedModel
from tests.support.knowledge import ask, put, search, warnings_in
from tests.support.running import of_type

TOPICS = [("cat", "feline"), ("rent", "payment")]


class Topical:
    """An embedding model with a dimension for each of the `TOPICS`."""

    def __init__(self, id="one", longest=1000, error=None):
        self.id, self.longest, self.error, self.texts = id, longest, error, []

    async def embed(self, texts):
        if self.error:
            raise self.error
        if (longest := max(map(len, texts))) > self.longest:
            raise TextTooLongError(longest, self.longest)
        self.texts += texts
        rows = [[sum(map(text.count, topic)) for topic in TOPICS] for text in texts]
        return Embeddings(np.array(rows, np.float32), 0)

    async def embedding_info(self):
        return EmbeddingInfo(id=self.id, dimensions=len(TOPICS), max_tokens=self.longest)

    async def count_text(self, text):
        return len(text)


async def test_a_passage_is_found_by_its_words_or_by_its_meaning(papers):
    texts = ["A cat sleeps", "Zebra zebra zebra", "A cat met a zebra on a long road", "The rent"]
    for number, text in enumerate(texts):
        put(papers / f"{number}.txt", text)
    found = await search("feline zebra", embedding_model=Topical())
    assert [text in found for text in texts] == [True, True, True, False]


async def test_a_poor_model_cannot_bury_the_passage_that_has_the_words(papers):
    put(papers / "best.txt", "A walrus met a zebra")
    for number in range(9):
        put(papers / f"{number}.txt", f"A cat and a zebra, number {number}")
    shown, _ = await ask("feline zebra walrus", embedding_model=Topical())
    assert "best.txt" in shown


async def test_only_new_text_is_embedded_unless_the_model_is_another(papers):
    first, second = "cat " * 150 + "one", "rent " * 150 + "two"
    put(papers / "a.txt", f"{first}\n\n{second}")
    _, events = await ask("q", embedding_model=(model := Topical()))
    assert [(e.stage, e.done) for e in of_type(events, "index_progress")][-1] == ("embed", 2)
    put(papers / "a.txt", f"{first}\n\n{second}!")
    await ask("q", embedding_model=model)
    assert model.texts[3:] == [f"{second}!", "q"]
    await ask("q", embedding_model=(other := Topical("two")))
    assert len(other.texts) == 3


async def test_a_passage_that_is_too_long_for_the_model_counts_to_its_end(papers):
    put(papers / "a.txt", "word " * 100 + "cat")
    assert "a.txt" in await search("feline", embedding_model=Topical(longest=60))


async def test_if_the_model_fails_the_search_goes_by_words_with_a_warning(papers):
    put(papers / "a.txt", "A cat sleeps")
    shown, events = await ask("cat", embedding_model=Topical(error=EngineError("it died")))
    assert ("sleeps" in shown, "by words alone" in warnings_in(events)) == (True, True)


async def test_the_configurations_model_serves_agents_teams_and_notes(papers):
    put(papers / "a.md", "A cat sleeps")
    Path("hotseat.toml").write_text("""
        embedding_model = "e"
        models = {e.source = "minilm", m.source = "smol"}
        agents = {a.knowledge = "papers", b.memory = "papers", c = {}}
        teams.t = {agents = ["c"], knowledge = "papers"}
    """)
    models = {"m": ScriptedModel(*["Over"] * 3), "e": Topical()}
    async with hotseat.load(models=models) as app:
        for name in "abt":
            await app[name].run("feline")
    assert ["sleeps" in one.messages[-1].content for one in models["m"].requests] == [True] * 3


@pytest.mark.slow
async def test_a_real_model_finds_a_passage_that_has_none_of_the_querys_words(papers):
    put(papers / "1.txt", "Either party may terminate this agreement with notice.")
    put(papers / "2.txt", "Whisk four eggs, then fold in flour.")
    query = "How do I cancel my contract?"
    assert await search(query) == "No passage matches."
    async with ModelHost("minilm") as model:
        found = await search(query, embedding_model=model)
    assert ("terminate" in found, "eggs" in found) == (True, False)
