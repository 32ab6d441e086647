"""The examples in the docs run as they are written."""

import ast
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from hotseat.app.cluster_config import ClusterConfig
from hotseat.app.config import AgentConfig, Config, ModelConfig, TeamConfig
from hotseat.app.server_config import ServerConfig
from hotseat.core.events import Event, FinishReason, MissReason
from hotseat.sessions.snapshot import SnapshotStatus

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def keys(table):
    return [field.alias or name for name, field in table.model_fields.items()]


def test_the_readme_example_runs():
    [program] = blocks("README.md", "python")
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert re.findall("^(writer|critic): ", done.stdout, re.MULTILINE)[0] == "writer"


async def test_the_python_page_runs_on_the_example_configuration(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("hotseat.toml").write_text(*blocks("docs/configuration.md", "toml"))
    program = "\n".join(blocks("docs/python.md", "python"))
    await eval(compile(program, "python.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
    assert capsys.readouterr().out.endswith("model_finished\n")


@pytest.mark.parametrize(
    ("page", "printed"), [("tools", "555-0142"), ("sessions", "completed 2"), ("teams", "2 rounds")]
)
async def test_a_page_runs(tmp_path, monkeypatch, capsys, smol, page, printed):
    monkeypatch.chdir(tmp_path)
    program = "\n".join(blocks(f"docs/{page}.md", "python")).replace('"smol"', repr(str(smol)))
    await eval(compile(program, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
    assert printed in capsys.readouterr().out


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
    text = "".join((ROOT / f"docs/{page}.md").read_text("utf-8") for page in pages.split())
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_gpu_commands_install_the_pinned_engine():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    pins = re.findall(r"xllamacpp==\S+", (ROOT / "README.md").read_text("utf-8"))
    assert len(pins) == 2
    assert set(pins) <= set(project["dependencies"])
