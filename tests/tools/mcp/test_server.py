import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from hotseat.core.errors import ClosedError, InputError, ToolError
from hotseat.tools.mcp.server import McpServer
from hotseat.tools.mcp.source import ToolSource, tool_prefix
from hotseat.tools.schemas import validation_error
from tests.support import mcp_tiny

pytestmark = pytest.mark.slow

TINY = mcp_tiny.__file__
REAL = str(Path(TINY).with_name("mcp_real.py"))


def tiny(name="tiny", *, timeout=None, **quirks):
    env = {"QUIRKS": json.dumps(quirks)}
    return McpServer(name, command=sys.executable, args=[TINY], env=env, timeout=timeout)


def script(code, **options):
    return McpServer("odd", command=sys.executable, args=["-c", code], **options)


async def tools_of(server):
    """Each tool as a function, under the server's own name for it."""

    def caller(tool):
        return lambda **arguments: tool.run(arguments, None)

    return {
        tool.name.removeprefix(tool_prefix(server.name)): caller(tool)
        for tool in await server.tools()
    }


async def until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


def gone(*pids):
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


class Web:
    """The real server on a port that outlives it."""

    def __init__(self, listener):
        self.listener = listener
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.start()

    def start(self):
        descriptor = self.listener.fileno()
        command = [sys.executable, REAL, str(descriptor)]
        self.process = subprocess.Popen(command, pass_fds=[descriptor], stderr=subprocess.DEVNULL)

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def web():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = Web(listener)
        yield web
        web.stop()


@pytest.fixture(scope="module", params=["stdio", "/mcp", "/sse"])
def real(request, web):
    """A URL comes with no transport, so SSE is reached by falling back."""
    local = {"command": sys.executable, "args": [REAL]}
    where = local if request.param == "stdio" else {"url": web.url + request.param}
    with McpServer("real", **where) as server:
        yield server


@pytest.fixture
def http():
    with mcp_tiny.serving() as server:
        yield server


async def test_a_result_of_16_mib_gets_through(real):
    tools = await tools_of(real)
    assert await tools["repeat"](text='"é\n', times=4 << 20) == '"é\n' * (4 << 20)


async def test_a_cancel_reaches_the_server_and_spares_other_calls(real, tmp_path):
    hold = (await tools_of(real))["hold"]
    notes = [tmp_path / "cancelled", tmp_path / "spared"]
    cancelled, spared = (asyncio.create_task(hold(note=str(note))) for note in notes)
    await until(lambda: all(note.exists() and note.read_text() == "held" for note in notes))
    cancelled.cancel()
    await until(lambda: notes[0].read_text() == "cancelled")
    notes[1].unlink()
    assert await spared == "released"


async def test_death_in_a_call_is_reported_at_once_and_not_replayed(real, web, tmp_path):
    tools = await tools_of(real)
    async with asyncio.timeout(5):
        with pytest.raises(ToolError, match="outcome is unknown"):
            await tools["die"](note=str(tmp_path / "calls"))
    if not real._definition.files():
        web.stop()
        web.start()
    assert await tools["repeat"](text="back") == "back"
    assert (tmp_path / "calls").read_text() == "called\n"


async def test_a_restart_between_calls_goes_unnoticed(web):
    async with (
        McpServer("http", url=web.url + "/mcp", transport="streamable-http") as streamable,
        McpServer("sse", url=web.url + "/sse", transport="sse") as sse,
    ):
        repeats = [(await tools_of(server))["repeat"] for server in (streamable, sse)]
        web.stop()
        web.start()
        async with McpServer("probe", url=web.url + "/mcp") as probe:
            await probe.tools()
        assert await asyncio.gather(*(repeat(text="a") for repeat in repeats * 4)) == ["a"] * 8


async def test_the_time_server_converts_a_time():
    async with McpServer("time", command=Path(sys.executable).with_name("mcp-server-time")) as time:
        assert isinstance(time, ToolSource)
        convert, now = await time.tools()
        assert (convert.name, now.name) == ("mcp_time_convert_time", "mcp_time_get_current_time")
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        assert "T21:00" in await convert.run({"time": "12:00", **zones}, None)
        with pytest.raises(ToolError, match="Atlantis"):
            await now.run({"timezone": "Atlantis"}, None)


