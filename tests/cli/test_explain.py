"""`hotseat explain`, on the real engine."""

from pathlib import Path

import pytest

from tests.support import templates, tiny
from tests.support.command import events, hotseat
from tests.support.tiny import words

pytestmark = pytest.mark.slow

CONFIG = """
    model = "tiny.gguf"
    [agents.a]
    prompt_files = ["prompts/json.md"]
    instructions = "%s Be %s."
    memory = "notes"
    max_tokens = 1
    [teams.t]
    agents = ["a"]
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_model(tmp_path / "tiny.gguf")
    assert hotseat("init", "--prompts").returncode == 0
    for name, manner in (("hotseat", "brief"), ("other", "kind")):
        Path(f"{name}.toml").write_text(CONFIG % (words(300), manner))


def test_it_shows_exactly_what_a_run_then_sends_and_stores_nothing():
    [explained] = events(hotseat("explain", "-a", "a", "--json", "Go"))
    assert explained["messages"][0]["content"].startswith("You are a. Never make up a result")
    assert (list(explained["fragments"]), explained["exact"]) == (
        ["tools", "system", "world", "messages"],
        True,
    )
    ran = events(hotseat("run", "-a", "a", "--session", "s", "--json", "Go"))
    assert ran[-1]["usage"]["input_tokens"] == explained["tokens"]
    assert ran[-1]["usage"]["cached_tokens"] == 0
    [later] = events(hotseat("explain", "--session", "s", "--json", "More"))
    assert later["tokens"] > explained["tokens"]
    assert len(events(hotseat("sessions", "list", "--json"))) == 1


@pytest.mark.parametrize(("piped", "asked"), [("Why?", "Why?"), ("", "Hello")])
def test_piped_input_stands_in_for_the_prompt_as_it_does_in_a_run(piped, asked):
    [explained] = events(hotseat("explain", "--json", stdin=piped))
    assert explained["messages"][-1]["content"] == asked


def test_a_shadow_turn_shows_the_difference_and_where_the_cache_would_break():
    shown = hotseat("explain", "-a", "a", "--shadow", "other.toml").stdout
    changed = [line for line in shown.splitlines() if line.startswith(("- ", "+ "))]
    assert [line.split()[-1] for line in changed] == ["brief.", "kind."]
    where = shown.split("would break at ")[1]
    assert where.startswith("message 1 (system)")
    assert 300 < int(where.split()[-1].rstrip(".")) < 450
    [same] = events(hotseat("explain", "-a", "t", "--shadow", "hotseat.toml", "--json"))
    assert (same["agent"], same["break"]) == ("a", None)


def test_it_warns_that_members_with_different_tools_share_no_prefix_and_runs_no_check():
    team = """
        model = "tiny.gguf"
        agents = {a = {tools = ["files"]}, b = {}}
        [teams.t]
        agents = ["a", "b"]
        mode = "ralph"
        tasks = [{id = "t", check = "touch ran"}]
    """
    Path("team.toml").write_text(team)
    done = hotseat("explain", "-a", "t", "--config", "team.toml")
    assert (done.returncode, "share_tools" in done.stderr, Path("ran").exists()) == (0, True, False)
    Path("team.toml").write_text(f"{team}share_tools = true")
    assert "share_tools" not in hotseat("explain", "-a", "t", "--config", "team.toml").stderr


@pytest.mark.parametrize(
    ("name", "setting", "warns"),
    [
        ("SWITCH_FIRST", "thinking = false", True),
        ("EFFORT_FIRST", 'reasoning_effort = "low"', True),
        ("PRESERVING", "thinking = false", False),
    ],
)
def test_it_warns_if_the_template_parts_members_that_think_differently(name, setting, warns):
    tiny.write_model(Path("thinker.gguf"), template=getattr(templates, name))
    Path("team.toml").write_text(
        f"""
        model = "thinker.gguf"
        agents = {{a = {{}}, b = {{{setting}}}}}
        teams.t = {{agents = ["a", "b"], mode = "round_robin"}}
        """
    )
    done = hotseat("explain", "-a", "t", "--config", "team.toml")
    assert (done.returncode, "differ in `thinking`" in done.stderr) == (0, warns)
