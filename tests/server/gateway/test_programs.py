"""Real clients, set up by the lines that `hotseat serve` prints."""

import shutil

import pytest

from benchmarks.clients import measure
from hotseat import Message
from hotseat.testing import ScriptedModel
from tests.support.clients import MODEL
from tests.support.programs import ALIASES, PROGRAMS
from tests.support.serving import serving

pytestmark = pytest.mark.slow


async def test_the_second_request_of_openai_agents_reads_only_what_is_new(tmp_path):
    first, second = await measure("openai-agents", tmp_path)
    held = first.input_tokens + first.output_tokens - 1
    assert (second.cached_tokens, second.evaluated_tokens) == (held, second.input_tokens - held)


@pytest.mark.parametrize("name", ["codex", "codex-gpt"])
async def test_codex_edits_a_file_and_sends_the_reply_back_whole(tmp_path, name):
    if not shutil.which("codex"):
        pytest.skip("put `codex`, from npm's @openai/codex, on the PATH")
    edit = PROGRAMS[name].edit(tmp_path / "work")
    reply = Message("assistant", "Wait.", "One line\n\nto change. ", calls=(edit,))
    with ScriptedModel(reply, "Done.") as model:
        async with serving(tmp_path, MODEL + ALIASES, models={"m": model}) as served:
            printed = await PROGRAMS[name].run(served, tmp_path, 100_000)
    first, second = model.requests
    assert ((tmp_path / "work/note.txt").read_text(), "Done." in printed) == ("new\n", True)
    assert (second.tools, second.messages[:-1]) == (first.tools, (*first.messages, reply))
