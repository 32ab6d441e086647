"""Teams in hotseat.toml and in the terminal."""

from pathlib import Path

import pytest

from hotseat import InputError, load
from tests.support import tiny
from tests.support.command import events, hotseat

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def team(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.write_model(tmp_path / "tiny.gguf", context=2048)

    def configure(keys, workspace="."):
        Path("hotseat.toml").write_text(f"""
            model = "tiny.gguf"
            workspace = "{workspace}"
            agents.a = {{max_tokens = 4, logit_bias = {{{tiny.WORDS_ONLY}}}}}
            agents.b = {{max_tokens = 4, logit_bias = {{{tiny.WORDS_ONLY}}}}}
            teams.inner = {{agents = ["a", "b"], mode = "round_robin"}}
            teams.t = {{{keys}}}
        """)

    return configure


def speakers(*arguments):
    done = hotseat("run", "--json", "--session", "s", *arguments)
    return "".join(event["speaker"] for event in events(done) if event["type"] == "answer_given")


def test_the_flags_set_the_rounds_address_one_member_and_read_in_parts(team):
    team('agents = ["a", "b"], rounds = 3')
    Path("long.txt").write_text("\n".join(tiny.words(50, n) for n in range(50)))
    assert sorted(speakers("-a", "t", "--rounds", "2", "Go")) == [*"aabb"]
    assert speakers("--to", "b", "Why?") == "b"
    refused = hotseat("run", "-a", "t", "-f", "long.txt", "Review")
    assert (refused.returncode, refused.stderr.count("--in-parts")) == (2, 1)
    assert (
        "### long.txt, lines 1-"
        in hotseat("run", "-a", "t", "-f", "long.txt", "--in-parts", "Review").stdout
    )


def test_show_labels_a_teams_answers_with_their_rounds_and_parts(team):
    team('agents = ["a", "b"]')
    Path("long.txt").write_text("\n".join(tiny.words(50, n) for n in range(50)))
    speakers("-a", "t", "--rounds", "2", "Go")
    speakers("-f", "long.txt", "--in-parts", "Review")
    rows = [line.split() for line in hotseat("sessions", "show", "s").stdout.splitlines()]
    assert [row[:2] for row in rows if row[:1] == ["2"]] == [["2", "a"], ["2", "b"]]
    assert ["b", "part", "long.txt,", "lines"] in [row[1:5] for row in rows]


def test_a_lone_agent_whose_file_is_too_long_points_to_teams(team):
    team('agents = "a"')
    Path("long.txt").write_text(tiny.words(2500))
    for asked, hints in [(["-f", "long.txt", "Review"], 1), ([tiny.words(2500)], 0)]:
        refused = hotseat("run", "-a", "a", *asked)
        assert (refused.returncode, refused.stderr.count("--in-parts")) == (2, hints)


def test_a_missed_goal_shows_the_checks_and_the_checklist_and_exits_4(team):
    tasks = '[{id = "t", check = "echo NO; false"}]'
    team(f'mode = "Ralph", agents = "inner", rounds = 1, tasks = {tasks}')
    done = hotseat("run", "-a", "t", "Go")
    assert (done.returncode, done.stderr.count("t: open: exit code 1 NO")) == (4, 2)
    headings = [line for line in done.stdout.splitlines() if line.startswith(("#", "- ["))]
    assert headings == [
        "- [ ] t",
        "### Left to do",
        "### The best iteration",
        "### At the start: 0 of 1 tasks done",
        "### Iteration 1: 0 of 1 tasks done",
        "### The diff",
    ]


@pytest.mark.parametrize("path", ["tests", "project/tests"])
def test_a_protected_path_may_start_at_the_file_or_at_the_workspace(team, path):
    Path("project").mkdir()
    team(f'mode = "ralph", agents = "a", tasks = [{{id = 1}}], protected = "{path}"', "project")
    assert load()["t"].mode.protected == ["tests"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('agents = "a", mode = "moderated"', "teams.t: the mode moderated needs `moderator`"),
        ('agents = "a", judge = "b"', "teams.t: the mode parallel has no `judge`"),
        ('agents = "a", mode = "ralph", tasks = [{title = "T"}]', "tasks.0.id"),
        ('agents = ["a", "b"], mode = "debate", max_rounds = 2', "did you mean `rounds`"),
        ('agents = "t"', "a part of itself"),
        ("", "0 agents"),
    ],
)
def test_a_mistake_in_a_team_is_named(team, keys, message):
    team(keys)
    with pytest.raises(InputError, match=message):
        load()
