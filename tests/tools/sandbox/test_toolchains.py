"""Real toolchains, laid out in a home folder as their installers do, under real bubblewrap.

`HOTSEAT_TOOLCHAINS` names a folder with two conda environments and some wheels, as `.ci/run` makes
it. rustup and pyenv are copied from this machine's.
"""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from hotseat import Workspace
from hotseat.evaluation.scratch import Scratch
from hotseat.tools.sandbox.hints import NETWORK
from tests.support.home_folder import SECRET, home_folder, leaks, link, log_in, put, run, sh

pytestmark = pytest.mark.slow

PROJECT = '[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.12"\n'
PYTEST = 'dependencies = ["pytest"]\n'


def outside(*command, cwd=None, **env):
    """Run a command as the user would, and return its output."""
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def copy(source, target):
    """Copy a file or a tree, with hard links if the two are on one file system."""
    target.parent.mkdir(parents=True, exist_ok=True)
    same_device = source.stat().st_dev == target.parent.stat().st_dev
    outside("cp", "-al" if same_device else "-a", source, target)
    return target


@contextmanager
def serving(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def tools():
    return Path(os.environ.get("HOTSEAT_TOOLCHAINS") or pytest.skip("set HOTSEAT_TOOLCHAINS"))


@pytest.fixture(scope="module")
def user():
    with home_folder() as home:
        yield home


@pytest.fixture
def root(user):
    return Path(tempfile.mkdtemp(dir=user, prefix="project-"))


@pytest.fixture(scope="module")
def uv_home(tools, user):
    """uv in ~/.local/bin, and a Python in the folder where it keeps those that it manages."""
    [wheel] = tools.glob("wheels/uv-*.whl")
    with zipfile.ZipFile(wheel) as files:
        [name] = [name for name in files.namelist() if name.endswith("scripts/uv")]
        put(uv := user / ".local/bin/uv").write_bytes(files.read(name))
    uv.chmod(0o755)
    key = "import platform as p; print(f'cpython-{p.python_version()}-linux-{p.machine()}-gnu')"
    python = user / ".local/share/uv/python" / outside(tools / "conda/bin/python", "-c", key)
    for part in ("bin", "lib"):
        copy(tools / "conda" / part, python / part)
    return user


@pytest.fixture
def uv(uv_home, tools, monkeypatch):
    """Runs uv as the user, with the wheels in place of an index."""
    log_in(monkeypatch, uv_home, ".local/bin")
    monkeypatch.setenv("UV_INDEX_PRIVATE_PASSWORD", SECRET)
    wheels = {"UV_FIND_LINKS": str(tools / "wheels"), "UV_PYTHON_PREFERENCE": "only-managed"}
    return partial(outside, "uv", UV_OFFLINE="1", **wheels)


def uv_package(uv, root):
    """A packaged project, which uv installs in its `.venv` as a path to `src`."""
    backend = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    linux = "[tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]\n"  # as the wheels are
    put(root / "pyproject.toml", PROJECT + PYTEST + backend + linux)
    put(root / "src/demo/__init__.py", "ANSWER = 42\n")
    put(root / "test_demo.py", "import demo\ndef test(): assert demo.ANSWER == 42\n")
    uv("sync", cwd=root)


async def test_uv_runs_pytest_on_a_python_that_it_manages(uv, root, user):
    uv_package(uv, root)
    workspace = Workspace(root)
    assert "1 passed" in await sh(workspace, "uv run pytest -q")
    prefix = await sh(workspace, "uv run python -c 'import sys; print(sys.base_prefix)'")
    assert prefix.startswith(f"{user}/.local/share/uv/python/cpython-3.12")
    assert await sh(workspace, f"ls {user}/.local/share/uv | grep -v tools") == "python\n"
    assert await leaks(workspace, user) == []


async def test_uv_tests_the_code_of_an_evaluations_copy(uv, root):
    uv_package(uv, root)
    with Scratch(hide=()) as scratch:
        workspace = scratch.workspace(Workspace(root))
        assert "1 passed" in await sh(workspace, "uv run pytest -q")
        put(workspace.root / "src/demo/__init__.py", "ANSWER = 0 # wrong\n")
        assert "assert 0 == 42" in (await run(workspace, "uv run pytest -q")).output


async def test_uv_installs_a_package_once_the_keys_in_its_hints_are_set(uv, root, tools):
    uv("venv", cwd=root)
    with serving(tools / "wheels") as url:
        install = f"uv pip install --no-index --find-links {url} iniconfig"
        assert NETWORK in (await run(Workspace(root), install)).hints
        [hint] = (await run(Workspace(root, network=True), install)).hints
        assert hint.endswith(f'add "{root}/.venv" to `write` in [sandbox]')
        await sh(Workspace(root, network=True, write=[".venv"]), install)
    await sh(Workspace(root), "python -c 'import iniconfig'")


async def test_poetry_runs_through_a_link_and_finds_its_environment_in_the_cache(uv, root, user):
    uv("tool", "install", "poetry")  # as pipx does: a link to a script in an environment of its own
    put(root / "pyproject.toml", f"{PROJECT}{PYTEST}[tool.poetry]\npackage-mode = false\n")
    put(root / "test_demo.py", "def test(): pass\n")
    outside("poetry", "env", "use", uv("python", "find", "3.12"), cwd=root)
    venv = outside("poetry", "env", "info", "--path", cwd=root)
    assert venv.startswith(f"{user}/.cache/pypoetry/virtualenvs/demo-")
    uv("pip", "install", "--python", venv, "pytest")
    put(Path(venv).with_name("another-AAAAAAAA-py3.12") / "notes", SECRET)
    workspace = Workspace(root)
    assert "1 passed" in await sh(workspace, "poetry run pytest -q")
    assert await leaks(workspace, user) == []


async def test_conda_runs_an_active_and_a_named_environment(tools, root, user, monkeypatch):
    base = copy(tools / "conda", user / "miniforge3")
    for script in (base / "bin/conda", base / "condabin/conda"):
        put(script, script.read_text().replace(str(tools / "conda"), str(base)))
    named = user / ".conda/envs/science"
    put(named / "conda-meta/history")
    put(named / "bin/simulate", "#!/bin/sh\necho simulated")
    put(named / "conda-meta/state", json.dumps({"env_vars": {"KEY": SECRET}}))
    put(named / "etc/conda/activate.d/mine.sh", f"export API_TOKEN={SECRET}")
    for name in (".condarc", "pip.conf", "pkgs/urls.txt", "condarc.d/work.yml"):
        put(base / name, f"# {SECRET}")
    log_in(monkeypatch, user, "miniforge3/bin", "miniforge3/condabin")
    monkeypatch.setenv("CONDA_PREFIX", str(base))
    workspace = Workspace(root)
    prefix = "python -c 'import ssl, sqlite3, sys; print(sys.prefix)'; echo $CONDA_PREFIX"
    assert (await sh(workspace, prefix)).split() == [str(base)] * 2
    assert "simulated" in await sh(workspace, "conda run -n science simulate")
    assert await leaks(workspace, user) == []


async def test_nvms_node_runs_in_place_of_the_systems(tools, root, user, monkeypatch):
    node = user / ".nvm/versions/node/v99.0.0"
    for part in ("bin/node", "bin/npm", "lib"):
        copy(tools / "languages" / part, node / part)
    put(node / "etc/npmrc", f"_authToken={SECRET}")
    log_in(monkeypatch, user, node / "bin")
    monkeypatch.setenv("NPM_TOKEN", SECRET)
    put(root / "package.json", '{"scripts": {"test": "node --test"}}')
    put(root / "a.test.js", "require('node:test')('ran on ' + process.execPath, () => {})")
    workspace = Workspace(root)
    assert f"ran on {node}/bin/node" in await sh(workspace, "npm test")
    with serving(root) as url:
        assert NETWORK in (await run(workspace, f"npm install --registry {url} absent")).hints
    assert await leaks(workspace, user) == []


async def test_go_builds_on_the_users_modules_with_a_cache_of_its_own(
    tools, root, user, tmp_path, monkeypatch
):
    for part in ("VERSION", "go.env", "bin", "lib", "pkg", "src"):
        copy(tools / "languages/go" / part, user / "sdk/go" / part)
    log_in(monkeypatch, user, "sdk/go/bin", "go/bin")
    module = "module example.com/answer\n"
    put(tmp_path / "example.com/answer/@v/v1.0.0.mod", module)
    put(tmp_path / "example.com/answer/@v/v1.0.0.info", '{"Version": "v1.0.0"}')
    with zipfile.ZipFile(tmp_path / "example.com/answer/@v/v1.0.0.zip", "w") as files:
        files.writestr("example.com/answer@v1.0.0/go.mod", module)
        files.writestr("example.com/answer@v1.0.0/a.go", "package answer\nconst Value = 42\n")
    put(root / "go.mod", "module demo\ngo 1.21\nrequire example.com/answer v1.0.0\n")
    test = "func TestValue(t *testing.T) { if answer.Value != 42 { t.Fail() } }"
    put(root / "a_test.go", f'package demo\nimport ("testing"; "example.com/answer")\n{test}\n')
    put(user / "go/src/private/main.go", SECRET)
    workspace = Workspace(root, timeout=600)  # it compiles much of its standard library
    assert NETWORK in (await run(workspace, "go mod download")).hints
    outside("go", "mod", "tidy", cwd=root, GOPROXY=tmp_path.as_uri(), GOSUMDB="off")
    users_cache = sorted((user / ".cache/go-build").rglob("*"))
    assert "ok" in await sh(workspace, "go test -vet=off -gcflags='all=-N -l' .")
    assert "(cached)" in await sh(workspace, "go test -vet=off -gcflags='all=-N -l' .")
    assert sorted((user / ".cache/go-build").rglob("*")) == users_cache
    assert await leaks(workspace, user) == []


def publish_crate(folder, url):
    """Lay out a sparse registry that has the crate `answer`."""
    files = {
        "Cargo.toml": b'[package]\nname = "answer"\nversion = "1.0.0"\nedition = "2021"\n',
        "src/lib.rs": b"pub const VALUE: u8 = 42;",
    }
    with tarfile.open(crate := put(folder / "answer/1.0.0/download"), "w:gz") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(f"answer-1.0.0/{name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    checksum = hashlib.sha256(crate.read_bytes()).hexdigest()
    listing = {"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    put(folder / "an/sw/answer", json.dumps(listing))
    put(folder / "config.json", json.dumps({"dl": url}))


async def test_rustups_cargo_builds_on_the_users_registry(root, user, tmp_path, monkeypatch):
    rustup = shutil.which("rustup") or pytest.skip("install rustup")
    sysroot = Path(outside("rustc", "--print", "sysroot"))
    for part in ("bin", "lib"):
        copy(sysroot / part, user / ".rustup/toolchains" / sysroot.name / part)
    put(user / ".rustup/settings.toml", f'version = "12"\ndefault_toolchain = "{sysroot.name}"\n')
    (user / ".rustup/update-hashes").mkdir()
    copy(Path(rustup).resolve(), user / ".cargo/bin/rustup")
    for proxy in ("cargo", "rustc", "rustdoc"):
        link(user / ".cargo/bin" / proxy, "rustup")
    log_in(monkeypatch, user, ".cargo/bin")
    monkeypatch.setenv("CARGO_REGISTRY_TOKEN", SECRET)
    manifest = '[package]\nname = "demo"\nedition = "2021"\n[dependencies]\n'
    put(root / "Cargo.toml", manifest + 'answer = { version = "1", registry = "work" }\n')
    put(root / "src/lib.rs", "#[test] fn value() { assert_eq!(answer::VALUE, 42); }")
    workspace = Workspace(root)
    with serving(tmp_path) as url:
        publish_crate(tmp_path, url)
        registry = f'[registries.work]\nindex = "sparse+{url}/"\ntoken = "{SECRET}"\n'
        put(user / ".cargo/config.toml", f'{registry}[env]\nMINE = "{SECRET}"\n')
        assert NETWORK in (await run(workspace, "cargo test")).hints
        await sh(Workspace(root, network=True), "cargo check")
        assert not (user / ".cargo/registry").exists()
        outside("cargo", "fetch", cwd=root)
    assert "1 passed" in await sh(workspace, "cargo test")
    assert "Fresh answer" in outside("sh", "-c", "cargo test -v --no-run --offline 2>&1", cwd=root)
    assert await leaks(workspace, user) == []


async def test_pyenvs_shims_choose_the_version_that_the_project_names(root, user, monkeypatch):
    pyenv = Path(shutil.which("pyenv") or pytest.skip("install pyenv")).resolve().parents[1]
    for part in ("bin", "libexec", "pyenv.d"):
        copy(pyenv / part, user / ".pyenv" / part)
    for version in ("3.1", "3.2"):
        put(user / f".pyenv/versions/{version}/bin/python", f"#!/bin/sh\necho {version}")
    put(user / ".pyenv/versions/3.1/pip.conf", SECRET)
    put(user / ".pyenv/vars", SECRET)
    log_in(monkeypatch, user, ".pyenv/shims", ".pyenv/bin")
    outside("pyenv", "rehash")
    outside("pyenv", "global", "3.1")
    workspace = Workspace(root)
    assert await sh(workspace, "python; echo 3.2 > .python-version; python") == "3.1\n3.2\n"
    assert await leaks(workspace, user) == []
