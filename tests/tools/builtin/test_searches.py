"""Lists and searches follow .gitignore, and say what they did not look at."""

import os

import pytest

from hotseat.tools.workspace import Workspace
from tests.tools.builtin.test_files import caller, put, refused, root  # noqa: F401

# ruff: noqa: F811

both_ways = pytest.mark.parametrize("isolated", [False, True], ids=["direct", "isolated"])


@pytest.fixture
def call(root):
    return caller(Workspace(root), isolated=True)


def fill(root, names, data=b"word\n"):
    for name in names.split():
        put(root / name, data)


def files_in(output):
    return " ".join(line.split(":")[0] for line in output.splitlines() if not line.startswith("("))


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ({}, ".hidden a.py b.js src/[id].tsx src/a.py src/deep/c.PY"),
        ({"pattern": "*.{py,js}"}, "a.py b.js src/a.py src/deep/c.PY"),
        ({"pattern": "*.js, *.tsx"}, "b.js src/[id].tsx"),
        ({"pattern": "*.{js, tsx}"}, "b.js src/[id].tsx"),
        ({"pattern": ".js"}, "b.js"),
        ({"pattern": ".hidden"}, ".hidden"),
        ({"path": "src/*.py"}, "src/a.py"),
        ({"pattern": "**/*.py"}, "a.py src/a.py src/deep/c.PY"),
        ({"pattern": "src/**/*.py"}, "src/a.py src/deep/c.PY"),
        ({"pattern": "src/*.py"}, "src/a.py"),
        ({"pattern": "./a.py"}, "a.py"),
        ({"pattern": "./a.py", "path": "src"}, "src/a.py"),
        ({"pattern": "src/a.py", "path": "./src/"}, "src/a.py"),
        ({"pattern": "ROOT/*.py"}, "a.py"),
        ({"pattern": "deep"}, "src/deep/c.PY"),
        ({"pattern": "src/deep/"}, "src/deep/c.PY"),
        ({"pattern": "[id].tsx"}, "src/[id].tsx"),
        ({"pattern": "[ab].js"}, "b.js"),
        ({"path": "node_modules"}, "node_modules/m.py"),
        ({"path": "a.py"}, "a.py"),
    ],
    ids=str,
)
async def test_a_list_takes_the_globs_that_people_write(root, call, arguments, wanted):
    fill(root, "src/deep/c.PY src/a.py src/[id].tsx a.py b.js .hidden .git/a.py node_modules/m.py")
    arguments = {key: value.replace("ROOT", str(root)) for key, value in arguments.items()}
    assert await call("list_files", **arguments) == wanted.replace(" ", "\n")


async def test_a_search_takes_a_glob_as_its_path(root, call):
    fill(root, "a.py b.js c.pdf src/a.py src/deep/c.py build/a.py x.log y{1}")
    put(root / ".gitignore", b"build/\n*.log\n")
    for glob, wanted in {
        "*.py": "a.py src/a.py src/deep/c.py",
        f"{root}/src/*.py": "src/a.py",
        "src/**/*.{py,js}": "src/a.py src/deep/c.py",
        "build/*.py": "build/a.py",
        "./*.log": "x.log",
        "y{1}": "y{1}",
    }.items():
        found = await call("search_files", pattern="word", path=glob)
        assert found.splitlines() == [f"{name}:1: word" for name in wanted.split()]
    await refused("no file matches", call("search_files", pattern="word", path="*.rs"))
    await refused("ignored ones: x.log", call("search_files", pattern="word", path="*.log"))
    await refused("outside", call("search_files", pattern="word", path="../*/a.py"))
    assert await call("list_files", pattern="./*.log") == "x.log"


async def test_code_is_found_as_it_is_typed(root, call):
    lines = ["f(é)", "a[0]", "b + c", "$HOME", "^f"]
    put(root / "a", "\n".join(lines).encode())
    for number, line in enumerate(lines[:-1], 1):
        assert await call("search_files", pattern=line) == f"a:{number}: {line}"
    assert await call("search_files", pattern="^f") == "a:1: f(é)"
    assert "write a|b" in await call("search_files", pattern=r"HOME\|absent")


@both_ways
@pytest.mark.parametrize("repository", [False, True], ids=["plain folder", "repository"])
async def test_only_the_workspaces_own_gitignore_files_apply(root, isolated, repository):
    put(root.parent / ".gitignore", b"*\n")
    put(root / ".gitignore", b"\xef\xbb\xbfbuild/\r\n*.log\r\n!kept.log\r\n")
    put(root / "a b/.gitignore", b"/src/gen\ntmp\n")
    fill(root, "build/x x.log kept.log" + (" .git/HEAD" if repository else ""))
    fill(root / "a b/src", "x x.log kept.log gen/x build/x tmp lib/gen")
    call = caller(Workspace(root), isolated)
    inside = "a b/src/kept.log a b/src/x a b/src/lib/gen"
    assert files_in(await call("search_files", pattern="word")) == f"kept.log {inside}"
    assert files_in(await call("search_files", pattern="word", path="a b/src")) == inside
    assert files_in(await call("list_files", path="a b/src")) == inside
    for pattern in ("*.log", "*log"):
        assert await call("list_files", pattern=pattern) == "kept.log\na b/src/kept.log"


