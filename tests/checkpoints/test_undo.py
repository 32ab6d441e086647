"""Showing and undoing a session's changes, from Python."""

import asyncio
import os
import random
import shutil
import time

import pytest

from hotseat import (
    BusyError,
    Checkpoints,
    ConflictError,
    InputError,
    Restored,
    Session,
    Store,
    StoreError,
    Team,
    Workspace,
    evaluate,
    tenant,
    tool,
)
from tests.support.coding import coder, git, shell, work
from tests.support.files import kept_contents, state_of
from tests.support.running import call, collect, of_type, results
from tests.support.teams import seen

ODD_NAMES = [
    "-rf",
    "two\nlines",
    'q"uote\\',
    "né w ",
    "*",
    ":(top)x",
    "git~1",
    os.fsdecode(b"\xff"),
]


async def names(session, turn=None):
    return [*map(str, (await Checkpoints(session).diff(turn)).files)]


def texts(project):
    return {file.name: file.read_text().strip() for file in project.iterdir()}


def lay_out(project):
    for folder in ("empty", "private", "becomes_file", "locked"):
        (project / folder).mkdir()
    files = {"crlf": b"x\r\ny", "latin": b"caf\xe9\n", "blob": bytes(range(256)), "nothing": b""}
    files |= {"private/own": b"1\n", "becomes_file/in": b"2\n", "locked/in": b"3\n"}
    for name, data in (files | dict.fromkeys(ODD_NAMES, b"odd\n")).items():
        (project / name).write_bytes(data)
    for name, mode in {"private": 0o700, "private/own": 0o600, "b": 0o755, "locked": 0o555}.items():
        (project / name).chmod(mode)
    (project / "link").symlink_to("a"), (project / "dangling").symlink_to("nowhere")


WRECK = """
    chmod 755 locked; find . -mindepth 1 -not -path './.git*' -not -name b -delete; chmod 644 b
    printf 'x\\r\\nz' > crlf; printf 'th\\351\\n' > latin; printf '\\0\\1' > blob
    echo 4 > becomes_file
    mkdir -p a new/deep; echo 5 > a/in; ln -s b link; echo 6 > dangling; echo 7 > new/deep/file
    chmod 500 new/deep
"""


@pytest.mark.parametrize("in_git", [False, True])
async def test_every_byte_mode_link_and_folder_comes_back_and_goes_again(project, in_git):
    if in_git:
        git(project, "init", "-q"), git(project, "add", "a"), git(project, "commit", "-qm", "One")
    lay_out(project)
    before = state_of(project)
    checkpoints = Checkpoints(await work(project, WRECK))
    after = state_of(project)
    assert (await checkpoints.undo()).left == {}
    assert (state_of(project), (await checkpoints.diff()).patch) == (before, b"")
    await checkpoints.redo()
    assert state_of(project) == after != before


async def test_git_applies_the_patch_to_the_files_as_they_were(project, tmp_path):
    def as_git_has(folder):
        files = {path: one for path, one in state_of(folder).items() if one[1] is not None}
        return {path: (int(mode, 8) & 0o170100, data) for path, (mode, data) in files.items()}

    lay_out(project)
    (project / "git~1").unlink()  # which `git apply` refuses by default
    copy = shutil.copytree(project, tmp_path / "copy", symlinks=True)
    (copy / "locked").chmod(0o755)
    diff = await Checkpoints(await work(project, WRECK)).diff()
    git(copy, "apply", "--whitespace=nowarn", stdin=diff.patch)
    assert as_git_has(copy) == as_git_has(project)
    assert diff.text.startswith("# D\tempty/ (an empty folder)\ndiff --git")


async def test_the_users_git_is_neither_obeyed_nor_touched(project, tmp_path, monkeypatch):
    (config := tmp_path / "gitconfig").write_text(
        f"[core]\nautocrlf = true\nfsmonitor = touch {tmp_path}/ran\n[diff]\nnoprefix = true\n"
        f'[filter "up"]\nclean = touch {tmp_path}/ran\nsmudge = touch {tmp_path}/ran\n'
    )
    (project / "nested").mkdir()
    for folder in (project, project / "nested"):
        git(folder, "init", "-q")
        (folder / "local").write_bytes(b"$Id$\r\nkept\n")
    (project / ".gitignore").write_text("local\n")
    (project / ".gitattributes").write_text("* text=auto eol=crlf ident filter=up -diff\n")
    before = state_of(project, skip=())
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_INDEX_FILE", str(project / ".git/index"))
    checkpoints = Checkpoints(await work(project, "rm local; echo new > nested/local"))
    assert b"--- a/nested/local\n+++ b/nested/local\n" in (await checkpoints.diff()).patch
    await checkpoints.undo()
    assert (state_of(project, skip=()), (tmp_path / "ran").exists()) == (before, False)


