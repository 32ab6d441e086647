"""`edit_file` forgives a slip of white space, never guesses, and says what it did."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotseat.core.errors import ToolError
from hotseat.tools.builtin.files.script import Refusal
from hotseat.tools.builtin.files.script.matching import edited_texts
from hotseat.tools.workspace import Workspace
from tests.tools.builtin.test_files import caller, put, refused, root  # noqa: F401

# ruff: noqa: F811

SPACES = "def f(x):\n    if x:\n        return 1\n    return 2\n"
TABS = SPACES.replace("    ", "\t")


@pytest.fixture
def edit(root):
    call = caller(Workspace(root), isolated=True)
    return lambda path, old, new: call("edit_file", path=path, old_text=old, new_text=new)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"], ids=repr)
@pytest.mark.parametrize("unit", ["    ", "  ", "\t"], ids=repr)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("if x: \n    return 1", "if x:\n    if y:\n        return 3"),
        ("if x:\n\treturn 1\n", "if x:\n\tif y:\n\t\treturn 3\n"),
        ("  if x: \n    return 1 ", "  if x: \n    if y:\n      return 3 "),
        ("if x :\n        return 1", "if x :\n        if y:\n            return 3"),
        ("\nreturn 1 \n\n", "\nif y:\n    return 3\n\n"),
        ("return  1", "if y:\n    return 3"),
        (
            "2:     if x:\n3:         return 1",
            "2:     if x:\n3:         if y:\n4:             return 3",
        ),
        ("     3\t        return 1\n", "        if y:\n            return 3\n"),
        ("a.py:3: return 1", "if y:\n  return 3"),
    ],
)
def test_a_match_apart_from_white_space_is_written_in_the_files_own_style(old, new, unit, end):
    def styled(text):
        return text.replace("    ", unit).replace("\n", end)

    wanted = SPACES.replace("return 1", "if y:\n            return 3")
    assert edited_texts(styled(SPACES), old, new)[0] == styled(wanted)


@pytest.mark.parametrize(
    ("text", "old", "new", "wanted"),
    [
        ("a = 1  \nb = 2 \n", "a = 1\nb = 2", "a = 1\nb = 3", "a = 1  \nb = 3\n"),
        ("a\n\n \nb\nc", "a\nb\nc\n", "a\nb\nd\n", "a\n\n \nb\nd"),
        ("a\nb\r\n c\nd\r\n", "a\nb\nc", "a\nb\ne", "a\nb\r\n e\nd\r\n"),
        ("x = f(a,b) + 1\n", "f(a, b)", "g(a, b)", "x = g(a, b) + 1\n"),
        ("x = 1.5\nx = 1\n", "x = 1 ", "x = 2 ", "x = 1.5\nx = 2\n"),
        ("a\u00a0b\n", "a b", "a c", "a c\n"),
        ("a  b\na b\n", "a b", "c", "a  b\nc\n"),  # an exact match comes first
        ("1: a\na\n", "1: a", "1: b", "1: b\na\n"),
        (TABS, "  return 2 \n", "", TABS.replace("\treturn 2\n", "")),
        (
            SPACES,
            "if x: \n  return 1",
            "if x:\n  a()\nb()",
            SPACES.replace("return 1", "a()\n    b()"),
        ),
        # These match exactly, but without the start of their line.
        (SPACES, "return 2", "a()\nreturn 2", SPACES.replace("return 2", "a()\n    return 2")),
        (SPACES, "return 2", "a()\n    return 2", SPACES.replace("return 2", "a()\n    return 2")),
        (SPACES, "return 2", "    return 3", SPACES.replace("2", "3")),
        (SPACES, "return 2", "return 2\n\nb = 1", f"{SPACES}\nb = 1\n"),
        (SPACES, "return 1\n", "", SPACES.replace("        return 1\n", "")),
        (SPACES, "return 2", "return 3 ", SPACES.replace("2", "3 ")),
    ],
)
def test_only_what_the_edit_means_is_changed(text, old, new, wanted):
    assert edited_texts(text, old, new)[0] == wanted


@pytest.mark.parametrize(
    ("text", "old"),
    [
        ("x = 10\n", "x=1"),
        ("max = 1\n", "x=1"),
        ("self.x = 1\n", "  x = 1"),
        ("a b\n", "ab"),
        ("ab\n", "a b"),
        ("{2: two}\n", "1: two"),
        ("a\n", "\t"),
    ],
)
def test_a_match_that_differs_in_more_than_white_space_is_none(text, old):
    with pytest.raises(Refusal, match="not in the file"):
        edited_texts(text, old, "new")


@given(*[st.text("ab1: \t\r\n(", min_size=1, max_size=14)] * 3)
def test_an_edit_changes_nothing_else_but_white_space(text, old, new):
    def bare(text):
        return "".join(text.split())

    try:
        readings = edited_texts(text, old, new)
    except Refusal:
        return
    if ":" not in old and "\t" not in old:  # with which it could have a line number
        whole, was = bare(text), bare(old)
        starts = (at for at in range(len(whole) + 1) if whole.startswith(was, at))
        allowed = {whole[:at] + bare(new) + whole[at + len(was) :] for at in starts}
        assert {*map(bare, readings)} <= allowed


async def test_a_success_shows_the_changed_lines(root, edit):
    file = put(root / "a.py", TABS.replace("\n", "\r\n").encode())
    result = await edit("a.py", "if x:\n    return 1 ", "if x:\n    a()\n    return 3")
    assert result == "edited a.py:\n3: \t\ta()\n4: \t\treturn 3"
    assert file.read_bytes() == b"def f(x):\r\n\tif x:\r\n\t\ta()\r\n\t\treturn 3\r\n\treturn 2\r\n"
    assert await edit("a.py", "a()\n", "") == "edited a.py: removed line 3"


async def test_a_long_line_and_a_long_change_are_shown_in_part(root, edit):
    put(root / "a.js", b"x;" * 100_000 + b"old();" + b"y;" * 100_000)
    for result in await edit("a.js", "old( )", "new()"), await edit("a.js", "();", "\n1" * 500):
        assert "new" in result
        assert len(result) < 500


@pytest.mark.parametrize("old", ["return 1", "return  1 "])
async def test_several_matches_are_refused_with_their_lines(root, edit, old):
    file = put(root / "a", data := b"if a:\n  return 1\nelse:\n\treturn 1\n")
    with pytest.raises(ToolError, match=r"more than once.*\n2:   return 1\n4: \treturn 1$"):
        await edit("a", old, "return 2")
    assert file.read_bytes() == data


async def test_a_failure_shows_the_nearest_lines(root, edit):
    lines = [f"value_{n} = compute({n})" for n in range(1, 615)]
    lines[299:301] = ["def total(items):", "    return sum(items)"]
    put(root / "a.py", "\n".join(lines).encode())
    with pytest.raises(ToolError) as failure:
        await edit("a.py", "def total(item):\n    return sum(item)", "pass")
    assert str(failure.value).splitlines()[1:] == [f"{n}: {lines[n - 1]}" for n in range(299, 303)]
    await refused("made already", edit("a.py", "return len(items)", "return sum(items)"))
    await refused("change nothing", edit("a.py", "def total", "def total"))


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("a.py", "a = 1\nif a:\n    pass\n", "if a:", "if a"),
        ("a.JSON", '\ufeff{\r\n"a": 1}', "1}", "1,,}"),
        ("a.toml", 'a = 1\nb = "x"\n', '"x"', "x"),
    ],
)
async def test_an_edit_that_breaks_the_syntax_says_so(root, edit, name, text, old, new):
    file = put(root / name, text.encode())
    warning = (await edit(name, old, new)).splitlines()[-1]
    assert "syntax error" in warning
    assert "line 2" in warning
    assert "syntax" not in await edit(name, new, old)
    assert file.read_bytes() == text.encode()


async def test_a_file_in_another_dialect_gets_no_false_alarm(root, edit):
    put(root / "tsconfig.json", b'{\n// strict\n"a": 1}')
    put(root / "a.py", b"a = '\\d' is 1\n")
    assert await edit("tsconfig.json", "{", "\n{") == "edited tsconfig.json:\n1: "
    assert await edit("a.py", "1", "2") == "edited a.py:\n1: a = '\\d' is 2"


async def test_the_syntax_decides_how_unclear_new_lines_are_indented(root, edit):
    file = put(root / "a.py", SPACES.encode())
    await edit("a.py", "return 2", "if y:\n    return 2")
    assert file.read_text() == SPACES.replace("return 2", "if y:\n        return 2")


@pytest.mark.parametrize(
    "data",
    [
        b"caf\xe9 \x81\x8d\r\n\told \r\nend",
        "é ü ✓\n".encode() + b"\xff\n\told \n",
        "日本語\n".encode("shift_jis") + b"\told \n",
    ],
)
async def test_bytes_that_cannot_be_decoded_stay_as_they_are(root, edit, data):
    file = put(root / "a", data)
    await edit("a", "  old", "  new")
    assert file.read_bytes() == data.replace(b"old ", b"new")


async def test_new_text_is_written_in_the_files_encoding_or_refused(root, edit):
    file = put(root / "a", "café\n".encode("latin-1"))
    await edit("a", "café", "thé")
    await refused("cp1252, has no '✓'", edit("a", "thé", "✓"))
    assert file.read_bytes() == "thé\n".encode("latin-1")
