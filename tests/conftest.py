import os
import shutil

import pytest
from hypothesis import settings

from hotseat import Store
from hotseat.core.home import Home
from hotseat.weights.library import Library
from tests.support import postgres, tiny
from tests.support.hub import serving

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# With a test process on every core, an engine's threads would only wait for each other.
if int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")) >= (os.cpu_count() or 1) > 1:
    os.environ.setdefault("OMP_THREAD_LIMIT", "1")

# A command leaves no model loaded, unless a test asks for that and then stops it.
os.environ["HOTSEAT_KEEP_ALIVE"] = "0"

SLOW_FIXTURES = {"models", "smol", "llama_server", "postgresql", "desk"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if SLOW_FIXTURES & {*item.fixturenames} or parameters.get("location") == "postgresql":
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skips: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSEAT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {kind: tiny.write_model(folder / f"{kind}.gguf", kind) for kind in tiny.KINDS}


@pytest.fixture
def dense(models):
    return models["dense"]


@pytest.fixture(scope="session")
def embedder(models):
    return tiny.write_embedder(models["dense"].with_name("embedder.gguf"))


@pytest.fixture(params=tiny.KINDS)
def kind(request):
    return request.param


@pytest.fixture
def any_model(models, kind):
    return models[kind]


@pytest.fixture(scope="session")
def smol(tmp_path_factory):
    """The one real model. Its 270 MB are downloaded once, into the Hugging Face cache."""
    return Library(Home(tmp_path_factory.mktemp("smol"))).get("smol").files[0]


@pytest.fixture
def llama_server():
    return shutil.which("llama-server") or pytest.skip("install llama.cpp to test `binary`")


@pytest.fixture
def hub():
    with serving() as hub:
        yield hub


@pytest.fixture(scope="session")
def postgresql():
    with postgres.serving() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """Where a new, empty store can be."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return postgres.in_new_schema(request.getfixturevalue("postgresql").url)


@pytest.fixture
async def store(location):
    async with Store(location) as store:
        yield store


@pytest.fixture(scope="module")  # later tests check that no child process is left
def desk():
    """The address of the server of `mcp_asking.py`."""
    from tests.support import mcp_asking

    with mcp_asking.serving() as url:
        yield url
