import pytest


@pytest.fixture
def project(tmp_path):
    (root := tmp_path / "project").mkdir()
    for name in "ab":
        (root / name).write_text(f"{name}\n")
    return root
