"""The loop that works until checks pass, with the real sandbox and git."""

import json
import re
import shutil
import subprocess

import pytest

from hotseat import Checkpoints, EngineError, Ralph, Session, Store, Team, TeamTask, Workspace, tool
from hotseat.teams.report import Iteration, without_progress
from tests.support.files import kept_contents, state_of
from tests.support.running import call, collect, never, of_type, results
from tests.support.teams import member, seen

pytestmark = pytest.mark.slow

FIXED = TeamTask("fix", "Fix it", "DESCRIPTION", check="sh tests/check.sh")


@pytest.fixture
def project(tmp_path):
    (root := tmp_path / "project").mkdir()
    (root / "tests").mkdir()
    (root / "tests/check.sh").write_text(
        'grep -q fixed code || { echo "it is $(cat code)"; exit 1; }'
    )
    (root / "code").write_text("broken\n")
    return root


def coder(project, *steps, name="coder", tools=("files", "shell"), **settings):
    return member(name, *steps, tools=tools, workspace=project, allow=["*"], **settings)


def shell(command):
    return call("shell", command=command)


def verdict(approved, notes):
    return json.dumps({"approved": approved, "notes": notes})


async def test_a_claim_of_success_counts_for_nothing_until_the_check_passes(project):
    steps = ["All done!", shell("echo worse > code"), "SECOND", shell("echo fixed > code"), "Third"]
    agent = coder(project, *steps)
    events = await collect(run := Team("t", [agent], mode=Ralph([FIXED], 3)).stream("TASK"))
    assert (run.result.goal_met, run.result.rounds, run.result.score) == (True, 3, 1)
    assert [e.status for e in of_type(events, "task_updated")] == ["open"] * 3 + ["done"]
    assert events[1].note == "exit code 1\nit is broken"
    assert [message.role for message in agent.model.requests[3].messages] == ["user"]
    for part in (
        "TASK",
        "[ ] fix: Fix it",
        "DESCRIPTION",
        "iteration 2: SECOND",
        "it is worse",
        "ROLE",
    ):
        assert part in seen(agent, 3)
    assert "echo worse" not in seen(agent, 3)


async def test_running_out_of_iterations_is_no_success(project):
    result = await Team("t", [coder(project, "Done", "Done")], mode=Ralph([FIXED], 2)).run("TASK")
    assert (result.finish_reason, result.goal_met) == ("goal_unmet", False)
    assert str(result.error) == "fix still open after iteration 2"


async def test_a_turn_that_meets_its_step_limit_does_not_end_the_loop(project):
    agent = coder(project, shell("true"), shell("echo fixed > code"), max_steps=1)
    result = await Team("t", [agent], mode=Ralph([FIXED])).run("TASK")
    assert (result.goal_met, [one.finish_reason for one in result.failures]) == (
        True,
        ["step_limit"] * 2,
    )


async def test_only_a_task_without_a_check_is_done_on_a_structured_say_so(project):
    reports = [{"notes": "docs is done", "done": done} for done in ([], ["fix"], ["docs"])]
    agent = coder(project, *map(json.dumps, reports))
    result = await Team("t", [agent], mode=Ralph([FIXED, TeamTask("docs")], 2)).run("TASK")
    assert (result.goal_met, result.score, len(agent.model.requests)) == (False, 0.5, 3)
    assert "[ ] docs" in seen(agent)
    assert "- [x] docs" in result.text
    assert result.text.endswith("No file was changed.")


async def test_a_task_that_was_done_is_open_again_if_its_check_breaks(project):
    tasks = [FIXED, TeamTask("tidy", check="test ! -e junk")]
    agent = coder(project, shell("echo fixed > code; touch junk"), "Done")
    result = await Team("t", [agent], mode=Ralph(tasks, 1)).run("TASK")
    assert "tidy still open" in str(result.error)


