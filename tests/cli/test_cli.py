"""The real command, in a process of its own, on the real engine."""

import json
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pexpect
import pytest

from hotseat import FinishReason, TextDelta
from hotseat.cli.ui.presenter import EXIT_CODES
from hotseat.cli.ui.progress import ProgressBar
from hotseat.cli.ui.render import EventRenderer
from tests.support import tiny
from tests.support.command import COMMAND, events, hotseat
from tests.support.pdf import write_pdf
from tests.support.tiny import words

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/review"
HELP = """
import sys
before = set(sys.modules)
from hotseat.cli.main import main
main()
print(*sys.modules.keys() - before, file=sys.stderr)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def configured(tmp_path):
    tiny.write_model(tmp_path / "tiny.gguf", context=100_000)
    bias = ", ".join(f"{token} = 100" for token in tiny.IN_WORDS["logit_bias"])
    in_words = f"temperature = 0\nlogit_bias = {{{bias}}}"
    Path("hotseat.toml").write_text(f"""
        [models.tiny]
        source = "tiny.gguf"
        context = 100_000
        [agents.a]
        max_tokens = 5
        {in_words}
        [agents.b]
        max_tokens = 7
        {in_words}
        [agents.endless]
        {in_words}
        [teams.both]
        agents = ["b", "a"]
    """)
    Path("doc.txt").write_text(words(1000))


def test_with_no_configuration_the_answer_goes_to_stdout_and_the_rest_to_stderr(smol):
    done = hotseat("run", "--model", smol, stdin="Say hello.\n")
    assert done.returncode == 0
    assert done.stdout.strip()
    assert "CPU: 0 of 30 layers offloaded, 2 slots of 8,192 tokens" in done.stderr
    assert "first use" in done.stderr
    assert "tokens" not in done.stdout


def test_a_team_prints_in_member_order_with_a_table_and_is_warm_next_time(configured):
    done = hotseat("run", "-a", "both", "--file", "doc.txt", "--stats", "Review")
    heading_b, said_b, heading_a, said_a = filter(None, done.stdout.splitlines())
    assert (heading_b, heading_a) == ("## b", "## a")
    assert (len(said_b.split()), len(said_a.split())) == (7, 5)
    assert done.returncode == 4
    for shown in ("Reading the prompt", "Cut short", "first token", " ram ", "first use"):
        assert shown in done.stderr
    assert "from disk" in hotseat("run", "-a", "a", "--file", "doc.txt", "Another").stderr


def test_json_events_have_the_fixed_fields(configured):
    stream = events(hotseat("run", "-a", "both", "--file", "doc.txt", "--json", "Review"))
    assert [event["seq"] for event in stream] == list(range(len(stream)))
    assert all({"type", "run_id", "agent"} <= event.keys() for event in stream)
    calls = [event for event in stream if event["type"] == "model_finished"]
    assert {(c["cache"]["source"], c["cache"]["miss_reason"]) for c in calls} == {
        ("none", "first_use"),
        ("ram", None),
    }
    last = stream[-1]
    assert (last["type"], last["agent"], last["finish_reason"]) == (
        "run_finished",
        "both",
        "length",
    )
    assert last["session_id"]
    assert last["output"].startswith("## b")
    assert "parent_run_id" not in last
    for count in ("input_tokens", "cached_tokens", "output_tokens", "evaluated_tokens"):
        assert last["usage"][count] == sum(call["usage"][count] for call in calls) > 0


def test_piped_input_and_a_pdf_are_both_attached(configured):
    write_pdf(Path("doc.pdf"), [words(200)])
    done = hotseat("run", "-a", "a", "--json", "-f", "doc.pdf", "Why?", stdin=words(300))
    assert 500 < events(done)[-1]["usage"]["input_tokens"] < 620


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "nothing to ask"),
        (["run", "-a", "both", "-f", "huge.txt", "Hi"], "tokens and the window 100,000"),
        (["run", "-f", "absent.txt", "Hi"], "cannot read absent.txt"),
        (["run", "-f", "tiny.gguf", "Hi"], "is binary"),
        (["run", "-a", "bothe", "Hi"], "did you mean `both`"),
        (["run", "--model", "doc.txt", "Hi"], "not a GGUF file"),
        (["run", "--model", "smoll", "Hi"], "did you mean `smol`"),
        (["run", "--model", "", "Hi"], "--model needs a name"),
        (["run", "--config", "absent.toml", "Hi"], "cannot read absent.toml"),
        (["run", "--config", "typo.toml", "Hi"], "typo.toml: unknown key `modle`"),
        (["run", "--frobnicate", "Hi"], "--frobnicate"),
        (["run", "what", "is", "this"], "quote a prompt"),
        (["run", "-f", "doc.txt", "huge.txt"], "its own -f"),
        (["init", "--model", "smoll"], "did you mean `smol`"),
        (["pull", "acme/tiny"], "write hf:acme/tiny"),
        (["pull", "hf:nothing"], "hf:OWNER/REPO"),
        (["models", "remove", "smol"], "has not been pulled"),
        (["init"], "already here"),
        (["rnu"], "Did you mean 'run'"),
        (["run", "--rounds", "0", "Hi"], "--rounds"),
        (["run", "--rounds", "x", "Hi"], "not a valid whole number"),
        (["run", "--session", "--json", "Hi"], "--json is the next flag"),
        (["run", "-f", "~nobody-at-all/a.txt", "Hi"], "cannot read ~nobody-at-all/a.txt"),
        (["run", "--model", "~nobody-at-all/a.gguf", "Hi"], "~nobody-at-all/a.gguf"),
        (["run", "-"], "nothing to ask"),
        (["run", "-f", "-"], "nothing to ask"),
        (["init", "--prompts", "--model", "smol"], "takes no --model"),
        (["help", "rnu"], "Did you mean 'run'"),
        (["sessions", "show"], "Missing argument 'ID'. See `hotseat sessions show --help`"),
        (["sessions", "show", "--", "-s"], "no session `-s`"),
    ],
)
def test_bad_input_gets_one_message_and_exit_code_2(configured, arguments, message):
    Path("huge.txt").write_text(words(110_000))
    Path("typo.toml").write_text('modle = "smol"')
    done = hotseat(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count(message)) == (2, "", 1)


def test_ctrl_c_ends_the_run_saves_its_kv_and_exits_130(configured):
    command = [*COMMAND, "run", "-a", "endless", "--json", "-f", "doc.txt", "Go"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        while json.loads(process.stdout.readline())["type"] != "text_delta":
            pass
        process.send_signal(signal.SIGINT)
        last = json.loads(process.stdout.readlines()[-1])
    assert (process.returncode, last["type"], last["finish_reason"]) == (
        130,
        "run_finished",
        "aborted",
    )
    assert "endless (shared" in hotseat("cache").stdout
    assert "Deleted 2 entries" in hotseat("cache", "clear").stderr
    assert "0 entries" in hotseat("cache").stderr


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_reader_that_leaves_ends_the_run_with_no_traceback(configured, flags):
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    command = [*COMMAND, "run", "-a", "endless", *flags, "Go"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **pipes) as process:
        (process.stdout if flags else process.stderr).read(1)
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 1


def test_a_chat_in_a_terminal(configured, monkeypatch):
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    monkeypatch.setenv("TERM", "xterm")
    Path("long.txt").write_text(words(12_000))
    with pexpect.spawn(sys.executable, ["-m", "hotseat", "chat", "-a", "a"], timeout=90) as chat:
        for line, *shown in [
            ("/file absent.txt", "cannot read absent.txt"),
            ("/file long.txt", "goes with your next message"),
            ("first", r"Reading the prompt.*[\d,]+ of 12,0\d\d tokens", "first use"),
            ("second", r"reused 12,0\d\d from slot"),
            ("/new",),
            ("third", r"Read \d\d tokens, reused 0"),
        ]:
            chat.expect_exact("\x1b[?2004h")  # the line editor has started
            chat.sendline(line)
            for pattern in shown:
                chat.expect(pattern)
        chat.expect_exact("\x1b[?2004h")
        chat.sendeof()
        chat.expect(pexpect.EOF)
    assert chat.exitstatus == 0


def test_a_piped_chat_takes_a_line_a_turn(configured):
    done = hotseat("chat", "-a", "a", stdin="\ufeffone\r\n\r\ntwo\r\n/exit\r\nthree\r\n")
    assert len(done.stdout.splitlines()) == 2
    assert "from slot" in done.stderr


def test_the_starter_configuration_runs_and_model_overrides_it(smol, dense):
    assert hotseat("init").returncode == 0
    Path("hotseat.toml").write_text(Path("hotseat.toml").read_text().replace("1024", "3"))
    stream = events(hotseat("run", "-a", "pitch", "--model", smol, "--json", "A slogan"))
    speakers = [event["agent"] for event in stream if event["type"] == "model_finished"]
    assert speakers == ["writer", "critic"] * 2


def test_the_demo_reads_its_document_once(smol):
    Path("short.toml").write_text((EXAMPLE / "hotseat.toml").read_text().replace("300", "2"))
    shutil.copy(EXAMPLE / "findings.json", ".")
    options = ["--config", "short.toml", "--model", smol, "--file", EXAMPLE / "agreement.md"]
    usage = events(hotseat("run", "-a", "review", *options, "--json", "Review"))[-1]["usage"]
    assert usage["evaluated_tokens"] < 1500 < 6000 < usage["input_tokens"]


def test_pull_list_and_remove(hub, dense, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    failed = hotseat("run", "Hi")
    assert (failed.returncode, "--model smol" in failed.stderr) == (1, True)

    hub.repos["acme/tiny"] = {"tiny.gguf": dense.read_bytes()}
    pulled = hotseat("pull", "hf:acme/tiny")
    assert "Downloading tiny.gguf" in pulled.stderr
    assert Path(pulled.stdout.strip()).read_bytes() == dense.read_bytes()
    assert "hf:acme/tiny" in hotseat("models").stdout
    assert hotseat("models", "remove", "hf:acme/tiny").returncode == 0
    assert "hf:acme/tiny" not in hotseat("models").stdout


def test_bench_reads_less_than_stock_and_leaves_the_cache_alone(dense, home):
    rows = {row["work"]: row for row in events(hotseat("bench", "--model", dense, "--json"))}
    ratios = [
        r["stock"]["evaluated_tokens"] / r["hotseat"]["evaluated_tokens"] for r in rows.values()
    ]
    parallel, hand_ordered, private, shared, attached, restart, resident = ratios
    assert min(parallel, shared) > 2
    assert private > 1.2
    assert min(attached, restart) > 5
    assert hand_ordered == pytest.approx(1, abs=0.1)
    assert resident == pytest.approx(1, abs=0.1)
    assert not list(home.rglob("*.meta"))


def test_a_models_text_cannot_drive_the_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    EventRenderer(ProgressBar()).show(TextDelta("a\x1b]0;title\x07b\r\x9b2J\tc\n"))
    assert capsys.readouterr().out == "a]0;titleb2J\tc\n"


def test_every_finish_reason_has_an_exit_code():
    assert EXIT_CODES.keys() == set(FinishReason)


@pytest.mark.parametrize(
    ("command", "more"), [("", set()), ("run", {"rich"}), ("sessions show", {"rich"})]
)
def test_help_imports_nothing_heavy(command, more):
    done = subprocess.run(
        [sys.executable, "-c", HELP, *command.split(), "--help"], capture_output=True, text=True
    )
    imported = set(done.stderr.split())
    packages = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert f"Usage: hotseat {command}" in done.stdout
    assert "...\n" not in done.stdout.partition("Commands:")[2]  # no summary is cut short
    assert packages == {"click", "hotseat", *more}
    assert not imported & {"asyncio", "importlib.metadata"}


def test_the_version_is_the_packages():
    assert hotseat("--version").stdout.strip() == version("hotseat")
