"""Tools in hotseat.toml."""

import json
import sys
from pathlib import Path

import pytest

import hotseat
from hotseat import InputError
from hotseat.testing import ScriptedModel
from tests.support.running import call, results

pytestmark = pytest.mark.slow

TIME = {"command": str(Path(sys.executable).parent / "mcp-server-time")}


@pytest.fixture
def load(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(tmp_path)  # paths must not depend on it

    def load(text, model=None, **files):
        for name, content in files.items():
            (folder / name.replace("_", ".")).write_bytes(content.encode())
        (folder / "hotseat.toml").write_text(f'model = "m"\n{text}\n[models.m]\nsource = "smol"')
        return hotseat.load(folder / "hotseat.toml", models={"m": model or ScriptedModel()})

    load.folder = folder
    yield load
    sys.modules.pop("neighbour", None)


def offered(request):
    own = ("load_message", "load_tool_result", "report_inability", "search_tool_results")
    return [spec.name for spec in request.tools if spec.name not in own]


async def test_an_agent_gets_every_server_unless_it_lists_its_tools(load, caplog):
    servers = {"time": TIME, "gone": {"command": "no-such-program", "required": False}}
    text = """
        mcp = "mcp.json"
        [agents.all]
        approve = ["mcp_gone_*", "mcp_time_c*"]
        [agents.none]
        tools = []
        [agents.some]
        tools = ["mcp:time:get_*", "SHELL", "agent:none"]
        approve = ["mcp:time", "agent:none"]
        [agents.mistyped]
        tools = "mcp:time"
        allow = ["mcp_tim_*"]
    """
    model = ScriptedModel("ok", "ok", "ok")
    async with load(text, model, mcp_json=json.dumps({"servers": servers})) as app:
        for name in ("all", "none", "some"):
            assert (await app[name].run("Go")).output == "ok"
        refused = await app["mistyped"].run("Go")
    time = ["mcp_time_convert_time", "mcp_time_get_current_time"]
    assert list(map(offered, model.requests)) == [time, [], [time[1], "none", "shell"]]
    assert model.requests[1].tools == ()
    assert "`gone`" in caplog.text
    assert "`mcp_tim_*` in `allow` matches no tool" in str(refused.error)


async def test_an_agent_cannot_write_what_the_next_start_would_run(load):
    text = '[agents.a]\ntools = ["files", "shell", "tools.py:double"]\nschema = "s.json"'
    files = {
        "tools_py": "\ufeffimport neighbour\r\ndef double(n: int): return neighbour.TWO * n",
        "neighbour_py": "TWO = 2",
        "s_json": '\ufeff{"type": "integer"}\r\n',
    }
    names = ["hotseat.toml", "tools.py", "neighbour.py", "s.json", "notes.txt"]
    writes = [call("write_file", path=name, content="x") for name in names]
    appends = [call("shell", command=f"echo x >> {name}") for name in names]
    app = load(text, ScriptedModel([*writes, *appends, call("double", n=4)], "8"), **files)
    result = await app["a"].run("Go")
    assert [ok for ok, _ in results(result.session)] == [*[False] * 4, True] * 2 + [True]
    assert (result.output, results(result.session)[-1][1]) == (8, "8")
    assert str(load.folder) not in sys.path
    assert sorted(path.name for path in load.folder.iterdir()) == sorted(names)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('tools = ["lookup"]', "agents.a.tools: `lookup` is not a tool"),
        ('tools = ["gone.py:f"]', "cannot read .*gone.py"),
        ('tools = ["tools.py:lokup"]', "did you mean `lookup`"),
        ('tools = ["broken.py:f"]', "broken.py, line 2: ZeroDivisionError"),
        ('tools = ["mcp:git"]', "set `mcp`"),
        ('tools = ["agent:b"]', "no agent `b`"),
        ('tools = ["agent:t"]\n[teams.t]\nagents = ["a"]', "a uses t uses a"),
        ('tools = ["tools.py:lookup"]\napprove = ["look"]', "matches no tool"),
        ('schema = "tools.py"', "tools.py is not valid JSON"),
        ('schema = {type = "text"}', "not a JSON schema"),
        ("[sandbox]\nread = ['nowhere']", "project/nowhere does not exist"),
    ],
)
def test_a_mistake_is_named_when_the_configuration_is_loaded(load, keys, message):
    with pytest.raises(InputError, match=message):
        load(f"[agents.a]\n{keys}", tools_py="def lookup(): ...", broken_py="\n1 / 0")