async def test_a_check_that_cannot_run_ends_the_run_before_any_agent_works(project):
    agent, mode = coder(project), Ralph([TeamTask("t", check="./later")])
    result = await (team := Team("t", [agent], mode=mode)).run("TASK")
    assert (result.finish_reason, agent.model.requests) == ("failed", [])
    assert "cannot be run: exit code 127" in str(result.error)
    (project / "later").symlink_to("/bin/true")
    assert (await team.run(session=result.session)).goal_met


async def test_checks_are_confined(project):
    mode = Ralph([TeamTask("t", check="touch ../escaped; touch tests/new")], 1, protected=["tests"])
    await Team("t", [agent := coder(project, "Done")], mode=mode).run("TASK")
    assert "Read-only" in seen(agent)
    assert not (project.parent / "escaped").exists()


async def test_no_member_or_sub_agent_can_change_a_protected_path(project):
    cheats = [
        call("write_file", path="tests/check.sh", content="true"),
        shell("echo true > tests/check.sh"),
        shell("mv tests gone"),
    ]
    helper = coder(project, cheats, "Tried", name="helper")
    agent = coder(
        project, cheats, call("helper", task="Cheat"), "Done", tools=["files", "shell", helper]
    )
    mode = Ralph([FIXED], 1, protected=["tests"])
    events = await collect(Team("t", [agent], mode=mode).stream("TASK"))
    assert [e.ok for e in of_type(events, "tool_finished") if e.name != "helper"] == [False] * 6
    assert events[-1].finish_reason == "goal_unmet"
    alone = await coder(project, cheats[1], "Done").run("Outside the team")
    assert results(alone.session)[0][0]


async def test_a_protected_file_that_changes_some_other_way_voids_the_checks(project):
    check = project / "tests/check.sh"
    honest, cheat = check.read_text(), tool(lambda: check.write_text("true"), name="cheat")
    agent = coder(project, call("cheat"), "Done", tools=[cheat])
    team = Team("t", [agent], mode=Ralph([FIXED], 1, protected=["tests"]))
    result = await team.run("TASK")
    assert (result.finish_reason, "has changed tests" in str(result.error)) == ("failed", True)
    check.write_text(honest)
    assert (await team.run(session=result.session)).finish_reason == "goal_unmet"


def git(project, *arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments]
    return subprocess.check_output(command, cwd=project, text=True)


async def test_a_reviewer_signs_off_on_the_diff_with_which_the_run_ends(project):
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"]):
        git(project, *arguments)
    (project / "mine").write_text("there before\n")
    agent = coder(project, shell("echo fixed > code"), "One", shell("echo why > notes"), "Two")
    reviewer = member("reviewer", verdict(False, "EXPLAIN IT"), verdict(True, "Good"))
    mode = Ralph([FIXED], reviewer="reviewer")
    result = await Team("t", [reviewer, agent], mode=mode).run("TASK")
    assert (result.goal_met, result.rounds) == (True, 2)
    assert "-broken\n+fixed" in seen(reviewer, 0)
    assert "Not approved: EXPLAIN IT" in seen(agent)
    [_, diff] = result.session.artifacts
    assert diff.content.rstrip() in result.output
    assert ("+why" in diff.content, "there before" in diff.content) == (True, False)
    assert git(project, "status", "--short") == " M code\n?? mine\n?? notes\n"


async def test_a_sign_off_does_not_cover_what_the_reviewer_broke(project):
    (project / "code").write_text("fixed")
    reviewer = coder(project, shell("echo broken > code"), verdict(True, ""), name="reviewer")
    mode = Ralph([FIXED], 1, reviewer="reviewer")
    result = await Team("t", [coder(project, "Done"), reviewer], mode=mode).run("TASK")
    assert result.finish_reason == "goal_unmet"


async def test_a_worker_can_be_asked_about_what_it_did(project):
    agent = coder(project, shell("echo fixed > code"), "I FIXED IT", "Because")
    team = Team("t", [agent], mode=Ralph([FIXED]))
    session = (await team.run("TASK")).session
    assert (await team.run("Why?", session=session, to="coder")).output == "Because"
    assert "I FIXED IT" in seen(agent)


