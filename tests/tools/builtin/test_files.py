import asyncio
import os

import pytest

from hotseat.core.errors import ToolError
from hotseat.knowledge.notes import add_note
from hotseat.tools.builtin.files import FILES
from hotseat.tools.tool import ToolContext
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
    await refused("16 MiB", call("edit_file", path="log", old_text="first", new_text=""))
    assert (await call("read_file", path="log")).startswith("first\n[Lines 1-1 of a very large")
    await refused("binary", call("read_file", path="log", start_line=2))
    assert await call("read_file", path="log", end_line=1) == "first\n"


async def test_what_is_not_text_is_explained(root, call):
    put(root / "binary", b"a\0")
    os.mkfifo(root / "pipe")
    reasons = {"binary": "binary", "pipe": "not a regular file"}
    reasons |= {".": "folder", "missing": "does not exist", "a\0": "null"}
    for path, reason in reasons.items():
        await refused(reason, call("read_file", path=path))
        await refused(reason, call("edit_file", path=path, old_text="a", new_text="b"))
    await refused("binary", call("write_file", path="binary", content="text"))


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
    assert (await call("search_files", pattern="secret")).startswith("(no matches)")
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


BOM = b"\xef\xbb\xbf"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


async def change(call, way, path="a"):
    if way == "edit":
        return await call("edit_file", path=path, old_text="1", new_text="2")
    text = await call("read_file", path=path)
    return await call("write_file", path=path, content=text.replace("1", "2", 1))


both_tools = pytest.mark.parametrize("way", ["write", "edit"])


@both_tools
@pytest.mark.parametrize(
    "data",
    [
        BOM + b"a\r\nb = 1\r\nc\r\n",
        BOM + b"1",
        b"a\r\n\n\r\nb = 1\nc\r\n\r\nd",
        b"a\n\nb = 1\r\n\n",
        b"a\rb = 1\r",
        b"a\rb\r\n1\r\n",
        b"a\r\r\n1\r\r\nb\r\n",
        "café\r\n1 €\r\n".encode("cp1252"),
        "\ufeffcafé\r\n1 ✓".encode("utf-16-le"),
        "\ufeffcafé\n1\n".encode("utf-16-be"),
    ],
)
async def test_only_what_was_changed_changes(root, call, way, data):
    put(root / "a", data)
    await change(call, way)
    assert (root / "a").read_bytes() == data.replace(b"1", b"2")


@pytest.mark.parametrize(
    ("old", "content", "new"),
    [
        (b"a\r\nb\nc\r\nd\r\n", "new\na\nb\nd\n", b"new\r\na\r\nb\nd\r\n"),
        (b"a\rb\r", "a\nb\nc\n", b"a\rb\rc\r"),
        (b"a\n", "a\r\n", b"a\r\n"),
        (BOM + b"a\r\n", "\ufeffb\r\n", BOM + b"b\r\n"),
    ],
)
async def test_new_lines_end_as_the_file_does_unless_an_end_is_typed(root, call, old, content, new):
    put(root / "a", old)
    await call("write_file", path="a", content=content)
    assert (root / "a").read_bytes() == new


@pytest.mark.parametrize("data", [b"a\r\nb\n1\nc\r\nd\r\ne\r\n", b"a\rb\r1\rc\r"])
async def test_an_edit_of_several_lines_keeps_the_end_of_each(root, call, data):
    put(root / "a", data)
    await call("edit_file", path="a", old_text="a\nb\n1\nc", new_text="a\nb\n2\nc")
    assert (root / "a").read_bytes() == data.replace(b"1", b"2")


@both_tools
@pytest.mark.parametrize("isolated", [False, True], ids=["direct", "isolated"])
@pytest.mark.parametrize("linked", [False, True], ids=["alone", "linked"])
async def test_a_file_keeps_its_mode_attributes_and_hard_links(root, way, isolated, linked):
    file = put(root / "a", b"1")
    file.chmod(0o6750)
    os.setxattr(file, "user.origin", b"mine")
    if linked:
        (root / "b").hardlink_to(file)
    await change(caller(Workspace(root), isolated), way)
    assert {path.read_bytes() for path in root.iterdir()} == {b"2"}
    assert (file.stat().st_mode & 0o7777, os.getxattr(file, "user.origin")) == (0o6750, b"mine")


async def test_a_hard_linked_file_can_grow_and_shrink(root, call):
    (root / "b").hardlink_to(put(root / "a", b"one"))
    for text in ("longer than it was", "x"):
        await call("write_file", path="a", content=text)
        assert (root / "b").read_text() == text


async def test_a_hard_link_into_a_protected_folder_is_read_only(root):
    (root / "twin").hardlink_to(put(root / "tests/deep/check", b"1"))
    await refused("protected", change(caller(Workspace(root, protected=["tests"])), "edit", "twin"))


@both_tools
async def test_what_is_read_only_is_not_changed_even_by_root(root, call, way):
    put(root / "a", b"1").chmod(0o444)
    (root / "shut").mkdir(0o555)
    new = (call("write_file", path=path, content="") for path in ("shut/new", "shut/in/new"))
    await refused("read-only", change(call, way), *new)
    assert ((root / "a").read_bytes(), [*(root / "shut").iterdir()]) == (b"1", [])


@as_root
@both_tools
@pytest.mark.parametrize("isolated", [False, True], ids=["direct", "isolated"])
async def test_another_users_file_stays_theirs(root, way, isolated):
    file = put(root / "a", b"1")
    file.chmod(0o666)
    os.chown(file, 1234, 5678)
    await change(caller(Workspace(root), isolated), way)
    assert (file.read_bytes(), file.stat().st_uid, file.stat().st_gid) == (b"2", 1234, 5678)


@as_root
async def test_what_root_makes_in_another_users_folder_is_theirs(root, call):
    os.chown(root, 1234, 5678)
    await call("write_file", path="a/b/c", content="")
    add_note(root / "notes/mine", "Title", "text")
    assert [(p.stat().st_uid, p.stat().st_gid) for p in root.rglob("*")] == [(1234, 5678)] * 6


def test_a_note_keeps_its_line_ends_and_a_read_only_one_is_refused(root):
    note = put(root / "pets.md", BOM + b"# Pets\r\n")
    add_note(root, "Pets", "A cat\nA dog")
    assert note.read_bytes() == BOM + b"# Pets\r\n\r\nA cat\r\nA dog\r\n"
    note.chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        add_note(root, "Pets", "A fish")
