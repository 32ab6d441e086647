"""The cases in `benchmarks/edits` can be passed, and only by making the edit."""

import tomllib
from pathlib import Path

import pytest

from hotseat import Agent, evaluate
from hotseat.testing import ScriptedModel
from tests.support.running import call

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[3] / "benchmarks/edits"
EDITS = [
    ("settings.toml", "8000", "9000"),
    ("calc.py", "a - b", "a + b"),
    ("cart.py", "== 1", "== 0"),
    ("door.py", "door.shut()", "door.shut()\n    door.lock()"),
    ("limit.go", "10", "20"),
    ("Makefile", "gcc main.c\n\techo done", "clang main.c\n\techo built"),
    ("app.ini", "info\nfile = app", "debug\nfile = debug"),
    ("size.py", "80  \nHEIGHT = 24", "100\nHEIGHT = 40"),
    ("greet.js", "Hi", "Hello"),
    ("jobs.yaml", "deploy:\n  retries: 1", "deploy:\n  retries: 3"),
]


@pytest.mark.parametrize(("slip", "passed"), [("", len(EDITS)), ("x", 0)])
async def test_only_the_right_edits_pass(slip, passed):
    calls = (call("edit_file", path=p, old_text=old, new_text=new + slip) for p, old, new in EDITS)
    model = ScriptedModel(*(step for one in calls for step in (one, "Done")))
    options = tomllib.loads((FOLDER / "hotseat.toml").read_text())["agents"]["editor"]
    agent = Agent("editor", model, workspace=FOLDER / "workspace", **options)
    evaluation = await evaluate(agent, FOLDER / "cases.jsonl")
    assert (evaluation.passed, len(evaluation.results)) == (passed, len(EDITS))
