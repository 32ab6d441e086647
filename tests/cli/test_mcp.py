"""`hotseat mcp list`. Logins are tested in tests/tools/mcp/test_oauth.py."""

import json
import sys
from pathlib import Path

import pytest

from hotseat import Agent, McpServer, ModelHost
from tests.support import mcp_tiny, tiny
from tests.support.command import events, hotseat

pytestmark = pytest.mark.slow

TINY = {"command": sys.executable, "args": [mcp_tiny.__file__]}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def test_each_server_is_listed_with_its_state_and_what_its_tools_add_to_a_prompt():
    servers = {
        "one": TINY | {"tools": ["about"]},
        "off": {"disabled": True},
        "broken": {"command": "no-such-program", "required": False},
        "two": TINY | {"tools": ["about", "die"]},
    }
    Path("mcp.json").write_text(json.dumps(servers))
    Path("hotseat.toml").write_text(
        'mcp = "mcp.json"\nmodel = "tiny.gguf"\n[agents.a]\ntools = ["mcp:one"]'
    )
    tiny.write_model(model := Path("tiny.gguf"))
    done = hotseat("mcp", "list", "--json")
    one, off, broken, two = events(done)
    assert [row["state"] for row in (one, off, broken, two)] == [
        "ready",
        "disabled",
        "failed",
        "ready",
    ]
    assert (done.returncode, "no-such-program" in broken["error"]) == (1, True)
    assert (list(two["tools"]), two["estimated"]) == (["mcp_two_about", "mcp_two_die"], False)

    first, _, second = McpServer.from_file("mcp.json")
    async with ModelHost(model, context=8192) as host, first, second:
        [[fewer], [more]] = [
            await Agent("a", host, tools=tools).explain("Go")
            for tools in ([first], [first, second])
        ]
    added = more.manifest.fragments["tools"] - fewer.manifest.fragments["tools"]
    assert two["tokens"] == pytest.approx(added, rel=0.03)


def test_without_servers_the_error_says_how_to_name_some():
    done = hotseat("mcp", "list")
    assert (done.returncode, 'mcp = "mcp.json"' in done.stderr) == (2, True)