@pytest.mark.parametrize("rules", [b"build/", b"build/**\n!.gitkeep"])
async def test_what_is_ignored_is_looked_at_only_if_it_is_named(root, call, rules):
    put(root / ".gitignore", rules)
    put(root / "build/.gitkeep")
    fill(root, "build/deep/a.js")
    missed = await call("search_files", pattern="word")
    assert missed.startswith("(no matches)")
    assert ".gitignore" in missed
    assert "(only ignored files: build/deep/a.js" in await call("list_files", pattern="*.js")
    for path in ("build", "build/deep", "build/deep/a.js"):
        assert await call("search_files", pattern="word", path=path) == "build/deep/a.js:1: word"
    assert await call("list_files", pattern="build/**/*.js") == "build/deep/a.js"


@pytest.mark.parametrize("pattern", ["café", "^def.*end$", "(?i)CAFÉ"])
async def test_text_is_found_in_any_encoding_and_with_any_line_end(root, call, pattern):
    encodings = ["latin-1", "utf-16", "utf-8", "utf-8-sig"]
    for encoding in encodings:
        put(root / encoding, "def café end\r\nother\r\n".encode(encoding))
    found = await call("search_files", pattern=pattern)
    assert found.splitlines() == [f"{name}:1: def café end" for name in encodings]


async def test_a_file_with_only_cr_gets_no_false_line_number(root, call):
    put(root / "a.csv", b"one\rword\rword\r")
    assert (await call("search_files", pattern="word")).startswith("a.csv: (it matches, but")


async def test_a_huge_file_and_a_long_line_are_searched(root, call):
    put(root / "log", (b"x" * 99 + b"\n") * 180_000 + "é".encode() * 9000 + b"needle" + b"y" * 9000)
    found = await call("search_files", pattern="needle")
    assert found == f"log:180001: [...]{'é' * 100}needle{'y' * 194}[...]"


async def test_what_is_not_text_is_said_to_be_unsearched(root, call):
    put(root / "docs/Paper.PDF", b"%PDF-1.7\nword")
    put(root / "blob", b"\0word")
    fill(root, "a")
    note = "(not searched, as they are not plain text: docs/Paper.PDF)"
    assert await call("search_files", pattern="word") == f"a:1: word\n{note}"
    missed = await call("search_files", pattern="absent")
    assert "binary files" in missed
    assert missed.endswith(note)
    await refused("PDF", call("search_files", pattern="word", path="docs/Paper.PDF"))
    await refused("binary", call("search_files", pattern="word", path="blob"))


async def test_a_file_that_cannot_be_read_is_named(root, call):
    put(root / "shut.txt", b"word").chmod(0)  # in the sandbox, not even root can read it
    assert "could not be read: shut.txt" in await call("search_files", pattern="word")


@both_ways
async def test_no_secret_is_found_or_named_whatever_is_asked_for(root, isolated):
    fill(root, ".env build/.env a[1]{b}/.env payroll/x")
    put(root / "line\nbreak/.env", b"word")
    put(root / ".gitignore", b"build\n!.env\n")
    (root / "link").symlink_to(".env")
    call = caller(Workspace(root, hide=["payroll"]), isolated)
    for path in (".", "build"):
        found = await call("search_files", pattern="word", path=path)
        listed = await call("list_files", pattern="{.env,x}", path=path)
        assert files_in(found) == files_in(listed) == ""
        assert "env" not in found + listed
        assert "`show`" in found
    await refused("no file matches this glob. ", call("search_files", pattern="w", path="*.env"))


async def test_an_empty_folder_has_no_files_and_no_matches(root, call):
    (root / "empty").mkdir()
    for path in (".", "empty"):
        assert (await call("list_files", path=path)).startswith("(no files")
        assert (await call("search_files", pattern="a", path=path)).startswith("(no matches)")


async def test_odd_names_and_patterns_are_not_taken_for_options(root, call):
    for name in ("-", "--files", "a\nb", os.fsdecode(b"caf\xe9")):
        put(root / name, b"--help\n")
    assert (await call("search_files", pattern="--help")).count(":1: --help") == 4
    assert await call("search_files", pattern="-h", path="-") == "-:1: --help"


async def test_a_name_with_a_newline_is_not_taken_for_two_files(root, call):
    put(root / "é\nb", b"hit\n")
    assert await call("list_files") == '"é\\nb"'
    assert await call("search_files", pattern="hit") == '"é\\nb":1: hit'


async def test_a_long_list_or_search_says_that_it_stopped(root, call):
    for number in range(2001):
        put(root / f"{number:04}", b"hit\n")
    *found, note = (await call("search_files", pattern="hit")).splitlines()
    assert (found[-1], note[:15]) == ("0499:1: hit", "(stopped at 500")
    assert "1999\n(2,000 of 2,001 files" in await call("list_files")


async def test_no_pattern_hangs_and_a_bad_one_is_explained(root, call):
    put(root / "a", b"a" * 100_000 + b"!\nprint(x)\n")
    assert await call("search_files", pattern="(a+)+$", path="a") == "(no matches)"
    assert (await call("list_files", pattern="*a" * 40 + "b")).startswith("(no files")
    found, note = (await call("search_files", pattern="print(")).splitlines()
    assert (found, "plain text" in note) == ("a:2: print(x)", True)
    await refused("look-around", call("search_files", pattern="a(?=!)"))
    await refused("one line", *(call("search_files", pattern=p) for p in ("!\nprint", r"!\nprint")))
    await refused("size limit", call("search_files", pattern=r"(\w{999}){999}"))
    await refused("not a glob", call("list_files", pattern="*.{py"))
