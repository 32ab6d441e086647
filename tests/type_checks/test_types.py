import inspect
import subprocess
import sys
from pathlib import Path
from typing import get_overloads

import pytest

from hotseat import Agent

ROOT = Path(__file__).parents[2]


def test_every_overload_of_an_agent_has_all_of_its_keywords():
    keywords = [*inspect.signature(Agent.__init__).parameters]
    overloads = get_overloads(Agent.__init__)
    assert [[*inspect.signature(one).parameters] for one in overloads] == [keywords] * 3


@pytest.mark.slow
def test_mypy_knows_a_users_outputs_and_deps():
    """It has the project's settings, and so shares the cache of `make lint`."""
    command = [
        sys.executable,
        "-m",
        "mypy",
        "src",
        "tests/type_checks/sample.py",
        "examples/web/app.py",
    ]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