async def test_names_are_safe_distinct_and_sorted_across_pages():
    names = ["b", "a.b", "a_b", "a/b", "c.d", "x" * 99 + "1", "x" * 99 + "2", "读", "写"]
    async with tiny("my server", tools=[{"name": name} for name in names]) as server:
        tools = await server.tools()
        ours = [tool.name for tool in tools]
        assert ours == sorted(set(ours))
        assert all(re.fullmatch(r"mcp_my_server_[A-Za-z0-9_-]{1,50}", name) for name in ours)
        assert {"mcp_my_server_a_b", "mcp_my_server_c_d"} < set(ours)
        assert sorted([json.loads(await tool.run({}, None)) for tool in tools]) == sorted(names)


async def test_a_tool_keeps_its_schema_and_is_risky_unless_declared_safe():
    schema = {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "x-odd": None}
    listed = [
        {"name": "a", "inputSchema": schema},
        {"name": "b", "annotations": {"readOnlyHint": True}},
        {"name": "c", "annotations": {"destructiveHint": False}},
        {"name": "d", "annotations": {"idempotentHint": True}},
    ]
    async with tiny(tools=listed, timeout=7) as server:
        tools = await server.tools()
    assert (tools[0].parameters, tools[0].timeout) == (schema, 7)
    assert [(tool.read_only, tool.idempotent, tool.risky) for tool in tools] == [
        (False, False, True),
        (True, True, False),
        (False, False, False),
        (False, True, True),
    ]


@pytest.mark.parametrize(
    ("fault", "place"),
    [
        ({"allOf": [{"$ref": "#/none"}]}, "allOf.0.$ref"),
        ({"patternProperties": {"(": {}}}, "patternProperties"),
        ({"requried": ["a"]}, "requried"),
        ({"required": "a"}, "required"),
        ({"type": "dict"}, "type"),
    ],
)
async def test_a_faulty_schema_is_warned_of_once_and_the_rest_is_checked(fault, place, caplog):
    schema = {"type": "object", "properties": {"a": {"pattern": "^a"}}} | fault
    async with tiny(tools=[{"name": "t", "inputSchema": schema}]) as server:
        await server.tools()
        [tool] = await server.tools()
    [warning] = caplog.messages
    assert f"`t` is not checked: {place}: " in warning
    assert validation_error(tool.parameters, {"a": "a"}) == ""
    assert "does not match" in validation_error(tool.parameters, {"a": "b"})


async def test_a_tool_that_runs_only_as_a_task_is_left_out_with_a_warning(caplog):
    tools = [{"name": how, "execution": {"taskSupport": how}} for how in ("optional", "required")]
    async with tiny(tools=tools) as server:
        assert [*await tools_of(server)] == ["optional"]
    [warning] = caplog.messages
    assert "`required` is left out" in warning


async def test_credentials_are_masked_in_results_and_other_settings_are_not():
    hidden = {"GITHUB_PAT": "ghp_hunter2", "API_KEY": 'hunter2 "é"', "DB": "a://b:hunter2-db@c"}
    shown = {"ROOT": "project-2030", "PASSWORD": "postgres", "KEY_FILE": "/etc/app/key.pem"}
    shown |= {"AUTH_USER": "me@example.com", "TOKENIZER": "cl100k_base"}
    args = [TINY, "--token", "hunter2-arg", "--api-key=hunter2-flag"]
    async with McpServer("tiny", command=sys.executable, args=args, env=hidden | shown) as server:
        tools = await tools_of(server)
        said = await tools["about"]()
        with pytest.raises(ToolError, match=r"^bad \*\*\*$"):
            await tools["reply"](
                content=[{"type": "text", "text": "bad ghp_hunter2"}], isError=True
            )
    assert "hunter2" not in said
    assert json.loads(said)["env"].items() >= shown.items()


async def test_a_remote_servers_credentials_are_masked_in_results(http):
    headers = {"Authorization": "Bearer hunter2-header"}
    async with McpServer("web", url=f"{http.url}/mcp?key=hunter2-url", headers=headers) as server:
        text = {"type": "text", "text": "hunter2-header hunter2-url"}
        assert await (await tools_of(server))["reply"](content=[text]) == "*** ***"


async def test_secrets_are_masked_in_the_log(home):
    code = "import os, sys; sys.exit('key: ' + os.environ['KEY'])"
    async with script(code, env={"KEY": "hunter2-one\nhunter2-two"}) as server:
        with pytest.raises(ToolError):
            await server.tools()
    assert (home / "logs/mcp_odd_stderr.log").read_text().startswith("key: ***\n***\n")