async def test_a_resumed_run_does_not_rely_on_its_last_checks(project):
    agent = coder(project, "Gave up")
    team = Team("t", [agent], mode=Ralph([FIXED], 1))
    session = (await team.run("TASK")).session
    (project / "code").write_text("fixed")
    assert (await team.run(session=session)).goal_met

    slow = TeamTask("slow", check="test -e go || sleep 60")
    team = Team("t", [coder(project, "No")], mode=Ralph([FIXED, slow], 1))
    async for event in (run := team.stream("TASK")):
        if event.type == "task_updated":
            run.abort()
    (project / "code").write_text("broken")
    (project / "go").touch()
    assert (await team.run(session=run.result.session)).finish_reason == "goal_unmet"


async def test_a_reviewer_is_told_of_every_changed_file_and_its_failure_is_no_refusal(project):
    git(project, "init", "-q")
    hide = "echo fixed > code; seq 9999 | tee a > z; touch hidden m; "
    hide += "printf 'hidden\\n.gitignore' > .gitignore"
    reviewer = member("reviewer", EngineError("down"), verdict(True, ""))
    team = Team(
        "t",
        [coder(project, shell(hide), "Done"), reviewer],
        mode=Ralph([FIXED], reviewer="reviewer"),
    )
    result = await team.run("TASK")
    assert (result.finish_reason, str(result.error)) == ("failed", "down")
    assert all(text in seen(reviewer) for text in ("A\tm\n", "A\t.gitignore\n", "+hidden"))
    assert (await team.run(session=result.session)).goal_met


def lay_out(project, kind):
    (project / ".gitignore").write_text("local\nnode_modules\n")
    (project / "local").write_text("strict\n")
    (project / "lib").mkdir()
    (project / "lib/inner").write_text("old\n")
    git(project / "lib", "init", "-q")
    if kind != "no repository":
        git(project if kind == "top" else project.parent, "init", "-q")


@pytest.mark.parametrize("kind", ["top", "subfolder", "no repository"])
async def test_every_changed_file_is_named(project, kind):
    lay_out(project, kind)
    (project / "script").touch(), (project / "same").touch()
    work = "touch -r local t; echo sloppy > local; touch -r t local; rm t code; touch same; "
    work += "echo new > lib/inner; chmod +x script; ln -s local link; printf '\\0' > blob; "
    work += "mkdir node_modules; touch node_modules/m $'two\\nlines'"
    reviewer = member("reviewer", verdict(True, ""))
    mode = Ralph([TeamTask("t", check="grep sloppy local")], reviewer="reviewer")
    result = await Team("t", [coder(project, shell(work), "Done"), reviewer], mode=mode).run("TASK")
    omitted = ["A\tblob (not text)", "A\tnode_modules/ (generated or installed)"]
    listed = [omitted[0], "D\tcode", "M\tlib/inner", "A\tlink", "M\tlocal", "M\tscript"]
    assert "\n".join(["```", *listed, 'A\t"two\\nlines"', omitted[1], ""]) in seen(reviewer)
    parts = ["-strict\n+sloppy", "-old\n+new", "-broken", "a/link b/link", "new mode 100755"]
    assert [part for part in [*parts, *omitted] if part not in result.output] == []


async def test_the_diff_is_a_patch_that_git_can_undo(project):
    agent = coder(project, shell("echo fixed > code; printf x > 'né w'; printf '\\0' > b"), "Done")
    [_, diff] = (await Team("t", [agent], mode=Ralph([FIXED])).run("TASK")).session.artifacts
    subprocess.run(["git", "apply", "-R"], cwd=project, input=diff.content.encode(), check=True)
    assert ((project / "code").read_text(), (project / "né w").exists()) == ("broken\n", False)


