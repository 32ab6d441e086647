"""`evaluate`: what it runs, what it keeps from running, and how it goes on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hotseat import (
    Agent,
    Attachment,
    Case,
    InputError,
    McpServer,
    ModelHost,
    ProviderError,
    Ralph,
    Team,
    TeamEnding,
    TeamMode,
    TeamStep,
    TeamTask,
    Workspace,
    evaluate,
    tool,
)
from hotseat.testing import ScriptedModel
from tests.support import mcp_tiny
from tests.support.running import call
from tests.support.tiny import words

YES = [{"prompt": f"Question {n}", "equals": "yes"} for n in range(3)]


@pytest.fixture
def project(tmp_path, monkeypatch):
    (root := tmp_path / "project").mkdir()
    (root / "code").write_text("broken\n")
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def orders():
    return []


@pytest.fixture
def order(orders):
    def order(item: str) -> str:
        """Order an item."""
        orders.append(item)
        return "ordered"

    return order


def tree(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def got(evaluation):
    return [one.got for result in evaluation.results for one in result.mismatches]


def last_result(request):
    return next(m.content for m in reversed(request.messages) if m.role == "tool")


async def test_each_run_has_a_fresh_session_and_is_reported_as_it_ends():
    cases = [Case(id="a", prompt="One?", files=[Attachment("f", "TEXT")], equals="yes"), YES[1]]
    seen = []
    with ScriptedModel("yes", "no", "yes", "yes") as model:
        done = await evaluate(Agent("a", model), cases, repeat=2, on_result=seen.append)
    assert [(r.id, r.attempt, r.passed) for r in seen] == [
        ("a", 1, True),
        ("a", 2, False),
        ("case 2", 1, True),
        ("case 2", 2, True),
    ]
    assert (done.passed, done.pass_rate.value, got(done)) == (3, 0.75, ["no"])
    assert done.usage.output_tokens == 4
    assert [len(request.messages) for request in model.requests] == [1] * 4
    assert "TEXT" in model.requests[0].messages[0].content


async def test_a_calls_case_runs_no_tool_gate_or_sub_agent(order, orders):
    gated = []
    helper = Agent("helper", ScriptedModel())
    calls = [call("order", item="flour"), call("helper", task="Bake")]
    with ScriptedModel(calls, calls[0], "Hello", "No.") as model:
        agent = Agent("a", model, tools=[order, helper], gate=lambda *_: gated.append(1))
        wanted = ["helper", {"name": "order", "arguments": {"item": "flour"}}]
        cases = [{"prompt": "?", "calls": one} for one in (wanted, [], [], ["order"])]
        done = await evaluate(agent, cases, allow=["*"])
    assert [result.passed for result in done.results] == [True, False, True, False]
    assert got(done) == ['order {"item": "flour"}', "no call, but: No."]
    assert orders == gated == helper.model.requests == []


async def test_a_call_may_be_corrected_but_one_beside_the_wanted_call_counts(order):
    good, bad = call("order", item="flour"), call("ordre")
    with ScriptedModel(bad, good, [bad, good]) as model:
        agent = Agent("a", model, tools=[order])
        done = await evaluate(agent, [{"prompt": "?", "calls": ["order"]}], repeat=2)
    assert [[c.name for c in r.calls] for r in done.results] == [["order"], ["ordre", "order"]]
    assert done.passed == 1


async def test_the_calls_of_a_teams_members_are_graded_together(order, orders):
    members = [Agent(n, ScriptedModel(call("order", item=n)), tools=[order]) for n in "ab"]
    wanted = [{"name": "order", "arguments": {"item": item}} for item in "ba"]
    done = await evaluate(Team("t", members), [{"prompt": "?", "calls": wanted}])
    assert (done.passed, orders) == (1, [])


async def test_a_tool_that_could_act_for_real_runs_only_if_it_is_allowed(order, orders):
    @tool(read_only=True)
    def stock() -> str:
        """Count the stock."""
        return "none"

    steps = call("stock"), call("order", item="flour")
    agent = Agent("a", ScriptedModel(*steps, *steps, "yes"), tools=[order, stock])
    [why] = got(await evaluate(agent, YES[:1]))
    assert why.startswith('paused at order {"item": "flour"}')
    assert ("--allow order" in why, orders) == (True, [])
    assert ((await evaluate(agent, YES[:1], allow=["ord*"])).passed, orders) == (1, ["flour"])
    with pytest.raises(InputError, match="no tool `ordre` to allow: did you mean `order`"):
        await evaluate(agent, YES, allow=["ordre"])


@pytest.mark.slow
async def test_an_mcp_tool_runs_only_if_it_is_allowed_and_never_in_a_calls_case(caplog):
    about = call("mcp_s_about")
    with mcp_tiny.serving() as http:
        async with McpServer("s", url=f"{http.url}/mcp") as server:
            agent = Agent("a", ScriptedModel(*[about] * 4, "yes"), tools=[server], allow=["mcp_*"])
            cases = [{"prompt": "?", "calls": [name]} for name in ("mcp_s_about", "mcp_about")]
            assert (await evaluate(agent, cases, allow=["*"])).passed == 1
            assert "--allow mcp_s_about" in got(await evaluate(agent, YES[:1]))[0]
            with pytest.raises(InputError, match="no tool `s_about` to allow: did you mean"):
                await evaluate(agent, YES[:1], allow=["s_about"])
            assert "tools/call" not in dict(http.seen)
            assert (await evaluate(agent, YES[:1], allow=["mcp_s_*"])).passed == 1
            assert "tools/call" in dict(http.seen)
    assert "case 2 cannot pass, since there is no tool `mcp_about`: did you mean" in caplog.text


@pytest.mark.slow
async def test_an_agent_cannot_find_the_wanted_answers_and_git_does_not_miss_them(project):
    case = {"prompt": "?", "contains": "SECRET", "check": 'test -z "$(git status -s -uno)"'}
    Path("cases.jsonl").write_text(f"{json.dumps(case)}\n" * 2)
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@a commit -qm one"
    subprocess.run(commit, shell=True, check=True)
    steps = call("search_files", pattern="SECRET"), call("shell", command="cat *; true")
    model = ScriptedModel(steps[0], last_result, steps[1], last_result)
    agent = Agent("a", model, tools=["files", "shell"])
    done = await evaluate(agent, "cases.jsonl", journal="journal")
    assert [[one.key for one in r.mismatches] for r in done.results] == [["contains"]] * 2
    assert "broken" in done.results[1].output


async def test_a_shell_without_a_sandbox_does_not_run(project):
    model = ScriptedModel(call("shell", command=f"touch {project}/made"))
    agent = Agent("a", model, tools=["shell"], sandbox="direct", allow=["shell"])
    assert "--allow shell" in got(await evaluate(agent, YES[:1]))[0]
    assert not (project / "made").exists()


@pytest.mark.slow
async def test_each_case_works_in_a_fresh_copy_which_its_check_sees(project, tmp_path, home):
    (mount := tmp_path / "mount").mkdir()
    (project / "link").symlink_to(project / "code")
    (project / "folder").mkdir()
    (project / "folder/kept").write_text("kept")
    before = tree(project)
    spoil = (
        f"echo fixed > code; echo x > link; echo x > {project}/code; echo x > {mount}/made; "
        f"rm -r folder; ln -s {project} folder; mkdir -p new/deep; chmod 0 new"
    )
    model = ScriptedModel(call("shell", command=spoil), "Done", "Nothing", "Nothing")
    agent = Agent("a", model, tools=["shell"], workspace=Workspace(write=[mount]))
    checks = [
        "grep fixed code && grep -x Done",
        "grep broken code && grep kept folder/kept && test ! -L folder -a ! -e new",
        "cat code; exit 3",
    ]
    done = await evaluate(agent, [{"prompt": "Fix it", "check": check} for check in checks])
    assert (done.passed, got(done)) == (2, ["exit code 3\nbroken"])
    assert (tree(project), tree(mount)) == (before, {})
    assert model.requests[0].messages == model.requests[2].messages
    assert [path for path in (home / "evals").iterdir() if path.is_dir()] == []


@pytest.mark.slow
async def test_the_copy_keeps_the_workspaces_rules_and_its_python(project):
    for name in (".env", "private.txt"):
        (project / name).write_text("KEY=hidden")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    [packages] = project.glob(".venv/lib/*/site-packages")
    (packages / "installed.py").write_text("print('imported')")
    with (project / "weights").open("wb") as file:
        file.truncate(100 << 20)
    command = "cat .env private.txt; echo x > code; cat code; python -m installed; wc -c weights"
    model = ScriptedModel(call("shell", command=f"{command}; echo > weights; true"), last_result)
    workspace = Workspace(protected=["code"], hide=["private.txt"])
    wanted = {"prompt": "?", "contains": ["broken", "imported", f"{100 << 20} weights"]}
    done = await evaluate(Agent("a", model, tools=["shell"], workspace=workspace), [wanted])
    assert got(done) == []
    assert "hidden\n" not in done.results[0].output and "KEY" not in done.results[0].output
    assert (project / "weights").stat().st_size == 100 << 20


@pytest.mark.parametrize("tools", [[], ["files"]])
async def test_notes_and_sub_agents_work_on_copies_too(project, tools):
    (project / "notes").mkdir()
    (project / "notes/old.md").write_text("The oven is old.")
    before = tree(project)
    writes = call("write_file", path="code", content="fixed")
    helper = Agent("helper", ScriptedModel(writes, last_result), tools=["files"])
    steps = [call("remember", title="new", text="The oven is new."), call("helper", task="Fix")]
    model = ScriptedModel(steps, last_result, call("recall", query="oven"), last_result)
    agent = Agent("a", model, tools=[helper, *tools], memory="notes")
    cases = [{"prompt": "?", "contains": "wrote"}, {"prompt": "?", "contains": "is old."}]
    done = await evaluate(agent, cases)
    assert (got(done), tree(project)) == ([], before)
    assert "new" not in done.results[1].output


@pytest.mark.slow
async def test_a_team_checks_its_tasks_in_the_copy_and_leaves_nothing(project, home):
    (project / "spec").write_text("kept")
    writes = [call("write_file", path=path, content="fixed") for path in ("code", "spec")]
    model = ScriptedModel(writes, "Done")
    mode = Ralph([TeamTask("fix", check="grep fixed code")], protected=[str(project / "spec")])
    team = Team("t", [Agent("a", model, tools=["files"])], mode=mode)
    done = await evaluate(team, [{"prompt": "Go", "check": "grep fixed code && grep kept spec"}])
    assert (done.passed, (project / "code").read_text()) == (1, "broken\n")
    assert [*(home / "checkpoints").iterdir()] == []
    with pytest.raises(InputError, match="case 1 has `calls`, and so may execute nothing"):
        await evaluate(team, [{"prompt": "Go", "calls": []}])


async def test_a_workspace_that_holds_the_home_folder_is_not_copied(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project))
    with pytest.raises(InputError, match="holds your home folder"):
        await evaluate(Agent("a", ScriptedModel(), tools=["files"]), YES)


async def test_a_team_can_read_a_case_in_parts_and_an_agent_is_refused_at_once():
    text = "\n\n".join(words(250, seed) for seed in range(2))
    cases = [YES[0], Case(prompt="?", files=[Attachment("f", text)], in_parts=True, contains="two")]
    agent = Agent("a", ScriptedModel("one", "two", context=700), max_tokens=50)
    with pytest.raises(InputError, match=r"case 2: .* are for teams"):
        await evaluate(agent, cases)
    assert (await evaluate(Team("t", [agent]), cases[1:])).passed == 1


async def test_a_run_without_an_answer_fails_with_its_reason():
    agent = Agent("a", ScriptedModel("", "", "", context=300))
    cases = [{"prompt": "?", "matches": "^$"}, {"prompt": "word " * 400, "calls": []}]
    empty, long = got(await evaluate(agent, cases))
    assert empty == "failed: after 3 attempts, the model's last reply was empty"
    assert long.startswith("rejected: the prompt is")


@pytest.mark.parametrize("in_a_team", [False, True])
async def test_an_outage_fails_no_case_and_the_journal_goes_on(tmp_path, in_a_team):
    def runnable(*steps, instructions=""):
        agent = Agent("a", ScriptedModel(*steps), instructions=instructions)
        other = Agent("b", ScriptedModel(*"bbb"))
        return Team("t", [agent, other]) if in_a_team else agent

    journal = tmp_path / "results"
    cases = [{"prompt": f"Question {n}", "contains": "yes"} for n in range(3)]
    with pytest.raises(ProviderError, match="down"):
        await evaluate(runnable("yes", "no", ProviderError("down")), cases, journal=journal)
    os.truncate(journal, journal.stat().st_size - 5)  # as a crash in a write would
    done = await evaluate(runnable("yes", "yes"), cases, journal=journal)
    assert (done.passed, done.resumed) == (3, 1)
    assert (await evaluate(runnable(), cases, journal=journal)).results == done.results

    cases[1]["files"] = [Attachment("f", "new")]
    assert (await evaluate(runnable("no"), cases, journal=journal)).resumed == 2
    assert (await evaluate(runnable(*"nnn", instructions="Hm"), cases, journal=journal)).passed == 0


async def test_a_team_with_a_mode_of_its_own_goes_on_until_the_mode_is_changed(tmp_path):
    class Ask(TeamMode):
        def __init__(self, instruction):
            self.instruction = instruction

        def play(self, members, rounds):
            [answer] = yield TeamStep(["a"], instruction=self.instruction)
            return TeamEnding(answer)

    teams = [Team("t", [Agent("a", ScriptedModel("yes"))], mode=Ask(one)) for one in "xxy"]
    runs = [await evaluate(team, YES[:1], journal=tmp_path / "results") for team in teams]
    assert [run.resumed for run in runs] == [0, 1, 0]


async def test_a_file_that_is_no_journal_is_left_alone(project):
    with pytest.raises(InputError, match="not the journal of an evaluation"):
        await evaluate(Agent("a", ScriptedModel()), YES, journal="code")
    assert Path("code").read_text() == "broken\n"


async def test_cases_share_the_cache(any_model, project):
    async with ModelHost(any_model, slots=1, context=8192) as host:
        agent = Agent("a", host, instructions=words(300), max_tokens=2)
        document = Attachment("f", words(300, 1))
        done = await evaluate(agent, [case | {"files": [document]} for case in YES])
    first, *rest = (result.usage.evaluated_tokens for result in done.results)
    assert first > 600 and max(rest) < 40
