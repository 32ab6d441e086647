"""Supplied passages on the real engine."""

import pytest

from hotseat import Agent, ModelHost, RoundRobin, Session, Team
from tests.support import tiny
from tests.support.knowledge import put
from tests.support.tiny import IN_WORDS, words

pytestmark = pytest.mark.slow

BRIEF = {"max_tokens": 2, **IN_WORDS}


@pytest.fixture
async def host(tmp_path, papers):
    for number, subject in enumerate(["zebra", "walrus"] * 3):
        put(papers / f"{number}.txt", f"{subject} {words(100, number)}")
    path = tiny.write_model(tmp_path / "m.gguf", template=tiny.TOOLS, context=16384)
    async with ModelHost(path) as host:
        yield host


async def test_each_turn_reads_only_its_new_passages_and_its_prompt(host):
    agent, session = Agent("a", host, knowledge="papers", **BRIEF), Session()
    first, other, again = [
        (await agent.run(prompt, session=session)).usage for prompt in ("zebra", "walrus", "zebra")
    ]
    assert other.cached_tokens >= first.input_tokens
    assert again.cached_tokens >= other.input_tokens
    assert other.evaluated_tokens > 300 > 40 > again.evaluated_tokens


@pytest.mark.parametrize("mode", [None, RoundRobin(1)])
async def test_a_team_reads_its_passages_once(host, mode):
    members = [Agent(name, host, world_state=False, **BRIEF) for name in "abc"]
    result = await Team("t", members, mode=mode, knowledge="papers").run("zebra")
    [preview] = await Agent("x", host, knowledge="papers").explain("zebra")
    shared = sum(preview.manifest.fragments[part] for part in ("tools", "passages"))
    *others, reader = sorted(
        (call.usage for call in result.model_calls), key=lambda u: u.evaluated_tokens
    )
    assert reader.evaluated_tokens > shared > 300
    assert [(one.cached_tokens >= shared, one.evaluated_tokens < 80) for one in others] == [
        (True, True)
    ] * 2


async def test_reading_ahead_covers_all_that_comes_before_the_passages(host):
    agent = Agent("a", host, knowledge="papers", instructions=words(200), **BRIEF)
    ahead = await agent.warm()
    assert (await agent.run("zebra")).usage.cached_tokens >= ahead.evaluated_tokens > 200


@pytest.mark.timeout(900)  # the first run downloads the model
async def test_a_small_model_with_default_settings_mostly_answers_from_a_note(project):
    put(project / "notes/name.md", "My name is Sam")
    async with ModelHost("smol-360m") as host:
        agent = Agent("assistant", host, memory="notes")
        results = [await agent.run("What is my name?", seed=seed) for seed in range(5)]
    at_once = [result.text for result in results if len(result.model_calls) == 1]
    assert sum("Sam" in text for text in at_once) >= 3, [result.text for result in results]