async def test_every_kind_of_content_becomes_text():
    content = [
        {"type": "text", "text": "words"},
        {"type": "image", "mimeType": "image/png", "data": "AAAAAA=="},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}},
        {"type": "resource", "resource": {"uri": "file:///b", "blob": "AAAA"}},
        *(
            {"type": "resource", "resource": {"uri": "file:///j", "mimeType": kind, "blob": "WzFd"}}
            for kind in ("application/json; charset=utf-8", "application/geo+json")
        ),
        {"type": "resource_link", "name": "c", "uri": "file:///c"},
    ]
    async with tiny() as server:
        reply = (await tools_of(server))["reply"]
        assert await reply(content=[], structuredContent={"é": 1}) == '{"é": 1}'
        assert (await reply(content=content, structuredContent={"a": 1})).splitlines() == [
            "words",
            "[image left out: image/png, 4 bytes; only PNG, JPEG, GIF and WebP can be shown]",
            "inside",
            "[file:///b left out: binary, 3 bytes; only text and images can be shown]",
            "[1]",
            "[1]",
            "[link to c: file:///c]",
            '{"a": 1}',
        ]


async def test_structured_content_is_left_out_only_if_the_text_has_all_of_it():
    async with tiny() as server:
        reply = (await tools_of(server))["reply"]

        async def shown(text, **structured):
            return await reply(
                content=[{"type": "text", "text": text}], structuredContent=structured
            )

        assert await shown("Found 2", rows=[4, 5]) == 'Found 2\n{"rows": [4, 5]}'
        assert await shown("None found", rows=[]) == 'None found\n{"rows": []}'
        assert await shown('{\n  "rows": [4, "é"]\n}', rows=[4, "é"]) == '{\n  "rows": [4, "é"]\n}'
        assert await shown("a\nb", result="a\nb") == "a\nb"


@pytest.mark.parametrize("ending", ["goes on", "begins again", "is refused"])
async def test_an_empty_cursor_is_followed_and_lists_no_tool_twice(ending, caplog):
    async with tiny(empty_cursor=ending) as server:
        assert len(await server.tools()) == len(mcp_tiny.OWN_TOOLS)
    assert not caplog.text


async def test_failed_calls_leave_the_server_running():
    async with tiny() as server:
        tools = await tools_of(server)
        before = await tools["about"]()
        with pytest.raises(ToolError, match=r"^no luck$"):
            await tools["reply"](content=[{"type": "text", "text": "no luck"}], isError=True)
        with pytest.raises(ToolError, match="answered with an error: no such thing"):
            await tools["refuse"]()
        with pytest.raises(ToolError, match=r"not valid MCP \(content"):
            await tools["reply"](content=5)
        with pytest.raises(ToolError, match="surrogate"):
            await tools["reply"](text="\ud800")
        assert await tools["about"]() == before


async def test_a_program_that_died_is_started_again_and_its_last_words_are_told():
    async with tiny() as server:
        tools = await tools_of(server)
        pid = json.loads(await tools["about"]())["pid"]
        tether = psutil.Process(pid).ppid()
        os.kill(pid, signal.SIGKILL)
        await until(lambda: not psutil.pid_exists(tether))
        assert json.loads(await tools["about"]())["pid"] != pid
        with pytest.raises(ToolError, match=r"(?s)outcome is unknown.*out of cheese"):
            await tools["die"]()


async def test_threads_and_loops_share_one_process():
    async def about():
        return await (await tools_of(server))["about"]()

    with tiny() as server:
        answers = await asyncio.gather(*(asyncio.to_thread(asyncio.run, about()) for _ in range(5)))
    assert len(set(answers)) == 1
    with pytest.raises(ClosedError):
        await server.tools()


async def test_servers_without_a_handshake_or_without_tools_are_accepted():
    async with tiny(modern=True) as modern, tiny(toolless=True) as toolless:
        assert "pid" in await (await tools_of(modern))["about"]()
        assert await toolless.tools() == []


async def test_a_list_that_never_ends_is_an_error():
    async with tiny(endless=True) as server:
        with pytest.raises(ToolError, match="1,000 pages"):
            await server.tools()


async def test_a_failed_start_shows_stderr_without_secrets_or_escapes():
    code = r"import os, sys; sys.exit('\x1b[31mbad key\x07 ' + os.environ['KEY'])"
    async with script(code, env={"KEY": "hunter2-secret"}) as server:
        with pytest.raises(ToolError, match=r"(?s)`odd` did not start.*\nbad key \*\*\*$"):
            await server.tools()


