import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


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
