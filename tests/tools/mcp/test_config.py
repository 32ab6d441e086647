import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from hotseat.core.errors import InputError
from hotseat.tools.mcp.server import McpServer
from tests.support import mcp_tiny

TINY = {"command": sys.executable, "args": [mcp_tiny.__file__]}


def load(folder, document, **options):
    folder.mkdir(exist_ok=True)
    text = document if isinstance(document, str) else json.dumps(document)
    (folder / "mcp.json").write_bytes(text.encode())
    return McpServer.from_file(folder / "mcp.json", **options)


async def about(server):
    async with server:
        tool, *_ = await server.tools()
        return json.loads(await tool.run({}, None))


@pytest.mark.parametrize("root", ["mcpServers", "servers"])
def test_files_of_all_clients_are_read(tmp_path, root, caplog):
    text = """\ufeff{ // a comment
      "ROOT": {
        "a": {"type": "stdio", "command": "a", "env": {"PORT": 80, "NO": null}, "autoApprove": []},
        "b": {"type": "streamableHttp", "url": "${UNSET}", "description": "b",},
        "c": {"type": "streamable-http", "url": "http://127.0.0.1/"}, /* another */
        "d": {"type": "sse", "url": "http://127.0.0.1/", "required": false, "timeout": 5},
        "e": {"disabled": true, "url": ""},
        "f": {"command": "f", "enabled": false},
      },
    }"""
    servers = load(tmp_path, text.replace("ROOT", root).replace("\n", "\r\n"))
    assert [server.name for server in servers] == ["a", "b", "c", "d"]
    assert not caplog.records


@pytest.mark.parametrize(
    "document",
    [
        '{"a": ENTRY}',
        '{"$schema": "s", "//": "why", "_meta": {"b": 1}, "inputs": [], "a": ENTRY}',
        '{"mcp_servers": {"_comment": "why", "a": ENTRY}}',
        '{"context_servers": {"a": ENTRY}, "theme": {"mode": "dark"}}',
        '{"mcp": {"a": ENTRY}}',
        '{"mcp": {"inputs": [], "servers": {"a": ENTRY}}}',
        '{"mcp": {"allowed": ["a"]}, "mcpServers": {"a": ENTRY}, "recommendedCategories": []}',
        '{"mcpServers": {"a": ENTRY}, "statusLine": {"type": "command", "command": "b"}}',
    ],
)
def test_servers_are_found_wherever_clients_put_them(tmp_path, document, caplog):
    entry = json.dumps({"command": "run", "title": "A", "note": "n", "_meta": {"b": 1}})
    assert [server.name for server in load(tmp_path, document.replace("ENTRY", entry))] == ["a"]
    assert not caplog.records


def test_a_server_at_the_top_level_may_have_any_name(tmp_path):
    servers = load(tmp_path, {"mcp": {"command": "a"}, "command": {"url": "http://127.0.0.1/"}})
    assert [server.name for server in servers] == ["mcp", "command"]


def test_a_server_that_cannot_be_used_is_left_out_with_a_warning(tmp_path, caplog):
    servers = {"a": TINY, "b": {"type": "http", "url": ""}, "c": {"type": "ws", "url": "ws://c"}}
    assert [server.name for server in load(tmp_path, {"servers": servers, "d": TINY})] == ["a"]
    for cause in ("`b` is left out until", "`c` is left out, since", "`d` is ignored: move it"):
        assert cause in caplog.text


async def test_a_plugins_server_starts_from_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSEAT_INPUT_API_KEY", "typed")
    monkeypatch.setenv("SET", "set")
    words = ["${CLAUDE_PLUGIN_ROOT}/a", "${CLAUDE_PROJECT_DIR}", "${user_config.api_key}"]
    entry = {
        "type": "local",
        "command": [TINY["command"], *TINY["args"], *words],
        "environment": {"A": "{env:SET}"},
        "env_vars": ["SET"],
    }
    [server] = load(tmp_path / "plugin", {"a": entry}, workspace=tmp_path)
    seen = await about(server)
    assert seen["args"] == [f"{tmp_path}/plugin/a", str(tmp_path), "typed"]
    assert seen["env"]["A"] == seen["env"]["SET"] == "set"