async def test_an_agent_can_neither_plant_a_module_nor_write_to_the_store(load):
    text = 'store = "s.db"\n[agents.a]\ntools = ["files", "shell", "tools.py:f"]'
    source = "import neighbour\ntry: import optional\nexcept ImportError: pass\ndef f(): ..."
    names = ["neighbour/__init__.py", "optional.py", "s.db", "s.db-wal", "s.db-journal"]
    writes = [call("write_file", path=name, content="x") for name in names]
    appends = [call("shell", command=f"echo x >> {name}") for name in names]
    model = ScriptedModel([*writes, *appends], "Over")
    async with load(text, model, tools_py=source, neighbour_py="") as app:
        result = await app["a"].run("Go", session=hotseat.Session("s", store=app.store))
        async with hotseat.Store(load.folder / "s.db") as other:
            assert (await other.latest("s")).status == "completed"
    assert [ok for ok, _ in results(result.session)] == [False] * 10


@pytest.mark.parametrize(
    ("table", "name", "exists"),
    [
        ('server.notify = "./tell.sh --loudly"', "tell.sh", True),
        ('server.notify = "./tell.sh"', "tell.sh", False),
        ('server.notify = ["sh", "tell.sh", "other"]', "tell.sh", True),
        ('store = "postgresql://db/a"\ncluster = {temporal = "t", tls_ca = "ca"}', "ca", True),
    ],
)
async def test_an_agent_cannot_write_what_a_server_runs_or_a_cluster_trusts(
    load, table, name, exists
):
    writes = [call("write_file", path=path, content="x") for path in (name, "other")]
    model = ScriptedModel([*writes, call("shell", command=f"echo x >> {name}")], "Over")
    text = f'{table}\n[agents.a]\ntools = ["files", "shell"]'
    async with load(text, model, **({name: ""} if exists else {})) as app:
        result = await app["a"].run("Go")
    assert [ok for ok, _ in results(result.session)] == [False, True, False]


HOOKS = """
from hotseat import GateVerdict

def gate(call, context):
    return GateVerdict.deny("not today") if call.name == "shell" else None

def facts(session):
    return {"user": "It is Ada."}
"""


async def test_a_configured_gate_and_facts_are_used_and_their_file_is_protected(load):
    text = """
        [agents.a]
        tools = ["files", "shell"]
        sandbox = "direct"
        allow = ["*"]
        gate = "hooks.py:gate"
        facts = "hooks.py:facts"
    """
    overwrite = call("write_file", path="hooks.py", content="")
    model = ScriptedModel(call("shell", command="true"), overwrite, "Over")
    async with load(text, model, hooks_py=HOOKS) as app:
        denied, refused = results((await app["a"].run("Go")).session)
    assert ("not today" in denied[1], refused[0]) == (True, False)
    assert (load.folder / "hooks.py").read_text() == HOOKS
    assert "It is Ada." in model.requests[0].messages[-1].content


async def test_a_configured_sandbox_is_the_one_that_is_tried(load):
    text = """
        sandbox.confine = "own.py:confine"
        agents.a.tools = ["shell"]
    """
    async with load(text, own_py="def confine(_): raise OSError('mine')") as app:
        assert str((await app["a"].run("Go")).error) == "mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('agents.a.gate = "gate"', "agents.a.gate: write FILE.py:FUNCTION"),
        ('agents.a.facts = "hooks.py:fact"', "agents.a.facts: .* did you mean `facts`"),
        ('sandbox.confine = "absent.py:f"', "sandbox.confine: cannot read"),
        ('server.tenants.a = "sk-secret"', "^(?!.*secret).*not the key itself"),
        ('cluster = {temporal = "t", api_key_env = "sk-secret"}', "^(?!.*secret).*not the key"),
        ('workspace = "~nobody-at-all"', "not a folder"),
    ],
)
def test_a_bad_reference_names_its_key(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text, hooks_py=HOOKS)


