import os

import pytest

from hotseat import Agent, InputError, Workspace
from hotseat.app.project import CliOptions, read_files
from hotseat.testing import ScriptedModel
from tests.support.documents import saved

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nSECRETSECRETSECRETSECRET\n"


@pytest.fixture
def folder(tmp_path):
    files = {
        "b.docx": saved("contract.docx"),
        "a/z.txt": b"Notes",
        "old.doc": saved("contract.doc"),
    }
    files |= {"prod.env": b"SECRET", "readme": KEY.encode(), "pay/may.csv": b"SECRET"}
    files |= {".git/config": b"SECRET", "dot.png": b"\x89PNG\r\n\x1a\n", "empty": b""}
    for name, data in files.items():
        (path := tmp_path / "deal" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    (tmp_path / "outside").write_text("SECRET")
    (tmp_path / "deal/link").symlink_to("../outside")
    os.link(tmp_path / "deal/prod.env", tmp_path / "deal/twin")
    os.mkfifo(tmp_path / "deal/pipe")
    return tmp_path / "deal"


async def test_a_folder_gives_its_documents_and_names_the_rest(folder, caplog):
    model = ScriptedModel(["Fine."])
    agent = Agent("a", model, workspace=Workspace(folder.parent, hide=["deal/pay"]))
    await agent.run("Why?", attachments=[folder])
    prompt = model.requests[0].messages[-1].content
    assert prompt.index("deal/a/z.txt") < prompt.index("deal/b.docx") < prompt.index("2.1 Pay")
    assert "SECRET" not in prompt
    reasons = {"old.doc": "in an old", "dot.png": "an image", "empty": "empty", "link": "a link"}
    reasons |= dict.fromkeys(["prod.env", "readme", "pay", "twin"], "hidden as a secret")
    reasons |= {".git": "a hidden", "pipe": "a pipe"}
    assert len(caplog.messages) == len(reasons)
    for name, reason in reasons.items():
        assert f"Left out: deal/{name} is {reason}" in caplog.text


def test_a_command_keeps_to_the_projects_rules_for_secrets(folder):
    (config := folder.parent / "hotseat.toml").write_text(
        '[sandbox]\nhide = ["deal/pay", "deal/a"]\nshow = ["deal/readme"]'
    )
    files = read_files([folder, folder / "pay/may.csv"], CliOptions(config))
    assert [file.name for file in files] == ["deal/b.docx", "deal/readme", "may.csv"]


def test_a_folder_with_nothing_or_too_much_is_refused(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    with pytest.raises(InputError, match="no file that can be read"):
        read_files([folder], CliOptions())
    for number in range(1001):
        (folder / str(number)).touch()
    with pytest.raises(InputError, match=r"over 1,000 files.*`knowledge`"):
        read_files([folder], CliOptions())