@pytest.mark.parametrize(
    ("keys", "headers"),
    [
        ({"bearer_token_env_var": "SET"}, {"Authorization": "Bearer set"}),
        ({"http_headers": {"A": "a"}, "env_http_headers": {"B": "SET"}}, {"A": "a", "B": "set"}),
        ({"bearer_token_env_var": "UNSET", "headers": {"A": "${UNSET:-}"}}, {}),
    ],
)
def test_headers_are_read_as_other_clients_write_them(tmp_path, monkeypatch, keys, headers):
    monkeypatch.setenv("SET", "set")
    [server] = load(tmp_path, {"a": {"type": "remote", "httpUrl": "http://127.0.0.1/", **keys}})
    assert server._definition.target().headers == headers


async def test_variables_are_filled_in(tmp_path, monkeypatch):
    monkeypatch.setenv("SET", "${kept}")
    monkeypatch.setenv("HOTSEAT_INPUT_API_KEY", "typed")
    expected = {
        "${SET} ${env:SET} ${SET:-no}": "${kept} ${kept} ${kept}",
        "${UNSET:-http://a:1} ${UNSET:-} ${UNSET:-${SET}}": "http://a:1  ${kept}",
        "${workspaceFolder}${/}${workspaceFolderBasename}": str(tmp_path / tmp_path.name),
        "${userHome}${pathSeparator}": f"{Path.home()}{os.sep}",
        "${input:api-key} ${input:region}": "typed north",
        "$SET ${1} ${name%.txt}": "$SET ${1} ${name%.txt}",
    }
    inputs = [{"id": "api-key", "password": True}, {"id": "region", "default": "north"}]
    entry = {**TINY, "args": [*TINY["args"], *expected]}
    [server] = load(tmp_path / ".vscode", {"inputs": inputs, "servers": {"a": entry}})
    assert (await about(server))["args"] == list(expected.values())


async def test_a_server_gets_its_own_environment_and_not_our_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_KEY", "private")
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbfA="from file" # why\r\nexport B=file\r\n')
    entry = {**TINY, "envFile": ".env", "env": {"B": 1, "C": True}}
    [server] = load(tmp_path, {"servers": {"a": entry}})
    env = (await about(server))["env"]
    assert [env.get(name) for name in ("A", "B", "C", "OUR_KEY")] == [
        "from file",
        "1",
        "true",
        None,
    ]


