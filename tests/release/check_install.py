"""Installs Hotseat as a user would, into a new venv outside the checkout, and tries it there.

It needs only the standard library. Without a source, it builds a wheel and checks that too.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import venv
import zipfile
from email import message_from_bytes
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 600  # seconds, for any one command

# The installed packages write the model, and say how to keep its replies to whole words.
WRITE_MODEL = """
import pathlib, runpy, sys
tiny = runpy.run_path(sys.argv[1])
tiny["write_model"](pathlib.Path("tiny.gguf"))
pathlib.Path("document.txt").write_text(tiny["words"](500))
print(tiny["WORDS_ONLY"], end="")
"""
SEARCH = """
from hotseat import Agent, ToolCall
from hotseat.testing import ScriptedModel
search = ToolCall("search_files", {"pattern": "^.teams"})
model = ScriptedModel(search, lambda request: request.messages[-1].content)
print(Agent("a", model, tools=["files"]).run_sync("Go").output)
"""
TEAM = """
[agents.first]
max_tokens = 4
logit_bias = {BIAS}
[agents.second]
max_tokens = 4
logit_bias = {BIAS}
[teams.pair]
agents = ["first", "second"]
"""
POSTGRES = 'store = "postgresql:///hotseat"\n'
NEEDS_AN_EXTRA = {
    "postgres": POSTGRES,
    "cluster": POSTGRES + 'cluster.temporal = "127.0.0.1:7233"',
    "providers": 'models.m = {provider = "google", name = "m", context = 1024}',
}
REFERENCE = re.compile(r'(?:href=|src=|from |import )"((?:console|\.\.?)/[^"]+)"')


class Installation:
    """A venv with an empty project and home, and none of this shell's Python or Hotseat."""

    def __init__(self, folder):
        venv.create(folder / "venv", with_pip=True)
        self.programs = folder / "venv/bin"
        self.project = folder / "project"
        self.project.mkdir()
        ours = ("PYTHON", "VIRTUAL_ENV", "HOTSEAT_")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        self.environment["HOTSEAT_HOME"] = str(folder / "home")

    def start(self, program, *arguments, **options):
        return subprocess.Popen(
            [self.programs / program, *arguments],
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, *command, exits=0):
        """Its stdout and its stderr."""
        with self.start(*command, stderr=subprocess.PIPE) as process:
            try:
                out, err = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        assert process.returncode == exits, f"{command}: exit {process.returncode}\n{out}{err}"
        return out, err

    def install(self, requirement):
        self.run("pip", "install", "--constraint", ROOT / "requirements.lock", requirement)


def build_wheel(folder):
    """It is built from the sdist, so what that lacks is missed too."""
    builder = Installation(folder)
    builder.install("build")
    builder.run("python", "-m", "build", "--outdir", folder, ROOT)
    [wheel], [_] = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return wheel


def check_wheel(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        [record] = (name for name in names if name.endswith(".dist-info/METADATA"))
        metadata = message_from_bytes(archive.read(record))
    source = ROOT / "src"
    files = (path for path in (source / "hotseat").rglob("*") if path.is_file())
    wanted = {path.relative_to(source).as_posix() for path in files if path.suffix != ".pyc"}
    packed = {name for name in names if ".dist-info/" not in name}
    assert packed == wanted, f"the wheel and src/ differ in {sorted(packed ^ wanted)}"
    assert record.replace("METADATA", "licenses/LICENSE") in names, "the wheel has no licence"
    for field in ("Summary", "License-Expression", "Requires-Python", "Description-Content-Type"):
        assert metadata[field], f"the metadata has no {field}"
    assert metadata.get_payload().startswith("# Hotseat"), "the description is not the README"
    assert NEEDS_AN_EXTRA.keys() <= set(metadata.get_all("Provides-Extra"))
    direct = [one for one in metadata.get_all("Requires-Dist") if "@" in one]
    assert not direct, f"an index refuses requirements by URL: {direct}"


def check_init(installed):
    bias, _ = installed.run("python", "-c", WRITE_MODEL, ROOT / "tests/support/tiny.py")
    installed.run("hotseat", "init", "--model", "tiny.gguf")
    installed.run("hotseat", "init", "--prompts")
    assert (installed.project / "prompts/native.md").read_text()
    with (installed.project / "hotseat.toml").open("a") as file:
        file.write(TEAM.replace("BIAS", bias))


def check_team(installed):
    asked = "run", "-a", "pair", "--file", "document.txt", "--json", "Review it."
    out, _ = installed.run("hotseat", *asked, exits=4)  # each reply reaches its `max_tokens`
    *events, end = map(json.loads, out.splitlines())
    answers = {e["speaker"]: len(e["text"].split()) for e in events if e["type"] == "answer_given"}
    assert answers == {"first": 4, "second": 4}, answers
    assert end["usage"]["cached_tokens"] >= 500, f"the document was read twice: {end['usage']}"


def check_search(installed):
    out, _ = installed.run("python", "-c", SEARCH)
    assert ": [teams.pair]" in out, f"the file tools or their ripgrep do not work: {out}"


def check_stop(installed):
    _, err = installed.run("hotseat", "stop")
    assert "Unloaded tiny.gguf" in err, f"the command left no model loaded: {err}"


def check_server(installed):
    with installed.start("hotseat", "serve", "--port", "0") as server:
        try:
            url = server.stdout.readline().removeprefix("Serving at ").strip()
            assert url, "the server did not start"
            served = fetch_console(f"{url}/")
        finally:
            server.terminate()
            code = server.wait(PATIENCE)
    assert code == 0, f"the server stopped with exit {code}"
    [console] = installed.programs.parent.glob("lib/*/site-packages/hotseat/server/console")
    shipped = {path for path in console.rglob("*") if path.is_file()}
    notes = {console / "vendor/README.md", console / "vendor/LICENSES.txt"}
    assert notes <= shipped and len(served) == len(shipped - notes), sorted(served)


def fetch_console(page):
    """The addresses of the page and of all that it leads to. One that is not served raises."""
    opener, fetched, wanted = build_opener(ProxyHandler({})), set(), {page}
    while wanted:
        fetched.add(address := wanted.pop())
        with opener.open(address, timeout=PATIENCE) as response:
            text = response.read().decode()
        wanted |= {urljoin(address, path) for path in REFERENCE.findall(text)} - fetched
    return fetched


def check_missing_extras(installed):
    for extra, text in NEEDS_AN_EXTRA.items():
        (installed.project / "extra.toml").write_text(text)
        _, err = installed.run("hotseat", "run", "--config", "extra.toml", "Hello", exits=2)
        remedy = f"-m pip install 'hotseat[{extra}]'"  # which needs no clone
        assert remedy in err, f"without the extra {extra}: {err}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="what pip is to install, such as a git URL")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave it all")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        if not (source := options.source):
            check_wheel(source := build_wheel(folder / "build"))
        installed = Installation(folder)
        installed.install(source)
        checks = check_init, check_team, check_search, check_stop, check_server
        for check in (*checks, check_missing_extras):
            check(installed)
            print(f"{check.__name__}: ok", flush=True)


if __name__ == "__main__":
    main()
