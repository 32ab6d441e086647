"""Quotations in the terminal."""

import json
from pathlib import Path

import pytest

from tests.support import remote
from tests.support.command import hotseat

pytestmark = pytest.mark.slow

REAL, FALSE = "The rent is 640 euros", "The rent never goes up"
FOUND, MISSING = "[✓ lease.txt, line 1]", "[✗ not found in the sources]"


@pytest.fixture(autouse=True)
def provider(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lease.txt").write_text(REAL)
    with remote.serving() as server:
        server.play(*[remote.openai_reply(f'"{REAL}" and "{FALSE}"')] * 4)
        Path("hotseat.toml").write_text(f"""
            model = "m"
            [models.m]
            provider = "openai"
            name = "m"
            base_url = "{server.url}"
            context = 8192
            [agents.plain]
            [agents.checked]
            quotations = true
        """)
        yield


def test_a_run_and_its_stored_session_list_the_sources():
    done = hotseat("run", "-a", "checked", "--session", "s", "-f", "lease.txt", "Rent?")
    assert (done.returncode, done.stdout) == (0, f'"{REAL}" {FOUND} and "{FALSE}" {MISSING}\n')
    assert f'Sources\n{FOUND} "{REAL}"\n{MISSING} "{FALSE}"' in done.stderr
    assert f"## Sources\n\n{FOUND}\n> {REAL}" in hotseat("sessions", "show", "s").stdout


def test_eval_says_how_many_are_real():
    case = {"prompt": "Rent?", "files": "lease.txt", "quotations": True}
    Path("cases.jsonl").write_text(json.dumps(case))
    report = hotseat("eval", "cases.jsonl", "-a", "plain").stdout
    assert "plain: 1 of 2 quotations are real, in 1 of 1 answers." in report
    assert f"got     {FALSE}" in report