async def test_a_turn_can_be_shown_and_gone_back_to_in_either_direction(project):
    session = await work(project, "echo 1 > a", "echo 2 > a; rm b", "echo 3 > c")
    checkpoints = Checkpoints(session)
    assert await names(session, 2) == ["M\ta", "D\tb"]
    assert b"-1\n+2\n" in (await checkpoints.diff(2)).patch
    assert (await checkpoints.undo(1)).files == ("a", "b", "c")
    assert (texts(project), await names(session)) == ({"a": "1", "b": "b"}, ["M\ta"])
    await checkpoints.undo()
    await checkpoints.undo(2)
    assert texts(project) == {"a": "2"}
    for _ in range(3):
        await checkpoints.redo()
    assert texts(project) == {"a": "2", "c": "3"}
    for wrong in (checkpoints.redo(), checkpoints.undo(4), checkpoints.diff(0)):
        with pytest.raises(InputError, match=r"no undo to take back|the session's last is 3"):
            await wrong


@pytest.mark.parametrize("seed", range(3))
async def test_any_undos_and_redos_of_random_commands_reach_the_right_files(project, seed):
    chance = random.Random(seed)

    def command():
        one, other = ("/".join(chance.choices("abc", k=chance.randint(1, 3))) for _ in range(2))
        singles = ["mkdir -p", "mkdir -p", "rm -rf", "chmod 700", f"echo {other} >"]
        pairs = [f"{verb} {other}" for verb in ("mv", "ln", "ln -s", "cp -a")]
        return f"{chance.choice(singles + pairs)} {one}"

    session, turns, undone = Session(), [state_of(project)], []
    for _ in range(4):
        await work(project, "; ".join(command() for _ in range(25)), session=session)
        turns.append(state_of(project))
    for _ in range(8):
        if undone and chance.random() < 0.35:
            restored, wanted = await Checkpoints(session).redo(), undone.pop()
        else:
            if (wanted := turns[turn := chance.randrange(5)]) != state_of(project):
                undone.append(state_of(project))
            restored = await Checkpoints(session).undo(turn)
        assert (restored.left, state_of(project)) == ({}, wanted)


async def test_what_the_user_does_between_steps_is_neither_shown_nor_undone(project):
    def edit_meanwhile(request):
        (project / "b").write_text("mine")
        return shell("echo 2 > a; mkdir new; touch new/its")

    session = await work(project, "echo 1 > a")
    (project / "c").write_text("mine")
    await coder(project, shell("true"), edit_meanwhile, "Done").run("Go", session=session)
    (project / "new/mine").touch()
    assert await names(session) == ["M\ta", "A\tnew/its"]
    assert (await Checkpoints(session).undo()).left == {
        "new": "it is a folder that holds other files"
    }
    (project / "new/mine").unlink(), (project / "new").rmdir()
    assert texts(project) == {"a": "a", "b": "mine", "c": "mine"}


async def test_a_conflict_is_named_and_changes_nothing_until_the_user_decides(project):
    checkpoints = Checkpoints(await work(project, "echo 1 | tee a > b"))
    (project / "a").write_text("mine")
    with pytest.raises(ConflictError, match="'a': it has been changed since") as raised:
        await checkpoints.undo()
    assert ([*raised.value.conflicts], texts(project)) == (["a"], {"a": "mine", "b": "1"})
    assert [*(await checkpoints.undo(on_conflict="keep")).left] == ["a"]
    assert texts(project) == {"a": "mine", "b": "b"}
    await checkpoints.undo(on_conflict="overwrite")
    assert (texts(project), (await checkpoints.diff()).files) == ({"a": "a", "b": "b"}, ())
    await checkpoints.redo()
    assert texts(project) == {"a": "mine", "b": "b"}
    with pytest.raises(ConflictError):
        await checkpoints.undo()