async def test_an_optional_server_that_fails_warns_once(caplog):
    async with McpServer("odd", command="no-such-program", required=False) as server:
        assert await server.tools() == await server.tools() == []
    [warning] = caplog.records
    assert warning.name.startswith("hotseat.")
    assert "cannot run no-such-program" in warning.message


async def test_a_silent_server_times_out():
    async with script("import sys; sys.stdin.read()", start_timeout=0.2) as server:
        with pytest.raises(ToolError, match=r"no answer in 0\.2 s"):
            await server.tools()


async def test_closing_ends_a_start_under_way(tmp_path):
    server = script("import sys; open('up', 'w'); sys.stdin.read()", cwd=tmp_path)
    starting = asyncio.create_task(server.tools())
    await until((tmp_path / "up").exists)
    await asyncio.wait_for(server.close(), 5)
    with pytest.raises(ClosedError):
        await starting


async def test_noise_goes_to_a_bounded_log_and_nowhere_else(home, capfd, caplog):
    async with tiny() as server:
        assert await (await tools_of(server))["noise"]() == '"noise"'
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
    assert 0 < sum(log.stat().st_size for log in (home / "logs").iterdir()) <= 2 << 20


async def test_closing_ends_the_servers_children():
    async with tiny() as server:
        pids = json.loads(await (await tools_of(server))["spawn"]())
    assert gone(*pids)


async def test_a_servers_finished_orphans_do_not_pile_up():
    args = ["-c", '(true &); exec "$0" "$1"', sys.executable, TINY]
    async with McpServer("tiny", command="sh", args=args) as server:
        process = psutil.Process(json.loads(await (await tools_of(server))["about"]())["pid"])
        await until(lambda: process.parent().children() == [process])


@pytest.mark.parametrize("killed", [True, False])
async def test_servers_and_their_children_end_with_us(killed):
    code = f"""if True:
        import asyncio, sys
        from hotseat.tools.mcp.server import McpServer
        assert "mcp" not in sys.modules and "mcp_types" not in sys.modules
        server = McpServer("tiny", command=sys.executable, args=[{TINY!r}])
        *_, spawn = asyncio.run(server.tools())
        print(asyncio.run(spawn.run({{}}, None)), flush=True)
        sys.stdin.read()
    """
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-W", "error", "-c", code], **pipes) as parent:
        pids = json.loads(parent.stdout.readline())
        if killed:
            parent.kill()
        assert parent.communicate() == (b"", b"")
    await until(lambda: gone(*pids), 5 if killed else 0)


async def test_headers_are_sent_and_loopback_skips_the_proxy(http, monkeypatch):
    with mcp_tiny.serving() as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, proxy.url if "http" in name.lower() else "")
        async with McpServer("web", url=http.url + "/mcp", headers={"X-Key": "k"}) as server:
            assert await server.tools()
    assert not proxy.seen
    assert {headers["X-Key"] for _, headers in http.seen} == {"k"}


async def test_http_failures_name_the_cause_but_no_secret(http):
    url = http.url.replace("//", "//me:hunter2@") + "/hunter2?key=hunter2"
    http.statuses.append(401)
    async with McpServer("web", url=url) as server:
        with pytest.raises(ToolError, match=r"HTTP 401.*`headers`") as refused:
            await server.tools()
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = url.replace(str(http.server_port), str(unheard.getsockname()[1]))
        async with McpServer("web", url=url) as server:
            with pytest.raises(ToolError, match=r"cannot reach 127\.0\.0\.1") as unreachable:
                await server.tools()
    assert "hunter2" not in f"{refused.value} {unreachable.value}"


async def test_a_session_forgotten_with_status_400_is_replaced(http):
    async with McpServer("web", url=http.url + "/mcp") as server:
        tools = await tools_of(server)
        http.statuses.append(400)
        assert "pid" in await tools["about"]()


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_gateway_error_is_not_retried(http, transport):
    async with McpServer("web", url=f"{http.url}/{transport}", transport=transport) as server:
        tools = await tools_of(server)
        http.statuses.append(502)
        with pytest.raises(ToolError, match=r"outcome is unknown.*HTTP 502"):
            await tools["about"]()
        assert [method for method, _ in http.seen].count("tools/call") == 1
        assert "pid" in await tools["about"]()


def test_a_server_needs_a_command_or_a_url():
    with pytest.raises(InputError, match="`odd`: give either"):
        McpServer("odd")
