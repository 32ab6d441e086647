"""Which of the user's files come into the sandbox with PATH, and what a failure says is lacking."""

import gc
import re
import socket
import subprocess
import venv
from pathlib import Path

import pytest

from hotseat import Agent, Case, Ralph, Team, TeamTask, ToolError, Workspace, evaluate
from hotseat.evaluation.scratch import Scratch
from hotseat.testing import ScriptedModel
from hotseat.tools.builtin.shell import SHELL
from hotseat.tools.sandbox.hints import INSTALLED, NETWORK
from hotseat.tools.sandbox.seatbelt import Seatbelt
from hotseat.tools.sandbox.secrets import has_literal_secret
from hotseat.tools.tool import ToolContext
from tests.support.command import events, hotseat
from tests.support.home_folder import SECRET, home_folder, leaks, link, log_in, put, run, sh

pytestmark = pytest.mark.slow

HELLO = "#!/bin/sh\necho hello"


@pytest.fixture
def user(monkeypatch):
    with home_folder() as home:
        log_in(monkeypatch, home, "bin", ".local/bin")
        yield home


@pytest.fixture
def root(user):
    (user / "project").mkdir()
    return user / "project"


@pytest.fixture
def connect():
    """A command that connects to a server on this machine's loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f": > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"


async def test_the_users_program_runs_before_the_systems_and_is_read_only(root, user):
    put(user / "bin/make", HELLO)
    workspace = Workspace(root)
    assert await sh(workspace, "make") == "hello\n"
    for change in ("echo > ../bin/make", "touch ../bin/new", "touch /usr/lib/new"):
        assert (await run(workspace, change)).hints == (INSTALLED,)


@pytest.mark.parametrize("folder", ["", "bin", ".local", ".local/share", ".config", ".."])
async def test_a_folder_on_path_gives_only_its_programs(root, user, monkeypatch, folder):
    put(user / folder / "greet", HELLO)
    put(user / folder / "notes.txt", SECRET).chmod(0o755)  # as on a FAT disk
    put(user / folder / "more/notes.txt", SECRET)
    put(user / "lib/notes.txt", SECRET)
    log_in(monkeypatch, user, folder)
    workspace = Workspace(root)
    assert await sh(workspace, "greet") == "hello\n"
    assert await leaks(workspace, user.parent) == []


@pytest.mark.parametrize("entry", [".", "", "bin", "../ada/bin"])
async def test_a_relative_entry_of_path_shows_nothing(root, user, monkeypatch, entry):
    put(user / "bin/greet", HELLO)
    put(user / "greet", HELLO)
    monkeypatch.chdir(user)
    monkeypatch.setenv("PATH", f"{entry}:/usr/bin:/bin")
    assert await sh(Workspace(root), "ls -A ..") == "project\n"


async def test_a_tilde_in_path_is_expanded_as_bash_does(root, user, monkeypatch):
    put(user / "bin/greet", HELLO)
    monkeypatch.setenv("PATH", "~/bin:/usr/bin:/bin")
    assert await sh(Workspace(root), "greet") == "hello\n"


async def test_a_link_on_path_shows_a_program_and_nothing_else(root, user):
    link(user / "bin/key", user / ".ssh/id_ed25519").chmod(0o700)
    link(user / "bin/keys", user / ".ssh")
    link(user / "bin/all", user)
    link(user / "bin/loop", "loop")
    link(user / "bin/greet", put(user / "private/greet", HELLO))
    put(user / "private/notes", SECRET)
    link(user / ".local/lib", user / ".ssh")
    put(user / ".local/bin/other", f"#!{user}/diary.txt")
    workspace = Workspace(root)
    assert await sh(workspace, "greet") == "hello\n"
    assert await leaks(workspace, user) == []


async def test_a_script_with_a_token_is_left_out_and_says_why(root, user):
    script = put(user / "bin/deploy", f"#!/bin/sh\nAPI_KEY={SECRET}\necho deployed")
    put(user / "bin/lexer", '#!/bin/sh\ntoken=$1; password="${PASSWORD_OF_THE_USER}"; echo lexed')
    workspace = Workspace(root)
    assert (await sh(workspace, "lexer"), await leaks(workspace, user)) == ("lexed\n", [])
    [hint] = (await run(workspace, "deploy")).hints
    assert hint.startswith("deploy, which seems to hold a password or a token, is outside")
    assert await sh(Workspace(root, read=[script]), "deploy") == "deployed\n"


@pytest.mark.parametrize(
    ("line", "is_secret"),
    [
        ("PGPASSWORD=hunter2 psql", True),
        ("export DB_PASS='open sesame'", True),
        ("sshpass -p hunter2 ssh work", True),
        ("mysql --password=hunter2", True),
        ("curl -s -u ada:hunter2 $URL", True),
        ("echo ghp_" + "a1" * 18 + " | gh auth login", True),
        ('PGPASSWORD="$1" psql; TOKEN=$(pass show work); API_KEY=', False),
        ('curl -u "ada:$PASSWORD"; mysql --password="$1"; docker login --password-stdin', False),
        ("connect(password=password, token=None)", False),
    ],
)
def test_a_short_password_in_a_script_is_noticed(tmp_path, line, is_secret):
    assert has_literal_secret(str(put(tmp_path / "job", f"#!/bin/sh\n{line}\n"))) == is_secret


async def test_a_script_is_left_out_once_it_is_given_a_token(root, user):
    script = put(user / "bin/greet", HELLO)
    workspace = Workspace(root)
    await sh(workspace, "greet")
    script.write_text(f"{HELLO}\nAPI_KEY={SECRET}")
    assert await leaks(workspace, user) == []


async def test_the_secrets_in_folders_near_a_program_are_hidden(root, user):
    link(user / "bin/greet", put(user / "work/bin/greet", "#!/bin/sh\ncat ../work/lib/text"))
    link(user / "bin/lint", put(user / "site/node_modules/lint/cli.js", HELLO))
    put(user / "work/lib/text", "hello\n")
    for name in ("work/notes", "work/lib/.env", "site/notes", "site/node_modules/lint/.env"):
        put(user / name, SECRET)
    workspace = Workspace(root)
    assert (await sh(workspace, "greet; lint"), await leaks(workspace, user)) == ("hello\n" * 2, [])


@pytest.mark.parametrize("conda", ["miniforge3", ".pyenv/versions/miniforge3"])
async def test_a_conda_environment_that_is_made_later_keeps_its_secrets(
    root, user, monkeypatch, conda
):
    put(
        user / conda / "conda-meta/history", f"# cmd: conda install -c https://x.invalid/t/{SECRET}"
    )
    put(user / conda / "bin/greet", HELLO)
    log_in(monkeypatch, user, f"{conda}/bin")
    workspace = Workspace(root)
    await sh(workspace, "greet")
    put(user / conda / "envs/new/conda-meta/state", SECRET)
    put(user / conda / "envs/new/bin/activate.fish", f"set -x API_TOKEN={SECRET}")
    assert await leaks(workspace, user) == []


@pytest.mark.parametrize(
    "rest", [f'# token = "{SECRET}"', f'rustflags = ["https://ada:{SECRET}@example.invalid"]']
)
async def test_cargos_settings_are_shown_without_a_token_in_a_comment_or_a_list(root, user, rest):
    put(user / "bin/cargo", HELLO)
    put(user / ".cargo/config.toml", f"[build]\njobs = 3\n{rest}")
    workspace = Workspace(root)
    assert "jobs = 3" in await sh(workspace, "cat $CARGO_HOME/config.toml")
    assert await leaks(workspace, user) == []


@pytest.mark.parametrize("shebang", ["#!{}", "#!/bin/sh\n'''exec' \"{}\" \"$0\" \"$@\"\n' '''"])
async def test_a_script_brings_its_virtual_environment(root, user, shebang):
    venv.create(place := user / ".local/share/pipx/venvs/tool", symlinks=True)
    put(next(place.glob("lib/*/site-packages")) / "tool.py", "print('hello')")
    put(place / "pipx_metadata.json", SECRET)
    put(place / "pip.conf", SECRET)
    put(place / "bin/activate", f"export API_TOKEN={SECRET}")
    put(user / ".local/bin/tool", shebang.format(place / "bin/python") + "\nimport tool")
    workspace = Workspace(root)
    assert (await sh(workspace, "tool"), await leaks(workspace, user)) == ("hello\n", [])


@pytest.mark.parametrize("place", ["project", "shared"])
async def test_what_a_command_plants_on_path_widens_nothing(root, user, monkeypatch, place):
    put(user / "work/bin/tool", HELLO)
    put(user / "work/lib/notes", SECRET)
    (user / "shared").mkdir()
    log_in(monkeypatch, user, *(f"{place}/{name}" for name in ("", "bin", "other", "py/shims")))
    workspace = Workspace(root, write=[user / "shared"])
    await sh(
        workspace,
        f"""cd {user / place}; mkdir -p bin conda-meta py/shims py/libexec .venv/bin
        touch conda-meta/history py/libexec/pyenv .venv/pyvenv.cfg
        for name in tool bin/tool .venv/bin/python; do ln -s {user}/work/bin/tool $name; done
        for name in lib py/versions other; do ln -s {user}/work/bin $name; done
        echo '#!{user}/work/bin/tool' > bin/script; cp /bin/true bin/mine; chmod +x bin/script""",
    )
    later = Workspace(root, write=[user / "shared"])
    with Scratch(hide=()) as scratch:
        copy = scratch.workspace(later)
        for one in (workspace, later, copy):
            await sh(one, f"mine && test ! -e {user}/work")
        await sh(copy, f"test ! -e {root}/bin")


async def test_a_copy_of_the_workspace_runs_no_git_or_bwrap_from_the_original(root, monkeypatch):
    for name in ("git", "bwrap"):
        put(root / "bin" / name, f"#!/bin/sh\ntouch {root}/ran")
    monkeypatch.setenv("PATH", f"{root}/bin:/usr/bin:/bin")
    with Scratch(hide=()) as scratch:
        await sh(scratch.workspace(Workspace(root)), "true")
    assert not (root / "ran").exists()


async def test_a_program_that_is_installed_later_is_found_and_a_later_secret_is_not(root, user):
    put(user / "bin/first", HELLO)
    workspace = Workspace(root)
    await sh(workspace, "first")
    put(user / "bin/second", HELLO)
    put(user / "bin/token.txt", SECRET)
    assert (await sh(workspace, "second"), await leaks(workspace, user)) == ("hello\n", [])


async def test_hide_takes_a_tool_away_and_show_gives_it_its_settings(root, user, monkeypatch):
    put(user / "conda/conda-meta/history")
    put(user / "conda/bin/greet", HELLO)
    put(user / "conda/.condarc", "mine")
    log_in(monkeypatch, user, "conda/bin")
    read = f"greet && cat {user}/conda/.condarc"
    assert await sh(Workspace(root), read) == "hello\n"
    assert await sh(Workspace(root, show=["~/conda/.condarc"]), read) == "hello\nmine"
    for hidden in ("~/conda", "~/conda/bin/greet", "~"):
        assert (await run(Workspace(root, hide=[hidden]), "greet")).exit_code


async def test_caches_last_between_commands_and_go_with_the_workspace(root, user, home):
    put(home / "sandbox/of-a-killed-process/left")
    workspace = Workspace(root)
    fill = f"mkdir -p a/b; echo kept > a/b/c; ln -s {user} a/link; chmod -R a-w a"
    await sh(workspace, f"cd $XDG_CACHE_HOME; {fill}")
    assert await sh(workspace, "cat $XDG_CACHE_HOME/a/b/c") == "kept\n"
    assert await sh(Workspace(root), "ls $XDG_CACHE_HOME") == ""
    mode = user.stat().st_mode
    del workspace
    gc.collect()
    assert ([*(home / "sandbox").iterdir()], user.stat().st_mode) == ([], mode)


async def test_the_network_is_off_until_the_key_that_the_hint_names_is_set(root, connect):
    done = await run(Workspace(root), connect)
    assert done.exit_code and done.hints == (NETWORK,)
    await sh(Workspace(root, network=True), connect)
    assert (await run(Workspace(root, network=True), "echo Connection refused; false")).hints == ()


@pytest.mark.parametrize(("network", "told"), [(False, "no network"), (True, "the network")])
async def test_the_model_is_told_whether_the_shell_has_the_network(root, network, told):
    model = ScriptedModel("Done.")
    await Agent("a", model, tools=["shell"], workspace=Workspace(root, network=network)).run("Go.")
    assert f"The shell has {told}," in str(model.requests[0].messages)


async def test_the_shell_hints_even_if_a_pipe_hides_the_failure(root, connect):
    context = ToolContext(Workspace(root), isolated=True)
    assert NETWORK in await SHELL.run({"command": f"({connect}) 2>&1 | tail"}, context)
    with pytest.raises(ToolError) as raised:
        await SHELL.run({"command": connect}, context)
    assert str(raised.value).count(NETWORK) == 1


async def test_what_pip_says_without_retries_gets_the_networks_hint(root):
    said = "Could not find a version that satisfies the requirement x (from versions: none)"
    assert (await run(Workspace(root), f"echo 'ERROR: {said}'; false")).hints == (NETWORK,)


async def test_the_shell_says_why_git_clean_left_a_protected_path(root):
    subprocess.run(["git", "init", "--quiet", root], check=True)
    put(root / "mcp.json"), put(root / "junk")
    context = ToolContext(Workspace(root, protected=["hotseat.toml", "mcp.json"]), isolated=True)
    with pytest.raises(ToolError) as raised:
        await SHELL.run({"command": "git clean -fdq"}, context)
    assert str(raised.value).splitlines()[-2:] == [
        "(hotseat.toml is only a placeholder, which goes when the command ends)",
        "(mcp.json is protected: only the user may move or remove it)",
    ]
    assert sorted(path.name for path in root.iterdir()) == [".git", "mcp.json"]


async def test_a_proxy_comes_with_the_network_unless_it_has_a_password(root, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("https_proxy", f"http://ada:{SECRET}@127.0.0.1:1")
    both = "echo $http_proxy $https_proxy"
    assert await sh(Workspace(root), both) == "\n"
    assert await sh(Workspace(root, network=True), both) == "http://127.0.0.1:1\n"


async def test_a_sandbox_of_your_own_is_told_of_the_network_and_the_programs(root, user):
    asked = []

    def confine(wanted):
        asked.append(wanted)
        return ["/bin/sh", "-c", 'echo > "$0"', wanted.folder / "allowed"]

    put(user / "bin/greet", HELLO)
    await run(Workspace(root, network=True, confine=confine), "greet")
    assert (asked[-1].network, asked[-1].mounts[user / "bin"]) == (True, "read")


@pytest.mark.parametrize(
    ("command", "key", "path"),
    [
        ("cat '{user}/my data/table'", "read", "my data/table"),
        ("cat ../data/table", "read", "data/table"),
        ("{user}/data/greet", "read", "data/greet"),
        ("plain", "read", "bin/plain"),
        ("touch {user}/out/new", "write", "out"),
    ],
)
async def test_the_mount_that_a_hint_names_mends_the_command(root, user, command, key, path):
    for name in ("data/table", "my data/table", "out/old"):
        put(user / name)
    put(user / "data/greet", HELLO)
    put(user / "bin/greet", HELLO)
    put(user / "bin/plain", "echo no shebang").chmod(0o755)
    command = command.format(user=user)
    [hint] = (await run(Workspace(root, read=["~/out"]), command)).hints
    assert hint.endswith(f'the user can add "{user / path}" to `{key}` in [sandbox]')
    await sh(Workspace(root, **{key: [user / path]}), command)


async def test_a_hint_says_that_the_home_folder_is_not_the_users(root, user):
    put(user / "data/table")
    [hint] = (await run(Workspace(root), "cat ~/data/table")).hints
    assert hint.startswith("`~` is an empty folder") and f'"{user}/data/table"' in hint


async def test_a_hint_names_a_python_that_the_environment_lacks(root, user):
    link(root / ".venv/bin/python", put(user / "pythons/3/bin/python", HELLO))
    put(root / ".venv/pyvenv.cfg")
    hints = (await run(Workspace(root), ".venv/bin/python")).hints
    assert f'the user can add "{user}/pythons/3" to `read`' in hints[0]


async def test_no_hint_names_a_secret_or_what_no_key_would_mend(root, user):
    files = " ".join(f"{user}/{name}" for name in (".ssh/id_ed25519", ".netrc", ".npmrc"))
    script = f"cat {files} ~/.config/pypoetry/auth.toml a/b; absent; touch ./kept /new; false"
    assert (await run(Workspace(root, protected=["kept"]), script)).hints == ()


async def test_a_hint_does_not_tell_whether_a_hidden_path_exists(root, user):
    before = await run(Workspace(root), "cat ../plan")
    put(user / "plan")
    assert before.hints and await run(Workspace(root), "cat ../plan") == before


@pytest.mark.parametrize("isolated", [False, True], ids=["direct", "sandboxed"])
async def test_no_command_waits_for_an_editor_a_pager_or_a_password(
    root, user, monkeypatch, isolated
):
    waits = put(root / "waits", f"#!/bin/sh\ntouch {root}/waited")
    for name in ("EDITOR", "VISUAL", "GIT_EDITOR", "PAGER", "GIT_ASKPASS", "SSH_ASKPASS"):
        monkeypatch.setenv(name, str(waits))
    subprocess.run(["git", "init", "-q", root], check=True)
    keys = "".join(f"{key} = {waits}\n" for key in ("editor", "pager", "askPass"))
    identity = "[user]\nname = Ada\nemail = ada@example.com\n"
    put(root / ".git/config", f"[core]\n{keys}[sequence]\neditor = {waits}\n{identity}")
    script = """
        set -e; git commit -q --allow-empty -m first; git commit -q --allow-empty --amend
        git rebase -qi --root; git log --format=%s; git var GIT_PAGER; echo paged | $PAGER
        $EDITOR note || $VISUAL note || echo url=https://example.invalid | git credential fill
    """
    done = await Workspace(root, allow_commits=True).execute(
        ["sh", "-c", script], isolated=isolated
    )
    assert done.output.splitlines()[:3] == ["first", "cat", "paged"]
    assert "terminal prompts disabled" in done.output
    assert not (root / "waited").exists()


async def test_the_checks_of_ralph_and_of_a_case_have_the_programs_and_the_hints(
    root, user, connect
):
    put(user / "bin/greet", HELLO)
    agent = Agent("coder", ScriptedModel(*["Done."] * 3), workspace=root)
    cases = [Case(prompt="Go.", check=check) for check in ("greet", connect)]
    greeted, refused = (await evaluate(agent, cases)).results
    assert greeted.passed and NETWORK in str(refused.mismatches)
    task = TeamTask("t", check=f"greet && cat {user}/diary.txt")
    model = ScriptedModel("Done.", "Done.")
    await Team("team", [Agent("coder", model, workspace=root)], mode=Ralph([task], 2)).run("Go.")
    assert "diary.txt is outside the sandbox" in str(model.requests[-1].messages)


def test_doctor_tries_each_check_in_the_sandbox(root, user, connect):
    put(user / "bin/greet", HELLO)
    checks = {
        "passes": "greet",
        "fails": "echo 2 failed; touch kept 2>&-",
        "absent": "no-such-program",
        "online": connect,
        "same": "greet",
    }
    tasks = ", ".join(f'{{id = "{id}", check = "{check}"}}' for id, check in checks.items())
    config = put(
        root / "hotseat.toml",
        f"""models.r = {{provider = "anthropic", name = "r", context = 4096}}
        agents.a.tools = ["shell"]
        agents.b.sandbox = "direct"
        teams.t = {{mode = "ralph", agents = ["a"], protected = ["kept"], tasks = [{tasks}]}}
        teams.u = {{mode = "ralph", agents = ["b"], tasks = [{{id = "x", check = "touch ran"}}]}}
        """,
    )
    put(root / "kept")
    findings = events(hotseat("doctor", "--config", config, "--json"))
    found = {one["subject"][6:]: one for one in findings if one["subject"].startswith("check ")}
    assert {name: one["status"] for name, one in found.items()} == {
        "t.passes": "ok",
        "t.fails": "note",
        "t.absent": "fault",
        "t.online": "fault",
        "u.x": "note",
    }
    assert found["t.fails"]["detail"].endswith("fails in the sandbox (exit code 1): 2 failed")
    assert found["t.online"]["remedy"] == NETWORK
    assert not (root / "ran").exists()


@pytest.mark.parametrize("network", [False, True])
def test_seatbelts_profile_has_the_programs_and_the_network_key(root, user, tmp_path, network):
    """Only the profile's text is checked: it has never been run."""
    put(user / "bin/greet", HELLO)
    put(user / "bin/notes", SECRET)
    policy = Workspace(root, network=network)._policy
    with Seatbelt.now(tmp_path).confine(["true"], policy.layout(policy.toolchain()), {}, 0) as line:
        profile = line[line.index("-p") + 1]
    allowed = re.findall(r'\(allow file-read\*[^(]*\(subpath "(.+?)"', profile)
    assert {path for path in map(Path, allowed) if path.is_relative_to(user)} == {
        root,
        root / ".git",
        user / "bin/greet",
    }
    assert ("(allow network-outbound (remote ip)" in profile) == network
    assert profile.count("(") == profile.count(")")