async def test_an_edit_between_two_of_the_sessions_is_a_conflict_and_not_in_the_patch(project):
    (project / "a").write_text("".join(f"{line}\n" for line in range(30)))
    session = await work(project, "sed -i s/^1$/first/ a")
    (project / "a").write_text((project / "a").read_text().replace("15", "mine"))
    checkpoints = Checkpoints(await work(project, "sed -i s/^28$/last/ a", session=session))
    with pytest.raises(ConflictError, match="edited between"):
        await checkpoints.undo()
    patch = (await checkpoints.diff()).patch
    assert [word in patch for word in (b"+first", b"+mine", b"+last")] == [True, False, True]
    await checkpoints.undo(1)
    assert [word in texts(project)["a"] for word in ("first", "mine", "last")] == [
        True,
        True,
        False,
    ]


async def test_no_link_leads_an_undo_out_of_the_workspace(project, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (project / "sub").mkdir(), (project / "moved").mkdir()
    for file in (outside / "in", outside / "hard", project / "sub/in", project / "moved/in"):
        file.write_text(str(file))
    untouched, before = state_of(outside), state_of(project)
    links = (
        f"rm -r sub moved/in; ln -s {outside} sub; ln -sf {outside}/in a; ln -f {outside}/hard b"
    )
    checkpoints = Checkpoints(await work(project, links))
    (project / "moved").rmdir(), (project / "moved").symlink_to(outside)
    restored = await checkpoints.undo(on_conflict="overwrite")
    assert (restored.left, state_of(outside)) == (
        {"moved/in": "its folder has been replaced"},
        untouched,
    )
    (project / "moved").unlink()
    await checkpoints.undo(on_conflict="overwrite")
    assert (state_of(project), state_of(outside)) == (before, untouched)


async def test_the_model_is_told_of_each_undo_once_and_its_prompt_only_grows(project):
    agent = coder(project, shell("echo 1 > a"), "One", "Two", "Three", "Four", world_state=False)
    checkpoints = Checkpoints(session := (await agent.run("Go")).session)
    await checkpoints.undo()
    await agent.run("Next", session=session)
    await agent.run("And next", session=session)
    assert seen(agent).count("The user has undone changes to a.") == 1
    await checkpoints.redo()
    await agent.run("Last", session=session)
    *_, earlier, last = agent.model.requests
    assert "taken back an undo of a." in last.messages[-1].content
    assert last.messages[: len(earlier.messages)] == earlier.messages


async def test_members_sub_agents_file_tools_and_python_tools_are_all_covered(project):
    def scribble():
        (project / "python").touch()

    before = state_of(project)
    helper = coder(project, call("write_file", path="new/sub", content="x"), "Done", name="helper")
    steps = [call("helper", task="Go"), call("scribble"), "Done"]
    first = coder(project, *steps, tools=["files", helper, scribble])
    second = coder(project, shell("rm a; sleep 0.2; rm b"), "Done", name="second")
    session = (await Team("t", [first, second]).run("Go")).session
    assert await names(session) == ["D\ta", "D\tb", "A\tnew/sub", "A\tpython"]
    await Checkpoints(session).undo()
    assert state_of(project) == before


@pytest.mark.parametrize("checkpoints", [None, True])
async def test_an_agent_with_only_python_tools_has_checkpoints_if_it_asks(project, checkpoints):
    remove = tool(lambda: (project / "a").unlink(), name="remove")
    agent = coder(project, call("remove"), "Done", tools=[remove], checkpoints=checkpoints)
    assert await names((await agent.run("Go")).session) == ["D\ta"] * bool(checkpoints)


async def test_several_workspaces_are_undone_together_or_not_at_all(project, tmp_path):
    (other := tmp_path / "other").mkdir()
    session = await work(other, "touch new", session=await work(project, "rm a"))
    assert await names(session) == [f"A\t{other}/new", f"D\t{project}/a"]
    (project / "a").write_text("mine")
    with pytest.raises(ConflictError):
        await Checkpoints(session).undo()
    assert (other / "new").exists()
    (project / "a").unlink()
    await Checkpoints(session).undo()
    assert (texts(project)["a"], texts(other)) == ("a", {})


async def test_two_sessions_in_a_workspace_undo_only_their_own_work(project):
    first, second = await work(project, "echo 1 > a"), await work(project, "echo 2 > b")
    await Checkpoints(first).undo()
    assert texts(project) == {"a": "a", "b": "2"}
    waits = "touch started; until test -e c; do sleep 0.01; done"
    both = (
        work(project, waits, session=first),
        work(project, "until test -e started; do sleep 0.01; done; touch c", session=second),
    )
    await asyncio.gather(*both)
    with pytest.raises(ConflictError, match="'c': another session was working"):
        await Checkpoints(first).undo()


async def test_a_running_session_can_be_read_but_not_undone(project):
    run = coder(project, shell("rm a"), shell("rm b; sleep 60")).stream(
        "Go", session=(session := Session())
    )
    running = asyncio.ensure_future(collect(run))
    while (project / "b").exists():
        await asyncio.sleep(0.01)
    assert await names(session) == ["D\ta"]
    with pytest.raises(BusyError):
        await Checkpoints(session).undo()
    run.abort()
    await running
    assert await names(session) == ["D\ta", "D\tb"]


async def test_what_is_left_out_is_named_and_left_alone(project):
    for folder in ("node_modules/deep", "target", "build"):
        (project / folder).mkdir(parents=True)
        (project / folder / "file").write_text("old")
    (project / "target/CACHEDIR.TAG").touch(), (project / "large").touch()
    os.truncate(project / "large", 65 << 20)
    command = "echo new > node_modules/deep/file; rm -r target large; mkfifo pipe; chmod 600 a; "
    command += "touch build/CACHEDIR.TAG; rm build/file"
    events = await collect(run := coder(project, shell(command), "Done").stream("Go"))
    [warning] = of_type(events, "run_warned")
    assert warning.text == "an undo cannot bring back large (too large to keep)"
    assert (listed := await names(run.result.session)) == [
        "M\ta (only its permissions)",
        "A\tbuild/CACHEDIR.TAG",
        "D\tbuild/file",
        "D\tlarge (too large to keep)",
        "A\tpipe (not a regular file)",
        "M\tnode_modules/ (generated or installed)",
        "D\ttarget/ (generated or installed)",
    ]
    checkpoints = Checkpoints(run.result.session)
    text = (await checkpoints.diff()).text
    assert all(f"# {line}\n" in text for line in listed if "(" in line)
    assert [*(await checkpoints.undo()).left] == ["large", "pipe", "target"]
    assert (project / "build/file").read_text() == "old"


async def test_a_cache_that_the_session_made_goes_but_what_it_installed_stays(project):
    before = state_of(project)
    made = "mkdir -p new/__pycache__ .venv; touch new/m.py new/__pycache__/m.pyc .venv/python"
    checkpoints = Checkpoints(await work(project, made))
    assert (await checkpoints.undo()).left == {".venv": "generated or installed"}
    assert {*state_of(project)} - {*before} == {".venv", ".venv/python"}
    assert await checkpoints.redo() == Restored(("new/m.py",), {})


async def test_a_folder_too_deep_to_scan_does_not_stop_the_rest_of_an_undo(project):
    nest = f"for _ in $(seq 25); do mkdir {'n' * 200}; cd {'n' * 200}; done"
    session = await work(project, f"rm a; mkdir deep; cd deep; {nest}")
    left = {"deep": "it is a folder that holds other files"}
    restored = await Checkpoints(session).undo()
    shutil.rmtree(project / "deep")  # or a later test's search for secrets could stop at it
    assert restored == Restored(("a",), left)
    assert (project / "a").read_text() == "a\n"


async def test_a_commit_or_a_planted_hook_is_named_but_a_look_at_the_history_is_not(project):
    git(project, "init", "-q"), git(project, "add", "."), git(project, "commit", "-qm", "One")
    time.sleep(0.02)  # the file system's clock must tick
    session = await work(project, "touch a; git status", "touch .git/hooks/pre-commit")
    assert await names(session, 1) == []
    assert await names(session, 2) == ["M\t.git/ (a repository's own files)"]


@pytest.mark.parametrize("path", [".", "../out", "x" * 300, "a\0", "a/in"])
async def test_a_write_to_a_bad_path_is_the_tools_to_refuse(project, home, path):
    events = await collect(
        coder(project, call("write_file", path=path, content=""), "Done").stream("Go")
    )
    assert ([e.ok for e in of_type(events, "tool_finished")], of_type(events, "run_warned")) == (
        [False],
        [],
    )
    assert b"\nb\n" not in kept_contents(home)


async def test_an_undo_by_root_leaves_the_files_to_their_owner(project):
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    (project / "sub").mkdir(), (project / "sub/in").touch()
    for path in (project, *project.rglob("*")):
        os.chown(path, owner, -1)
    await Checkpoints(await work(project, "echo 1 > a; rm -r b sub")).undo()
    assert [path.stat().st_uid for path in project.rglob("*")] == [owner] * 4


async def test_hidden_secrets_are_not_kept_and_shown_ones_are(project, home):
    for name in (".env", "private", "target"):
        (project / name).write_text("hunter2")
    (project / "dev.env").write_text("harmless")
    os.link(project / ".env", project / "alias"), (project / "prod.env").symlink_to("target")
    workspace = Workspace(project, hide=["private"], show=["dev.env"])
    session = await work(workspace, "cp .env new.env; echo 1 >> private; rm dev.env")
    patch = (await Checkpoints(session).diff()).patch
    assert b"hunter2" not in patch + kept_contents(home)
    assert b"# A\tnew.env (it may hold secrets)\n# M\tprivate (it may hold secrets)" in patch
    assert (await Checkpoints(session).undo()).files == ("dev.env",)


@pytest.mark.slow
async def test_the_sandbox_cannot_reach_checkpoints_even_in_the_workspace(project, monkeypatch):
    monkeypatch.setenv("HOTSEAT_HOME", str(project / "state"))
    command = "ls state/checkpoints; rm -rf state/checkpoints a"
    async with Store(project / "store.db") as store:
        session = await work(project, command, session=Session(store=store), sandbox="auto")
        assert await names(session) == ["D\ta"]
        assert (await Checkpoints(session).undo()).files == ("a",)


async def test_a_fork_has_its_own_checkpoints_and_a_deletion_erases_a_sessions(project, home):
    async with Store() as store:
        session = await work(project, "rm a", session=Session("s", store=store))
        fork = await store.fork(session.snapshot_id, "fork")
        with tenant("other"):
            assert await names(await work(project, "rm b", session=Session("s", store=store))) == [
                "D\tb"
            ]
            await store.delete("s")
        assert await names(session) == ["D\ta"]
        await store.delete("s")
        assert (await Checkpoints(fork).undo()).files == ("a",)
        await store.delete("fork")
    assert [*(home / "checkpoints").iterdir()] == []


async def test_checkpoints_that_are_gone_or_elsewhere_are_not_taken_for_no_change(
    project, home, monkeypatch
):
    session = await work(project, "rm a")
    shutil.rmtree(home / "checkpoints")
    await work(project, "rm b", session=session)
    with pytest.raises(InputError, match="have expired or been deleted"):
        await Checkpoints(session).undo()
    assert await names(session, 2) == ["D\tb"]
    monkeypatch.setattr("socket.gethostname", lambda: "a gateway")
    with pytest.raises(InputError, match=r"are on the machine .*: use `hotseat sessions` there"):
        await Checkpoints(session).diff()


async def test_an_undo_from_a_damaged_repository_changes_nothing(project, home):
    session = await work(project, "echo 1 > a; touch new")
    for objects in home.glob("checkpoints/*/.git/objects/??"):
        shutil.rmtree(objects)
    with pytest.raises(StoreError, match="missing or damaged"):
        await Checkpoints(session).undo()
    assert texts(project) == {"a": "1", "b": "b", "new": ""}


async def test_without_git_nothing_is_written_unless_checkpoints_are_off(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    write = call("write_file", path="a", content="new")
    events = await collect(run := coder(project, write, "Done").stream("Go"))
    [(ok, text)], [warning] = results(run.result.session), of_type(events, "run_warned")
    assert (ok, texts(project)["a"]) == (False, "a")
    assert all("git is not installed" in t and "`checkpoints`" in t for t in (text, warning.text))
    await coder(project, write, "Done", checkpoints=False).run("Go")
    assert texts(project)["a"] == "new"


async def test_in_the_home_folder_only_the_files_that_are_written_are_copied(
    project, home, monkeypatch
):
    monkeypatch.setenv("HOME", str(project))
    (project / "b").write_text("a whole life")
    steps = call("write_file", path="a", content="new"), shell("true"), "Done"
    events = await collect(run := coder(project, *steps).stream("Go"))
    assert "only what file tools change can be undone" in of_type(events, "run_warned")[0].text
    assert b"a whole life" not in kept_contents(home)
    assert (await Checkpoints(run.result.session).undo()).files == ("a",)


async def test_reading_and_evaluating_take_no_checkpoints(project, home):
    await coder(project, call("read_file", path="a"), "Done").run("Go")
    agent = coder(project, call("write_file", path="a", content="new"), "Done")
    assert (await evaluate(agent, [{"prompt": "Go", "contains": "Done"}])).passed == 1
    assert not (home / "checkpoints").exists()
