"""The examples in the docs run as they are written."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import hotseat
from benchmarks.chart import chart
from hotseat.app.config import (
    AgentConfig,
    ClusterConfig,
    Config,
    ModelConfig,
    ServerConfig,
    TeamConfig,
)
from hotseat.core.events import Event, FinishReason, MissReason
from hotseat.core.settings import validated
from hotseat.core.text import one_line
from hotseat.quotations.check import check_text
from hotseat.quotations.sources import Source
from hotseat.sessions.snapshot import SnapshotStatus

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = sorted(str(p.relative_to(ROOT)) for p in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


async def run_python(page, replacing=None):
    """Run a page's examples as one program, with stand-ins for some of its strings."""
    program = "\n".join(blocks(f"docs/reference/{page}.md", "python"))
    for text, stand_in in (replacing or {}).items():
        program = program.replace(f'"{text}"', repr(str(stand_in)))
    await eval(compile(program, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names := {})
    return names


def keys(table):
    return [field.alias or name for name, field in table.model_fields.items()]


def test_the_readme_example_runs():
    [program] = blocks("README.md", "python")
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert re.findall("^(writer|critic): ", done.stdout, re.MULTILINE)[0] == "writer"


@pytest.fixture
def follow(tmp_path, monkeypatch, smol):
    """Take a page's steps in an empty folder, and yield each command's result.

    Each block is a command, or is added to the file that its first line names.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def steps(page, skip=0):
        prose = (ROOT / page).read_text("utf-8").replace('"smol"', f"'{smol}'")
        for language, text in re.findall(r"```(sh|toml|python)\n(.*?)```", prose, re.DOTALL)[skip:]:
            if language == "sh":
                shell = ["sh", "-ec", text]
                yield subprocess.run(shell, input="", capture_output=True, encoding="utf-8")
            else:
                with Path(text.split()[1]).open("a", encoding="utf-8") as file:
                    file.write(text)

    return steps


@pytest.mark.timeout(600)
def test_the_guide_to_evaluating_works_step_by_step(follow):
    menu, compared, orders = follow("docs/guides/evaluate.md")
    assert (menu.returncode, "Failed: line 1" in menu.stdout) == (4, False), menu
    assert re.search(r"^guide +[12] of 3 ", menu.stdout, re.MULTILINE)
    assert re.search("terse against guide: .* within the noise", compared.stdout)
    assert re.search(r"^buyer +\d of 2 ", orders.stdout, re.MULTILINE)
    assert not Path("orders.txt").exists()


@pytest.mark.timeout(600)
def test_the_quickstart_works_step_by_step(follow):
    steps, ordered = [], []
    for step in follow("docs/quickstart.md", skip=1):  # the first installs Hotseat
        steps.append(step)
        ordered.append(Path("orders.txt").exists())

    assert [step.returncode for step in steps] == [0, 0, 0, 3, 0, 0, 0], steps
    file, follow_up, tool, paused, _resumed, resumed_again, team = steps
    assert "4 euros" in file.stdout
    assert re.search(r"^guide +\d\d +\d{3} +disk", follow_up.stderr, re.MULTILINE)
    assert "lookup returned: 555-0142" in tool.stderr
    assert "buyer wants to call order" in paused.stdout + paused.stderr
    assert ordered == [False] * 4 + [True] * 3
    assert Path("orders.txt").read_text() == "flour\n"
    assert resumed_again.stdout.endswith("\nflour\n")
    assert re.search(r"^(cook|owner) +\d\d +\d{2,3} +(ram|slot)", team.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("guide", "example"),
    [("document-review", "review"), ("overnight-coding", "fix"), ("assistant", "assistant")],
)
def test_a_guide_gives_the_whole_of_its_example(guide, example):
    """Its reader may have no clone. tests/test_examples.py runs the examples."""
    page, folder = f"docs/guides/{guide}.md", ROOT / "examples" / example
    tables = [block for block in blocks(page, "toml") if not block.startswith("[server]")]
    configuration = (folder / "hotseat.toml").read_text("utf-8")
    assert tomllib.loads("".join(tables)) == tomllib.loads(configuration)
    for file in folder.glob("*.json"):
        assert file.read_text("utf-8") in blocks(page, "json")
    for file in folder.rglob("*.py"):
        named = f"# {file.relative_to(folder).as_posix()}\n{file.read_text('utf-8')}"
        assert named in blocks(page, "python")


def test_troubleshooting_quotes_real_messages():
    texts = [
        node.value
        for file in (ROOT / "src/hotseat").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    page = (ROOT / "docs/guides/troubleshooting.md").read_text("utf-8")
    quotes = re.findall("^> (.*)", page, re.MULTILINE)
    parts = [part.strip() for quote in quotes for part in quote.split("...")]
    assert parts
    assert [part for part in parts if not any(part in text for text in texts)] == []


def test_the_readme_shows_the_demos_quotations_where_they_are():
    shown = "".join(blocks("README.md", "text"))
    agreement = Source("agreement.md", (ROOT / "examples/review/agreement.md").read_text("utf-8"))
    findings = re.findall(r"^## \w+\n(.*?\])$", shown, re.MULTILINE | re.DOTALL)
    assert len(findings) == 6
    for finding in map(one_line, findings):
        assert check_text(finding, [agreement]).text == finding


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in PAGES if page.startswith("docs") and f"({page})" not in readme] == []


async def test_the_python_page_runs_on_the_example_configuration(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("hotseat.toml").write_text(*blocks("docs/reference/configuration.md", "toml"))
    await run_python("python")
    assert capsys.readouterr().out.endswith("model_finished\n")


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("checkpoints", "('notes.txt',)"),
        ("embeddings", "pets"),
        ("evaluation", "2 passed"),
        ("tools", "555-0142"),
        ("sessions", "completed 2"),
        ("teams", "2 rounds"),
    ],
)
async def test_a_page_runs(tmp_path, monkeypatch, capsys, smol, page, printed):
    monkeypatch.chdir(tmp_path)
    await run_python(page, {"smol": smol})
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")])
def test_a_pages_configuration_is_accepted(page):
    """An example may name agents that it leaves to the reader."""
    for tables in map(tomllib.loads, blocks(page, "toml")):
        teams = tables.get("teams", {}).values()
        members = [name for team in teams for name in team["agents"]]
        members += [team["reviewer"] for team in teams if "reviewer" in team]
        tables["agents"] = {name: {} for name in members} | tables.get("agents", {})
        assert validated(Config, tables) != Config()


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]


def test_the_index_has_every_export_and_nothing_else():
    index = (ROOT / "docs/reference/python.md").read_text("utf-8").partition("## Index")[2]
    assert set(re.findall(r"`(\w+)`", index)) - {"type"} == set(hotseat.__all__)


def test_the_chart_shows_the_current_figures():
    assert (ROOT / "docs/reference/speed.svg").read_text("utf-8") == chart(), (
        "run benchmarks/chart.py"
    )


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ("configuration", [k for k in keys(Config) if k not in ("models", "agents", "teams")]),
        ("configuration", keys(AgentConfig)),
        ("configuration models", keys(ModelConfig)),
        ("server", keys(ServerConfig)),
        ("cluster", keys(ClusterConfig)),
        ("teams", keys(TeamConfig)),
        ("commands teams", [event.type for event in Event.__args__] + list(FinishReason)),
        ("cache", list(MissReason)),
        ("sessions", list(SnapshotStatus)),
    ],
)
def test_every_key_event_and_reason_is_documented(pages, names):
    text = "".join(
        (ROOT / f"docs/reference/{page}.md").read_text("utf-8") for page in pages.split()
    )
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_gpu_commands_install_the_pinned_engine():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    pins = re.findall(r"xllamacpp==\S+", (ROOT / "README.md").read_text("utf-8"))
    assert len(pins) == 2
    assert set(pins) <= set(project["dependencies"])


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_every_file_that_a_page_for_contributors_names_exists(page):
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / page).read_text("utf-8"))
    missing = [n for n in named if not ((ROOT / n).exists() or (ROOT / "src/hotseat" / n).exists())]
    assert (missing, len(named) > 5) == ([], True)
