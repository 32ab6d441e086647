"""Teams on the real engine."""

from pathlib import Path

import pytest

from hotseat import Agent, Attachment, ModelHost, Moderated, RoundRobin, Team, tool
from tests.support import tiny
from tests.support.command import events, hotseat
from tests.support.tiny import IN_WORDS, words

pytestmark = pytest.mark.slow

TASKS = (
    'tasks = [{id = 1, check = "test -e ran || { touch ran; false; }"}, {id = 2, check = "true"}]'
)
MODES = {
    "parallel": ("", "abab"),
    "round_robin": ("", "abab"),
    "moderated": ('moderator = "chair"', "aa"),
    "hierarchical": ('layers = [["b"], "a"]', "ba"),
    "debate": ("threshold = 0.9", "abab"),
    "ralph": (TASKS, "ab"),
    "task_pool": (TASKS, "abb"),
    "ensemble": ('judge = "a"', "ba"),
    "modes.py:Once": ("", "b"),
}
OWN_MODE = """
from hotseat import TeamEnding, TeamMode, TeamStep

class Once(TeamMode):
    def play(self, members, rounds):
        return TeamEnding((yield TeamStep(["b"], rounds)))
"""


def bias(sampling):
    weights = ", ".join(f"{token} = {weight}" for token, weight in sampling["logit_bias"].items())
    return f"logit_bias = {{{weights}}}"


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_runs_from_a_configuration_on_a_strict_template(mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_model(tmp_path / "tiny.gguf", template=tiny.ALTERNATING)
    keys, speakers = MODES[mode]
    Path("modes.py").write_text(OWN_MODE)
    Path("hotseat.toml").write_text(f"""
        model = "tiny.gguf"
        [agents]
        a = {{max_tokens = 8, seed = 1, {bias(IN_WORDS)}}}
        b = {{max_tokens = 8, seed = 2, {bias(IN_WORDS)}}}
        chair = {{temperature = 0, {bias(tiny.PICKS)}}}
        [teams.t]
        agents = ["a", "b"]
        mode = "{mode}"
        rounds = 2
        {keys}
    """)
    done = hotseat("run", "-a", "t", "--json", "Go")
    said = [event["speaker"] for event in events(done) if event["type"] == "answer_given"]
    assert sorted(said) == sorted(speakers), done.stderr
    ending = {"ralph": "completed", "debate": "goal_unmet"}.get(mode, "length")
    assert events(done)[-1]["finish_reason"] == ending
    assert done.returncode == (0 if ending == "completed" else 4)


async def test_with_12_members_on_2_slots_every_turn_after_the_first_round_is_warm(dense):
    async with ModelHost(dense, slots=2) as host:
        members = [
            Agent(f"m{n}", host, instructions=words(100, n), max_tokens=8, **IN_WORDS)
            for n in range(12)
        ]
        result = await Team("t", members, mode=RoundRobin(3)).run(words(300, 99))
    calls = result.model_calls
    assert len(calls) == 36
    for before, after in zip(calls, calls[12:], strict=False):
        assert after.usage.cached_tokens >= before.usage.input_tokens
        assert after.cache.miss_reason is None


@pytest.mark.parametrize("share_tools", [False, True])
async def test_members_with_different_tools_share_a_document_only_if_told_to(tmp_path, share_tools):
    path = tiny.write_model(tmp_path / "m.gguf", template=tiny.TOOLS, context=16384)
    async with ModelHost(path) as host:
        members = [
            Agent(n, host, tools=[tool(lambda: "", name=n)], max_tokens=4, **IN_WORDS) for n in "ab"
        ]
        team = Team("t", members, share_tools=share_tools)
        result = await team.run("Go", attachments=[Attachment("d", words(3000))])
    assert (result.usage.cached_tokens > 3000) == share_tools


async def test_each_part_of_a_long_document_is_read_once_for_all(dense):
    document = Attachment("d", "\n".join(words(50, n) for n in range(120)))
    async with ModelHost(dense, context=2048) as host:
        members = [Agent(n, host, max_tokens=8, **IN_WORDS) for n in "abc"]
        team = Team("t", members)
        result = await team.run("Review", attachments=[document], in_parts=True)
        follow_up = await team.run(words(3, 7), session=result.session)
    assert (len(result.answers), result.failures) in ((12, ()), (15, ()))
    assert 6000 < result.usage.evaluated_tokens < 6000 * 1.25
    assert len(follow_up.answers) == 3


async def test_another_question_about_a_long_document_does_not_read_it_again(dense):
    document = Attachment("d", "\n".join(words(10, n) for n in range(300)))
    async with ModelHost(dense, context=2048) as host:
        team = Team("t", [Agent(n, host, max_tokens=2, **IN_WORDS) for n in "ab"])
        first, second = [
            await team.run(question, attachments=[document], in_parts=True)
            for question in ("Review", words(80, 999))
        ]
    assert len(first.answers) == len(second.answers) > 2
    assert first.usage.evaluated_tokens > 3000
    assert second.usage.evaluated_tokens < 800  # the question and the instruction, for each part


async def test_smol_always_names_a_valid_speaker(smol):
    async with ModelHost(smol, context=2048) as host:
        names = ["Writer", "Senior Writer"]
        writers = [Agent(name, host, max_tokens=6) for name in names]
        for seed in range(3):
            chair = Agent("chair", host, seed=seed, temperature=1.5, max_tokens=60)
            result = await Team("t", [chair, *writers], mode=Moderated("chair", 2)).run("A slogan")
            assert (result.failures, result.error) == ((), None)
            assert {answer.speaker for answer in result.answers} in (
                {*names},
                *({n} for n in names),
            )