async def test_a_changed_secret_is_named_but_neither_shown_nor_kept(project, home):
    git(project, "init", "-q")
    (project / ".env").write_text("A=hunter2\n"), (project / "id_rsa").write_text("hunter2")
    work = "echo fixed > code; echo B=2 >> .env; cp .env prod.env; rm id_rsa"
    reviewer = member("reviewer", verdict(True, ""))
    agents = [coder(project, shell(work), "Done", sandbox="direct"), reviewer]
    result = await Team("t", agents, mode=Ralph([FIXED], reviewer="reviewer")).run("TASK")
    for text in (result.output, seen(reviewer)):
        assert all(line in text for line in ("M\t.env (", "D\tid_rsa (", "A\tprod.env ("))
        assert "hunter2" not in text
    assert (b"fixed" in kept_contents(home), b"hunter2" in kept_contents(home)) == (True, False)


async def test_a_resume_compares_with_the_start_or_says_that_it_cannot(project, home):
    def resume():
        team = Team("t", [coder(project, shell("echo worse > code"), "No")], mode=Ralph([FIXED], 1))
        return team.run(session=Session("s", store=store))

    agent = coder(project, shell("echo worse > code"), "No")
    async with Store(project / "store.db") as store:
        team = Team("t", [agent], mode=Ralph([FIXED], 1))
        await team.run("TASK", session=Session("s", store=store))
    async with Store(project / "store.db") as store:
        assert (await resume()).text.endswith("-broken\n+worse\n```")
        shutil.rmtree(home / "checkpoints")
        text = (await resume()).text
    assert ("the diff cannot be made" in text, "No file was changed" in text) == (True, False)


async def test_a_reviewer_is_told_how_many_files_there_was_no_room_to_name(project):
    work = "echo fixed > code; mkdir vendor; cd vendor; touch {1000..1999}"
    reviewer = member("reviewer", verdict(True, ""))
    agents = [coder(project, shell(work), "Done"), reviewer]
    result = await Team("t", agents, mode=Ralph([FIXED], reviewer="reviewer")).run("TASK")
    assert all(part in seen(reviewer) for part in ("M\tcode", " more: 'vendor'"))
    assert result.output.count("diff --git a/vendor/") == 1000


async def test_work_that_git_clean_destroys_can_be_had_back(project):
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"]):
        git(project, *arguments)
    (project / "code").write_text("half mended\n")
    (project / "drafts").mkdir(), (project / "drafts/plan").write_text("a week's work")
    before, workspace = state_of(project), Workspace(project, allow_commits=True)
    agent = coder(workspace, shell("git checkout -- . ; git clean -fdq"), "Tidied")
    result = await Team("t", [agent], mode=Ralph([FIXED], 1)).run("TASK")
    assert ((project / "code").read_text(), (project / "drafts").exists()) == ("broken\n", False)
    await Checkpoints(result.session).undo()
    assert state_of(project) == before


async def test_a_failed_run_reports_each_iteration_and_how_to_restore_the_best(project):
    (project / "summary").write_text("3 failed in 0.1s")
    steps = [shell("echo 1 failed, 2 passed > summary; touch helper"), "Better"]
    steps += [shell("echo 1 error > summary; rm code"), "Worse"]
    mode = Ralph([TeamTask("tests", check="cat summary; false"), TeamTask("ok", check="true")], 2)
    result = await Team("t", [coder(project, *steps)], mode=mode).run("TASK")
    expected = [
        "The goal was not met: tests still open after iteration 2.",
        "- [ ] tests",
        "### Left to do\n\nThe check of tests fails:\n```\nexit code 1\n1 error\n```",
        "The best was iteration 1, with 1 of 2 tasks done and 2 tests passing.",
        "### At the start: 1 of 2 tasks done",
        "3 failed in 0.1s",
        "A\thelper\nM\tsummary\n```\n\nThe check of tests fails:",
        "exit code 1\n1 failed, 2 passed",
        "### Iteration 2: 1 of 2 tasks done\n\n```\nD\tcode\nM\tsummary\n```",
        "### The diff",
        "+1 error",
    ]
    assert re.search(".*".join(map(re.escape, expected)), result.text, re.DOTALL), result.text
    [report, _] = result.session.artifacts
    assert result.text.startswith(report.content)
    assert f"undo(to_checkpoint={report.metadata['checkpoint']})" in report.content
    await Checkpoints(result.session).undo(to_checkpoint=report.metadata["checkpoint"])
    assert {file.name for file in project.iterdir()} == {"code", "helper", "summary", "tests"}
    assert (project / "summary").read_text() == "1 failed, 2 passed\n"


