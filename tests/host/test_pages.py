"""The examples on the pages about models, memory and failover run as they are written."""

import ast
import shutil
import tomllib
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from hotseat import HostEvent, MemoryEstimate, MemoryPolicy
from hotseat.app.config import AgentConfig, ModelConfig
from hotseat.core.settings import validated
from tests.test_docs import ROOT, blocks


@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("models", "running on CPU"),
        ("memory", "'unloaded']"),
        ("resilience", "turned to ScriptedModel #2 because it is down"),
    ],
)
async def test_a_page_runs(tmp_path, monkeypatch, capsys, dense, page, printed):
    monkeypatch.chdir(tmp_path)
    Path("mirror/acme/chat").mkdir(parents=True)
    shutil.copy(dense, "mirror/acme/chat/chat-Q4_K_M.gguf")
    program = "\n".join(blocks(f"docs/{page}.md", "python")).replace('"smol"', repr(str(dense)))
    await eval(compile(program, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize("page", ["models", "memory", "resilience"])
def test_a_pages_configuration_is_accepted(page):
    [tables] = map(tomllib.loads, blocks(f"docs/{page}.md", "toml"))
    kinds = {"models": ModelConfig, "agents": AgentConfig}
    assert [validated(kinds[kind], table) for kind in tables for table in tables[kind].values()]


def test_every_host_event_and_memory_setting_is_documented():
    types = [
        name for some in get_args(get_type_hints(HostEvent)["type"]) for name in get_args(some)
    ]
    text = (ROOT / "docs/memory.md").read_text("utf-8")
    names = [*types, *MemoryPolicy.model_fields, *MemoryEstimate.model_fields]
    assert "memory_critical" in names
    assert [name for name in names if f"`{name}`" not in text] == []