async def test_paths_start_from_the_project_and_named_files_are_listed(tmp_path):
    (tmp_path / "sub").mkdir()
    files = [tmp_path / "run", tmp_path / "sub/a.toml", tmp_path / ".env"]
    for file in files:
        file.touch(0o700)
    files[0].write_text(f"#!/bin/sh\nexec '{sys.executable}' '{mcp_tiny.__file__}'")
    args = ["--config=a.toml", ".", "missing", "x" * 5000]
    servers = {
        "a": {"command": "./run", "args": args, "cwd": "sub", "envFile": ".env"},
        "line": {"command": "sh ./run"},
        "unset": {"command": "${UNSET}", "args": ["${UNSET}", "run"]},
    }
    a, line, unset = load(tmp_path / "elsewhere", {"servers": servers}, workspace=tmp_path)
    assert a._definition.files() == tuple(files)
    assert line._definition.files() == unset._definition.files() == (files[0],)
    assert (await about(a))["cwd"] == str(tmp_path / "sub")
    assert (await about(line))["cwd"] == str(tmp_path)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "a", "env": {"KEY": "${UNSET}"}}, "set the environment variable UNSET"),
        ({"command": "${input:api-key}"}, "HOTSEAT_INPUT_API_KEY"),
        ({"command": "${config:python}"}, "only an editor"),
        ({"command": "a", "envFile": "none"}, "cannot read .*none"),
        ({"command": "a", "envFile": "bad.env"}, "bad.env, line 2"),
        ({"command": "a", "cwd": "none"}, "check `cwd`"),
        ({"url": "127.0.0.1:80/mcp"}, "should look like"),
        ({"url": "http://127.0.0.1:port/"}, "should look like"),
        ({"url": "http://127.0.0.1/", "headers": {"Key": "a \nb"}}, "one line"),
    ],
)
async def test_what_is_missing_matters_only_when_that_server_starts(tmp_path, entry, message):
    (tmp_path / "bad.env").write_text("A=1\nnot a setting\n")
    servers = {"a": entry, "b": {**entry, "required": False}}
    required, optional = load(tmp_path, {"servers": servers})
    assert await optional.tools() == []
    with pytest.raises(InputError, match=f"`a`: .*{message}"):
        await required.tools()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ('{\n"servers": {\n"a" {}}}', "line 3"),
        ("[]", "should hold an object"),
        ("[" * 100_000, "nested too deeply"),
        ('{"mcpServer": {"a": {"command": "a"}}}', "no servers: put them under `mcpServers`"),
        ('{"a": {"command": "a"}, "b": {"comand": "b"}}', "server `b`: give either"),
        ('{"a": {"command": "a", "env_vars": "A"}}', "in `env` or `headers`"),
        ('{"servers": []}', "`servers` should be an object"),
        ('{"servers": {"a": {}, "a": {}}}', "`a` is set twice"),
        ('{"servers": {"a": {"env": {"A": 1,\n/* "A": */ A: 2}}}}', "line 2: `A` is set twice"),
        ('{"servers": {\n"a": {}}}', "line 2: server `a`: give either"),
        ('{"servers": {"a": {"command": "a", "args": "-y"}}}', "args: should be a list"),
        ('{"servers": {"a": {"command": "a", "env": ["A=1"]}}}', "env: should map names"),
        ('{"servers": {"a": {"command": "a", "type": "sse"}}}', "needs a `url`"),
        ('{"servers": {"a": {"url": "http://a", "type": "htp"}}}', "'stdio', 'http' or 'sse'"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"mcp.json.*{message}"):
        load(tmp_path, text)


def test_a_key_that_has_no_effect_is_reported(tmp_path, caplog):
    load(tmp_path, {"servers": {"a": {"command": "a", "arg": ["-y"], "trust": True}}})
    load(tmp_path, {"servers": {"a": {"url": "http://127.0.0.1/", "env": {"KEY": "k"}}}})
    assert "no use for env" in caplog.text
    assert "'arg' is ignored: did you mean `args`?" in caplog.text
    assert "'trust' is ignored" in caplog.text


def with_arguments(*typed):
    """A file with a comment, and these arguments on its third line."""
    start = json.dumps({"servers": {"a": TINY}}).removesuffix("]}}}")
    return f"// it's in C:\\Users\n{start},\n{', '.join(typed)}]}}}}}}"


@pytest.mark.parametrize(
    "typed",
    [
        r"C:\Users\me\data",
        r"C:\new\table",
        r"--root=c:\\My Files\notes",
        r"\\server\share",
        r"\\server\new folder",
        r".\tools",
        r"${workspaceFolder}\run",
        r"src\build",
        r"CORP\tom",
        r"^\d+$",
        r"\x41",
    ],
)
def test_a_backslash_that_would_be_lost_is_refused_with_its_line(tmp_path, typed):
    with pytest.raises(InputError, match=r"mcp\.json, line 3: .* backslash"):
        load(tmp_path, with_arguments(f'"{typed}"'))


async def test_arguments_arrive_as_typed(tmp_path):
    texts = [r"C:\new\table", r"\\server\share", "pa$$w0rd$HOME#//", "\t", "if a:\n\tb", "😀", '"']
    typed = [*map(json.dumps, texts), r'"a\u000ab"', "1.10", "1e3"]
    [server] = load(tmp_path, with_arguments(*typed))
    assert (await about(server))["args"] == [*texts, "a\nb", "1.10", "1e3"]


