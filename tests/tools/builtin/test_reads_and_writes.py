"""What a model is shown of a long file or output, and which writes are refused once."""

import json
import re

import pytest

from hotseat import Agent, Session, Store, Workspace
from hotseat.testing import ScriptedModel
from hotseat.tools.builtin.files import FILES
from hotseat.tools.tool import ToolContext
from tests.support.running import call, outcome_of, results
from tests.tools.builtin.test_files import caller, put, refused, root  # noqa: F401

# ruff: noqa: F811

LONG = "".join(f"line {n} has a few more words in it than most\n" for n in range(1, 615))
NOTE = re.compile(r"\[Lines (\d+)-(\d+) of (\d+)\. To go on, call read_file (.*)\]$")


@pytest.fixture
def tools(root):
    return caller(Workspace(root), isolated=True)


def read_on(request):
    found = NOTE.search(request.messages[-1].content)
    return call("read_file", **json.loads(found[4])) if found else "Over"


async def run(root, *steps, session=None, context=32768, **options):
    model = ScriptedModel(*steps, context=context)
    agent = Agent("a", model, tools=["files"], workspace=root, sandbox="sandboxed", **options)
    return results((await agent.run("Go", session=session)).session)


@pytest.mark.parametrize("options", [{}, {"max_result": "10kB"}])
@pytest.mark.parametrize(("wanted", "last"), [({}, 614), ({"end_line": 600}, 600)])
async def test_a_long_file_comes_in_whole_lines_with_the_call_that_goes_on(
    root, wanted, last, options
):
    put(root / 'a "b".txt', LONG.replace("\n", "\r\n").encode())
    first = call("read_file", path='a "b".txt', **wanted)
    pages = [text for _, text in await run(root, first, *[read_on] * 5, **options)]
    assert len(pages) > 1
    assert "".join(NOTE.sub("", page) for page in pages).splitlines() == LONG.splitlines()[:last]
    for page in pages[:-1]:
        *lines, note = page.splitlines()
        assert NOTE.match(note).groups()[:3] == (lines[0].split()[1], lines[-1].split()[1], "614")


async def test_a_line_that_does_not_fit_is_shortened_and_can_be_passed(root):
    put(root / "a", b"short\n" + b"word " * 300_000 + b"\nlast")
    pages = await run(root, call("read_file", path="a"), *[read_on] * 3)
    short, long, last = (text for _, text in pages)
    assert (short.splitlines()[0], last) == ("short", "last")
    assert "load_tool_result" in long
    assert "[451,424 more characters in this line" in long


async def test_a_file_that_is_not_utf_8_is_read(root, tools):
    put(root / "wide", "café\r\n✓\r\n".encode("utf-16"))
    put(root / "latin", "café\n".encode("latin-1"))
    assert await tools("read_file", path="wide", start_line=2) == "✓\n"
    assert re.fullmatch(r"café\n\[.*Windows-1252.*\]", await tools("read_file", path="latin"))


async def test_a_write_over_a_changed_file_is_refused_once_across_restarts(root, tmp_path):
    async def outcome(name, **arguments):  # each time with only what the store has
        with Store(tmp_path / "sessions.db") as store:
            made = call(name, **arguments)
            return (await run(root, made, "Over", session=Session("s", store=store)))[-1]

    file = put(root / "a", b"one\n")
    await outcome("read_file", path="./a")
    file.write_text("the user's\n")
    ok, text = await outcome("write_file", path="a", content="two\n")
    assert (ok, file.read_text()) == (False, "the user's\n")
    assert "changed since you read it" in text
    assert await outcome("write_file", path="a", content="two\n") == (True, "wrote 4 bytes to a")


async def test_the_models_own_changes_and_a_new_read_leave_nothing_to_refuse(root, tools):
    file = put(root / "a", b"one\n")
    await tools("read_file", path="a")
    await tools("edit_file", path="a", old_text="one", new_text="two")
    await tools("write_file", path="a", content="three\n")
    file.write_text("four\n")
    await tools("read_file", path="a")
    await tools("write_file", path="a", content="five\n")
    assert file.read_text() == "five\n"


