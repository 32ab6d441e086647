import pytest


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder, which has an empty folder of `papers`."""
    (tmp_path / "project/papers").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def papers(project):
    return project / "papers"