async def test_a_command_line_is_split_before_its_variables_are_filled_in(tmp_path, monkeypatch):
    monkeypatch.setenv("SET", r"""a 'b' "c" \d""")
    monkeypatch.setenv("LINE", line := shlex.join([TINY["command"], *TINY["args"]]))
    lines = [line + r" ${SET} ${UNSET:-e f} 'C:\g' h\ i", "${LINE}", line + r" C:\data"]
    servers = {str(n): {"command": line} for n, line in enumerate(lines)}
    filled, whole, lossy = load(tmp_path, {"servers": servers})
    assert (await about(filled))["args"] == [os.environ["SET"], "e f", r"C:\g", "h i"]
    assert (await about(whole))["args"] == []
    with pytest.raises(InputError, match="would drop a backslash"):
        await about(lossy)


def with_env_file(folder, *lines):
    (folder / ".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return load(folder, {"servers": {"a": {**TINY, "envFile": ".env"}}})[0]


async def test_the_values_of_an_env_file_arrive_as_typed(tmp_path, monkeypatch):
    monkeypatch.setenv("SET", "${kept}")
    expected = {
        "A='ab${cd}ef'": "ab${cd}ef",
        r"B='\\server\new'": r"\\server\new",
        r"C=C:\new\table": r"C:\new\table",
        r'D="C:\Users\me"': r"C:\Users\me",
        "E=pa$$w0rd$SET#1 # why": "pa$$w0rd$SET#1",
        r'F="BEGIN KEY\nabc # d"': "BEGIN KEY\nabc # d",
        'G = "${A} ${SET} ${UNSET:-x}"': "ab${cd}ef ${kept} x",
        "H=${1}": "${1}",
        "I=": "",
    }
    more = ["export J=a", "J=${J}:b", "export J"]
    env = (await about(with_env_file(tmp_path, *expected, *more)))["env"]
    assert [env[name] for name in "ABCDEFGHIJ"] == [*expected.values(), "a:b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A=ab${hunter2}ef", "has no value"),
        ('A="ab${hunter2}ef"', "has no value"),
        (r'A="C:\new\hunter2"', "single quotes"),
        (r'A="\\server\hunter2"', "single quotes"),
        ("FIRST=hunter2", "`FIRST` is set twice"),
        ("hunter2", "NAME=value"),
        ('A="hunter2', "NAME=value"),
        ("$env:A=hunter2", "NAME=value"),
    ],
)
async def test_a_line_of_an_env_file_that_would_be_misread_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=rf"\.env, line 4: .*{message}") as refusal:
        await about(with_env_file(tmp_path, "FIRST=1", "", "", line))
    assert "hunter2" not in str(refusal.value).rpartition(".env")[2]


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ({"disabledTools": ["die", "re*"]}, "about noise spawn"),
        ({"includeTools": ["about", "die"], "excludeTools": ["die"]}, "about"),
        ({"enabled_tools": ["die"], "disabledTools": []}, "die"),
        ({"tools": []}, ""),
    ],
)
async def test_another_clients_filter_of_tools_is_kept(tmp_path, keys, names, caplog):
    [server] = load(tmp_path, {"servers": {"a": TINY | keys}})
    async with server:
        assert [tool.name for tool in await server.tools()] == [f"mcp_a_{n}" for n in names.split()]
    assert not caplog.records


async def test_a_filter_that_names_no_tool_is_reported(tmp_path, caplog):
    await about(*load(tmp_path, {"servers": {"a": TINY | {"disabledTools": ["spwan"]}}}))
    assert "no tool `spwan`: did you mean `spawn`?" in caplog.text


@pytest.mark.parametrize(("given", "seconds"), [(60_000, 60), (7200, 7200), (0.5, 0.5)])
async def test_a_timeout_in_milliseconds_is_read_so(tmp_path, given, seconds, caplog):
    [server] = load(tmp_path, {"servers": {"a": TINY | {"timeout": given}}})
    async with server:
        assert (await server.tools())[0].timeout == seconds
    assert ("milliseconds: write 60" in caplog.text) == (given != seconds)
