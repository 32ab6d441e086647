"""`knowledge` through the server and the command."""

from pathlib import Path

import pytest

from hotseat.testing import ScriptedModel
from tests.support.command import hotseat
from tests.support.knowledge import put
from tests.support.serving import serving

pytestmark = pytest.mark.slow


async def test_the_agent_api_and_the_gateway_supply_passages(project, papers):
    put(papers / "a.txt", "The cat is Miso")
    config, model = 'model = "m"\nagents.a.knowledge = "papers"', ScriptedModel("One", "Two")
    async with serving(project, config, models={"m": model}) as served:
        events = await served.run(agent="a", prompt="Which cat?")
        chat = {"model": "a", "messages": [{"role": "user", "content": "Which cat?"}]}
        assert (await served.http.post("/v1/chat/completions", json=chat)).status_code == 200
    assert [e["done"] for e in events if e["type"] == "index_progress"] == [0, 1]
    assert ["Miso" in request.messages[-1].content for request in model.requests] == [True] * 2


def test_the_command_shows_the_indexing_and_names_what_it_leaves_out(papers, dense):
    put(papers / "a.txt", "The cat is Miso")
    put(papers / "bad.pdf", "%PDF-1.4 damaged")
    Path("hotseat.toml").write_text(
        f"model = '{dense}'\nagents.a = {{knowledge = 'papers', max_tokens = 1}}"
    )
    done = hotseat("run", "-a", "a", "Which cat?")
    assert ("Indexing" in done.stderr, done.stderr.count("papers/bad.pdf")) == (True, 1)
    assert "Passage papers/a.txt, line 1" in hotseat("explain", "-a", "a", "Which cat?").stdout
