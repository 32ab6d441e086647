import asyncio
import os

import pytest

from hotseat.core.errors import ToolError
from hotseat.tools.context import ToolContext
from hotseat.tools.files import FILES
from hotseat.tools.workspace import Workspace

TOOLS = {tool.name: tool for tool in FILES}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def call(root):
    return caller(Workspace(root, protected=["hotseat.toml", "mcp.json", "lib/tools.py"]))


def caller(workspace, isolated=False):
    context = ToolContext(workspace, isolated=isolated)
    return lambda name, **arguments: TOOLS[name].run(arguments, context)


def put(path, data=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


async def refused(reason, *calls):
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        assert isinstance(outcome, ToolError)
        assert reason in str(outcome)


@pytest.mark.parametrize("isolated", [False, True], ids=["direct", "isolated"])
async def test_a_file_is_written_edited_read_listed_and_found(root, isolated):
    call = caller(Workspace(root, protected=["mcp.json"]), isolated)
    await call("write_file", path="a/b/é.txt", content="one\ntwo ✓\n")
    await call("edit_file", path="a/b/é.txt", old_text="one", new_text=r"\1")
    assert await call("read_file", path=str(root / "a/b/é.txt")) == "\\1\ntwo ✓\n"
    assert await call("list_files") == "a/b/é.txt"
    assert await call("search_files", pattern="t.o") == "a/b/é.txt:2: two ✓"
    assert [path.name for path in root.rglob("*")] == ["a", "b", "é.txt"]


async def test_an_isolated_call_does_nothing_without_the_sandbox(root, monkeypatch):
    monkeypatch.setenv("PATH", "")
    await refused("bubblewrap", caller(Workspace(root), True)("write_file", path="a", content=""))
    assert list(root.iterdir()) == []


def test_only_readers_are_read_only_and_only_an_edit_cannot_be_repeated():
    assert [t.name for t in FILES if not t.read_only] == ["write_file", "edit_file"]
    assert [t.name for t in FILES if not t.idempotent] == ["edit_file"]


async def test_a_range_of_lines_is_read(root, call):
    put(root / "a", b"1\n2\n3\n")
    assert await call("read_file", path="a", start_line=2.0) == "2\n3\n"
    assert await call("read_file", path="a", end_line=2, unknown=True) == "1\n2\n"
    await refused("only 3 lines", call("read_file", path="a", start_line=4))
    await refused("before", call("read_file", path="a", start_line=3, end_line=2))


async def test_a_huge_file_is_read_only_in_part(root, call):
    os.truncate(put(root / "log", b"first\n"), 1 << 33)
    await refused(
        "16 MiB", call("read_file", path="log"), call("read_file", path="log", end_line=2)
    )
    assert await call("read_file", path="log", end_line=1) == "first\n"


async def test_what_is_not_text_is_explained(root, call):
    put(root / "binary", b"a\0")
    put(root / "latin", b"caf\xe9")
    os.mkfifo(root / "pipe")
    reasons = {"binary": "binary", "latin": "not UTF-8", "pipe": "not a regular file"}
    reasons |= {".": "list_files", "missing": "does not exist", "a\0": "null"}
    for path, reason in reasons.items():
        await refused(reason, call("read_file", path=path))
    assert await call("search_files", pattern="a") == "(no matches)"


async def test_nothing_outside_the_workspace_is_reached(root, call):
    secret = put(root.parent / "project-other/secret", b"secret")
    (root / "file").symlink_to(secret)
    (root / "folder").symlink_to(secret.parent)
    (root / "dangling").symlink_to(secret.with_name("new"))
    await refused(
        "outside the workspace",
        *(call("read_file", path=p) for p in ["../project-other/secret", str(secret), "file"]),
        *(call("write_file", path=p, content="") for p in ["folder/new", "dangling", "~/new"]),
        call("list_files", path="folder"),
    )
    assert await call("search_files", pattern="secret") == "(no matches)"
    assert list(secret.parent.iterdir()) == [secret]


async def test_a_write_through_a_link_keeps_the_link_and_the_mode(root, call):
    put(root / "run.sh").chmod(0o750)
    (root / "link").symlink_to("run.sh")
    await call("write_file", path="link", content="new")
    assert (root / "link").is_symlink()
    assert (root / "run.sh").read_text() == "new"
    assert (root / "run.sh").stat().st_mode & 0o777 == 0o750


async def test_protected_paths_are_read_only_under_any_name(root, call):
    (root / "twin").hardlink_to(put(root / "hotseat.toml", b"kept"))
    (root / "link").symlink_to("hotseat.toml")
    paths = ["hotseat.toml", "HOTSEAT.toml", "twin", "link", "mcp.json", "mcp.json/a", ".git"]
    paths += [".git/config", ".git/hooks/pre-commit", "lib/__pycache__/tools.pyc"]
    await refused(
        "protected",
        *(call("write_file", path=path, content="") for path in paths),
        call("edit_file", path="hotseat.toml", old_text="kept", new_text=""),
    )
    assert await call("read_file", path="hotseat.toml") == "kept"


async def test_hotseats_home_and_the_users_dot_files_are_private(root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.setenv("HOTSEAT_HOME", str(root / "state"))
    for name in ("state/kv", ".ssh/key", "statement"):
        put(root / name, b"text")
    call = caller(Workspace(root))
    await refused(
        "private",
        call("read_file", path="state/kv"),
        call("read_file", path=".ssh/key"),
        call("write_file", path=".bashrc", content=""),
    )
    assert await call("search_files", pattern="text") == "statement:1: text"


async def test_an_edit_keeps_the_byte_order_mark_and_line_endings(root, call):
    put(root / "a", b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\nodd\n")
    await call("edit_file", path="a", old_text="\ntwo\nthree", new_text="\n2\n3")
    assert (root / "a").read_bytes() == b"\xef\xbb\xbfone\r\n2\r\n3\r\nodd\n"


@pytest.mark.parametrize(
    ("old", "reason"), [("aa", "more than once"), ("b", "not in the file"), ("", "empty")]
)
async def test_an_edit_needs_exactly_one_match(root, call, old, reason):
    put(root / "a", b"aaa")
    await refused(reason, call("edit_file", path="a", old_text=old, new_text="x"))
    assert (root / "a").read_bytes() == b"aaa"


async def test_a_list_puts_shallow_files_first_and_skips_clutter(root, call):
    for name in ("a/deep.py", "z.py", "z.txt", ".git/HEAD", "node_modules/m.py"):
        put(root / name)
    assert await call("list_files") == "z.py\nz.txt\na/deep.py"
    assert await call("list_files", pattern="**/*.py") == "z.py\na/deep.py"
    assert await call("list_files", pattern="deep.py") == "a/deep.py"
    assert await call("list_files", path="node_modules") == "node_modules/m.py"


async def test_a_search_says_when_it_stops_early(root, call):
    put(root / "a", b"hit\n" * 501)
    assert (
        (await call("search_files", pattern="hit")).splitlines()[-1].startswith("(stopped at 500")
    )


async def test_a_bad_or_runaway_pattern_fails(root):
    put(root / "a", b"a" * 60 + b"!")
    await refused("regular expression", caller(Workspace(root))("search_files", pattern="("))
    hasty = caller(Workspace(root, timeout=0.3))
    await refused("time limit", hasty("search_files", pattern="(a+)+$"))