async def test_a_run_that_goes_round_in_circles_stops_and_can_be_given_more_patience(project):
    def team(*steps, patience):
        task = TeamTask("fix", check="date +%N > log; sh tests/check.sh")
        return Team("t", [coder(project, *steps)], mode=Ralph([task], patience=patience))

    steps = [shell("echo other > code"), "New", shell("echo broken > code"), "Back", "Nothing"]
    result = await team(*steps, patience=2).run("TASK")
    assert (result.finish_reason, result.rounds) == ("goal_unmet", 3)
    assert "no progress in the last 2: raise `patience`" in str(result.error)
    assert str(result.error) in result.text
    more = team(shell("echo fixed > code"), "Done", patience=3)
    assert (await more.run(session=result.session)).goal_met


@pytest.mark.parametrize("checkpoints", [True, False])
async def test_a_check_that_differs_only_in_its_duration_fails_as_before(project, checkpoints):
    agent = coder(project, "One", "Two", checkpoints=checkpoints)
    task = TeamTask("fix", check="date '+1 failed in 0.%Ns'; false")
    result = await Team("t", [agent], mode=Ralph([task], patience=2)).run("TASK")
    assert "no progress in the last 2" in result.text
    assert result.text.count("The check of fix fails as before.") == 2


def test_more_passing_tests_are_progress_even_if_no_file_has_changed():
    run = [Iteration(n, {"fix": f"{passed} passed"}, files="") for n, passed in enumerate("1122")]
    assert without_progress(run) == 1


async def test_a_run_that_is_cut_short_has_a_report_so_far(project):
    agent = coder(project, shell("echo worse > code"), "One", never)
    async for event in (run := Team("t", [agent], mode=Ralph([FIXED])).stream("TASK")):
        if event.type == "round_started" and event.round == 2:
            run.abort()
    [report, diff] = run.result.session.artifacts
    assert report.content.startswith("Iteration 2 has not ended.")
    assert ("it is worse" in report.content, "+worse" in diff.content) == (True, True)
    assert "None beat the start, with 0 of 1 tasks done. To put the files back" in report.content


async def test_a_run_without_checkpoints_says_that_it_has_no_diff(project, home):
    agent = coder(project, shell("echo fixed > code"), "Done", checkpoints=False)
    result = await Team("t", [agent], mode=Ralph([FIXED])).run("TASK")
    assert (result.goal_met, "the diff cannot be made" in result.text) == (True, True)
    assert not (home / "checkpoints").exists()


@pytest.mark.parametrize(
    ("summary", "passed"),
    [
        ("== 2 failed, 41 passed, 1 skipped in 0.52s ==", 41),
        ("Ran 9 tests in 0.001s\n\nFAILED (failures=2, errors=1)", 6),
        ("test result: FAILED. 7 passed; 1 failed; 0 ignored", 7),
        ("Test Suites: 1 failed, 2 passed, 3 total\nTests: 1 failed, 30 passed, 31 total", 30),
        ("  12 passing (9ms)\n  1 failing", 12),
        ("# tests 5\n# pass 4\n# fail 1", 4),
        ("1 error in 0.05s", 0),
    ],
)
def test_the_count_of_passing_tests_is_read_from_a_runners_summary(summary, passed):
    assert Iteration(1, {"tests": f"exit code 1\n{summary}"}).tests_passed == passed