async def test_an_edit_does_not_hide_the_users_change_from_a_later_write(root, tools):
    await tools("write_file", path="a", content="one\n")
    (root / "a").write_text("one\nthe user's\n")
    await tools("edit_file", path="a", old_text="one", new_text="two")
    await refused("changed since", tools("write_file", path="a", content="three\n"))


async def test_a_call_that_is_repeated_after_a_crash_has_the_same_outcome(root):
    write = next(tool for tool in FILES if tool.name == "write_file")
    file, session = put(root / "a", LONG.encode()), Session()

    def attempt(id):
        context = ToolContext(Workspace(root), session=session, call_id=id)
        return write.run({"path": "a", "content": "short"}, context)

    for _ in range(2):
        await refused("not written", attempt("first"))
    assert [await attempt("second") for _ in range(2)] == ["wrote 5 bytes to a"] * 2
    assert file.read_text() == "short"


@pytest.mark.parametrize(
    ("old", "content", "reason"),
    [
        (
            "x = 1\n" * 12_000,
            "x = 2\n# ... rest unchanged ...\n",
            '"# ... rest unchanged ..." would',
        ),
        ("f(1);\n" * 20, "f(2);\n" * 12 + "  // ... existing code ...\n", "existing code"),
        (LONG, LONG[:1000], f"only 1,000 of its {len(LONG):,} bytes"),
        (LONG, "", "only 0 of"),
        (LONG, "a\n" + LONG[: LONG.index("line 401")], "all after line 400 of 614"),
        (LONG, f"{LONG[:20_000]}\n    # ...\n", '"# ..." would'),
        (LONG, f"{LONG[:20_000]}\n[Lines 1-400 of 614. To go on, call read_file {{}}]", '"[Lines'),
    ],
    ids=["placeholder", "placeholder in a small file", "most", "all", "end", "dots", "note"],
)
async def test_a_write_that_drops_text_is_refused_once(root, tools, old, content, reason):
    file = put(root / "a", old.encode())
    await refused(reason, tools("write_file", path="a", content=content))
    assert file.read_text() == old
    await tools("read_file", path="a", end_line=1)
    await tools("write_file", path="a", content=content)
    assert file.read_text() == content


async def test_a_write_that_drops_a_part_of_the_middle_is_not_questioned(root, tools):
    file, content = put(root / "a", LONG.encode()), f"{LONG[:5000]}\n    ...\n{LONG[9000:]}"
    await tools("write_file", path="a", content=content)
    assert file.read_text() == content


async def test_a_write_names_a_syntax_error_and_loses_no_stray_byte(root, tools):
    assert "syntax error" in await tools("write_file", path="a.json", content="{")
    put(root / "b", "é ü".encode() + b"\xff")
    await refused("use edit_file", tools("write_file", path="b", content="é ü"))


@pytest.mark.parametrize(
    ("command", "max_output"),
    [("seq 50000", None), ("seq 9; head -c 17M /dev/zero | tr '\\0' a; echo; seq 50000", "20MiB")],
    ids=["long", "over the limit on a result"],
)
async def test_long_output_keeps_its_head_and_its_tail_in_whole_lines(root, command, max_output):
    made = call("shell", command=f"{command}; echo FAILED test_sum; exit 1")
    workspace = Workspace(root, max_output=max_output)
    ok, text = await outcome_of(made, tools=["shell"], workspace=workspace, max_result=2000)
    head, tail = re.split(r"\n\[.*left out.*\]\n", text)
    assert not ok
    assert "exit code 1\n1\n2\n" in head
    *numbers, last = tail.splitlines()
    assert (numbers, last) == ([*map(str, range(50001 - len(numbers), 50001))], "FAILED test_sum")
    assert len(tail) > 800