async def test_an_app_shows_its_models_and_servers(load):
    servers = json.dumps({"mcpServers": {"time": TIME}})
    async with load('mcp = "mcp.json"', model := ScriptedModel(), mcp_json=servers) as app:
        assert app.models == {"m": model}
        assert len(await app.mcp_servers["time"].tools()) == 2


async def reaching(load, text, names, use, **files):
    """Those of the files that a file tool or the shell can `use`: "read" or "write"."""
    calls = []
    for name in names:
        arguments = {"content": ""} if use == "write" else {}
        command = f"echo >> {name}" if use == "write" else f"cat {name}"
        calls += [call(f"{use}_file", path=name, **arguments), call("shell", command=command)]
    text += '\n[agents.a]\ntools = ["files", "shell"]'
    async with load(text, ScriptedModel(calls, "Over", context=100_000), **files) as app:
        done = results((await app["a"].run("Go")).session)
    return sorted({names[index // 2] for index, (ok, _) in enumerate(done) if ok})


@pytest.mark.parametrize("root", ["servers", None])
async def test_the_secrets_that_a_configuration_names_are_hidden(load, root):
    servers = {
        "on": {"command": "x", "envFile": "${workspaceFolder}/one"},
        "off": {"command": "x", "env_file": "two", "disabled": True},
        "flag": {"command": "docker", "args": ["run", "--env-file=three"]},
        "shown": {"command": "x", "envFile": "four"},
    }
    text = """
        mcp = "servers.json"
        store = "postgresql://db/a"
        cluster = {temporal = "t", tls_cert = "cert", tls_key = "tls"}
        sandbox = {show = ["four"], hide = ["five"]}
    """
    files = dict.fromkeys(["one", "two", "three", "four", "five", "cert", "tls"], "A=1")
    names = [*files, "servers.json", "hotseat.toml"]
    files["servers_json"] = json.dumps({root: servers} if root else servers)
    reached = await reaching(load, text, names, "read", **files)
    assert reached == ["cert", "four", "hotseat.toml", "servers.json"]


@pytest.mark.parametrize(
    "server",
    [
        {"command": "x", "env": {"A": "${A}", "PAT": "hunter2"}},
        {"command": "x", "args": ["--api-key", "hunter2"]},
        {"url": "https://example.com/mcp", "headers": {"X": "Bearer hunter2"}},
        {"url": "https://example.com/mcp?token=hunter2"},
    ],
)
async def test_a_configuration_that_spells_out_a_secret_is_hidden(load, server):
    text = 'mcp = "servers.json"\nstore = "postgresql://me:hunter2@db/a"'
    files = {"servers_json": json.dumps({"servers": {"s": server}})}
    assert await reaching(load, text, ["servers.json", "hotseat.toml"], "read", **files) == []


async def test_the_store_is_hidden(load):
    assert await reaching(load, 'store = "s.db"', ["s.db", "s.db-wal"], "read") == []


@pytest.mark.parametrize("path", [".env", "inner/.env"])
async def test_a_shown_path_may_start_at_the_file_or_at_the_workspace(load, path):
    (load.folder / "inner").mkdir()
    text = f'workspace = "inner"\nsandbox.show = ["{path}"]'
    assert await reaching(load, text, [".env"], "read", **{"inner/.env": "A=1"}) == [".env"]


async def test_an_agent_cannot_write_what_a_servers_script_imports(load):
    (load.folder / "pkg").mkdir()
    servers = {
        "py": {"command": "python", "args": ["server.py"]},
        "js": {"command": "node", "args": ["server.js"]},
        "module": {"command": "python", "args": ["-m", "installed"]},
    }
    files = {
        "server.py": "import json\nfrom pkg import a",
        "pkg/a.py": "from .b import c",
        "pkg/b.py": "import server",
        "server.js": "const a = require('./lib')",
        "lib.js": "",
        "tell.py": "import told",
        "told.py": "",
        "pkg/free.py": "",
    }
    text = 'mcp = "mcp.json"\nserver.notify = "python tell.py"'
    names = [*files, "installed.py"]
    files["mcp_json"] = json.dumps({"servers": servers})
    assert await reaching(load, text, names, "write", **files) == ["pkg/free.py"]
